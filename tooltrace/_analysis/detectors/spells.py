"""The spells in which a tool failed more, or ran slower, than it did before."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial
from math import log
from typing import NamedTuple

from tooltrace._analysis.detectors import steps
from tooltrace._analysis.detectors.steps import Measure, Series, Step, Sums
from tooltrace._analysis.detectors.survey import Survey, each_of
from tooltrace._analysis.detectors.tails import Tail, tails
from tooltrace._analysis.detectors.timeline import TICK, Bucket, Grid, timelines
from tooltrace._analysis.health import ToolHealth, ToolKey, failures, judged
from tooltrace._analysis.sql import FAILED, JUDGED

# The time from a tool's first call to its last is cut into buckets. The two around a step are then
# cut again, each into this many.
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
# A change is at a step if it is within this many buckets of it.
NEAR_BUCKETS = 4

_LATENCY = Measure(
    MIN_TIMED_CALLS,
    steps.fit_of_means,
    steps.chance_of_means,
    lambda high, low: high.mean - low.mean >= log(GEOMETRIC_MEAN_FACTOR),
)
_Search = Callable[[Survey, ToolKey, list[Bucket]], Step | None]


class Spell(NamedTuple):
    start: datetime
    # None if it has not ended.
    end: datetime | None
    # The time just after its last call, ended or not.
    until: datetime
    before: Sums
    during: Sums
    # The times between which a change counts as being at the start.
    near: tuple[datetime, datetime]
    # Whether the model's retries are counted too, and whether the durations are upper bounds.
    has_retries: bool = False
    is_inferred: bool = False


def find_spells(survey: Survey) -> tuple[dict[ToolKey, Spell], dict[ToolKey, Spell]]:
    """Return the tools' spells of errors, and their slow spells."""
    own = {key: _grid([row]) for key, row in survey.tools.items() if row.calls >= 2 * MIN_FAILURES}
    if not own:
        return {}, {}
    # Most tools are in use throughout, and are read together on one grid.
    whole = _grid(survey.real_tools)
    brief = {key: grid for key, grid in own.items() if grid.width < whole.width / 2}
    lasting = {key: whole for key in own if key not in brief}
    grids, coarse = lasting | brief, timelines(survey, lasting) | timelines(survey, brief)
    failing = _spells(survey, grids, coarse, _error_step)
    bounded = _spells(survey, grids, coarse, _slow_bound_step)
    slow = {key: spell._replace(is_inferred=True) for key, spell in bounded.items()}
    return (
        _up_to_date(survey, grids, coarse, failing),
        slow | _spells(survey, grids, coarse, _slow_step),
    )


def _grid(rows: list[ToolHealth]) -> Grid:
    first, last = min(row.first_call_at for row in rows), max(row.last_call_at for row in rows)
    return Grid(first, last + TICK, (last - first) / BUCKETS)


def _spells(
    survey: Survey,
    grids: Mapping[ToolKey, Grid],
    coarse: Mapping[ToolKey, list[Bucket]],
    search: _Search,
) -> dict[ToolKey, Spell]:
    found = {key: step for key in grids if (step := search(survey, key, coarse[key]))}
    around = {}
    for key, step in found.items():
        edges = [*(bucket.first_at for bucket in coarse[key]), grids[key].until]
        width = grids[key].width / SUB_BUCKETS
        around[key] = Grid(edges[step.start - 1], edges[step.start + 1], width)
    fine = timelines(survey, around)
    spells = {}
    for key, step in found.items():
        buckets = coarse[key]
        # With few calls, the buckets just before a step reach back further than their width.
        reach = buckets[max(step.start - NEAR_BUCKETS, 0)].first_at
        finer = buckets[: step.start - 1] + fine[key] + buckets[step.start + 1 :]
        if closer := search(survey, key, finer):
            step, buckets = closer, finer
        start, slack = buckets[step.start].first_at, NEAR_BUCKETS * grids[key].width
        end = None if step.end is None else buckets[step.end].first_at
        near = (min(reach, start - slack), start + slack)
        spells[key] = Spell(start, end, end or grids[key].until, step.before, step.during, near)
    return spells


def _up_to_date(
    survey: Survey,
    grids: Mapping[ToolKey, Grid],
    coarse: Mapping[ToolKey, list[Bucket]],
    clearest: Mapping[ToolKey, Spell],
) -> dict[ToolKey, Spell]:
    """Look at the latest calls one by one, where buckets are too wide to show a start or an end."""
    suspects = each_of(key for key in grids if failures(survey.tools[key]) >= MIN_FAILURES)
    spells = dict(clearest)
    for key, tail in tails(survey, suspects, f"{JUDGED} AND retry_of IS NULL", FAILED).items():
        spell = _later_spell(survey, key, grids[key], coarse[key], tail, spells.get(key))
        if spell is not None and spell.end is None:
            usual = max(spell.before.mean, 1 - survey.tools[key].objective)
            ended = tail.since(spell.start).recovery(spell.during.mean, usual)
            if ended is not None and ended > spell.start:
                spell = spell._replace(end=ended, until=ended)
        if spell is not None:
            spells[key] = spell
    retried = [
        key
        for key in suspects
        if survey.tools[key].model_retry_rate and (key not in spells or spells[key].end)
    ]
    for key, tail in tails(survey, each_of(retried), JUDGED, FAILED).items():
        if run := _unbroken_run(survey, key, grids[key], tail):
            spells[key] = run
    return spells


def _later_spell(
    survey: Survey,
    key: ToolKey,
    grid: Grid,
    coarse: list[Bucket],
    tail: Tail,
    clearest: Spell | None,
) -> Spell | None:
    """Return the latest spell if it came after the clearest one, and else that."""
    times, sums = zip(*_call_by_call(coarse, tail), strict=True)
    measure = _errors(survey.tools[key])
    found = Series(sums, measure, partial(survey.is_credible, is_repeated=True)).last_step()
    if found is None:
        return clearest
    level_from, step = found
    start, end = times[step.start], None if step.end is None else times[step.end]
    if clearest is not None:
        is_another = level_from > 0 or start > clearest.near[1]
        if start <= (clearest.end or clearest.start) or not is_another:
            return clearest
        if end is not None and (clearest.end is None or end < tail.first_at):
            return clearest
    return Spell(start, end, end or grid.until, step.before, step.during, _near(start, grid))


def _call_by_call(coarse: list[Bucket], tail: Tail) -> Iterator[tuple[datetime, Sums]]:
    """Yield the buckets before the tail, and then each of its failures and runs of successes."""
    cut = max(sum(bucket.first_at <= tail.first_at for bucket in coarse) - 1, 0)
    yield from ((bucket.first_at, bucket.first_tries) for bucket in coarse[:cut])
    calls = sum(bucket.first_tries.calls for bucket in coarse[cut:]) - tail.calls
    failed = sum(bucket.first_tries.total for bucket in coarse[cut:]) - len(tail.hits)
    if 0 <= failed <= calls and calls:
        yield coarse[cut].first_at, Sums(calls, failed)
    place, at = 0, tail.first_at
    for hit in tail.hits:
        if hit.place > place + 1:
            yield at, Sums(hit.place - place - 1, 0)
        yield hit.at, Sums(1, 1)
        place, at = hit.place, hit.next_at or hit.at
    if tail.calls > place:
        yield at, Sums(tail.calls - place, 0)


def _unbroken_run(survey: Survey, key: ToolKey, grid: Grid, tail: Tail) -> Spell | None:
    """An agent that keeps calling a dead tool makes nothing but retries."""
    offset = tail.calls - len(tail.hits)
    run = [hit for number, hit in enumerate(tail.hits, 1) if hit.place == offset + number]
    row, length = survey.tools[key], len(run)
    before, during = Sums(judged(row) - length, failures(row) - length), Sums(length, length)
    if length < UNBROKEN_FAILURES or not 0 <= before.total < before.calls:
        return None
    if not survey.is_credible(steps.chance_of_rates(during, before), is_repeated=True):
        return None
    start = run[0].at
    return Spell(start, None, grid.until, before, during, _near(start, grid), has_retries=True)


def _near(start: datetime, grid: Grid) -> tuple[datetime, datetime]:
    return start - NEAR_BUCKETS * grid.width, start + NEAR_BUCKETS * grid.width


def _error_step(survey: Survey, key: ToolKey, buckets: list[Bucket]) -> Step | None:
    row = survey.tools[key]
    if failures(row) < MIN_FAILURES:
        return None
    sums = [bucket.first_tries for bucket in buckets]
    return Series(sums, _errors(row), survey.is_credible).step()


def _errors(row: ToolHealth) -> Measure:
    matters = partial(errors_matter, row)
    return Measure(MIN_FAILURES, steps.fit_of_rates, steps.chance_of_rates, matters)


def errors_matter(row: ToolHealth, high: Sums, low: Sums) -> bool:
    rise = min(ERROR_RISE, 1 - row.objective)
    odds_grew = high.mean * (1 - low.mean) >= ERROR_ODDS_FACTOR * low.mean * (1 - high.mean)
    return high.total >= MIN_FAILURES and high.mean - low.mean >= rise and odds_grew


def _slow_step(survey: Survey, key: ToolKey, buckets: list[Bucket]) -> Step | None:
    return Series([bucket.log_seconds for bucket in buckets], _LATENCY, survey.is_credible).step()


def _slow_bound_step(survey: Survey, key: ToolKey, buckets: list[Bucket]) -> Step | None:
    if not survey.tools[key].duration_inferred:
        return None
    return Series([bucket.log_bounds for bucket in buckets], _LATENCY, survey.is_credible).step()
