"""Follows problems from look to look, and holds back the end of one that keeps returning.

Whether the calls show a problem to be over is decided in `_analysis/detectors/recovery.py`.
"""

from datetime import timedelta

from tooltrace._analysis.finding import Finding, is_at_least
from tooltrace._services.watch.ledger import Ledger, Problem, digest
from tooltrace._services.watch.looks import Look, keys_of

# A problem that is not about failures is told to be over when it has not shown for this long.
HOLD = timedelta(minutes=3)
# One that comes back soon must stay away for this long, and twice as long each further time.
RELAPSE_HOLD = timedelta(minutes=5)
RELAPSE_WITHIN = timedelta(hours=1)
_MAX_DOUBLINGS = 6
_ENDED_ARE_KEPT = timedelta(days=1)
_QUIET_ARE_KEPT = timedelta(days=30)


def advance(ledger: Ledger, look: Look) -> None:
    """Bring the ledger's problems up to the time of the look."""
    showing = set()
    for finding in look.findings:
        keys = [key for key in keys_of(finding) if look.by_key[key] is finding]
        known = [key for key in keys if key in ledger.problems]
        if finding.muted is not None:
            # It has not recovered, and is announced anew if the mute ends first.
            for key in known:
                del ledger.problems[key]
        elif finding.ongoing:
            own = [key for key in known if ledger.problems[key].ended_at is None]
            if not own and is_at_least(finding.severity, look.min_severity):
                own = (known or keys)[:1]
            for key in own:
                ledger.problems[key] = _seen(ledger.problems.get(key), finding, look)
            showing.update(own)
    ending = {
        key: problem
        for key, problem in ledger.problems.items()
        if problem.ended_at is None and key not in showing and _has_ended(key, problem, look)
    }
    if ending:
        # A problem also drops out of sight when the calls from before it leave the period.
        longer = look.reaching_back(min(problem.opened_at for problem in ending.values()))
        for key, problem in ending.items():
            if key in longer.by_key and longer.by_key[key].ongoing:
                problem.last_call_at = look.rows[problem.tool].last_call_at
            else:
                problem.ended_at = look.at
    ledger.problems = {
        key: problem for key, problem in ledger.problems.items() if _is_kept(problem, look)
    }


def _seen(earlier: Problem | None, finding: Finding, look: Look) -> Problem:
    tool = digest(finding.service, finding.tool)
    problem = Problem(
        tool=tool,
        kind=finding.kind,
        severity=finding.severity,
        opened_at=look.at,
        seen_at=look.at,
        # A tool that hangs may have no finished call.
        last_call_at=look.rows[tool].last_call_at if tool in look.rows else look.at,
        failure_rate=_failure_rate(finding),
    )
    if earlier is None:
        return problem
    if earlier.ended_at is not None and look.at - earlier.ended_at < RELAPSE_WITHIN:
        problem.relapses = earlier.relapses + 1
    elif earlier.ended_at is None:
        problem.relapses = earlier.relapses
    if earlier.told == "resolved":
        problem.has_come_back = True
    else:
        # Nobody has heard that it ended, so to them it is the same problem still.
        problem.opened_at, problem.has_come_back = earlier.opened_at, earlier.has_come_back
        problem.told, problem.incident = earlier.told, earlier.incident
    return problem


def _failure_rate(finding: Finding) -> float | None:
    if finding.kind == "failing":
        return float(1 - finding.evidence["success_rate"])
    return finding.evidence.get("failure_rate_after") if finding.kind == "regression" else None


def _has_ended(key: str, problem: Problem, look: Look) -> bool:
    # A finding that is still listed has been judged over. One that vanished has not.
    is_judged_over = key in look.by_key
    hold = timedelta(0) if is_judged_over or problem.failure_rate is not None else HOLD
    if problem.relapses:
        hold = RELAPSE_HOLD * 2 ** min(problem.relapses - 1, _MAX_DOUBLINGS)
    row = look.rows.get(problem.tool)
    if row is None or look.at - problem.seen_at < hold:
        return False
    return is_judged_over or look.has_recovered(row, problem.last_call_at, problem.failure_rate)


def _is_kept(problem: Problem, look: Look) -> bool:
    if problem.told == "resolved" and problem.ended_at is not None:
        return look.at - problem.ended_at < _ENDED_ARE_KEPT
    return look.at - max(problem.seen_at, problem.last_call_at) < _QUIET_ARE_KEPT
