"""Finds retries that almost never help, whether they are automatic or the model's."""

from collections.abc import Iterator

from tooltrace._analysis.detectors.causes import (
    commonest_cause,
    sample_failures,
)
from tooltrace._analysis.detectors.context import DetectorContext, wanted_tools
from tooltrace._analysis.detectors.recovery import Rates, recovery_times
from tooltrace._analysis.evidence import WastedRetries
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey, failures, judged_calls
from tooltrace._analysis.sql import FAILED, JUDGED, scope_sql

MIN_RETRIED_CALLS = 8
# Retries are wasted when at most this share succeed, and significantly fewer than half do.
MAX_HELPED_SHARE = 0.1
USEFUL_SHARE = 0.5

_KINDS = {"automatic": "attempts > 1", "model": "retry_of IS NOT NULL"}
_SUMMARIES = {
    "automatic": "Automatic retries rescued {helped:,} of {calls:,} calls, and took {extra:,} "
    "extra attempts.",
    "model": "The model called again after a failure {calls:,} times, and {helped:,} succeeded.",
}
_ADVICE = {
    "automatic": "Stop retrying on this error, so that the call fails at once. Keep retries for "
    "errors that pass.",
    "model": "Make the error say what to change, or that trying again will not help.",
}


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield a `wasted_retries` finding for each tool whose retries seldom succeed."""
    candidates = {
        key
        for key, row in context.tools.items()
        if min(round(row.retry_rate * row.calls), failures(row) + 1) >= MIN_RETRIED_CALLS
    }
    if not candidates:
        return
    where, params = scope_sql(context.session, context.scope)
    wasted: dict[ToolKey, tuple[str, int, int, int]] = {}
    figures = ", ".join(
        f"count(*) FILTER (WHERE {is_retried} AND {ended})"
        for is_retried in _KINDS.values()
        for ended in ("true", "outcome = 'ok'")
    )
    sql = f"""
        SELECT service, tool, sum(attempts - 1), {figures} FROM calls
        WHERE {where} AND ({" OR ".join(_KINDS.values())}) AND {JUDGED} GROUP BY service, tool"""
    for service, tool, extra, *counts in context.session.query(sql, params):
        for kind, calls, helped in zip(_KINDS, counts[::2], counts[1::2], strict=True):
            if (service, tool) in candidates and _are_wasted(context, calls, helped):
                # If both kinds are wasted, the automatic ones are the ones in the user's hands.
                wasted.setdefault((service, tool), (kind, calls, helped, extra))
    for kind, is_retried in _KINDS.items():
        tools = [key for key in wasted if wasted[key][0] == kind]
        latest = sample_failures(context, wanted_tools(tools), f"{is_retried} AND {FAILED}")
        rates = {
            key: Rates((wasted[key][1] - wasted[key][2]) / judged_calls(context.tools[key]), 0)
            for key in tools
        }
        over = recovery_times(context, rates, JUDGED, f"{is_retried} AND {FAILED}")
        spreads = context.conversation_spread(wanted_tools(tools), f"{is_retried} AND {FAILED}")
        for key in tools:
            _, calls, helped, extra = wasted[key]
            cause = commonest_cause(latest[key])
            summary = _SUMMARIES[kind].format(calls=calls, helped=helped, extra=extra)
            yield Finding(
                kind="wasted_retries",
                severity="medium",
                service=key[0],
                tool=key[1],
                summary=f"{summary} {cause.sentence()}",
                evidence=WastedRetries(
                    retries=kind,
                    retried_calls=calls,
                    helped_calls=helped,
                    **cause.evidence(),
                ),
                advice=_ADVICE[kind],
                examples=cause.examples,
                ongoing=key not in over,
                conversations=spreads[key].conversations,
            )


def _are_wasted(context: DetectorContext, calls: int, helped: int) -> bool:
    """Say whether so few of these retried calls succeeded that retrying does not pay."""
    return (
        calls >= MIN_RETRIED_CALLS
        and helped <= MAX_HELPED_SHARE * calls
        and context.is_significantly_over(calls - helped, calls, 1 - USEFUL_SHARE)
    )
