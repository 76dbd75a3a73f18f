"""Errors or latency that stepped up, and what changed at that point."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from math import log
from typing import NamedTuple

import msgspec

from tooltrace._analysis.changes import Change, changes
from tooltrace._analysis.detectors import steps
from tooltrace._analysis.detectors.causes import ENOUGH_FAILURES, SAMPLED_FAILURES, commonest_cause
from tooltrace._analysis.detectors.steps import Measure, Series, Step, Sums
from tooltrace._analysis.detectors.survey import Survey, calls_of, example_ids, timestamp
from tooltrace._analysis.detectors.timeline import WORKED, Bucket, timeline
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey, failures
from tooltrace._analysis.sql import FAILED
from tooltrace._analysis.wording import duration, moment, percent

# Errors stepped up if the odds of failing doubled and the rate rose by this much, or by the
# whole of what a stricter objective allows.
ERROR_ODDS_FACTOR = 2
ERROR_RISE = 0.03
MIN_FAILURES = 5
# Latency stepped up if the median or the P95 grew by its factor, and by at least this long.
MEDIAN_FACTOR = 1.5
P95_FACTOR = 2
MIN_SLOWDOWN_SECONDS = 0.02
MIN_TIMED_CALLS = 10
MIN_CALLS_FOR_P95 = 40
# Load comes and goes, so a slow spell that is over must have been this much worse again.
PAST_SPELL_FACTOR = 2
# Percentiles are fetched only for tools whose geometric mean grew this much.
GEOMETRIC_MEAN_FACTOR = 1.2
# A change is at a step if it is within this many buckets, or calls' gaps, of it.
NEAR_BUCKETS = 4

_DURING = "started_at >= spell_start AND started_at < spell_end"
_LATENCY = Measure(
    MIN_TIMED_CALLS,
    steps.fit_of_means,
    steps.chance_of_means,
    lambda high, low: high.mean - low.mean >= log(GEOMETRIC_MEAN_FACTOR),
)


class _Spell(NamedTuple):
    """A step, in time."""

    step: Step
    start: datetime
    end: datetime | None
    # The times between which a change counts as being at the start.
    near: tuple[datetime, datetime]

    def columns(self, survey: Survey) -> dict[str, object]:
        never = max(row.last_call_at for row in survey.rows) + timedelta(seconds=1)
        return {"spell_start": self.start, "spell_end": self.end or never}

    def period(self) -> str:
        if self.end is None:
            return f"at {moment(self.start)}"
        return f"at {moment(self.start)}, and recovered at {moment(self.end)}"

    def evidence(self) -> dict[str, object]:
        return {
            "started_at": timestamp(self.start),
            "ended_at": self.end and timestamp(self.end),
            "calls_before": self.step.before.calls,
            "calls_after": self.step.during.calls,
        }


def find(survey: Survey) -> Iterator[Finding]:
    if not survey.tools:
        return
    width, buckets = timeline(survey)
    failing: dict[ToolKey, _Spell] = {}
    slow: dict[ToolKey, _Spell] = {}
    for key, row in survey.tools.items():
        own = buckets[key]
        if failures(row) >= MIN_FAILURES:
            matters = partial(_errors_matter, min(ERROR_RISE, 1 - row.objective))
            errors = Measure(MIN_FAILURES, steps.fit_of_rates, steps.chance_of_rates, matters)
            if step := Series([b.first_tries for b in own], errors, survey.is_credible).step():
                failing[key] = _spell(step, own, width)
        if step := Series([b.log_seconds for b in own], _LATENCY, survey.is_credible).step():
            slow[key] = _spell(step, own, width)
    more_errors, slower = dict(_errors(survey, failing)), dict(_latency(survey, slow))
    if not more_errors and not slower:
        return
    changed = defaultdict(list)
    for change in changes(survey.session, survey.scope):
        changed[change.service, change.tool].append(change)
    for key, finding in more_errors.items():
        earliest, latest = failing[key].near
        if key in slower and earliest <= slow[key].start <= latest:
            also = slower.pop(key).evidence
            finding = msgspec.structs.replace(
                finding,
                summary=f"{finding.summary} Its P95 went from "
                f"{duration(also['p95_seconds_before'])} to {duration(also['p95_seconds_after'])}.",
                evidence=also | finding.evidence,
            )
        yield _with_changes(finding, failing[key], changed[key])
    for key, finding in slower.items():
        yield _with_changes(finding, slow[key], changed[key])


def _errors_matter(rise: float, high: Sums, low: Sums) -> bool:
    odds_grew = high.mean * (1 - low.mean) >= ERROR_ODDS_FACTOR * low.mean * (1 - high.mean)
    return high.total >= MIN_FAILURES and high.mean - low.mean >= rise and odds_grew


def _spell(step: Step, buckets: list[Bucket], width: timedelta) -> _Spell:
    start = buckets[step.start].first_at
    slack = NEAR_BUCKETS * width
    earliest = min(start - slack, buckets[max(step.start - NEAR_BUCKETS, 0)].first_at)
    end = None if step.end is None else buckets[step.end].first_at
    return _Spell(step, start, end, (earliest, start + slack))


def _errors(survey: Survey, spells: dict[ToolKey, _Spell]) -> Iterator[tuple[ToolKey, Finding]]:
    wanted = {key: spell.columns(survey) for key, spell in spells.items()}
    latest = survey.latest(
        wanted, f"{_DURING} AND {FAILED}", count=SAMPLED_FAILURES, enough=ENOUGH_FAILURES
    )
    for key, spell in spells.items():
        before, during = spell.step.before, spell.step.during
        cause = commonest_cause(latest[key])
        finding = Finding(
            kind="regression",
            severity="high" if spell.end is None else "medium",
            service=key[0],
            tool=key[1],
            summary=f"Failures rose from {percent(before.mean)} to {percent(during.mean)} of "
            f"first tries {spell.period()}. {cause.sentence()}",
            evidence={
                "measure": "errors",
                **spell.evidence(),
                "failure_rate_before": before.mean,
                "failure_rate_after": during.mean,
                **cause.evidence(),
            },
            advice=cause.advice(),
            examples=cause.examples,
        )
        yield key, finding


def _latency(survey: Survey, spells: dict[ToolKey, _Spell]) -> Iterator[tuple[ToolKey, Finding]]:
    if not spells:
        return
    wanted = {key: spell.columns(survey) for key, spell in spells.items()}
    source, params = calls_of(survey.scope, wanted)
    quantile = partial(survey.session.dialect.quantile, "duration_seconds")
    sql = f"""
        SELECT service, tool, started_at >= spell_start AS is_after,
            {quantile(0.5)}, {quantile(0.95)}
        FROM {source} AND {WORKED} AND started_at < spell_end GROUP BY service, tool, is_after"""
    figures = {(row[:2], bool(row[2])): row[3:] for row in survey.session.query(sql, params)}
    slower = {
        key: wanted[key] | {"slow_seconds": figures[key, True][1]}
        for key, spell in spells.items()
        if _is_slower(spell, figures[key, False], figures[key, True])
    }
    # Just under the P95, which may be approximate.
    is_slow = f"{_DURING} AND {WORKED} AND duration_seconds >= 0.98 * slow_seconds"
    latest = survey.latest(slower, is_slow)
    for key in slower:
        spell = spells[key]
        (old_p50, old_p95), (new_p50, new_p95) = figures[key, False], figures[key, True]
        finding = Finding(
            kind="regression",
            severity="medium" if spell.end is None else "low",
            service=key[0],
            tool=key[1],
            summary=f"It slowed down {spell.period()}: the median went from {duration(old_p50)} "
            f"to {duration(new_p50)}, and the P95 from {duration(old_p95)} to {duration(new_p95)}.",
            evidence={
                "measure": "latency",
                **spell.evidence(),
                "p50_seconds_before": old_p50,
                "p50_seconds_after": new_p50,
                "p95_seconds_before": old_p95,
                "p95_seconds_after": new_p95,
            },
            advice="No release or definition changed then. Check the service behind it at that "
            "time, and whether the slow calls ask for more than earlier ones did.",
            examples=example_ids(latest[key]),
        )
        yield key, finding


def _is_slower(spell: _Spell, old: tuple[float, ...], new: tuple[float, ...]) -> bool:
    factors: list[float] = [MEDIAN_FACTOR]
    if min(spell.step.before.calls, spell.step.during.calls) >= MIN_CALLS_FOR_P95:
        factors.append(P95_FACTOR)
    margin = 1 if spell.end is None else PAST_SPELL_FACTOR
    return any(
        after >= max(before * factor * margin, before + MIN_SLOWDOWN_SECONDS)
        for before, after, factor in zip(old, new, factors, strict=False)
    )


def _with_changes(finding: Finding, spell: _Spell, changed: list[Change]) -> Finding:
    near = [change for change in changed if spell.near[0] <= change.at <= spell.near[1]]
    near.sort(key=lambda change: abs(change.at - spell.start))
    release = next((change for change in near if change.kind == "release"), None)
    definition = next((change for change in near if change.kind == "definition"), None)
    summary, advice = finding.summary, finding.advice
    if release is not None:
        summary += f" Release {release.after} replaced {release.before} at that point."
        advice = f"Compare release {release.after} with {release.before} for this tool"
        advice += ", or roll it back." if spell.end is None else "."
    if definition is not None:
        summary += " The tool's description or schema changed at that point."
        advice = "Compare the tool's description and schema with the previous ones"
        advice += ", or restore those." if spell.end is None else "."
    evidence = finding.evidence | {
        "release": release and release.after,
        "previous_release": release and release.before,
        "definition_changed": definition is not None,
    }
    return msgspec.structs.replace(finding, summary=summary, advice=advice, evidence=evidence)
