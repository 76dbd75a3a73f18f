"""Parses OpenAI's Chat Completions, which litellm and most other servers speak too."""

from collections.abc import Iterator, Sequence

from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages.parts import (
    MALFORMED_CALL,
    Fields,
    MalformedCall,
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
    text,
)


def read(message: Fields) -> Iterator[Part]:
    """Yield the calls and results in a message."""
    if message.get("role") in ("tool", "function"):
        ids = as_sequence(message.get("tool_call_ids")) or [message.get("tool_call_id")]
        content, name = content_of(message.get("content")), text(message.get("name"))
        yield from (ToolCallResult(text(id), content, name=name) for id in ids)
        return
    for call in _tool_calls_in(message):
        if custom := fields(call.get("custom")):
            name, given = text(custom.get("name")), {"input": custom.get("input")}
        else:
            function = fields(call.get("function"))
            name, given = text(function.get("name")), function.get("arguments")  # type: ignore[assignment]
        yield ToolCallRequest(text(call.get("id")), name or "", given)


def history(request: Fields) -> Sequence[object]:
    """Return the messages of a request."""
    return as_sequence(request.get("messages"))


def offers(request: Fields) -> Iterator[ToolDefinition]:
    """Yield the tools that a request offers."""
    for tool in (*each_fields(request.get("tools")), *each_fields(request.get("functions"))):
        definition = fields(tool.get("function") or tool.get("custom")) or tool
        yield make_definition(
            definition, definition.get("parameters") or definition.get("input_schema")
        )


def new_parser() -> ResponseParser:
    """Return a new parser for one response."""
    return _ChatParser()


class _ChatParser:
    """Reads one chat completion, whole or chunk by chunk."""

    def __init__(self) -> None:
        self._choices: dict[str | None, _StreamedCalls] = {}

    def feed(self, data: Fields) -> Iterator[Part | MalformedCall]:
        """Yield the calls in a completion, or those whose names a chunk completes."""
        for choice in each_fields(data.get("choices")):
            index = text(choice.get("index"))
            if not (delta := fields(choice.get("delta"))):
                yield from read(fields(choice.get("message")))
            for piece in _tool_calls_in(delta):
                if index not in self._choices:
                    self._choices[index] = _StreamedCalls()
                yield from self._choices[index].add(piece)
            if reason := choice.get("finish_reason"):
                if index in self._choices:
                    yield from self._choices[index].release()
                native = fields(choice.get("provider_specific_fields")) or choice
                if MALFORMED_CALL in f"{reason} {native.get('native_finish_reason')}".upper():
                    yield MalformedCall("")


class _StreamedCalls:
    """Puts the calls of one choice together from their pieces.

    Compatible servers give every call one index, or every piece another. They leave ids out,
    repeat them or change them, and they repeat or split names. So a piece's index says where to
    look, and the arguments so far say whether that call is over.
    """

    def __init__(self) -> None:
        self._by_index: dict[str | None, ToolCallRequest] = {}
        self._last: ToolCallRequest | None = None
        # The calls that have not been yielded, since more of their names may come.
        self._held: list[ToolCallRequest] = []

    def add(self, piece: Fields) -> Iterator[ToolCallRequest]:
        """Add a streamed piece to its call, and yield the calls whose names are now whole."""
        function, id = fields(piece.get("function")), text(piece.get("id"))
        name, more = text(function.get("name")), function.get("arguments")
        index = text(piece.get("index"))
        call = self._find_continued_call(index, id, name, more)
        if call is None:
            yield from self.release()
            call = ToolCallRequest(id, "")
            self._held.append(call)
        call.id = call.id or id
        self._last = self._by_index[index] = call
        if name and name != call.name and call in self._held:
            call.name = name if name.startswith(call.name) else call.name + name
        if isinstance(more, str) and more:
            if _starts_over(call, more):
                call.pieces.clear()
            call.pieces.append(more)
        elif more and not isinstance(more, str):
            call.given = more
        if more:
            yield from self.release()

    def release(self) -> list[ToolCallRequest]:
        """Return the calls that have a name and were not yet yielded, and stop holding them."""
        named = [call for call in self._held if call.name]
        self._held = [call for call in self._held if not call.name]
        return named

    def _find_continued_call(
        self, index: str | None, id: str | None, name: str | None, more: object
    ) -> ToolCallRequest | None:
        """Return the call that a piece adds to, or None if the piece begins one."""
        call = self._by_index.get(index)
        if call is None:
            last = self._last
            is_new = last is None or name or id not in (None, last.id) or _opens_object(more)
            return None if is_new else last
        if not (name and call.name):
            return call
        if id is not None and call.id not in (None, id):
            # Where the id changes with each piece, the arguments break off and go on.
            is_more = name == call.name and call.pieces and more and not _has_whole_arguments(call)
            return call if is_more and not _opens_object(more) else None
        if name != call.name:
            return call if call in self._held else None
        is_another = _opens_object(more) or (id is None and more == "")
        is_repeated = id is not None and call.arguments in (more, "{}")
        return None if is_another and not is_repeated and _has_whole_arguments(call) else call


def _opens_object(more: object) -> bool:
    """Say whether a piece of arguments is a dict, or starts a JSON object."""
    return isinstance(more, dict) or (isinstance(more, str) and more.lstrip().startswith("{"))


def _has_whole_arguments(call: ToolCallRequest) -> bool:
    """Say whether the arguments streamed so far are a complete JSON object."""
    if not call.pieces:
        return call.given is not None
    return call.pieces[-1].rstrip().endswith("}") and parse_arguments(call.arguments) is not None


def _starts_over(call: ToolCallRequest, more: str) -> bool:
    """Say whether a piece has all the arguments so far again, or replaces an empty placeholder."""
    if not (call.pieces and more.startswith("{")):
        return False
    so_far = str(call.arguments)
    return so_far == "{}" or more.startswith(so_far)


def _tool_calls_in(message: Fields) -> list[Fields]:
    """Return a message's `tool_calls`, or its older `function_call` in that form."""
    older = message.get("function_call")
    return list(each_fields(message.get("tool_calls"))) or ([{"function": older}] if older else [])
