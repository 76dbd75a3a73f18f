"""Hooks LangGraph for what no callback shows: a graph's thread and tools, and invented names.

A node's output shows an invented name too, but only once all the calls beside it have ended.
"""

import re
import sys
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables.config import var_child_runnable_config

from tooltrace._guard import guarded
from tooltrace.integrations._frameworks import installed_version
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations.langchain import _unreached
from tooltrace.integrations.langchain._runs import open_runs, run_of

_TOOL_NODE = "langgraph.prebuilt.tool_node"
_IS_BEFORE_0_6 = re.match(r"0\.[0-5]\.", installed_version("langgraph") or "")
_LOOP = "langgraph.pregel.loop" if _IS_BEFORE_0_6 else "langgraph.pregel._loop"
_hooks = Hooks("langgraph")


def attach_if_loaded() -> None:
    """Attach these hooks if the program has imported LangGraph's `ToolNode`."""
    if hasattr(sys.modules.get(_TOOL_NODE), "ToolNode"):
        _hooks.attach()


@_hooks.around(f"{_LOOP}:PregelLoop.__init__")
def _around_graph(proceed: Proceed, nodes: Mapping[str, Any], manager: Any, config: Any) -> Any:
    _note_graph(nodes, manager, config)
    return proceed()


@guarded
def _note_graph(nodes: Mapping[str, Any], manager: Any, config: Any) -> None:
    """Store a graph's thread id and the names of its tools on the graph's run."""
    if manager is not None and (run := open_runs.get(manager.run_id.int)) is not None:
        run.note_config(config)
        kind = sys.modules[_TOOL_NODE].ToolNode
        bound = [node.bound for node in nodes.values() if isinstance(node.bound, kind)]
        run.offered_names = {name for node in bound for name in node.tools_by_name}


@_hooks.around(f"{_TOOL_NODE}:ToolNode._validate_tool_call")
def _around_name_check(proceed: Proceed, call: ToolCall) -> Any:
    """Record a call at once if `ToolNode` refuses its name."""
    if (refusal := proceed()) is not None:
        _record_invented(call, refusal)
    return refusal


@guarded
def _record_invented(call: ToolCall, refusal: ToolMessage) -> None:
    """Record a call that `ToolNode` has refused because it has no tool of that name."""
    run = run_of(var_child_runnable_config.get() or {})
    if run.claim_request(call["id"], call["name"], None) is not None:
        _unreached.record_answer(run, call, refusal, 0.0)
