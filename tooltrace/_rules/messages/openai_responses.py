"""Parses OpenAI's Responses, where each call and each result is an item of its own."""

from collections.abc import Iterator, Sequence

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
from tooltrace._rules.outcomes import NO_RESULT
from tooltrace._rules.outcomes.verdict import REFUSED

# The tools that the provider runs: where their item has the arguments, and where the result.
_HOSTED = {
    "web_search_call": ("action", "results"),
    "file_search_call": ("queries", "results"),
    "code_interpreter_call": ("code", "outputs"),
    "image_generation_call": ("revised_prompt", None),
    "mcp_call": ("arguments", "output"),
}
# The provider's own tools that a later item answers, and where they have their arguments.
_BUILT_IN = {
    "shell_call": "action",
    "local_shell_call": "action",
    "computer_call": "action",
    "apply_patch_call": "operation",
}
_ANSWERS = {f"{kind}_output" for kind in (*_BUILT_IN, "function_call", "custom_tool_call")}
_FAILED = ("failed", "incomplete")


def read(item: Fields) -> Iterator[Part]:
    """Yield the call or result in an item. A tool that the provider runs has both."""
    kind, id = text(item.get("type")) or "", text(item.get("call_id") or item.get("id"))
    # A deferred function that is in no namespace is given one of its own name.
    namespace, name = item.get("namespace"), text(item.get("name")) or ""
    name = name if namespace == name else qualified_name(namespace, name)
    if kind == "function_call":
        yield ToolCallRequest(id, name, item.get("arguments"))
    elif kind == "custom_tool_call":
        yield ToolCallRequest(id, name, {"input": item.get("input")})
    elif kind in _BUILT_IN:
        key = "actions" if item.get("actions") else _BUILT_IN[kind]
        yield ToolCallRequest(id, kind.removesuffix("_call"), _arguments_in(item, key))
    elif kind in _ANSWERS:
        yield ToolCallResult(
            id, _output_content(kind, item.get("output")), item.get("status") == "failed"
        )
    elif kind in _HOSTED:
        yield from _read_hosted_call(kind, id, name, item)
    elif kind == "mcp_approval_request":
        # If it is approved, the call follows as an `mcp_call` with an id of its own.
        yield ToolCallRequest(
            id, name, item.get("arguments"), mcp_server=text(item.get("server_label"))
        )
    elif kind == "mcp_approval_response" and item.get("approve") is False:
        refusal = REFUSED._replace(message=text(item.get("reason")))
        yield ToolCallResult(text(item.get("approval_request_id")), verdict=refusal)


def history(request: Fields) -> Sequence[object]:
    """Return the input items of a request."""
    return as_sequence(request.get("input"))


def offers(request: Fields) -> Iterator[ToolDefinition]:
    """Yield the tools that a request offers."""
    if request.get("prompt"):
        yield UNLISTED
    for tool in each_fields(request.get("tools")):
        kind = text(tool.get("type")) or ""
        if kind == "namespace":
            inner = each_fields(tool.get("tools"))
            yield from (
                make_definition(one, one.get("parameters"), tool.get("name")) for one in inner
            )
        elif kind in ("function", "custom"):
            yield make_definition(tool, tool.get("parameters"))
        elif kind == "tool_search":
            yield UNLISTED
        else:
            yield ToolDefinition("computer" if kind.startswith("computer") else kind)


def new_parser() -> ResponseParser:
    """Return a new parser for one response."""
    return _ResponsesParser()


class _ResponsesParser:
    """Reads one response. A stream gives each item when it is done, and all again at its end."""

    def __init__(self) -> None:
        self._seen: set[object] = set()

    def feed(self, data: Fields) -> Iterator[Part]:
        """Yield the calls and results of the finished items that were not yielded before."""
        if data.get("type") == "response.output_item.done":
            items = [fields(data.get("item"))]
        else:
            response = fields(data.get("response")) or data
            is_running = response.get("status") in ("queued", "in_progress")
            items = [] if is_running else list(each_fields(response.get("output")))
        known = self._seen.copy()
        for item in items:
            key = repr([item.get(name) for name in ("type", "id", "call_id", "name", "arguments")])
            self._seen.add(key)
            if key not in known or data.get("item"):
                yield from read(item)


def _read_hosted_call(kind: str, id: str | None, name: str, item: Fields) -> Iterator[Part]:
    """Yield the call of a tool that the provider runs, and its result if it has ended."""
    given, result = _HOSTED[kind]
    arguments = item.get(given) if kind == "mcp_call" else _arguments_in(item, given)
    server, status = text(item.get("server_label")), item.get("status")
    yield ToolCallRequest(id, name or kind.removesuffix("_call"), arguments, True, server)
    if error := item.get("error"):
        report = fields(error).get("message") or fields(error).get("content") or error
        yield ToolCallResult(id, content_of(report), is_error=True)
    elif status in _FAILED:
        yield ToolCallResult(id, f"The provider reports the call as {status}", is_error=True)
    elif status in (None, "completed"):
        content = item.get(result or "")
        yield ToolCallResult(id, NO_RESULT if content is None else content)


def _arguments_in(item: Fields, key: str) -> Fields:
    """Return the arguments that a built-in tool's item holds under `key`."""
    given = fields(item.get(key)) or ({key: item[key]} if item.get(key) else {})
    return {name: value for name, value in given.items() if value is not None and name != "sources"}


def _output_content(kind: str, output: object) -> object:
    """Return a result's content. A shell's becomes an exit code and output for the rules."""
    if kind != "shell_call_output" or not (runs := list(each_fields(output))):
        return content_of(output)
    # One call runs several commands. The first that failed speaks for it.
    for run in runs:
        outcome = fields(run.get("outcome"))
        if outcome.get("type") == "timeout":
            return "Error: the command timed out"
        if code := outcome.get("exit_code"):
            return {"exit_code": code, "stdout": run.get("stdout"), "stderr": run.get("stderr")}
    return {"exit_code": 0, "stdout": "".join(text(run.get("stdout")) or "" for run in runs)}
