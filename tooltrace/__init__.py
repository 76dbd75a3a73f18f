"""Record every tool call an LLM agent makes, and see which tool is unhealthy."""

from typing import TYPE_CHECKING

from tooltrace import testing
from tooltrace._capture.conversations import conversation
from tooltrace._capture.current import current_call
from tooltrace._configure import configure, flush
from tooltrace._instrument import instrument, uninstrument
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._registry.registry import ToolRegistry
from tooltrace._traced import traced

if TYPE_CHECKING:
    from tooltrace._analysis.reader import read
else:

    def __getattr__(name: str) -> object:
        # A program that only records would spend a fifth of this import on the analysis.
        if name != "read":
            raise AttributeError(f"module 'tooltrace' has no attribute {name!r}")
        from tooltrace._analysis.reader import read

        return read

    def __dir__() -> list[str]:
        return [*globals(), "read"]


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
