"""Reads which versions of which tools were offered in a scope, how often, and at what size."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql, value_sql
from tooltrace._rules.transcribed import MCP_ALIAS
from tooltrace._store import Session

# ClickHouse limits the length of a query's parameters.
_IDS_PER_QUERY = 2_000


class DefinitionUse(NamedTuple):
    """One definition in the turns, or the listings, of one service and release."""

    service: str
    tool: str
    definition: str
    mcp_server: str | None
    schema_hash: str | None
    chars: int | None
    tokens: int | None
    is_volatile: bool
    release: str | None
    is_listing: bool
    is_deferred: bool
    turns: int
    first_at: datetime
    last_at: datetime


class DefinitionText(NamedTuple):
    description: str | None
    schema: str | None


class Offers(NamedTuple):
    """The turns and listings that offered one tool, grouped by definition and release."""

    uses: list[DefinitionUse]

    @property
    def in_turns(self) -> list[DefinitionUse]:
        """The uses in requests to a model, without an MCP server's listings."""
        return [use for use in self.uses if not use.is_listing]

    @property
    def sized_uses(self) -> list[DefinitionUse]:
        """The uses whose definition has a known size, and is not only a name. The latest is last.

        A client may reword what a server lists, so listings count only if no turn has a size.
        """
        sized = [use for use in self.uses if use.tokens is not None]
        shown = [use for use in sized if not use.is_listing] or sized
        return sorted(shown, key=lambda use: (use.last_at, use.first_at, use.definition))

    @property
    def latest(self) -> DefinitionUse | None:
        """The use of the latest definition, if more than its name is known."""
        return defined[-1] if (defined := self.sized_uses) else None

    @property
    def mcp_server(self) -> str | None:
        """The MCP server that offered the tool most recently, if any did."""
        named = [(use.last_at, use.mcp_server) for use in self.uses if use.mcp_server]
        return max(named)[1] if named else None

    def turns(self, *, with_deferred: bool = True) -> int | None:
        """Return in how many turns it was offered, or None if only a server listed it."""
        uses = self.in_turns
        return sum(u.turns for u in uses if with_deferred or not u.is_deferred) if uses else None

    def total(self, measure: str = "tokens") -> int | None:
        """Return the `tokens` or `chars` that its definition took in all turns, where known."""
        sizes = [(use, getattr(use, measure)) for use in self.in_turns if not use.is_deferred]
        if self.in_turns and not sizes:
            return 0
        return known_sum(None if size is None else size * use.turns for use, size in sizes)


class ServiceTurns(NamedTuple):
    """The turns of one service."""

    total: int
    first_at: datetime
    last_at: datetime
    latest_release: str | None


def offers_in(session: Session, scope: Scope) -> dict[ToolKey, Offers]:
    """Return the offers of every tool, even if the scope names one.

    A client asks for a server's list once, so the last one before the period holds in it too.
    """
    scope = scope.replace(tool=None)
    uses = _read_uses(session, *scope_sql(session, scope))
    if scope.since is not None:
        where, params = scope_sql(session, scope.replace(since=None, until=scope.since))
        earlier = _read_uses(session, f"is_listing AND {where}", params)
        listed = {(use.service, use.mcp_server) for use in uses if use.is_listing}
        earlier_in_order = sorted(earlier, key=lambda use: use.last_at)
        last = {(use.service, use.mcp_server): use.last_at for use in earlier_in_order}
        uses += [
            use
            for use in earlier
            if (server := (use.service, use.mcp_server)) not in listed
            and use.last_at == last[server]
        ]
    by_tool = defaultdict(list)
    aliases = _servers_with_own_records(session, scope) if any(u.mcp_server for u in uses) else ()
    for use in uses:
        if use.is_listing or use.mcp_server not in aliases:
            by_tool[use.service, use.tool].append(use)
    return {key: Offers(own) for key, own in by_tool.items()}


def _servers_with_own_records(session: Session, scope: Scope) -> set[str]:
    """Return transcripts' names for the MCP servers whose calls are under their own service.

    Under the agent's service, their tools would seem to be offered and never chosen.
    """
    where, params = scope_sql(session, scope.replace(service=None))
    sql = f"""SELECT DISTINCT {value_sql(session, MCP_ALIAS, "alias")} FROM calls
        WHERE {where} AND mcp_server IS NOT NULL AND conversation_id IS NOT NULL"""
    return {alias for (alias,) in session.query(sql, params | {"alias": MCP_ALIAS}) if alias}


def turns_by_service(session: Session, scope: Scope) -> dict[str, ServiceTurns]:
    """Return each service's turns that offered tools."""
    where, params = scope_sql(session, scope.replace(tool=None))
    sql = f"""
        SELECT service, count(*), min(started_at), max(started_at),
            {session.dialect.arg_max("release", "started_at")}
        FROM turns WHERE {where} AND NOT is_listing GROUP BY service"""
    return {service: ServiceTurns(*figures) for service, *figures in session.query(sql, params)}


def read_texts(session: Session, definitions: Collection[str]) -> dict[str, DefinitionText]:
    """Return the texts of those of the definitions that have any stored."""
    ids, texts = sorted(definitions), {}
    for at in range(0, len(ids), _IDS_PER_QUERY):
        sql = "SELECT id, description, schema FROM definitions WHERE id IN $ids"
        for id, description, schema in session.query(sql, {"ids": ids[at : at + _IDS_PER_QUERY]}):
            if description is not None or schema is not None:
                texts[id] = DefinitionText(description, schema)
    return texts


def latest_texts(session: Session, offers: dict[ToolKey, Offers]) -> dict[ToolKey, DefinitionText]:
    """Return each tool's latest text. A volatile version has none, so the one before stands in."""
    latest = {
        key: use.definition
        for key, own in offers.items()
        for use in own.sized_uses
        if not use.is_volatile
    }
    texts = read_texts(session, set(latest.values()))
    return {key: texts[id] for key, id in latest.items() if id in texts}


def known_sum(numbers: Iterable[int | None]) -> int | None:
    """Add up the numbers that are known. The sum of none is unknown."""
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


def _read_uses(session: Session, where: str, params: dict[str, object]) -> list[DefinitionUse]:
    """Return the uses of each definition in the turns and listings that meet `where`."""
    # Turns are added up for each toolset first, since there are far more turns than toolsets.
    sql = f"""
        SELECT service, tool, definition, mcp_server, schema_hash, chars, tokens, is_volatile,
            release, is_listing, is_deferred, sum(times), min(first_at), max(last_at)
        FROM (
            SELECT service, release, toolset, is_listing, count(*) AS times,
                min(started_at) AS first_at, max(started_at) AS last_at
            FROM turns WHERE {where} GROUP BY service, release, toolset, is_listing
        ) AS used
        JOIN toolsets ON toolsets.id = used.toolset
        JOIN definitions ON definitions.id = toolsets.definition
        GROUP BY service, tool, definition, mcp_server, schema_hash, chars, tokens, is_volatile,
            release, is_listing, is_deferred"""
    return list(map(DefinitionUse._make, session.query(sql, params)))
