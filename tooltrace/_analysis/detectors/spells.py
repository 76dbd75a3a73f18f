"""The spells in which a tool failed more, or ran slower, than it did before."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from math import log
from typing import NamedTuple

from tooltrace._analysis.detectors import steps
from tooltrace._analysis.detectors.steps import Measure, Series, Step, Sums
from tooltrace._analysis.detectors.survey import Survey
from tooltrace._analysis.detectors.timeline import TICK, Bucket, Grid, timelines
from tooltrace._analysis.health import ToolHealth, ToolKey, failures

# The time from a tool's first call to its last is cut into buckets. The two around a step are then
# cut again, each into this many.
BUCKETS = 100
SUB_BUCKETS = 25
# Errors stepped up if the odds of failing doubled and the rate rose by this much, or by the
# whole of what a stricter objective allows.
ERROR_ODDS_FACTOR = 2
ERROR_RISE = 0.03
MIN_FAILURES = 5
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
    return _spells(survey, grids, coarse, _error_step), _spells(survey, grids, coarse, _slow_step)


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


def _error_step(survey: Survey, key: ToolKey, buckets: list[Bucket]) -> Step | None:
    row = survey.tools[key]
    if failures(row) < MIN_FAILURES:
        return None
    matters = partial(_errors_matter, min(ERROR_RISE, 1 - row.objective))
    measure = Measure(MIN_FAILURES, steps.fit_of_rates, steps.chance_of_rates, matters)
    return Series([bucket.first_tries for bucket in buckets], measure, survey.is_credible).step()


def _errors_matter(rise: float, high: Sums, low: Sums) -> bool:
    odds_grew = high.mean * (1 - low.mean) >= ERROR_ODDS_FACTOR * low.mean * (1 - high.mean)
    return high.total >= MIN_FAILURES and high.mean - low.mean >= rise and odds_grew


def _slow_step(survey: Survey, key: ToolKey, buckets: list[Bucket]) -> Step | None:
    return Series([bucket.log_seconds for bucket in buckets], _LATENCY, survey.is_credible).step()
