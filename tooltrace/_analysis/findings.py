"""Runs every detector, and gives each finding its key and its place in the list."""

from collections import defaultdict
from datetime import UTC, datetime
from itertools import chain

import msgspec

from tooltrace._analysis.coding_agents import adapt_to_coding_agents
from tooltrace._analysis.covering import (
    add_burst,
    add_drifts,
    add_segments,
    explains,
    merge_by_cause,
    met_objective_before,
    remaining_keys,
)
from tooltrace._analysis.detectors import (
    bursts,
    choices,
    failing,
    loops,
    mistakes,
    outputs,
    regression,
    repeats,
    retries,
    same_output,
    segments,
    silence,
    slow,
    stuck,
    unknown_tools,
)
from tooltrace._analysis.detectors.context import DetectorContext
from tooltrace._analysis.detectors.failing_arguments import with_failing_argument
from tooltrace._analysis.finding import ALL_TOOLS, KINDS, SEVERITIES, Finding, Kind
from tooltrace._analysis.health import ToolHealth, ToolKey, measure
from tooltrace._analysis.identity import key_of, mute_reason
from tooltrace._analysis.scope import SEGMENT_FIELDS, Scope
from tooltrace._analysis.tense import finding_in_past_tense
from tooltrace._analysis.wording import plural
from tooltrace._errors import InputError
from tooltrace._store import Session

LARGE_OUTPUT_CHARS = 10_000
# Comparing arguments takes several queries for a tool, so it is done for only the first findings.
MAX_ARGUMENT_SEARCHES = 10

# Each of these can raise a high finding, or one that covers a high one.
_URGENT = (silence, regression, failing, same_output, stuck, mistakes, unknown_tools, repeats)
_DETECTORS = (*_URGENT, slow, loops, retries, outputs, choices)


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
    again. With `now`, the answer is as it would have been at that time. `only_urgent` may leave out
    findings that are not high. `is_repeated` makes the tests stricter, for a caller such as `watch`
    that runs them again and again.
    """
    if not isinstance(large_output_chars, int) or not 0 < large_output_chars < 2**53:
        raise InputError(
            f"the size of a large output must be a positive number of characters, "
            f"not {large_output_chars!r}"
        )
    scope, now = scope.as_of(now), now or datetime.now(UTC)
    if rows is None or scope.tool is not None:
        rows = measure(session, scope.replace(tool=None), compare=False)
    context = DetectorContext(session, scope, rows, large_output_chars, now, is_repeated)
    by_tool: defaultdict[ToolKey, list[Finding]] = defaultdict(list)
    for detector in _URGENT if only_urgent else _DETECTORS:
        for finding in detector.find(context):
            by_tool[finding.service, finding.tool].append(finding)
    add_drifts(context, by_tool, only_urgent=only_urgent)
    for split in segments.find_splits(context):
        add_segments(split, by_tool)
    by_tool.update({tool: merge_by_cause(own) for tool, own in by_tool.items()})
    for burst in bursts.find(context):
        add_burst(burst, by_tool[burst.service, burst.tool])
    keyed = [
        finding
        for tool, own in by_tool.items()
        for finding in _with_keys(own, context.tools.get(tool))
    ]
    rank = {(row.service, row.tool): place for place, row in enumerate(rows)}
    listed = sorted(
        _with_mutes(context, adapt_to_coding_agents(keyed, rows)),
        key=lambda finding: (
            finding.muted is not None,
            SEVERITIES.index(finding.severity),
            not finding.ongoing,
            finding.tool != ALL_TOOLS,
            -(finding.conversations or 0),
            rank.get((finding.service, finding.tool), -1),
            KINDS.index(finding.kind),
            finding.service,
        ),
    )
    listed = [
        _with_conversation_count(
            with_failing_argument(context, finding) if place < MAX_ARGUMENT_SEARCHES else finding
        )
        for place, finding in enumerate(listed)
    ]
    is_past = scope.has_ended(now)
    return [finding_in_past_tense(each) if is_past or not each.ongoing else each for each in listed]


def _with_conversation_count(finding: Finding) -> Finding:
    """Return the finding with its count of conversations in its summary."""
    if finding.conversations is None or "conversations" in finding.evidence:
        return finding
    reach = f"It touched {plural(finding.conversations, 'conversation')}."
    return msgspec.structs.replace(finding, summary=f"{finding.summary} {reach}")


def _with_mutes(context: DetectorContext, found: list[Finding]) -> list[Finding]:
    """Return the findings, with `muted` set on those that a mute in `tooltrace.toml` matches."""
    today = context.now.astimezone().date()
    reasons = [mute_reason(finding, context.file, today) for finding in found]
    # In a scope that is narrowed to a muted segment, such as a canary, the segment's failures look
    # like the whole tool's. So the segments are sought again without that filter.
    kept = tuple(pair for pair in context.scope.where if pair[0] not in SEGMENT_FIELDS)
    if found and context.file.mutes and kept != context.scope.where:
        tools = {(finding.service, finding.tool) for finding in found}
        for split in segments.find_splits(
            context.for_scope(context.scope.replace(where=kept), tools)
        ):
            for segment in chain.from_iterable(split.found.values()):
                key = segment.service, segment.tool
                if reason := mute_reason(_with_keys([segment], None)[0], context.file, today):
                    rest = context.without_segment(
                        segment.evidence["field"], segment.evidence["value"], [key]
                    )
                    remaining = remaining_keys(rest, found)
                    for place, each in enumerate(found):
                        if (each.service, each.tool) == key and explains(segment, each, remaining):
                            reasons[place] = reasons[place] or reason
    return [
        msgspec.structs.replace(finding, muted=reason)
        for finding, reason in zip(found, reasons, strict=True)
    ]


def _with_keys(found: list[Finding], row: ToolHealth | None) -> list[Finding]:
    """Return one tool's findings with their keys.

    The first finding that explains a missed objective takes the key of `failing`, unless the tool
    has that finding too. So a problem keeps its key when another kind comes to report it.
    """
    taken = {finding.kind for finding in found}
    keyed = []
    for finding in found:
        kind = _objective_kind(finding, row) if row else None
        is_free = kind is not None and kind not in taken
        keyed.append(
            msgspec.structs.replace(finding, key=key_of(finding, kind if is_free else None))
        )
        taken.add(kind or finding.kind)
    return keyed


def _objective_kind(finding: Finding, row: ToolHealth) -> Kind | None:
    """Return "failing" if the finding stands for a missed objective, and else None.

    A step in errors does so from its start, before it has pulled the average down.
    """
    if finding.kind == "segment":
        return None  # It is mostly found long before it has pulled the average down.
    if finding.kind != "regression":
        return "failing" if "failing" in finding.covers else None
    if finding.evidence["measure"] == "errors":
        return "failing" if met_objective_before(finding, row.objective) else None
    return None
