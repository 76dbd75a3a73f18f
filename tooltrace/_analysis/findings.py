"""Runs every detector, and lists each cause once."""

from collections import defaultdict
from collections.abc import Callable
from itertools import product

import msgspec

from tooltrace._analysis.detectors import (
    failing,
    loops,
    mistakes,
    outputs,
    regression,
    repeats,
    retries,
    stuck,
)
from tooltrace._analysis.detectors.survey import Survey
from tooltrace._analysis.finding import KINDS, SEVERITIES, Finding, Kind
from tooltrace._analysis.health import ToolHealth, health
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.wording import objective, percent
from tooltrace._errors import InputError
from tooltrace._store import Session

LARGE_OUTPUT_CHARS = 10_000
# One finding accounts for another when it explains at least this share of the other's calls.
EXPLAINED_SHARE = 2 / 3

_DETECTORS = (regression, failing, stuck, mistakes, loops, repeats, retries, outputs)


def findings(
    session: Session,
    scope: Scope,
    *,
    rows: list[ToolHealth] | None = None,
    large_output_chars: int = LARGE_OUTPUT_CHARS,
) -> list[Finding]:
    """Return what is wrong in the scope: the most severe first, then the worst tool's.

    Pass the scope's `health` as `rows` if you have it, which saves reading the calls again.
    """
    if not isinstance(large_output_chars, int) or not 0 < large_output_chars < 2**53:
        raise InputError(
            f"the size of a large output must be a positive number of characters, "
            f"not {large_output_chars!r}"
        )
    if rows is None or scope.tool is not None:
        rows = health(session, scope.replace(tool=None), compare=False)
    survey = Survey(session, scope, rows, large_output_chars)
    by_tool = defaultdict(list)
    for detector in _DETECTORS:
        for finding in detector.find(survey):
            by_tool[finding.service, finding.tool].append(finding)
    rank = {(row.service, row.tool): place for place, row in enumerate(rows)}
    return sorted(
        (finding for own in by_tool.values() for finding in _one_per_cause(own)),
        key=lambda finding: (
            SEVERITIES.index(finding.severity),
            rank.get((finding.service, finding.tool), -1),
            KINDS.index(finding.kind),
        ),
    )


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


def _one_per_cause(found: list[Finding]) -> list[Finding]:
    """Drop each of a tool's findings that another explains. That one takes on its severity."""
    kept = dict(enumerate(found))
    for cause_kind, symptom_kind, share_explained in _EXPLANATIONS:
        causes = [at for at, finding in kept.items() if finding.kind == cause_kind]
        symptoms = [at for at, finding in kept.items() if finding.kind == symptom_kind]
        for cause_at, symptom_at in product(causes, symptoms):
            cause, symptom = kept[cause_at], kept.get(symptom_at)
            if symptom is not None and share_explained(cause, symptom) >= EXPLAINED_SHARE:
                del kept[symptom_at]
                kept[cause_at] = msgspec.structs.replace(
                    cause,
                    summary=cause.summary + _shortfall(symptom),
                    severity=min(cause.severity, symptom.severity, key=SEVERITIES.index),
                    covers=(*cause.covers, symptom.kind, *symptom.covers),
                )
    return list(kept.values())
