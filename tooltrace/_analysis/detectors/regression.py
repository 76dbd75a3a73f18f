"""Reports errors or latency that stepped up, with the release or definition that came then.

`episodes` finds the steps. This module checks that they matter, and writes the findings.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from math import sqrt
from typing import NamedTuple

import msgspec

from tooltrace._analysis.coding_agents import is_coding_agent
from tooltrace._analysis.detectors.attribution import Attribution, attribute_changes
from tooltrace._analysis.detectors.causes import (
    commonest_cause,
    sample_failures,
)
from tooltrace._analysis.detectors.change_points import Sums, rates_p_value
from tooltrace._analysis.detectors.context import (
    MIN_CALLS,
    ConversationSpread,
    DetectorContext,
    WantedTools,
    example_ids,
    wanted_calls_sql,
)
from tooltrace._analysis.detectors.episodes import (
    ERROR_KINDS,
    EXPECTED_ERRORS,
    SEVERE_FACTOR,
    SEVERE_SECONDS,
    Episode,
    EpisodeFinder,
    ErrorKind,
)
from tooltrace._analysis.detectors.recovery import Rates, recovery_times
from tooltrace._analysis.detectors.timeline import JUST_UNDER, timed_success_sql
from tooltrace._analysis.evidence import ErrorStep, LatencyStep, Measure, StepEvidence, timestamp
from tooltrace._analysis.finding import SEVERITIES, Finding
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import JUDGED
from tooltrace._analysis.wording import duration, moment, percent

# Latency stepped up if the median or the P95 grew by its factor, and by at least this long.
MEDIAN_FACTOR = 1.5
P95_FACTOR = 2
MIN_SLOWDOWN_SECONDS = 0.02
MIN_CALLS_FOR_P95 = 40
# Load comes and goes, so for a slow episode that has ended those factors are multiplied by this.
PAST_EPISODE_FACTOR = 2
# Faults in one conversation are no step if this many calls of the others did well meanwhile.
ENOUGH_OTHER_CALLS = 10

_DURING = "started_at >= episode_start AND started_at < episode_end"
_TRIES = f"{JUDGED} AND (retry_of IS NULL OR has_retries)"
_IS_SLOW = "duration_seconds >= slow_seconds"


class _Regression(NamedTuple):
    """A finding with the episode that it reports."""

    episode: Episode
    finding: Finding


class _Percentiles(NamedTuple):
    p50: float
    p95: float


class _Attributions(NamedTuple):
    """What an episode began with, and what it ended with."""

    cause: Attribution
    fix: Attribution


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield each tool's `regression` in errors and in latency, as one if they began together."""
    episodes = EpisodeFinder(context)
    more_errors: dict[ToolKey, _Regression] = {}
    for kind in ERROR_KINDS:
        for key, found in _error_regressions(context, kind, episodes.error_episodes(kind)):
            more_errors[key] = max(more_errors.get(key, found), found, key=_urgency)
    slower = dict(_latency_regressions(context, episodes))
    for key, (episode, finding) in more_errors.items():
        # A slowdown that outlasts the errors is a problem of its own.
        if (
            key in slower
            and episodes.start_together(key, episode, slower[key].episode)
            and (finding.ongoing or not slower[key].finding.ongoing)
        ):
            finding = _with_latency(finding, slower.pop(key).finding)
        yield finding
    yield from (found.finding for found in slower.values())


def _urgency(found: _Regression) -> tuple[bool, float]:
    """Rank a tool's regressions: an ongoing one first, and then the larger rise."""
    return found.finding.ongoing, found.episode.during.mean - found.episode.before.mean


def _with_latency(errors: Finding, latency: Finding) -> Finding:
    """Return a regression in errors, with the slowdown that came with it added."""
    before, after = (latency.evidence[f"p95_seconds_{when}"] for when in ("before", "after"))
    return msgspec.structs.replace(
        errors,
        summary=f"{errors.summary} Its P95 went from {duration(before)} to {duration(after)}.",
        evidence={**latency.evidence, **errors.evidence},
    )


def _episode_columns(episode: Episode) -> dict[str, object]:
    """Return the values of an episode that `_DURING` and `_TRIES` use as columns."""
    return {
        "episode_start": episode.start,
        "episode_end": episode.until,
        "has_retries": episode.has_retries,
    }


def _error_regressions(
    context: DetectorContext, kind: ErrorKind, episodes: dict[ToolKey, Episode]
) -> Iterator[tuple[ToolKey, _Regression]]:
    """Yield a regression for each episode of errors that is not confined to a few conversations."""
    if not episodes:
        return
    wanted = {key: _episode_columns(episode) for key, episode in episodes.items()}
    during = context.for_period(
        min(each.start for each in episodes.values()), max(each.until for each in episodes.values())
    )
    spreads = during.conversation_spread(wanted, f"{_DURING} AND {_TRIES} AND {kind.sql}")
    few = {key: wanted[key] for key in wanted if _is_one_conversation(spreads[key])}
    everyone = during.conversation_spread(few, f"{_DURING} AND {_TRIES}")
    episodes = {
        key: episode
        for key, episode in episodes.items()
        if is_widespread(context, spreads[key], episode.during, episode.before)
        and everyone[key].calls - everyone[key].most_in_one < ENOUGH_OTHER_CALLS
    }
    wanted = {key: wanted[key] for key in episodes}
    latest = sample_failures(context, wanted, f"{_DURING} AND {kind.sql}")
    changes = _attribute(context, episodes, wanted, _TRIES, kind.sql)
    for key, episode in episodes.items():
        among = "calls" if episode.has_retries else "first tries"
        cause, noun = commonest_cause(latest[key]), kind.noun
        if kind is not EXPECTED_ERRORS and context.tools[key].expected_errors:
            noun = "Failures other than expected errors"
        finding = Finding(
            kind="regression",
            severity="high" if episode.end is None else "medium",
            service=key[0],
            tool=key[1],
            summary=f"{noun} rose from {percent(episode.before.mean)} to "
            f"{percent(episode.during.mean)} of {among} "
            f"{_period_phrase(episode)}. {cause.sentence()}{_change_sentences(changes[key])}",
            evidence=ErrorStep(
                **_shared_evidence("errors", episode, changes[key]),
                expected=kind is EXPECTED_ERRORS,
                failure_rate_before=episode.before.mean,
                failure_rate_after=episode.during.mean,
                **cause.evidence(),
                argument=None,
            ),
            advice=_change_advice(key, episode, changes[key].cause)
            or cause.advice(
                "It came with no new release or definition. Check what changed at that time in "
                "the service or data behind it, or in the prompt or model."
            ),
            examples=cause.examples,
            ongoing=episode.end is None,
            conversations=spreads[key].conversations,
        )
        yield key, _Regression(episode, finding)


def _is_one_conversation(failures: ConversationSpread) -> bool:
    """Say whether nearly all of these failures are in one conversation."""
    return failures.most_in_one > 1 and failures.calls - failures.most_in_one < MIN_CALLS


def is_widespread(
    context: DetectorContext, failures: ConversationSpread, high: Sums, low: Sums
) -> bool:
    """Say whether a higher failure rate is more than a few conversations that went badly.

    A model repeats its mistakes, and a task that meets one expected error meets more. So for such
    failures both sides are scaled down to the effective sample size, and tested again.
    """
    if failures.are_mostly_faults:
        return True
    worth = failures.effective_calls / failures.calls
    high, low = (Sums(round(side.calls * worth), side.total * worth) for side in (high, low))
    return failures.effective_calls >= MIN_CALLS and context.is_significant(
        rates_p_value(high, low)
    )


def _latency_regressions(
    context: DetectorContext, found: EpisodeFinder
) -> Iterator[tuple[ToolKey, _Regression]]:
    """Yield a regression for each slow episode in which the median or the P95 grew enough."""
    if not (episodes := found.latency_episodes()):
        return
    ran = timed_success_sql(context.session)
    wanted = {key: _episode_columns(episode) for key, episode in episodes.items()}
    source, params = wanted_calls_sql(context.session, context.scope, wanted)
    quantile = partial(context.session.dialect.quantile, "duration_seconds")
    sql = f"""
        SELECT service, tool, started_at >= episode_start AS is_after,
            {quantile(0.5)}, {quantile(0.95)}
        FROM {source} AND {ran} AND started_at < episode_end GROUP BY service, tool, is_after"""
    old: dict[ToolKey, _Percentiles] = {}
    new: dict[ToolKey, _Percentiles] = {}
    for service, tool, is_after, *figures in context.session.query(sql, params):
        (new if is_after else old)[service, tool] = _Percentiles(*figures)
    episodes = {key: own for key, own in episodes.items() if _is_slower(own, old[key], new[key])}
    rates, usual_of_new, between = {}, {}, {}
    for key in episodes:
        # Half of the episode's calls were over its median, and a twentieth over its P95.
        if new[key].p50 >= MEDIAN_FACTOR * old[key].p50:
            rates[key] = Rates(0.5, 0.05 if new[key].p50 > old[key].p95 else 0.25)
            low, high = old[key].p50, new[key].p50
        else:
            rates[key], low, high = Rates(0.05, 0.025), old[key].p95, new[key].p95
        usual_of_new[key] = wanted[key] | {"slow_seconds": JUST_UNDER * high}
        between[key] = wanted[key] | {"slow_seconds": sqrt(max(low, high / 100) * high)}
    latest = context.latest_samples(usual_of_new, f"{_DURING} AND {ran} AND {_IS_SLOW}")
    spreads = context.conversation_spread(between, f"{_DURING} AND {ran} AND {_IS_SLOW}")
    going_on = {key: rates[key] for key, episode in episodes.items() if episode.end is None}
    among = f"{ran} AND started_at >= episode_start"
    for key, end in recovery_times(context, going_on, among, _IS_SLOW, usual_of_new).items():
        episodes[key] = episodes[key].with_end(end, found.grids[key].until)
    changes = _attribute(context, episodes, between, ran, _IS_SLOW)
    for key, episode in episodes.items():
        before, after = old[key], new[key]
        is_severe = (
            after.p50 >= SEVERE_FACTOR * before.p50 and after.p50 > before.p50 + SEVERE_SECONDS
        )
        finding = Finding(
            kind="regression",
            severity=SEVERITIES[(not is_severe) + (episode.end is not None)],
            service=key[0],
            tool=key[1],
            summary=f"It slowed down {_period_phrase(episode)}: the median went from "
            f"{duration(before.p50)} to {duration(after.p50)}, and the P95 from "
            f"{duration(before.p95)} to {duration(after.p95)}.{_change_sentences(changes[key])}",
            evidence=LatencyStep(
                **_shared_evidence("latency", episode, changes[key]),
                p50_seconds_before=before.p50,
                p50_seconds_after=after.p50,
                p95_seconds_before=before.p95,
                p95_seconds_after=after.p95,
            ),
            advice=_change_advice(key, episode, changes[key].cause)
            or "It came with no new release or definition. Check the service behind it at that "
            "time, and whether the slow calls ask for more than earlier ones did.",
            examples=example_ids(latest[key]),
            ongoing=episode.end is None,
            conversations=spreads[key].conversations,
        )
        yield key, _Regression(episode, finding)


def _is_slower(episode: Episode, old: _Percentiles, new: _Percentiles) -> bool:
    """Say whether the median grew by enough to matter, or the P95 did, given enough calls."""
    factors: list[float] = [MEDIAN_FACTOR]
    if min(episode.before.calls, episode.during.calls) >= MIN_CALLS_FOR_P95:
        factors.append(P95_FACTOR)
    margin = 1 if episode.end is None else PAST_EPISODE_FACTOR
    return any(
        after >= max(before * factor * margin, before + MIN_SLOWDOWN_SECONDS)
        for before, after, factor in zip(old, new, factors, strict=False)
    )


def _attribute(
    context: DetectorContext,
    episodes: Mapping[ToolKey, Episode],
    wanted: WantedTools,
    among: str,
    hit: str,
) -> dict[ToolKey, _Attributions]:
    """Return the release or definition that each episode began with, and ended with."""
    causes = attribute_changes(
        context, {key: own.onset for key, own in episodes.items()}, wanted, among, hit
    )
    endings = {key: own.ending for key, own in episodes.items() if own.ending}
    fixes = attribute_changes(context, endings, wanted, among, f"NOT ({hit})")
    return {key: _Attributions(causes[key], fixes[key]) for key in episodes}


def _period_phrase(episode: Episode) -> str:
    """Return a phrase such as "at START, and recovered at END"."""
    recovery = "" if episode.end is None else f", and recovered at {moment(episode.end)}"
    return f"at {moment(episode.start)}{recovery}"


def _shared_evidence(measure: Measure, episode: Episode, changes: _Attributions) -> StepEvidence:
    """Return the evidence that regressions in errors and in latency have in common."""
    cause, fix = changes.cause, changes.fix
    return StepEvidence(
        measure=measure,
        started_at=timestamp(episode.start),
        ended_at=None if episode.end is None else timestamp(episode.end),
        calls_before=episode.before.calls,
        calls_after=episode.during.calls,
        release=cause.release.value if cause.release else None,
        previous_release=cause.release.previous if cause.release else None,
        ended_with_release=fix.release.value if fix.release else None,
        definition_changed=cause.definition is not None,
    )


def _change_sentences(changes: _Attributions) -> str:
    """Return the sentences on the releases and definitions that began or ended an episode."""
    text, release = "", changes.cause.release
    if release is not None and release.is_rollback:
        text += f" Release {release.previous} was rolled back to {release.value} at that point."
    elif release is not None:
        text += f" It came with release {release.value}, which followed {release.previous}."
    if changes.cause.definition is not None:
        text += " The tool's description or schema changed at that point."
    if (fix := changes.fix.release) is not None:
        text += f" It ended with {'the rollback to' if fix.is_rollback else 'release'} {fix.value}."
    return text


def _change_advice(key: ToolKey, episode: Episode, cause: Attribution) -> str | None:
    """Return advice on the release or definition behind an episode, or None if there is none.

    A coding agent gets none, since its user can change neither.
    """
    release, is_over = cause.release, episode.end is not None
    if is_coding_agent(key[0]):
        return None
    if cause.definition is not None:
        undo = "" if is_over else ", or restore those"
        return f"Compare the tool's description and schema with the previous ones{undo}."
    if release is None:
        return None
    if release.is_rollback:
        return f"Check what {release.previous} changed that {release.value} cannot work with."
    undo = "" if is_over else ", or roll it back"
    return f"Compare release {release.value} with {release.previous} for this tool{undo}."
