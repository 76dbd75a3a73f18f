"""Tools that fail more than their objective allows, or more than others like them."""

from collections.abc import Iterator

from tooltrace._analysis.confidence import chance_of_gap
from tooltrace._analysis.detectors.causes import ENOUGH_FAILURES, SAMPLED_FAILURES, commonest_cause
from tooltrace._analysis.detectors.survey import MIN_CALLS, Survey, each_of, example_ids
from tooltrace._analysis.detectors.tails import Rates, recoveries
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolHealth, failures, judged
from tooltrace._analysis.sql import FAILED, JUDGED, MODEL_MISTAKE
from tooltrace._analysis.wording import counted, objective, percent

# A tool is clearly under its peers when it fails this much more often, by both measures.
PEER_GAP = 0.05
PEER_FACTOR = 2


def find(survey: Survey) -> Iterator[Finding]:
    yield from _failing(survey)
    yield from _below_peers(survey)


def _failing(survey: Survey) -> Iterator[Finding]:
    failing = {
        (row.service, row.tool): row
        for row in survey.real_tools
        if survey.is_credibly_over(failures(row), judged(row), 1 - row.objective)
    }
    if failing.keys().isdisjoint(survey.tools):
        return
    latest = survey.latest(each_of(failing), FAILED, count=SAMPLED_FAILURES, enough=ENOUGH_FAILURES)
    causes = {key: commonest_cause(latest[key]) for key in failing}
    rates = {
        key: Rates(failures(row) / judged(row), 1 - row.objective) for key, row in failing.items()
    }
    over = recoveries(survey, rates, JUDGED, FAILED)
    for key, row in failing.items():
        if key not in survey.tools:
            continue
        cause = causes[key]
        alike = [
            tool
            for (service, tool), other in causes.items()
            if service == row.service and tool != row.tool and cause.is_same_as(other)
        ]
        shared = ""
        if alike:
            more = f" and {counted(len(alike) - 1, 'other tool')}" if alike[1:] else ""
            shared = f" The same error is failing {alike[0]}{more}, so one fix may do for all."
        blame = f", {row.model_mistakes:,} by the model's mistake" if row.model_mistakes else ""
        yield Finding(
            kind="failing",
            severity="high",
            service=row.service,
            tool=row.tool,
            summary=f"{failures(row):,} of {judged(row):,} calls failed{blame}: success is "
            f"{percent(row.success_rate)}, against an objective of {objective(row.objective)}. "
            f"{cause.sentence()}{shared}",
            evidence={
                "calls": judged(row),
                "failures": failures(row),
                "tool_faults": row.tool_faults,
                "model_mistakes": row.model_mistakes,
                "success_rate": row.success_rate,
                "objective": row.objective,
                **cause.evidence(),
                "tools_with_same_error": alike,
            },
            advice=cause.advice(),
            examples=cause.examples,
            ongoing=key not in over,
        )


def _below_peers(survey: Survey) -> Iterator[Finding]:
    laggards = {}
    for key, row in survey.tools.items():
        if row.category is None or row.model_mistakes < max(MIN_CALLS, row.tool_faults + 1):
            continue
        peers = [
            peer
            for peer in survey.real_tools
            if (peer.service, peer.category) == (row.service, row.category)
            and peer.tool != row.tool
            and judged(peer)
        ]
        if peers and _is_clearly_under(survey, row, peers):
            laggards[key] = peers
    latest = survey.latest(each_of(laggards), MODEL_MISTAKE)
    rates = {
        key: Rates(
            survey.tools[key].model_mistakes / judged(survey.tools[key]),
            sum(map(failures, peers)) / sum(map(judged, peers)),
        )
        for key, peers in laggards.items()
    }
    over = recoveries(survey, rates, JUDGED, MODEL_MISTAKE)
    for key, peers in laggards.items():
        row, peer_rate = survey.tools[key], 1 - rates[key].usual
        best = min(peers, key=lambda peer: ((failures(peer) + 1) / (judged(peer) + 2), peer.tool))
        yield Finding(
            kind="below_peers",
            severity="medium",
            service=row.service,
            tool=row.tool,
            summary=f"Success is {percent(row.success_rate)} of {judged(row):,} calls, against "
            f"{percent(peer_rate)} for {counted(len(peers), f'other {row.category} tool')}. "
            f"{row.model_mistakes:,} of its {failures(row):,} failures are the model's mistakes.",
            evidence={
                "calls": judged(row),
                "failures": failures(row),
                "model_mistakes": row.model_mistakes,
                "success_rate": row.success_rate,
                "category": row.category,
                "peers": sorted(peer.tool for peer in peers),
                "peer_success_rate": peer_rate,
            },
            advice="Its description or parameters are the likely cause. Rewrite them after the "
            f"pattern of {best.tool}, which the model calls correctly.",
            examples=example_ids(latest[key]),
            ongoing=key not in over,
        )


def _is_clearly_under(survey: Survey, row: ToolHealth, peers: list[ToolHealth]) -> bool:
    peer_failures, peer_calls = sum(map(failures, peers)), sum(map(judged, peers))
    peer_rate = peer_failures / peer_calls
    if failures(row) / judged(row) < max(peer_rate + PEER_GAP, peer_rate * PEER_FACTOR):
        return False
    return survey.is_credible(chance_of_gap(failures(row), judged(row), peer_failures, peer_calls))
