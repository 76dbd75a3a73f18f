"""Lists recent conversations, and lays out one conversation's calls as a timeline."""

from collections import defaultdict
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

import msgspec

from tooltrace._analysis.calls import CallFilter, calls, extent, narrow_to_latest, running_calls
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import CONVERSATION, UNEXPECTED, scope_sql
from tooltrace._model.record import FAILURES, CallRecord
from tooltrace._store import RunningCall, Session

MAX_STEPS = 5_000
# The list of conversations is made from this many of the latest calls.
RECENT_CALLS = 20_000
_MAX_LISTED = 100
_TICK = timedelta(microseconds=1)


class TimelineStep(NamedTuple):
    """One call in a timeline, with its place and its links to earlier calls."""

    number: int
    call: CallRecord
    depth: int
    # The time since the conversation's first call started.
    offset_seconds: float
    # The numbers of the failed call that this one retries, and of the first identical call.
    retries: int | None
    repeats: int | None
    has_same_result: bool


class Timeline(msgspec.Struct, frozen=True, kw_only=True):
    steps: list[TimelineStep]
    # This counts every call, so it exceeds the steps once a conversation is past `MAX_STEPS`.
    calls: int
    # The failures that were not expected, and those that were.
    failures: int
    expected_errors: int
    seconds: float
    services: list[str]
    running: list[RunningCall]


class ConversationSummary(NamedTuple):
    id: str
    services: list[str]
    calls: int
    failures: int
    tools: int
    first_at: datetime
    last_at: datetime


def timeline(session: Session, conversation: str) -> Timeline:
    """Return a conversation's calls of any age and service, each nested call under its parent."""
    scope, matching = Scope(), CallFilter(conversation=conversation)
    found = extent(session, scope, matching)
    records = []
    if found.last_at is not None:
        during = scope.replace(since=found.first_at, until=found.last_at + _TICK)
        records = calls(session, during, matching, limit=MAX_STEPS)
    running = running_calls(session, scope, matching)
    # A running call is a step too, or its finished children would have no parent.
    every = sorted([*records, *(call.started for call in running)], key=attrgetter("started_at"))
    steps = _build_steps(every)
    return Timeline(
        steps=steps,
        calls=found.calls + len(running),
        failures=sum(record.outcome in FAILURES and not record.expected for record in records),
        expected_errors=sum(bool(record.expected) for record in records),
        seconds=max((s.offset_seconds + (s.call.duration_seconds or 0) for s in steps), default=0),
        services=sorted({record.service for record in every}),
        running=running,
    )


def find_timeline(session: Session, typed: str) -> Timeline:
    """Return the timeline for an id as typed, or else for the id without spaces around it."""
    found = timeline(session, typed)
    return found if found.calls or typed == typed.strip() else timeline(session, typed.strip())


def recent_conversations(session: Session, scope: Scope) -> list[ConversationSummary]:
    """Return the conversations with the latest calls, and their figures over the scope's period.

    The figures count every service, as a conversation's own page does.
    """
    where, params = scope_sql(session, narrow_to_latest(session, scope, RECENT_CALLS))
    sql = f"""
        SELECT {CONVERSATION} AS conversation FROM calls
        WHERE {where} AND {CONVERSATION} IS NOT NULL
        ORDER BY started_at DESC LIMIT {RECENT_CALLS}"""
    ids = list(dict.fromkeys(found for (found,) in session.query(sql, params)))[:_MAX_LISTED]
    if not ids:
        return []
    where, params = scope_sql(session, scope.replace(service=None))
    sql = f"""
        SELECT {CONVERSATION} AS conversation, service, count(*),
            count(*) FILTER (WHERE {UNEXPECTED}), count(DISTINCT tool),
            min(started_at), max(started_at) AS last_at
        FROM calls WHERE {where} AND {CONVERSATION} IN $ids
        GROUP BY conversation, service ORDER BY last_at DESC, conversation"""
    parts = defaultdict(list)
    for conversation, service, *figures in session.query(sql, params | {"ids": ids}):
        parts[conversation].append(ConversationSummary(conversation, [service], *figures))
    return list(map(_merge_summaries, parts.values()))


def _merge_summaries(parts: list[ConversationSummary]) -> ConversationSummary:
    """Add up one conversation's summaries, of which there is one for each service."""
    return ConversationSummary(
        id=parts[0].id,
        services=sorted(service for part in parts for service in part.services),
        calls=sum(part.calls for part in parts),
        failures=sum(part.failures for part in parts),
        tools=sum(part.tools for part in parts),
        first_at=min(part.first_at for part in parts),
        last_at=max(part.last_at for part in parts),
    )


def _build_steps(records: list[CallRecord]) -> list[TimelineStep]:
    """Number the calls in tree order, and mark the retries and repeats."""
    ordered = _in_tree_order(records)
    numbers = {record.id: number for number, (record, _) in enumerate(ordered, 1)}
    firsts: dict[tuple[str, str, str], CallRecord] = {}
    steps = []
    for record, depth in ordered:
        first = record
        if record.arguments_hash is not None:
            first = firsts.setdefault((record.service, record.tool, record.arguments_hash), record)
        is_repeat = first is not record
        steps.append(
            TimelineStep(
                number=numbers[record.id],
                call=record,
                depth=depth,
                offset_seconds=(record.started_at - records[0].started_at).total_seconds(),
                retries=numbers.get(record.retry_of or ""),
                repeats=numbers[first.id] if is_repeat else None,
                has_same_result=is_repeat
                and record.output_hash is not None
                and record.output_hash == first.output_hash,
            )
        )
    return steps


def _in_tree_order(records: list[CallRecord]) -> list[tuple[CallRecord, int]]:
    """Return each call with its depth, ordered so that its children follow it."""
    ids = {record.id for record in records}
    children: defaultdict[str | None, list[CallRecord]] = defaultdict(list)
    for record in records:
        children[record.parent_id if record.parent_id in ids else None].append(record)
    placed: dict[str, tuple[CallRecord, int]] = {}
    # Imported calls can be each other's parents and so have no root. After the roots, try them all.
    waiting = [(record, 0) for record in reversed(children[None] + records)]
    while waiting:
        record, depth = waiting.pop()
        if record.id not in placed:
            placed[record.id] = record, depth
            waiting += [(child, depth + 1) for child in reversed(children[record.id])]
    return list(placed.values())
