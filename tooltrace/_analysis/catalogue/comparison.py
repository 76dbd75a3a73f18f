"""Compares the tools under two values of a key, such as two releases.

A difference counts only if it is significant (see `significance`) and large enough to matter.

- Success and mistakes are shares of a tool's calls. Invented names are a share of the service's.
- Detours are a share of the service's conversations, since a fix may leave the tool with no calls.
- Latency and output tokens are those of calls that gave something, or quick failures and empty
  results would pass for a gain. The test is how many lie above the middle between the two sides'
  medians, or their P95s.
- A definition's size is known exactly. A better description is often a longer one, so only a
  size that has doubled or halved counts.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from math import sqrt
from typing import Literal, NamedTuple

import msgspec

from tooltrace._analysis import wording
from tooltrace._analysis.catalogue import detours
from tooltrace._analysis.catalogue.offers import Offers, offers_in
from tooltrace._analysis.catalogue.significance import (
    MIN_CONVERSATIONS,
    ClusteredCount,
    are_significant,
    sums_sql,
)
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import (
    CONVERSATION,
    FAILED,
    IS_INFERRED,
    IS_TIMED,
    JUDGED,
    TOOL_ROW,
    scope_sql,
    value_sql,
)
from tooltrace._analysis.stats import ratio
from tooltrace._errors import InputError
from tooltrace._model.record import UNKNOWN_TOOL
from tooltrace._store import Session

Verdict = Literal["better", "worse", "mixed", "unclear"]
_ORDER: tuple[Verdict, ...] = ("worse", "mixed", "better", "unclear")

# The most that two equal sides risk a verdict, by the tests of rates and by those of sizes.
_RATES_ALPHA, _SIZES_ALPHA = 0.012, 0.003
# Among very many calls, a rate must also have moved by this factor.
_RATE_FACTOR = 1.1
_DEFINITION_FACTOR, _DEFINITION_TOKENS = 2, 500
_VALUES_SHOWN = 8
# A call outside any conversation is one of its own.
_CLUSTER = f"coalesce({CONVERSATION}, id)"


class SideFigures(msgspec.Struct, frozen=True, kw_only=True):
    """A tool on one side. Rates are shares of its calls, and None where nothing counts."""

    calls: int
    offered: int | None
    success_rate: float | None
    mistake_rate: float | None
    detours: int | None
    detour_rate: float | None
    p95_seconds: float | None
    mean_output_tokens: float | None
    definition_tokens: int | None


class ToolComparison(msgspec.Struct, frozen=True, kw_only=True):
    """One tool's verdict, with its figures on both sides."""

    service: str
    tool: str
    verdict: Verdict
    # A sentence for each thing that changed.
    reasons: tuple[str, ...]
    # The measures behind the verdict, such as "detours".
    better: tuple[str, ...]
    worse: tuple[str, ...]
    # It is None if either side's definition is not known.
    definition_changed: bool | None
    # Set if only one side offered or called it.
    change: Literal["added", "removed"] | None
    before: SideFigures
    after: SideFigures

    @property
    def is_worth_listing(self) -> bool:
        """Whether the tool is worth listing: it was called on either side, or has changed."""
        return bool(
            self.before.calls or self.after.calls or self.reasons or self.definition_changed
        )


class ComparisonReport(msgspec.Struct, frozen=True, kw_only=True):
    """The verdict on each tool where the key `by` is `new`, against where it is `old`."""

    by: str
    old: str
    new: str
    # The worse ones first.
    tools: list[ToolComparison]


class _QuantileMeasure(NamedTuple):
    """A quantile that is compared, and by what factor and amount it must move to matter."""

    measure: str
    title: str
    column: str
    level: float
    factor: float
    amount: float
    show: Callable[[float], str]


def _format_tokens(number: float) -> str:
    return wording.plural(round(number), "token")


_QUANTILES = (
    _QuantileMeasure(
        "latency", "The median time", "duration_seconds", 0.5, 1.25, 0.01, wording.duration
    ),
    _QuantileMeasure(
        "latency", "The P95 time", "duration_seconds", 0.95, 1.5, 0.1, wording.duration
    ),
    _QuantileMeasure("tokens", "The median result", "output_tokens", 0.5, 1.25, 20, _format_tokens),
    _QuantileMeasure("tokens", "The P95 result", "output_tokens", 0.95, 1.5, 200, _format_tokens),
)


class _CallFigures(NamedTuple):
    """One tool's calls on one side."""

    calls: int = 0
    failures: ClusteredCount = ClusteredCount()
    mistakes: ClusteredCount = ClusteredCount()
    p95_seconds: float | None = None
    mean_output_tokens: float | None = None
    schema_hash: str | None = None
    is_inferred: bool = False
    # The quantile of each of `_QUANTILES`.
    sizes: tuple[float | None, ...] = (None,) * len(_QUANTILES)


class _ComparedSide(NamedTuple):
    """All that is read about the old or the new side."""

    scope: Scope
    calls: dict[ToolKey, _CallFigures]
    offers: dict[ToolKey, Offers]
    search: detours.DetourSearch
    # For each service, the conversations that were searched for detours.
    conversations: Counter[str]

    def has(self, key: ToolKey) -> bool:
        return key in self.calls or key in self.offers


class _Difference(NamedTuple):
    """One measure of one tool on both sides. More hits are worse.

    `reason` is set only if the difference is large enough to matter.
    """

    tool: ToolKey
    measure: str
    before: ClusteredCount
    after: ClusteredCount
    reason: str | None


def compare(
    session: Session, scope: Scope, old: str, new: str, by: str = "release"
) -> ComparisonReport:
    """Return a verdict for each tool on the calls where `by` is `new`, against `old`."""
    scopes = _side_scopes(session, scope, old, new, by)
    rows = compare_scopes(session, scopes, scope.tool, (old, new))
    return ComparisonReport(by=by, old=old, new=new, tools=rows)


def compare_scopes(
    session: Session, scopes: list[Scope], tool: str | None, names: tuple[str, str]
) -> list[ToolComparison]:
    """Return a verdict for `tool` or each tool in the second scope, against the first."""
    searches = detours.search(session, *scopes)
    before, after = (_read_side(session, *pair) for pair in zip(scopes, searches, strict=True))
    keys = sorted({key for side in (before, after) for key in (*side.calls, *side.offers)})
    keys = [key for key in keys if tool in (None, key[1])]
    shown: defaultdict[ToolKey, list[_Difference]] = defaultdict(list)
    for tests, alpha in (
        (
            [test for key in keys for test in _rate_tests(key, before, after)],
            _RATES_ALPHA,
        ),
        (_size_tests(session, keys, before, after), _SIZES_ALPHA),
    ):
        verdicts = are_significant([(test.before, test.after) for test in tests], alpha)
        for test, is_significant in zip(tests, verdicts, strict=True):
            if is_significant and test.reason:
                shown[test.tool].append(test)
    rows = [_compare_tool(key, before, after, shown[key], names) for key in keys]
    rows.sort(key=lambda row: (_ORDER.index(row.verdict), not row.reasons))
    return rows


def _side_scopes(session: Session, scope: Scope, old: str, new: str, by: str) -> list[Scope]:
    """Return the scope of each side, or raise `InputError` if one has no calls or turns.

    An empty side must not pass for an unchanged one.
    """
    if not (by.strip() and old and new):
        raise InputError("compare needs a key, such as release, and two values of it")
    if old == new:
        raise InputError(f"both sides are {old!r}: give two different values of {by}")
    whole = scope.replace(tool=None)
    scopes = [whole.replace(where=(*whole.where, (by, (value,)))) for value in (old, new)]
    for value, side in zip((old, new), scopes, strict=True):
        where, params = scope_sql(session, side)
        sql = f"SELECT 1 FROM calls WHERE {where} UNION ALL SELECT 1 FROM turns WHERE {where}"
        if not session.query(f"SELECT 1 FROM ({sql}) AS found LIMIT 1", params):
            where, params = scope_sql(session, whole)
            sql = f"""
                SELECT known FROM (
                    SELECT {value_sql(session, by, "by")} AS known, started_at
                    FROM calls WHERE {where}
                ) AS valued WHERE known IS NOT NULL
                GROUP BY known ORDER BY max(started_at) DESC, known LIMIT {_VALUES_SHOWN}"""
            known = ", ".join(own for (own,) in session.query(sql, params | {"by": by}))
            others = f"The latest values are: {known}" if known else "No call has one recorded"
            raise InputError(f"no call in this period has the {by} {value!r}. {others}")
    return scopes


def _read_side(session: Session, scope: Scope, search: detours.DetourSearch) -> _ComparedSide:
    """Read each tool's counts, quantiles and offers for one side of the comparison."""
    where, params = scope_sql(session, scope)
    has_result, pattern = _has_result_sql(session)
    dialect, width = session.dialect, len(ClusteredCount._fields)
    sql = f"""
        SELECT service, name, sum(made), {sums_sql("failed", "judged")},
            {sums_sql("mistaken", "judged")}
        FROM (
            SELECT service, {TOOL_ROW} AS name, count(*) AS made,
                count(*) FILTER (WHERE {JUDGED} OR outcome = 'unknown_tool') AS judged,
                count(*) FILTER (WHERE {FAILED}) AS failed,
                count(*) FILTER (WHERE outcome = 'invalid_args') AS mistaken
            FROM calls WHERE {where} GROUP BY service, name, {_CLUSTER}
        ) AS conversations GROUP BY service, name"""
    calls = {
        (service, tool): _CallFigures(
            made, _count_from_sums(sums[:width]), _count_from_sums(sums[width:])
        )
        for service, tool, made, *sums in session.query(sql, params)
    }
    sql = f"""
        SELECT service, tool, {dialect.quantile("duration_seconds", 0.95, IS_TIMED)},
            avg(output_tokens), {dialect.arg_max("schema_hash", "started_at")}, max({IS_INFERRED}),
            {", ".join(dialect.quantile(s.column, s.level, "has_result") for s in _QUANTILES)}
        FROM (
            SELECT service, tool, outcome, started_at, duration_seconds, duration_inferred,
                output_tokens, schema_hash, {has_result} AS has_result
            FROM calls WHERE {where} AND outcome <> 'unknown_tool'
        ) AS known GROUP BY service, tool"""
    for service, tool, p95, mean, hashed, inferred, *sizes in session.query(sql, params | pattern):
        counts = calls[service, tool][:3]
        calls[service, tool] = _CallFigures(
            *counts, p95, mean, hashed, bool(inferred), tuple(sizes)
        )
    if any(tool == UNKNOWN_TOOL for _, tool in calls):
        calls |= _unknown_name_calls(session, scope)
    where, params = scope_sql(session, scope.replace(since=search.since or scope.since))
    sql = f"""
        SELECT service, count(DISTINCT {CONVERSATION}) FROM calls
        WHERE {where} AND arguments IS NOT NULL GROUP BY service"""
    conversations = Counter({row[0]: row[1] for row in session.query(sql, params)})
    return _ComparedSide(scope, calls, offers_in(session, scope), search, conversations)


def _unknown_name_calls(session: Session, scope: Scope) -> dict[ToolKey, _CallFigures]:
    """Return the calls to names that do not exist, as mistakes among all of a service's calls."""
    where, params = scope_sql(session, scope)
    sql = f"""
        SELECT service, {sums_sql("invented", "made")} FROM (
            SELECT service, count(*) AS made,
                count(*) FILTER (WHERE outcome = 'unknown_tool') AS invented
            FROM calls WHERE {where} GROUP BY service, {_CLUSTER}
        ) AS conversations GROUP BY service HAVING sum(invented) > 0"""
    return {
        (service, UNKNOWN_TOOL): _CallFigures(sums[0], mistakes=_count_from_sums(sums))
        for service, *sums in session.query(sql, params)
    }


def _rate_tests(key: ToolKey, before: _ComparedSide, after: _ComparedSide) -> Iterator[_Difference]:
    """Yield a tool's differences in success, mistakes and detours."""

    def test(measure: str, title: str, old: ClusteredCount, new: ClusteredCount) -> _Difference:
        low, high = sorted((old.rate or 0, new.rate or 0))
        # Failures are tested, and successes are shown.
        shown = [
            c._replace(hits=c.trials - c.hits) if measure == "success" else c for c in (old, new)
        ]
        way = "rose" if (shown[1].rate or 0) > (shown[0].rate or 0) else "fell"
        was, now = (f"{count.hits:,} of {count.trials:,}" for count in shown)
        reason = f"{title} {way} from {was} to {now}."
        return _Difference(key, measure, old, new, reason if high > low * _RATE_FACTOR else None)

    old, new = (side.calls.get(key, _CallFigures()) for side in (before, after))
    if key[1] == UNKNOWN_TOOL:
        one, other = (
            own.mistakes if own.calls else ClusteredCount(0, _service_calls(side, key[0]))
            for side, own in ((before, old), (after, new))
        )
        yield test("mistakes", "Calls to names that do not exist", one, other)
        return
    # Where every failure is a mistake, the two tests would be one.
    if (old.failures, new.failures) != (old.mistakes, new.mistakes):
        yield test("success", "Calls with success", old.failures, new.failures)
    yield test("mistakes", "Calls with the model's mistakes", old.mistakes, new.mistakes)
    if all(_detours_from(side, key) is not None for side in (before, after)):
        fewest = min(side.conversations[key[0]] for side in (before, after))
        by_conversation = fewest >= 2 * MIN_CONVERSATIONS
        one, other = (_detour_count(side, key, by_conversation) for side in (before, after))
        title = "Conversations with detours" if by_conversation else "Its detours among all calls"
        yield test("detours", title, one, other)


def _detours_from(side: _ComparedSide, key: ToolKey) -> int | None:
    """Return how many detours began at the tool, or None if its calls cannot show one."""
    return side.search.count_from(key) if key in side.calls else 0


def _detour_count(side: _ComparedSide, key: ToolKey, by_conversation: bool) -> ClusteredCount:
    """Count a tool's detours among its service's conversations, or else among its calls."""
    own = [detour.conversation for detour in side.search.detours if detour[:2] == key]
    if by_conversation:
        return ClusteredCount(len(set(own)), side.conversations[key[0]])
    searched = side.search.calls
    return ClusteredCount(
        len(own), sum(searched[other] for other in searched if other[0] == key[0])
    )


def _service_calls(side: _ComparedSide, service: str) -> int:
    return sum(own.calls for key, own in side.calls.items() if key[0] == service)


def _size_tests(
    session: Session, keys: list[ToolKey], before: _ComparedSide, after: _ComparedSide
) -> list[_Difference]:
    """Return each tool's differences in the quantiles of latency and tokens.

    A quantile that hardly moved is listed too, with equal counts, so that it takes its share in the
    correction for multiple tests.
    """
    tests, has_result = [], _has_result_sql(session)
    for key in keys:
        old, new = (side.calls.get(key, _CallFigures()) for side in (before, after))
        for size, was, now in zip(_QUANTILES, old.sizes, new.sizes, strict=True):
            # An upper bound and a measurement cannot be compared.
            is_unlike = size.measure == "latency" and old.is_inferred != new.is_inferred
            if was is None or now is None or is_unlike:
                continue
            low, high = sorted((was, now))
            if high < max(low * size.factor, low + size.amount):
                one, other = (ClusteredCount(own.calls // 2, own.calls) for own in (old, new))
                tests.append(_Difference(key, size.measure, one, other, None))
                continue
            above = f"{size.column} > {sqrt(low * high) or high / 2!r}"
            one, other = (
                _count_above(session, side.scope, key, size.column, above, has_result)
                for side in (before, after)
            )
            way = "rose" if now > was else "fell"
            reason = f"{size.title} {way} from {size.show(was)} to {size.show(now)}."
            agrees = ((other.rate or 0) > (one.rate or 0)) == (now > was)
            tests.append(_Difference(key, size.measure, one, other, reason if agrees else None))
    return tests


def _count_above(
    session: Session,
    scope: Scope,
    key: ToolKey,
    column: str,
    above: str,
    has_result: tuple[str, dict[str, object]],
) -> ClusteredCount:
    """Count the tool's calls that meet `above`, among those with a result and a `column`."""
    where, params = scope_sql(session, scope.replace(service=key[0], tool=key[1]))
    sql = f"""
        SELECT {sums_sql("high", "measured")} FROM (
            SELECT count(*) FILTER (WHERE {above}) AS high, count({column}) AS measured
            FROM calls WHERE {where} AND {has_result[0]} GROUP BY {_CLUSTER}
        ) AS conversations"""
    return _count_from_sums(list(session.query(sql, params | has_result[1])[0]))


def _has_result_sql(session: Session) -> tuple[str, dict[str, object]]:
    """Return the condition that a call worked and gave what its tool has to give."""
    is_empty, params = detours.empty_result_sql(session)
    # Many tools that write return None or "", which is no empty answer.
    return f"(outcome = 'ok' AND ({detours.RETURNED_NONE} OR NOT {is_empty}))", params


def _count_from_sums(sums: list[int | None]) -> ClusteredCount:
    return ClusteredCount(*(int(number or 0) for number in sums))


def _compare_tool(
    key: ToolKey,
    before: _ComparedSide,
    after: _ComparedSide,
    tests: list[_Difference],
    names: tuple[str, str],
) -> ToolComparison:
    """Return a tool's verdict, given its significant differences. `names` names the two sides."""
    old, new = _figures(before, key), _figures(after, key)
    changes: dict[tuple[str, bool], str] = {}
    for test in tests:
        is_worse = (test.after.rate or 0) > (test.before.rate or 0)
        changes.setdefault((test.measure, is_worse), str(test.reason))
    if old.definition_tokens is not None and new.definition_tokens is not None:
        low, high = sorted((old.definition_tokens, new.definition_tokens))
        if high >= max(low * _DEFINITION_FACTOR, low + _DEFINITION_TOKENS):
            has_grown = new.definition_tokens == high
            changes["definition_tokens", has_grown] = (
                f"The definition {'grew' if has_grown else 'shrank'} from about "
                f"{old.definition_tokens:,} to {_format_tokens(new.definition_tokens)} a turn."
            )
    better, worse = (tuple(m for m, way in changes if way == wanted) for wanted in (False, True))
    change: Literal["added", "removed"] | None = None
    reasons = list(changes.values())
    if key[1] != UNKNOWN_TOOL and before.has(key) != after.has(key):
        change, lacking = ("added", before) if after.has(key) else ("removed", after)
        # Without its offers, a tool that is missing may only not have been chosen.
        verb = "offered" if any(service == key[0] for service, _ in lacking.offers) else "called"
        reasons.append(f"It was only {verb} in {names[after.has(key)]}.")
    return ToolComparison(
        service=key[0],
        tool=key[1],
        verdict=("mixed" if better else "worse") if worse else "better" if better else "unclear",
        reasons=tuple(reasons),
        better=better,
        worse=worse,
        definition_changed=_definition_changed(key, before, after),
        change=change,
        before=old,
        after=new,
    )


def _figures(side: _ComparedSide, key: ToolKey) -> SideFigures:
    """Return the figures that are shown for one tool on one side."""
    own, offers = side.calls.get(key, _CallFigures()), side.offers.get(key, Offers([]))
    count = _detours_from(side, key) if side.has(key) else None
    return SideFigures(
        calls=own.calls,
        offered=offers.turns(),
        success_rate=ratio(own.failures.trials - own.failures.hits, own.failures.trials),
        mistake_rate=own.mistakes.rate,
        detours=count,
        detour_rate=ratio(count, side.search.calls[key]),
        p95_seconds=own.p95_seconds,
        mean_output_tokens=own.mean_output_tokens,
        definition_tokens=latest.tokens if (latest := offers.latest) else None,
    )


def _definition_changed(key: ToolKey, before: _ComparedSide, after: _ComparedSide) -> bool | None:
    """Say whether the tool's definition differs between the sides, or None if that is unknown.

    It compares the definitions that were offered, or else those that the latest calls name.
    """
    offered = [side.offers.get(key, Offers([])).latest for side in (before, after)]
    called = [side.calls.get(key, _CallFigures()) for side in (before, after)]
    for old, new in (offered, called):
        if old and new and old.schema_hash and new.schema_hash:
            return old.schema_hash != new.schema_hash
    return None
