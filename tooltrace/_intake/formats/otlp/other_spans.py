"""Makes a record of a tool span that another tracer wrote."""

from typing import Any

from tooltrace._errors import InputError
from tooltrace._intake.formats.otlp import conventions
from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._intake.formats.otlp.span_facts import common_fields, seconds_of
from tooltrace._intake.formats.otlp.verdicts import judge_span
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model.record import CallRecord
from tooltrace._rules.outcomes import unwrap
from tooltrace._rules.received import KIND_ATTRIBUTE, SCOPE_ATTRIBUTE
from tooltrace._rules.records import CallContext


def read(
    span: Span, tool: str, ancestors: list[Span], model: str | None, sanitizer: Sanitizer
) -> CallRecord:
    if not tool:
        raise InputError("it names no tool")
    result = conventions.result_of(span)
    known: dict[str, Any] = common_fields(span) | conventions.context_of(span, ancestors)
    if known["tool_call_id"] is None and isinstance(result.tool_call_id, str):
        known["tool_call_id"] = result.tool_call_id
    started_at, run_id = known.pop("started_at"), span.trace_id if span.parent_span_id else None
    return sanitizer.make_record(
        span.trace_id + span.span_id,
        tool,
        started_at,
        seconds_of(span),
        CallContext(model=model, run_id=run_id, **known),
        conventions.arguments_of(span),
        unwrap(result.value).content,
        judge_span(span, tool, result),
        {SCOPE_ATTRIBUTE: span.scope, KIND_ATTRIBUTE: span.kind},
    )
