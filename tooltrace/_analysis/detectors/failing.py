"""Finds tools that fail more than their objective allows, or more than their peers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from tooltrace._analysis.coding_agents import is_coding_agent
from tooltrace._analysis.detectors.causes import (
    Cause,
    commonest_cause,
    sample_failures,
)
from tooltrace._analysis.detectors.context import (
    MIN_CALLS,
    ConversationSpread,
    DetectorContext,
    example_ids,
    wanted_tools,
)
from tooltrace._analysis.detectors.recovery import Rates, recovery_times
from tooltrace._analysis.evidence import BelowPeers, Failing
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import (
    MAX_EXPECTED_SHARE,
    ToolHealth,
    ToolKey,
    are_too_many_expected,
    failures,
    judged_calls,
)
from tooltrace._analysis.sql import EXPECTED, FAILED, JUDGED, MODEL_MISTAKE
from tooltrace._analysis.stats import fisher_p_value
from tooltrace._analysis.wording import objective, percent, plural
from tooltrace._model.record import Outcome

# A tool is clearly under its peers when it fails this much more often, by both measures.
PEER_GAP = 0.05
PEER_FACTOR = 2
MANY_CONVERSATIONS = 5
MAX_OTHER_TOOLS = 20

_IS_COUNTED_FAILURE = f"({FAILED} AND (counts_all OR NOT {EXPECTED}))"


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield the `failing` and `below_peers` findings."""
    yield from _failing_findings(context)
    yield from _below_peers_findings(context)


def is_failing(context: DetectorContext, row: ToolHealth) -> bool:
    """Say whether the failures that count against a tool are significantly over its objective."""
    return context.is_significantly_over(
        _counted_failures(context, row), judged_calls(row), 1 - row.objective
    )


def _counted_failures(context: DetectorContext, row: ToolHealth) -> int:
    """Return the failures that count against a tool.

    Expected errors count only if they are very many, or if the user set the tool's objective.
    """
    expected, trials = row.expected_errors, judged_calls(row)
    # A watcher tests so often that it would sooner or later see a share just under the limit cross
    # it. So for a watcher the share must be significantly over the limit.
    is_over = are_too_many_expected(expected, trials) and (
        not context.is_repeated
        or context.is_significantly_over(expected, trials, MAX_EXPECTED_SHARE)
    )
    do_count = expected and (is_over or context.has_own_objective(row))
    return failures(row) - (0 if do_count else expected)


def _failing_findings(context: DetectorContext) -> Iterator[Finding]:
    """Yield a `failing` finding for each tool that misses its objective."""
    failing = {
        (row.service, row.tool): row for row in context.real_tools if is_failing(context, row)
    }
    if failing.keys().isdisjoint(context.tools):
        return
    counts = {key: _counted_failures(context, row) for key, row in failing.items()}
    wanted = {key: {"counts_all": counts[key] == failures(row)} for key, row in failing.items()}
    latest = sample_failures(context, wanted, _IS_COUNTED_FAILURE)
    causes = {key: commonest_cause(latest[key]) for key in failing}
    by_error = defaultdict(list)
    for (service, tool), cause in causes.items():
        by_error[service, *cause[:3]].append(tool)
    wanted = {key: own for key, own in wanted.items() if key in context.tools}
    rates = {
        key: Rates(counts[key] / judged_calls(failing[key]), 1 - failing[key].objective)
        for key in wanted
    }
    over = recovery_times(context, rates, JUDGED, _IS_COUNTED_FAILURE, wanted)
    spreads = context.conversation_spread(wanted, _IS_COUNTED_FAILURE)
    local = _tools_failing_in_one_conversation(context, spreads)
    for key in wanted:
        row, cause = failing[key], causes[key]
        alike = by_error[row.service, *cause[:3]] if cause.message else [row.tool]
        shares = {
            "by the model's mistake": row.model_mistakes,
            "with an expected error": row.expected_errors,
        }
        breakdown = "".join(f", {count:,} {how}" for how, count in shares.items() if count)
        # A coding agent mends its own mistakes within a turn or two.
        is_mild = key in local or (
            is_coding_agent(row.service) and not spreads[key].are_mostly_faults
        )
        yield Finding(
            kind="failing",
            severity="medium" if is_mild else "high",
            service=row.service,
            tool=row.tool,
            summary=f"{failures(row):,} of {judged_calls(row):,} calls failed{breakdown}: "
            f"success is {percent(row.success_rate)}, "
            f"against an objective of {objective(row.objective)}. "
            f"{cause.sentence()}{same_error_sentence(row, alike)}",
            evidence=failing_evidence(row, cause, alike),
            advice=cause.advice(),
            examples=cause.examples,
            ongoing=key not in over,
            conversations=spreads[key].conversations,
        )


def _tools_failing_in_one_conversation(
    context: DetectorContext, spreads: Mapping[ToolKey, ConversationSpread]
) -> set[ToolKey]:
    """Return the tools whose failures are one conversation's mistakes, among many conversations."""
    candidates = [
        key
        for key, spread in spreads.items()
        if not spread.are_mostly_faults and spread.effective_calls < 2
    ]
    used = context.conversation_spread(wanted_tools(candidates), JUDGED)
    return {key for key in candidates if (used[key].conversations or 0) >= MANY_CONVERSATIONS}


def _other_tools(row: ToolHealth, alike: list[str]) -> list[str]:
    """Return the tools in `alike` other than the row's own, up to `MAX_OTHER_TOOLS`."""
    return [tool for tool in alike[: MAX_OTHER_TOOLS + 1] if tool != row.tool][:MAX_OTHER_TOOLS]


def same_error_sentence(row: ToolHealth, alike: list[str]) -> str:
    """Return a sentence that names the other tools with the same error, or "" if there are none."""
    if not (others := _other_tools(row, alike)):
        return ""
    more = f" and {plural(len(alike) - 2, 'other tool')}" if others[1:] else ""
    return f" The same error is failing {others[0]}{more}, so one fix may do for all."


def failing_evidence(row: ToolHealth, cause: Cause, alike: list[str]) -> Failing:
    """Return the evidence of a `failing` finding. `alike` has the tools with the same error."""
    return Failing(
        calls=judged_calls(row),
        failures=failures(row),
        tool_faults=row.tool_faults,
        model_mistakes=row.model_mistakes,
        expected_errors=row.expected_errors,
        success_rate=row.outcomes[Outcome.OK] / judged_calls(row),
        objective=row.objective,
        **cause.evidence(),
        tools_with_same_error=_other_tools(row, alike),
        argument=None,
    )


def _below_peers_findings(context: DetectorContext) -> Iterator[Finding]:
    """Yield a finding for each tool that the model's mistakes put below its category."""
    laggards = {}
    for key, row in context.tools.items():
        if row.category is None or row.model_mistakes < max(
            MIN_CALLS, failures(row) - row.model_mistakes + 1
        ):
            continue
        peers = [
            peer
            for peer in context.real_tools
            if (peer.service, peer.category) == (row.service, row.category)
            and peer.tool != row.tool
            and judged_calls(peer)
        ]
        if peers and _is_clearly_under(context, row, peers):
            laggards[key] = peers
    latest = context.latest_samples(wanted_tools(laggards), MODEL_MISTAKE)
    rates = {
        key: Rates(
            context.tools[key].model_mistakes / judged_calls(context.tools[key]),
            sum(map(failures, peers)) / sum(map(judged_calls, peers)),
        )
        for key, peers in laggards.items()
    }
    over = recovery_times(context, rates, JUDGED, MODEL_MISTAKE)
    spreads = context.conversation_spread(wanted_tools(laggards), MODEL_MISTAKE)
    for key, peers in laggards.items():
        row, peer_rate = context.tools[key], 1 - rates[key].usual
        best = min(
            peers, key=lambda peer: ((failures(peer) + 1) / (judged_calls(peer) + 2), peer.tool)
        )
        yield Finding(
            kind="below_peers",
            severity="medium",
            service=row.service,
            tool=row.tool,
            summary=f"Success is {percent(row.success_rate)} of {judged_calls(row):,} calls, "
            f"against {percent(peer_rate)} for {plural(len(peers), f'other {row.category} tool')}. "
            f"{row.model_mistakes:,} of its {failures(row):,} failures are the model's mistakes.",
            evidence=BelowPeers(
                calls=judged_calls(row),
                failures=failures(row),
                model_mistakes=row.model_mistakes,
                success_rate=row.success_rate,
                category=row.category,
                peers=sorted(peer.tool for peer in peers),
                peer_success_rate=peer_rate,
            ),
            advice="Its description or parameters are the likely cause. Rewrite them after the "
            f"pattern of {best.tool}, which the model calls correctly.",
            examples=example_ids(latest[key]),
            conversations=spreads[key].conversations,
            ongoing=key not in over,
        )


def _is_clearly_under(context: DetectorContext, row: ToolHealth, peers: list[ToolHealth]) -> bool:
    """Say whether a tool fails much more often than its peers, by Fisher's exact test."""
    peer_failures, peer_calls = sum(map(failures, peers)), sum(map(judged_calls, peers))
    peer_rate = peer_failures / peer_calls
    if failures(row) / judged_calls(row) < max(peer_rate + PEER_GAP, peer_rate * PEER_FACTOR):
        return False
    return context.is_significant(
        fisher_p_value(failures(row), judged_calls(row), peer_failures, peer_calls)
    )
