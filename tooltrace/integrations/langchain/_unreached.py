"""Records the calls that never reach a tool, and so fire no tool callback.

A node's input shows which of the model's requests are open. One that the node answers, though no
tool took it, was answered by someone else. That needs no memory of earlier runs, so it holds when
another process resumes the graph, and an old answer in a long history is never counted again.
"""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from tooltrace._capture.call import Call, running
from tooltrace._capture.tool import Tool, declared
from tooltrace._record import Outcome
from tooltrace.integrations._observing import MALFORMED
from tooltrace.integrations.langchain import _messages
from tooltrace.integrations.langchain._runs import Run, cached_tools, calls_taken, unplaced_runs
from tooltrace.integrations.langchain._tools import FRAMEWORK

_MAX_CACHED_TOOLS = 1_000


def record_answered(run: Run, outputs: object) -> None:
    # The node's own time is the call's only if there was no other call in it.
    seconds = perf_counter() - run.began if run.requests_at_start == 1 else None
    for answer in _messages.answers(outputs):
        request = next((r for r in run.unanswered if r["id"] == answer.tool_call_id), None)
        if request is None:
            continue
        run.unanswered.remove(request)
        run.close_request(answer.tool_call_id, request["name"], None)
        if _was_recorded_elsewhere(run, request, answer):
            continue
        call = _begin(run, request, request["args"], seconds or 0.0)
        call.timed = seconds is not None
        _end_with_answer(call, run, answer)


def record_blocked(run: Run, error: BaseException) -> None:
    """A call limit that is set to raise stops every call of the turn."""
    if type(error).__name__ != "ToolCallLimitExceededError":
        return
    for request in run.unanswered:
        run.close_request(request["id"], request["name"], None)
        call = _begin(run, request, request["args"])
        call.end_attempt(verdict=_messages.LIMIT_REACHED._replace(message=str(error)))
        call.finish()


def record_malformed(model_run: Run, reply: AIMessage) -> None:
    for request in reply.invalid_tool_calls:
        call = _begin(model_run, request, {"_unparsed": request.get("args")})
        call.start.arguments_complete = False
        call.end_attempt(verdict=MALFORMED)
        call.finish()


def _was_recorded_elsewhere(run: Run, request: ToolCall, answer: ToolMessage) -> bool:
    """A hand-written node may run tools in threads, or replay a task's answer after a pause."""
    if run.is_agent_tool_node or _messages.refusal(answer, run.name):
        return False
    name, function = request["name"], declared.get(request["name"])
    ran_at = max(unplaced_runs.get(name) or 0.0, function.ran_unplaced_at if function else 0.0)
    return ran_at >= run.began or bool(calls_taken.get((run.namespace, request["id"])))


def _begin(
    run: Run, request: Mapping[str, Any], arguments: Mapping[str, object], seconds_ago: float = 0.0
) -> Call:
    name = request.get("name") or "_unnamed"
    origin = run.origin(name, request.get("id"))._replace(seconds_ago=seconds_ago)
    return Call(Tool.of_framework(FRAMEWORK, name, exists=False), arguments, origin, running.get())


def _end_with_answer(call: Call, run: Run, answer: ToolMessage) -> None:
    refusal = _messages.refusal(answer, run.name)
    if refusal is not None:
        call.end_attempt(verdict=refusal)
    else:
        call.end_attempt(answer.content, flagged=answer.status == "error")
        if run.is_agent_tool_node and call.verdict and call.verdict.outcome is Outcome.OK:
            call.cache_hit = True
            if len(cached := cached_tools(call)) < _MAX_CACHED_TOOLS:
                cached.add(call.tool.called_as)
    call.finish()
