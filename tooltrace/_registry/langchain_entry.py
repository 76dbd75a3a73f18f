"""A LangChain tool as a registered tool."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools.base import InjectedToolCallId, get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import get_fields

from tooltrace._config.options import Options
from tooltrace._errors import InputError
from tooltrace._registry import running
from tooltrace._registry.entry import (
    RegistryEntry,
    ValidArguments,
    parameters_typed_any,
    require_parameters,
)
from tooltrace._rules.checks.definition import CheckedTool
from tooltrace.integrations._definitions import is_langchain_adapter
from tooltrace.integrations.langchain._tools import options_of


class LangChainEntry(RegistryEntry):
    """A LangChain tool in a registry, which keeps its own schema and validation."""

    def __init__(
        self,
        tool: BaseTool,
        options: Options,
        description: str | None,
        from_context: tuple[str, ...],
    ) -> None:
        name = options.name or tool.name
        description = tool.description if description is None else description
        self.native = tool.model_copy(update={"name": name, "description": description})
        # A handled error would come back as a string, which cannot be told from a result.
        self._raising = self.native.model_copy(update={"handle_tool_error": False})
        try:
            schema = deepcopy(convert_to_openai_tool(tool)["function"].get("parameters", {}))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the parameters of {name} have no schema: {cause}") from error
        properties = schema.setdefault("properties", {})
        schema.setdefault("type", "object")

        function, coroutine = getattr(tool, "func", None), getattr(tool, "coroutine", None)
        self.is_async = function is None and coroutine is not None
        self.takes_any = bool(schema.get("additionalProperties") or schema.get("patternProperties"))
        self.injected, self._call_id_field = _injected_parameters(tool, function or coroutine)
        required = schema.get("required", [])
        require_parameters(name, from_context, properties | self.injected)
        self.context_parameters = {n: n in required for n in from_context} | self.injected
        for parameter in from_context:
            properties.pop(parameter, None)
        if required:
            schema["required"] = [n for n in required if n not in from_context]
        hidden = frozenset(filter(None, [*self.context_parameters, self._call_id_field]))
        functions = (function, coroutine) if function or coroutine else (type(tool)._run,)
        self._define(
            CheckedTool(
                name,
                description,
                schema,
                None,
                hidden,
                parameters_typed_any(function or coroutine or tool._run),
                is_mcp=is_langchain_adapter(function or coroutine),
            ),
            options.with_defaults(options_of(tool)),
            *functions,
        )

    def bind(
        self,
        arguments: dict[str, Any],
        supplied: Mapping[str, object],
        call_id: str | None,
        *,
        from_json: bool,
    ) -> ValidArguments:
        """Validate the arguments by the LangChain tool's own parsing."""
        source = {**arguments, **supplied}
        args, kwargs = self.native._to_args_and_kwargs(dict(source), call_id or "")
        validated = {n: v for n, v in kwargs.items() if n not in self.definition.hidden}
        return ValidArguments(dict(arguments) if args else validated, args, kwargs, source)

    def run(self, bound: ValidArguments, call_id: str | None) -> object:
        if self.is_async:
            return running.call_blocking(lambda: self.arun(bound, call_id))
        return self._unwrap_message(self._raising.invoke(self._make_input(bound, call_id)))

    async def arun(self, bound: ValidArguments, call_id: str | None) -> object:
        return self._unwrap_message(await self._raising.ainvoke(self._make_input(bound, call_id)))

    def custom_error_text(self, error: Exception) -> str | None:
        handler = self.native.handle_tool_error
        if not isinstance(error, ToolException) or not handler or handler is True:
            return None
        return str(handler(error) if callable(handler) else handler)

    def _make_input(self, bound: ValidArguments, call_id: str | None) -> Any:
        """Return the arguments for `invoke`, or a whole tool call if the tool takes the call's id.

        A whole tool call turns the result into text, so it is sent only where it is needed.
        """
        if self._call_id_field is None:
            return bound.source
        name = self.native.name
        return {"type": "tool_call", "name": name, "args": bound.source, "id": call_id or ""}

    def _unwrap_message(self, result: object) -> object:
        """Return the content of a successful `ToolMessage`, and any other result unchanged."""
        is_plain = isinstance(result, ToolMessage) and result.status != "error"
        return result.content if isinstance(result, ToolMessage) and is_plain else result


def _injected_parameters(tool: BaseTool, function: Any) -> tuple[dict[str, bool], str | None]:
    """Return the parameters that LangChain injects, and the name of the one for the call's id.

    Each of the former maps to whether it is required.
    """
    required: dict[str, bool] = {}
    hints: dict[str, Any] = {}
    if callable(function):
        required = {
            p.name: p.default is p.empty for p in inspect.signature(function).parameters.values()
        }
    # Before LangChain 1.0 they are all in the schema.
    hidden = getattr(tool, "_injected_args_keys", ())
    injected = {name: required.get(name, False) for name in hidden}
    shown = tool.tool_call_schema
    if not isinstance(shown, dict):
        model = tool.get_input_schema()
        hints = dict(get_all_basemodel_annotations(model))
        for name, field in get_fields(model).items():
            if name not in get_fields(shown):
                injected[name] = field.is_required() if hasattr(field, "is_required") else False
    call_id = next((name for name in injected if _is_call_id(hints.get(name))), None)
    injected.pop(call_id or "", None)
    return injected, call_id


def _is_call_id(hint: object) -> bool:
    """Say whether an annotation is marked with `InjectedToolCallId`."""
    marks = getattr(hint, "__metadata__", ())
    return any(mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in marks)
