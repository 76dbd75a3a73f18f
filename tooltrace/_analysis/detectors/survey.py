"""What the detectors share: the scope's figures, one standard of proof, and example calls."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from tooltrace._analysis.confidence import chance_of_at_least
from tooltrace._analysis.health import ToolHealth, ToolKey, measure
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import within
from tooltrace._model.record import UNKNOWN_TOOL
from tooltrace._store import Session

# The most that one kind of test may risk a false alarm, over all tools together.
FALSE_ALARM_CHANCE = 0.005
# A test that is run again and again, as by a watcher, has many chances to be unlucky. It must be
# this much stricter.
REPEATED_LOOKS = 1_000
# Fewer calls than this never show a rate to be bad.
MIN_CALLS = 3
# Comparing calls with each other is costly, so it is done for only this many, the latest.
RECENT_CALLS = 100_000
MAX_EXAMPLES = 3

# For each tool, values that a query can use as columns. All tools have the same names and types.
Wanted = Mapping[ToolKey, Mapping[str, object]]


class Sample(NamedTuple):
    id: str
    outcome: str
    error_type: str | None
    error_message: str | None
    invalid_fields: list[str]


class Survey:
    def __init__(
        self,
        session: Session,
        scope: Scope,
        rows: list[ToolHealth],
        large_output_chars: int,
        now: datetime,
        is_repeated: bool = False,
    ) -> None:
        """`rows` ignores the scope's tool, so that a tool is judged the same alone as in a list."""
        self.session = session
        self.scope = scope
        self.rows = rows
        self.now = now
        self._is_repeated = is_repeated
        self.large_output_chars = large_output_chars
        self.real_tools = [row for row in rows if row.tool != UNKNOWN_TOOL]
        self.tools = {
            (row.service, row.tool): row
            for row in self.real_tools
            if scope.tool in (None, row.tool)
        }
        self._counted: dict[datetime, Counter[ToolKey]] = {}
        self._tested_tools = max(1, sum(row.calls >= MIN_CALLS for row in self.real_tools))

    def without(self, field: str, value: str, tools: Collection[ToolKey]) -> "Survey":
        """Return a survey of these tools alone, as if their calls with the value were not there."""
        scope = self.scope.replace(without=(*self.scope.without, (field, (value,))))
        rows = measure(self.session, scope.replace(tool=None), compare=False)
        rest = Survey(
            self.session, scope, rows, self.large_output_chars, self.now, self._is_repeated
        )
        rest.tools = {key: row for key, row in rest.tools.items() if key in tools}
        return rest

    def is_credible(self, chance: float, *, is_repeated: bool = False) -> bool:
        """Say whether luck is no explanation, given how many tools had the chance to be unlucky."""
        looks = REPEATED_LOOKS if is_repeated or self._is_repeated else 1
        return chance * self._tested_tools * looks < FALSE_ALARM_CHANCE

    def is_credibly_over(self, hits: int, trials: int, rate: float) -> bool:
        return hits >= MIN_CALLS and self.is_credible(chance_of_at_least(hits, trials, rate))

    @cached_property
    def recent(self) -> Scope:
        """The scope, cut to the latest `RECENT_CALLS` calls of all tools."""
        if sum(row.calls for row in self.rows) <= RECENT_CALLS:
            return self.scope
        since = next(at for at in self._reaches if self._calls_since(at).total() >= RECENT_CALLS)
        where, params = within(self.session, self.scope.replace(since=since, tool=None))
        sql = f"""
            SELECT started_at FROM calls WHERE {where}
            ORDER BY started_at DESC LIMIT 1 OFFSET {RECENT_CALLS - 1}"""
        return self.scope.replace(since=self.session.query(sql, params)[0][0])

    @cached_property
    def _reaches(self) -> list[datetime]:
        """Ever earlier times, back to the first call. Counting calls costs less than sorting."""
        first = min(row.first_call_at for row in self.rows)
        last = max(row.last_call_at for row in self.rows)
        return [first + (last - first) * (1 - 1 / part) for part in (64, 16, 4, 1)]

    def _calls_since(self, since: datetime) -> Counter[ToolKey]:
        if since == self._reaches[-1]:
            return Counter({(row.service, row.tool): row.calls for row in self.rows})
        if since not in self._counted:
            where, params = within(self.session, self.scope.replace(since=since, tool=None))
            sql = f"SELECT service, tool, count(*) FROM calls WHERE {where} GROUP BY service, tool"
            self._counted[since] = Counter({r[:2]: r[2] for r in self.session.query(sql, params)})
        return self._counted[since]

    def reach(self, tool: ToolKey, count: int) -> datetime:
        """Return a time since which the tool has `count` calls, or all of them."""
        first = self._reaches[-1]
        if self.recent == self.scope or (recent := self.recent.since) is None:
            return first
        enough = min(count, self._calls_since(first)[tool])
        earlier = (recent, *(at for at in self._reaches if at < recent))
        return next((at for at in earlier if self._calls_since(at)[tool] >= enough), first)

    def latest_calls(self, wanted: Wanted, count: int) -> tuple[str, dict[str, object]]:
        """As `calls_of`, but it may leave out what is older than a tool's latest `count` calls."""
        if self.recent == self.scope:
            return calls_of(self.session, self.scope, wanted)
        reaches = {key: self.reach(key, count) for key in wanted}
        reaching = {key: {**wanted[key], "reach": reaches[key]} for key in wanted}
        scope = self.scope.replace(since=min(reaches.values()))
        source, params = calls_of(self.session, scope, reaching)
        return f"{source} AND started_at >= reach", params

    def latest(
        self, wanted: Wanted, condition: str, *, count: int = MAX_EXAMPLES, enough: int = 1
    ) -> Mapping[ToolKey, list[Sample]]:
        """Return up to `count` of each tool's calls that meet the condition, the latest first.

        Older calls are read only for tools with fewer than `enough` among the recent ones.
        """
        found = self._latest(self.recent, wanted, condition, count) if wanted else {}
        short = {key: own for key, own in wanted.items() if len(found.get(key, ())) < enough}
        if short and self.recent != self.scope:
            found |= self._latest(self.scope, short, condition, count)
        return defaultdict(list, found)

    def _latest(
        self, scope: Scope, wanted: Wanted, condition: str, count: int
    ) -> dict[ToolKey, list[Sample]]:
        source, params = calls_of(self.session, scope, wanted)
        columns = f"service, tool, {', '.join(Sample._fields)}"
        sql = f"""
            SELECT {columns} FROM (
                SELECT {columns}, row_number() OVER (
                    PARTITION BY service, tool ORDER BY started_at DESC, id DESC) AS recency
                FROM {source} AND {condition}
            ) AS ranked WHERE recency <= {count:d} ORDER BY recency"""
        found = defaultdict(list)
        for service, tool, *sample in self.session.query(sql, params):
            found[service, tool].append(Sample(*sample))
        return found


def calls_of(session: Session, scope: Scope, wanted: Wanted) -> tuple[str, dict[str, object]]:
    """Return SQL to follow FROM, ending in a condition: the wanted tools' calls, with their values.

    One join serves any number of tools, where a query for each would read the store each time.
    """
    where, params = within(session, scope.replace(tool=None))
    rows = [{"wanted_service": s, "wanted_tool": t, **own} for (s, t), own in wanted.items()]
    # A list for each column, since ClickHouse limits a query's length and its number of parameters.
    params |= {f"all_{name}": [row[name] for row in rows] for name in rows[0]}
    params["wanted_places"] = list(range(1, len(rows) + 1))
    columns = ", ".join(f"$all_{name}[place] AS {name}" for name in rows[0])
    places = f"SELECT {session.dialect.each('$wanted_places')} AS place"
    source = f"""calls JOIN (SELECT {columns} FROM ({places}) AS places) AS wanted
        ON service = wanted_service AND tool = wanted_tool WHERE {where}"""
    return source, params


def each_of(keys: Iterable[ToolKey]) -> Wanted:
    return {key: {} for key in keys}


def example_ids(samples: Iterable[Sample]) -> tuple[str, ...]:
    return tuple(sample.id for sample in samples)[:MAX_EXAMPLES]


def timestamp(at: datetime) -> str:
    """Return a time as the report's JSON writes all others."""
    return at.isoformat().replace("+00:00", "Z")
