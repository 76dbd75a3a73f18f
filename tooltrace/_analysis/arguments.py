"""Finds the arguments that go with a tool's failures or slow calls.

Each trait of each field, such as `currency = "JPY"` or `limit ≥ 500`, is counted in a sample of the
troubled calls and in one of the others. Fisher's exact test compares the two counts, with a
Bonferroni correction for the number of traits.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from statistics import correlation
from typing import Literal, NamedTuple

import msgspec

from tooltrace._analysis.calls import narrow_to_latest
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import FAILED, IS_TIMED, scope_sql
from tooltrace._analysis.stats import fisher_p_value
from tooltrace._store import Session

# Of each of the two groups, this many of the latest calls are compared.
SAMPLE_CALLS = 3_000
_MAX_SHOWN = 6
_MAX_DEPTH = 3
_MAX_FIELDS = 40
_MIN_CALLS = 3
_MIN_GAP = 0.2
# The chance of showing anything for a tool whose arguments make no difference.
_ALPHA = 0.01
_SLOW_FACTOR = 2
# A numeric field with more values than this is also split at about as many thresholds.
_THRESHOLDS = 10
# A field whose values follow the calls' order this closely only marks time, as a rising id does.
_TIME_CORRELATION = 0.85
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_KINDS = {str: "text", int: "a number", float: "a number", list: "a list"}

Relation = Literal["=", "≥", "≤", "is"]
# A field, and how it relates to a value in JSON or to a kind of value.
_Trait = tuple[str, Relation, str]
_Fields = dict[str, object]


class InvalidField(NamedTuple):
    """An argument that failed validation, with the latest call in which it did."""

    field: str
    calls: int
    example_id: str
    example_message: str | None


class Contrast(NamedTuple):
    """A trait that is far commoner among the troubled calls than among the others."""

    field: str
    relation: Relation
    value: str
    hits: int
    calls: int
    other_hits: int
    other_calls: int
    example_id: str


class _SampledCall(NamedTuple):
    """A call with its arguments decoded. `is_complete` is false if they were cut."""

    id: str
    fields: _Fields
    is_complete: bool
    at: datetime


def invalid_fields(session: Session, scope: Scope) -> list[InvalidField]:
    """Return the fields that fail validation most."""
    where, params = scope_sql(session, scope)
    dialect = session.dialect
    sql = f"""
        SELECT field_name, count(*) AS total, {dialect.arg_max("id", "started_at")},
            {dialect.arg_max("error_message", "started_at")}
        FROM (
            SELECT {dialect.each("invalid_fields")} AS field_name, id, started_at, error_message
            FROM calls WHERE {where} AND outcome = 'invalid_args'
        ) AS rejected
        GROUP BY field_name ORDER BY total DESC, field_name LIMIT {_MAX_SHOWN}"""
    return [InvalidField(*row) for row in session.query(sql, params)]


def failing_contrasts(session: Session, scope: Scope, calls: int = SAMPLE_CALLS) -> list[Contrast]:
    """Return the traits that set the failed calls apart from the successful ones."""
    return _contrasts(session, scope, calls, FAILED, "outcome = 'ok'")


def slow_contrasts(session: Session, scope: Scope) -> tuple[float | None, list[Contrast]]:
    """Return the duration from which a call counts as slow, and what sets those calls apart.

    Slow is the slowest tenth, and at least twice the lower quartile. Cache hits are left out.
    """
    where, params = scope_sql(session, scope)
    ran = f"{IS_TIMED} AND NOT coalesce(cache_hit, false)"
    levels = ", ".join(session.dialect.quantile("duration_seconds", q) for q in (0.25, 0.9))
    [(quick, slow)] = session.query(f"SELECT {levels} FROM calls WHERE {where} AND {ran}", params)
    if slow is None:
        return None, []
    limit = max(slow, quick * _SLOW_FACTOR, 0.001)
    groups = (f"{ran} AND duration_seconds {sign} {limit!r}" for sign in (">=", "<"))
    return limit, _contrasts(session, scope, SAMPLE_CALLS, *groups)


def _contrasts(
    session: Session, scope: Scope, calls: int, troubled: str, untroubled: str
) -> list[Contrast]:
    """Return the traits that are significantly commoner in one group of calls, clearest first.

    `troubled` and `untroubled` are the SQL conditions of the two groups.
    """
    group = _sample_calls(session, scope, calls, troubled)
    others = _sample_calls(session, scope, calls, untroubled) if len(group) >= _MIN_CALLS else []
    if not others:
        return []
    counts = Counter(name for call in group + others for name in call.fields)
    in_order = sorted(group + others, key=lambda call: (call.at, call.id))
    names = [
        name
        for name, _ in counts.most_common(_MAX_FIELDS)
        if not _correlates_with_time(name, in_order)
    ]
    candidates = [found for name in names for found in _candidates(name, group, others)]
    tested = [c for c in candidates if c.hits + c.other_hits >= _MIN_CALLS]
    significant = [
        c
        for c in tested
        if c.hits >= _MIN_CALLS
        and _share_difference(c) >= _MIN_GAP
        and fisher_p_value(c.hits, c.calls, c.other_hits, c.other_calls) < _ALPHA / len(tested)
    ]
    shown: list[Contrast] = []
    for contrast in sorted(
        significant, key=lambda c: (-_share_difference(c), c.relation != "=", c)
    ):
        # Only the best trait of a field is shown, since its traits overlap. Different values do not
        # overlap, so several of those may be shown.
        earlier = {c.relation for c in shown if c.field == contrast.field}
        if not earlier or earlier | {contrast.relation} == {"="}:
            shown.append(contrast)
    return shown[:_MAX_SHOWN]


def _correlates_with_time(name: str, in_order: list[_SampledCall]) -> bool:
    """Say whether a field's numbers or dates follow the order of the calls (Spearman).

    Such a field, like a rising id, would set any outage apart without being its cause.
    """
    given = [call.fields.get(name) for call in in_order]
    numbers = [value for value in given if isinstance(value, int | float)]
    dates = [value for value in given if isinstance(value, str) and _DATE.match(value)]
    if len(set(numbers)) > _THRESHOLDS:
        places = sorted(range(len(numbers)), key=numbers.__getitem__)
    elif len(set(dates)) > 1:
        places = sorted(range(len(dates)), key=dates.__getitem__)
    else:
        return False
    return abs(correlation(places, range(len(places)))) > _TIME_CORRELATION


def _share_difference(contrast: Contrast) -> float:
    """Return how much commoner a trait is among the troubled calls than among the others."""
    return contrast.hits / contrast.calls - contrast.other_hits / contrast.other_calls


def _candidates(
    name: str, group: list[_SampledCall], others: list[_SampledCall]
) -> Iterator[Contrast]:
    """Yield each trait that one field has in `group`, with its counts in both groups."""
    numbers = sorted(n for call in group if isinstance(n := call.fields.get(name), int | float))
    is_range = len(set(numbers)) > _THRESHOLDS
    cuts = {*numbers[:: len(numbers) // _THRESHOLDS], numbers[-1]} if is_range else set()
    thresholds = {cut: repr(cut) for cut in cuts}
    holders: defaultdict[_Trait, list[str]] = defaultdict(list)
    for call in group:
        for trait in _traits(name, call, thresholds):
            holders[trait].append(call.id)
    elsewhere = Counter(trait for call in others for trait in _traits(name, call, thresholds))
    for trait, ids in holders.items():
        yield Contrast(*trait, len(ids), len(group), elsewhere[trait], len(others), ids[0])


def _traits(name: str, call: _SampledCall, thresholds: dict[float, str]) -> Iterator[_Trait]:
    """Yield a field's traits in one call: its value, its type, and the thresholds that it meets."""
    if name not in call.fields:
        # A field can also be absent because the arguments were cut.
        if call.is_complete:
            yield name, "is", "missing"
        return
    value = call.fields[name]
    yield name, "=", msgspec.json.encode(value).decode()
    if type(value) in _KINDS:
        yield name, "is", _KINDS[type(value)]
    if isinstance(value, int | float):
        for threshold, text in thresholds.items():
            if value >= threshold:
                yield name, "≥", text
            if value <= threshold:
                yield name, "≤", text


def _sample_calls(session: Session, scope: Scope, calls: int, condition: str) -> list[_SampledCall]:
    """Return the latest `calls` calls that meet the condition and have readable arguments."""
    where, params = scope_sql(session, narrow_to_latest(session, scope, calls, condition))
    sql = f"""
        SELECT id, arguments, arguments_complete, started_at FROM calls
        WHERE {where} AND {condition} AND arguments IS NOT NULL
        ORDER BY started_at DESC, id DESC LIMIT {calls:d}"""
    sample = []
    for call_id, arguments, is_complete, at in session.query(sql, params):
        try:
            fields = msgspec.json.decode(arguments, type=_Fields)
        except (msgspec.DecodeError, RecursionError):
            continue
        sample.append(_SampledCall(call_id, dict(_flatten(fields)), bool(is_complete), at))
    return sample


def _flatten(fields: _Fields, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, object]]:
    """Yield each field, with nested ones under dotted names such as `address.city`."""
    for name, value in fields.items():
        if isinstance(value, dict) and value and depth < _MAX_DEPTH:
            yield from _flatten(value, f"{prefix}{name}.", depth + 1)
        else:
            yield prefix + name, value
