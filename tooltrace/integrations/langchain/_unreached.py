"""Records the calls that never reach a tool, and so fire no tool callback.

A node's input shows which of the model's requests are open. One that the node answers, though no
tool took it, was answered by someone else. That needs no memory of earlier runs, so it holds when
another process resumes the graph, and an old answer in a long history is never counted again.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from tooltrace._capture.handle import CallHandle
from tooltrace._clock import perf_counter
from tooltrace._config.options import NO_OPTIONS
from tooltrace._config.tools import declared_tools, strictest_privacy
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import Ending, Verdict
from tooltrace._rules.outcomes.verdict import MALFORMED, UNKNOWN
from tooltrace.integrations._definitions import describe
from tooltrace.integrations.langchain import _messages
from tooltrace.integrations.langchain._runs import (
    FRAMEWORK,
    TrackedRun,
    claimed_calls,
    parentless_runs,
)


def record_answered(run: TrackedRun, outputs: object) -> None:
    """Record the open requests that a node has answered although no tool ran."""
    # The node's own time is the call's only if there was no other call in it.
    seconds = perf_counter() - run.began if run.requests_at_start == 1 else None
    for answer in _messages.answers_in(outputs):
        request = next((r for r in run.unanswered if r["id"] == answer.tool_call_id), None)
        if request is None:
            continue
        run.unanswered.remove(request)
        run.close_request(answer.tool_call_id, request["name"], None)
        if not _was_recorded_elsewhere(run, request, answer):
            record_answer(run, request, answer, seconds)


def record_answer(
    run: TrackedRun, request: ToolCall, answer: ToolMessage, seconds: float | None
) -> None:
    """Record one request that middleware, a person or a node answered in its tool's place."""
    if (refusal := _messages.judge_refusal(answer, run.name)) is not None:
        _record_stopped(run, request, refusal, seconds)
        return
    call = _start_call(run, request, seconds)
    call.end_attempt(Ending(answer.content, is_error=answer.status == "error"))
    if run.is_agent_tool_node and call.outcome is Outcome.OK:
        call.record_cache_lookup(was_hit=True)
    call.end()


def record_blocked(run: TrackedRun, error: BaseException) -> None:
    """Record all the turn's calls as denied, if `error` is from a call limit that raises."""
    if type(error).__name__ == "ToolCallLimitExceededError":
        for request in run.unanswered:
            run.close_request(request["id"], request["name"], None)
            _record_stopped(run, request, _messages.LIMIT_REACHED._replace(message=str(error)))


def record_malformed(model_run: TrackedRun, reply: AIMessage) -> None:
    """Record the calls in a reply whose arguments LangChain could not parse."""
    for request in reply.invalid_tool_calls:
        is_invented = model_run.is_invented(request.get("name") or "")
        _record_stopped(model_run, request, UNKNOWN if is_invented else MALFORMED)


def _was_recorded_elsewhere(run: TrackedRun, request: ToolCall, answer: ToolMessage) -> bool:
    """Say whether the request's tool did run, and so has a record already.

    A hand-written node may run tools in threads, or replay a task's answer after a pause.
    """
    if run.is_agent_tool_node or _messages.judge_refusal(answer, run.name):
        return False
    ran_at = parentless_runs.get(request["name"]) or 0.0
    return ran_at >= run.began or bool(claimed_calls.get((run.namespace, request["id"])))


def _record_stopped(
    run: TrackedRun, request: Mapping[str, Any], verdict: Verdict, seconds: float | None = 0.0
) -> None:
    """Record a request that was stopped before its tool, with `verdict`."""
    _start_call(run, request, seconds).end(Ending(verdict=verdict))


def _start_call(
    run: TrackedRun, request: Mapping[str, Any], seconds_ago: float | None
) -> CallHandle:
    """Start the call for a model's request that no tool will run."""
    name = request.get("name") or ""
    origin = run.origin(name, request.get("id"), seconds_ago)
    # No tool is at hand, and `@tool` may have given this name to any function that is `traced`.
    tool = describe(
        FRAMEWORK, name, options=NO_OPTIONS if name in declared_tools else strictest_privacy()
    )
    return CallHandle().start(tool, request.get("args"), origin)
