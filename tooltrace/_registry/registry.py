"""Defines `ToolRegistry`, which imports pydantic and asyncio only once it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from tooltrace._capture.runtime import declare
from tooltrace._config.options import Options, TraceOptions, parse_options
from tooltrace._errors import InputError, require_extra
from tooltrace._model.record import RISKS, Risk
from tooltrace._registry.entry import Hook, RegistryEntry, ToolInfo, registered_original
from tooltrace.integrations._langchain_presence import is_langchain_tool

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from tooltrace._registry.request import DispatchRequest

_Tool = TypeVar("_Tool")
_NO_TOOL: Any = object()
_Arguments = Mapping[str, Any] | str | bytes | None


class RegisterOptions(TraceOptions, total=False):
    """The options of `register`: those of `traced`, and two more."""

    description: str | None
    from_context: str | Iterable[str]


class ToolRegistry:
    """Holds an agent's tools, gives their schemas to a model, and runs and records its calls.

    `tools` is a list of functions and LangChain tools, or a dict of them by name.

    `authorize(tool, arguments, context)` is asked about every call whose arguments are valid.
    Only True lets it run; a string refuses it with that reason. Without a hook, tools whose risk
    is "external_write" or "irreversible" never run.
    """

    def __init__(
        self, tools: Iterable[Any] | Mapping[str, Any] = (), *, authorize: Hook | None = None
    ) -> None:
        require_extra("registry", "pydantic")
        if authorize is not None and not callable(authorize):
            raise InputError(f"authorize must be a function, not {type(authorize).__name__}")
        self._authorize = authorize
        self._entries: dict[str, RegistryEntry] = {}
        for name, tool in tools_with_names(tools):
            self.register(tool, name=name)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[ToolInfo]:
        return iter([entry.info for entry in self._entries.values()])

    def __repr__(self) -> str:
        return f"<ToolRegistry of {', '.join(self._entries) or 'no tools'}>"

    @overload
    def register(self, tool: _Tool, /, **options: Unpack[RegisterOptions]) -> _Tool: ...
    @overload
    def register(self, /, **options: Unpack[RegisterOptions]) -> Callable[[_Tool], _Tool]: ...
    def register(self, tool: Any = _NO_TOOL, /, **options: Unpack[RegisterOptions]) -> Any:
        """Add a function or a LangChain tool, and give it back unchanged. Also a decorator.

        Takes the options of `traced`, where `name` is also the model's name for the tool, and:
            description: in place of the docstring.
            from_context: parameters to hide from the model, and fill from the caller's context.
        """
        description, wanted = options.pop("description", None), options.pop("from_context", ())
        if not isinstance(description, str | None):
            raise InputError(f"description must be text, not {type(description).__name__}")
        from_context = (wanted,) if isinstance(wanted, str) else tuple(wanted)
        checked = parse_options(options)

        def add(tool: _Tool) -> _Tool:
            entry = make_entry(tool, checked, description, from_context)
            name = entry.definition.name
            if self._entries.setdefault(name, entry) is not entry:
                raise InputError(f"a tool named {name} is already registered: pass another name=")
            declare(entry.tool)
            return tool

        return add if tool is _NO_TOOL else add(tool)

    def select(
        self, *, category: str | Iterable[str] | None = None, max_risk: Risk | None = None
    ) -> ToolRegistry:
        """Return a registry of the matching tools, with the same hook.

        A tool whose risk is undeclared passes no `max_risk`.
        """
        if max_risk is not None and max_risk not in RISKS:
            raise InputError(f"max_risk must be one of {', '.join(RISKS)}, not {max_risk!r}")
        categories = {category} if isinstance(category, str) else set(category or ())
        chosen = ToolRegistry(authorize=self._authorize)
        chosen._entries = {
            tool.name: self._entries[tool.name]
            for tool in self
            if (category is None or tool.category in categories)
            and (max_risk is None or tool.risk in RISKS[: RISKS.index(max_risk) + 1])
        }
        return chosen

    def to_openai(self) -> list[Any]:
        """Return the `tools` of a Chat Completions request."""
        return [
            {"type": "function", "function": deepcopy(entry.definition.as_function())}
            for entry in self._entries.values()
        ]

    def to_anthropic(self) -> list[Any]:
        """Return the `tools` of a Messages request."""
        return [
            {
                "name": tool.name,
                "description": tool.description,
                "input_schema": deepcopy(tool.schema),
            }
            for tool in (entry.definition for entry in self._entries.values())
        ]

    def to_langchain(self) -> list[BaseTool]:
        """Return LangChain tools that are recorded, validated and authorized as in `dispatch`."""
        require_extra("langchain", "langchain_core")
        from tooltrace._registry.to_langchain import to_langchain

        return [to_langchain(entry, self._authorize) for entry in self._entries.values()]

    def dispatch(
        self,
        name: str,
        arguments: _Arguments = None,
        *,
        call_id: str | None = None,
        context: object = None,
    ) -> dict[str, Any]:
        """Run one call, and return `{"ok": True, "data": ...}` or `{"ok": False, "error": "..."}`.

        `arguments` is a dict or the model's raw JSON. `context` goes to the hook and to
        `from_context` parameters. No mistake of the model's or the tool's is raised.
        """
        return self._make_request(name, arguments, call_id, context).dispatch(self._authorize)

    async def adispatch(
        self,
        name: str,
        arguments: _Arguments = None,
        *,
        call_id: str | None = None,
        context: object = None,
    ) -> dict[str, Any]:
        """As `dispatch`. A sync tool or hook runs in a thread, and cancellation propagates."""
        return await self._make_request(name, arguments, call_id, context).adispatch(
            self._authorize
        )

    def _make_request(
        self, name: object, arguments: _Arguments, call_id: str | None, context: object
    ) -> DispatchRequest:
        """Return a validated call that is ready to dispatch."""
        from tooltrace._registry.request import DispatchRequest

        return DispatchRequest(str(name or ""), self._entries, arguments, call_id, context)


def tools_with_names(tools: Iterable[Any] | Mapping[str, Any]) -> list[tuple[str | None, Any]]:
    """Return each tool with its key if the tools are a dict, and otherwise with None."""
    if isinstance(tools, Mapping):
        return list(tools.items())
    if isinstance(tools, str | ToolRegistry) or is_langchain_tool(tools) or callable(tools):
        raise InputError(f"tools must be a list or a dict of tools, not {type(tools).__name__}")
    return [(None, tool) for tool in tools]


def make_entry(
    tool: Any, options: Options, description: str | None = None, from_context: tuple[str, ...] = ()
) -> RegistryEntry:
    """Wrap a function or a LangChain tool for a registry. Raise `InputError` for anything else."""
    if registered_original(tool):
        raise InputError(f"{tool.name} comes from a registry already: register the original tool")
    if is_langchain_tool(tool):
        from tooltrace._registry.langchain_entry import LangChainEntry

        return LangChainEntry(tool, options, description, from_context)
    if isinstance(tool, type) or not callable(tool):
        kind = "a class" if isinstance(tool, type) else type(tool).__name__
        raise InputError(f"a tool is a function or a LangChain tool, not {kind}")
    from tooltrace._registry.functions import FunctionEntry

    return FunctionEntry(tool, options, description, from_context)
