"""Finds the conversations in which a tool failed, or was tried before another gave the answer."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.calls import CallFilter, filter_sql
from tooltrace._analysis.catalogue import detours
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import CONVERSATION
from tooltrace._store import Session

MAX_LISTED = 100


class AffectedConversation(NamedTuple):
    id: str
    service: str
    # How many of the conversation's calls match, and the id and start of the latest.
    calls: int
    call_id: str
    at: datetime


class AffectedConversations(NamedTuple):
    total: int
    # The latest first.
    conversations: list[AffectedConversation]
    # Where the search began, if it left out the scope's earlier calls.
    since: datetime | None = None


def conversations_with_calls(
    session: Session, scope: Scope, matching: CallFilter
) -> AffectedConversations:
    """Return the latest conversations that have a matching call, and how many have one."""
    where, params = filter_sql(session, scope, matching)
    sql = f"""
        SELECT count(*) OVER (), {CONVERSATION} AS conversation, service, count(*),
            {session.dialect.arg_max("id", "started_at")}, max(started_at) AS last_at
        FROM calls WHERE {where} AND {CONVERSATION} IS NOT NULL
        GROUP BY conversation, service ORDER BY last_at DESC, conversation LIMIT {MAX_LISTED}"""
    rows = session.query(sql, params)
    return AffectedConversations(
        rows[0][0] if rows else 0, [AffectedConversation(*row[1:]) for row in rows]
    )


def conversations_with_detours(
    session: Session, scope: Scope, other_tool: str
) -> AffectedConversations:
    """Return the conversations with a detour from the scope's tool to `other_tool`."""
    [search] = detours.search(session, scope)
    own = [d for d in search.detours if scope.tool in (None, d.tool) and d.other_tool == other_tool]
    times = Counter((detour.conversation, detour.service) for detour in own)
    latest = {(detour.conversation, detour.service): detour for detour in own}
    found = [
        AffectedConversation(*key, times[key], last.id, last.started_at)
        for key, last in latest.items()
    ]
    found.sort(key=lambda conversation: conversation.at, reverse=True)
    return AffectedConversations(len(found), found[:MAX_LISTED], search.since)
