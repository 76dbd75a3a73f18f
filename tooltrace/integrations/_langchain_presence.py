"""Answers questions about LangChain for `traced` and the registry, without importing it."""

import sys
from collections.abc import Mapping
from importlib import import_module

from tooltrace._capture.origin import NO_ORIGIN, Origin
from tooltrace._config.tools import Tool

_RUNS = "tooltrace.integrations.langchain._runs"


def is_langchain_tool(target: object) -> bool:
    tools = sys.modules.get("langchain_core.tools.base")
    return tools is not None and isinstance(target, tools.BaseTool)


def langchain_origin(tool: Tool, arguments: Mapping[str, object]) -> Origin:
    """Return the origin of a `traced` function's call, taken from the LangChain run around it."""
    # Only a program that has loaded LangChain can be inside one of its runs.
    config = sys.modules.get("langchain_core.runnables.config")
    enclosing = getattr(config, "var_child_runnable_config", None)
    if enclosing is None or (enclosing.get() is None and _RUNS not in sys.modules):
        return NO_ORIGIN
    runs = sys.modules.get(_RUNS)
    find = (
        getattr(runs, "origin_of_traced_call", None) or import_module(_RUNS).origin_of_traced_call
    )
    origin: Origin = find(enclosing.get(), tool, arguments)
    return origin
