"""Counts a call once, however many tracers have made a span of it."""

from bisect import bisect_left
from collections import defaultdict

import msgspec

from tooltrace._model.record import FAILURES, CallRecord, Outcome
from tooltrace._rules.outcomes.corrections import CONFIG_RULE
from tooltrace._rules.received import KIND_ATTRIBUTE, SCOPE_ATTRIBUTE, VAGUE_TYPES, ReceivedCall

# How many calls of one tool in one trace are compared, on each side of a span's start.
_NEIGHBOURS = 50
# Two callbacks around one call start and end a moment apart, in either order.
_SLACK_SECONDS = 0.005
_VERDICT_FIELDS = (
    *("outcome", "outcome_rule", "error_type", "error_message", "invalid_fields", "expected"),
    *("uncorrected_verdict", "uncorrected_message"),
)


class KnownCall:
    """A call that is stored or about to be, and the tracers known to have seen it."""

    def __init__(self, received: ReceivedCall, *, is_new: bool) -> None:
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
        self.last_duplicate: KnownCall | None = None


BySpan = dict[tuple[str | None, str | None], KnownCall]


def deduplicate_spans(
    arrivals: list[KnownCall], stored: list[KnownCall], by_span: BySpan
) -> list[KnownCall]:
    """Return the new calls, without resent spans and other tracers' spans of the same call.

    `by_span` is filled so that each span, kept or dropped, leads to its call.
    """
    peers: dict[object, list[KnownCall]] = defaultdict(list)
    for call in sorted(stored, key=lambda call: call.start):
        peers[_trace_and_tool(call)].append(call)
    kept = []
    # tooltrace's own spans are kept first, since they hold the most. Then come outer spans, which
    # are nearest to what the agent experienced.
    for call in sorted(arrivals, key=lambda c: (not c.is_own, c.start, -c.end, len(c.ancestors))):
        key = (call.record.trace_id, call.record.span_id)
        if key in by_span and (not call.is_own or not by_span[key].is_own):
            continue
        similar = peers[_trace_and_tool(call)]
        at = bisect_left(similar, call.start, key=lambda peer: peer.start)
        same = _find_duplicate(call, similar[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS], by_span)
        by_span[key] = same or call
        if same is None:
            similar.insert(at, call)
            kept.append(call)
        else:
            same.seen_by.add(call.tracer)
            if same.last_duplicate is None or call.end > same.last_duplicate.end:
                same.last_duplicate = call
    for call in kept:
        duplicate = call.last_duplicate
        if duplicate and not call.is_own and _has_better_verdict(duplicate.record, call.record):
            verdict = {field: getattr(duplicate.record, field) for field in _VERDICT_FIELDS}
            call.record = msgspec.structs.replace(call.record, **verdict)
    return kept


def _has_better_verdict(inner: CallRecord, outer: CallRecord) -> bool:
    """Say whether the inner span's verdict should replace the outer span's.

    An outer tracer often misses a failure that was handed back as a result, or its cause.
    """
    if CONFIG_RULE in (inner.outcome_rule, outer.outcome_rule):
        return outer.outcome_rule != CONFIG_RULE
    is_vague = outer.outcome is Outcome.ERROR and outer.error_type in VAGUE_TYPES
    return outer.outcome is Outcome.OK or (is_vague and inner.outcome in FAILURES)


def _trace_and_tool(call: KnownCall) -> object:
    return call.record.trace_id, call.record.tool


def _find_duplicate(call: KnownCall, peers: list[KnownCall], by_span: BySpan) -> KnownCall | None:
    """Return the known call that this span also reports, by its parent or else by its times."""
    above = parent_call(call, by_span)
    if above and _trace_and_tool(above) == _trace_and_tool(call) and _in_same_service(call, above):
        # Under a span of its own tracer, the tool has called itself.
        return above if above.tracer != call.tracer else None
    if above and _is_client_span_of(call, above):
        return above

    def distance(peer: KnownCall) -> float:
        return abs(peer.start - call.start) + abs(peer.end - call.end)

    unmatched = (peer for peer in peers if call.tracer not in peer.seen_by)
    matches = [peer for peer in unmatched if _coincide(call, peer) and _in_same_service(call, peer)]
    return min(matches, key=distance, default=None)


def _is_client_span_of(call: KnownCall, above: KnownCall) -> bool:
    """Say whether `call` is only the MCP client's request for the call above it.

    An agent often puts the server's name before the tool's, and the client's span does not.
    """
    inner, outer = call.record, above.record
    return (
        call.tracer[1] == "client"
        and call.tracer not in above.seen_by
        and inner.service == outer.service
        and outer.tool.endswith(tuple(joint + inner.tool for joint in "_-./:"))
    )


def _in_same_service(one: KnownCall, other: KnownCall) -> bool:
    """Say whether two spans come from one service.

    A client and a server that are different services each count the call in their own row.
    """
    if one.record.service == other.record.service:
        return True
    # In one process, tooltrace's service name may differ from the other tracer's.
    if {one.tracer[1], other.tracer[1]} != {None, "internal"}:
        return False
    call_id = one.record.tool_call_id
    return (
        (call_id is not None and call_id == other.record.tool_call_id)
        or one.record.span_id in other.ancestors[:1]
        or other.record.span_id in one.ancestors[:1]
    )


def _coincide(one: KnownCall, other: KnownCall) -> bool:
    """Say whether two spans overlap and share a call id, or, lacking ids, one holds the other."""
    if one.start > other.end or other.start > one.end:
        return False
    if one.record.tool_call_id and other.record.tool_call_id:
        return one.record.tool_call_id == other.record.tool_call_id
    return any(
        outer.start - _SLACK_SECONDS <= inner.start and inner.end <= outer.end + _SLACK_SECONDS
        for outer, inner in ((one, other), (other, one))
    )


def parent_call(call: KnownCall, by_span: BySpan) -> KnownCall | None:
    """Return the nearest call whose span is above this call's, or None."""
    found = (by_span.get((call.record.trace_id, span_id)) for span_id in call.ancestors)
    return next((outer for outer in found if outer is not None and outer is not call), None)
