"""What the detectors share: the scope's figures, one significance level, and common queries."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from tooltrace import _config
from tooltrace._analysis.health import ToolHealth, ToolKey, has_own_objective, measure
from tooltrace._analysis.moments import LATEST
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import CONVERSATION, TOOL_FAULT, scope_sql
from tooltrace._analysis.stats import binomial_p_value
from tooltrace._model.record import UNKNOWN_TOOL
from tooltrace._store import Session
from tooltrace._store.interface import RunningCall

# The family-wise error rate: the most that one kind of test may risk a false alarm, over all tools
# together.
SIGNIFICANCE_LEVEL = 0.005
# A test that is run again and again, as by a watcher, has many chances to be unlucky. It must be
# this much stricter.
REPEATED_TEST_FACTOR = 1_000
# Fewer calls than this never show a rate to be bad.
MIN_CALLS = 3
# Comparing calls with each other is costly, so it is done for only this many, the latest.
RECENT_CALLS = 100_000
MAX_EXAMPLES = 3
# The latest calls are sought in the last 1/2048 of the period, then in the last 1/512, and so on.
_PERIOD_DIVISORS = (2048, 512, 128, 64, 32, 16, 8, 4, 1)

# The tools that a query is about, each with values that the query can use as columns, such as
# `{("shop", "pay"): {"slow_seconds": 2.0}}`. All tools have the same names and types.
WantedTools = Mapping[ToolKey, Mapping[str, object]]


class CallSample(NamedTuple):
    """The fields of a call that an example or a diagnosis needs."""

    id: str
    outcome: str
    error_type: str | None
    error_message: str | None
    invalid_fields: list[str]
    conversation: str | None


# What to select for a `CallSample`.
SAMPLE_COLUMNS = f"{', '.join(CallSample._fields[:-1])}, {CONVERSATION} AS conversation"


class ConversationSpread(NamedTuple):
    """How some calls are spread over conversations. A call without one counts as its own."""

    calls: int = 0
    conversations: int | None = None
    most_in_one: int = 0
    # The sum of the squares of each conversation's calls.
    squares: int = 0
    tool_faults: int = 0

    @property
    def effective_calls(self) -> float:
        """Kish's effective sample size, if the calls of one conversation are fully correlated.

        Ten calls in ten conversations count as 10, and ten calls in one conversation as 1.
        """
        return self.calls**2 / self.squares if self.calls else 0

    @property
    def are_mostly_faults(self) -> bool:
        """Whether most are the tool's faults, and not mistakes or expected errors."""
        return 2 * self.tool_faults >= self.calls


class DetectorContext:
    """The store, scope and health rows that the detectors work on, in one run of `findings`.

    `tools` has the rows to raise findings for. `rows` ignores the scope's tool, so that a tool is
    judged the same alone as in a list, and `real_tools` is `rows` without `_unknown`.
    """

    def __init__(
        self,
        session: Session,
        scope: Scope,
        rows: list[ToolHealth],
        large_output_chars: int,
        now: datetime,
        is_repeated: bool = False,
    ) -> None:
        self.session = session
        self.scope = scope
        self.rows = rows
        self.now = now
        self.is_repeated = is_repeated
        self.file = _config.load_file()
        self.large_output_chars = large_output_chars
        self.real_tools = [row for row in rows if row.tool != UNKNOWN_TOOL]
        self.tools = {
            (row.service, row.tool): row
            for row in self.real_tools
            if scope.tool in (None, row.tool)
        }
        self._calls_by_cutoff: dict[datetime, Counter[ToolKey]] = {}
        self._tested_tools = max(1, sum(row.calls >= MIN_CALLS for row in self.real_tools))

    def without_segment(
        self, field: str, value: str, tools: Collection[ToolKey]
    ) -> "DetectorContext":
        """Return a context for these tools alone, without their calls that have this value."""
        scope = self.scope.replace(without=(*self.scope.without, (field, (value,))))
        return self.for_scope(scope, tools)

    def for_scope(self, scope: Scope, tools: Collection[ToolKey]) -> "DetectorContext":
        """Return a context for these tools alone, in another scope."""
        rows = measure(self.session, scope.replace(tool=None), compare=False)
        rest = DetectorContext(
            self.session, scope, rows, self.large_output_chars, self.now, self.is_repeated
        )
        rest.tools = {key: row for key, row in rest.tools.items() if key in tools}
        return rest

    def for_period(self, since: datetime, until: datetime) -> "DetectorContext":
        """Return a context that reads examples and counts from another period. Its rows stay."""
        other = copy(self)
        other.scope = other.recent_scope = self.scope.replace(since=since, until=until)
        return other

    def has_own_objective(self, row: ToolHealth) -> bool:
        """Say whether the user set the tool's objective, in code or in `tooltrace.toml`."""
        return has_own_objective(row.objective, self.file.rules_for(row.tool))

    @cached_property
    def running(self) -> list[RunningCall]:
        return self.session.running()

    def conversation_spread(
        self, wanted: WantedTools, condition: str
    ) -> Mapping[ToolKey, ConversationSpread]:
        """Return how each tool's calls that meet the condition are spread over conversations."""
        found: defaultdict[ToolKey, ConversationSpread] = defaultdict(ConversationSpread)
        if not wanted:
            return found
        source, params = wanted_calls_sql(self.session, self.scope, wanted)
        sql = f"""
            SELECT service, tool, sum(n), nullif(count(conversation), 0),
                max(CASE WHEN conversation IS NULL THEN 1 ELSE n END),
                sum(CASE WHEN conversation IS NULL THEN n ELSE n * n END), sum(faults)
            FROM (
                SELECT service, tool, {CONVERSATION} AS conversation, count(*) AS n,
                    count(*) FILTER (WHERE {TOOL_FAULT}) AS faults
                FROM {source} AND {condition} GROUP BY service, tool, conversation
            ) AS counted GROUP BY service, tool"""
        found.update(
            {row[:2]: ConversationSpread(*row[2:]) for row in self.session.query(sql, params)}
        )
        return found

    def is_significant(self, p_value: float, *, is_repeated: bool = False) -> bool:
        """Say whether a p-value is significant, with a Bonferroni correction for all the tools.

        Pass `is_repeated` for a test of the very latest calls, which every new call repeats.
        """
        repeats = REPEATED_TEST_FACTOR if is_repeated or self.is_repeated else 1
        return p_value * self._tested_tools * repeats < SIGNIFICANCE_LEVEL

    def is_significantly_over(self, hits: int, trials: int, rate: float) -> bool:
        """Say whether a binomial test puts `hits` in `trials` over the rate `rate`."""
        return hits >= MIN_CALLS and self.is_significant(binomial_p_value(hits, trials, rate))

    @cached_property
    def recent_scope(self) -> Scope:
        """The scope, cut to the latest `RECENT_CALLS` calls of all tools."""
        if sum(row.calls for row in self.rows) <= RECENT_CALLS:
            return self.scope
        since = next(at for at in self._cutoffs if self._calls_since(at).total() >= RECENT_CALLS)
        where, params = scope_sql(self.session, self.scope.replace(since=since, tool=None))
        sql = f"""
            SELECT started_at FROM calls WHERE {where}
            ORDER BY started_at DESC LIMIT 1 OFFSET {RECENT_CALLS - 1}"""
        return self.scope.replace(since=self.session.query(sql, params)[0][0])

    @cached_property
    def _cutoffs(self) -> list[datetime]:
        """Ever earlier times from which to count calls, back to the first call.

        Counting the calls since a few times costs less than sorting them to find the latest.
        """
        first = min(row.first_call_at for row in self.rows)
        last = max(row.last_call_at for row in self.rows)
        return [first + (last - first) * (1 - 1 / part) for part in _PERIOD_DIVISORS]

    def _calls_since(self, since: datetime) -> Counter[ToolKey]:
        """Return how many calls each tool has made since one of the `_cutoffs`."""
        if since == self._cutoffs[-1]:
            return Counter({(row.service, row.tool): row.calls for row in self.rows})
        if since not in self._calls_by_cutoff:
            where, params = scope_sql(self.session, self.scope.replace(since=since, tool=None))
            sql = f"SELECT service, tool, count(*) FROM calls WHERE {where} GROUP BY service, tool"
            self._calls_by_cutoff[since] = Counter(
                {r[:2]: r[2] for r in self.session.query(sql, params)}
            )
        return self._calls_by_cutoff[since]

    def start_of_latest(self, tool: ToolKey, count: int) -> datetime:
        """Return a time since which the tool has at least `count` calls, or all of them."""
        first = self._cutoffs[-1]
        if self.recent_scope == self.scope:
            return first
        enough = min(count, self._calls_since(first)[tool])
        return next(at for at in self._cutoffs if self._calls_since(at)[tool] >= enough)

    def latest_calls_sql(
        self, wanted: WantedTools, count: int, since: datetime | None = None
    ) -> tuple[str, dict[str, object]]:
        """Return SQL to follow FROM, for at least each wanted tool's latest `count` calls.

        It is `wanted_calls_sql` for less reading. It also keeps every call after `since`.
        """
        if self.recent_scope == self.scope:
            return wanted_calls_sql(self.session, self.scope, wanted)
        starts = {key: min(self.start_of_latest(key, count), since or LATEST) for key in wanted}
        with_starts = {key: {**wanted[key], "reach": starts[key]} for key in wanted}
        scope = self.scope.replace(since=min(starts.values()))
        source, params = wanted_calls_sql(self.session, scope, with_starts)
        return f"{source} AND started_at >= reach", params

    def latest_samples(
        self, wanted: WantedTools, condition: str, *, count: int = MAX_EXAMPLES, enough: int = 1
    ) -> Mapping[ToolKey, list[CallSample]]:
        """Return up to `count` of each tool's calls that meet the condition, the latest first.

        Older calls are read only for tools with fewer than `enough` among the recent ones.
        """
        found = self._query_samples(self.recent_scope, wanted, condition, count) if wanted else {}
        short = {key: own for key, own in wanted.items() if len(found.get(key, ())) < enough}
        if short and self.recent_scope != self.scope:
            found |= self._query_samples(self.scope, short, condition, count)
        return defaultdict(list, found)

    def _query_samples(
        self, scope: Scope, wanted: WantedTools, condition: str, count: int
    ) -> dict[ToolKey, list[CallSample]]:
        """Read each tool's latest `count` calls in `scope` that meet the condition."""
        source, params = wanted_calls_sql(self.session, scope, wanted)
        columns = f"service, tool, {', '.join(CallSample._fields)}"
        sql = f"""
            SELECT {columns} FROM (
                SELECT service, tool, {SAMPLE_COLUMNS}, row_number() OVER (
                    PARTITION BY service, tool ORDER BY started_at DESC, id DESC) AS recency
                FROM {source} AND {condition}
            ) AS ranked WHERE recency <= {count:d} ORDER BY recency"""
        found = defaultdict(list)
        for service, tool, *sample in self.session.query(sql, params):
            found[service, tool].append(CallSample(*sample))
        return found


def wanted_calls_sql(
    session: Session, scope: Scope, wanted: WantedTools
) -> tuple[str, dict[str, object]]:
    """Return SQL to follow FROM, and its parameters, for the calls of the wanted tools.

    Each tool's values become columns, and the SQL ends in a condition, so `AND ...` may follow. One
    join serves any number of tools, where a query for each would read the store each time.
    """
    where, params = scope_sql(session, scope.replace(tool=None))
    rows = [{"wanted_service": s, "wanted_tool": t, **own} for (s, t), own in wanted.items()]
    # A list for each column, since ClickHouse limits a query's length and its number of parameters.
    params |= {f"all_{name}": [row[name] for row in rows] for name in rows[0]}
    params["wanted_places"] = list(range(1, len(rows) + 1))
    columns = ", ".join(f"$all_{name}[place] AS {name}" for name in rows[0])
    places = f"SELECT {session.dialect.each('$wanted_places')} AS place"
    source = f"""calls JOIN (SELECT {columns} FROM ({places}) AS places) AS wanted
        ON service = wanted_service AND tool = wanted_tool WHERE {where}"""
    return source, params


def wanted_tools(keys: Iterable[ToolKey]) -> WantedTools:
    """Return these tools as `WantedTools`, with no extra columns."""
    return {key: {} for key in keys}


def example_ids(samples: Iterable[CallSample]) -> tuple[str, ...]:
    """Return the ids of the first `MAX_EXAMPLES` samples."""
    return tuple(sample.id for sample in samples)[:MAX_EXAMPLES]
