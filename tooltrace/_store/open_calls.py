"""Calls whose start has been loaded, and whose end has not."""

import msgspec
from duckdb import DuckDBPyConnection

from tooltrace._journal_format import Started
from tooltrace._record import PROCESS_DIED, CallEvent, CallRecord, Outcome
from tooltrace._store.interface import RunningCall

_MAX_EVENTS = 20


class OpenCall(msgspec.Struct, omit_defaults=True, gc=False):
    segment: str
    # None while only its events have been seen: lines of different segments load in any order.
    started: Started | None = None
    events: tuple[CallEvent, ...] = ()
    failed_attempts: int = 0
    # Its end may have been written and then lost, so a missing end proves no death.
    in_doubt: bool = False

    def note(self, event: CallEvent) -> None:
        self.failed_attempts += event.kind == "failed_attempt"
        events = [*self.events, event]
        if len(events) > _MAX_EVENTS:
            # Old progress goes first: the failures say more about a death.
            progress = [old for old in events if old.kind == "progress"]
            failures = [old for old in events if old.kind != "progress"]
            events.remove(progress[0] if len(progress) > 1 else failures[0])
        self.events = tuple(events)

    def as_running(self) -> RunningCall:
        assert self.started is not None
        progress = [event for event in self.events if event.kind == "progress"]
        return RunningCall(
            self.started, self.failed_attempts + 1, progress[-1] if progress else None
        )

    def as_died(self) -> CallRecord:
        assert self.started is not None
        return CallRecord(
            **msgspec.structs.asdict(self.started),
            outcome=Outcome.ERROR,
            error_type=PROCESS_DIED,
            error_message="The process ended during this call.",
            outcome_rule=PROCESS_DIED,
            attempts=self.failed_attempts + 1,
            events=self.events,
        )


def read(database: DuckDBPyConnection) -> dict[str, OpenCall]:
    rows = database.execute("SELECT id, state FROM open_calls").fetchall()
    return {call_id: msgspec.json.decode(state, type=OpenCall) for call_id, state in rows}
