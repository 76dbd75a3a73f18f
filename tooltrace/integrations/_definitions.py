"""Describes a framework's tools to the recorder."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._config.tools import Tool, cached_hash
from tooltrace._guard import ignoring
from tooltrace._model.record import UNNAMED_TOOL

# Stands for the function of a tool that runs elsewhere. An MCP client's call joins such a tool's.
REMOTE = object()
# Tools from these modules only pass the call on to an MCP client.
_ADAPTERS = (
    "google.adk.tools.mcp_tool",
    "strands.tools.mcp",
    "llama_index.tools.mcp",
    "crewai.tools.mcp",
    "crewai_tools.adapters.mcp",
)


def describe(
    framework: str,
    name: object,
    description: str | None = None,
    schema: object = None,
    *functions: object,
    options: Options = NO_OPTIONS,
) -> Tool:
    """Return the recorder's description of a tool, as `framework` sees it.

    `functions` are what will run, and carry the options of any `traced` on them. Pass only a name
    for a tool that may not exist.
    """
    name = str(name or UNNAMED_TOOL)
    return Tool(name, framework, functions, options, cached_hash(name, description, schema))


def function_of(tool: object, *attributes: str) -> object:
    """Return the function behind a tool: the first of these attributes that is set.

    Return `REMOTE` if the tool only forwards its calls to an MCP client.
    """
    function = next(filter(None, (getattr(tool, name, None) for name in attributes)), None)
    module = getattr(function, "__module__", None) or ""
    is_adapter = module.startswith(_ADAPTERS) or type(tool).__module__.startswith(_ADAPTERS)
    return REMOTE if is_adapter else function


def is_langchain_adapter(function: object) -> bool:
    """Say whether a LangChain tool's function only passes the call on to an MCP client."""
    module = str(getattr(function, "__module__", ""))
    return module.startswith(("langchain.mcp.", "langchain_mcp_adapters."))


@lru_cache(maxsize=256)
def schema_of(model: Any) -> Mapping[str, Any] | None:
    """Return the JSON schema of a pydantic model of arguments, cached because it is slow."""
    with ignoring(Exception):  # A field's type may have none.
        return dict(model.model_json_schema())
    return None
