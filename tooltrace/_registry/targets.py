"""Reads the tools that are given to a check, a replay or a score, in whatever holds them."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from tooltrace._config.options import Options
from tooltrace._errors import InputError, require_extra
from tooltrace._registry.entry import ToolWithHook, registered_original
from tooltrace._registry.registry import ToolRegistry, make_entry, tools_with_names
from tooltrace._rules.checks.definition import CheckedTool
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.messages.mcp import hints_of
from tooltrace._rules.messages.parts import Fields, fields
from tooltrace.integrations._langchain_presence import is_langchain_tool


def definitions_of(target: object) -> list[CheckedTool]:
    """Return the definition of each tool in a registry, list or dict, repeated names included."""
    if isinstance(target, ToolRegistry):
        return [tool.entry.definition for tool in runnable_tools(target)]
    return [
        _parse_schema(tool)
        if isinstance(tool, Mapping)
        else _with_hook(name, tool).entry.definition
        for name, tool in _named_tools(target)
    ]


def definitions_in(documents: Iterable[object]) -> list[CheckedTool]:
    """Read saved lists of tools, requests to a model, replies to `tools/list` or snapshots."""
    found: list[CheckedTool] = []
    for document in documents:
        held = fields(document).get("result", document)
        tools = fields(held).get("tools", held)
        if isinstance(tools, dict) and tools is not held:
            tools = [{"name": name, **fields(tool)} for name, tool in tools.items()]
        for tool in tools if isinstance(tools, list) else [tools]:
            found += _parse_saved_tool(fields(tool))
    if not found:
        raise InputError("there are no tools in it")
    return found


def _parse_saved_tool(tool: Fields) -> list[CheckedTool]:
    """Return the definitions in one entry of a saved list, which may be a group of tools."""
    if tool.get("type") not in (None, "function", "custom", "namespace"):
        return []  # The provider defines this tool, as it does web search.
    loaded, deferred = read_definitions([tool])
    members = [*loaded, *deferred]
    if not members or "inputSchema" in tool:
        return [_parse_schema(tool)]
    # A namespace's name is no part of its tools' own.
    prefix = f"{tool.get('name')}." if tool.get("type") == "namespace" else ""
    return [
        _parse_schema(
            {"name": str(name).removeprefix(prefix), "description": text, "parameters": schema}
        )
        for name, text, schema, *_ in members
    ]


def runnable_tools(target: object) -> list[ToolWithHook]:
    """Return each tool of a registry, list or dict, with the hook that authorizes it."""
    if isinstance(target, ToolRegistry) and target:
        return [ToolWithHook(entry, target._authorize) for entry in target._entries.values()]
    return [_with_hook(name, tool) for name, tool in _named_tools(target)]


def _with_hook(name: str | None, tool: object) -> ToolWithHook:
    """Return a tool with its registry's hook, or with one that allows every call."""
    if original := registered_original(tool):
        return original
    entry = make_entry(tool, Options(name=name).validate())
    # Outside a registry, LangChain ignores an argument that it does not know.
    entry.takes_any |= is_langchain_tool(tool)
    return ToolWithHook(entry, lambda *_: True)


def _named_tools(target: Any) -> list[tuple[str | None, Any]]:
    """Return each tool of a list or dict with its key. Raise `InputError` if there are none."""
    require_extra("registry", "pydantic")
    if is_langchain_tool(target):
        return [(None, target)]
    if not isinstance(target, list | tuple | Set | Mapping | ToolRegistry):
        raise InputError(f"expected a list, a dict or a ToolRegistry, not {type(target).__name__}")
    if isinstance(target, ToolRegistry) or not target:
        raise InputError("there are no tools in it")
    return tools_with_names(target)


def _parse_schema(tool: Mapping[str, Any]) -> CheckedTool:
    """Read a definition in OpenAI's, Anthropic's or MCP's format."""
    function = tool.get("function", tool)
    if isinstance(function, Mapping):
        name, description = function.get("name"), function.get("description") or ""
        keys = ("parameters", "input_schema", "inputSchema")
        schema = next((function[key] for key in keys if function.get(key)), {"type": "object"})
        if isinstance(name, str) and isinstance(description, str) and isinstance(schema, Mapping):
            hints = hints_of(function)
            return CheckedTool(
                name,
                description,
                {"properties": {}, **schema},
                is_mcp="inputSchema" in function or name.startswith("mcp__"),
                is_idempotent=hints.idempotent or hints.risk == "read",
            )
    raise InputError("a tool's schema needs a name, a description and an object of parameters")
