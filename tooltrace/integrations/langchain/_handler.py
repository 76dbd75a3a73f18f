"""The callback handler, and the ways of attaching it."""

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.tools import BaseTool

from tooltrace._capture.runtime import declare
from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._guard import guarded, report_internal
from tooltrace.integrations.langchain import _graphs, _messages, _retries, _unreached
from tooltrace.integrations.langchain._internals import hooks as _hooks
from tooltrace.integrations.langchain._runs import TrackedRun, open_runs
from tooltrace.integrations.langchain._tools import ToolRun, describe_base_tool
from tooltrace.integrations.langchain._turns import ModelRun

__all__ = ["ToolTraceHandler", "_hooks", "trace_tool"]


class ToolTraceHandler(BaseCallbackHandler):
    """Records every tool call of the runs that it is passed to.

    Pass it in the `callbacks` of the agent's config, so that it also sees retries and the calls
    that never reach a tool. However many handlers see a call, it is one record.
    """

    # Run in the caller's own context, so that the tool's body is inside the call and its span.
    run_inline = True
    # Every callback is guarded, so all that can come out is the host's own deadline.
    raise_error = True
    _is_global = False
    _traced_with = NO_OPTIONS

    def __init__(self) -> None:
        _hooks.attach()

    def _is_new(self, run_id: UUID) -> bool:
        """Say whether this handler should track the run: it is active, and no other handler has."""
        return (_hooks.is_instrumented or not self._is_global) and run_id.int not in open_runs

    @guarded
    def on_chain_start(
        self,
        serialized: Any,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Track a chain or graph node, with the model's calls that its input leaves unanswered."""
        if not self._is_new(run_id):
            return
        _graphs.attach_if_loaded()
        run = TrackedRun(run_id, parent_run_id, metadata)
        run.name = kwargs.get("name") or ""
        run.is_retry = _has_tag(tags, "retry:attempt:")
        sent = _messages.sent_calls(inputs)
        reply, unanswered = (None, sent) if sent else _messages.latest_turn(inputs)
        run.unanswered = unanswered
        if reply is not None and unanswered:
            run.note_reply(reply)
        run.requests_at_start = len(run.unanswered)
        if _has_tag(tags, "graph:step:"):
            run.is_agent_tool_node = bool(sent)
            # A graph only gathers its nodes' answers, some of them from before a pause.
            for outer in run.enclosing_chains():
                outer.unanswered = []
        run.open()

    @guarded
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        """End the calls that wait in this chain, and record those it answered without a tool."""
        if (run := open_runs.pop(run_id.int, None)) is not None:
            _retries.on_node_output(run, outputs)
            if run.unanswered:
                _unreached.record_answered(run, outputs)

    @guarded
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        """Pass on the failed chain's waiting calls, and record those that a call limit stopped."""
        if (run := open_runs.pop(run_id.int, None)) is not None:
            _retries.on_chain_end(run, failed=True)
            _unreached.record_blocked(run, error)

    @guarded
    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Track a request to a chat model, and keep the tools that it offers."""
        if self._is_new(run_id):
            run = ModelRun(run_id, parent_run_id, metadata)
            request = kwargs.get("invocation_params") or {}
            run.offered_names = _messages.offered_names(request)
            run.open()
            run.begin_turn(request, kwargs.get("options"), messages)

    @guarded
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """Record the turn, note which model asked for each call, and record malformed calls."""
        if (run := open_runs.pop(run_id.int, None)) is None:
            return
        _retries.on_model_reply(run)
        if isinstance(run, ModelRun):
            run.end_turn(response)
        # Of several candidate replies, only the first is acted on.
        for candidates in filter(None, response.generations):
            reply = getattr(candidates[0], "message", None)
            if isinstance(reply, AIMessage):
                run.note_reply(reply, is_own_reply=True)
                _unreached.record_malformed(run, reply)

    @guarded
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(run := open_runs.pop(run_id.int, None), ModelRun):
            run.end_turn(None)

    # The next two guard themselves, since `guarded` would copy their many keywords on every call.

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        inputs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Start the tool's call, or resume the call that this run retries."""
        try:
            if self._is_new(run_id):
                run = ToolRun(run_id, parent_run_id, metadata)
                run.is_retry = _has_tag(tags, "retry:attempt:")
                name = (serialized or {}).get("name") or kwargs.get("name") or "_unnamed"
                run.begin(name, input_str, inputs, kwargs.get("tool_call_id"))
        except Exception as fault:
            report_internal(fault)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        try:
            if isinstance(run := open_runs.get(run_id.int), ToolRun):
                run.end(output)
        except Exception as fault:
            report_internal(fault)

    @guarded
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(run := open_runs.get(run_id.int), ToolRun):
            run.end(error=error)


def _has_tag(tags: Sequence[str] | None, prefix: str) -> bool:
    return bool(tags) and any(str(tag).startswith(prefix) for tag in tags or ())


def trace_tool(tool: BaseTool, options: Options) -> BaseTool:
    """Return a copy of the tool that carries its own handler."""
    handler = ToolTraceHandler()
    handler._traced_with = options
    callbacks: Any
    if isinstance(tool.callbacks, BaseCallbackManager):
        callbacks = tool.callbacks.copy()
        callbacks.add_handler(handler, inherit=False)
    else:
        callbacks = [*(tool.callbacks or ()), handler]
    copy = tool.model_copy(update={"callbacks": callbacks})
    declare(describe_base_tool(copy))
    return copy


@functools.cache
def _register_everywhere() -> None:
    """Add a handler to every LangChain run in the process.

    LangChain cannot remove it again, so after `uninstrument()` the handler ignores new runs.
    """
    from langchain_core.tracers.context import register_configure_hook

    handler = ToolTraceHandler()
    handler._is_global = True
    # As the variable's default, and not a value set in it, every thread sees it.
    register_configure_hook(ContextVar("tooltrace_handler", default=handler), inheritable=True)


_hooks.register = _register_everywhere
