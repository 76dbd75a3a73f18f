"""Finds the episodes in which a tool failed more, or ran slower, than it did before.

Steps are sought in coarse buckets over the whole period, and then dated in finer ones. The latest
calls are also searched one by one, so that an outage shows within a few calls.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from math import exp, log
from operator import attrgetter
from statistics import median_low
from typing import NamedTuple

from tooltrace._analysis.detectors import change_points
from tooltrace._analysis.detectors.attribution import EpisodeEdge
from tooltrace._analysis.detectors.change_points import StepChange, StepSearch, StepTest, Sums
from tooltrace._analysis.detectors.context import DetectorContext, wanted_tools
from tooltrace._analysis.detectors.recovery import Rates, recovery_time
from tooltrace._analysis.detectors.tails import Tail, read_tails, read_tails_by_hit, recent_rises
from tooltrace._analysis.detectors.timeline import (
    TICK,
    TimeGrid,
    TimelineBucket,
    read_timelines,
    timed_success_sql,
)
from tooltrace._analysis.health import ToolHealth, ToolKey, failures, judged_calls
from tooltrace._analysis.sql import EXPECTED, JUDGED, UNEXPECTED

# The time from a tool's first call to its last is cut into buckets. The two around each end of an
# episode are then cut again, each into this many.
BUCKETS = 100
SUB_BUCKETS = 25
# Errors stepped up if the odds of failing doubled and the rate rose by this much, or by the
# whole of what a stricter objective allows.
ERROR_ODDS_FACTOR = 2
ERROR_RISE = 0.03
MIN_FAILURES = 5
# So many failures in a row are an outage, even if they are all retries of one call.
UNBROKEN_FAILURES = 30
# A tool may have slowed down if the geometric mean of its durations grew this much.
GEOMETRIC_MEAN_FACTOR = 1.2
MIN_TIMED_CALLS = 10
# A slowdown is as bad as an outage when the median grows by this factor, and by this long.
SEVERE_FACTOR = 10
SEVERE_SECONDS = 5
# Two steps are at one time if they are within this many buckets of each other.
NEAR_BUCKETS = 4
# An episode's start or end is attributed to a release from this many calls on either side.
EDGE_CALLS = 300

_LATENCY_TEST = StepTest(
    MIN_TIMED_CALLS,
    change_points.least_squares_fit,
    change_points.means_p_value,
    lambda high, low: high.mean - low.mean >= log(GEOMETRIC_MEAN_FACTOR),
)


class ErrorKind(NamedTuple):
    """A class of failures with a rate of its own: expected errors, or all the others.

    They are tested apart, so that everyday expected errors hide no step in the others.
    """

    noun: str
    sql: str
    sums: Callable[[TimelineBucket], Sums]
    total: Callable[[ToolHealth], int]


UNEXPECTED_FAILURES = ErrorKind(
    "Failures",
    UNEXPECTED,
    attrgetter("unexpected"),
    lambda row: failures(row) - row.expected_errors,
)
EXPECTED_ERRORS = ErrorKind(
    "Expected errors", EXPECTED, attrgetter("expected"), attrgetter("expected_errors")
)
ERROR_KINDS = (UNEXPECTED_FAILURES, EXPECTED_ERRORS)


class Episode(NamedTuple):
    """A stretch of time in which a tool did worse, with its sums before and during it."""

    onset: EpisodeEdge
    # None if it has not ended.
    ending: EpisodeEdge | None
    # The time just after its last call, ended or not.
    until: datetime
    before: Sums
    during: Sums
    # Whether the model's retries are counted too.
    has_retries: bool = False

    @property
    def start(self) -> datetime:
        return self.onset.at

    @property
    def end(self) -> datetime | None:
        return None if self.ending is None else self.ending.at

    def with_end(self, end: datetime, last: datetime) -> "Episode":
        """Return a copy of the episode that ends at `end`. The tool's calls go on until `last`."""
        onset = self.onset._replace(until=min(self.onset.until, end))
        since = max(self.start, end - (last - end))
        return self._replace(onset=onset, ending=EpisodeEdge(since, end, last), until=end)


class EpisodeFinder:
    """Reads the tools' timelines once, and finds each tool's latest or clearest episodes."""

    def __init__(self, context: DetectorContext) -> None:
        self._context = context
        rows = {key: row for key, row in context.tools.items() if row.calls >= 2 * MIN_FAILURES}
        own = {key: _grid_over([row]) for key, row in rows.items()}
        # Most tools are in use throughout, and are read together on one grid.
        whole = _grid_over(context.real_tools) if own else None
        brief = {key: grid for key, grid in own.items() if whole and grid.width < whole.width / 2}
        lasting = {key: whole for key in own if whole and key not in brief}
        self.grids = lasting | brief
        self._coarse = read_timelines(context, lasting) | read_timelines(context, brief)
        failing = wanted_tools(key for key, row in rows.items() if failures(row) >= MIN_FAILURES)
        first_tries = f"{JUDGED} AND retry_of IS NULL"
        self._tails = read_tails_by_hit(
            context, failing, first_tries, [kind.sql for kind in ERROR_KINDS]
        )

    def start_together(self, key: ToolKey, one: Episode, other: Episode) -> bool:
        """Say whether two episodes of a tool began at about the same time."""
        return abs(one.start - other.start) <= NEAR_BUCKETS * self.grids[key].width

    def error_episodes(self, kind: ErrorKind) -> dict[ToolKey, Episode]:
        """Return each tool's latest episode of this kind of error, or else its clearest."""
        context = self._context
        candidates = [key for key in self.grids if kind.total(context.tools[key]) >= MIN_FAILURES]
        found = self._clearest_episodes(
            {key: _error_test(context.tools[key]) for key in candidates}, kind.sums
        )
        # Buckets are too wide to show a start or an end among the latest calls.
        for key, tail in self._tails[kind.sql].items():
            if kind.total(context.tools[key]) < MIN_FAILURES:
                continue
            episode = self._later_episode(key, kind, tail, found.get(key))
            if episode is not None and episode.end is None:
                usual = max(episode.before.mean, 1 - context.tools[key].objective)
                end = recovery_time(tail.since(episode.start), Rates(episode.during.mean, usual))
                if end is not None and end > episode.start:
                    episode = episode.with_end(end, self.grids[key].until)
            if episode is not None:
                found[key] = episode
        retried = [
            key
            for key in candidates
            if context.tools[key].model_retry_rate and (key not in found or found[key].end)
        ]
        # A few calls are read first, so that the whole tail is seldom needed.
        preview = read_tails_by_hit(
            context, wanted_tools(retried), JUDGED, [kind.sql], UNBROKEN_FAILURES
        )
        retried = [key for key, tail in preview[kind.sql].items() if len(tail.hits) == tail.calls]
        for key, tail in read_tails(context, wanted_tools(retried), JUDGED, kind.sql).items():
            if run := self._retry_outage(key, kind, tail):
                found[key] = run
        return found

    def latency_episodes(self) -> dict[ToolKey, Episode]:
        """Return each tool's clearest slowdown, or a severe one that has just begun."""
        found = self._clearest_episodes(
            dict.fromkeys(self.grids, _LATENCY_TEST), attrgetter("log_seconds")
        )
        # A severe slowdown must be found from its first calls, which a bucket's mean would hide.
        limits = {}
        for key, buckets in self._coarse.items():
            if timed := [bucket for bucket in buckets if bucket.log_seconds.calls]:
                usual = exp(median_low(bucket.log_seconds.mean for bucket in timed))
                limit = max(usual * SEVERE_FACTOR / 2, usual + SEVERE_SECONDS / 2)
                if timed[-1].longest_seconds > limit:
                    limits[key] = {"slow_seconds": limit}
        ran = timed_success_sql(self._context.session)
        rises = recent_rises(self._context, limits, ran, "duration_seconds > slow_seconds")
        for key, (tail, start, before, during) in rises.items():
            known, until = found.get(key), self.grids[key].until
            if known is None or known.end or start > known.onset.until:
                found[key] = Episode(
                    EpisodeEdge(tail.first_at, start, until), None, until, before, during
                )
        return found

    def _clearest_episodes(
        self, tests: Mapping[ToolKey, StepTest], sums: Callable[[TimelineBucket], Sums]
    ) -> dict[ToolKey, Episode]:
        """Return each tool's clearest step, found in coarse buckets and dated in finer ones."""

        def search(key: ToolKey, buckets: list[TimelineBucket]) -> StepChange | None:
            return StepSearch(
                [*map(sums, buckets)], tests[key], self._context.is_significant
            ).clearest_step()

        found = {key: step for key in tests if (step := search(key, self._coarse[key]))}
        starts = self._split_buckets({key: step.start for key, step in found.items()})
        ends = self._split_buckets(
            {key: step.end for key, step in found.items() if step.end is not None}
        )
        episodes = {}
        for key, step in found.items():
            buckets = self._coarse[key]
            cut = starts[key] | ends.get(key, {})
            finer = [part for place, own in enumerate(buckets) for part in cut.get(place, [own])]
            if closer := search(key, finer):
                step, buckets = closer, finer
            times = [bucket.first_at for bucket in buckets]
            episodes[key] = _episode_of_step(
                step, times, [*map(sums, buckets)], self.grids[key].until
            )
        return episodes

    def _split_buckets(
        self, places: Mapping[ToolKey, int]
    ) -> dict[ToolKey, dict[int, list[TimelineBucket]]]:
        """Return the parts of the bucket at each tool's place, and of the one before it."""
        around = {}
        for key, place in places.items():
            edges = [*(bucket.first_at for bucket in self._coarse[key]), self.grids[key].until]
            around[key] = TimeGrid(
                edges[place - 1], edges[place + 1], self.grids[key].width / SUB_BUCKETS
            )
        found = {}
        for key, parts in read_timelines(self._context, around).items():
            place = places[key]
            middle = sum(part.first_at < self._coarse[key][place].first_at for part in parts)
            found[key] = {place - 1: parts[:middle], place: parts[middle:]}
        return found

    def _later_episode(
        self, key: ToolKey, kind: ErrorKind, tail: Tail, clearest: Episode | None
    ) -> Episode | None:
        """Return the tool's latest episode if that came after `clearest`, and else `clearest`."""
        coarse = [(bucket.first_at, kind.sums(bucket)) for bucket in self._coarse[key]]
        times, sums = zip(*_with_single_calls(coarse, tail), strict=True)
        is_significant = partial(self._context.is_significant, is_repeated=True)
        found = StepSearch(
            sums, _error_test(self._context.tools[key]), is_significant
        ).latest_step()
        if found is None:
            return clearest
        level_from, step = found
        later = _episode_of_step(step, times, sums, self.grids[key].until)
        if clearest is not None:
            is_another = level_from > 0 or not self.start_together(key, later, clearest)
            if later.start <= (clearest.end or clearest.start) or not is_another:
                return clearest
            if later.end is not None and (clearest.end is None or later.end < tail.first_at):
                return clearest
        return later

    def _retry_outage(self, key: ToolKey, kind: ErrorKind, tail: Tail) -> Episode | None:
        """Return an episode if the tool's latest calls all failed, the model's retries included.

        An agent that keeps calling a dead tool makes only retries, which the other tests leave out.
        """
        offset = tail.calls - len(tail.hits)
        run = [hit for number, hit in enumerate(tail.hits, 1) if hit.place == offset + number]
        row, length, until = self._context.tools[key], len(run), self.grids[key].until
        before, during = (
            Sums(judged_calls(row) - length, kind.total(row) - length),
            Sums(length, length),
        )
        if length < UNBROKEN_FAILURES or not 0 <= before.total < before.calls:
            return None
        if not self._context.is_significant(
            change_points.rates_p_value(during, before), is_repeated=True
        ):
            return None
        onset = EpisodeEdge(tail.first_at, run[0].at, until)
        return Episode(onset, None, until, before, during, has_retries=True)


def _grid_over(rows: list[ToolHealth]) -> TimeGrid:
    """Return a grid of `BUCKETS` buckets, from these tools' first call to their last."""
    first, last = min(row.first_call_at for row in rows), max(row.last_call_at for row in rows)
    return TimeGrid(first, last + TICK, (last - first) / BUCKETS)


def _episode_of_step(
    step: StepChange, times: Sequence[datetime], sums: Sequence[Sums], last: datetime
) -> Episode:
    """Return a step as an episode. `times` has each bucket's start, and `last` their end."""

    def edge(place: int, lowest: int, highest: int) -> EpisodeEdge:
        since = _edge_limit(sums, range(place - 1, lowest - 1, -1))
        until = _edge_limit(sums, range(place, highest)) + 1
        return EpisodeEdge(times[since], times[place], times[until] if until < len(times) else last)

    onset = edge(step.start, 0, step.end or len(times))
    ending = None if step.end is None else edge(step.end, step.start, len(times))
    return Episode(onset, ending, ending.at if ending else last, step.before, step.during)


def _edge_limit(sums: Sequence[Sums], places: range) -> int:
    """Walk the buckets at `places`, and return the one at which `EDGE_CALLS` calls have passed.

    If they hold fewer calls, return the last.
    """
    calls = 0
    for place in places[1:]:
        if (calls := calls + sums[place].calls) >= EDGE_CALLS:
            return place
    return places[-1]


def _with_single_calls(
    coarse: list[tuple[datetime, Sums]], tail: Tail
) -> Iterator[tuple[datetime, Sums]]:
    """Yield the coarse buckets before the tail, and then the tail's calls in finer buckets.

    Each failure in the tail is a bucket of its own, and so is each run of successes.
    """
    cut = max(sum(at <= tail.first_at for at, _ in coarse) - 1, 0)
    yield from coarse[:cut]
    calls = sum(sums.calls for _, sums in coarse[cut:]) - tail.calls
    failed = sum(sums.total for _, sums in coarse[cut:]) - len(tail.hits)
    if 0 <= failed <= calls and calls:
        yield coarse[cut][0], Sums(calls, failed)
    place, at = 0, tail.first_at
    for hit in tail.hits:
        if hit.place > place + 1:
            yield at, Sums(hit.place - place - 1, 0)
        yield hit.at, Sums(1, 1)
        place, at = hit.place, hit.next_at or hit.at
    if tail.calls > place:
        yield at, Sums(tail.calls - place, 0)


def _error_test(row: ToolHealth) -> StepTest:
    """Return the test for a step in a tool's failure rate."""
    matters = partial(is_large_error_rise, row)
    return StepTest(MIN_FAILURES, change_points.binomial_fit, change_points.rates_p_value, matters)


def is_large_error_rise(row: ToolHealth, high: Sums, low: Sums) -> bool:
    """Say whether a failure rate rose by enough to matter, be it significant or not."""
    rise = min(ERROR_RISE, 1 - row.objective)
    odds_grew = change_points.has_odds_ratio(high, low, ERROR_ODDS_FACTOR)
    return high.total >= MIN_FAILURES and high.mean - low.mean >= rise and odds_grew
