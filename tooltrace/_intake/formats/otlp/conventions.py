"""Where other tracers put a tool's name, arguments and result, and what they wrap them in."""

import ast
import json
import re
import warnings
from itertools import chain
from typing import Any, NamedTuple

from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._model.span_format import PART_OF_KEY
from tooltrace._rules.messages.parts import each_fields
from tooltrace._rules.outcomes import NO_RESULT

# Attributes by the field that they fill: first those that only the tool's own span may give, and
# then those that a span above it may give too.
_OWN_KEYS = {
    "tool_call_id": ("gen_ai.tool.call.id", "ai.toolCall.id", "tool.id", "tool_call.id"),
    "mcp_server": ("mcp.server.name", "fastmcp.server.name"),
    "mcp_client": ("mcp.client.name",),
}
_INHERITED_KEYS = {
    "conversation_id": (
        *("gen_ai.conversation.id", "session.id", "ai.telemetry.metadata.sessionId"),
        "traceloop.association.properties.thread_id",
        "traceloop.association.properties.session_id",
    ),
    "agent": ("gen_ai.agent.name", "agent.name"),
}
MODEL_KEYS = (
    *("gen_ai.request.model", "gen_ai.response.model", "llm.model_name"),
    *("ai.model.id", "model_name", "langfuse.observation.model.name"),
)
_NAME_KEYS = (
    *("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name"),
    "mcp.tool.name",
)
_ARGUMENT_KEYS = (
    *("gen_ai.tool.call.arguments", "traceloop.entity.input", "input.value"),
    *("ai.toolCall.args", "ai.toolCall.input", "tool_arguments", "gcp.vertex.agent.tool_call_args"),
    *("langfuse.observation.input", "gen_ai.prompt"),
)
_RESULT_KEYS = (
    *("gen_ai.tool.call.result", "traceloop.entity.output", "output.value"),
    *("ai.toolCall.result", "ai.toolCall.output", "tool_response"),
    *("gcp.vertex.agent.tool_response", "langfuse.observation.output", "gen_ai.completion"),
)
# Strands has the content in events: each event's name and key, and the key in a message's part.
_DETAILS = "gen_ai.client.inference.operation.details"
_ARGUMENT_EVENTS = {("gen_ai.tool.message", "content"), (_DETAILS, "gen_ai.input.messages")}
_RESULT_EVENTS = {("gen_ai.choice", "message"), (_DETAILS, "gen_ai.output.messages")}
# Google's ADK sums up parallel calls in one more span, beside their own.
_SUMMARY = "(merged tools)"
# OpenInference writes this in place of inputs or outputs that it was set to hide.
_HIDDEN = "__REDACTED__"
_MAX_LITERAL_CHARS = 100_000
_PRINTED_MESSAGE = re.compile(
    r"""(?s)content=('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+") (?:name=\S+ )?(?:id=\S+ )?"""
    r"tool_call_id='([^']*)'"
)


class SpanResult(NamedTuple):
    """A tool's result, taken out of whatever its tracer wrapped it in."""

    value: object = NO_RESULT
    # The framework's own message says that the call failed.
    flagged: bool = False
    tool_call_id: object = None


def tool_name(span: Span) -> str | None:
    """Return the name of the tool that the span ran, or None if it is no call of its own."""
    is_tool = (
        span.text("gen_ai.operation.name") == "execute_tool"
        or (span.text("openinference.span.kind") or "").upper() == "TOOL"
        or span.text("traceloop.span.kind") == "tool"
        or span.text("langfuse.observation.type") == "tool"
        # The Python SDK's span for sending the request names no tool, and never sees a failure.
        or (span.text("mcp.method.name") == "tools/call" and span.text(*_NAME_KEYS))
        or span.name.startswith("tools/call ")
        or "ai.toolCall" in (span.name, span.text("ai.operationId"))
        or (span.name == "running tool" and "gen_ai.tool.name" in span.attributes)
    )
    if not is_tool or PART_OF_KEY in span.attributes:
        return None
    name = span.text(*_NAME_KEYS) or re.sub(r"^(execute_tool|tools/call) |\.tool$", "", span.name)
    return None if name == _SUMMARY else name


def context_of(span: Span, ancestors: list[Span]) -> dict[str, str | None]:
    """Return the record's fields that the span gives or inherits, such as `conversation_id`."""
    return {field: span.text(*keys) for field, keys in _OWN_KEYS.items()} | {
        field: next(filter(None, (one.text(*keys) for one in (span, *ancestors))), None)
        for field, keys in _INHERITED_KEYS.items()
    }


def arguments_of(span: Span) -> dict[str, Any] | None:
    """Return the tool's arguments by name, or None if the span does not hold them."""
    given = _find_content(span, _ARGUMENT_KEYS, _ARGUMENT_EVENTS)
    if given is NO_RESULT:
        return None
    value = _as_arguments(given)
    if (_is_traceloop(span) or "langfuse.observation.type" in span.attributes) and isinstance(
        value, dict
    ):
        if "input_str" in value or ("inputs" in value and "kwargs" in value):
            inputs = value.get("inputs")
            value = _as_arguments(value.get("input_str")) if inputs is None else inputs
        elif value.keys() == {"args", "kwargs"} and isinstance(value["kwargs"], dict):
            value = ({"args": value["args"]} if value["args"] else {}) | value["kwargs"]
    return value if isinstance(value, dict) else {"input": value}


def result_of(span: Span) -> SpanResult:
    """Return the tool's result. Its value is NO_RESULT if the span does not hold one."""
    value = _from_json(_find_content(span, _RESULT_KEYS, _RESULT_EVENTS))
    if "langsmith.span.kind" in span.attributes and isinstance(value, dict):
        value = value["output"] if value.keys() == {"output"} else value or NO_RESULT
    if "gen_ai.tool.status" in span.attributes:
        return SpanResult(_from_blocks(value), span.text("gen_ai.tool.status") == "error")
    if _is_traceloop(span) and isinstance(value, dict) and value.keys() == {"output", "kwargs"}:
        value = value["output"]
    if isinstance(value, str) and (printed := _PRINTED_MESSAGE.match(value)):
        return SpanResult(_parse_literal(printed[1]), value.endswith(" status='error'"), printed[2])
    if isinstance(value, dict):
        # LangChain's ToolMessage: dumped, serialised, or from `message_to_dict`.
        for message in (value, value.get("kwargs"), value.get("data")):
            if isinstance(message, dict) and message.keys() >= {"content", "tool_call_id"}:
                flagged = message.get("status") == "error"
                return SpanResult(message["content"], flagged, message["tool_call_id"])
    return SpanResult(value)


def _is_traceloop(span: Span) -> bool:
    return "traceloop.span.kind" in span.attributes


def _find_content(span: Span, keys: tuple[str, ...], events: set[tuple[str, str]]) -> object:
    """Return the first value under these keys of the span or its events, or else NO_RESULT."""
    found = (span.attributes.get(key) for key in keys)
    in_events = (
        _in_first_part(value) if event.name == _DETAILS else value
        for event in span.events
        for key, value in event.attributes.items()
        if (event.name, key) in events
    )
    given = (value for value in chain(found, in_events) if value is not None and value != _HIDDEN)
    return next(given, NO_RESULT)


def _in_first_part(messages: object) -> object:
    """Return the arguments or the response in the first part of a list of GenAI messages."""
    parts = (
        part
        for message in each_fields(_from_json(messages))
        for part in each_fields(message.get("parts"))
    )
    part = next(parts, {})
    return part.get("arguments", part.get("response"))


def _from_blocks(value: object) -> object:
    """Return the text or JSON in Bedrock's content blocks, which each have one key and no type."""
    blocks = list(each_fields(value))
    if blocks and all(isinstance(block.get("text"), str) for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return blocks[0].get("json", value) if len(blocks) == 1 else value


def _as_arguments(given: object) -> object:
    """Decode arguments that were written as JSON or as a printed Python dict."""
    # Twice, since some tracers encode the JSON text that the model wrote.
    value = _from_json(_from_json(given))
    return _parse_literal(value) if isinstance(value, str) and value.startswith("{") else value


def _from_json(value: object) -> object:
    """Decode a value if it is JSON text, and otherwise return it as it is."""
    if isinstance(value, str) and (value.startswith(("{", "[", '"')) or value == "null"):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _parse_literal(text: str) -> object:
    """Return the value that Python printed as `text`, or else the text."""
    if len(text) > _MAX_LITERAL_CHARS:
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
        return text
