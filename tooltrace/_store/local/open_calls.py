"""Calls whose start has been loaded, and whose end has not."""

from typing import Any

import msgspec
from duckdb import DuckDBPyConnection
from msgspec.structs import asdict

from tooltrace._model.journal_format import Started, process_id_of
from tooltrace._model.record import PROCESS_DIED, CallEvent, CallRecord, Outcome, with_event
from tooltrace._store.interface import RunningCall


class OpenCall(msgspec.Struct, omit_defaults=True, gc=False):
    segment: str
    # None while only its events have been seen: lines of different segments load in any order.
    started: Started | None = None
    events: tuple[CallEvent, ...] = ()
    failed_attempts: int = 0
    # Its end line may have been lost, so the lack of one does not mean that its process died.
    in_doubt: bool = False
    # The latest attempt that ended while the call stayed open.
    attempt: Started | None = None
    # It was erased while it ran, so whatever else is written of it must go too.
    is_forgotten: bool = False

    def note(self, event: CallEvent) -> None:
        self.failed_attempts += event.kind == "failed_attempt"
        self.events = with_event(self.events, event)

    def hold(self, attempt: Started) -> None:
        if self.attempt is None or attempt.attempts >= self.attempt.attempts:
            self.attempt = attempt

    @property
    def is_running(self) -> bool:
        is_held = self.attempt is not None and self.attempt.attempts > self.failed_attempts
        return self.started is not None and not is_held

    def as_running(self) -> RunningCall:
        assert self.started is not None
        progress = [event for event in self.events if event.kind == "progress"]
        return RunningCall(
            self.started,
            self.failed_attempts + 1,
            progress[-1] if progress else None,
            process_id_of(self.segment),
        )

    def as_ended(self) -> CallRecord:
        """Return the record of a call whose process is gone."""
        assert self.started is not None
        if self.attempt is not None and not self.is_running:
            return CallRecord(**asdict(self.attempt))
        death: dict[str, Any] = {
            "outcome": Outcome.ERROR,
            "error_type": PROCESS_DIED,
            "error_message": "The process ended during this call.",
            "outcome_rule": PROCESS_DIED,
            "expected": False,
            "attempts": self.failed_attempts + 1,
            "events": self.events,
        }
        return CallRecord(**asdict(self.started) | death)


def read(database: DuckDBPyConnection) -> dict[str, OpenCall]:
    rows = database.execute("SELECT id, state FROM open_calls").fetchall()
    return {call_id: msgspec.json.decode(state, type=OpenCall) for call_id, state in rows}
