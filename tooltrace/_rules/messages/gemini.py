"""Parses Gemini's `generateContent`, whose keys are in camel or snake case and ids optional."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from tooltrace._model.record import Outcome
from tooltrace._rules.messages.parts import (
    MALFORMED_CALL,
    UNLISTED,
    Fields,
    MalformedCall,
    Part,
    ResponseParser,
    ToolCallRequest,
    ToolCallResult,
    ToolDefinition,
    as_sequence,
    each_fields,
    fields,
    make_definition,
    text,
)
from tooltrace._rules.outcomes import Verdict

_CODE, _SEARCH = "code_execution", "google_search"
_TOO_SLOW = Verdict(Outcome.TIMEOUT, "error_flag", "deadline_exceeded")


def read(content: Fields) -> Iterator[Part]:
    """Yield the calls and results in a message."""
    for part in each_fields(content.get("parts")):
        if call := fields(_get_either(part, "functionCall", "function_call")):
            yield ToolCallRequest(
                text(call.get("id")), text(call.get("name")) or "", call.get("args")
            )
        elif result := fields(_get_either(part, "functionResponse", "function_response")):
            yield _parse_result(result, text(result.get("name")))
        elif code := fields(_get_either(part, "executableCode", "executable_code")):
            yield ToolCallRequest(text(code.get("id")), _CODE, {"code": code.get("code")}, True)
        elif ran := fields(_get_either(part, "codeExecutionResult", "code_execution_result")):
            outcome, output = ran.get("outcome"), ran.get("output") or ""
            verdict = _TOO_SLOW if outcome == "OUTCOME_DEADLINE_EXCEEDED" else None
            yield ToolCallResult(
                text(ran.get("id")), output, outcome == "OUTCOME_FAILED", _CODE, verdict
            )
        elif call := fields(_get_either(part, "toolCall", "tool_call")):
            yield ToolCallRequest(text(call.get("id")), _hosted_name(call), call.get("args"), True)
        elif result := fields(_get_either(part, "toolResponse", "tool_response")):
            yield _parse_result(result, _hosted_name(result))


def history(request: Fields) -> Sequence[object]:
    """Return the messages of a request."""
    return as_sequence(request.get("contents"))


def offers(request: Fields) -> Iterator[ToolDefinition]:
    """Yield the tools that a request offers."""
    if _get_either(request, "cachedContent", "cached_content"):
        yield UNLISTED
    for tool in each_fields(request.get("tools")):
        for function in each_fields(
            _get_either(tool, "functionDeclarations", "function_declarations")
        ):
            schema = _get_either(function, "parametersJsonSchema", "parameters_json_schema")
            yield make_definition(function, schema or function.get("parameters"))
        if any(_get_either(tool, *keys) is not None for keys in _KEYS_WITH_UNLISTED_TOOLS):
            yield UNLISTED


_KEYS_WITH_UNLISTED_TOOLS = (("computerUse", "computer_use"), ("mcpServers", "mcp_servers"))


def new_parser() -> ResponseParser:
    """Return a new parser for one response."""
    return _GeminiParser()


class _GeminiParser:
    """Reads one Gemini response, whole or chunk by chunk."""

    def __init__(self) -> None:
        self._has_searched = False
        self._streamed_call: ToolCallRequest | None = None

    def feed(self, data: Fields) -> Iterator[Part | MalformedCall]:
        """Yield the calls, results and malformed calls in a response or one of its chunks."""
        for candidate in each_fields(data.get("candidates")):
            for part in each_fields(fields(candidate.get("content")).get("parts")):
                yield from self._read_part(part)
            if candidate.get("finishReason") == MALFORMED_CALL:
                yield MalformedCall(text(candidate.get("finishMessage")) or "")
            # Unless it is asked to list its own calls, the provider shows a search only here.
            queries = fields(candidate.get("groundingMetadata")).get("webSearchQueries")
            if queries and not self._has_searched:
                self._has_searched = True
                yield ToolCallRequest(None, _SEARCH, {"queries": queries}, True)
                yield ToolCallResult(None, name=_SEARCH)

    def _read_part(self, part: Fields) -> Iterator[Part]:
        """Yield the calls and results in a part, and add streamed arguments to the current call."""
        call = fields(part.get("functionCall"))
        if call.get("name") or "functionCall" not in part:
            for found in read({"parts": [part]}):
                self._has_searched |= found.name == _SEARCH
                if call and isinstance(found, ToolCallRequest):
                    self._streamed_call, found.given = found, dict(fields(found.given))
                yield found
        if self._streamed_call is not None:
            for piece in each_fields(call.get("partialArgs")):
                _add_streamed_value(self._streamed_call.given, piece)


def _add_streamed_value(holder: Any, piece: Fields) -> None:
    """Put a streamed value at its path, such as `$.rows[0].name`. A string comes in pieces."""
    found = re.findall(r"\[(\d+)\]|\.([^.\[]+)|\['([^']*)'\]", text(piece.get("jsonPath")) or "")
    steps = [int(index) if index else name or quoted for index, name, quoted in found]
    value = next(
        (piece[k] for k in ("stringValue", "numberValue", "boolValue") if k in piece), None
    )
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        if isinstance(holder, list) and isinstance(step, int) and step <= len(holder):
            holder += [None] * (step == len(holder))
        elif isinstance(holder, dict):
            holder.setdefault(step, None)
        else:
            return
        if following is None:
            goes_on = isinstance(holder[step], str) and isinstance(value, str)
            holder[step] = holder[step] + value if goes_on else value
        elif holder[step] is None:
            holder[step] = [] if isinstance(following, int) else {}
        holder = holder[step]


def _parse_result(result: Fields, name: str | None) -> ToolCallResult:
    """Return the result in a function's or a hosted tool's response."""
    id, response = text(result.get("id")), fields(result.get("response"))
    if len(response) == 1:
        # The API takes only an object, so this key is the program's wrapping and not the tool's.
        ((key, value),) = response.items()
        if key in ("result", "output") or (key == "error" and value):
            return ToolCallResult(id, value, key == "error", name)
    return ToolCallResult(id, response, name=name)


def _hosted_name(part: Fields) -> str:
    """Return the name under which a tool that the provider runs is recorded."""
    name = (text(_get_either(part, "toolType", "tool_type")) or "").lower()
    return _SEARCH if name.startswith(_SEARCH) else name


def _get_either(holder: Fields, camel: str, snake: str) -> Any:
    """Return a value by its key in camel case, or else in snake case."""
    return holder.get(camel, holder.get(snake))
