"""Finds tools that hang: a call is running far longer than usual, or callers keep giving up."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from tooltrace._analysis.detectors.context import (
    MAX_EXAMPLES,
    MIN_CALLS,
    DetectorContext,
    example_ids,
    wanted_tools,
)
from tooltrace._analysis.detectors.recovery import Rates, recovery_time, recovery_times
from tooltrace._analysis.detectors.tails import recent_rises
from tooltrace._analysis.detectors.timeline import WAIT_WORDS
from tooltrace._analysis.evidence import Stuck
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import (
    IS_ABANDONED,
    IS_UNANSWERED,
    MAX_CANCELLED_SHARE,
    ToolHealth,
    ToolKey,
    abandoned_calls,
)
from tooltrace._analysis.sql import is_within
from tooltrace._analysis.wording import duration, moment, percent, plural
from tooltrace._model.journal_format import StartLine
from tooltrace._model.record import TIMED, CallEvent

# A call is overdue when it has given no sign of life for this many times its tool's P95.
OVERDUE_FACTOR = 10
MIN_OVERDUE_SECONDS = 30
# If this many calls are late together, the lower factor below applies.
PILE_UP_CALLS = 3
PILE_UP_FACTOR = 3
# A call that has said that it is waiting, as for an approval, is given this long.
WAIT_SECONDS = 3_600
# With fewer finished calls than this nothing is usual yet, and a fixed time applies.
MIN_USUAL_CALLS = 5
UNKNOWN_OVERDUE_SECONDS = 600
# Users stop runs now and then. A tool's share must be significantly above that.
USUAL_CANCELLED_SHARE = 0.03
# One stop cancels all of a run's parallel calls, so a sudden rise must have lasted this long.
MIN_ABANDONING_TIME = timedelta(seconds=20)

_IF_HANGING = (
    "Give the tool a timeout of its own, shorter than its caller's, so that a hang becomes an "
    "error that the model can act on."
)
_IF_UNANSWERED = (
    "Catch the tool's exceptions in your loop and send them to the model as its result. Put "
    "@tooltrace.traced on the tool to see what it raises, or whether it hangs."
)


class _Abandonment(NamedTuple):
    """The calls from a time on, too many of which ended without a result."""

    since: datetime
    calls: int
    is_ongoing: bool


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield a `stuck` finding for each tool that has overdue calls, or callers that give up."""
    now = context.now
    overdue = _overdue_calls(context, now)
    abandoned = _abandoned_tools(context)
    wanted = {key: {"given_up_since": own.since} for key, own in abandoned.items()}
    latest = context.latest_samples(wanted, IS_ABANDONED)
    spreads = context.conversation_spread(
        wanted, f"{IS_ABANDONED} AND started_at >= given_up_since"
    )
    unanswered = context.conversation_spread(
        wanted, f"{IS_UNANSWERED} AND started_at >= given_up_since"
    )
    for key in dict.fromkeys([*overdue, *abandoned]):
        row, running = context.tools.get(key), overdue.get(key, [])
        usual = _usual_seconds(row)
        age = (now - running[0].started_at).total_seconds() if running else None
        waiting = {call.conversation_id or call.run_id for call in running} - {None}
        sentences = []
        if running:
            against = f", against a P95 of {duration(usual)}" if usual is not None else ""
            sentences.append(
                f"{plural(len(running), 'call')} still running, for up to {duration(age)}{against}."
            )
        is_unanswered = 2 * unanswered[key].calls > spreads[key].calls
        if own := abandoned.get(key):
            what = "The model got no result" if is_unanswered else "The caller stopped waiting"
            count = (unanswered if is_unanswered else spreads)[key].calls
            since = f" since {moment(own.since)}" if row and own.calls < row.calls else ""
            share = percent(count / own.calls)
            sentences.append(f"{what} for {count:,} of {own.calls:,} calls ({share}){since}.")
        yield Finding(
            kind="stuck",
            severity="high",
            service=key[0],
            tool=key[1],
            summary=" ".join(sentences),
            evidence=Stuck(
                running_calls=len(running),
                longest_running_seconds=age,
                p95_seconds=usual,
                calls=row.calls if row else 0,
                cancelled_calls=abandoned_calls(row) if row else 0,
            ),
            advice=_IF_UNANSWERED if is_unanswered and not running else _IF_HANGING,
            examples=tuple(call.id for call in running[:MAX_EXAMPLES]) or example_ids(latest[key]),
            ongoing=bool(running) or abandoned[key].is_ongoing,
            conversations=max(len(waiting), spreads[key].conversations or 0) or None,
        )


def _abandoned_tools(context: DetectorContext) -> dict[ToolKey, _Abandonment]:
    """Return the tools whose callers gave up often in the whole period, or have just begun to."""
    rates = {
        key: Rates(row.cancelled_share, USUAL_CANCELLED_SHARE)
        for key, row in context.tools.items()
        if row.cancelled_share > MAX_CANCELLED_SHARE
        and context.is_significantly_over(abandoned_calls(row), row.calls, USUAL_CANCELLED_SHARE)
    }
    over = recovery_times(context, rates, "true", IS_ABANDONED)
    found = {
        key: _Abandonment(row.first_call_at, row.calls, key not in over)
        for key, row in context.tools.items()
        if key in rates
    }
    others = [key for key, row in context.tools.items() if abandoned_calls(row) > MIN_CALLS]
    rises = recent_rises(context, wanted_tools(set(others) - rates.keys()), "true", IS_ABANDONED)
    for key, (tail, start, _, since) in rises.items():
        if tail.hits[-1].at - start >= MIN_ABANDONING_TIME:
            end = recovery_time(tail.since(start), Rates(since.mean, USUAL_CANCELLED_SHARE))
            found[key] = _Abandonment(start, since.calls, end is None)
    return found


def _overdue_calls(context: DetectorContext, now: datetime) -> dict[ToolKey, list[StartLine]]:
    """Return each tool's overdue calls, oldest first, however long before the scope they began."""
    scope = context.scope
    if scope.has_ended(now):
        return {}
    rows = {(row.service, row.tool): row for row in context.real_tools}
    running = context.running
    # A call that waits for a nested one is not the call to blame.
    waiting = {call.started.parent_id for call in running}
    silences = defaultdict(list)
    for call in running:
        start = call.started
        # A shipped call may have ended since its program was last heard, as when `serve` is down.
        last_sign = call.progress.at if call.progress else start.started_at
        silent = ((call.seen_at or now) - last_sign).total_seconds()
        if (
            silent > (WAIT_SECONDS if _says_it_waits(call.progress) else MIN_OVERDUE_SECONDS)
            and start.id not in waiting
            and is_within(context.session, scope, start)
        ):
            silences[start.service, start.tool].append((silent, start))
    overdue = {}
    for key, own in silences.items():
        usual = _usual_seconds(rows.get(key))
        late = [
            start for silent, start in own if usual is not None and silent > PILE_UP_FACTOR * usual
        ]
        if len(late) < PILE_UP_CALLS:
            allowed = UNKNOWN_OVERDUE_SECONDS if usual is None else OVERDUE_FACTOR * usual
            late = [start for silent, start in own if silent > allowed]
        if late:
            overdue[key] = late
    return overdue


def _says_it_waits(progress: CallEvent | None) -> bool:
    """Say whether a call's progress message says that it waits, as for an approval.

    A message whose text was not captured counts as waiting.
    """
    return progress is not None and (
        progress.message is None or re.search(WAIT_WORDS, progress.message) is not None
    )


def _usual_seconds(row: ToolHealth | None) -> float | None:
    """Return the tool's P95, or None if it has too few finished calls to have a usual time."""
    if row is None or sum(row.outcomes[outcome] for outcome in TIMED) < MIN_USUAL_CALLS:
        return None
    return row.p95_seconds
