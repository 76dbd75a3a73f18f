"""Runs every detector, and lists each cause once."""

from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import product

import msgspec

from tooltrace import _config
from tooltrace._analysis.detectors import (
    failing,
    loops,
    mistakes,
    outputs,
    regression,
    repeats,
    retries,
    same_output,
    stuck,
)
from tooltrace._analysis.detectors.survey import Survey
from tooltrace._analysis.finding import KINDS, SEVERITIES, Finding, Kind
from tooltrace._analysis.health import ToolHealth, measure
from tooltrace._analysis.identity import key_of, mute_reason
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.wording import objective, percent
from tooltrace._errors import InputError
from tooltrace._store import Session

LARGE_OUTPUT_CHARS = 10_000
# One finding accounts for another when it explains at least this share of the other's calls.
EXPLAINED_SHARE = 2 / 3

# Each of these can raise a high finding, or one that covers a high one.
_URGENT = (regression, failing, same_output, stuck, mistakes, repeats)
_DETECTORS = (*_URGENT, loops, retries, outputs)


def findings(
    session: Session,
    scope: Scope,
    *,
    rows: list[ToolHealth] | None = None,
    now: datetime | None = None,
    large_output_chars: int = LARGE_OUTPUT_CHARS,
    only_urgent: bool = False,
    is_repeated: bool = False,
) -> list[Finding]:
    """Return what is wrong in the scope: the most severe first, and what is muted last.

    Pass what `measure` gives for the scope as `rows` if you have it, which saves reading the calls
    again. With `now`, the answer is as it would have been at that time. `only_urgent` may leave
    out findings that are not high. `is_repeated` asks for more proof, as one who looks often must.
    """
    if not isinstance(large_output_chars, int) or not 0 < large_output_chars < 2**53:
        raise InputError(
            f"the size of a large output must be a positive number of characters, "
            f"not {large_output_chars!r}"
        )
    scope, now = scope.as_of(now), now or datetime.now(UTC)
    if rows is None or scope.tool is not None:
        rows = measure(session, scope.replace(tool=None), compare=False)
    survey = Survey(session, scope, rows, large_output_chars, now, is_repeated)
    by_tool = defaultdict(list)
    for detector in _URGENT if only_urgent else _DETECTORS:
        for finding in detector.find(survey):
            by_tool[finding.service, finding.tool].append(finding)
    file, today = _config.load_file(), now.astimezone().date()
    listed = [
        msgspec.structs.replace(finding, muted=mute_reason(finding, file, today))
        for tool, own in by_tool.items()
        for finding in _with_keys(_one_per_cause(own), survey.tools.get(tool))
    ]
    rank = {(row.service, row.tool): place for place, row in enumerate(rows)}
    return sorted(
        listed,
        key=lambda finding: (
            finding.muted is not None,
            SEVERITIES.index(finding.severity),
            not finding.ongoing,
            rank.get((finding.service, finding.tool), -1),
            KINDS.index(finding.kind),
        ),
    )


def _with_keys(found: list[Finding], row: ToolHealth | None) -> list[Finding]:
    """A missed objective keeps one key, whichever finding tells of it."""
    taken = {finding.kind for finding in found}
    keyed = []
    for finding in found:
        kind = _objective_told_of(finding, row) if row else None
        is_free = kind is not None and kind not in taken
        keyed.append(
            msgspec.structs.replace(finding, key=key_of(finding, kind if is_free else None))
        )
        taken.add(kind or finding.kind)
    return keyed


def _objective_told_of(finding: Finding, row: ToolHealth) -> Kind | None:
    """A step has that key from the start, before it has pulled the average down."""
    if finding.kind != "regression":
        return "failing" if "failing" in finding.covers else None
    if finding.evidence["measure"] == "errors":
        return "failing" if 1 - finding.evidence["failure_rate_before"] >= row.objective else None
    return None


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


def _one_per_cause(found: list[Finding]) -> list[Finding]:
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
                kept[cause_at] = msgspec.structs.replace(
                    cause,
                    summary=cause.summary + _shortfall(symptom),
                    severity=min(cause.severity, symptom.severity, key=SEVERITIES.index),
                    covers=(*cause.covers, symptom.kind, *symptom.covers),
                )
    return list(kept.values())
