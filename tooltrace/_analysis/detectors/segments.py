"""A tool that fails, or is slow, in one release, model, environment, host, agent or MCP peer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from math import sqrt
from typing import NamedTuple

from tooltrace._analysis.detectors.causes import ENOUGH_FAILURES, SAMPLED_FAILURES, commonest_cause
from tooltrace._analysis.detectors.episodes import MIN_TIMED_CALLS, errors_matter
from tooltrace._analysis.detectors.recovery import Rates, is_withdrawn, recoveries
from tooltrace._analysis.detectors.regression import (
    MEDIAN_FACTOR,
    MIN_SLOWDOWN_SECONDS,
    is_widespread,
)
from tooltrace._analysis.detectors.side_by_side import Comparison, Segment, compare
from tooltrace._analysis.detectors.survey import Sample, Spread, Survey, example_ids
from tooltrace._analysis.detectors.tails import tails
from tooltrace._analysis.detectors.timeline import worked
from tooltrace._analysis.evidence import FailingSegment, SlowSegment
from tooltrace._analysis.evidence import Segment as SegmentEvidence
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
    "description episode out what it gets wrong.",
    "environment": "Compare the settings, credentials and services of {} with the other "
    "environments.",
    "host": "Check the host {}: its settings, its load and what it can reach. Take it out of "
    "service meanwhile.",
    "agent": "Compare the prompt of {} and the arguments that it sends with the other agents'.",
    "mcp_server": "Check the server {}. The other servers' tool of this name is not affected.",
    "mcp_client": "Compare the requests and credentials of {} with those of the other clients.",
}
_SLOW_MODEL = "Compare the arguments that {} sends with the other models': it may ask for more."


class Split(NamedTuple):
    """Some tools' segments, the clearest first, and a survey of the calls that are in none."""

    found: dict[ToolKey, list[Finding]]
    rest: Survey


class _Suspect(NamedTuple):
    fails: bool
    explained: float
    segment: Segment
    comparison: Comparison
    # Other fields whose value picks out the very same calls.
    twins: dict[str, str]


def split(survey: Survey, room: int = MAX_SEGMENTS) -> Iterator[Split]:
    """Take each tool's clearest segment away before looking for another, so none is told twice."""
    by_value: defaultdict[tuple[str, str], dict[ToolKey, _Suspect]] = defaultdict(dict)
    for key, segments in compare(survey).items():
        if suspect := _clearest(survey, survey.tools[key], segments):
            by_value[suspect.segment[:2]][key] = suspect
    for (field, value), suspects in by_value.items():
        found = dict(_findings(survey, field, value, suspects))
        if not found:
            continue
        rest = survey.without(field, value, found)
        for further in split(rest, room - 1) if room > 1 else ():
            more = {key: [found.pop(key), *later] for key, later in further.found.items()}
            yield Split(more, further.rest)
        if found:
            yield Split({key: [finding] for key, finding in found.items()}, rest)


def _clearest(survey: Survey, row: ToolHealth, segments: list[Segment]) -> _Suspect | None:
    suspects = []
    for segment in segments:
        for each in segment.comparisons:
            tries = 2 * len(segments)
            is_credible = partial(
                survey.is_credible, is_repeated=each is not segment.comparisons[-1]
            )
            if (
                each.worse_blocks >= MIN_BLOCKS
                and not segment.is_one_conversation
                and errors_matter(row, each.own_tries, each.other_tries)
                and is_credible(each.chance_of_failures * tries)
            ):
                suspects.append(_Suspect(True, each.failures_explained, segment, each, {}))
            elif _is_slower(each, MEDIAN_FACTOR) and is_credible(each.chance_of_slowness * tries):
                suspects.append(_Suspect(False, each.slowness_explained, segment, each, {}))
    if not suspects:
        return None
    # Rounded, so that of fields that move together the same one always wins.
    best = max(suspects, key=lambda suspect: (suspect.fails, float(f"{suspect.explained:.6g}")))
    twins = {
        other.segment.field: other.segment.value
        for other in suspects
        if other.segment.field != best.segment.field and other.comparison[:4] == best.comparison[:4]
    }
    return best._replace(twins=twins)


def _is_slower(comparison: Comparison, factor: float) -> bool:
    if comparison.timed_calls < MIN_TIMED_CALLS or comparison.slower_blocks < MIN_BLOCKS:
        return False
    own, other = comparison.seconds
    return own >= max(other * factor, other + MIN_SLOWDOWN_SECONDS)


def _findings(
    survey: Survey, field: str, value: str, suspects: Mapping[ToolKey, _Suspect]
) -> Iterator[tuple[ToolKey, Finding]]:
    is_in = f"{field} = segment_value"
    wanted = {key: {"segment_value": value} for key in suspects}
    failing = {key: wanted[key] for key, suspect in suspects.items() if suspect.fails}
    slow = {
        key: wanted[key] | {"slow_seconds": 0.98 * suspect.comparison.seconds[0]}
        for key, suspect in suspects.items()
        if not suspect.fails
    }
    failed = survey.latest(
        failing, f"{is_in} AND {FAILED}", count=SAMPLED_FAILURES, enough=ENOUGH_FAILURES
    )
    is_slow = f"{is_in} AND {worked(survey.session)} AND duration_seconds >= slow_seconds"
    slowest = survey.latest(slow, is_slow)
    has_failed = f"{is_in} AND {FAILED} AND retry_of IS NULL"
    spreads = {**survey.spread(failing, has_failed), **survey.spread(slow, is_slow)}
    expected = survey.spread(failing, f"{has_failed} AND {EXPECTED}")
    rates = {key: _rates(survey.tools[key], suspects[key].comparison) for key in failing}
    recovered = recoveries(survey, rates, f"{JUDGED} AND {is_in}", FAILED, failing)
    presence = tails(survey, wanted, JUDGED, is_in, _ABSENCE_CALLS)
    for key, suspect in suspects.items():
        row, comparison, spread = survey.tools[key], suspect.comparison, spreads.get(key, Spread())
        own = comparison.own_tries
        if suspect.fails and not is_widespread(survey, spread, own, comparison.other_tries):
            continue
        # One agent or model may well meet more misses than another. With a release they stepped up.
        is_everyday = (
            2 * expected[key].calls > spread.calls
            and own.mean <= MAX_EXPECTED_SHARE
            and not (field == "release" or survey.has_own_objective(row))
        )
        is_urgent = suspect.fails and 1 - own.mean < row.objective and not is_everyday
        is_over = key in recovered if suspect.fails else _has_sped_up(suspect)
        samples = failed[key] if suspect.fails else slowest[key]
        ongoing = not is_over and not is_withdrawn(presence[key])
        yield key, _finding(row, suspect, samples, spread, is_urgent=is_urgent, ongoing=ongoing)


def _rates(row: ToolHealth, comparison: Comparison) -> Rates:
    return Rates(comparison.own_tries.mean, max(comparison.other_tries.mean, 1 - row.objective))


def _has_sped_up(suspect: _Suspect) -> bool:
    enough = (c for c in suspect.segment.comparisons if c.timed_calls >= MIN_TIMED_CALLS)
    own, other = next(enough).seconds
    return own < other * sqrt(MEDIAN_FACTOR)


def _finding(
    row: ToolHealth,
    suspect: _Suspect,
    samples: list[Sample],
    spread: Spread,
    *,
    is_urgent: bool,
    ongoing: bool,
) -> Finding:
    (field, value, *_), comparison = suspect.segment, suspect.comparison
    shared = SegmentEvidence(
        measure="errors" if suspect.fails else "latency",
        field=field,
        value=value,
        same_calls=suspect.twins,
        calls=comparison.calls,
        other_calls=comparison.other_calls,
    )
    evidence: FailingSegment | SlowSegment
    where, advice = _named(field, value), _ADVICE[field]
    rate, other_rate = comparison.own_tries.mean, comparison.other_tries.mean
    if suspect.fails:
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
    if suspect.twins:
        twins = " and ".join(_named(*twin) for twin in suspect.twins.items())
        summary += f" These are also the calls with {twins}."
    return Finding(
        kind="segment",
        severity="high" if is_urgent else "medium",
        service=row.service,
        tool=row.tool,
        summary=f"{summary} {cause.sentence()}" if suspect.fails else summary,
        evidence=evidence,
        advice=advice.format(quoted(value)),
        examples=example_ids(samples),
        ongoing=ongoing,
        conversations=spread.conversations,
    )


def _named(field: str, value: str) -> str:
    return f"{_NOUNS.get(field, field)} {quoted(value)}"
