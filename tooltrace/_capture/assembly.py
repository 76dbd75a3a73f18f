"""Makes the record of a call that has ended."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec.structs import fields, replace

from tooltrace._capture.outcomes import SUCCESS, Verdict
from tooltrace._capture.runtime import MAX_LABEL_CHARS
from tooltrace._journal_format import Started
from tooltrace._record import CallRecord, Outcome

if TYPE_CHECKING:
    from tooltrace._capture.call import Call

_NEVER_RAN = {Outcome.INVALID_ARGS, Outcome.UNKNOWN_TOOL, Outcome.DENIED}
_ABANDONED = Verdict(Outcome.CANCELLED, "abandoned")
_NO_OUTPUT = (None, None, None)
_ALWAYS_COPIED = {"release", "arguments", "arguments_hash", "trace_id", "span_id"}
_CONTEXT = {
    field.name: field.default
    for field in fields(Started)
    if not field.required and field.name not in _ALWAYS_COPIED
}
_context_of = attrgetter(*_CONTEXT)
_NO_CONTEXT = tuple(_CONTEXT.values())


def assemble(call: Call, seconds: float | None) -> CallRecord:
    """In steps, because passing every field at once costs three times what a plain call needs."""
    start, verdict = call.start, call.verdict or _ABANDONED
    chars, preview, output_hash = call.output or _NO_OUTPUT
    record = CallRecord(
        id=start.id,
        service=start.service,
        release=start.release,
        tool=start.tool,
        started_at=start.started_at,
        duration_seconds=seconds,
        outcome=verdict.outcome,
        arguments=start.arguments,
        arguments_hash=start.arguments_hash,
        output_chars=chars,
        output_preview=preview if call.with_content else None,
        output_hash=output_hash,
        trace_id=start.trace_id,
        span_id=start.span_id,
    )
    if (context := _context_of(start)) != _NO_CONTEXT:
        record = replace(record, **dict(zip(_CONTEXT, context, strict=True)))
    cost = call.options.cost
    is_plain = verdict is SUCCESS and call.cache_hit is None and cost is None and call.attempts == 1
    if is_plain and not call.events and not call.attributes:
        return record
    if cost is not None:
        cost *= call.attempts - (bool(call.cache_hit) or verdict.outcome in _NEVER_RAN)
    label = call.redactor.label
    return replace(
        record,
        error_type=call.recordable_type(verdict.error_type),
        error_message=None if verdict.outcome is Outcome.OK else call.recordable(verdict.message),
        outcome_rule=verdict.rule,
        invalid_fields=tuple(label(field, MAX_LABEL_CHARS) for field in verdict.invalid_fields),
        attempts=call.attempts,
        cache_hit=call.cache_hit,
        cost=cost,
        attributes=dict(call.attributes),
        events=call.events,
    )
