"""Compares the calls of each release, host and so on with the calls made at the same time.

The comparison is stratified by time, as in the Cochran-Mantel-Haenszel test. A tool's first tries
are cut into short blocks, and a value is compared only with the rest of its block. An outage hits a
whole block, so it is blamed on none of the values that were running.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from math import log, sqrt
from typing import NamedTuple

from tooltrace._analysis.detectors.change_points import Sums
from tooltrace._analysis.detectors.context import DetectorContext, wanted_tools
from tooltrace._analysis.detectors.timeline import (
    LOG_SECONDS,
    seconds_from_log,
    timed_success_sql,
)
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.scope import SEGMENT_FIELDS
from tooltrace._analysis.sql import CONVERSATION, FAILED, JUDGED, scope_sql
from tooltrace._analysis.stats import binomial_p_value, normal_p_value

BLOCK_CALLS = 10
# How many of a tool's latest calls are compared. The smaller counts catch what has just begun.
WINDOW_CALLS = (200, 2_000, 20_000)


class StratifiedSums(NamedTuple):
    """Sums over the blocks that hold both a value's calls and others."""

    calls: int
    failures: int
    other_calls: int
    other_failures: int
    # The value's share of the failures, had they fallen on each block's calls by chance.
    expected_failures: float
    # The blocks in which it failed more than the rest.
    worse_blocks: int
    # These are about the logarithms of durations.
    timed_calls: int
    total: float
    excess: float
    weight: float
    variance: float
    slower_blocks: int

    def plus(self, other: "StratifiedSums") -> "StratifiedSums":
        return StratifiedSums._make(own + more for own, more in zip(self, other, strict=True))

    @property
    def own_tries(self) -> Sums:
        return Sums(self.calls, self.failures)

    @property
    def other_tries(self) -> Sums:
        return Sums(self.other_calls, self.other_failures)

    @property
    def failure_p_value(self) -> float:
        """An upper bound on the p-value of the value's failures.

        Their sum over the blocks varies less than a binomial with the same mean, which is used
        here.
        """
        failed = self.failures + self.other_failures
        return binomial_p_value(self.failures, failed, self.expected_failures / failed)

    @property
    def failure_score(self) -> float:
        """Half the G-statistic of the failures. It ranks values whose p-values underflow to 0."""
        expected = self.expected_failures
        left = self.failures + self.other_failures - expected
        pairs = ((self.failures, expected), (self.other_failures, left))
        return sum(seen * log(seen / due) for seen, due in pairs if seen)

    @property
    def latency_z_score(self) -> float:
        """The z-score of the value's log durations, against the means of their blocks."""
        return self.excess / sqrt(max(self.variance, 1e-9))

    @property
    def latency_p_value(self) -> float:
        return normal_p_value(self.latency_z_score)

    @property
    def seconds(self) -> tuple[float, float]:
        """The geometric mean of the value's durations, and of the others' at the same time."""
        own = self.total / self.timed_calls
        other = own - self.excess / self.weight
        return seconds_from_log(own), seconds_from_log(other)


class SegmentSums(NamedTuple):
    """One value of one field, such as host "b", compared with a tool's other calls."""

    field: str
    value: str
    # The sums over each of `WINDOW_CALLS` that adds calls, the shortest first.
    comparisons: list[StratifiedSums]
    # Whether all its failures were in one of its several conversations.
    is_one_conversation: bool


def compare_segments(context: DetectorContext) -> dict[ToolKey, list[SegmentSums]]:
    """Return the sums of each tool's values that ran beside others, in the order of the fields."""
    varying = dict(_varying_fields(context))
    if not varying:
        return {}
    fields = [name for name in SEGMENT_FIELDS if any(name in own for own in varying.values())]
    source, params = context.latest_calls_sql(
        wanted_tools(varying), WINDOW_CALLS[0], context.recent_scope.since
    )
    rows: defaultdict[tuple[str, str, str, str], list[tuple[object, ...]]] = defaultdict(list)
    for row in context.session.query(
        _stratified_sql(source, fields, timed_success_sql(context.session)), params
    ):
        rows[row[:4]].append(row[4:])
    segments = defaultdict(list)
    for key in sorted(rows, key=lambda key: (fields.index(key[2]), key[3])):
        sums = [StratifiedSums._make(figure or 0 for figure in row[4:]) for row in rows[key]]
        failed_in = {name for row in rows[key] for name in row[:2] if name}
        called_in = {name for row in rows[key] for name in row[2:4] if name}
        is_one = len(failed_in) == 1 < len(called_in)
        segments[key[:2]].append(
            SegmentSums(*key[2:], [*accumulate(sums, StratifiedSums.plus)], is_one)
        )
    return segments


def _varying_fields(context: DetectorContext) -> Iterator[tuple[ToolKey, list[str]]]:
    """Yield each tool with the fields that differ between its calls.

    A field also varies if only some calls have it, as when staging alone is named.
    """
    if not any(row.calls > 2 * BLOCK_CALLS for row in context.tools.values()):
        return
    since = min(context.start_of_latest(key, WINDOW_CALLS[0]) for key in context.tools)
    since = min(since, context.recent_scope.since or since)
    where, params = scope_sql(context.session, context.scope.replace(since=since))
    varies = (
        f"count({name}) > 0 AND (count({name}) < count(*) OR min({name}) <> max({name}))"
        for name in SEGMENT_FIELDS
    )
    sql = (
        f"SELECT service, tool, {', '.join(varies)} FROM calls WHERE {where} GROUP BY service, tool"
    )
    for service, tool, *flags in context.session.query(sql, params):
        if any(flags) and (service, tool) in context.tools:
            yield (
                (service, tool),
                [n for n, flag in zip(SEGMENT_FIELDS, flags, strict=True) if flag],
            )


def _stratified_sql(source: str, fields: list[str], ran: str) -> str:
    """Return the query for each value's `StratifiedSums`, in one row for each window.

    The sums follow the value's key, and the least and greatest id of the conversations that it
    failed in and was called in.
    """
    names = " UNION ALL ".join(f"SELECT '{name}' AS field_name" for name in fields)
    value = " ".join(f"WHEN field_name = '{name}' THEN {name}" for name in fields)
    reach = " ".join(f"WHEN block < {calls // BLOCK_CALLS} THEN {calls}" for calls in WINDOW_CALLS)
    in_block = "OVER (PARTITION BY service, tool, field_name, block)"
    timed = "FILTER (WHERE t > 0 AND t < all_t)"
    # In `cells`, n counts calls, f failures and t timed calls. s and q are the sum and the sum of
    # squares of their log durations. The prefix `all_` is the whole block's.
    return f"""
        WITH numbered AS (
            SELECT service, tool, {", ".join(fields)}, {CONVERSATION} AS conversation,
                CASE WHEN {FAILED} THEN 1 ELSE 0 END AS failed,
                CASE WHEN {ran} THEN {LOG_SECONDS} END AS log_seconds,
                row_number() OVER (
                    PARTITION BY service, tool ORDER BY started_at DESC, id DESC) AS recency
            FROM {source} AND {JUDGED} AND retry_of IS NULL
        ), cells AS (
            SELECT service, tool, field_name, CASE {value} END AS field_value,
                floor((recency - 1) / {BLOCK_CALLS}) AS block,
                count(*) AS n, sum(failed) AS f, count(log_seconds) AS t,
                sum(log_seconds) AS s, sum(log_seconds * log_seconds) AS q,
                min(conversation) FILTER (WHERE failed = 1) AS first_failed_in,
                max(conversation) FILTER (WHERE failed = 1) AS last_failed_in,
                max(conversation) AS called_in
            FROM numbered CROSS JOIN ({names}) AS names WHERE recency <= {WINDOW_CALLS[-1]}
            GROUP BY service, tool, field_name, field_value, block
        ), blocks AS (
            SELECT service, tool, field_name, field_value, CASE {reach} END AS reach, n, f, t, s,
                first_failed_in, last_failed_in, called_in,
                sum(n) {in_block} AS all_n, sum(f) {in_block} AS all_f, sum(t) {in_block} AS all_t,
                sum(s) {in_block} AS all_s, sum(q) {in_block} AS all_q
            FROM cells
        )
        SELECT service, tool, field_name, field_value,
            min(first_failed_in), max(last_failed_in), min(called_in), max(called_in),
            sum(n), sum(f), sum(all_n - n), sum(all_f - f), sum(n * all_f / all_n),
            count(*) FILTER (WHERE f * all_n > n * all_f),
            sum(t) {timed}, sum(s) {timed}, sum(s - t * all_s / all_t) {timed},
            sum(t * (all_t - t) / all_t) {timed},
            sum(t * (all_t - t) / all_t * (all_q - all_s * all_s / all_t) / (all_t - 1)) {timed},
            count(*) FILTER (WHERE t < all_t AND s * all_t > t * all_s)
        FROM blocks WHERE field_value IS NOT NULL AND n < all_n
        GROUP BY service, tool, field_name, field_value, reach ORDER BY reach"""
