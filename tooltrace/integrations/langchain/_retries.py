"""Folds the framework's retries into one call.

No callback says whether a failed tool will be run again, or what middleware will make of its
result. So the enclosing chain keeps its call open. The call goes on if it is started anew, and
ends when that can no longer happen.
"""

from collections.abc import Hashable
from contextlib import suppress

from tooltrace._capture.handle import CallHandle
from tooltrace._model.record import Outcome
from tooltrace.integrations.langchain import _messages
from tooltrace.integrations.langchain._runs import CallAwaitingRetry, TrackedRun, open_runs

_MAX_WAITING_PER_RUN = 100


def await_retry(waiting: CallAwaitingRetry, tool_run: TrackedRun) -> None:
    """Keep a call open after its attempt, for the enclosing chain to resume or end."""
    if tool_run.parent is not None and not tool_run.parent.is_tool:
        waiting.call.await_retry()
    _hand_over(tool_run.parent, waiting)


def resume(key: Hashable, tool_run: TrackedRun, has_call_id: bool) -> CallHandle | None:
    """Return the waiting call that this run retries, or None if the run is a new call.

    A waiting call with the same key that is not being retried is ended.
    """
    retrying = has_call_id or tool_run.is_retry
    for run in tool_run.enclosing_chains():
        for waiting in list(run.awaiting_retry):
            if (
                waiting.key != key
                or waiting.namespace != tool_run.namespace
                or not _claim(run, waiting)
            ):
                continue
            node_was_rerun = tool_run.namespace is not None and run.namespace != tool_run.namespace
            if (retrying or node_was_rerun) and waiting.call.outcome is not Outcome.OK:
                waiting.call.begin_attempt()
                return waiting.call
            waiting.call.end()
        retrying = retrying or run.is_retry
    return None


def on_chain_end(run: TrackedRun, *, failed: bool) -> None:
    """End a chain's waiting calls.

    A chain that failed may itself be run again, so its failed calls go to the chain around it.
    """
    for waiting in list(run.awaiting_retry):
        if _claim(run, waiting):
            _hand_over(
                run.parent if failed and waiting.call.outcome is not Outcome.OK else None, waiting
            )


def on_node_output(run: TrackedRun, outputs: object) -> None:
    """Give a node's waiting calls the answers that the model will get, and end them."""
    answers = (
        {answer.tool_call_id: answer for answer in _messages.answers_in(outputs)}
        if run.awaiting_retry
        else {}
    )
    for waiting in list(run.awaiting_retry):
        if (answer := answers.get(waiting.call_id or "")) is not None:
            waiting.call.model_received(answer, is_error=answer.status == "error")
    on_chain_end(run, failed=False)


def on_model_reply(model_run: TrackedRun) -> None:
    """End the calls that wait in this node, so that a new call with the same id is no retry."""
    for run in model_run.enclosing_chains():
        for waiting in list(run.awaiting_retry):
            if waiting.namespace == model_run.namespace and _claim(run, waiting):
                waiting.call.end()


def _hand_over(run: TrackedRun | None, waiting: CallAwaitingRetry) -> None:
    """Let `run`, or the nearest open chain around it, hold the call. End it if none can."""
    # A chain may have ended already, when a sibling failed first and this tool ran on.
    while run is not None and not run.is_tool and run.id.int not in open_runs:
        run = run.parent
    if run is None or run.is_tool or len(run.awaiting_retry) >= _MAX_WAITING_PER_RUN:
        waiting.call.end()
    else:
        run.awaiting_retry.append(waiting)


def _claim(run: TrackedRun, waiting: CallAwaitingRetry) -> bool:
    """Remove a waiting call from `run`. Return False if another thread was first."""
    with suppress(ValueError):
        run.awaiting_retry.remove(waiting)
        return True
    return False
