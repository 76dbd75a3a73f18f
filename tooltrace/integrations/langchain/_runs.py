"""Tracks the tree of LangChain runs in progress, which says where a call comes from."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, ToolCall
from msgspec.structs import replace

from tooltrace._capture.handle import CallHandle
from tooltrace._capture.origin import NO_ORIGIN, Origin
from tooltrace._clock import perf_counter
from tooltrace._config.tools import Tool
from tooltrace._guard import ignoring
from tooltrace._rules.history import RecentCache
from tooltrace._rules.records import CallContext

FRAMEWORK = "langchain"
MAX_OPEN_RUNS = 20_000


class CallAwaitingRetry:
    """A call whose tool has answered, and which the framework may yet try again or reword."""

    def __init__(
        self, call: CallHandle, key: Hashable, call_id: str | None, ran_in: TrackedRun
    ) -> None:
        self.call = call
        self.key = key
        self.call_id = call_id
        self.namespace = ran_in.namespace


class TrackedRun:
    """A LangChain run in progress: of a chain, a graph node, a model or a tool."""

    parent: TrackedRun | None = None
    root_id: UUID | None = None
    is_tool = False
    name = ""
    # `with_retry` started this run after a failure.
    is_retry = False
    # An agent sent its calls straight to this node, so only middleware can answer in the tool's
    # place.
    is_agent_tool_node = False
    # How many of the model's calls were unanswered when the run began.
    requests_at_start = 0
    # The tools that a model was offered, or that a graph has.
    offered_names: set[str] | None = None

    def __init__(
        self, id: UUID, parent_id: UUID | None, metadata: Mapping[str, Any] | None
    ) -> None:
        # A task that outlives its tool still carries that tool's config.
        if parent_id is not None and not ended_tools.get(parent_id.int):
            self.parent = open_runs.get(parent_id.int)
            self.root_id = (self.parent and self.parent.root_id) or parent_id
        self.id = id
        self.metadata = metadata or {}
        self.thread_id: object = self.metadata.get("thread_id")
        if self.parent is not None and self.parent.metadata.get("thread_id") == self.thread_id:
            self.thread_id = self.parent.thread_id
        # The same for every attempt at one graph node.
        self.namespace = self.metadata.get("langgraph_checkpoint_ns")
        self.began = perf_counter()
        # What the model asked for before this run began, and no tool has taken yet.
        self.unanswered: list[ToolCall] = []
        self.awaiting_retry: list[CallAwaitingRetry] = []

    def open(self) -> None:
        """Add the run to `open_runs`, dropping the oldest if that is full."""
        if len(open_runs) >= MAX_OPEN_RUNS:
            # The oldest run's end probably never came. Another thread may be changing the table.
            with suppress(RuntimeError, KeyError):
                del open_runs[next(iter(open_runs))]
        open_runs[self.id.int] = self

    def note_config(self, config: Mapping[str, Any] | None) -> None:
        """Take the thread id from the run's config, since its metadata may have an outer run's."""
        named = ((config or {}).get("configurable") or {}).get("thread_id")
        self.thread_id = self.thread_id if named is None else named

    def enclosing_chains(self) -> Iterator[TrackedRun]:
        """Yield the chains around this run, innermost first, as far as the nearest tool."""
        run = self.parent
        while run is not None and not run.is_tool:
            yield run
            run = run.parent

    def claim_request(self, call_id: str | None, name: str, arguments: object) -> ToolCall | None:
        """Note that a tool is running the model's request for this call, and return the request."""
        taken = self.close_request(call_id, name, arguments)
        if call_id := taken["id"] if taken else call_id:
            for namespace in {run.namespace for run in self.enclosing_chains()} - {None}:
                claimed_calls.put((namespace, call_id), True)
        return taken

    def close_request(self, call_id: str | None, name: str, arguments: object) -> ToolCall | None:
        """Remove a request from the enclosing chains' unanswered ones, and return it."""
        taken = None
        for run in self.enclosing_chains():
            if run.unanswered and (
                request := _find_request(run.unanswered, call_id, name, arguments)
            ):
                with suppress(ValueError):  # A parallel call with the same id took it.
                    run.unanswered.remove(request)
                taken = taken or request
        return taken

    def note_reply(self, reply: AIMessage, *, is_own_reply: bool = False) -> None:
        """Remember which model asked for the reply's calls.

        `is_own_reply` says that this run is the model's. Otherwise the reply comes from a graph's
        state, which is the only source after a pause.
        """
        details = reply.response_metadata
        model = details.get("model_name") or details.get("model")
        for request in (*reply.tool_calls, *reply.invalid_tool_calls):
            if is_own_reply:
                model = model or self.metadata.get("ls_model_name")
                _model_turns.put((self.root_id, request.get("id")), self.id)
            if model or is_own_reply:
                _models.put((self._thread_key(), request.get("id")), model or "")

    def is_invented(self, name: str) -> bool:
        """Say whether the model's request, or else its graph, is known to lack this tool."""
        offered = next(
            (run.offered_names for run in (self, *self.enclosing_chains()) if run.offered_names),
            None,
        )
        return offered is not None and name not in offered

    def origin(self, tool: str, call_id: str | None, seconds_ago: float | None = 0.0) -> Origin:
        """Return where a call of `tool` in this run comes from."""
        metadata = self.metadata
        turn: Hashable = _model_turns.get((self.root_id, call_id)) if call_id else None
        if turn is None and call_id and self.namespace:
            turn = (self.root_id, self.namespace.rpartition("|")[0], metadata.get("langgraph_step"))
        context = CallContext(
            conversation_id=self.thread_id,
            run_id=self.root_id or self.id,
            tool_call_id=call_id,
            agent=metadata.get("lc_agent_name"),
            model=(call_id and _models.get((self._thread_key(), call_id))) or None,
        )
        on_progress = partial(_stream_progress, tool, call_id) if self.namespace else None
        return Origin(context, turn, seconds_ago, self.root_id is None, None, on_progress)

    def _thread_key(self) -> str:
        return str(self.thread_id or self.root_id)


# Runs are kept by their id's number, since hashing a UUID runs Python code.
open_runs: dict[int, TrackedRun] = {}
# The model run that asked for each (root run, call id), and the model for each (thread, call id).
_model_turns: RecentCache[UUID] = RecentCache(10_000)
_models: RecentCache[str] = RecentCache(10_000)
# The (node's namespace, call id) of calls that a tool has claimed. A resumed node keeps its own.
claimed_calls: RecentCache[bool] = RecentCache(10_000)
ended_tools: RecentCache[bool] = RecentCache(10_000)
# When a tool last ran outside every run, as it does in a thread that a node has started.
parentless_runs: RecentCache[float] = RecentCache(1_000)


def run_of(config: Mapping[str, Any]) -> TrackedRun:
    """Return a stand-in for a run that begins under `config` and fires no callback."""
    enclosing_id = getattr(config.get("callbacks"), "parent_run_id", None)
    run = TrackedRun(enclosing_id or UUID(int=0), enclosing_id, config.get("metadata"))
    run.note_config(config)
    return run


def origin_of_traced_call(
    config: Mapping[str, Any] | None, tool: Tool, arguments: Mapping[str, object]
) -> Origin:
    """Return the origin of a `traced` function's call. `config` is the enclosing run's, if any."""
    if config is None:
        for name in (tool.name, tool.called_as):
            parentless_runs.put(name, perf_counter())
        return NO_ORIGIN
    run = run_of(config)
    if ended_tools.get(run.id.int):
        return NO_ORIGIN
    if run.parent is not None:
        request = run.claim_request(None, tool.name, arguments)
        return run.origin(tool.name, request["id"] if request else None)
    # No handler sees the run, so the enclosing one is this tool's own, and groups nothing.
    run.root_id = None
    origin = run.origin(tool.name, run.metadata.get("lc_tool_call_id"))
    return replace(origin, context=replace(origin.context, run_id=None))


def _find_request(
    requests: list[ToolCall], call_id: str | None, name: str, arguments: object
) -> ToolCall | None:
    """Return the model's request for a call, by its id or else by its name and arguments.

    Hand-written nodes often pass a tool its arguments alone, without the call's id.
    """
    requests = list(requests)
    if call_id is not None:
        return next((request for request in requests if request["id"] == call_id), None)
    named = [request for request in requests if request["name"] == name]
    with ignoring(Exception):  # Comparing runs the user's own __eq__.
        for request in named or requests:
            if request["args"] == arguments:
                return request
    return named[0] if named else None


def _stream_progress(tool: str, call_id: str | None, message: str) -> None:
    """Write a tool's progress message to LangGraph's custom stream."""
    graph_config = sys.modules.get("langgraph.config")
    if graph_config is not None:
        with suppress(RuntimeError, KeyError):  # A thread of the tool's own is outside the graph.
            graph_config.get_stream_writer()(
                {"type": "tool_progress", "tool": tool, "tool_call_id": call_id, "message": message}
            )
