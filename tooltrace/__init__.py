"""Record every tool call an LLM agent makes, and see which tool is unhealthy."""

from tooltrace import testing
from tooltrace._analysis.reader import read
from tooltrace._capture.conversations import conversation
from tooltrace._capture.current import current_call
from tooltrace._configure import configure, flush
from tooltrace._instrument import instrument, uninstrument
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._registry.registry import ToolRegistry
from tooltrace._traced import traced

__all__ = [
    "CallRecord",
    "Outcome",
    "ToolRegistry",
    "configure",
    "conversation",
    "current_call",
    "flush",
    "instrument",
    "read",
    "testing",
    "traced",
    "uninstrument",
]
