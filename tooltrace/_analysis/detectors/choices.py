"""Finds tools that the model never chooses or confuses, and definitions that cost too much."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from tooltrace._analysis import evidence
from tooltrace._analysis.catalogue import detours
from tooltrace._analysis.catalogue.detail import similarity
from tooltrace._analysis.catalogue.detours import Detour
from tooltrace._analysis.catalogue.offers import (
    Offers,
    ServiceTurns,
    known_sum,
    latest_texts,
    offers_in,
    turns_by_service,
)
from tooltrace._analysis.detectors.context import MAX_EXAMPLES, DetectorContext
from tooltrace._analysis.detectors.recovery import calls_before_and_after
from tooltrace._analysis.finding import ALL_TOOLS, Finding
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import scope_sql
from tooltrace._analysis.wording import about_tokens, percent, plural

# A tool is unused once the model has passed over its definition in this many turns.
MIN_UNUSED_TURNS = 50
_NAMES_SHOWN = 8
# A model ends its work with one of these, so an imported request has no result for it.
_FINAL_ANSWERS = re.compile(r"(?i)finish|final_(answer|result|output)\w*|json_tool_call")
# A tool that was not offered in the last part of its service's time has been taken out.
_RECENT_SHARE = 0.25
# Two tools are confused from this many detours, if those are this share of the first one's calls.
MIN_DETOURS, DETOUR_SHARE = 5, 0.1
# The confusion has ended once the calls since the last detour would have had this many detours at
# the earlier rate.
_MISSED_DETOURS = 5
# A definition is large from this size, this share of a turn's, and this many times the median.
LARGE_TOKENS, LARGE_SHARE, LARGE_FACTOR = 500, 0.2, 3
MIN_LARGE_TURNS = 10


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield the `unused_tool`, `large_definition` and `confused_tools` findings."""
    session, scope = context.session, context.scope
    # Where a service has no calls at all, its calls may just not be recorded.
    services = {row.service for row in context.rows}
    turns = {
        name: own for name, own in turns_by_service(session, scope).items() if name in services
    }
    offers = offers_in(session, scope) if turns else {}
    for service, own in turns.items():
        current = {key: o for key, o in offers.items() if key[0] == service and _is_current(o, own)}
        yield from _unused_findings(context, service, current, own)
        yield from _large_findings(context, current)
    if context.tools:
        yield from _confused_findings(context, offers, turns)


def _is_current(offers: Offers, turns: ServiceTurns) -> bool:
    """Say whether the model still gets the tool's definition."""
    since = turns.last_at - (turns.last_at - turns.first_at) * _RECENT_SHARE
    return any(
        use.last_at >= since and use.release in (None, turns.latest_release)
        for use in offers.in_turns
        if not use.is_deferred
    )


def _unused_findings(
    context: DetectorContext, service: str, offers: dict[ToolKey, Offers], turns: ServiceTurns
) -> Iterator[Finding]:
    """Yield an `unused_tool` finding for each MCP server, and one for the service's other tools."""
    called = {(row.service, row.tool) for row in context.rows}
    idle = {
        key[1]: own
        for key, own in offers.items()
        if key not in called
        and not _FINAL_ANSWERS.fullmatch(key[1])
        and context.scope.tool in (None, ALL_TOOLS, key[1])
        and (own.turns(with_deferred=False) or 0) >= MIN_UNUSED_TURNS
    }
    if not idle:
        return
    # A tool that was called before the period is rarely used, which is not the same as unused.
    where, params = scope_sql(context.session, context.scope.replace(since=None, tool=None))
    sql = f"""SELECT DISTINCT tool FROM calls
        WHERE {where} AND service = $own AND tool IN $idle AND outcome <> 'unknown_tool'"""
    rare = {
        tool for (tool,) in context.session.query(sql, params | {"own": service, "idle": [*idle]})
    }
    by_server = defaultdict(list)
    for tool in sorted(idle.keys() - rare, key=lambda tool: (-(idle[tool].total() or 0), tool)):
        by_server[idle[tool].mcp_server].append(tool)
    for server, tools in by_server.items():
        members = sum(server in (None, own.mcp_server) for own in offers.values())
        yield _unused_finding(service, server, {tool: idle[tool] for tool in tools}, members, turns)


def _unused_finding(
    service: str, server: str | None, unused: dict[str, Offers], members: int, turns: ServiceTurns
) -> Finding:
    """Return the finding for some unused tools, out of the `members` that their owner offers."""
    tools = list(unused)
    offered = max(own.turns(with_deferred=False) or 0 for own in unused.values())
    tokens = known_sum(own.total() for own in unused.values())
    per_turn = None if tokens is None else round(tokens / turns.total)
    names = ", ".join(tools[:_NAMES_SHOWN])
    names += f" and {len(tools) - _NAMES_SHOWN:,} more" if len(tools) > _NAMES_SHOWN else ""
    owner = f" of the MCP server {server}" if server else ""
    summary = (
        f"In {plural(offered, 'turn')} the model never chose {len(tools):,} of the "
        f"{plural(members, 'tool')}{owner}: {names}."
    )
    if tokens and per_turn:
        summary += f" That costs {about_tokens(per_turn)} a turn, {about_tokens(tokens)} in all."
    if server and len(tools) == members:
        advice = "Disconnect the server, or load its tools only when they are needed."
    else:
        advice = (
            "Stop offering those that nobody needs, or load them only when they are needed. Keep "
            "one that is rare but vital, and if it should have been chosen, say in its description "
            "when to use it."
        )
    return Finding(
        kind="unused_tool",
        severity="low",
        service=service,
        tool=ALL_TOOLS,
        summary=summary,
        evidence=evidence.UnusedTool(
            mcp_server=server,
            tools=tools,
            turns=offered,
            tokens_per_turn=per_turn,
            saved_tokens=tokens,
        ),
        advice=advice,
    )


def _large_findings(context: DetectorContext, offers: dict[ToolKey, Offers]) -> Iterator[Finding]:
    """Yield a `large_definition` finding for each outsized definition of one service."""
    sizes = {key: use.tokens for key, own in offers.items() if (use := own.latest) and use.tokens}
    total = sum(sizes.values())
    for key, tokens in sizes.items():
        share, turns = tokens / total, offers[key].turns(with_deferred=False) or 0
        if tokens < LARGE_TOKENS or not LARGE_SHARE <= share < 1 or turns < MIN_LARGE_TURNS:
            continue
        usual = round(median(size for other, size in sizes.items() if other != key))
        if tokens < LARGE_FACTOR * usual or context.scope.tool not in (None, key[1]):
            continue
        saved = max(0, (offers[key].total() or 0) - usual * turns)
        text = latest_texts(context.session, {key: offers[key]}).get(key)
        advice = "Shorten it to what the model needs in order to choose and call it."
        if text and len(text.description or "") >= len(text.schema or ""):
            advice = (
                "Most of it is the description. Keep what the tool does and when to use it, and "
                "move examples and rules into its results or error messages."
            )
        elif text and text.schema:
            advice = (
                "Most of it is the schema. Drop the parameters that are never used, and replace "
                "long lists of choices with a text parameter that the tool checks."
            )
        yield Finding(
            kind="large_definition",
            severity="low",
            service=key[0],
            tool=key[1],
            summary=f"Its definition is {about_tokens(tokens)}, {percent(share)} of all "
            f"{len(sizes):,} definitions, and was sent in {plural(turns, 'turn')}. At the others' "
            f"usual {usual:,} it would have cost {about_tokens(saved)} less.",
            evidence=evidence.LargeDefinition(
                definition_tokens=tokens,
                share=share,
                usual_tokens=usual,
                turns=turns,
                saved_tokens=saved,
            ),
            advice=advice,
        )


def _confused_findings(
    context: DetectorContext, offers: dict[ToolKey, Offers], turns: dict[str, ServiceTurns]
) -> Iterator[Finding]:
    """Yield a `confused_tools` finding for each pair of tools with frequent detours."""
    [search] = detours.search(context.session, context.recent_scope, least_share=DETOUR_SHARE)
    pairs: defaultdict[tuple[str, str, str], list[Detour]] = defaultdict(list)
    for detour in search.detours:
        pairs[detour.service, detour.tool, detour.other_tool].append(detour)
    for (service, tool, other), own in pairs.items():
        key, other_key = (service, tool), (service, other)
        calls = search.calls[key]
        if key not in context.tools or len(own) < max(MIN_DETOURS, DETOUR_SHARE * calls):
            continue
        pair = {each: offers[each] for each in (key, other_key) if each in offers}
        alike = similarity(latest_texts(context.session, pair), key, other_key)
        summary = (
            f"In {len(own):,} of its {plural(calls, 'call')} the model tried it in vain, and then "
            f"got its answer from {other}."
        )
        summary += f" Their names and descriptions are {alike:.0%} alike." if alike else ""
        # Each detour takes one more turn, in which every definition is sent again.
        spent = known_sum(o.total() for (owner, _), o in offers.items() if owner == service)
        per_turn = round(spent / turns[service].total) if spent else None
        tokens = known_sum([per_turn and per_turn * len(own), *(d.output_tokens for d in own)])
        summary += f" The extra turns cost {about_tokens(tokens)}." if per_turn and tokens else ""
        yield Finding(
            kind="confused_tools",
            severity="medium",
            service=service,
            tool=tool,
            summary=summary,
            evidence=evidence.ConfusedTools(
                other_tool=other,
                detours=len(own),
                calls=calls,
                similarity=alike,
                saved_tokens=tokens if per_turn else None,
            ),
            advice=f"Say in the description of {tool} what it needs, and when to use {other} "
            "instead, or make one tool of the two. Then check the change with tooltrace compare.",
            examples=tuple(detour.id for detour in reversed(own[-MAX_EXAMPLES:])),
            ongoing=_is_ongoing(context, own),
            conversations=len({detour.conversation for detour in own}),
        )


def _is_ongoing(context: DetectorContext, own: list[Detour]) -> bool:
    """Say whether too few calls have passed since the last detour to show that they stopped.

    It counts the whole service's calls, since after a fix the tool itself may have none.
    """
    scope = context.recent_scope.replace(since=own[0].started_at, service=own[0].service, tool=None)
    until_last, later = calls_before_and_after(context.session, scope, own[-1].started_at)
    # The call that gave the answer comes after the last detour too.
    return (later - 1) * (len(own) - 1) < _MISSED_DETOURS * until_last
