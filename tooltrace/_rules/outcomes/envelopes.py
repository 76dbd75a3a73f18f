"""Takes a result's content and error flag out of the objects that frameworks wrap it in."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from tooltrace._guard import reraise_interrupt
from tooltrace._rules.masking.introspection import class_names, instance_attributes, mro_names

_Kind = Literal["message", "command", "mcp_result"]
_KINDS: dict[str, _Kind] = {
    "langchain_core.ToolMessage": "message",
    "langgraph.Command": "command",
    "mcp.CallToolResult": "mcp_result",
    "mcp_types.CallToolResult": "mcp_result",
    "fastmcp.CallToolResult": "mcp_result",
    "fastmcp.ToolResult": "mcp_result",
}
_BLOCK_TYPES = frozenset({"text", "image", "audio", "file", "resource", "resource_link"})
_BLOCK_KEYS = frozenset({"type", "text", "id", "index", "annotations", "meta", "_meta", "extras"})
_MCP_KEYS = frozenset(
    {"content", "isError", "is_error", "structuredContent", "structured_content"}
    | {"meta", "_meta", "resultType"}
)
_STATUS_RESULT_KEYS = _MCP_KEYS | {"status", "toolUseId", "tool_use_id"}
_MAX_ITEMS = 32
_MAX_BLOCKS = 1000
_END_BLOCKS = 3


class ResultParts(NamedTuple):
    """The parts of a framework's message or result object."""

    is_flagged: bool
    content: object
    structured: object


class Unwrapped(Struct, frozen=True):
    """A tool's result, taken out of the object that a framework may have wrapped it in."""

    # The result as it was returned.
    value: object
    # The part of the result that the model reads.
    content: object
    envelope: ResultParts | None = None
    # A framework's own object marks it as failed. A plain dict is judged by the rules instead.
    is_flagged: bool = False


def unwrap(result: object) -> Unwrapped:
    """Open a framework's result. Any other value, or an unreadable one, is its own content."""
    if type(result) is str:
        return Unwrapped(result, result)
    try:
        if (envelope := open_envelope(result)) is None:
            return Unwrapped(result, _join_text_blocks(result))
        is_flagged, content, structured = envelope
        has_no_blocks = type(content) is list and not content and structured is not None
        content = structured if has_no_blocks else _join_text_blocks(content)
        return Unwrapped(result, content, envelope, is_flagged and type(result) is not dict)
    except Exception as fault:
        reraise_interrupt(fault)
        return Unwrapped(result, result)


def _is_mcp_result(fields: dict[Any, Any]) -> bool:
    """Say whether a dict is an MCP result as it is sent over the wire."""
    content = fields.get("content")
    return (
        type(content) is list
        and fields.keys() <= _MCP_KEYS
        and (_block_fields(content[0]) is not None if content else len(fields) > 1)
    )


def first_text(blocks: list[object]) -> str | None:
    """Return the text that a list of content blocks opens with, if it is such a list."""
    block = _block_fields(blocks[0]) if blocks else None
    text = block.get("text") if block else None
    return text if type(text) is str else None


def texts_of(blocks: list[object]) -> list[str]:
    """Return the texts of the first and last few content blocks, if this is a list of them."""
    if not blocks or _block_fields(blocks[0]) is None:
        return []
    if len(blocks) > 2 * _END_BLOCKS:
        blocks = blocks[:_END_BLOCKS] + blocks[-_END_BLOCKS:]
    return [text for block in blocks if (text := first_text([block])) is not None]


def open_envelope(result: object) -> ResultParts | None:
    """Return the parts of a framework's result, or of an MCP result in plain dicts."""
    if type(result) is dict:
        envelope = result if "content" in result and _is_mcp_result(result) else None
    else:
        envelope = _envelope_fields(result)
    if envelope is None:
        return None
    structured = envelope.get("structured_content", envelope.get("structuredContent"))
    return ResultParts(_is_flagged(envelope), envelope.get("content"), structured)


def open_status_result(fields: dict[Any, Any]) -> ResultParts | None:
    """Open a result in the shape of Bedrock and Strands, where `success` means nothing raised."""
    content = fields.get("content")
    if type(content) is not list or not content or not fields.keys() <= _STATUS_RESULT_KEYS:
        return None
    if fields.get("status", "success") not in ("success", "error"):
        return None
    block = content[0]
    if type(block) is not dict or not block.keys() <= {"type", "text", "json"}:
        return None
    return ResultParts(_is_flagged(fields), block.get("text", block.get("json")), None)


@lru_cache(maxsize=512)
def _envelope_kind(cls: type) -> _Kind | None:
    """Return which framework's result class this is, or None for any other class."""
    return next((_KINDS[name] for name in mro_names(cls) if name in _KINDS), None)


def _envelope_fields(result: Any, depth: int = 0) -> dict[str, Any] | None:
    """Return the fields of the message or MCP result that answers the call."""
    cls: type = type(result)
    if cls is list or cls is tuple:
        last: type = type(result[-1] if result else None)
        if depth > 2 or _envelope_kind(last) is None:
            return None
        found = [
            fields for item in result[-_MAX_ITEMS:] if (fields := _envelope_fields(item, depth + 1))
        ]
        return next(filter(_is_flagged, found), found[-1] if found else None)
    kind = _envelope_kind(cls)
    if kind == "command":
        return _last_tool_message(instance_attributes(result).get("update"))
    return instance_attributes(result) if kind else None


def _last_tool_message(update: Any) -> dict[str, Any] | None:
    """Return the fields of the tool message that answers the call, from a `Command`'s update.

    A hand-off carries the whole history, with old failures, so only the last message counts.
    """
    state = update if type(update) is dict else instance_attributes(update)
    if type(update) is list:
        channels = [update]
    elif "messages" in state:
        channels = [state["messages"]]
    else:
        channels = list(state.values()) if len(state) <= _MAX_ITEMS else []
    for channel in channels:
        for message in reversed(channel[-_MAX_ITEMS:] if type(channel) is list else [channel]):
            if type(message) is dict and message.get("role") == "tool":
                return message
            names = class_names(message)
            if "langchain_core.ToolMessage" in names:
                return instance_attributes(message)
            if "langchain_core.AIMessage" in names and instance_attributes(message).get(
                "tool_calls"
            ):
                break
    return None


def _is_flagged(fields: dict[str, Any]) -> bool:
    """Say whether a message's or an MCP result's fields mark it as failed."""
    return (
        fields.get("status") == "error"
        or fields.get("is_error") is True
        or fields.get("isError") is True
    )


def _block_fields(item: object) -> dict[str, Any] | None:
    """Return the fields of a content block, or None if the item is not one."""
    fields = item if type(item) is dict else instance_attributes(item)
    kind = fields.get("type")
    if type(kind) is not str or kind not in _BLOCK_TYPES:
        return None
    # A row of data can have a type and a text too.
    return fields if kind != "text" or fields.keys() <= _BLOCK_KEYS else None


def _join_text_blocks(content: object) -> object:
    """Return a list of text blocks as one text, and any other content unchanged."""
    if type(content) is not list or not 0 < len(content) <= _MAX_BLOCKS:
        return content
    texts = []
    for item in content:
        text = first_text([item])
        if text is None:
            return content
        texts.append(text)
    return "\n".join(texts)
