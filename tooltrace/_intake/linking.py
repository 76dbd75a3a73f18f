"""Compares received calls with each other and with the store, to count each once and link them.

The store is the only memory, so a restart, a refused request or a resend changes nothing.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

import msgspec

from tooltrace._capture.history import History
from tooltrace._intake.conversion import Received
from tooltrace._intake.other_spans import KIND_ATTRIBUTE, SCOPE_ATTRIBUTE
from tooltrace._intake.verdicts import VAGUE_TYPES
from tooltrace._record import FAILURES, CallRecord, Outcome
from tooltrace._store import Session

_LOOK_AROUND = timedelta(hours=1)
_MAX_STORED = 20_000
# How many calls of one tool in one trace are compared, on each side of a span's start.
_NEIGHBOURS = 50
# Two callbacks around one call start and end a moment apart, in either order.
_SLACK_SECONDS = 0.005
_VERDICT_FIELDS = ("outcome", "outcome_rule", "error_type", "error_message", "invalid_fields")
_COLUMNS = (
    *("id", "service", "tool", "started_at", "duration_seconds", "outcome", "arguments_hash"),
    *("conversation_id", "run_id", "tool_call_id", "parent_id", "trace_id", "span_id"),
)


class _Call:
    """A call that is stored or about to be, and the tracers known to have seen it."""

    def __init__(self, received: Received, *, is_new: bool) -> None:
        record = self.record = received.record
        self.ancestors, self.turn, self.is_new = received.ancestors, received.turn, is_new
        self.start = record.started_at.timestamp()
        self.end = self.start + (record.duration_seconds or 0)
        self.is_own = KIND_ATTRIBUTE not in record.attributes
        self.tracer = (
            record.attributes.get(SCOPE_ATTRIBUTE),
            record.attributes.get(KIND_ATTRIBUTE),
        )
        self.seen_by = {self.tracer}
        # The other span of this call that ended last.
        self.last_echo: _Call | None = None


def store_calls(session: Session, received: Sequence[Received]) -> int:
    """Store the calls that are new, and return how many those were."""
    if not received:
        return 0
    stored = [_Call(Received(record), is_new=False) for record in _related(session, received)]
    arrivals = [_Call(each, is_new=True) for each in received]
    by_span = {(call.record.trace_id, call.record.span_id): call for call in stored}
    calls = stored + _without_echoes(arrivals, stored, by_span)
    _link(calls, by_span)
    return session.add(call.record for call in calls if call.is_new)


def _related(session: Session, received: Sequence[Received]) -> list[CallRecord]:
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
        | {"first": min(starts) - _LOOK_AROUND, "last": max(starts) + _LOOK_AROUND}
        | {"lately": min(starts) - timedelta(minutes=5)},
    )
    related = [
        CallRecord(attributes=msgspec.json.decode(held), **dict(zip(_COLUMNS, row, strict=True)))
        for held, *row in rows
    ]
    # A call still running here will reach the store through the journal.
    for started, _, _ in session.running():
        if started.trace_id in traces:
            seconds = _LOOK_AROUND.total_seconds()
            fields = msgspec.structs.asdict(started)
            related.append(CallRecord(**fields, duration_seconds=seconds, outcome=Outcome.OK))
    return related


_BySpan = dict[tuple[str | None, str | None], _Call]


def _without_echoes(arrivals: list[_Call], stored: list[_Call], by_span: _BySpan) -> list[_Call]:
    """Drop resent spans, and further tracers' spans of a call. `by_span` gets all of them."""
    peers: dict[object, list[_Call]] = defaultdict(list)
    for call in sorted(stored, key=lambda call: call.start):
        peers[_identity(call)].append(call)
    kept = []
    # Ours say the most, and an outer span is nearest to what the agent experienced.
    for call in sorted(arrivals, key=lambda c: (not c.is_own, c.start, -c.end, len(c.ancestors))):
        key = (call.record.trace_id, call.record.span_id)
        if key in by_span and (not call.is_own or not by_span[key].is_own):
            continue
        similar = peers[_identity(call)]
        at = bisect_left(similar, call.start, key=lambda peer: peer.start)
        same = _same_call(call, similar[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS], by_span)
        by_span[key] = same or call
        if same is None:
            similar.insert(at, call)
            kept.append(call)
        else:
            same.seen_by.add(call.tracer)
            if same.last_echo is None or call.end > same.last_echo.end:
                same.last_echo = call
    for call in kept:
        echo = call.last_echo
        if echo and not call.is_own and _says_more(echo.record, call.record):
            verdict = {field: getattr(echo.record, field) for field in _VERDICT_FIELDS}
            call.record = msgspec.structs.replace(call.record, **verdict)
    return kept


def _says_more(inner: CallRecord, outer: CallRecord) -> bool:
    """An outer tracer often misses a failure that was handed back as a result, or its cause."""
    is_vague = outer.outcome is Outcome.ERROR and outer.error_type in VAGUE_TYPES
    return outer.outcome is Outcome.OK or (is_vague and inner.outcome in FAILURES)


def _identity(call: _Call) -> object:
    return call.record.trace_id, call.record.tool


def _same_call(call: _Call, peers: list[_Call], by_span: _BySpan) -> _Call | None:
    above = _enclosing(call, by_span)
    if above and _identity(above) == _identity(call) and _on_one_side(call, above):
        # Under a span of its own tracer, the tool has called itself.
        return above if above.tracer != call.tracer else None

    def distance(peer: _Call) -> float:
        return abs(peer.start - call.start) + abs(peer.end - call.end)

    unmatched = (peer for peer in peers if call.tracer not in peer.seen_by)
    matches = [peer for peer in unmatched if _coincide(call, peer) and _on_one_side(call, peer)]
    return min(matches, key=distance, default=None)


def _on_one_side(one: _Call, other: _Call) -> bool:
    """A client and a server that are different services each count the call in their own row."""
    if one.record.service == other.record.service:
        return True
    # In one process, our service setting may differ from the other tracer's.
    if {one.tracer[1], other.tracer[1]} != {None, "internal"}:
        return False
    call_id = one.record.tool_call_id
    return (
        (call_id is not None and call_id == other.record.tool_call_id)
        or one.record.span_id in other.ancestors[:1]
        or other.record.span_id in one.ancestors[:1]
    )


def _coincide(one: _Call, other: _Call) -> bool:
    if one.start > other.end or other.start > one.end:
        return False
    if one.record.tool_call_id and other.record.tool_call_id:
        return one.record.tool_call_id == other.record.tool_call_id
    return any(
        outer.start - _SLACK_SECONDS <= inner.start and inner.end <= outer.end + _SLACK_SECONDS
        for outer, inner in ((one, other), (other, one))
    )


def _enclosing(call: _Call, by_span: _BySpan) -> _Call | None:
    found = (by_span.get((call.record.trace_id, span_id)) for span_id in call.ancestors)
    return next((outer for outer in found if outer is not None and outer is not call), None)


def _link(calls: list[_Call], by_span: _BySpan) -> None:
    """Set `parent_id` and `retry_of` on other tracers' calls, as the recorder would have."""
    histories: dict[str, History] = defaultdict(History)
    seen = set()
    for call in sorted(calls, key=lambda call: (call.start, -call.end)):
        record = call.record
        if record.id in seen:
            continue
        seen.add(record.id)
        is_unlinked = call.is_new and not call.is_own
        outer = _enclosing(call, by_span) if is_unlinked else None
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
