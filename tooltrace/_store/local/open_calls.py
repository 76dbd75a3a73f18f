"""Calls whose start has been loaded, and whose end has not."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection
from msgspec.structs import asdict

from tooltrace._model.journal_format import StartLine, process_id_of
from tooltrace._model.record import PROCESS_DIED, CallEvent, CallRecord, Outcome, with_event
from tooltrace._store.interface import RunningCall

_SILENT = "The process ended, or stopped answering, during this call."


class OpenCall(msgspec.Struct, omit_defaults=True, gc=False):
    """What the journal has said so far about a call that has not ended. It is stored as JSON."""

    # The segment with its latest start or, for a shipped call, its sender.
    segment: str
    # None while only its events have been seen: lines of different segments load in any order.
    started: StartLine | None = None
    events: tuple[CallEvent, ...] = ()
    failed_attempts: int = 0
    # Its end line may have been lost, so the lack of one does not mean that its process died.
    in_doubt: bool = False
    # The latest attempt that ended while the call stayed open.
    attempt: StartLine | None = None
    # It was erased while it ran, so whatever else is written of it must go too.
    is_forgotten: bool = False
    is_shipped: bool = False
    # Its sender is dead, so this load closes it.
    is_orphaned: bool = False

    def add_event(self, event: CallEvent) -> None:
        """Add a progress message or a failed attempt to the call."""
        if self.is_shipped and event in self.events:  # A shipment may arrive twice.
            return
        self.failed_attempts += event.kind == "failed_attempt"
        self.events = with_event(self.events, event)

    def set_attempt(self, attempt: StartLine) -> None:
        """Keep the record of an attempt that has ended, unless a later one is kept already."""
        if self.attempt is None or attempt.attempts >= self.attempt.attempts:
            self.attempt = attempt

    def without_content(self) -> "OpenCall":
        """Return the call as it is kept once erased: marked as forgotten, with no text."""
        return OpenCall(self.segment, is_forgotten=True, is_shipped=self.is_shipped)

    @property
    def is_running(self) -> bool:
        """Whether the tool is running, as opposed to waiting for a retry that may not come."""
        is_held = self.attempt is not None and self.attempt.attempts > self.failed_attempts
        return self.started is not None and not is_held

    def as_running(self, senders: Mapping[str, datetime]) -> RunningCall:
        """Return the call as readers see it. `senders` says when each was last heard from."""
        assert self.started is not None
        progress = [event for event in self.events if event.kind == "progress"]
        return RunningCall(
            self.started,
            self.failed_attempts + 1,
            progress[-1] if progress else None,
            process_id_of(self.segment),
            senders.get(self.segment, self.started.started_at) if self.is_shipped else None,
        )

    def as_ended(self) -> CallRecord:
        """Return the record of a call whose process is gone."""
        assert self.started is not None
        if self.attempt is not None and not self.is_running:
            return CallRecord(**asdict(self.attempt))
        death: dict[str, Any] = {
            "outcome": Outcome.ERROR,
            "error_type": PROCESS_DIED,
            "error_message": _SILENT if self.is_shipped else "The process ended during this call.",
            "outcome_rule": PROCESS_DIED,
            "expected": False,
            "attempts": self.failed_attempts + 1,
            "events": self.events,
        }
        return CallRecord(**asdict(self.started) | death)


def read(database: DuckDBPyConnection) -> dict[str, OpenCall]:
    """Return the open calls that the last load saved, by id."""
    rows = database.execute("SELECT id, state FROM open_calls").fetchall()
    return {call_id: msgspec.json.decode(state, type=OpenCall) for call_id, state in rows}
