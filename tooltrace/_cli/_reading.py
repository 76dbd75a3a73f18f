"""What the commands that read a store have in common: options, loading and notices."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import click
from click.core import ParameterSource

from tooltrace._analysis.calls import EVERY_CALL, CallFilter, extent
from tooltrace._analysis.scope import DEFAULT_SINCE, SEGMENT_FIELDS, Scope
from tooltrace._analysis.sql import value_of
from tooltrace._analysis.wording import counted
from tooltrace._cli._terminal import local_time, note, progress_bar
from tooltrace._store import Session, Store

_Command = TypeVar("_Command", bound=Callable[..., None])
_NAMES_SHOWN = 8
_OPTIONS = (
    click.option(
        "--store",
        metavar="STORE",
        help="A store's folder or ClickHouse URL.  [default: the one being written]",
    ),
    click.option(
        "--since",
        metavar="WHEN",
        default=DEFAULT_SINCE,
        show_default=True,
        help="An age (15m, 24h, 7d), a date or time, or 'all'.",
    ),
    click.option("--until", metavar="WHEN", help="Only calls that started before this."),
    click.option("--service", metavar="NAME", help="Only this service."),
    click.option("--tool", metavar="NAME", help="Only this tool; _unknown for invented names."),
    click.option(
        "--where",
        multiple=True,
        metavar="KEY=VALUE",
        help=f"Only calls with this value. KEY is {', '.join(SEGMENT_FIELDS)} or an attribute.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Write JSON."),
)


def reader_options(command: _Command) -> _Command:
    """Give a command `store`, `since`, `until`, `service`, `tool`, `where` and `as_json`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def since_for(ids: tuple[str, ...], since: str) -> str:
    """A call that is asked for by id is found at any age, unless `--since` was given."""
    source = click.get_current_context().get_parameter_source("since")
    return "all" if ids and source is ParameterSource.DEFAULT else since


def store_flag(given: str | None) -> str:
    """Return what a suggested command needs to read this store. A URL may hold a password."""
    if given is None:
        return ""
    return " --store URL" if "://" in given else f" --store {shlex.quote(given)}"


@contextmanager
def loaded(store: Store) -> Iterator[Session]:
    """Open a session. Standard error shows a long load's progress, and anything that was lost."""
    with ExitStack() as resources:
        with progress_bar("Loading new calls") as show:
            session = resources.enter_context(store.session(show))
        lost, skipped = session.dropped()
        missing = [f"lost at least {counted(lost, 'call')}"] if lost else []
        missing += [f"skipped {counted(skipped, 'unreadable journal line')}"] if skipped else []
        if missing:
            note(f"Warning: this store has {' and '.join(missing)}, so counts may be low.")
        yield session


def why_empty(
    store: Store, session: Session, scope: Scope, matching: CallFilter = EVERY_CALL
) -> list[str]:
    """Say why no call matched, and what to try."""
    ever = scope.replace(since=None, until=None)
    found = extent(session, ever, matching)
    if found.last_at is not None:
        are_older = scope.since is not None and found.last_at < scope.since
        others = "older calls" if are_older else "calls outside it"
        option = "--since all" if scope.until is None else "--since all, without --until"
        return [
            f"No calls in this period, but there are {others}: try {option}",
            f"The latest was at {local_time(found.last_at)}.",
        ]
    if not extent(session, Scope()).calls:
        running = len(session.running())
        return [
            f"No calls have been recorded in {store}",
            f"{counted(running, 'call')} started and will show on ending."
            if running
            else "Add `import tooltrace.auto` to your agent and run it, or try `tooltrace demo`.",
        ]
    for column, name in (("service", scope.service), ("tool", scope.tool)):
        if name is not None and not extent(session, Scope().replace(**{column: name})).calls:
            sql = f"""
                SELECT {column} FROM calls WHERE outcome <> 'unknown_tool'
                GROUP BY {column} ORDER BY count(*) DESC, {column} LIMIT {_NAMES_SHOWN}"""
            names = ", ".join(known for (known,) in session.query(sql))
            busiest = [f"The busiest {column}s are: {names}"] if names else []
            return [f"No calls of the {column} {name!r} have been recorded.", *busiest]
    for key, values in scope.where:
        if not extent(session, Scope(where=((key, values),))).calls:
            return _why_no_value(session, key, values)
    return ["No calls match these filters."]


def _why_no_value(session: Session, key: str, values: tuple[str, ...]) -> list[str]:
    sql = f"""
        SELECT known FROM (SELECT {value_of(session, key, "key")} AS known FROM calls) AS valued
        WHERE known IS NOT NULL GROUP BY known ORDER BY count(*) DESC, known LIMIT {_NAMES_SHOWN}"""
    if known := ", ".join(value for (value,) in session.query(sql, {"key": key})):
        wanted = " or ".join(map(repr, values))
        return [f"No call has the {key} {wanted}.", f"The commonest values are: {known}"]
    return [no_such_key(key)]


def no_such_key(key: str) -> str:
    if key in SEGMENT_FIELDS:
        return f"No call has its {key} recorded."
    return f"No call has an attribute {key!r}. The other keys are: {', '.join(SEGMENT_FIELDS)}"
