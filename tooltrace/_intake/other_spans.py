"""Makes a record of a tool span that another tracer wrote."""

from tooltrace._capture.content import capture_arguments, capture_output, output_chars
from tooltrace._capture.judging import NO_RESULT
from tooltrace._capture.outcomes import result_content
from tooltrace._capture.runtime import MAX_LABEL_CHARS
from tooltrace._errors import InputError
from tooltrace._intake import dialects
from tooltrace._intake.otlp import Span
from tooltrace._intake.screen import Screen, storable
from tooltrace._intake.span_facts import resource_text, service_of, timing
from tooltrace._intake.verdicts import judge_span
from tooltrace._record import CallRecord, Outcome

# These attributes of a record say which tracer saw the call, and from which side.
SCOPE_ATTRIBUTE = "otel.scope.name"
KIND_ATTRIBUTE = "otel.span.kind"


def read(span: Span, tool: str, ancestors: list[Span], screen: Screen) -> CallRecord:
    if not tool:
        raise InputError("it names no tool")
    redactor, hasher = screen.redactor, screen.hasher
    started_at, seconds = timing(span)
    result = dialects.result_of(span)
    verdict = judge_span(span, tool, result)

    given = dialects.arguments_of(span) if screen.with_content else None
    arguments = None if given is None else capture_arguments(given, redactor, hasher)
    secrets = arguments.secrets if arguments else ()
    chars = preview = output_hash = None
    if result.value is not NO_RESULT:
        content = result_content(result.value)
        if screen.with_content:
            chars, preview, output_hash = capture_output(content, redactor, hasher, secrets)
        else:
            chars = output_chars(content)

    def inherited(keys: tuple[str, ...]) -> str | None:
        found = (each.text(*keys) for each in (span, *ancestors))
        return screen.identifier(next(filter(None, found), None))

    failure = None if verdict.outcome is Outcome.OK else verdict
    replied_to = result.tool_call_id if isinstance(result.tool_call_id, str) else None
    return storable(
        CallRecord(
            id=span.trace_id + span.span_id,
            service=redactor.label(service_of(span), MAX_LABEL_CHARS),
            release=screen.identifier(resource_text(span, "service.version")),
            tool=redactor.label(tool, MAX_LABEL_CHARS),
            started_at=started_at,
            duration_seconds=seconds,
            outcome=verdict.outcome,
            error_type=screen.error_type(failure.error_type if failure else None, secrets),
            error_message=screen.message(failure.message if failure else None, secrets),
            outcome_rule=verdict.rule,
            invalid_fields=screen.fields(verdict.invalid_fields),
            arguments=arguments.json if arguments else None,
            arguments_complete=arguments.complete if arguments else False,
            arguments_hash=arguments.hash if arguments else None,
            output_chars=chars,
            output_preview=preview,
            output_hash=output_hash,
            conversation_id=inherited(dialects.CONVERSATION_KEYS),
            run_id=span.trace_id if span.parent_span_id else None,
            tool_call_id=screen.identifier(span.text(*dialects.CALL_ID_KEYS) or replied_to),
            agent=inherited(dialects.AGENT_KEYS),
            trace_id=span.trace_id,
            span_id=span.span_id,
            attributes={
                SCOPE_ATTRIBUTE: redactor.label(span.scope, MAX_LABEL_CHARS),
                KIND_ATTRIBUTE: span.kind,
            },
        )
    )
