"""Picks the tool calls out of an export's spans."""

from collections.abc import Iterable
from itertools import islice

from tooltrace._errors import InputError
from tooltrace._intake.density import MAX_SPANS, TooDenseError
from tooltrace._intake.formats.otlp import conventions, other_spans, own_spans, turns
from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._intake.formats.otlp.model_lookup import ModelLookup
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.received import Converted, Received

_MAX_ANCESTORS = 32


def convert(export: Iterable[Span], sanitizer: Sanitizer) -> Converted:
    spans = list(islice(export, MAX_SPANS + 1))
    if len(spans) > MAX_SPANS:
        raise TooDenseError(MAX_SPANS, "spans")
    by_id = {(span.trace_id, span.span_id): span for span in spans if span.span_id}
    models = ModelLookup(spans, lambda span: _ancestors(span, by_id))
    calls, rejections = [], []
    for number, span in enumerate(spans, 1):
        tool = conventions.tool_name(span)
        if tool is not None or own_spans.is_own(span):
            try:
                calls.append(
                    _read_tool_span(span, tool or "", _ancestors(span, by_id), models, sanitizer)
                )
            except InputError as error:
                rejections.append(f"span {span.span_id or f'number {number}'}: {error}")
    offered = turns.catalogue_entries(spans, lambda span: _ancestors(span, by_id), sanitizer)
    return Converted(calls, len(spans) - len(calls) - len(rejections), rejections, offered)


def _read_tool_span(
    span: Span, tool: str, ancestors: list[Span], models: ModelLookup, sanitizer: Sanitizer
) -> Received:
    if not (span.trace_id and span.span_id):
        raise InputError("it needs a trace id of 16 bytes and a span id of 8, neither all zeros")
    above = tuple(each.parent_span_id for each in (span, *ancestors) if each.parent_span_id)
    if own_spans.is_own(span):
        return Received(own_spans.read(span, sanitizer), above)
    under_model = ancestors and ancestors[0].text("gen_ai.operation.name") in turns.MODEL_OPERATIONS
    record = other_spans.read(span, tool, ancestors, models.model_of(span, ancestors), sanitizer)
    return Received(record, above, span.parent_span_id if under_model else None)


def _ancestors(span: Span, by_id: dict[tuple[str, str], Span]) -> list[Span]:
    found: list[Span] = []
    while len(found) < _MAX_ANCESTORS and (span.trace_id, span.parent_span_id) in by_id:
        span = by_id[span.trace_id, span.parent_span_id]
        found.append(span)
    return found
