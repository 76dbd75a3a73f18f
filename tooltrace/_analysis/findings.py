"""Runs every detector, and gives each finding its key and its place in the list."""

from collections import defaultdict
from datetime import UTC, datetime

import msgspec

from tooltrace import _config
from tooltrace._analysis.covering import add_segments, one_per_cause
from tooltrace._analysis.detectors import (
    failing,
    loops,
    mistakes,
    outputs,
    regression,
    repeats,
    retries,
    same_output,
    segments,
    slow,
    stuck,
)
from tooltrace._analysis.detectors.culprits import with_culprit
from tooltrace._analysis.detectors.survey import Survey
from tooltrace._analysis.finding import KINDS, SEVERITIES, Finding, Kind
from tooltrace._analysis.health import ToolHealth, ToolKey, measure
from tooltrace._analysis.identity import key_of, mute_reason
from tooltrace._analysis.scope import Scope
from tooltrace._errors import InputError
from tooltrace._store import Session

LARGE_OUTPUT_CHARS = 10_000

# Each of these can raise a high finding, or one that covers a high one.
_URGENT = (regression, failing, same_output, stuck, mistakes, repeats)
_DETECTORS = (*_URGENT, slow, loops, retries, outputs)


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
    by_tool: defaultdict[ToolKey, list[Finding]] = defaultdict(list)
    for detector in _URGENT if only_urgent else _DETECTORS:
        for finding in detector.find(survey):
            by_tool[finding.service, finding.tool].append(finding)
    for split in segments.split(survey):
        add_segments(split, by_tool)
    file, today = _config.load_file(), now.astimezone().date()
    listed = [
        msgspec.structs.replace(
            with_culprit(survey, finding), muted=mute_reason(finding, file, today)
        )
        for tool, own in by_tool.items()
        for finding in _with_keys(one_per_cause(own), survey.tools.get(tool))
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
    if finding.kind == "segment":
        return None  # It is mostly found long before it has pulled the average down.
    if finding.kind != "regression":
        return "failing" if "failing" in finding.covers else None
    if finding.evidence["measure"] == "errors":
        return "failing" if 1 - finding.evidence["failure_rate_before"] >= row.objective else None
    return None
