"""Errors or latency that stepped up, and what changed at that point."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import partial

import msgspec

from tooltrace._analysis.changes import Change, changes
from tooltrace._analysis.detectors.causes import ENOUGH_FAILURES, SAMPLED_FAILURES, commonest_cause
from tooltrace._analysis.detectors.spells import Spell, find_spells
from tooltrace._analysis.detectors.survey import Survey, calls_of, example_ids, timestamp
from tooltrace._analysis.detectors.tails import Rates, recoveries
from tooltrace._analysis.detectors.timeline import WORKED
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import FAILED, IS_INFERRED
from tooltrace._analysis.wording import bounded_duration, moment, percent

# Latency stepped up if the median or the P95 grew by its factor, and by at least this long.
MEDIAN_FACTOR = 1.5
P95_FACTOR = 2
MIN_SLOWDOWN_SECONDS = 0.02
MIN_CALLS_FOR_P95 = 40
# Load comes and goes, so a slow spell that is over must have been this much worse again.
PAST_SPELL_FACTOR = 2

# A percentile may be approximate.
_JUST_UNDER = 0.98
_DURING = "started_at >= spell_start AND started_at < spell_end"
_COMPARABLE = f"{WORKED} AND {IS_INFERRED} = spell_is_inferred"


def find(survey: Survey) -> Iterator[Finding]:
    failing, slow = find_spells(survey)
    more_errors, slower = dict(_errors(survey, failing)), dict(_latency(survey, slow))
    if not more_errors and not slower:
        return
    changed = defaultdict(list)
    for change in changes(survey.session, survey.scope, {key[1] for key in more_errors | slower}):
        changed[change.service, change.tool].append(change)
    for key, finding in more_errors.items():
        earliest, latest = failing[key].near
        if key in slower and earliest <= slow[key].start <= latest:
            also = slower.pop(key).evidence
            duration = partial(bounded_duration, is_inferred=slow[key].is_inferred)
            finding = msgspec.structs.replace(
                finding,
                summary=f"{finding.summary} Its P95 went from "
                f"{duration(also['p95_seconds_before'])} to {duration(also['p95_seconds_after'])}.",
                evidence={**also, **finding.evidence},
            )
        yield _with_changes(finding, failing[key], changed[key])
    for key, finding in slower.items():
        yield _with_changes(finding, slow[key], changed[key])


def _columns(spell: Spell) -> dict[str, object]:
    return {
        "spell_start": spell.start,
        "spell_end": spell.until,
        "spell_is_inferred": spell.is_inferred,
    }


def _period(spell: Spell) -> str:
    recovery = "" if spell.end is None else f", and recovered at {moment(spell.end)}"
    return f"at {moment(spell.start)}{recovery}"


def _evidence(spell: Spell) -> dict[str, object]:
    return {
        "started_at": timestamp(spell.start),
        "ended_at": spell.end and timestamp(spell.end),
        "calls_before": spell.before.calls,
        "calls_after": spell.during.calls,
    }


def _errors(survey: Survey, spells: dict[ToolKey, Spell]) -> Iterator[tuple[ToolKey, Finding]]:
    wanted = {key: _columns(spell) for key, spell in spells.items()}
    latest = survey.latest(
        wanted, f"{_DURING} AND {FAILED}", count=SAMPLED_FAILURES, enough=ENOUGH_FAILURES
    )
    for key, spell in spells.items():
        before, during = spell.before, spell.during
        cause = commonest_cause(latest[key])
        finding = Finding(
            kind="regression",
            severity="high" if spell.end is None else "medium",
            service=key[0],
            tool=key[1],
            summary=f"Failures rose from {percent(before.mean)} to {percent(during.mean)} of "
            f"{'calls' if spell.has_retries else 'first tries'} {_period(spell)}. "
            f"{cause.sentence()}",
            evidence={
                "measure": "errors",
                **_evidence(spell),
                "failure_rate_before": before.mean,
                "failure_rate_after": during.mean,
                **cause.evidence(),
            },
            advice=cause.advice(
                "No new release or definition was recorded then. Check what changed at that time "
                "in the service or data behind it, or in the prompt or model."
            ),
            examples=cause.examples,
            ongoing=spell.end is None,
        )
        yield key, finding


def _latency(survey: Survey, spells: dict[ToolKey, Spell]) -> Iterator[tuple[ToolKey, Finding]]:
    if not spells:
        return
    wanted = {key: _columns(spell) for key, spell in spells.items()}
    source, params = calls_of(survey.session, survey.scope, wanted)
    quantile = partial(survey.session.dialect.quantile, "duration_seconds")
    sql = f"""
        SELECT service, tool, started_at >= spell_start AS is_after,
            {quantile(0.5)}, {quantile(0.95)}
        FROM {source} AND {_COMPARABLE} AND started_at < spell_end
        GROUP BY service, tool, is_after"""
    figures = {(row[:2], bool(row[2])): row[3:] for row in survey.session.query(sql, params)}
    slower = {
        key: wanted[key] | {"slow_seconds": figures[key, True][1]}
        for key, spell in spells.items()
        if _is_slower(spell, figures[key, False], figures[key, True])
    }
    is_slow = f"{_DURING} AND {_COMPARABLE} AND duration_seconds >= {_JUST_UNDER} * slow_seconds"
    latest = survey.latest(slower, is_slow)
    ended = _sped_up(survey, {key: spells[key] for key in slower}, figures)
    for key in slower:
        spell = spells[key]._replace(end=ended.get(key, spells[key].end))
        duration = partial(bounded_duration, is_inferred=spell.is_inferred)
        (old_p50, old_p95), (new_p50, new_p95) = figures[key, False], figures[key, True]
        finding = Finding(
            kind="regression",
            # An upper bound also grows when a person takes longer to approve.
            severity="medium" if spell.end is None and not spell.is_inferred else "low",
            service=key[0],
            tool=key[1],
            summary=f"It slowed down {_period(spell)}: the median went from {duration(old_p50)} "
            f"to {duration(new_p50)}, and the P95 from {duration(old_p95)} to {duration(new_p95)}.",
            evidence={
                "measure": "latency",
                **_evidence(spell),
                "p50_seconds_before": old_p50,
                "p50_seconds_after": new_p50,
                "p95_seconds_before": old_p95,
                "p95_seconds_after": new_p95,
            },
            advice="No new release or definition was recorded then. Check the service behind it at "
            "that time, and whether the slow calls ask for more than earlier ones did.",
            examples=example_ids(latest[key]),
            ongoing=spell.end is None,
        )
        yield key, finding


def _sped_up(
    survey: Survey,
    spells: dict[ToolKey, Spell],
    figures: dict[tuple[ToolKey, bool], tuple[float, ...]],
) -> dict[ToolKey, datetime]:
    """Return the ends that are too recent for buckets to show."""
    rates, wanted = {}, {}
    for key, spell in spells.items():
        if spell.end is None:
            (old_p50, old_p95), (new_p50, new_p95) = figures[key, False], figures[key, True]
            # Half of the spell's calls were over its median, and a twentieth over its P95.
            if new_p50 >= MEDIAN_FACTOR * old_p50:
                rates[key], limit = Rates(0.5, 0.05 if new_p50 > old_p95 else 0.25), new_p50
            else:
                rates[key], limit = Rates(0.05, 0.025), new_p95
            wanted[key] = _columns(spell) | {"slow_seconds": _JUST_UNDER * limit}
    among = f"{_COMPARABLE} AND started_at >= spell_start"
    return recoveries(survey, rates, among, "duration_seconds >= slow_seconds", wanted)


def _is_slower(spell: Spell, old: tuple[float, ...], new: tuple[float, ...]) -> bool:
    factors: list[float] = [MEDIAN_FACTOR]
    if min(spell.before.calls, spell.during.calls) >= MIN_CALLS_FOR_P95:
        factors.append(P95_FACTOR)
    margin = 1 if spell.end is None else PAST_SPELL_FACTOR
    return any(
        after >= max(before * factor * margin, before + MIN_SLOWDOWN_SECONDS)
        for before, after, factor in zip(old, new, factors, strict=False)
    )


def _with_changes(finding: Finding, spell: Spell, changed: list[Change]) -> Finding:
    near = [change for change in changed if spell.near[0] <= change.at <= spell.near[1]]
    near.sort(key=lambda change: abs(change.at - spell.start))
    release = next((change for change in near if change.kind == "release"), None)
    definition = next((change for change in near if change.kind == "definition"), None)
    summary, advice = finding.summary, finding.advice
    if release is not None and release.is_rollback:
        summary += f" Release {release.before} was rolled back to {release.after} at that point."
        advice = f"Check what {release.before} changed that {release.after} cannot work with."
    elif release is not None:
        summary += f" Release {release.after} replaced {release.before} at that point."
        advice = f"Compare release {release.after} with {release.before} for this tool"
        advice += ", or roll it back." if spell.end is None else "."
    if definition is not None:
        summary += " The tool's description or schema changed at that point."
        advice = "Compare the tool's description and schema with the previous ones"
        advice += ", or restore those." if spell.end is None else "."
    if spell.end is not None:
        slack = spell.near[1] - spell.start
        cures = (c for c in changed if c.kind == "release" and c.at > spell.start and c != release)
        if cure := next((c for c in cures if abs(c.at - spell.end) <= slack), None):
            how = "the rollback to" if cure.is_rollback else "release"
            summary += f" It ended with {how} {cure.after}."
    evidence = {
        **finding.evidence,
        "release": release and release.after,
        "previous_release": release and release.before,
        "definition_changed": definition is not None,
    }
    return msgspec.structs.replace(finding, summary=summary, advice=advice, evidence=evidence)
