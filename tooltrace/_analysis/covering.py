"""Merges findings that have one cause, so that each cause is listed once.

The finding that explains is the cause, and the other is its symptom. The symptom is dropped and
named in the cause's `covers`. For example, a `bad_argument` covers the `failing` that it leads to.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import product

import msgspec

from tooltrace._analysis.detectors import drift, failing, regression, segments, slow
from tooltrace._analysis.detectors.context import DetectorContext
from tooltrace._analysis.finding import SEVERITIES, Finding, Kind, is_alarm
from tooltrace._analysis.health import MAX_EXPECTED_SHARE, ToolKey
from tooltrace._analysis.identity import key_of
from tooltrace._analysis.wording import objective, percent
from tooltrace._model.record import PROCESS_DIED

# One finding accounts for another when it explains at least this share of the other's calls.
EXPLAINED_SHARE = 2 / 3
# A drift is seen day by day, so it cannot speak for a step that is younger than this.
_OLD_STEP = timedelta(days=2)
# A segment may explain the findings of these detectors.
_WHOLE_TOOL_DETECTORS = {"regression": regression, "failing": failing, "slow": slow}


def _share_of_failures(cause: Finding, symptom: Finding) -> float:
    """Return the share of the symptom's failures that the cause accounts for."""
    return float(cause.evidence["failures"] / _counted_failures(symptom))


def _counted_failures(finding: Finding) -> int:
    """Return a finding's failures, without the expected errors if those are an everyday share."""
    failed, expected = finding.evidence["failures"], finding.evidence.get("expected_errors", 0)
    is_everyday = expected <= MAX_EXPECTED_SHARE * finding.evidence["calls"] and expected < failed
    return int(failed - expected if is_everyday else failed)


def met_objective_before(step: Finding, objective: float) -> bool:
    """Say whether the tool met its objective before a `regression` in errors began."""
    allowed = MAX_EXPECTED_SHARE if step.evidence["expected"] else 1 - objective
    return bool(step.evidence["failure_rate_before"] <= allowed)


def _share_since_step(step: Finding, symptom: Finding) -> float:
    """Return 1 if a `regression` explains a low success rate, and else 0.

    It does so only if the tool met its objective before the step.
    """
    if step.evidence["measure"] != "errors":
        return 0
    return float(met_objective_before(step, symptom.evidence["objective"]))


# A cause, a symptom that it may explain, and how much of the symptom it explains.
_EXPLANATIONS: tuple[tuple[Kind, Kind, Callable[[Finding, Finding], float]], ...] = (
    ("regression", "failing", _share_since_step),
    ("bad_argument", "failing", _share_of_failures),
    ("bad_argument", "below_peers", _share_of_failures),
    (
        "below_peers",
        "failing",
        lambda peers, rate: peers.evidence["model_mistakes"] / _counted_failures(rate),
    ),
    (
        "repeated_write",
        "loop",
        lambda _, loop: 1 - loop.evidence["wasted_failures"] / loop.evidence["wasted_calls"],
    ),
    (
        "loop",
        "wasted_retries",
        lambda loop, retry: (
            (retry.evidence["retries"] == "model")
            * loop.evidence["wasted_failures"]
            / retry.evidence["retried_calls"]
        ),
    ),
    (
        "loop",
        "cacheable",
        lambda loop, cache: (
            (loop.evidence["wasted_calls"] - loop.evidence["wasted_failures"])
            / cache.evidence["repeated_calls"]
        ),
    ),
    (
        "confused_tools",
        "empty_output",
        lambda confusion, empty: confusion.evidence["detours"] / empty.evidence["empty_results"],
    ),
)


def _objective_sentence(symptom: Finding) -> str:
    """Return a sentence on the objective that a `failing` symptom missed, and else ""."""
    if symptom.kind != "failing":
        return ""
    rate, target = symptom.evidence["success_rate"], symptom.evidence["objective"]
    return f" Overall success is {percent(rate)}, under the objective of {objective(target)}."


def _would_hide(cause: Finding, symptom: Finding) -> bool:
    """Say whether a cause that has ended would hide a symptom that is urgent and ongoing.

    A `regression` may do so, since it dates the end more exactly than its symptom does.
    """
    is_urgent = symptom.ongoing and symptom.severity == "high"
    return is_urgent and not cause.ongoing and cause.kind != "regression"


def merge_by_cause(found: list[Finding]) -> list[Finding]:
    """Return one tool's findings, with each symptom merged into the finding that explains it."""
    kept = dict(enumerate(found))
    for cause_kind, symptom_kind, share_explained in _EXPLANATIONS:
        causes = [at for at, finding in kept.items() if finding.kind == cause_kind]
        symptoms = [at for at, finding in kept.items() if finding.kind == symptom_kind]
        for cause_at, symptom_at in product(causes, symptoms):
            cause, symptom = kept[cause_at], kept.get(symptom_at)
            if symptom is None or _would_hide(cause, symptom):
                continue
            if share_explained(cause, symptom) >= EXPLAINED_SHARE:
                del kept[symptom_at]
                kept[cause_at] = _merge_symptom(cause, symptom)
    return list(kept.values())


def _merge_symptom(cause: Finding, symptom: Finding) -> Finding:
    """Return the cause with the symptom in its `covers`, and the higher of their severities."""
    return msgspec.structs.replace(
        cause,
        summary=cause.summary + _objective_sentence(symptom),
        severity=min(cause.severity, symptom.severity, key=SEVERITIES.index),
        covers=(*cause.covers, symptom.kind, *symptom.covers),
    )


def add_segments(split: segments.SegmentSplit, by_tool: dict[ToolKey, list[Finding]]) -> None:
    """Add `segment` findings to `by_tool`, in place of the findings that they explain."""
    remaining = remaining_keys(split.rest, [own for key in split.found for own in by_tool[key]])
    for key, found in split.found.items():
        for segment in found:
            for symptom in list(by_tool[key]):
                if explains(segment, symptom, remaining) and not _would_hide(segment, symptom):
                    by_tool[key].remove(symptom)
                    segment = _merge_symptom(segment, symptom)
            by_tool[key].append(segment)


def remaining_keys(rest: DetectorContext, symptoms: list[Finding]) -> set[str]:
    """Return the keys of the findings like these that the calls outside a segment still give."""
    kinds = _WHOLE_TOOL_DETECTORS.keys() & {symptom.kind for symptom in symptoms}
    return {key_of(finding) for kind in kinds for finding in _WHOLE_TOOL_DETECTORS[kind].find(rest)}


def explains(segment: Finding, symptom: Finding, remaining: set[str]) -> bool:
    """Say whether a segment explains a finding, which it does if the finding goes away without it.

    `remaining` has the keys of the findings that the calls outside the segment still give.
    """
    return (
        symptom.kind in _WHOLE_TOOL_DETECTORS
        and _measure_of(symptom) == _measure_of(segment)
        and key_of(symptom) not in remaining
    )


def add_drifts(
    context: DetectorContext, by_tool: dict[ToolKey, list[Finding]], *, only_urgent: bool
) -> None:
    """Add `drift` findings to `by_tool`, in place of older regressions in the same measure.

    Over a long period a gradual rise also looks like a step. With `only_urgent`, only the tools
    with such a regression are searched, since a drift can change no other tool's status.
    """
    old_steps = {
        key: [
            finding
            for finding in own
            if finding.kind == "regression"
            and context.tools[key].last_call_at - _start_of(finding) > _OLD_STEP
        ]
        for key, own in by_tool.items()
    }
    for rise in drift.find(
        context, [k for k in old_steps if old_steps[k]] if only_urgent else None
    ):
        key = rise.service, rise.tool
        for step in old_steps.get(key, []):
            if step.ongoing and _measure_of(step) == _measure_of(rise):
                by_tool[key].remove(step)
                rise = msgspec.structs.replace(rise, covers=("regression",))
        by_tool[key].append(rise)


def _start_of(step: Finding) -> datetime:
    """Return when a `regression` began."""
    return datetime.fromisoformat(step.evidence["started_at"])


def add_burst(burst: Finding, own: list[Finding]) -> None:
    """Add a burst to its tool's findings, unless one of those already reports its error as well.

    A burst that is added replaces the tool's `failing` finding, and any about the same error.
    """
    about_errors = [each for each in own if each.kind in ("regression", "failing", "segment")]
    about_errors = [each for each in about_errors if _measure_of(each) == "errors"]
    error = burst.evidence["error_message"]
    # A tool has one `failing` finding at most, since they would share a key.
    rivals = [
        each
        for each in about_errors
        if each.kind == "failing" or each.evidence["error_message"] == error
    ]
    if not is_alarm(burst):
        is_needed = not rivals and not any(map(is_alarm, about_errors))
    else:
        is_needed = not any(is_alarm(each) or _shows_burst_ended(each, burst) for each in rivals)
    if is_needed:
        own[:] = [*(each for each in own if each not in rivals), burst]


def _shows_burst_ended(other: Finding, burst: Finding) -> bool:
    """Say whether the other finding is an outage or segment that accounts for the burst.

    The caller knows that the other finding is no alarm, so the burst need not raise one.
    """
    if burst.evidence["error_type"] == PROCESS_DIED or other.kind == "failing":
        return False
    if other.kind == "segment":
        return True
    failed = other.evidence["calls_after"] * other.evidence["failure_rate_after"]
    return bool(failed >= EXPLAINED_SHARE * burst.evidence["tool_faults"])


def _measure_of(finding: Finding) -> str:
    """Return what a finding is about: "errors" or "latency"."""
    return str(finding.evidence.get("measure", "latency" if finding.kind == "slow" else "errors"))
