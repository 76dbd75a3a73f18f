"""OpenAI's Chat Completions, which litellm and most other servers speak too."""

from collections.abc import Iterator, Sequence

from tooltrace._rules.messages.parts import (
    Answer,
    Fields,
    Part,
    ToolCallRequest,
    ToolDefinition,
    content_of,
    each,
    fields,
    listed,
    offer,
    text,
)


def read(message: Fields) -> Iterator[Part]:
    if message.get("role") in ("tool", "function"):
        ids = listed(message.get("tool_call_ids")) or [message.get("tool_call_id")]
        content, name = content_of(message.get("content")), text(message.get("name"))
        yield from (Answer(text(id), content, name=name) for id in ids)
        return
    for call in _calls(message):
        if custom := fields(call.get("custom")):
            name, given = text(custom.get("name")), {"input": custom.get("input")}
        else:
            function = fields(call.get("function"))
            name, given = text(function.get("name")), function.get("arguments")  # type: ignore[assignment]
        yield ToolCallRequest(text(call.get("id")), name or "", given)


def history(request: Fields) -> Sequence[object]:
    return listed(request.get("messages"))


def offers(request: Fields) -> Iterator[ToolDefinition]:
    for tool in (*each(request.get("tools")), *each(request.get("functions"))):
        definition = fields(tool.get("function") or tool.get("custom")) or tool
        yield offer(definition, definition.get("parameters") or definition.get("input_schema"))


class reader:
    def __init__(self) -> None:
        self._growing: dict[tuple[str | None, str | None], ToolCallRequest] = {}

    def feed(self, data: Fields) -> Iterator[Part]:
        for choice in each(data.get("choices")):
            if not (delta := fields(choice.get("delta"))):
                yield from read(fields(choice.get("message")))
            for piece in _calls(delta):
                yield from self._add((text(choice.get("index")), text(piece.get("index"))), piece)

    def _add(
        self, place: tuple[str | None, str | None], piece: Fields
    ) -> Iterator[ToolCallRequest]:
        function, id = fields(piece.get("function")), text(piece.get("id"))
        name, more = text(function.get("name")), function.get("arguments")
        call = self._growing.get(place)
        # Some servers give every call the same index, and others repeat the id in each piece.
        if call is None or (
            name and call.name and (name != call.name or id not in (None, call.id))
        ):
            call = self._growing[place] = ToolCallRequest(id, "")
        call.id = call.id or id
        if isinstance(more, str):
            call.pieces.append(more)
        elif more is not None:
            call.given = more
        if name and not call.name:
            call.name = name
            yield call


def _calls(message: Fields) -> list[Fields]:
    older = message.get("function_call")
    return list(each(message.get("tool_calls"))) or ([{"function": older}] if older else [])
