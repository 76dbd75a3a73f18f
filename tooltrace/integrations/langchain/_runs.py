"""The tree of LangChain runs in progress, which says where a call comes from."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.messages import ToolCall

from tooltrace._capture.call import Call, Origin
from tooltrace._capture.history import History, Recent
from tooltrace._capture.tool import Tool

MAX_OPEN_RUNS = 20_000


class Held:
    """A failed call that the framework may yet try again."""

    def __init__(self, call: Call, key: Hashable, failed_in: Run) -> None:
        self.call = call
        self.key = key
        self.failed_in = failed_in


class Run:
    """A chain, a graph node, a model or a tool."""

    is_tool = False
    name = ""
    # It was started by `with_retry`, after a failure.
    is_retry = False
    # An agent sent it its calls directly, so only middleware can answer in the tool's place.
    is_agent_tool_node = False
    requests_at_start = 0

    def __init__(
        self, id: UUID, parent_id: UUID | None, metadata: Mapping[str, Any] | None
    ) -> None:
        self.parent = open_runs.get(parent_id) if parent_id else None
        self.root_id: UUID | None = (self.parent.root_id or parent_id) if self.parent else parent_id
        self.id = id
        self.metadata = metadata or {}
        # The same for every attempt at one graph node.
        self.namespace = self.metadata.get("langgraph_checkpoint_ns")
        self.began = perf_counter()
        # What the model asked for before this run began, and no tool has taken yet.
        self.unanswered: list[ToolCall] = []
        self.held: list[Held] = []

    def open(self) -> None:
        if len(open_runs) >= MAX_OPEN_RUNS:
            # Runs whose end never came. Another thread may be changing the table.
            with suppress(RuntimeError, KeyError):
                del open_runs[next(iter(open_runs))]
        open_runs[self.id] = self

    def enclosing(self) -> Iterator[Run]:
        """Yield the chains around this run, innermost first, as far as the nearest tool."""
        run = self.parent
        while run is not None and not run.is_tool:
            yield run
            run = run.parent

    def take_request(self, call_id: str | None, name: str, arguments: object) -> ToolCall | None:
        """Note that a tool is running the model's request for this call, and return the request."""
        taken = self.close_request(call_id, name, arguments)
        if call_id := taken["id"] if taken else call_id:
            for namespace in {run.namespace for run in self.enclosing()} - {None}:
                calls_taken.put((namespace, call_id), True)
        return taken

    def close_request(self, call_id: str | None, name: str, arguments: object) -> ToolCall | None:
        """Keep the enclosing chains from counting the request as one that never reached a tool."""
        taken = None
        for run in self.enclosing():
            if run.unanswered and (request := _match(run.unanswered, call_id, name, arguments)):
                with suppress(ValueError):  # A parallel call with the same id took it.
                    run.unanswered.remove(request)
                taken = taken or request
        return taken

    def origin(self, tool: str, call_id: str | None) -> Origin:
        metadata = self.metadata
        turn: Hashable = model_turns.get((self.root_id, call_id)) if call_id else None
        if turn is None and call_id and self.namespace:
            turn = (self.root_id, self.namespace.rpartition("|")[0], metadata.get("langgraph_step"))
        return Origin(
            conversation_id=metadata.get("thread_id"),
            run_id=str(self.root_id or self.id),
            tool_call_id=call_id,
            agent=metadata.get("lc_agent_name"),
            turn=turn,
            standalone=self.root_id is None,
            on_progress=partial(_stream_progress, tool, call_id) if self.namespace else None,
        )


open_runs: dict[UUID, Run] = {}
# The model run that asked for each (root run, call id).
model_turns: Recent[UUID] = Recent(10_000)
# The (node's namespace, call id) of calls that a tool has taken. A resumed node keeps its own.
calls_taken: Recent[bool] = Recent(10_000)
# When a tool last ran outside every run, as it does in a thread that a node has started.
unplaced_runs: Recent[float] = Recent(1_000)
_answered_by_middleware: WeakKeyDictionary[History, set[str]] = WeakKeyDictionary()


def cached_tools(call: Call) -> set[str]:
    """Return the tools that middleware has answered for, so that their runs are cache misses."""
    return _answered_by_middleware.setdefault(call.runtime.history, set())


def locate(config: Mapping[str, Any], tool: Tool, arguments: Mapping[str, object]) -> Origin:
    """Say where the call of a `traced` function comes from, when it runs inside a run."""
    enclosing_id = getattr(config.get("callbacks"), "parent_run_id", None)
    metadata = dict(config.get("metadata") or {})
    metadata.setdefault("thread_id", (config.get("configurable") or {}).get("thread_id"))
    run = Run(enclosing_id or UUID(int=0), enclosing_id, metadata)
    if run.parent is not None:
        request = run.take_request(None, tool.name, arguments)
        return run.origin(tool.name, request["id"] if request else None)
    # No handler sees the run, so the enclosing one is this tool's own, and groups nothing.
    run.root_id = None
    return run.origin(tool.name, metadata.get("lc_tool_call_id"))._replace(run_id=None)


def _match(
    requests: list[ToolCall], call_id: str | None, name: str, arguments: object
) -> ToolCall | None:
    """Hand-written nodes often pass a tool its arguments alone, without the call's id."""
    requests = list(requests)
    if call_id is not None:
        return next((request for request in requests if request["id"] == call_id), None)
    named = [request for request in requests if request["name"] == name]
    with suppress(Exception):  # Comparing runs the user's own __eq__.
        for request in named or requests:
            if request["args"] == arguments:
                return request
    return named[0] if named else None


def _stream_progress(tool: str, call_id: str | None, message: str) -> None:
    graph_config = sys.modules.get("langgraph.config")
    if graph_config is not None:
        with suppress(RuntimeError, KeyError):  # A thread of the tool's own is outside the graph.
            graph_config.get_stream_writer()(
                {"type": "tool_progress", "tool": tool, "tool_call_id": call_id, "message": message}
            )
