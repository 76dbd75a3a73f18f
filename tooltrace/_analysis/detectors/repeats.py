"""Finds identical calls that succeed: a danger if they write, and a waste if they read."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.detectors.context import DetectorContext
from tooltrace._analysis.detectors.recovery import tools_without_recurrence
from tooltrace._analysis.evidence import Cacheable, RepeatedWrite
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.sql import CONVERSATION, IS_INFERRED, scope_sql
from tooltrace._analysis.wording import about_tokens, duration, percent, plural
from tooltrace._model.record import RISKS

# A cache is worth having if it would answer this many calls, this share of them, and save this
# long on each.
MIN_CACHEABLE_CALLS = 10
CACHEABLE_SHARE = 0.3
MIN_SAVED_SECONDS = 0.01

_WRITES = RISKS[1:]
_RAN = "outcome = 'ok' AND NOT coalesce(cache_hit, false) AND arguments_hash IS NOT NULL"


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield the `repeated_write` and `cacheable` findings."""
    yield from _repeated_write_findings(context)
    yield from _cacheable_findings(context)


def _repeated_write_findings(context: DetectorContext) -> Iterator[Finding]:
    """Yield a finding for each tool that made the same write twice in one conversation."""
    if not any(row.risk in _WRITES for row in context.tools.values()):
        return
    where, params = scope_sql(context.session, context.recent_scope)
    arg_max = context.session.dialect.arg_max
    sql = f"""
        SELECT service, tool, max(last_at), count(DISTINCT conversation), sum(times - 1),
            {arg_max("conversation", "last_at")}, {arg_max("times", "last_at")},
            {arg_max("last_id", "last_at")}, {arg_max("first_id", "last_at")}
        FROM (
            SELECT service, tool, {CONVERSATION} AS conversation, count(*) AS times,
                max(started_at) AS last_at, min(id) AS first_id, max(id) AS last_id
            FROM calls WHERE {where} AND {_RAN} AND risk IN $writes AND {CONVERSATION} IS NOT NULL
                AND NOT coalesce(idempotent, false)
            GROUP BY service, tool, conversation, arguments_hash HAVING count(*) > 1
        ) AS repeated GROUP BY service, tool"""
    found = context.session.query(sql, params | {"writes": _WRITES})
    over = tools_without_recurrence(context, {repeat[:2]: repeat[2] for repeat in found})
    for service, tool, _, conversations, extra, conversation, times, *ids in found:
        row = context.tools.get((service, tool))
        if row is None or row.risk not in _WRITES:
            continue
        yield Finding(
            kind="repeated_write",
            severity="medium" if row.risk == "write" else "high",
            service=service,
            tool=tool,
            summary=f"It has side effects ({row.risk}), and succeeded {times:,} times with the "
            f"same arguments in conversation {conversation}. In all: "
            f"{plural(extra, 'extra call')} in {plural(conversations, 'conversation')}.",
            evidence=RepeatedWrite(
                conversation_id=conversation,
                repeats=times,
                conversations=conversations,
                extra_calls=extra,
                risk=row.risk,
            ),
            advice="Check whether the effect happened twice. Make the tool idempotent, with a key "
            "made of the conversation and the arguments.",
            examples=tuple(ids),
            conversations=conversations,
            ongoing=(service, tool) not in over,
        )


class _CacheSavings(NamedTuple):
    """What a cache would have saved one tool."""

    service: str
    tool: str
    calls: int
    # The calls that a cache would have answered. The other fields are about these.
    spare: int
    seconds: float
    cost: float | None
    tokens: float | None
    last_at: datetime
    example: str


def _cacheable_findings(context: DetectorContext) -> Iterator[Finding]:
    """Yield a finding for each uncached `read` tool whose calls often repeat earlier ones."""
    uncached = {
        key
        for key, row in context.tools.items()
        if row.risk == "read" and not row.cache_hit_rate and row.calls > MIN_CACHEABLE_CALLS
    }
    if not uncached:
        return
    where, params = scope_sql(context.session, context.recent_scope)
    # Where a result ever changed, a cache would have given a wrong answer.
    sql = f"""
        SELECT service, tool, sum(times), sum(spare),
            sum(spare * seconds / times), sum(spare * charged / times),
            sum(spare * tokens / times), max(last_at) FILTER (WHERE spare > 0),
            {context.session.dialect.arg_max("last_id", "spare")}
        FROM (
            SELECT service, tool, count(*) AS times, max(id) AS last_id,
                sum(duration_seconds) FILTER (WHERE NOT {IS_INFERRED}) AS seconds,
                sum(cost) AS charged, sum(output_tokens) AS tokens, max(started_at) AS last_at,
                CASE WHEN count(output_hash) = count(*) AND min(output_hash) = max(output_hash)
                    THEN count(*) - 1 ELSE 0 END AS spare
            FROM calls WHERE {where} AND {_RAN} AND risk = 'read'
            GROUP BY service, tool, arguments_hash
        ) AS repeated GROUP BY service, tool"""
    repeats = (_CacheSavings(*row) for row in context.session.query(sql, params))
    found = {
        (each.service, each.tool): each
        for each in repeats
        if (each.service, each.tool) in uncached
        and each.spare >= max(MIN_CACHEABLE_CALLS, CACHEABLE_SHARE * each.calls)
        and (each.seconds or 0) >= MIN_SAVED_SECONDS * each.spare
    }
    over = tools_without_recurrence(context, {key: each.last_at for key, each in found.items()})
    for service, tool, calls, spare, seconds, cost, tokens, _, example in found.values():
        saving = duration(seconds) + (f" and a cost of {cost:,.4g}" if cost else "")
        repeated = f" The repeated results came to {about_tokens(round(tokens))}." if tokens else ""
        yield Finding(
            kind="cacheable",
            severity="low",
            service=service,
            tool=tool,
            summary=f"{spare:,} of {calls:,} successful calls ({percent(spare / calls)}) repeated "
            f"an earlier one and got the same result. A cache would have saved {saving}.{repeated}",
            evidence=Cacheable(
                calls=calls,
                repeated_calls=spare,
                saved_seconds=round(seconds, 6),
                saved_cost=cost and round(cost, 9),
                saved_tokens=None if tokens is None else round(tokens),
            ),
            advice="Cache it by its arguments, for example with cachetools.cached and a TTLCache "
            "under @traced, for as long as an answer stays true.",
            examples=(example,),
            ongoing=(service, tool) not in over,
        )
