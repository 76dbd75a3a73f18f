"""Record every tool call an LLM agent makes, and see which tool is unhealthy."""

from tooltrace._record import CallRecord, Outcome

__all__ = ["CallRecord", "Outcome"]
