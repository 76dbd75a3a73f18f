"""Finds names that the model keeps calling though it has no such tool: invented, or removed."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from difflib import SequenceMatcher
from typing import NamedTuple

from tooltrace._analysis.changes import HISTORY
from tooltrace._analysis.detectors.context import (
    MIN_CALLS,
    DetectorContext,
    wanted_calls_sql,
    wanted_tools,
)
from tooltrace._analysis.detectors.recovery import has_stopped
from tooltrace._analysis.evidence import UnknownTool
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import CONVERSATION, scope_sql
from tooltrace._analysis.stats import binomial_p_value
from tooltrace._analysis.wording import moment, quoted
from tooltrace._model.record import UNKNOWN_TOOL

# An invented name is a habit once it is this share of the service's calls.
INVENTED_SHARE = 0.001
MAX_NAMES = 5
# It is urgent when it touches this share of the service's conversations.
URGENT_SHARE = 0.1
# Below this similarity, the nearest real name is unlikely to be what the model meant.
MIN_SIMILARITY = 0.6


class _UnknownName(NamedTuple):
    """The calls to one name that does not exist. `release` is that of the first."""

    service: str
    name: str
    calls: int
    conversations: int
    first_at: datetime
    last_at: datetime
    release: str | None
    last_id: str
    first_id: str


class _Removal(NamedTuple):
    """When a removed tool last worked, and the release that removed it, if one did."""

    last_worked_at: datetime
    release: str | None


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield an `unknown_tool` finding for each name that was removed, or is often invented."""
    if not any(row.tool == UNKNOWN_TOOL and row.calls >= MIN_CALLS for row in context.rows):
        return
    where, params = scope_sql(context.session, context.scope.replace(tool=None))
    dialect = context.session.dialect
    sql = f"""
        SELECT service, tool, count(*) AS total, count(DISTINCT {CONVERSATION}), min(started_at),
            max(started_at), {dialect.arg_min("release", "started_at")},
            {dialect.arg_max("id", "started_at")}, {dialect.arg_min("id", "started_at")}
        FROM calls WHERE {where} AND outcome = 'unknown_tool'
        GROUP BY service, tool HAVING count(*) >= {MIN_CALLS} ORDER BY total DESC, service, tool"""
    names = [_UnknownName(*row) for row in context.session.query(sql, params)]
    removals = _removals(context, names)
    service_calls: Counter[str] = Counter()
    for row in context.rows:
        service_calls[row.service] += row.calls
    listed: Counter[str] = Counter()
    for name in sorted(names, key=lambda name: name[:2] not in removals):
        share = name.calls / service_calls[name.service]
        removal = removals.get((name.service, name.name))
        if (removal is None and share < INVENTED_SHARE) or listed[name.service] >= MAX_NAMES:
            continue
        listed[name.service] += 1
        if context.scope.tool in (None, UNKNOWN_TOOL, name.name):
            yield _finding(context, name, removal)


def _removals(context: DetectorContext, names: list[_UnknownName]) -> dict[ToolKey, _Removal]:
    """Return the names that were real tools until a release, or a moment, took them away."""
    if not names:
        return {}
    session, by_key = context.session, {(name.service, name.name): name for name in names}
    since = min(name.first_at for name in names) - HISTORY
    source, params = wanted_calls_sql(
        session, context.scope.replace(since=since, where=()), wanted_tools(by_key)
    )
    last_worked = session.dialect.arg_max("started_at", "started_at", "outcome <> 'unknown_tool'")
    sql = f"""
        SELECT service, tool, release, {last_worked}, min(started_at) AS first_at
        FROM {source} AND tool IN $names GROUP BY service, tool, release ORDER BY first_at"""
    # For each release that called the name, oldest first, when such a call last reached a tool.
    worked: dict[ToolKey, dict[str | None, datetime | None]] = {key: {} for key in by_key}
    params["names"] = {name.name for name in names}
    for service, tool, release, last_at, _ in session.query(sql, params):
        worked[service, tool][release] = last_at
    removals = {}
    for key, releases in worked.items():
        name, times = by_key[key], [at for at in releases.values() if at]
        # A tool that goes on working beside these calls is only missing from one agent.
        own = releases.get(name.release)
        if not times or (own is not None and own > name.first_at):
            continue
        order = list(releases)
        after = order[max(place for place, each in enumerate(order) if releases[each]) + 1 :]
        if own is not None or after:
            removals[key] = _Removal(max(times), after[0] if after and own is None else None)
    return removals


def _finding(context: DetectorContext, name: _UnknownName, removal: _Removal | None) -> Finding:
    """Return the `unknown_tool` finding for a name, with the nearest real name if that helps."""
    real = [row.tool for row in context.real_tools if row.service == name.service]
    real = [tool for tool in real if removal is None or tool != name.name]
    similarity, nearest = max(
        ((_name_similarity(name.name, tool), tool) for tool in real), default=(0, None)
    )
    called = quoted(name.name)
    summary = f"The model called {called} {name.calls:,} times, and had no such tool."
    advice = f"Remove any mention of {called} from the prompt, or add that tool."
    if removal is not None:
        summary += f" It last worked at {moment(removal.last_worked_at)}"
        summary += f", and release {removal.release} took it away." if removal.release else "."
        undo = f"roll back release {removal.release}" if removal.release else "restore the tool"
        advice = f"Remove {called} from the prompt and the other tools' descriptions, or {undo}."
    elif nearest == name.name:
        advice = "Some agent is told of this tool but not given it. Add it to that agent's tools."
    elif similarity >= MIN_SIMILARITY:
        advice = (
            f"Look for {called} in the prompt and descriptions. If it is not there, "
            f"rename {nearest} to it, or add it as an alias."
        )
    if nearest not in (None, name.name) and (removal is None or similarity >= MIN_SIMILARITY):
        summary += f" The nearest real name is {nearest}."
    return Finding(
        kind="unknown_tool",
        severity="high" if removal is not None or _is_widespread(context, name) else "medium",
        service=name.service,
        tool=UNKNOWN_TOOL,
        summary=summary,
        evidence=UnknownTool(
            calls=name.calls,
            name=name.name,
            nearest=nearest,
            used_to_exist=removal is not None,
            release=removal.release if removal else None,
        ),
        advice=advice,
        examples=tuple(dict.fromkeys((name.last_id, name.first_id))),
        ongoing=not has_stopped(context, name.service, name.first_at, name.last_at, name.calls),
        conversations=name.conversations or None,
    )


def _is_widespread(context: DetectorContext, name: _UnknownName) -> bool:
    """Say whether the name touches enough of all conversations, or of those since it began."""
    if name.conversations < MIN_CALLS:
        return False
    where, params = scope_sql(
        context.session, context.recent_scope.replace(service=name.service, tool=None)
    )
    counted = f"count(DISTINCT {CONVERSATION})"
    sql = f"""
        SELECT {counted} FILTER (WHERE outcome = 'unknown_tool' AND tool = $name), {counted},
            {counted} FILTER (WHERE started_at >= $first)
        FROM calls WHERE {where}"""
    params |= {"name": name.name, "first": name.first_at}
    [(touched, every, later)] = context.session.query(sql, params)
    # Counting from its first call favours the name, so that share needs proof.
    return touched >= max(MIN_CALLS, URGENT_SHARE * every) or context.is_significant(
        binomial_p_value(touched - 1, later - 1, URGENT_SHARE), is_repeated=True
    )


def _name_similarity(one: str, other: str) -> float:
    """Return how alike two names are, from 0 to 1, or 2 if they are equal.

    Their words are also compared in sorted order, so that `order_get` is like `getOrder`.
    """
    words = [re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", name) for name in (one, other)]
    in_order = ["".join(sorted(map(str.lower, each))) for each in words]
    ratios = (SequenceMatcher(None, a, b).ratio() for a, b in ((one, other), in_order))
    return max(ratios) + (one == other)
