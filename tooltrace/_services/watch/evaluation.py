"""Computes the findings that a store had at one moment, now or in the past."""

from collections import defaultdict
from datetime import datetime, timedelta
from itertools import groupby

import msgspec

from tooltrace._analysis.detectors.recovery import has_recovered
from tooltrace._analysis.detectors.timeline import TICK
from tooltrace._analysis.finding import ALL_TOOLS, Finding, Severity
from tooltrace._analysis.findings import findings
from tooltrace._analysis.health import ToolHealth, measure
from tooltrace._analysis.identity import every_key
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import FAILED, UNEXPECTED, scope_sql
from tooltrace._analysis.stats import binomial_p_value
from tooltrace._clock import utc_now
from tooltrace._model.record import UNKNOWN_TOOL
from tooltrace._services.watch.state import digest
from tooltrace._store import Session

PERIOD = timedelta(hours=24)
LONGEST_PERIOD = timedelta(days=7)

# A longer gap between checks could hide a whole outage, so the watcher then catches up.
_MAX_GAP = timedelta(minutes=2)
# After an outage of `serve`, programs need this long to reach it and ship what they have kept.
_SERVER_WARM_UP = timedelta(minutes=2)
_BUCKETS = 500
_MIN_RUN_FAILURES = 5
_MAX_RUN_P_VALUE = 1e-5
_MAX_RUNS = 24
_MIN_STEP = timedelta(minutes=10)
_MAX_STEPS = 12


def problem_keys(finding: Finding) -> list[str]:
    """Return the digests of all keys that may identify a finding's problem, its own key first."""
    return [digest(key) for key in (finding.key, *sorted(every_key(finding) - {finding.key}))]


class Evaluation:
    """The findings and the tools' health in one period, as of that period's end.

    `is_strict` asks for more evidence than a report does, because hundreds of checks a day give
    chance hundreds of tries.
    """

    def __init__(
        self, session: Session, scope: Scope, min_severity: Severity, *, is_strict: bool = True
    ) -> None:
        assert scope.until is not None
        self.at, self.min_severity = scope.until - TICK, min_severity
        self._session, self._scope = session, scope
        rows = measure(session, scope, compare=False)
        self.findings = findings(
            session,
            scope,
            rows=rows,
            now=self.at,
            only_urgent=min_severity == "high",
            is_repeated=is_strict,
        )
        started_at = session.server_started_at()
        if started_at is not None and abs(utc_now() - started_at) < _SERVER_WARM_UP:
            self.findings = [finding for finding in self.findings if finding.kind != "silence"]
        # `rows` and `by_key` are keyed by digest, since the state stores only digests.
        self.rows = {digest(row.service, row.tool): row for row in rows}
        # The tool that was called last stands for its whole service.
        for row in sorted(rows, key=lambda row: row.last_call_at):
            self.rows[digest(row.service, ALL_TOOLS)] = msgspec.structs.replace(row, tool=ALL_TOOLS)
        self.by_key = {key: finding for finding in self.findings for key in problem_keys(finding)}
        self.by_key |= {digest(finding.key): finding for finding in self.findings}

    def extend_back_to(self, to: datetime) -> "Evaluation":
        """Evaluate again by a report's standard, over a longer period that starts before `to`."""
        scope = self._scope.replace(since=max(to - PERIOD, self.at - LONGEST_PERIOD))
        return Evaluation(self._session, scope, self.min_severity, is_strict=False)

    def has_recovered(self, row: ToolHealth, after: datetime, failure_rate: float | None) -> bool:
        """Return whether the tool's calls since `after` show that its problem is over."""
        tool = None if row.tool in (UNKNOWN_TOOL, ALL_TOOLS) else row.tool
        later = self._scope.replace(since=after + TICK, service=row.service, tool=tool)
        return has_recovered(self._session, later, failure_rate, 1 - row.objective)


class Evaluator:
    """Evaluates a store at given moments, and caches each result for all destinations."""

    def __init__(self, session: Session, filters: Scope, min_severity: Severity) -> None:
        self._min_severity = min_severity
        self.session = session
        self._filters = filters
        self._cache: dict[datetime, Evaluation] = {}

    def period_before(self, moment: datetime) -> Scope:
        """Return the scope that an evaluation at this moment covers."""
        return self._filters.replace(since=moment - PERIOD, until=moment + TICK)

    def evaluate(self, moment: datetime) -> Evaluation:
        """Return the findings and health as of `moment`, over the `PERIOD` before it."""
        if moment not in self._cache:
            scope = self.period_before(moment)
            self._cache[moment] = Evaluation(self.session, scope, self._min_severity)
        return self._cache[moment]

    def catch_up_times(self, since: datetime | None, now: datetime) -> list[datetime]:
        """Return the past moments to evaluate, if the watcher has not run since `since`.

        Replaying every missed check would take too long. So these are a few evenly spaced moments
        and the ends of the worst runs of failures, and a brief problem of another kind can be
        missed.
        """
        if since is None or now - since <= _MAX_GAP:
            return []
        since = max(since, now - LONGEST_PERIOD)
        steps = min(_MAX_STEPS, (now - since) // _MIN_STEP)
        evenly = [since + (now - since) * step / steps for step in range(1, steps)]
        return sorted({*evenly, *self._failure_run_ends(since, now)})

    def _failure_run_ends(self, since: datetime, now: datetime) -> list[datetime]:
        """Return when the least likely runs of failures ended.

        A run is a series of time buckets in which one tool missed its objective.
        """
        where, params = scope_sql(self.session, self._filters.replace(since=since, until=now))
        width = max((now - since) / _BUCKETS, timedelta(seconds=30)).total_seconds()
        bucket = self.session.dialect.bucket("started_at", width, since.timestamp())
        sql = f"""
            SELECT service, tool, {bucket} AS bucket, count(*),
                count(*) FILTER (WHERE {UNEXPECTED}), min(objective),
                max(started_at) FILTER (WHERE {UNEXPECTED})
            FROM calls WHERE {where} AND (outcome = 'ok' OR {FAILED})
            GROUP BY service, tool, bucket ORDER BY bucket"""
        buckets = defaultdict(list)
        for service, tool, _, *figures in self.session.query(sql, params):
            buckets[service, tool].append(figures)
        chances = {}
        for own in buckets.values():
            for is_bad, run in groupby(own, lambda each: each[1] > each[0] * (1 - each[2])):
                calls, failures, objectives, ends = zip(*run, strict=True)
                if is_bad and sum(failures) >= _MIN_RUN_FAILURES:
                    chance = binomial_p_value(sum(failures), sum(calls), 1 - objectives[-1])
                    chances[ends[-1]] = chance
        worst = sorted(chances, key=chances.__getitem__)[:_MAX_RUNS]
        return [end for end in worst if chances[end] < _MAX_RUN_P_VALUE]
