"""Stores received calls, each linked to the call that it is part of or that it retries.

The store is the only memory, so a restart, a refused request or a resend changes nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

import msgspec

from tooltrace._model.record import FAILURES, CallRecord, Outcome
from tooltrace._rules.duplicate_spans import BySpan, KnownCall, deduplicate_spans, parent_call
from tooltrace._rules.history import CallHistory
from tooltrace._rules.received import KIND_ATTRIBUTE, ReceivedCall
from tooltrace._store.interface import Session

# Spans are compared with each other in groups of this many.
GROUP_SIZE = 20_000
_SEARCH_WINDOW = timedelta(hours=1)
_MAX_STORED = 20_000
_COLUMNS = (
    *("id", "service", "tool", "started_at", "duration_seconds", "outcome", "arguments_hash"),
    *("conversation_id", "run_id", "tool_call_id", "parent_id", "trace_id", "span_id"),
)


def store_calls(session: Session, received: Sequence[ReceivedCall]) -> int:
    """Deduplicate and link calls that came as spans, and store and count the new ones."""
    if not received:
        return 0
    stored = [
        KnownCall(ReceivedCall(record), is_new=False)
        for record in _related_calls(session, received)
    ]
    arrivals = [KnownCall(each, is_new=True) for each in received]
    by_span = {(call.record.trace_id, call.record.span_id): call for call in stored}
    calls = stored + deduplicate_spans(arrivals, stored, by_span)
    _link_calls(calls, by_span)
    return session.add(call.record for call in calls if call.is_new)


def _related_calls(session: Session, received: Sequence[ReceivedCall]) -> list[CallRecord]:
    """Return the stored and running calls that these may repeat, belong to or retry."""
    records = [each.record for each in received]
    others = [record for record in records if KIND_ATTRIBUTE in record.attributes]
    traces = {record.trace_id for record in records}
    alone = [record for record in others if not (record.conversation_id or record.run_id)]
    groups = {
        "trace_id IN $traces": traces,
        "conversation_id IN $conversations": {r.conversation_id for r in others} - {None},
        "conversation_id IS NULL AND run_id IS NULL AND started_at >= $lately AND tool IN $tools": {
            record.tool for record in alone if record.arguments_hash
        },
    }
    starts = [record.started_at for record in records]
    rows = session.query(
        f"""SELECT attributes, {", ".join(_COLUMNS)} FROM calls
        WHERE started_at BETWEEN $first AND $last
            AND ({" OR ".join(f"({test})" for test, members in groups.items() if members)})
        ORDER BY started_at DESC LIMIT {_MAX_STORED}""",
        dict(zip(("traces", "conversations", "tools"), groups.values(), strict=True))
        | {"first": min(starts) - _SEARCH_WINDOW, "last": max(starts) + _SEARCH_WINDOW}
        | {"lately": min(starts) - timedelta(minutes=5)},
    )
    related = [
        CallRecord(attributes=msgspec.json.decode(held), **dict(zip(_COLUMNS, row, strict=True)))
        for held, *row in rows
    ]
    # A call still running here will reach the store through the journal.
    for started in (call.started for call in session.running()):
        if started.trace_id in traces:
            seconds = _SEARCH_WINDOW.total_seconds()
            related.append(
                msgspec.structs.replace(started, duration_seconds=seconds, outcome=Outcome.OK)
            )
    return related


def _link_calls(calls: list[KnownCall], by_span: BySpan) -> None:
    """Set `parent_id` and `retry_of` on other tracers' calls, as the recorder would have."""
    histories: dict[str, CallHistory] = defaultdict(CallHistory)
    seen = set()
    for call in sorted(calls, key=lambda call: (call.start, -call.end)):
        record = call.record
        if record.id in seen:
            continue
        seen.add(record.id)
        is_unlinked = call.is_new and not call.is_own
        outer = parent_call(call, by_span) if is_unlinked else None
        parent_id = outer.record.id if outer else record.parent_id
        group = parent_id or record.conversation_id or record.run_id
        past = histories[record.service].begin(
            group, record.tool, record.id, record.arguments_hash, call.turn, call.start
        )
        if record.outcome in FAILURES:
            past.failed_at = call.end
        if is_unlinked:
            links = {"parent_id": parent_id, "retry_of": past.retry_of}
            call.record = msgspec.structs.replace(record, **links)
