"""Folds the framework's retries into one call.

No callback says whether a failed tool will be run again, or what middleware will make of its
result. So its call is held by the enclosing chain: it goes on if the same call starts anew, and
ends when that can no longer happen.
"""

from collections.abc import Hashable
from contextlib import suppress

from tooltrace._model.record import Outcome
from tooltrace.integrations._calls import Handle
from tooltrace.integrations.langchain import _messages
from tooltrace.integrations.langchain._runs import Held, Run, open_runs

_MAX_HELD_PER_RUN = 100


def hold(held: Held, tool_run: Run) -> None:
    if tool_run.parent is not None and not tool_run.parent.is_tool:
        held.call.hold()
    _hand_to(tool_run.parent, held)


def resume(key: Hashable, tool_run: Run, has_call_id: bool) -> Handle | None:
    """Return the held call that this run is another attempt at."""
    retrying = has_call_id or tool_run.is_retry
    for run in tool_run.enclosing():
        for held in list(run.held):
            if held.key != key or held.namespace != tool_run.namespace or not _take(run, held):
                continue
            node_was_rerun = tool_run.namespace is not None and run.namespace != tool_run.namespace
            if (retrying or node_was_rerun) and held.call.outcome is not Outcome.OK:
                held.call.resume()
                return held.call
            held.call.end()
        retrying = retrying or run.is_retry
    return None


def chain_ended(run: Run, *, failed: bool) -> None:
    """A chain that failed may itself be run again, so the chain around it takes over."""
    for held in list(run.held):
        if _take(run, held):
            _hand_to(run.parent if failed and held.call.outcome is not Outcome.OK else None, held)


def node_answered(run: Run, outputs: object) -> None:
    answers = (
        {answer.tool_call_id: answer for answer in _messages.answers(outputs)} if run.held else {}
    )
    for held in list(run.held):
        if (answer := answers.get(held.call_id or "")) is not None:
            held.call.shown(answer, is_error=answer.status == "error")
    chain_ended(run, failed=False)


def model_answered(model_run: Run) -> None:
    """Whatever follows in this node is the model's new call, even if it reuses an id."""
    for run in model_run.enclosing():
        for held in list(run.held):
            if held.namespace == model_run.namespace and _take(run, held):
                held.call.end()


def _hand_to(run: Run | None, held: Held) -> None:
    # A chain may have ended already, when a sibling failed first and this tool ran on.
    while run is not None and not run.is_tool and run.id not in open_runs:
        run = run.parent
    if run is None or run.is_tool or len(run.held) >= _MAX_HELD_PER_RUN:
        held.call.end()
    else:
        run.held.append(held)


def _take(run: Run, held: Held) -> bool:
    with suppress(ValueError):
        run.held.remove(held)
        return True
    return False
