"""Running totals of a store's calls, which only grow.

Each load into the store is added once, by its sequence number, so it does not matter who loaded
it or when it expires. The totals are saved beside the calls: were they recounted after a restart,
any expiry would look to Prometheus like a reset followed by a whole history of new calls.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from tooltrace._files import DRAFT_SUFFIX, write_atomically
from tooltrace._model.record import DEFAULT_OBJECTIVE, FAILURES, TIMED, UNKNOWN_TOOL
from tooltrace._sinks.metrics import (
    DURATION_BUCKETS,
    MAX_ERROR_TYPES_PER_TOOL,
    MAX_TOOLS,
    OTHER,
    OUTPUT_BUCKETS,
)
from tooltrace._store.local.store import LocalSession

FILE = "totals.json"


class HistogramTotals(msgspec.Struct):
    # Counts by their bucket's upper bound, as text, and not cumulative. The last bound is "inf".
    counts: dict[str, float] = {}
    total: float = 0


class ToolTotals(msgspec.Struct):
    """One tool's counters. Each dict maps a label's value to a count."""

    outcomes: dict[str, float] = {}
    errors: dict[str, float] = {}
    retried: dict[str, float] = {}
    cache: dict[str, float] = {}
    durations: HistogramTotals = msgspec.field(default_factory=HistogramTotals)
    outputs: HistogramTotals = msgspec.field(default_factory=HistogramTotals)
    expected_errors: float = 0
    tokens: float = 0
    cost: float = 0
    objective: float = DEFAULT_OBJECTIVE


class Totals(msgspec.Struct):
    """The counters of every tool, by service, up to the load whose number is `cursor`."""

    cursor: int = 0
    services: dict[str, dict[str, ToolTotals]] = {}
    dropped: dict[str, float] = {}
    # The store's count of lost calls when it was last read. Unlike `dropped`, it can fall.
    lost_calls: int = 0
    forgotten_at: datetime | None = None

    def catch_up(self, session: LocalSession) -> None:
        """Add the calls loaded since the last time. If the store fails, nothing is added."""
        cursor, lost_calls = session.cursor(), session.dropped().lost_calls
        if cursor > self.cursor:
            values = {"cursor": self.cursor, "timed": TIMED, "failures": FAILURES}
            rows = session.query(_NEW_CALLS, values | {"unknown": UNKNOWN_TOOL, "other": OTHER})
            # The busiest groups come first, so that they keep their names at the label cap.
            groups = [msgspec.convert(row, _NewCallsRow) for row in rows]
            placed = [(group, self._add(group)) for group in groups]
            # Each tool ends up with the objective of its latest call.
            for group, tool in sorted(placed, key=lambda pair: pair[0].latest):
                tool.objective = group.objective
            self.cursor = cursor
        self.count_dropped("journal", max(0, lost_calls - self.lost_calls))
        self.lost_calls = lost_calls
        if (forgotten_at := session.forgotten_at()) not in (None, self.forgotten_at):
            self._drop_erased_labels(session)
            self.forgotten_at = forgotten_at

    def count_dropped(self, sink: str, count: int) -> None:
        _increase(self.dropped, sink, count)

    def labels(self, service: str, tool: str, unlisted: int = 0) -> tuple[str, str]:
        """Return the service and tool labels for a tool, which are `_other` past the cap.

        `unlisted` is the number of tools that have a series but no totals yet.
        """
        if tool in self.services.get(service, ()):
            return service, tool
        if sum(map(len, self.services.values())) + unlisted < MAX_TOOLS:
            return service, tool
        return (
            service if service in self.services else OTHER,
            tool if tool == UNKNOWN_TOOL else OTHER,
        )

    def _drop_erased_labels(self, session: LocalSession) -> None:
        """Drop the services, tools and error types that no stored call has any longer.

        This follows `forget`, because a name may itself be the text that had to be erased.
        """
        rows = session.query("SELECT DISTINCT service, tool, error_type FROM calls")
        services, tools, errors = ({OTHER, UNKNOWN_TOOL, *(r[n] for r in rows)} for n in range(3))
        self.services = {
            service: {name: tool for name, tool in known.items() if name in tools}
            for service, known in self.services.items()
            if service in services
        }
        for known in self.services.values():
            for tool in known.values():
                tool.errors = {name: n for name, n in tool.errors.items() if name in errors}

    def _add(self, group: "_NewCallsRow") -> ToolTotals:
        """Add a group of calls to its tool's totals, and return those totals."""
        service, name = self.labels(group.service, group.tool)
        tool = self.services.setdefault(service, {}).setdefault(name, ToolTotals())
        error_type = group.error_type
        is_full = len(tool.errors) >= MAX_ERROR_TYPES_PER_TOOL
        if error_type is not None and is_full and error_type not in tool.errors:
            error_type = OTHER
        for counts, label in (
            (tool.outcomes, group.outcome),
            (tool.errors, error_type),
            (tool.retried, group.retried),
            (tool.cache, group.cache),
            (tool.durations.counts, group.duration_bucket),
            (tool.outputs.counts, group.output_bucket),
        ):
            if label is not None:
                _increase(counts, label, group.calls)
        tool.durations.total += group.seconds
        tool.outputs.total += group.chars
        tool.expected_errors += group.expected_errors
        tool.tokens += group.tokens
        tool.cost += group.cost
        return tool


def load(folder: Path) -> Totals:
    """Return the saved totals. Without usable ones, counting starts from what the store holds."""
    try:
        return msgspec.json.decode((folder / FILE).read_bytes(), type=Totals)
    except (OSError, ValueError, msgspec.DecodeError):
        return Totals()


def save(folder: Path, encoded: bytes) -> None:
    """Write the totals. A failure is harmless, since older totals catch up from their cursor."""
    with suppress(OSError):
        write_atomically(folder / FILE, encoded)


def drop_erased_names(folder: Path, session: LocalSession) -> None:
    """Remove erased names from the saved totals after `forget`, even if `serve` is stopped."""
    for draft in folder.glob(FILE + DRAFT_SUFFIX):
        draft.unlink(missing_ok=True)
    if (folder / FILE).exists():
        totals = load(folder)
        totals.catch_up(session)
        save(folder, msgspec.json.encode(totals))


class _NewCallsRow(msgspec.Struct, array_like=True):
    """A row of `_NEW_CALLS`: calls that count alike in every metric."""

    service: str
    tool: str
    outcome: str
    error_type: str | None
    retried: str | None
    cache: str | None
    duration_bucket: str | None
    output_bucket: str | None
    calls: int
    expected_errors: int
    seconds: float
    chars: float
    tokens: float
    cost: float
    objective: float
    latest: float


def _increase(counts: dict[str, float], label: str, amount: float) -> None:
    counts[label] = counts.get(label, 0) + amount


def _bucket(value: str, bounds: Sequence[float]) -> str:
    """Return SQL that gives the upper bound, as text, of the bucket that `value` falls in."""
    cases = " ".join(f"WHEN {value} <= {bound} THEN '{float(bound)}'" for bound in bounds)
    return f"CASE {cases} WHEN {value} IS NOT NULL THEN 'inf' END"


_NEW_CALLS = f"""
SELECT
    service,
    CASE WHEN outcome = 'unknown_tool' THEN $unknown ELSE tool END,
    outcome,
    CASE WHEN outcome IN $failures THEN coalesce(nullif(error_type, ''), $other) END,
    CASE
        WHEN attempts > 1 AND retry_of IS NOT NULL THEN 'both'
        WHEN attempts > 1 THEN 'automatic'
        WHEN retry_of IS NOT NULL THEN 'model'
    END,
    CASE WHEN cache_hit THEN 'hit' WHEN NOT cache_hit THEN 'miss' END,
    {_bucket("seconds", DURATION_BUCKETS)},
    {_bucket("output_chars", OUTPUT_BUCKETS)},
    count(*),
    count(*) FILTER (WHERE expected),
    coalesce(sum(seconds), 0),
    coalesce(sum(output_chars), 0),
    coalesce(sum(greatest(output_tokens, 0)), 0),
    coalesce(sum(greatest(cost, 0)), 0),
    arg_max(objective, started_at),
    epoch(max(started_at))
FROM (
    SELECT *, CASE WHEN outcome IN $timed THEN duration_seconds END AS seconds
    FROM calls WHERE load_sequence > $cursor
)
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
ORDER BY count(*) DESC
"""
