"""Adds to a finding the argument that sets a tool's failures apart from its successes."""

from datetime import datetime

import msgspec

from tooltrace._analysis.arguments import Contrast, failing_contrasts
from tooltrace._analysis.detectors.context import DetectorContext
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.wording import percent

# Arguments are parsed here and not by the store, so fewer are read than on the Tool page.
_SAMPLE_CALLS = 500
# The failures must have the trait this much more often than the successes.
_MIN_GAP = 0.5
_MAX_VALUES = 3
_MAX_VALUE_CHARS = 60


def with_failing_argument(context: DetectorContext, finding: Finding) -> Finding:
    """Return the finding with that argument in its summary and evidence, if there is one.

    Only `failing` findings and regressions in errors are searched.
    """
    is_step = finding.kind == "regression" and finding.evidence["measure"] == "errors"
    if not (is_step or finding.kind == "failing"):
        return finding
    scope = context.scope.replace(service=finding.service, tool=finding.tool)
    if is_step:
        start, end = (finding.evidence[name] for name in ("started_at", "ended_at"))
        until = datetime.fromisoformat(end) if end else scope.until
        scope = scope.replace(since=datetime.fromisoformat(start), until=until)
    elif finding.ongoing:
        # Only as far back as it takes to find that many of the rarer outcome.
        rate = finding.evidence["success_rate"]
        calls = round(_SAMPLE_CALLS / max(min(rate, 1 - rate), 0.001))
        scope = scope.replace(since=context.start_of_latest((finding.service, finding.tool), calls))
    found = _clearest_traits(failing_contrasts(context.session, scope, _SAMPLE_CALLS))
    if not found:
        return finding
    values = " or ".join(
        each.value if len(each.value) <= _MAX_VALUE_CHARS else f"{each.value[:_MAX_VALUE_CHARS]}…"
        for each in found
    )
    argument = f"{found[0].field} {found[0].relation} {values}"
    share, other_share = _shares(found)
    return msgspec.structs.replace(
        finding,
        summary=f"{finding.summary} What sets the failures apart is {argument}: "
        f"{percent(share)} of them, against {percent(other_share)} of the successes.",
        evidence={**finding.evidence, "argument": argument},
    )


def _clearest_traits(contrasts: list[Contrast]) -> list[Contrast]:
    """Return one trait, or a few values of one field that do together what none does alone."""
    by_field: dict[str, list[Contrast]] = {}
    for contrast in contrasts:
        by_field.setdefault(contrast.field, []).append(contrast)
    best = max((own[:_MAX_VALUES] for own in by_field.values()), key=_gap, default=[])
    return best if _gap(best) >= _MIN_GAP else []


def _shares(traits: list[Contrast]) -> tuple[float, float]:
    """Return the share of the failures, and of the successes, that have one of these traits."""
    return (
        sum(trait.hits for trait in traits) / traits[0].calls,
        sum(trait.other_hits for trait in traits) / traits[0].other_calls,
    )


def _gap(traits: list[Contrast]) -> float:
    """Return how much commoner these traits are among the failures than among the successes."""
    share, other_share = _shares(traits) if traits else (0, 0)
    return share - other_share
