"""Finds a tool that fails or is slow in one segment, such as one release, model or host.

`stratified` does the comparison. This module picks the clearest segment, and reports it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from math import sqrt
from typing import NamedTuple

from tooltrace._analysis.detectors.causes import (
    commonest_cause,
    sample_failures,
)
from tooltrace._analysis.detectors.context import (
    CallSample,
    ConversationSpread,
    DetectorContext,
    example_ids,
)
from tooltrace._analysis.detectors.episodes import MIN_TIMED_CALLS, is_large_error_rise
from tooltrace._analysis.detectors.recovery import Rates, is_withdrawn, recovery_times
from tooltrace._analysis.detectors.regression import (
    MEDIAN_FACTOR,
    MIN_SLOWDOWN_SECONDS,
    is_widespread,
)
from tooltrace._analysis.detectors.stratified import SegmentSums, StratifiedSums, compare_segments
from tooltrace._analysis.detectors.tails import read_tails
from tooltrace._analysis.detectors.timeline import JUST_UNDER, timed_success_sql
from tooltrace._analysis.evidence import FailingSegment, SegmentEvidence, SlowSegment
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import MAX_EXPECTED_SHARE, ToolHealth, ToolKey
from tooltrace._analysis.sql import EXPECTED, FAILED, JUDGED
from tooltrace._analysis.wording import duration, percent, quoted

MAX_SEGMENTS = 3
# A plain release and its rollback each put two values in one block. A real canary mixes more.
MIN_BLOCKS = 3
# A value's absence is judged among this many of the tool's latest calls.
_ABSENCE_CALLS = 5_000

_NOUNS = {"mcp_server": "MCP server", "mcp_client": "MCP client"}
_ADVICE = {
    "release": "Compare release {} with the others for this tool, or take it out of service.",
    "model": "Compare the arguments that {} sends with those of the other models, and make the "
    "description spell out what it gets wrong.",
    "environment": "Compare the settings, credentials and services of {} with the other "
    "environments.",
    "host": "Check the host {}: its settings, its load and what it can reach. Take it out of "
    "service meanwhile.",
    "agent": "Compare the prompt of {} and the arguments that it sends with the other agents'.",
    "mcp_server": "Check the server {}. The other servers' tool of this name is not affected.",
    "mcp_client": "Compare the requests and credentials of {} with those of the other clients.",
}
_SLOW_MODEL = "Compare the arguments that {} sends with the other models': it may ask for more."


class SegmentSplit(NamedTuple):
    """Some tools' `segment` findings, the clearest first, and a context for their other calls."""

    found: dict[ToolKey, list[Finding]]
    rest: DetectorContext


class _Candidate(NamedTuple):
    """A segment that fails significantly more than the rest, or else is slower."""

    fails: bool
    score: float
    segment: SegmentSums
    comparison: StratifiedSums
    # Other fields whose value picks out the very same calls.
    same_calls: dict[str, str]


def find_splits(context: DetectorContext, limit: int = MAX_SEGMENTS) -> Iterator[SegmentSplit]:
    """Yield up to `limit` segments for each tool, with the calls that are in none of them.

    A tool's clearest segment is removed before the next is sought, so that one fault is not
    reported twice, as by its host and again by its release.
    """
    by_value: defaultdict[tuple[str, str], dict[ToolKey, _Candidate]] = defaultdict(dict)
    for key, segments in compare_segments(context).items():
        if candidate := _clearest_candidate(context, context.tools[key], segments):
            by_value[candidate.segment[:2]][key] = candidate
    for (field, value), candidates in by_value.items():
        found = dict(_findings(context, field, value, candidates))
        if not found:
            continue
        rest = context.without_segment(field, value, found)
        for further in find_splits(rest, limit - 1) if limit > 1 else ():
            more = {key: [found.pop(key), *later] for key, later in further.found.items()}
            yield SegmentSplit(more, further.rest)
        if found:
            yield SegmentSplit({key: [finding] for key, finding in found.items()}, rest)


def _clearest_candidate(
    context: DetectorContext, row: ToolHealth, segments: list[SegmentSums]
) -> _Candidate | None:
    """Return the tool's segment that differs most, if any does. Failures outrank slowness."""
    candidates = []
    for segment in segments:
        for each in segment.comparisons:
            comparisons = 2 * len(segments)
            is_significant = partial(
                context.is_significant, is_repeated=each is not segment.comparisons[-1]
            )
            if (
                each.worse_blocks >= MIN_BLOCKS
                and not segment.is_one_conversation
                and is_large_error_rise(row, each.own_tries, each.other_tries)
                and is_significant(each.failure_p_value * comparisons)
            ):
                candidates.append(_Candidate(True, each.failure_score, segment, each, {}))
            elif _is_slower(each, MEDIAN_FACTOR) and is_significant(
                each.latency_p_value * comparisons
            ):
                candidates.append(_Candidate(False, each.latency_z_score, segment, each, {}))
    if not candidates:
        return None
    # Rounded, so that of fields that move together the same one always wins.
    best = max(candidates, key=lambda candidate: (candidate.fails, float(f"{candidate.score:.6g}")))
    same_calls = {
        other.segment.field: other.segment.value
        for other in candidates
        if other.segment.field != best.segment.field and other.comparison[:4] == best.comparison[:4]
    }
    return best._replace(same_calls=same_calls)


def _is_slower(comparison: StratifiedSums, factor: float) -> bool:
    """Say whether a segment is slower by this factor, in enough calls and blocks."""
    if comparison.timed_calls < MIN_TIMED_CALLS or comparison.slower_blocks < MIN_BLOCKS:
        return False
    own, other = comparison.seconds
    return own >= max(other * factor, other + MIN_SLOWDOWN_SECONDS)


def _findings(
    context: DetectorContext, field: str, value: str, candidates: Mapping[ToolKey, _Candidate]
) -> Iterator[tuple[ToolKey, Finding]]:
    """Yield a finding for each tool whose clearest segment is this value of this field."""
    is_in = f"{field} = segment_value"
    wanted = {key: {"segment_value": value} for key in candidates}
    failing = {key: wanted[key] for key, candidate in candidates.items() if candidate.fails}
    slow = {
        key: wanted[key] | {"slow_seconds": JUST_UNDER * candidate.comparison.seconds[0]}
        for key, candidate in candidates.items()
        if not candidate.fails
    }
    failed = sample_failures(context, failing, f"{is_in} AND {FAILED}")
    is_slow = (
        f"{is_in} AND {timed_success_sql(context.session)} AND duration_seconds >= slow_seconds"
    )
    slowest = context.latest_samples(slow, is_slow)
    has_failed = f"{is_in} AND {FAILED} AND retry_of IS NULL"
    spreads = {
        **context.conversation_spread(failing, has_failed),
        **context.conversation_spread(slow, is_slow),
    }
    expected = context.conversation_spread(failing, f"{has_failed} AND {EXPECTED}")
    rates = {key: _rates(context.tools[key], candidates[key].comparison) for key in failing}
    recovered = recovery_times(context, rates, f"{JUDGED} AND {is_in}", FAILED, failing)
    presence = read_tails(context, wanted, JUDGED, is_in, _ABSENCE_CALLS)
    for key, candidate in candidates.items():
        row, comparison, spread = (
            context.tools[key],
            candidate.comparison,
            spreads.get(key, ConversationSpread()),
        )
        own = comparison.own_tries
        if candidate.fails and not is_widespread(context, spread, own, comparison.other_tries):
            continue
        # One agent or model may simply meet more expected errors than another, which is not urgent.
        # If a release has more of them, that release made them step up.
        is_everyday = (
            2 * expected[key].calls > spread.calls
            and own.mean <= MAX_EXPECTED_SHARE
            and not (field == "release" or context.has_own_objective(row))
        )
        is_urgent = candidate.fails and 1 - own.mean < row.objective and not is_everyday
        is_over = key in recovered if candidate.fails else _has_sped_up(candidate)
        samples = failed[key] if candidate.fails else slowest[key]
        ongoing = not is_over and not is_withdrawn(presence[key])
        yield key, _finding(row, candidate, samples, spread, is_urgent=is_urgent, ongoing=ongoing)


def _rates(row: ToolHealth, comparison: StratifiedSums) -> Rates:
    """Return a segment's failure rate, and the rate at which it would count as recovered."""
    return Rates(comparison.own_tries.mean, max(comparison.other_tries.mean, 1 - row.objective))


def _has_sped_up(candidate: _Candidate) -> bool:
    """Say whether a slow segment's latest calls are nearly as quick as the others."""
    enough = (c for c in candidate.segment.comparisons if c.timed_calls >= MIN_TIMED_CALLS)
    own, other = next(enough).seconds
    return own < other * sqrt(MEDIAN_FACTOR)


def _finding(
    row: ToolHealth,
    candidate: _Candidate,
    samples: list[CallSample],
    spread: ConversationSpread,
    *,
    is_urgent: bool,
    ongoing: bool,
) -> Finding:
    """Return the `segment` finding for a tool's candidate, about its failures or its latency."""
    (field, value, *_), comparison = candidate.segment, candidate.comparison
    shared = SegmentEvidence(
        measure="errors" if candidate.fails else "latency",
        field=field,
        value=value,
        same_calls=candidate.same_calls,
        calls=comparison.calls,
        other_calls=comparison.other_calls,
    )
    evidence: FailingSegment | SlowSegment
    where, advice = _describe_segment(field, value), _ADVICE[field]
    rate, other_rate = comparison.own_tries.mean, comparison.other_tries.mean
    if candidate.fails:
        cause = commonest_cause(samples)
        summary = (
            f"With {where}, {comparison.failures:,} of {comparison.calls:,} first tries failed "
            f"({percent(rate)}), against {percent(other_rate)} of the others at the same time."
        )
        evidence = FailingSegment(
            **shared,
            failures=comparison.failures,
            failure_rate=rate,
            other_failure_rate=other_rate,
            **cause.evidence(),
        )
        samples = cause.samples
    else:
        own, other = comparison.seconds
        summary = (
            f"With {where}, a call typically takes {duration(own)}, against {duration(other)} "
            "for the others at the same time."
        )
        evidence = SlowSegment(**shared, typical_seconds=own, other_typical_seconds=other)
        advice = _SLOW_MODEL if field == "model" else advice
    if candidate.same_calls:
        same_calls = " and ".join(_describe_segment(*twin) for twin in candidate.same_calls.items())
        summary += f" These are also the calls with {same_calls}."
    return Finding(
        kind="segment",
        severity="high" if is_urgent else "medium",
        service=row.service,
        tool=row.tool,
        summary=f"{summary} {cause.sentence()}" if candidate.fails else summary,
        evidence=evidence,
        advice=advice.format(quoted(value)),
        examples=example_ids(samples),
        ongoing=ongoing,
        conversations=spread.conversations,
    )


def _describe_segment(field: str, value: str) -> str:
    return f"{_NOUNS.get(field, field)} {quoted(value)}"
