"""Parses Anthropic's Messages, where calls and results are blocks of a message's content."""

from collections.abc import Iterator, Sequence

from tooltrace._model.record import Outcome
from tooltrace._rules.messages.parts import (
    UNLISTED,
    Fields,
    Part,
    ResponseParser,
    ToolCallRequest,
    ToolCallResult,
    ToolDefinition,
    as_sequence,
    content_of,
    each_fields,
    fields,
    make_definition,
    qualified_name,
    text,
)
from tooltrace._rules.outcomes import Verdict

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_OUTCOMES = {
    "invalid_tool_input": Outcome.INVALID_ARGS,
    "query_too_long": Outcome.INVALID_ARGS,
    "execution_time_exceeded": Outcome.TIMEOUT,
    "max_uses_exceeded": Outcome.DENIED,
    "url_not_allowed": Outcome.DENIED,
}


def read(message: Fields) -> Iterator[Part]:
    """Yield the calls and results in a message."""
    return (
        part
        for block in each_fields(message.get("content"))
        if (part := _parse_block(block)) is not None
    )


def history(request: Fields) -> Sequence[object]:
    """Return the messages of a request."""
    return as_sequence(request.get("messages"))


def offers(request: Fields) -> Iterator[ToolDefinition]:
    """Yield the tools that a request offers."""
    for tool in each_fields(request.get("tools")):
        # A toolset has no name, and its members are not listed.
        yield make_definition(tool, tool.get("input_schema")) if tool.get("name") else UNLISTED


def new_parser() -> ResponseParser:
    """Return a new parser for one response."""
    return _MessagesParser()


class _MessagesParser:
    """Reads one Messages response, whole or event by event."""

    def __init__(self) -> None:
        self._streamed_calls: dict[str | None, ToolCallRequest] = {}

    def feed(self, data: Fields) -> Iterator[Part]:
        """Yield the calls and results in a response or event, and add streamed arguments."""
        kind = data.get("type")
        if kind == "content_block_delta":
            call = self._streamed_calls.get(text(data.get("index")))
            if call and (more := text(fields(data.get("delta")).get("partial_json"))):
                call.pieces.append(more)
        elif kind == "content_block_start":
            part = _parse_block(fields(data.get("content_block")))
            if isinstance(part, ToolCallRequest):
                self._streamed_calls[text(data.get("index"))] = part
            if part is not None:
                yield part
        else:
            yield from read(fields(data.get("message")) or data)


def _parse_block(block: Fields) -> Part | None:
    """Return the call or result in a content block, or None for any other block."""
    kind = text(block.get("type")) or ""
    if kind in _CALLS:
        name = qualified_name(block.get("toolset_name"), block.get("name"))
        server = text(block.get("server_name"))
        return ToolCallRequest(
            text(block.get("id")), name, block.get("input"), kind != "tool_use", server
        )
    if not kind.endswith("tool_result"):
        return None
    id, content = text(block.get("tool_use_id")), block.get("content")
    if kind != "tool_result" and (code := text(fields(content).get("error_code"))):
        message = text(fields(content).get("error_message")) or code
        verdict = Verdict(_OUTCOMES.get(code, Outcome.ERROR), "error_flag", code, message)
        return ToolCallResult(id, content, True, verdict=verdict)
    return ToolCallResult(id, content_of(content), block.get("is_error") is True)
