"""What every output offers. Each is guarded alone, so one that raises costs the others nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

from tooltrace._model.record import CallEvent, CallRecord

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from tooltrace._rules.builder import RecordBuilder


class LiveCall(Protocol):
    builder: RecordBuilder
    # Otherwise the tool's name is only the model's word, and may be invented.
    exists: bool
    # At first a framework's own span for the call, if it has one. Then the span that is used.
    span: Span | None
    # Set once the call has a span.
    spans: Any
    is_sampled: bool
    # What each sink needs to remember about the call.
    kept: dict[Sink, Any]


class Sink(Protocol):
    # Its label in `tooltrace_dropped_records_total`.
    name: str

    def start(self, call: LiveCall, news: None) -> None:
        """The call begins. A sink that raises here hears no more of it."""
        return

    def event(self, call: LiveCall, event: CallEvent) -> None:
        """The call reports progress, or goes on to another attempt."""
        return

    def hold(self, call: LiveCall, record: CallRecord) -> None:
        """An attempt has ended, and another may follow. If none does, this is near its record."""
        return

    def end(self, call: LiveCall, record: CallRecord) -> None:
        """The call has ended for good.

        If the host is interrupted, this may come twice, or with no `start` before it.
        """


def listeners_among(sinks: Iterable[Sink]) -> dict[str, list[tuple[Sink, Callable[..., None]]]]:
    """Return, for each step of a call, the sinks that do something then, and what they do."""
    sinks = list(sinks)
    return {
        step: [
            (s, getattr(s, step)) for s in sinks if getattr(type(s), step) != getattr(Sink, step)
        ]
        for step in ("start", "event", "hold", "end")
    }


class Collected(Sink):
    """Keeps the records in a list, for tests and replay."""

    name = "capture"

    def __init__(self) -> None:
        self.records: list[CallRecord] = []

    def end(self, call: LiveCall, record: CallRecord) -> None:
        self.records.append(record)
