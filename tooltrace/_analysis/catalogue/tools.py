"""Builds the catalogue: how often each tool was offered and chosen, and what that cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec

from tooltrace._analysis.catalogue import detours
from tooltrace._analysis.catalogue.detail import DefinitionDetail, read_detail
from tooltrace._analysis.catalogue.offers import (
    DefinitionText,
    Offers,
    known_sum,
    latest_texts,
    offers_in,
    turns_by_service,
)
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql
from tooltrace._analysis.stats import ratio
from tooltrace._model.record import Risk
from tooltrace._rules.checks.definition import CheckedTool
from tooltrace._rules.checks.problems import DefinitionProblem, find_problems
from tooltrace._store import Session

_NO_OFFERS = Offers([])
# The checks compare every two tools, so they take only this many at a time.
_CHECK_BATCH = 500


class ToolUse(msgspec.Struct, frozen=True, kw_only=True):
    """One tool's row in the catalogue. A figure is None where the source does not say."""

    service: str
    tool: str
    mcp_server: str | None
    # In how many turns it was offered, and in how many of those the model only got its name.
    offered: int | None
    deferred: int | None
    calls: int
    # The size of one copy of the latest definition.
    definition_tokens: int | None
    definition_chars: int | None
    # The tokens of its definition in all turns, and their share of the service's.
    total_definition_tokens: int | None
    token_share: float | None
    detours: int | None
    # The tool at which most of its detours ended.
    confused_with: str | None
    versions: int | None
    # It changes so often that not every version is stored.
    is_volatile: bool
    # The codes of what `check` finds in the latest definition.
    warnings: tuple[str, ...] | None
    # The tokens of all its results.
    output_tokens: int | None


class ConfusedPair(msgspec.Struct, frozen=True, kw_only=True):
    """The detours that began at one tool and ended at another."""

    service: str
    tool: str
    other_tool: str
    detours: int
    conversations: int


class CatalogueTotal(msgspec.Struct, frozen=True, kw_only=True):
    """The tools of a service together, or those of one MCP server in it."""

    service: str
    mcp_server: str | None
    tools: int
    # Those that were offered or listed, and not called. None if no offer was recorded.
    unused_tools: int | None
    # The service's turns.
    turns: int | None
    calls: int
    # What the definitions took of an average turn.
    tokens_per_turn: int | None
    chars_per_turn: int | None
    # One copy of each latest definition.
    definition_tokens: int | None
    total_definition_tokens: int | None
    token_share: float | None


class Catalogue(msgspec.Struct, frozen=True, kw_only=True):
    """All that `tooltrace tools` shows."""

    # Within each service, the most tokens first.
    tools: list[ToolUse]
    services: list[CatalogueTotal]
    mcp_servers: list[CatalogueTotal]
    # If the scope names a tool, there is one of these for each service that has it.
    details: list[DefinitionDetail]
    # The commonest first.
    confused: list[ConfusedPair]
    # Detours were only counted since then, if the period has too many calls to search.
    detours_since: datetime | None


class _CallTotals(NamedTuple):
    """A tool's calls added up, with what they declare about the tool."""

    calls: int = 0
    mcp_server: str | None = None
    risk: Risk | None = None
    is_idempotent: bool = False
    output_tokens: int | None = None


def catalogue(session: Session, scope: Scope) -> Catalogue:
    """Return every tool that was offered or called in the scope, and the totals."""
    called, turns = _read_call_totals(session, scope), turns_by_service(session, scope)
    offers = offers_in(session, scope)
    # An old listing says nothing about a service that has not run in the period.
    active = {service for service, _ in called} | {
        key[0]
        for key, own in offers.items()
        if scope.since is None or any(use.last_at >= scope.since for use in own.uses)
    }
    offers = {key: own for key, own in offers.items() if key[0] in active}
    [search] = detours.search(session, scope)
    ends: defaultdict[ToolKey, Counter[str]] = defaultdict(Counter)
    for detour in search.detours:
        ends[detour.service, detour.tool][detour.other_tool] += 1
    texts = latest_texts(session, offers)
    servers = {key: own.mcp_server for key, own in called.items()}
    servers |= {key: server for key, own in offers.items() if (server := own.mcp_server)}
    problems = _check_definitions(texts, called, servers)
    spent: Counter[str] = Counter()
    for (service, _), own in offers.items():
        spent[service] += own.total() or 0

    def tool_row(key: ToolKey) -> ToolUse:
        """Return one tool's row, from its offers, calls and detours."""
        own = offers.get(key, _NO_OFFERS)
        latest, offered, total = own.latest, own.turns(), own.total()
        return ToolUse(
            service=key[0],
            tool=key[1],
            mcp_server=servers.get(key),
            offered=offered,
            deferred=offered and sum(use.turns for use in own.in_turns if use.is_deferred),
            calls=called.get(key, _CallTotals()).calls,
            definition_tokens=latest.tokens if latest else None,
            definition_chars=latest.chars if latest else None,
            total_definition_tokens=total,
            token_share=ratio(total, spent[key[0]]),
            detours=ends[key].total() if search.calls[key] or key not in called else None,
            confused_with=min(ends[key], key=lambda end: (-ends[key][end], end), default=None),
            versions=len({use.schema_hash or use.definition for use in own.sized_uses}) or None,
            is_volatile=any(use.is_volatile for use in own.uses),
            warnings=tuple(dict.fromkeys(p.code for p in problems[key])) if key in texts else None,
            output_tokens=called.get(key, _CallTotals()).output_tokens,
        )

    rows = sorted(map(tool_row, {*called, *offers}), key=_costliest_first)

    def group_total(members: list[ToolUse], server: str | None) -> CatalogueTotal:
        """Add up the rows of one service, or of one MCP server in it."""
        service = members[0].service
        tokens = known_sum(member.total_definition_tokens for member in members)
        chars = known_sum(
            offers.get((service, member.tool), _NO_OFFERS).total("chars") for member in members
        )
        count = turns[service].total if service in turns else None
        has_offers = any((service, member.tool) in offers for member in members)
        return CatalogueTotal(
            service=service,
            mcp_server=server,
            tools=len(members),
            unused_tools=sum(not member.calls for member in members) if has_offers else None,
            turns=count,
            calls=sum(member.calls for member in members),
            tokens_per_turn=round(tokens / count) if count and tokens is not None else None,
            chars_per_turn=round(chars / count) if count and chars is not None else None,
            definition_tokens=known_sum(member.definition_tokens for member in members),
            total_definition_tokens=tokens,
            token_share=ratio(tokens, spent[service]),
        )

    chosen = [row for row in rows if scope.tool in (None, row.tool)]
    by_service = _group_by(rows, "service")
    calls = {key: own.calls for key, own in called.items()}
    return Catalogue(
        tools=chosen,
        services=[group_total(members, None) for members in by_service.values()],
        mcp_servers=[
            group_total(members, server)
            for own in by_service.values()
            for server, members in _group_by(own, "mcp_server").items()
        ],
        details=[
            read_detail(
                session, key, offers.get(key, _NO_OFFERS), texts, calls, ends, problems[key]
            )
            for key in [(row.service, row.tool) for row in chosen if scope.tool]
        ],
        confused=_confused_pairs(d for d in search.detours if scope.tool in (None, *d[1:3])),
        detours_since=search.since,
    )


def _confused_pairs(found: Iterable[detours.Detour]) -> list[ConfusedPair]:
    """Group detours by their two tools, the commonest pair first."""
    pairs = defaultdict(list)
    for detour in found:
        pairs[detour.service, detour.tool, detour.other_tool].append(detour.conversation)
    return [
        ConfusedPair(
            service=service,
            tool=tool,
            other_tool=other,
            detours=len(own),
            conversations=len(set(own)),
        )
        for (service, tool, other), own in sorted(pairs.items(), key=lambda p: (-len(p[1]), p[0]))
    ]


def _read_call_totals(session: Session, scope: Scope) -> dict[ToolKey, _CallTotals]:
    """Return each tool's call totals, with the server and risk that most of its calls name."""
    where, params = scope_sql(session, scope.replace(tool=None))
    sql = f"""
        SELECT service, tool, count(*), mcp_server, risk, count(idempotent), sum(output_tokens)
        FROM calls
        WHERE {where} AND outcome <> 'unknown_tool' GROUP BY service, tool, mcp_server, risk
        ORDER BY count(*) DESC, mcp_server, risk"""
    called: dict[ToolKey, _CallTotals] = {}
    for service, tool, calls, server, risk, idempotent, tokens in session.query(sql, params):
        so_far = called.get((service, tool), _CallTotals())
        called[service, tool] = _CallTotals(
            so_far.calls + calls,
            so_far.mcp_server or server,
            so_far.risk or risk,
            so_far.is_idempotent or idempotent > 0,
            known_sum([so_far.output_tokens, tokens]),
        )
    return called


def _check_definitions(
    texts: dict[ToolKey, DefinitionText],
    called: dict[ToolKey, _CallTotals],
    servers: dict[ToolKey, str | None],
) -> defaultdict[ToolKey, list[DefinitionProblem]]:
    """Return what `check` finds in each service's latest definitions."""
    by_service = defaultdict(list)
    for key, text in sorted(texts.items()):
        bare = CheckedTool(key[1], text.description or "", {"properties": {}})
        seen = called.get(key, _CallTotals())
        is_mcp = bool(servers.get(key))
        # An MCP tool's annotations are recorded with its calls, so without calls they are unknown.
        may_be_idempotent = seen.is_idempotent or (is_mcp and not seen.calls)
        definition = bare._replace(risk=seen.risk, is_mcp=is_mcp, is_idempotent=may_be_idempotent)
        # A recorded schema may be anything, and one that cannot be checked is left out.
        with suppress(msgspec.DecodeError, RecursionError, TypeError):
            schema = msgspec.json.decode(text.schema or "{}", type=dict[str, object])
            list(find_problems([whole := definition._replace(schema=bare.schema | schema)]))
            definition = whole
        by_service[key[0]].append(definition)
    problems = defaultdict(list)
    for service, definitions in by_service.items():
        groups = (
            definitions[at : at + _CHECK_BATCH] for at in range(0, len(definitions), _CHECK_BATCH)
        )
        for problem in chain.from_iterable(map(find_problems, groups)):
            if problem.tool:
                problems[service, problem.tool].append(problem)
    return problems


def _group_by(rows: Iterable[ToolUse], field: str) -> dict[str, list[ToolUse]]:
    """Group the rows by a field's value, and leave out those that have none."""
    groups = defaultdict(list)
    for row in rows:
        if (value := getattr(row, field)) is not None:
            groups[value].append(row)
    return groups


def _costliest_first(row: ToolUse) -> tuple[str, int, int, int, str]:
    """Return a row's sort key: by service, and then the most definition tokens first."""
    sizes = (-(row.total_definition_tokens or 0), -(row.definition_tokens or 0))
    return row.service, *sizes, -row.calls, row.tool
