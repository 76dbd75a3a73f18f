"""What every store offers.

The relation `calls` has one row per call, and a column for each field of `CallRecord`:

- `outcome` is text, `invalid_fields` an array of text, and `attributes` and `events` JSON text.
- A field that is None is NULL. Others hold their default, so `attempts` is never NULL.
- `authorization` is a reserved word: write it in double quotes.
- The verdict is the one that `tooltrace.toml` gave as the session began; see `corrections`.

Three more relations hold what models were offered, as `_model/catalogue.py` describes it:

- `turns` has a column for each field of `TurnRecord`, so a condition on those fits `calls` too.
- `toolsets` has a row for each member: `id`, `definition` and `is_deferred`.
- `definitions` has a column for each field of `DefinitionRecord`.

An id that one of them names may be missing from the next, for a while or because it was erased.

SQL must run on DuckDB and ClickHouse alike. These do: CTEs, joins on equality, subqueries that are
not correlated, UNION ALL, GROUP BY, HAVING, CASE, coalesce, nullif, least, greatest, floor, lower,
right, `count`, `count(DISTINCT x)`, `sum`, `avg`, `min` and `max`, each with `FILTER (WHERE ...)`,
and the windows `row_number`, `lag` and `sum`. `/` gives a float. Anything else goes through
`Dialect`. Name every column of a subquery, and avoid giving an aggregate the name of a column.

`$name` binds a parameter: text, a number, a bool, an aware datetime, or a collection of these for
`column IN $name` or `$name[1]`. Parameters that the SQL does not mention are ignored.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import msgspec

from tooltrace._clock import as_utc
from tooltrace._config import HASH_KEY_VARIABLE
from tooltrace._model.journal_format import StartLine
from tooltrace._model.record import FIELDS, CallEvent, CallRecord
from tooltrace._store.dialect import Dialect

Params = Mapping[str, object]
Row = tuple[Any, ...]
# Takes the bytes of journal loaded so far, and their total.
OnProgress = Callable[[int, int], None]
QueryArguments = ParamSpec("QueryArguments")
QueryResult = TypeVar("QueryResult")

PARAMETER = re.compile(r"\$([A-Za-z_]\w*)")
_RECORD_COLUMNS = ", ".join(f'"{field}"' for field in FIELDS)


class RunningCall(NamedTuple):
    """A call in flight in a live process."""

    started: StartLine  # id, service, tool, started_at, arguments, conversation_id and so on
    attempts: int  # counting the one under way
    progress: CallEvent | None  # its latest progress message
    process_id: int | None = None  # as the process itself knows it, inside any container
    # For a shipped call, when it was last known to be running. None is now.
    seen_at: datetime | None = None


class DroppedCounts(NamedTuple):
    """Counts the calls and lines that the store has lost during the retention period."""

    lost_calls: int = 0  # at least this many, to a failing disk, the journal's cap or damage
    bad_lines: int = 0  # journal lines that could not be read


class Session(ABC):
    """An open store, which runs queries. It belongs to one thread, and to one `with` block."""

    dialect: Dialect
    # Whether `dialect.quantile` may be off, by less than 1%.
    approximate: bool

    def query(self, sql: str, params: Params | None = None) -> list[Row]:
        """Return the rows of a SELECT over `calls`, as tuples. Times come back aware, in UTC.

        A condition comes back as a bool or as 0 or 1, depending on the store.
        """
        return list(self._stream(sql, params))

    def records(
        self,
        where: str = "true",
        params: Params | None = None,
        order: str = "started_at, id",
        limit: int | None = None,
        offset: int = 0,
    ) -> Iterator[CallRecord]:
        """Stream the matching calls as they were written. `where` and `order` are SQL."""
        page = (
            f"LIMIT {2**62 if limit is None else limit:d} " if limit is not None or offset else ""
        )
        page += f"OFFSET {offset:d}" if offset else ""
        sql = f"SELECT {_RECORD_COLUMNS} FROM calls WHERE {where} ORDER BY {order} {page}"
        for row in self._stream(sql, params):
            fields = dict(zip(FIELDS, row, strict=True))
            fields["attributes"] = msgspec.json.decode(fields["attributes"])
            fields["events"] = msgspec.json.decode(fields["events"])
            yield msgspec.convert(fields, CallRecord, strict=False)

    def hash_keys(self) -> list[str]:
        """Return the keys that the calls' hashes and fingerprints may have been made with."""
        return [key] if (key := os.environ.get(HASH_KEY_VARIABLE)) else []

    def server_started_at(self) -> datetime | None:
        """Return when a `serve` last started on this store, if one ever has."""
        return None

    @abstractmethod
    def running(self) -> list[RunningCall]:
        """Return the calls in flight, oldest first. ClickHouse knows of none."""

    @abstractmethod
    def dropped(self) -> DroppedCounts:
        """Return what the store knows it is missing. ClickHouse knows of nothing."""

    @abstractmethod
    def add(self, records: Iterable[CallRecord], *, replace: bool = False) -> int:
        """Store the records whose id is new, and return how many those were.

        A stored call whose end was only presumed is replaced by its real end. With `replace`, any
        stored call is replaced by the record that has its id.

        All of them are on disk on return, or none is. The store is created if need be. A record
        that cannot be stored is an InputError, as is a store that is read-only (ClickHouse).
        """

    @abstractmethod
    def cursor(self) -> int:
        """Return the `load_sequence` of the latest load, or 0. ClickHouse raises InputError.

        A local store's `calls` has that extra column, which only grows. So the calls that have
        arrived since an earlier session are those `WHERE load_sequence > $its_cursor`.
        """

    @abstractmethod
    def _execute(self, sql: str, values: dict[str, object]) -> Iterator[Row]:
        """Run SQL whose times, in and out, are naive UTC."""

    def _stream(self, sql: str, params: Params | None) -> Iterator[Row]:
        """Bind the parameters, run the SQL, and yield its rows with their times in UTC."""
        for row in self._execute(sql, bind_parameters(sql, params)):
            yield tuple([as_utc(v) if isinstance(v, datetime) else v for v in row])


class Source(ABC):
    """Answers queries: a store, or the server that holds one.

    A source is cheap to keep, and safe to share between threads. `str()` names it, without any
    password.
    """

    # Only a store on this machine's disk has one.
    folder: Path | None = None

    @abstractmethod
    def ask(
        self,
        query: Callable[Concatenate[Session, QueryArguments], QueryResult],
        /,
        *args: QueryArguments.args,
        **kwargs: QueryArguments.kwargs,
    ) -> QueryResult:
        """Return what `query` gives for a session and these arguments. See `queries`."""

    @abstractmethod
    def now(self) -> datetime:
        """Return the time where the queries run. An age such as `15m` counts back from it."""


class Store(Source):
    """A source whose queries run in this process."""

    def ask(
        self,
        query: Callable[Concatenate[Session, QueryArguments], QueryResult],
        /,
        *args: QueryArguments.args,
        **kwargs: QueryArguments.kwargs,
    ) -> QueryResult:
        with self.session() as session:
            return query(session, *args, **kwargs)

    def now(self) -> datetime:
        return datetime.now(UTC)

    @abstractmethod
    def session(self, on_progress: OnProgress | None = None) -> AbstractContextManager[Session]:
        """Open the store, brought up to date, for the length of a `with` block.

        Other readers of a local store wait meanwhile, so make a page's queries in one session and
        draw afterwards. A store that does not exist has no calls, and is not created. One that
        cannot be read is an InputError. `on_progress` is called only during a long load.
        """


def with_descendants(ids: set[str], children_of: Callable[[set[str]], set[str]]) -> set[str]:
    """Return `ids` and the ids of the calls nested in those calls, at any depth."""
    found: set[str] = set()
    while ids:
        found |= ids
        ids = children_of(ids) - found
    return found


def prepend_ctes(tables: str, sql: str) -> str:
    """Return the SELECT `sql` with the common table expressions `tables` before any of its own."""
    sql, had_with = re.subn(r"(?i)^\s*WITH\b", "", sql)
    return f"WITH {tables}{',' * had_with} {sql}"


def bind_parameters(sql: str, params: Params | None) -> dict[str, object]:
    """Return the parameters that `sql` mentions, converted to types that a driver accepts."""
    given = params or {}
    return {name: _to_sql_value(given[name]) for name in PARAMETER.findall(sql) if name in given}


def _to_sql_value(value: object) -> object:
    """Convert a parameter for the drivers: times to naive UTC, and collections to lists."""
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        # A command line can hold lone surrogates, which no stored text does.
        return value.encode(errors="replace").decode()
    if isinstance(value, list | tuple | set | frozenset):
        return [_to_sql_value(item) for item in value]
    return value
