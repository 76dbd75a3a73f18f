"""Finds the tools that models were offered in an export's spans, whichever tracer wrote them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake.formats.otlp import conventions
from tooltrace._intake.formats.otlp.decoding import Span, common_fields
from tooltrace._intake.json_files import parse_json
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model import span_format
from tooltrace._model.catalogue import CatalogueEntry, Offer
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.messages.parts import ToolDefinition, as_sequence, fields
from tooltrace._rules.records import CallContext
from tooltrace._store.local import lines

MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
# These hold a list of tools: the GenAI conventions, Vercel's AI SDK, and Strands' names.
_LIST_KEYS = ("gen_ai.tool.definitions", "ai.prompt.tools", "gen_ai.agent.tools")
# OpenInference and OpenLLMetry have attributes for each tool.
_NUMBERED = re.compile(r"llm\.(?:tools|request\.functions)\.([0-9]{1,5})\.(?:tool\.)?(\w+)")
# Two tracers' spans of one request begin and end this close to each other, or one holds the other.
_SLACK_NS = 50_000_000
# An agent's first request begins within this time of the agent.
_FIRST_REQUEST_NS = 10**9
_COMPARED_REQUESTS = 8


class _SpanTools(NamedTuple):
    """The tool definitions that one span lists."""

    loaded: list[ToolDefinition]
    deferred: list[ToolDefinition]


def catalogue_entries(
    spans: list[Span], ancestors_of: Callable[[Span], list[Span]], sanitizer: Sanitizer
) -> list[CatalogueEntry]:
    """Return the turns, toolsets and definitions in the spans, skipping any that are unreadable."""
    entries = [entry for span in spans for entry in _own_entries(span, sanitizer)]
    for span, tools, is_listing in _offering_spans(spans, ancestors_of):
        with suppress(InputError):
            if offer := _make_offer(span, ancestors_of(span), tools, is_listing, sanitizer):
                entries += offer.entries()
    return list({entry.id: entry for entry in reversed(entries)}.values())


def _own_entries(span: Span, sanitizer: Sanitizer) -> Iterator[CatalogueEntry]:
    """Yield the catalogue entries in a turn's span that tooltrace wrote."""
    if (turn := span.text(span_format.TURN_KEY)) is None:
        return
    texts = [turn.encode(errors="replace")]
    with suppress(*lines.BAD_LINE):  # A limit on the length of attributes may have cut it.
        named = span.text(span_format.DEFINITIONS_KEY) or "[]"
        texts += map(bytes, msgspec.json.decode(named, type=list[msgspec.Raw]))
    for text in texts:
        with suppress(*lines.BAD_LINE):
            entry = lines.parse(text)
            if isinstance(entry, CatalogueEntry) and (
                kept := sanitizer.mask_catalogue_entry(entry)
            ):
                yield kept


def _offering_spans(
    spans: list[Span], ancestors_of: Callable[[Span], list[Span]]
) -> Iterator[tuple[Span, _SpanTools, bool]]:
    """Yield each span that offered tools, with the tools and whether it is only a listing.

    A model request without a list of its own takes its agent's. An agent whose first requests are
    missing from the export is yielded as a listing, since its turns cannot be counted.
    """
    tools = {id(span): found for span in spans if (found := _tools_of(span))}
    if not tools:
        return
    # An agent's span ends last, so its earlier requests may have left in an earlier export.
    first_below: dict[int, int] = {}
    requests: list[tuple[Span, Span]] = []
    for span in spans:
        if id(span) in tools and not _is_agent(span):
            requests.append((span, span))
        elif span.text("gen_ai.operation.name") in MODEL_OPERATIONS:
            above = (s for s in ancestors_of(span) if _is_agent(s) or conventions.tool_name(s))
            if (agent := next(above, None)) is not None and id(agent) in tools:
                first_below[id(agent)] = min(span.start_ns, first_below.get(id(agent), 2**63))
                requests.append((span, agent))
    partial = [
        span
        for span in spans
        if id(span) in tools
        and _is_agent(span)
        and first_below.get(id(span), 2**63) > span.start_ns + _FIRST_REQUEST_NS
    ]
    yield from ((agent, tools[id(agent)], True) for agent in partial)
    uncounted = set(map(id, partial))
    requests = [(span, source) for span, source in requests if id(source) not in uncounted]
    own_turns = [(span, span) for span in spans if span_format.TURN_KEY in span.attributes]
    yield from (
        (span, tools[id(source)], False)
        for span, source in _deduplicate_requests(requests, own_turns)
    )


def _deduplicate_requests(
    requests: list[tuple[Span, Span]], own_turns: list[tuple[Span, Span]]
) -> Iterator[tuple[Span, Span]]:
    """Yield each model request once, and none that tooltrace itself has recorded.

    Each pair is a request's span, and the span that lists its tools.
    """
    traces = defaultdict(list)
    for pair in sorted([*own_turns, *requests], key=lambda pair: pair[0].start_ns):
        traces[pair[0].trace_id].append(pair)
    for pairs in traces.values():
        groups: list[list[tuple[Span, Span]]] = []
        for pair in pairs:
            recent = reversed(groups[-_COMPARED_REQUESTS:])
            group = next(
                (g for g in recent if all(_is_same_request(s, pair[0]) for s, _ in g)), None
            )
            if group is None:
                groups.append(group := [])
            group.append(pair)
        for group in groups:
            if not any(span_format.TURN_KEY in span.attributes for span, _ in group):
                # A request's own list says more than its agent's.
                yield next((pair for pair in group if pair[0] is pair[1]), group[0])


def _is_same_request(earlier: Span, later: Span) -> bool:
    """Say whether two spans describe one model request, as two tracers or layers saw it."""
    # A turn's span that tooltrace wrote has no duration, so only the starts are compared.
    if span_format.TURN_KEY in earlier.attributes:
        return later.scope != earlier.scope and later.start_ns <= earlier.start_ns + _SLACK_NS
    is_inside = later.start_ns <= earlier.end_ns and later.end_ns <= earlier.end_ns + _SLACK_NS
    return is_inside and (later.scope != earlier.scope or later.parent_span_id == earlier.span_id)


def _is_agent(span: Span) -> bool:
    is_invoked = span.text("gen_ai.operation.name") in ("invoke_agent", "create_agent")
    return is_invoked or "gen_ai.agent.tools" in span.attributes


def _tools_of(span: Span) -> _SpanTools | None:
    """Return the tools that a span lists in any tracer's convention, or None."""
    attributes = span.attributes
    given: list[object] = []
    if key := next((key for key in _LIST_KEYS if attributes.get(key)), None):
        given = list(map(_parse_if_json, as_sequence(_parse_if_json(attributes[key]))))
    elif "model_request_parameters" in attributes:  # Pydantic AI
        request = fields(_parse_if_json(attributes["model_request_parameters"]))
        given = list(as_sequence(request.get("function_tools")))
    elif (
        "llm.tools.0.tool.json_schema" in attributes or "llm.request.functions.0.name" in attributes
    ):
        numbered: defaultdict[int, dict[str, Any]] = defaultdict(dict)
        for key, value in attributes.items():
            if found := _NUMBERED.fullmatch(key):
                is_json = found[2] not in ("name", "description")
                numbered[int(found[1])][found[2]] = _parse_if_json(value) if is_json else value
        given = [tool.get("json_schema", tool) for _, tool in sorted(numbered.items())]
        # Text in place of JSON says that the tracer has hidden it, and is no name.
        given = [tool for tool in given if not isinstance(tool, str)]
    with suppress(RecursionError):
        if any(tools := read_definitions(given)):
            return _SpanTools(*tools)
    return None


def _parse_if_json(value: object) -> object:
    """Return what JSON text holds, None if it is damaged, and any other value as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    with suppress(InputError):
        return parse_json(value)
    return None


def _make_offer(
    span: Span, ancestors: list[Span], tools: _SpanTools, is_listing: bool, sanitizer: Sanitizer
) -> Offer | None:
    """Return the turn, toolset and definitions for a span that offered `tools`."""
    if not (span.trace_id and span.span_id):
        return None
    known: dict[str, Any] = common_fields(span) | conventions.context_of(span, ancestors)
    started_at = known.pop("started_at")
    caller = next((above for above in ancestors if conventions.tool_name(above)), None)
    context = CallContext(
        model=span.text(*conventions.MODEL_KEYS),
        run_id=span.trace_id,
        parent_id=None if caller is None else caller.trace_id + caller.span_id,
        **known,
    )
    offer = sanitizer.make_offer(span.trace_id + span.span_id, started_at, context, *tools)
    if offer is not None and is_listing:
        return offer._replace(turn=msgspec.structs.replace(offer.turn, is_listing=True))
    return offer
