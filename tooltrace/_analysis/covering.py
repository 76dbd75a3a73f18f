"""Lists each cause once: a finding that another explains is left out, and named in `covers`."""

from collections.abc import Callable
from itertools import product

import msgspec

from tooltrace._analysis.detectors import failing, regression, segments, slow
from tooltrace._analysis.finding import SEVERITIES, Finding, Kind
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.identity import key_of
from tooltrace._analysis.wording import objective, percent

# One finding accounts for another when it explains at least this share of the other's calls.
EXPLAINED_SHARE = 2 / 3


def _share_of_failures(cause: Finding, symptom: Finding) -> float:
    return float(cause.evidence["failures"] / symptom.evidence["failures"])


def _share_since_step(step: Finding, symptom: Finding) -> float:
    """A step explains a low success rate only if the tool met its objective before."""
    if step.evidence["measure"] != "errors":
        return 0
    return float(1 - step.evidence["failure_rate_before"] >= symptom.evidence["objective"])


# A cause, a symptom that it may explain, and how much of the symptom it explains.
_EXPLANATIONS: tuple[tuple[Kind, Kind, Callable[[Finding, Finding], float]], ...] = (
    ("regression", "failing", _share_since_step),
    ("bad_argument", "failing", _share_of_failures),
    ("bad_argument", "below_peers", _share_of_failures),
    (
        "below_peers",
        "failing",
        lambda peers, rate: peers.evidence["model_mistakes"] / rate.evidence["failures"],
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
)


def _shortfall(symptom: Finding) -> str:
    """Return the one thing a dropped finding says that the finding in its place does not."""
    if symptom.kind != "failing":
        return ""
    rate, target = symptom.evidence["success_rate"], symptom.evidence["objective"]
    return f" Overall success is {percent(rate)}, under the objective of {objective(target)}."


def _would_hide(cause: Finding, symptom: Finding) -> bool:
    """What is over must not hide what is urgent. A step knows best when its symptom ended."""
    is_urgent = symptom.ongoing and symptom.severity == "high"
    return is_urgent and not cause.ongoing and cause.kind != "regression"


def one_per_cause(found: list[Finding]) -> list[Finding]:
    """Drop each of a tool's findings that another explains. That one takes on its severity."""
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
                kept[cause_at] = _covering(cause, symptom)
    return list(kept.values())


def _covering(cause: Finding, symptom: Finding) -> Finding:
    return msgspec.structs.replace(
        cause,
        summary=cause.summary + _shortfall(symptom),
        severity=min(cause.severity, symptom.severity, key=SEVERITIES.index),
        covers=(*cause.covers, symptom.kind, *symptom.covers),
    )


def add_segments(split: segments.Split, by_tool: dict[ToolKey, list[Finding]]) -> None:
    """A segment takes the place of each finding that its tool's other calls do not give."""
    kinds = {finding.kind for key in split.found for finding in by_tool[key]}
    detectors = {"regression": regression, "failing": failing, "slow": slow}
    remaining = {
        key_of(finding)
        for kind in detectors.keys() & kinds
        for finding in detectors[kind].find(split.rest)
    }
    for key, found in split.found.items():
        for segment in found:
            for symptom in list(by_tool[key]):
                if (
                    symptom.kind in detectors
                    and _measure_of(symptom) == _measure_of(segment)
                    and key_of(symptom) not in remaining
                    and not _would_hide(segment, symptom)
                ):
                    by_tool[key].remove(symptom)
                    segment = _covering(segment, symptom)
            by_tool[key].append(segment)


def _measure_of(finding: Finding) -> str:
    return str(finding.evidence.get("measure", "latency" if finding.kind == "slow" else "errors"))
