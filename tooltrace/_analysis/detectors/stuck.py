"""Tools that hang: a call is running far longer than usual, or callers keep giving up."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from tooltrace._analysis.detectors.survey import MAX_EXAMPLES, Survey, each_of, example_ids
from tooltrace._analysis.detectors.tails import Rates, recoveries
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import (
    GIVEN_UP,
    IS_UNANSWERED,
    MAX_CANCELLED_SHARE,
    ToolHealth,
    ToolKey,
    given_up,
)
from tooltrace._analysis.sql import is_within
from tooltrace._analysis.wording import counted, duration, percent
from tooltrace._model.journal_format import Started
from tooltrace._model.record import TIMED

# A call is overdue when it has given no sign of life for this many times its tool's P95.
OVERDUE_FACTOR = 10
MIN_OVERDUE_SECONDS = 30
# With fewer finished calls than this nothing is usual yet, and a fixed time applies.
MIN_USUAL_CALLS = 5
UNKNOWN_OVERDUE_SECONDS = 600
# Users stop runs now and then. A tool's share must be credibly above that.
USUAL_CANCELLED_SHARE = 0.03
_IF_HANGING = (
    "Give the tool a timeout of its own, shorter than its caller's, so that a hang becomes an "
    "error that the model can act on."
)
_IF_UNANSWERED = (
    "Catch the tool's exceptions in your loop and send them to the model as its result. Put "
    "@tooltrace.traced on the tool to see what it raises, or whether it hangs."
)


def find(survey: Survey) -> Iterator[Finding]:
    now = survey.now
    overdue = _overdue(survey, now)
    abandoned = [
        key
        for key, row in survey.tools.items()
        if row.cancelled_share > MAX_CANCELLED_SHARE
        and survey.is_credibly_over(given_up(row), row.calls, USUAL_CANCELLED_SHARE)
    ]
    latest = survey.latest(each_of(abandoned), GIVEN_UP)
    unanswered = survey.latest(each_of(abandoned), IS_UNANSWERED)
    rates = {
        key: Rates(survey.tools[key].cancelled_share, USUAL_CANCELLED_SHARE) for key in abandoned
    }
    over = recoveries(survey, rates, "true", GIVEN_UP)
    for key in dict.fromkeys([*overdue, *abandoned]):
        row, running = survey.tools.get(key), overdue.get(key, [])
        cancelled = given_up(row) if row else 0
        usual = _usual_seconds(row)
        age = (now - running[0].started_at).total_seconds() if running else None
        # Its latest cancelled calls are all ones that a loop never answered.
        is_unanswered = not running and unanswered[key] == latest[key]
        sentences = []
        if running:
            against = f", against a P95 of {duration(usual)}" if usual is not None else ""
            sentences.append(
                f"{counted(len(running), 'call')} still running, for up to "
                f"{duration(age)}{against}."
            )
        if row is not None and key in abandoned:
            lack = "The model got no result" if is_unanswered else "The caller stopped waiting"
            sentences.append(
                f"{lack} for {cancelled:,} of {row.calls:,} calls ({percent(row.cancelled_share)})."
            )
        yield Finding(
            kind="stuck",
            severity="high",
            service=key[0],
            tool=key[1],
            summary=" ".join(sentences),
            evidence={
                "running_calls": len(running),
                "longest_running_seconds": age,
                "p95_seconds": usual,
                "calls": row.calls if row else 0,
                "cancelled_calls": cancelled,
            },
            advice=_IF_UNANSWERED if is_unanswered else _IF_HANGING,
            examples=tuple(call.id for call in running[:MAX_EXAMPLES]) or example_ids(latest[key]),
            ongoing=bool(running) or key not in over,
        )


def _overdue(survey: Survey, now: datetime) -> dict[ToolKey, list[Started]]:
    """Return each tool's overdue calls, oldest first, however long before the scope they began."""
    scope = survey.scope
    if scope.until is not None and scope.until < now:
        return {}
    rows = {(row.service, row.tool): row for row in survey.real_tools}
    running = survey.session.running()
    # A call that waits for a nested one is not the call to blame.
    waiting = {call.started.parent_id for call in running}
    overdue = defaultdict(list)
    for call in running:
        start = call.started
        key = (start.service, start.tool)
        usual = _usual_seconds(rows.get(key))
        allowed = UNKNOWN_OVERDUE_SECONDS if usual is None else OVERDUE_FACTOR * usual
        # A shipped call may have ended since its program was last heard, as when `serve` is down.
        silent = (call.seen_at or now) - (call.progress.at if call.progress else start.started_at)
        if (
            silent.total_seconds() > max(allowed, MIN_OVERDUE_SECONDS)
            and start.id not in waiting
            and is_within(survey.session, scope, start)
        ):
            overdue[key].append(start)
    return overdue


def _usual_seconds(row: ToolHealth | None) -> float | None:
    if row is None or sum(row.outcomes[outcome] for outcome in TIMED) < MIN_USUAL_CALLS:
        return None
    return row.p95_seconds
