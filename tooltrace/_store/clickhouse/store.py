"""Reads calls from the spans that an OpenTelemetry Collector has put into ClickHouse."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial

import clickhouse_connect
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from tooltrace._errors import InputError
from tooltrace._model.record import FIELDS, CallRecord
from tooltrace._model.span_format import KEYS
from tooltrace._store.clickhouse import catalogue
from tooltrace._store.clickhouse.address import Address
from tooltrace._store.clickhouse.script import ROWS, VIEW
from tooltrace._store.clickhouse.span_columns import SELECT_CALLS, SPANS, old_rows_default
from tooltrace._store.corrections import CorrectionLists, corrected_calls, decision_sql
from tooltrace._store.dialect import ClickHouseDialect
from tooltrace._store.interface import (
    PARAMETER,
    DroppedCounts,
    OnProgress,
    Params,
    Row,
    RunningCall,
    Session,
    Store,
    prepend_ctes,
    with_descendants,
)

# This drops repeated spans. The key has more than the id, because ClickHouse applies a filter
# before LIMIT BY only if the filter is on the key's columns.
_FROM_SPANS = f"SELECT * FROM ({SELECT_CALLS}) LIMIT 1 BY started_at, service, tool, id"
_SETTINGS = {
    "readonly": 2,
    # The rest make names, NULLs and empty aggregates behave as in standard SQL.
    "prefer_column_name_to_alias": 1,
    "aggregate_functions_null_for_empty": 1,
    "join_use_nulls": 1,
    "group_by_use_nulls": 1,
    "cast_keep_nullable": 1,
    "union_default_mode": "DISTINCT",
    "output_format_json_escape_forward_slashes": 0,
}
_TYPES = {
    bool: "Bool",
    int: "Int64",
    float: "Float64",
    str: "String",
    datetime: "DateTime64(6, 'UTC')",
}
_CONNECT_TIMEOUT_SECONDS = 5
_MAX_CAUSE_CHARS = 300
# ClickHouse takes a statement of up to 256 KiB.
_IDS_PER_STATEMENT = 4000

# The driver logs each failure that it also raises, which would print it twice.
logging.getLogger("clickhouse_connect").addHandler(logging.NullHandler())


class ClickHouseStore(Store):
    """A ClickHouse database. Each session opens a connection of its own."""

    def __init__(self, address: Address) -> None:
        self._address = address

    def __str__(self) -> str:
        return str(self._address)

    @contextmanager
    def session(self, on_progress: OnProgress | None = None) -> Iterator[Session]:
        """Connect in read-only mode for the length of a `with` block."""
        address = self._address
        with _as_input_errors(address):
            client = clickhouse_connect.get_client(
                host=address.host,
                port=address.port,
                interface="https" if address.secure else "http",
                username=address.user,
                password=address.password,
                database=address.database,
                settings=_SETTINGS,
                connect_timeout=_CONNECT_TIMEOUT_SECONDS,
                # A server-side session would allow only one query at a time.
                autogenerate_session_id=False,
            )
        with closing(client):
            yield ClickHouseSession(client, address)


class ClickHouseSession(Session):
    """Runs read-only queries, with `calls` and the catalogue defined as CTEs before each one."""

    dialect = ClickHouseDialect()
    approximate = True

    def __init__(self, client: Client, address: Address) -> None:
        self._client = client
        self._address = address
        with _as_input_errors(address):
            tables = {row[0] for row in client.query("SHOW TABLES").result_rows}
            described = client.query(f"DESCRIBE {VIEW}").result_rows if VIEW in tables else []
        if not tables & {SPANS, VIEW}:
            raise InputError(f"{address} has no table {SPANS}: the Collector creates it on start")
        self._tables = tables
        self._catalogue = catalogue.relation_selects(has_spans=SPANS in tables)
        # Without the view, every query takes the spans apart again.
        columns = {row[0] for row in described}
        self._calls = _select_from_view(columns) if columns else _FROM_SPANS
        lists = CorrectionLists.load()
        if lists.tables or self._has_corrections_to_undo(lists, columns):
            decided = (
                f"SELECT *, {decision_sql(self.dialect, lists)} AS decision FROM ({self._calls})"
            )
            self._calls = corrected_calls(self.dialect, decided)

    def running(self) -> list[RunningCall]:
        return []

    def dropped(self) -> DroppedCounts:
        return DroppedCounts()

    def add(self, records: Iterable[CallRecord], *, replace: bool = False) -> int:
        raise InputError(f"{self._address} is only read: send spans to its Collector instead")

    def cursor(self) -> int:
        raise InputError(f"this needs a local store, and {self._address} is not one")

    def erase_statements(
        self, where: str, params: Params, *, with_turns: bool = False
    ) -> tuple[int, int, list[str]]:
        """Return the numbers of calls and turns to erase, and the statements that erase them.

        Those are the calls that meet `where`, and the calls and turns nested in them. `with_turns`
        adds the turns that meet `where`, which must then not name a tool. The statements hold only
        ids, since ClickHouse logs their text.
        """
        # Either table may keep a call for longer than the other.
        sources = [f"({_FROM_SPANS}) AS spans"] * (SPANS in self._tables)
        sources += ["calls"] * (VIEW in self._tables)
        found = with_descendants(
            self._ids(sources, where, params), partial(self._child_ids, sources)
        )
        turns = self._child_ids(["turns"], found)
        if with_turns:
            turns |= self._ids(["turns"], where, params)
        id_in = [
            (SPANS, f"SpanAttributes['{KEYS['id']}']", found),
            (SPANS, catalogue.TURN_ID, turns),
            (ROWS, "id", found),
        ]
        statements = [
            f"ALTER TABLE {_quote(self._address.database, '`')}.{table} DELETE WHERE {column} IN "
            f"({', '.join(map(_quote, chunk))}) "
            "SETTINGS mutations_sync = 2;"
            for table, column, ids in id_in
            if table in self._tables
            for chunk in _chunks(ids)
        ]
        return len(found), len(turns), statements

    def _ids(self, relations: list[str], where: str, params: Params) -> set[str]:
        """Return the ids of the rows that meet `where` in any of the relations."""
        selects = (f"SELECT id FROM {relation} WHERE {where}" for relation in relations)
        return {id for sql in selects for (id,) in self.query(sql, params)}

    def _child_ids(self, relations: list[str], parents: set[str]) -> set[str]:
        """Return the ids of the rows whose `parent_id` is among `parents`."""
        children: set[str] = set()
        for chunk in _chunks(parents):
            children |= self._ids(relations, "parent_id IN $parents", {"parents": chunk})
        return children

    def _has_corrections_to_undo(self, lists: CorrectionLists, columns: set[str]) -> bool:
        """Say whether any call was corrected by a list that the reader's file no longer has.

        This reads one column or one attribute, which is far quicker than reading `calls`.
        """
        note = "uncorrected_verdict"
        if lists.folders == [] or (columns and note not in columns):
            return False
        source = ROWS
        if not columns:
            source = f"""(SELECT SpanAttributes['{KEYS[note]}'] AS {note} FROM {SPANS}
                WHERE mapContains(SpanAttributes, '{KEYS[note]}'))"""
        return bool(
            self.query(f"SELECT 1 FROM {source} WHERE {lists.undo_condition(self.dialect)} LIMIT 1")
        )

    def _execute(self, sql: str, values: dict[str, object]) -> Iterator[Row]:
        """Run SQL with typed parameters, after the CTEs for `calls` and any catalogue table."""
        sql = PARAMETER.sub(lambda name: f"{{{name[1]}:{_type_of(values[name[1]])}}}", sql)
        named = [f"calls AS ({self._calls})"]
        named += [
            f"{name} AS ({select})" for name, select in self._catalogue.items() if name in sql
        ]
        sql = prepend_ctes(", ".join(named), sql)
        bound = {name: _times_as_text(value) for name, value in values.items()}
        with (
            _as_input_errors(self._address),
            self._client.query_rows_stream(sql, bound, query_tz=UTC) as rows,
        ):
            for row in rows:
                yield tuple(row)


def _chunks(ids: set[str]) -> list[list[str]]:
    """Split ids into sorted lists that each fit in one statement."""
    ordered = sorted(ids)
    return [ordered[at : at + _IDS_PER_STATEMENT] for at in range(0, len(ids), _IDS_PER_STATEMENT)]


def _select_from_view(columns: set[str]) -> str:
    """Return the SELECT for `calls`, adding the fields that an earlier release's view lacks."""
    lacking = [f"{old_rows_default(name)} AS {name}" for name in FIELDS if name not in columns]
    return f"SELECT {', '.join(['*', *lacking])} FROM {VIEW}"


def _quote(text: str, quote: str = "'") -> str:
    """Return `text` as a quoted SQL literal or name.

    Whoever sent a span chose its id, so everything but letters and digits is escaped.
    """
    escaped = re.sub(rb"\W", lambda byte: b"\\x%02x" % ord(byte[0]), text.encode())
    return f"{quote}{escaped.decode()}{quote}"


def _type_of(value: object) -> str:
    """Return the ClickHouse type with which a parameter's value is bound."""
    if isinstance(value, list):
        return f"Array({_type_of(value[0]) if value else 'String'})"
    return "Nullable(String)" if value is None else _TYPES[type(value)]


def _times_as_text(value: object) -> object:
    """Convert the times in a parameter to text.

    The driver would drop the microseconds, and shift the time to the server's zone.
    """
    if isinstance(value, list):
        return [_times_as_text(item) for item in value]
    return value.isoformat(" ", "microseconds") if isinstance(value, datetime) else value


@contextmanager
def _as_input_errors(address: Address) -> Iterator[None]:
    """Turn a failure of the driver into a one-line InputError that has no password in it."""
    try:
        yield
    except (ClickHouseError, OSError) as error:
        root: BaseException = error
        while (earlier := root.__cause__ or root.__context__) is not None:
            root = earlier
        cause = str(root if isinstance(root, OSError) else error)
        if address.password:
            cause = cause.replace(address.password, "***")
        cause = " ".join(cause.split())[:_MAX_CAUSE_CHARS]
        raise InputError(f"cannot read {address}: {cause}") from None
