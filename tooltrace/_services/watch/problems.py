"""Follows problems from one evaluation to the next, and delays resolving those that flap.

Whether the calls show a problem to be over is decided in `_analysis/detectors/recovery.py`.
"""

from datetime import timedelta

from tooltrace._analysis.finding import Finding, is_at_least
from tooltrace._services.watch.evaluation import Evaluation, problem_keys
from tooltrace._services.watch.state import TrackedProblem, WatchState, digest

# A problem that is not about failures must be absent for this long before it is resolved.
_RESOLVE_DELAY = timedelta(minutes=3)
# A problem that came back soon must be absent for this long, doubled for each further return.
_RELAPSE_DELAY = timedelta(minutes=5)
_RELAPSE_WITHIN = timedelta(hours=1)
_MAX_DOUBLINGS = 6
_KEEP_RESOLVED = timedelta(days=1)
_KEEP_IDLE = timedelta(days=30)


def update_problems(state: WatchState, evaluation: Evaluation) -> None:
    """Open, refresh, end and drop the state's problems, according to a new evaluation."""
    showing = set()
    for finding in evaluation.findings:
        keys = [key for key in problem_keys(finding) if evaluation.by_key[key] is finding]
        known = [key for key in keys if key in state.problems]
        if finding.muted is not None:
            # Muting is not a recovery. The problem is announced again if it outlasts the mute.
            for key in known:
                del state.problems[key]
        elif finding.ongoing:
            own = [key for key in known if state.problems[key].ended_at is None]
            if not own and is_at_least(finding.severity, evaluation.min_severity):
                own = (known or keys)[:1]
            for key in own:
                state.problems[key] = _ongoing_problem(state.problems.get(key), finding, evaluation)
            showing.update(own)
    ending = {
        key: problem
        for key, problem in state.problems.items()
        if problem.ended_at is None and key not in showing and _has_ended(key, problem, evaluation)
    }
    if ending:
        # A lasting regression also vanishes once the good calls before it leave the period.
        # So confirm each end over a period that starts before the problem did.
        longer = evaluation.extend_back_to(min(problem.opened_at for problem in ending.values()))
        for key, problem in ending.items():
            if key in longer.by_key and longer.by_key[key].ongoing:
                problem.last_call_at = evaluation.rows[problem.tool].last_call_at
            else:
                problem.ended_at = evaluation.at
    state.problems = {
        key: problem for key, problem in state.problems.items() if _should_keep(problem, evaluation)
    }


def _ongoing_problem(
    earlier: TrackedProblem | None, finding: Finding, evaluation: Evaluation
) -> TrackedProblem:
    """Return the problem for an ongoing finding, with the history of its `earlier` entry."""
    tool = digest(finding.service, finding.tool)
    problem = TrackedProblem(
        tool=tool,
        kind=finding.kind,
        severity=finding.severity,
        opened_at=evaluation.at,
        seen_at=evaluation.at,
        # A tool that hangs may have no finished call.
        last_call_at=evaluation.rows[tool].last_call_at
        if tool in evaluation.rows
        else evaluation.at,
        failure_rate=_failure_rate(finding),
    )
    if earlier is None:
        return problem
    if earlier.ended_at is not None and evaluation.at - earlier.ended_at < _RELAPSE_WITHIN:
        problem.relapses = earlier.relapses + 1
    elif earlier.ended_at is None:
        problem.relapses = earlier.relapses
    if earlier.last_event == "resolved":
        problem.has_come_back = True
    else:
        # The destination was never sent the end, so this is still the same problem there.
        problem.opened_at, problem.has_come_back = earlier.opened_at, earlier.has_come_back
        problem.last_event, problem.incident = earlier.last_event, earlier.incident
    return problem


def _failure_rate(finding: Finding) -> float | None:
    """Return the share of calls that fail, or None if the finding is not about failures."""
    if finding.kind == "failing":
        return float(1 - finding.evidence["success_rate"])
    return finding.evidence.get("failure_rate_after") if finding.kind == "regression" else None


def _has_ended(key: str, problem: TrackedProblem, evaluation: Evaluation) -> bool:
    """Return whether an open problem that the evaluation does not show as ongoing is over.

    That takes newer calls which show a recovery. A tool that is no longer called stays open.
    """
    # If the finding is still listed, its detector has judged it over. Otherwise it only vanished.
    is_judged_over = key in evaluation.by_key
    delay = timedelta(0) if is_judged_over or problem.failure_rate is not None else _RESOLVE_DELAY
    if problem.relapses:
        delay = _RELAPSE_DELAY * 2 ** min(problem.relapses - 1, _MAX_DOUBLINGS)
    row = evaluation.rows.get(problem.tool)
    if row is None or evaluation.at - problem.seen_at < delay:
        return False
    return is_judged_over or evaluation.has_recovered(
        row, problem.last_call_at, problem.failure_rate
    )


def _should_keep(problem: TrackedProblem, evaluation: Evaluation) -> bool:
    """Return whether a problem is recent enough to stay in the state."""
    if problem.last_event == "resolved" and problem.ended_at is not None:
        return evaluation.at - problem.ended_at < _KEEP_RESOLVED
    return evaluation.at - max(problem.seen_at, problem.last_call_at) < _KEEP_IDLE
