"""The kinds of file that `import` reads. Each is a module here, and an entry in `FORMATS`.

In these, each JSON object stands alone. `transcripts` has those in which it does not.
"""

from typing import Any, Protocol

from tooltrace._intake.formats import calls, jaeger, langfuse, otlp
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.received import ConvertedSpans


class Format(Protocol):
    """What a format's module must define."""

    # The format's name in error messages.
    NAME: str

    def recognises(self, value: dict[str, Any]) -> bool:
        """Say whether this JSON object is of the format."""

    def read(self, value: dict[str, Any], sanitizer: Sanitizer) -> ConvertedSpans:
        """Return the calls in a JSON object, each made by `sanitizer`."""


FORMATS: tuple[Format, ...] = (otlp, jaeger, langfuse, calls)


def format_of(value: dict[str, Any]) -> Format | None:
    """Return the first format that recognises a JSON object, if any does."""
    return next((kind for kind in FORMATS if kind.recognises(value)), None)
