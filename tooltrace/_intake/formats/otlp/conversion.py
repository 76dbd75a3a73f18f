"""Picks the tool calls out of an export's spans."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from tooltrace._errors import InputError
from tooltrace._intake.density import MAX_SPANS, TooDenseError
from tooltrace._intake.formats.otlp import conventions, turns
from tooltrace._intake.formats.otlp.decoding import (
    Span,
    common_fields,
    from_nanoseconds,
    seconds_of,
)
from tooltrace._intake.formats.otlp.model_lookup import ModelLookup
from tooltrace._intake.formats.otlp.verdicts import judge_span
from tooltrace._intake.json_files import parse_json
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model import span_format
from tooltrace._model.record import CallRecord
from tooltrace._rules.outcomes import unwrap
from tooltrace._rules.received import KIND_ATTRIBUTE, SCOPE_ATTRIBUTE, ConvertedSpans, ReceivedCall
from tooltrace._rules.records import CallContext

_MAX_ANCESTORS = 32
_EVENT_KINDS = {span_format.EVENT_PREFIX + kind: kind for kind in ("failed_attempt", "progress")}


def convert_spans(export: Iterable[Span], sanitizer: Sanitizer) -> ConvertedSpans:
    """Return the tool calls and catalogue entries in an export, and why any span was rejected."""
    spans = list(islice(export, MAX_SPANS + 1))
    if len(spans) > MAX_SPANS:
        raise TooDenseError(MAX_SPANS, "spans")
    by_id = {(span.trace_id, span.span_id): span for span in spans if span.span_id}
    models = ModelLookup(spans, lambda span: _ancestors(span, by_id))
    calls, rejections = [], []
    for number, span in enumerate(spans, 1):
        tool = conventions.tool_name(span)
        if tool is not None or _is_own(span):
            try:
                calls.append(
                    _read_tool_span(span, tool or "", _ancestors(span, by_id), models, sanitizer)
                )
            except InputError as error:
                rejections.append(f"span {span.span_id or f'number {number}'}: {error}")
    offered = turns.catalogue_entries(spans, lambda span: _ancestors(span, by_id), sanitizer)
    return ConvertedSpans(calls, len(spans) - len(calls) - len(rejections), rejections, offered)


def _read_tool_span(
    span: Span, tool: str, ancestors: list[Span], models: ModelLookup, sanitizer: Sanitizer
) -> ReceivedCall:
    """Return the call that a tool span describes, with the ids of the spans above it."""
    if not (span.trace_id and span.span_id):
        raise InputError("it needs a trace id of 16 bytes and a span id of 8, neither all zeros")
    above = tuple(each.parent_span_id for each in (span, *ancestors) if each.parent_span_id)
    if _is_own(span):
        return ReceivedCall(_read_own_span(span, sanitizer), above)
    under_model = ancestors and ancestors[0].text("gen_ai.operation.name") in turns.MODEL_OPERATIONS
    record = _read_other_span(span, tool, ancestors, models.model_of(span, ancestors), sanitizer)
    return ReceivedCall(record, above, span.parent_span_id if under_model else None)


def _ancestors(span: Span, by_id: dict[tuple[str, str], Span]) -> list[Span]:
    """Return the spans above `span` that are in the same export, nearest first."""
    found: list[Span] = []
    while len(found) < _MAX_ANCESTORS and (span.trace_id, span.parent_span_id) in by_id:
        span = by_id[span.trace_id, span.parent_span_id]
        found.append(span)
    return found


def _is_own(span: Span) -> bool:
    """Say whether tooltrace wrote the span."""
    return span_format.KEYS["id"] in span.attributes


def _read_own_span(span: Span, sanitizer: Sanitizer) -> CallRecord:
    """Read a record back from a span that tooltrace wrote."""
    fields = common_fields(span)
    # A call that was never timed has a span of no length.
    fields["duration_seconds"] = seconds_of(span) or None
    for field, key in span_format.KEYS.items():
        if span.attributes.get(key) is not None:
            fields[field] = span.attributes[key]
    if isinstance(fields.get("attributes"), str):
        fields["attributes"] = parse_json(fields["attributes"])
    fields["events"] = [
        {"kind": _EVENT_KINDS[event.name], "at": from_nanoseconds(event.at_ns)}
        | {field: event.attributes.get(key) for field, key in span_format.EVENT_KEYS.items()}
        for event in span.events
        if event.name in _EVENT_KINDS
    ]
    return sanitizer.parse_record(fields)


def _read_other_span(
    span: Span, tool: str, ancestors: list[Span], model: str | None, sanitizer: Sanitizer
) -> CallRecord:
    """Make a record of a tool span that another tracer wrote."""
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
