"""Finds where a model tried one tool without success, and then got its answer from another.

A miss is a call that gave nothing, an expected error or `invalid_args`. A detour is a miss that is
followed, in its conversation's next turn, by a call to another tool that has one of the same
argument values and gives a result. These cases look like detours, and are not:

- A fallback. The first tool failed by its own fault, so trying it was no mistake.
- A pipeline. One tool reads and the other writes, as in "not found, so create it". Or the first is
  a check or a cache. Or the model comes back to the first, so the second only prepared for it. Or
  the second follows about as often when the first has given a result.
- A shared setting, such as `limit` or a tenant, which is in both calls whatever they are about.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import msgspec

from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import CONVERSATION, scope_sql
from tooltrace._rules.checks.words import words_in
from tooltrace._rules.masking.redactor import REDACTED
from tooltrace._store import Session

# Comparing calls with each other is costly, so only this many are searched, the latest.
SEARCHED_CALLS = 100_000
# How many of a tool's latest calls with a result show what usually follows it.
_USUAL_CALLS = 50
_MIN_USUAL_CALLS = 3
# The next turn is sought among this many calls and turns.
_LOOKAHEAD = 16
_MAX_VALUES = 100
_HAS_RESULT = "outcome = 'ok' AND NOT is_miss"
# An argument is a setting if the tool's most varied one has this many times its number of values.
_SETTING_RATIO = 4
_SETTINGS = re.compile(
    r"(?i)(limit|offset|page|per_?page|page_?size|(top_?)?[kn]|(max|num)_?\w+|timeout\w*"
    r"|sort\w*|order_?by|(output_?)?(format|mode)|lang(uage)?|locale|encoding)"
)
_READING = {
    *("browse", "describe", "fetch", "find", "get", "glob", "grep", "list", "load", "look"),
    *("lookup", "query", "read", "retrieve", "search", "show", "view"),
}
_WRITING = {
    *("add", "append", "apply", "book", "cancel", "charge", "clear", "close", "create", "delete"),
    *("edit", "insert", "lock", "log", "mark", "move", "notify", "patch", "pay", "post", "put"),
    *("refund", "register", "remove", "reset", "save", "send", "set", "store", "submit"),
    *("update", "upload", "upsert", "write"),
}
_FIRST_STEPS = {"cache", "cached", "check", "exists", "validate", "verify"}

# A result that says nothing: JSON whose values are all empty, or a sentence such as "No results".
_NOTHING = (
    r'(?is)^(?:[\s\[\]{},]|""|null|none|["\x27]\w+["\x27]\s*:\s*(?:0|false)?)*$'
    r"|^\W*(?:(?:no|0|zero)\s[^.]*\b(?:results?|match\w*|found|records?|items?|hits?)\b"
    r"|(?:no|0)\s(?:results?|match\w*|records?|items?|hits?)\b|found\s(?:no|0)\s|nothing\s"
    r"|未找到|没有找到|无结果).*$"
)
_NOTHING_CHARS = 120
RETURNED_NONE = (
    "coalesce(outcome = 'ok' AND output_chars = 0 AND coalesce(output_preview, '') = '', false)"
)


class Detour(NamedTuple):
    """A miss of `tool`, after which `other_tool` gave the answer."""

    service: str
    tool: str
    other_tool: str
    conversation: str
    # These are the id, start and result tokens of the miss.
    id: str
    started_at: datetime
    output_tokens: int | None


class DetourSearch(NamedTuple):
    """The detours in a scope, oldest first, and how much there was to find them in."""

    detours: list[Detour]
    # For each tool, the calls that have their conversation and their arguments recorded.
    calls: Counter[ToolKey]
    # Where the search began, if it left out the scope's earlier calls.
    since: datetime | None

    def count_from(self, tool: ToolKey) -> int | None:
        """Return how many detours began at the tool, or None if its calls cannot show one."""
        own = sum((detour.service, detour.tool) == tool for detour in self.detours)
        return own if self.calls[tool] else None


class _SequenceCall(NamedTuple):
    """A call with its place in a conversation. Those whose follow-ups are wanted are anchors."""

    service: str
    conversation: str
    caller: str
    place: int
    # How many of its conversation's turns have been recorded up to here.
    turn: int
    is_anchor: bool
    tool: str | None
    id: str
    started_at: datetime
    seconds: float | None
    risk: str | None
    outcome: str | None
    is_miss: bool
    arguments: str | None
    # It returned None or "", as many tools that write do.
    returned_none: bool
    output_tokens: int | None

    @property
    def has_result(self) -> bool:
        return self.outcome == "ok" and not self.is_miss


class _FollowUp(NamedTuple):
    """A call, and the calls after it."""

    call: _SequenceCall
    next_turn: list[_SequenceCall]
    later: list[_SequenceCall]


def empty_result_sql(session: Session) -> tuple[str, dict[str, object]]:
    """Return the condition that a call's result is empty or says so, and its parameters."""
    rest = session.dialect.replace_all("output_preview", "$nothing", "''")
    condition = f"""coalesce(CASE WHEN output_chars = 0 THEN true
        WHEN output_chars <= {_NOTHING_CHARS} THEN {rest} = '' END, false)"""
    return condition, {"nothing": _NOTHING}


def search(session: Session, *scopes: Scope, least_share: float = 0) -> list[DetourSearch]:
    """Return the detours of all tools in each scope.

    Pipelines are recognised from all the scopes together, so both sides of a comparison agree on
    them. To be quicker, it skips the tools whose misses are under `least_share` of their calls.
    """
    cuts = [_searched_scope(session, scope.replace(tool=None)) for scope in scopes]
    tallies = [_count_calls(session, cut) for cut in cuts]
    misses = [
        _read_follow_ups(
            session,
            cut,
            "is_miss",
            {key[1] for key in missed if missed[key] >= least_share * calls[key]},
        )
        for cut, (calls, missed) in zip(cuts, tallies, strict=True)
    ]
    tried = [follow_up for follow_ups in misses for follow_up in follow_ups]
    # Calls that gave a result are read only for the tools that seem to have detours.
    settings = _settings_of(tried)
    suspects = {str(follow_up.call.tool) for follow_up in tried if _as_detour(follow_up, settings)}
    usual = [s for cut in cuts for s in _read_follow_ups(session, cut, _HAS_RESULT, suspects)]
    settings = _settings_of(tried + usual)
    found = [
        [(s, d) for s in follow_ups if (d := _as_detour(s, settings))] for follow_ups in misses
    ]
    pairs = Counter(detour[:3] for own in found for _, detour in own)
    tries, with_result = (
        Counter((s.call.service, s.call.tool) for s in own) for own in (tried, usual)
    )
    followed = Counter(
        (call.service, call.tool, other)
        for call, next_turn, _ in usual
        for other in {
            step.tool for step in _calls_sharing(_subject_values(call, settings), next_turn)
        }
    )

    def is_real_detour(follow_up: _FollowUp, detour: Detour) -> bool:
        """Say whether a detour remains once actions and pipelines are ruled out.

        Two tools form a pipeline if the second follows the first at least half as often after a
        result as after a miss.
        """
        tool, pair = detour[:2], detour[:3]
        # A tool that never returns anything may be an action, unless it is known to read.
        if (
            follow_up.call.returned_none
            and not with_result[tool]
            and _writes(follow_up.call) is not False
        ):
            return False
        share = followed[pair] / with_result[tool] if with_result[tool] >= _MIN_USUAL_CALLS else 0
        return share < pairs[pair] / tries[tool] / 2

    return [
        DetourSearch(
            sorted((d for s, d in own if is_real_detour(s, d)), key=lambda d: (d.started_at, d.id)),
            calls,
            None if cut.since == scope.since else cut.since,
        )
        for scope, cut, (calls, _), own in zip(scopes, cuts, tallies, found, strict=True)
    ]


def _searched_scope(session: Session, scope: Scope) -> Scope:
    """Return the scope, cut to about its latest `SEARCHED_CALLS` calls."""
    where, params = scope_sql(session, scope)
    [(calls, first, last)] = session.query(
        f"SELECT count(*), min(started_at), max(started_at) FROM calls WHERE {where}", params
    )
    if calls <= SEARCHED_CALLS:
        return scope
    # Sorting is costly, so try a short period first: twice what steady traffic would need.
    for since in (last - (last - first) * min(1, 2 * SEARCHED_CALLS / calls), first):
        sql = f"""SELECT started_at FROM calls WHERE {where} AND started_at >= $reach
            ORDER BY started_at DESC LIMIT 1 OFFSET {SEARCHED_CALLS - 1}"""
        if rows := session.query(sql, params | {"reach": since}):
            return scope.replace(since=rows[0][0])
    return scope


def _miss_sql(session: Session) -> tuple[str, dict[str, object]]:
    """Return the condition that a call is a miss, and its parameters."""
    is_empty, params = empty_result_sql(session)
    is_refused = "outcome = 'invalid_args' OR coalesce(expected, false)"
    return f"({is_refused} OR (outcome = 'ok' AND {is_empty}))", params


def _count_calls(session: Session, scope: Scope) -> tuple[Counter[ToolKey], Counter[ToolKey]]:
    """Count each tool's calls that can be searched, and the misses among them."""
    where, params = scope_sql(session, scope)
    is_miss, pattern = _miss_sql(session)
    sql = f"""
        SELECT service, tool, count(*), count(*) FILTER (WHERE {is_miss}) FROM calls
        WHERE {where} AND outcome <> 'unknown_tool' AND {CONVERSATION} IS NOT NULL
            AND arguments IS NOT NULL GROUP BY service, tool"""
    rows = session.query(sql, params | pattern)
    return Counter({r[:2]: r[2] for r in rows}), Counter({r[:2]: r[3] for r in rows if r[3]})


def _read_follow_ups(
    session: Session, scope: Scope, anchor: str, tools: set[str]
) -> list[_FollowUp]:
    """Return the tools' calls that meet the condition `anchor`, each with what followed it."""
    if not tools:
        return []
    where, params = scope_sql(session, scope)
    is_miss, pattern = _miss_sql(session)
    # A subagent's turns and calls are a sequence of their own.
    caller = "coalesce(parent_id, '') || ' ' || coalesce(agent, '')"
    common = f"service, {CONVERSATION} AS conversation, {caller} AS caller"
    details = "duration_seconds, risk, outcome, is_miss, arguments, returned_none"
    order = "PARTITION BY service, conversation, caller ORDER BY started_at, is_call, id"
    sql = f"""
        WITH judged AS (
            SELECT {common}, tool, id, started_at, duration_seconds, risk, outcome,
                {is_miss} AS is_miss, arguments, output_tokens,
                {RETURNED_NONE} AS returned_none
            FROM calls WHERE {where} AND {CONVERSATION} IS NOT NULL
        ), anchors AS (
            SELECT id, conversation FROM (
                SELECT id, conversation, is_miss, row_number() OVER (
                    PARTITION BY service, tool, is_miss ORDER BY started_at DESC, id) AS recency
                FROM judged WHERE arguments IS NOT NULL AND tool IN $tools AND {anchor}
            ) AS ranked WHERE is_miss OR recency <= {_USUAL_CALLS}
        ), steps AS (
            SELECT service, conversation, caller, 1 AS is_call,
                CASE WHEN id IN (SELECT id FROM anchors) THEN 1 ELSE 0 END AS is_anchor,
                tool, id, started_at, {details}, output_tokens
            FROM judged WHERE conversation IN (SELECT conversation FROM anchors)
            UNION ALL
            SELECT {common}, 0, 0, NULL, id, started_at, NULL, NULL, NULL, false, NULL, false, NULL
            FROM turns WHERE {where} AND NOT is_listing
                AND {CONVERSATION} IN (SELECT conversation FROM anchors)
        )
        SELECT service, conversation, caller, place, turn, is_anchor, tool, id, started_at,
            {details}, output_tokens
        FROM (
            SELECT service, conversation, caller, is_call, is_anchor, tool, id, started_at,
                {details}, output_tokens, row_number() OVER ({order}) AS place,
                sum(1 - is_call) OVER ({order} ROWS UNBOUNDED PRECEDING) AS turn,
                sum(is_anchor) OVER ({order} ROWS {_LOOKAHEAD} PRECEDING) AS anchors_near
            FROM steps
        ) AS placed WHERE is_call = 1 AND anchors_near > 0
        ORDER BY service, conversation, caller, place"""
    rows = session.query(sql, params | pattern | {"tools": tools})
    follow_ups = []
    for _, group in groupby(map(_SequenceCall._make, rows), key=lambda step: step[:3]):
        steps = list(group)
        for at, step in enumerate(steps):
            if step.is_anchor:
                near = steps[at + 1 : at + 1 + _LOOKAHEAD]
                later = [s for s in near if s.place - step.place <= _LOOKAHEAD]
                follow_ups.append(_FollowUp(step, _next_turn(step, later), later))
    return follow_ups


def _next_turn(call: _SequenceCall, later: list[_SequenceCall]) -> list[_SequenceCall]:
    """Return the calls among `later` that the model asked for in its turn after `call`."""
    if call.turn:
        return [step for step in later if step.turn == call.turn + 1]
    # Where turns are not recorded, calls that overlap in time were asked for together.
    turns: list[list[_SequenceCall]] = [[call]]
    for step in later:
        if all(_began_after(step, earlier) for earlier in turns[-1]):
            if len(turns) == 2:
                break
            turns.append([])
        turns[-1].append(step)
    return turns[1] if len(turns) == 2 else []


def _began_after(step: _SequenceCall, earlier: _SequenceCall) -> bool:
    """Say whether a call began only after an earlier one had ended."""
    gap = (step.started_at - earlier.started_at).total_seconds()
    # Starts are stored to the microsecond.
    return gap > 0 and gap + 1e-6 >= (earlier.seconds or 0)


def _as_detour(follow_up: _FollowUp, settings: dict[ToolKey, set[str]]) -> Detour | None:
    """Return the detour that a miss and the calls after it make, or None."""
    call, writes = follow_up.call, _writes(follow_up.call)
    if not _FIRST_STEPS.isdisjoint(words_in(str(call.tool))) or (writes and call.outcome == "ok"):
        return None
    sought = _subject_values(call, settings)
    # If a later call to the same tool gave a result, the model had chosen the right tool.
    if any(s.tool == call.tool and s.has_result for s in _calls_sharing(sought, follow_up.later)):
        return None
    for step in _calls_sharing(sought, follow_up.next_turn):
        is_same_kind = writes == _writes(step) or (not writes and not _writes(step))
        if step.tool != call.tool and step.has_result and is_same_kind:
            names = (call.service, str(call.tool), str(step.tool), call.conversation)
            return Detour(*names, call.id, call.started_at, call.output_tokens)
    return None


def _settings_of(follow_ups: list[_FollowUp]) -> dict[ToolKey, set[str]]:
    """Return the names of each tool's settings: arguments that vary far less than another."""
    values: defaultdict[ToolKey, defaultdict[str, set[frozenset[str]]]]
    values = defaultdict(lambda: defaultdict(set))
    for call, _, _ in follow_ups:
        for name, own in _values_in(call.arguments).items():
            values[call.service, str(call.tool)][name].add(own)
    return {
        tool: {
            name for name in own if len(own[name]) * _SETTING_RATIO <= max(map(len, own.values()))
        }
        for tool, own in values.items()
    }


def _subject_values(call: _SequenceCall, settings: dict[ToolKey, set[str]]) -> set[str]:
    """Return the argument values that say what a call is about, which excludes its settings."""
    own = settings.get((call.service, str(call.tool)), ())
    arguments = _values_in(call.arguments)
    return {value for name in arguments if name not in own for value in arguments[name]}


def _calls_sharing(values: set[str], steps: list[_SequenceCall]) -> Iterator[_SequenceCall]:
    """Yield the calls that have one of these values in their arguments."""
    for step in steps:
        if not all(map(values.isdisjoint, _values_in(step.arguments).values())):
            yield step


@lru_cache(maxsize=4 * _LOOKAHEAD)
def _values_in(arguments: str | None) -> dict[str, frozenset[str]]:
    """Return the texts and numbers in each argument, in a form in which 7 and "7" are equal."""
    try:
        named = msgspec.json.decode(arguments or "{}", type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return {}
    found = {}
    for name, argument in named.items():
        parts, texts = [] if _SETTINGS.fullmatch(name) else [argument], set()
        for part in parts:
            if isinstance(part, dict | list) and len(parts) < _MAX_VALUES:
                parts += part.values() if isinstance(part, dict) else part
            elif type(part) in (str, int, float) and REDACTED not in str(part):
                texts.add(str(part).strip().casefold())
        if texts := texts - {""}:
            found[name] = frozenset(texts)
    return found


def _writes(call: _SequenceCall) -> bool | None:
    """Say whether the tool changes something, by its declared risk or else its name's verb."""
    return _has_writing_verb(call.tool) if call.risk is None else call.risk != "read"


@lru_cache(maxsize=4096)
def _has_writing_verb(tool: str) -> bool | None:
    """Say whether the first known verb in a tool's name writes, or None if it has none."""
    verb = next((word for word in words_in(tool) if word in _READING | _WRITING), None)
    return None if verb is None else verb in _WRITING
