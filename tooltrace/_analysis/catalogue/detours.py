"""Finds where a model tried one tool in vain, and then got its answer from another.

A detour is a call that gave nothing, an expected error or `invalid_args`, followed in its
conversation's next turn by a call to another tool that has one of the same argument values and
gives something. These look alike, and are none:

- A fallback. The first tool failed by its own fault, so trying it was no mistake.
- A pipeline. One tool reads and the other writes, as in "not found, so create it". Or the first is
  a check or a cache. Or the model comes back to the first, so the second only prepared for it. Or
  the second follows about as often when the first has given something.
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
from tooltrace._analysis.sql import CONVERSATION, within
from tooltrace._rules.checks.words import words_in
from tooltrace._rules.masking.redactor import REDACTED
from tooltrace._store import Session

# Comparing calls with each other is costly, so only this many are searched, the latest.
SEARCHED_CALLS = 100_000
# How many of a tool's latest fruitful calls show what usually follows it.
_USUAL_CALLS = 50
_MIN_USUAL_CALLS = 3
# The next turn is sought among this many calls and turns.
_REACH = 16
_MAX_VALUES = 100
_IS_FRUITFUL = "outcome = 'ok' AND NOT is_vain"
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
IS_VOID = (
    "coalesce(outcome = 'ok' AND output_chars = 0 AND coalesce(output_preview, '') = '', false)"
)


class Detour(NamedTuple):
    service: str
    tool: str
    other_tool: str
    conversation: str
    # The call that was in vain.
    id: str
    started_at: datetime
    output_tokens: int | None


class Search(NamedTuple):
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


class _Step(NamedTuple):
    """A call or, without a tool, a turn."""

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
    is_vain: bool
    arguments: str | None
    # It returned None or "", as many tools that write do.
    is_void: bool
    output_tokens: int | None

    @property
    def is_fruitful(self) -> bool:
        return self.outcome == "ok" and not self.is_vain


class _Sequel(NamedTuple):
    """A call, and the calls after it."""

    call: _Step
    next_turn: list[_Step]
    later: list[_Step]


def gave_nothing(session: Session) -> tuple[str, dict[str, object]]:
    """Return the condition that a call's result is empty or says so, and its parameters."""
    rest = session.dialect.replace_all("output_preview", "$nothing", "''")
    condition = f"""coalesce(CASE WHEN output_chars = 0 THEN true
        WHEN output_chars <= {_NOTHING_CHARS} THEN {rest} = '' END, false)"""
    return condition, {"nothing": _NOTHING}


def search(session: Session, *scopes: Scope, least_share: float = 0) -> list[Search]:
    """Search each scope, whichever tool it names. A pipeline in all together is one in each.

    To be quicker, it passes over the tools with under `least_share` of their calls in vain.
    """
    cuts = [_latest(session, scope.replace(tool=None)) for scope in scopes]
    tallies = [_tally(session, cut) for cut in cuts]
    in_vain = [
        _sequels(
            session,
            cut,
            "is_vain",
            {key[1] for key in vain if vain[key] >= least_share * calls[key]},
        )
        for cut, (calls, vain) in zip(cuts, tallies, strict=True)
    ]
    tried = [sequel for sequels in in_vain for sequel in sequels]
    # What the tools do when they work is only read for those that seem to have detours.
    settings = _settings_of(tried)
    suspects = {str(sequel.call.tool) for sequel in tried if _detour(sequel, settings)}
    usual = [s for cut in cuts for s in _sequels(session, cut, _IS_FRUITFUL, suspects)]
    settings = _settings_of(tried + usual)
    found = [[(s, d) for s in sequels if (d := _detour(s, settings))] for sequels in in_vain]
    pairs = Counter(detour[:3] for own in found for _, detour in own)
    tries, fruitful = (
        Counter((s.call.service, s.call.tool) for s in own) for own in (tried, usual)
    )
    followed = Counter(
        (call.service, call.tool, other)
        for call, next_turn, _ in usual
        for other in {step.tool for step in _sharing(_subjects(call, settings), next_turn)}
    )

    def is_kept(sequel: _Sequel, detour: Detour) -> bool:
        tool, pair = detour[:2], detour[:3]
        # A tool that never returns anything may be an action, unless it is known to read.
        if sequel.call.is_void and not fruitful[tool] and _writes(sequel.call) is not False:
            return False
        share = followed[pair] / fruitful[tool] if fruitful[tool] >= _MIN_USUAL_CALLS else 0
        return share < pairs[pair] / tries[tool] / 2

    return [
        Search(
            sorted((d for s, d in own if is_kept(s, d)), key=lambda d: (d.started_at, d.id)),
            calls,
            None if cut.since == scope.since else cut.since,
        )
        for scope, cut, (calls, _), own in zip(scopes, cuts, tallies, found, strict=True)
    ]


def _latest(session: Session, scope: Scope) -> Scope:
    """Return the scope, cut to about its latest `SEARCHED_CALLS` calls."""
    where, params = within(session, scope)
    [(calls, first, last)] = session.query(
        f"SELECT count(*), min(started_at), max(started_at) FROM calls WHERE {where}", params
    )
    if calls <= SEARCHED_CALLS:
        return scope
    # Sorting is costly, so first only twice as long a time is tried as even traffic would need.
    for since in (last - (last - first) * min(1, 2 * SEARCHED_CALLS / calls), first):
        sql = f"""SELECT started_at FROM calls WHERE {where} AND started_at >= $reach
            ORDER BY started_at DESC LIMIT 1 OFFSET {SEARCHED_CALLS - 1}"""
        if rows := session.query(sql, params | {"reach": since}):
            return scope.replace(since=rows[0][0])
    return scope


def _is_vain(session: Session) -> tuple[str, dict[str, object]]:
    is_empty, params = gave_nothing(session)
    is_refused = "outcome = 'invalid_args' OR coalesce(expected, false)"
    return f"({is_refused} OR (outcome = 'ok' AND {is_empty}))", params


def _tally(session: Session, scope: Scope) -> tuple[Counter[ToolKey], Counter[ToolKey]]:
    """Count each tool's calls that can be searched, and those of them that were in vain."""
    where, params = within(session, scope)
    is_vain, pattern = _is_vain(session)
    sql = f"""
        SELECT service, tool, count(*), count(*) FILTER (WHERE {is_vain}) FROM calls
        WHERE {where} AND outcome <> 'unknown_tool' AND {CONVERSATION} IS NOT NULL
            AND arguments IS NOT NULL GROUP BY service, tool"""
    rows = session.query(sql, params | pattern)
    return Counter({r[:2]: r[2] for r in rows}), Counter({r[:2]: r[3] for r in rows if r[3]})


def _sequels(session: Session, scope: Scope, anchor: str, tools: set[str]) -> list[_Sequel]:
    """Return the tools' calls that meet the condition `anchor`, each with what followed it."""
    if not tools:
        return []
    where, params = within(session, scope)
    is_vain, pattern = _is_vain(session)
    # A subagent's turns and calls are a sequence of their own.
    caller = "coalesce(parent_id, '') || ' ' || coalesce(agent, '')"
    common = f"service, {CONVERSATION} AS conversation, {caller} AS caller"
    details = "duration_seconds, risk, outcome, is_vain, arguments, is_void"
    order = "PARTITION BY service, conversation, caller ORDER BY started_at, is_call, id"
    sql = f"""
        WITH judged AS (
            SELECT {common}, tool, id, started_at, duration_seconds, risk, outcome,
                {is_vain} AS is_vain, arguments, output_tokens,
                {IS_VOID} AS is_void
            FROM calls WHERE {where} AND {CONVERSATION} IS NOT NULL
        ), anchors AS (
            SELECT id, conversation FROM (
                SELECT id, conversation, is_vain, row_number() OVER (
                    PARTITION BY service, tool, is_vain ORDER BY started_at DESC, id) AS recency
                FROM judged WHERE arguments IS NOT NULL AND tool IN $tools AND {anchor}
            ) AS ranked WHERE is_vain OR recency <= {_USUAL_CALLS}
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
                sum(is_anchor) OVER ({order} ROWS {_REACH} PRECEDING) AS anchors_near
            FROM steps
        ) AS placed WHERE is_call = 1 AND anchors_near > 0
        ORDER BY service, conversation, caller, place"""
    rows = session.query(sql, params | pattern | {"tools": tools})
    sequels = []
    for _, group in groupby(map(_Step._make, rows), key=lambda step: step[:3]):
        steps = list(group)
        for at, step in enumerate(steps):
            if step.is_anchor:
                near = steps[at + 1 : at + 1 + _REACH]
                later = [s for s in near if s.place - step.place <= _REACH]
                sequels.append(_Sequel(step, _next_turn(step, later), later))
    return sequels


def _next_turn(call: _Step, later: list[_Step]) -> list[_Step]:
    if call.turn:
        return [step for step in later if step.turn == call.turn + 1]
    # Where turns are not recorded, calls that overlap in time were asked for together.
    turns: list[list[_Step]] = [[call]]
    for step in later:
        if all(_began_after(step, earlier) for earlier in turns[-1]):
            if len(turns) == 2:
                break
            turns.append([])
        turns[-1].append(step)
    return turns[1] if len(turns) == 2 else []


def _began_after(step: _Step, earlier: _Step) -> bool:
    gap = (step.started_at - earlier.started_at).total_seconds()
    # Starts are stored to the microsecond.
    return gap > 0 and gap + 1e-6 >= (earlier.seconds or 0)


def _detour(sequel: _Sequel, settings: dict[ToolKey, set[str]]) -> Detour | None:
    call, writes = sequel.call, _writes(sequel.call)
    if not _FIRST_STEPS.isdisjoint(words_in(str(call.tool))) or (writes and call.outcome == "ok"):
        return None
    sought = _subjects(call, settings)
    # The model has made it work, so it was the right tool.
    if any(s.tool == call.tool and s.is_fruitful for s in _sharing(sought, sequel.later)):
        return None
    for step in _sharing(sought, sequel.next_turn):
        is_same_kind = writes == _writes(step) or (not writes and not _writes(step))
        if step.tool != call.tool and step.is_fruitful and is_same_kind:
            names = (call.service, str(call.tool), str(step.tool), call.conversation)
            return Detour(*names, call.id, call.started_at, call.output_tokens)
    return None


def _settings_of(sequels: list[_Sequel]) -> dict[ToolKey, set[str]]:
    """Return each tool's arguments that hardly vary, while another one does."""
    values: defaultdict[ToolKey, defaultdict[str, set[frozenset[str]]]]
    values = defaultdict(lambda: defaultdict(set))
    for call, _, _ in sequels:
        for name, own in _values_in(call.arguments).items():
            values[call.service, str(call.tool)][name].add(own)
    return {
        tool: {
            name for name in own if len(own[name]) * _SETTING_RATIO <= max(map(len, own.values()))
        }
        for tool, own in values.items()
    }


def _subjects(call: _Step, settings: dict[ToolKey, set[str]]) -> set[str]:
    """Return the values that say what a call is about."""
    own = settings.get((call.service, str(call.tool)), ())
    arguments = _values_in(call.arguments)
    return {value for name in arguments if name not in own for value in arguments[name]}


def _sharing(values: set[str], steps: list[_Step]) -> Iterator[_Step]:
    for step in steps:
        if not all(map(values.isdisjoint, _values_in(step.arguments).values())):
            yield step


@lru_cache(maxsize=4 * _REACH)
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


def _writes(call: _Step) -> bool | None:
    """Say whether the tool changes something, by its declared risk or else its name's verb."""
    return _has_writing_verb(call.tool) if call.risk is None else call.risk != "read"


@lru_cache(maxsize=4096)
def _has_writing_verb(tool: str) -> bool | None:
    verb = next((word for word in words_in(tool) if word in _READING | _WRITING), None)
    return None if verb is None else verb in _WRITING
