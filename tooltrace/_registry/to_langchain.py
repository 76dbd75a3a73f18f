"""Hands a registered tool to LangChain, with validation and authorization inside it.

Both happen within the tool's own run, so callbacks, middleware and retries see one ordinary
tool, and what the body returns or raises is LangChain's to deal with.
"""

import functools
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool

from tooltrace._config.tools import MARK
from tooltrace._registry import running
from tooltrace._registry.entry import ORIGINAL_ATTRIBUTE, Hook, RegistryEntry, ToolWithHook
from tooltrace._registry.functions import FunctionEntry
from tooltrace._registry.langchain_entry import LangChainEntry
from tooltrace._registry.mistakes import Rejection
from tooltrace._registry.request import DispatchRequest
from tooltrace._rules.checks.definition import Schema
from tooltrace.integrations.langchain._handler import trace_tool


class _CallSchema(dict[str, Any]):
    """A JSON schema that the oldest LangChain, which takes only Pydantic models, can bind too."""

    def model_json_schema(self) -> Schema:
        return dict(self)


def to_langchain(entry: RegistryEntry, hook: Hook | None) -> BaseTool:
    """Return a LangChain tool that validates, authorizes and records each call of `entry`."""
    original = ToolWithHook(entry, hook)
    if isinstance(entry, FunctionEntry) and entry.injected:
        entry = _convert_to_langchain(entry)
    native = entry.native if isinstance(entry, LangChainEntry) else _make_empty_tool(entry)
    base: Any = type(native)
    injected = entry.injected if isinstance(entry, LangChainEntry) else ()
    name, schema = entry.definition.name, entry.definition.schema

    def open_request(tool_input: str | dict[str, Any], call_id: str | None) -> DispatchRequest:
        """Return the validated request for LangChain's input, less what was injected into it."""
        if isinstance(tool_input, str):
            tool_input = {next(iter(schema["properties"]), "input"): tool_input}
        # LangGraph has already dropped whatever the model sent under an injected name.
        given = {key: value for key, value in tool_input.items() if key in injected}
        arguments = {key: value for key, value in tool_input.items() if key not in given}
        return DispatchRequest(name, {name: entry}, arguments, call_id, _run_context(), given)

    def answer(request: DispatchRequest, rejection: Rejection, call_id: str | None) -> object:
        """Record a rejected call, and return its explanation as LangChain expects a result."""
        content: object = request.reject(rejection)
        if call_id is not None:
            content = ToolMessage(str(content), tool_call_id=call_id, name=name, status="error")
        return (content, None) if native.response_format == "content_and_artifact" else content

    class Guarded(base):  # type: ignore[misc]
        @property
        def tool_call_schema(self) -> Schema:
            return _CallSchema(deepcopy(schema), title=name, description=self.description)

        @property
        def args(self) -> Schema:
            return dict(self.tool_call_schema["properties"])

        def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
            return (tool_input, tool_call_id), {}

        # LangChain reads these signatures to decide what to pass as `extras`.
        @functools.wraps(base._run)
        def _run(self, tool_input: Any, call_id: str | None, /, **extras: Any) -> object:
            """Validate and authorize the call, and then run the original tool's body."""
            request = open_request(tool_input, call_id)
            request.authorize(hook)
            if request.rejection is not None:
                return answer(request, request.rejection, call_id)
            _record_authorization(request)
            bound = request.bound
            if not isinstance(entry, LangChainEntry):
                return entry.run(bound, call_id)
            body = native._arun if entry.is_async else native._run
            call = functools.partial(body, *bound.args, **bound.kwargs | extras)
            return running.call_blocking(call) if entry.is_async else call()

        @functools.wraps(base._run if base._arun is BaseTool._arun else base._arun)
        async def _arun(self, tool_input: Any, call_id: str | None, /, **extras: Any) -> object:
            request = open_request(tool_input, call_id)
            await request.aauthorize(hook)
            if request.rejection is not None:
                return answer(request, request.rejection, call_id)
            _record_authorization(request)
            bound = request.bound
            if not isinstance(entry, LangChainEntry):
                return await entry.arun(bound, call_id)
            return await native._arun(*bound.args, **bound.kwargs | extras)

    if base.ainvoke in {StructuredTool.ainvoke, Tool.ainvoke}:
        # These overrides run a sync tool in a thread, which would take an async hook off its loop.
        Guarded.ainvoke = BaseTool.ainvoke
    setattr(Guarded, ORIGINAL_ATTRIBUTE, original)
    # Adapters to other frameworks call these directly, which would skip validation and the hook.
    closed = {
        field: functools.update_wrapper(_make_blocked_function(), function)
        for field in ("func", "coroutine")
        if callable(function := vars(native).get(field))
    }
    guarded = trace_tool(native.model_copy(update=closed), entry.tool.options)
    object.__setattr__(guarded, "__class__", Guarded)
    return guarded


def _record_authorization(request: DispatchRequest) -> None:
    """Add the hook's decision to the call's record, which the tool's handler holds and ends."""
    request.begin(only_join=True).end()


def _make_blocked_function() -> Callable[..., None]:
    """Return a function that raises, to stand where a direct call would skip the hook."""

    def body(*args, **kwargs):  # type: ignore[no-untyped-def]  # LangGraph reads annotations.
        raise NotImplementedError("a registered tool runs only through invoke or ainvoke")

    return body


def _make_empty_tool(entry: RegistryEntry) -> BaseTool:
    """Return a LangChain tool with a registered function's definition, and no body of its own."""
    body = _make_blocked_function()
    # So that the handler and a `traced` on the function know that they see the same call.
    setattr(body, MARK, entry)
    name, description, schema = entry.definition[:3]
    return StructuredTool(name=name, description=description, args_schema=schema, func=body)


def _convert_to_langchain(entry: FunctionEntry) -> LangChainEntry:
    """Return a registered function as a LangChain tool, so that its parameters are injected.

    LangChain fills in a runtime, state or config only for a tool of its own making.
    """
    function, (name, description, schema) = entry.function, entry.definition[:3]
    native = StructuredTool.from_function(
        func=None if entry.is_async else function,
        coroutine=function if entry.is_async else None,
        name=name,
        description=description,
    )
    converted = LangChainEntry(
        native, entry.tool.options._replace(name=name), None, entry.from_context
    )
    converted.definition = converted.definition._replace(schema=schema)
    converted.tool = entry.tool
    return converted


def _run_context() -> object:
    """Return the run's `context`, or else its config's `configurable`. The caller sets both."""
    graph = sys.modules.get("langgraph.runtime")
    configurable: Mapping[str, Any] = ensure_config().get("configurable", {})
    context = getattr(graph.get_runtime(), "context", None) if graph and configurable else None
    if context is not None:
        return context
    own = {k: v for k, v in configurable.items() if not k.startswith(("__", "checkpoint_"))}
    return own or None
