"""Makes a record of a tool span that another tracer wrote."""

from tooltrace._errors import InputError
from tooltrace._intake.formats.otlp import dialects
from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._intake.formats.otlp.span_facts import common_fields, seconds_of
from tooltrace._intake.formats.otlp.verdicts import judge_span
from tooltrace._intake.sanitizer import Sanitizer, storable
from tooltrace._model.record import CallRecord
from tooltrace._rules.outcomes import NO_RESULT
from tooltrace._rules.received import KIND_ATTRIBUTE, SCOPE_ATTRIBUTE


def read(
    span: Span, tool: str, ancestors: list[Span], model: str | None, sanitizer: Sanitizer
) -> CallRecord:
    if not tool:
        raise InputError("it names no tool")
    builder, result = sanitizer.builder(), dialects.result_of(span)
    facts = common_fields(span) | dialects.context_of(span, ancestors)
    if facts["tool_call_id"] is None and isinstance(result.tool_call_id, str):
        facts["tool_call_id"] = result.tool_call_id
    builder.note(facts | {"id": span.trace_id + span.span_id, "tool": tool, "model": model})
    builder.note({"run_id": span.trace_id if span.parent_span_id else None})
    builder.set_attribute(SCOPE_ATTRIBUTE, span.scope)
    builder.set_attribute(KIND_ATTRIBUTE, span.kind)
    if (arguments := dialects.arguments_of(span)) is None:
        builder.note({"arguments_complete": False})
    else:
        builder.take_arguments(arguments)
    verdict = judge_span(span, tool, result)
    if result.value is not NO_RESULT:
        builder.take_result(result.value, has_message=verdict.message is not None)
    return storable(builder.build(verdict, seconds_of(span)))
