"""Folds the framework's retries into one call.

No callback says whether a failed tool will be run again. So its call is held by the enclosing
chain: it goes on if the same call starts anew, and ends when that can no longer happen.
"""

from collections.abc import Hashable
from contextlib import suppress

from tooltrace._capture import runtime
from tooltrace._capture.call import Call
from tooltrace._record import Outcome
from tooltrace.integrations.langchain import _messages
from tooltrace.integrations.langchain._runs import Held, Run, open_runs

_MAX_HELD_PER_RUN = 100


def hold(call: Call, key: Hashable, tool_run: Run) -> None:
    _hand_to(tool_run.parent, Held(call, key, tool_run))


def resume(key: Hashable, tool_run: Run, has_call_id: bool) -> Call | None:
    """Return the held call that this run is another attempt at."""
    retrying = has_call_id or tool_run.is_retry
    for run in tool_run.enclosing():
        for held in list(run.held):
            if held.key != key or held.failed_in.namespace != tool_run.namespace:
                continue
            if not _take(run, held):
                continue
            node_was_rerun = tool_run.namespace is not None and run.namespace != tool_run.namespace
            if retrying or node_was_rerun:
                held.call.begin_attempt()
                return held.call
            held.call.finish()
        retrying = retrying or run.is_retry
    return None


def chain_ended(run: Run, *, failed: bool) -> None:
    """A chain that failed may itself be run again, so the chain around it takes over."""
    for held in list(run.held):
        if _take(run, held):
            _hand_to(run.parent if failed else None, held)


def node_answered(run: Run, outputs: object) -> None:
    """A cancelled call that the model is told has failed was stopped by the node's own deadline."""
    for held in list(run.held):
        call = held.call
        if call.verdict and call.verdict.outcome is Outcome.CANCELLED:
            for answer in _messages.answers(outputs):
                if answer.status == "error" and answer.tool_call_id == call.origin.tool_call_id:
                    call.overrule(answer)
    chain_ended(run, failed=False)


def model_answered(model_run: Run) -> None:
    """Whatever follows in this node is the model's new call, even if it reuses an id."""
    for run in model_run.enclosing():
        for held in list(run.held):
            if held.failed_in.namespace == model_run.namespace and _take(run, held):
                held.call.finish()


def _hand_to(run: Run | None, held: Held) -> None:
    # A chain may have ended already, when a sibling failed first and this tool ran on.
    while run is not None and not run.is_tool and run.id not in open_runs:
        run = run.parent
    if run is None or run.is_tool or len(run.held) >= _MAX_HELD_PER_RUN:
        held.call.finish()
    else:
        run.held.append(held)


def _take(run: Run, held: Held) -> bool:
    with suppress(ValueError):
        run.held.remove(held)
        return True
    return False


def _end_all() -> None:
    for run in list(open_runs.values()):
        chain_ended(run, failed=False)


runtime.before_exit.append(_end_all)
