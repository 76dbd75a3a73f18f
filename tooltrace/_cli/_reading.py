"""Gives the commands that read a store their shared options, progress bar and notices."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Concatenate, TypedDict, TypeVar

import click
from click.core import ParameterSource

from tooltrace import _config
from tooltrace._analysis.absence import EmptyStore, NoSuchName, NoSuchValue, OtherPeriod, absence
from tooltrace._analysis.calls import EVERY_CALL, CallFilter
from tooltrace._analysis.scope import DEFAULT_SINCE, SEGMENT_FIELDS, Scope
from tooltrace._analysis.wording import plural
from tooltrace._cli._terminal import local_time, print_note, progress_bar
from tooltrace._store import DroppedCounts, Session, Source, Store, open_source
from tooltrace._store.interface import QueryArguments, QueryResult

_Command = TypeVar("_Command", bound=Callable[..., None])
_OPTIONS = (
    click.option(
        "--store",
        metavar="STORE",
        help="A folder, or a server's or ClickHouse's URL.  [default: the one being written]",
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


class ScopeOptions(TypedDict):
    """The options that select calls, which a command takes as its keyword arguments."""

    since: str
    until: str | None
    service: str | None
    tool: str | None
    where: tuple[str, ...]


def reader_options(command: _Command) -> _Command:
    """Give a command the options `store` and `as_json`, and those of `ScopeOptions`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def parse_reader_options(
    store: str | None, filters: ScopeOptions, *, is_lookup: bool = False
) -> tuple[Source, Scope]:
    """Return the source and scope that `reader_options` name.

    An age such as `1h` counts back from the clock of the store's machine. With `is_lookup`, the
    calls are named by id or file, so they are found at any age unless `--since` was given.
    """
    since_source = click.get_current_context().get_parameter_source("since")
    if is_lookup and since_source is ParameterSource.DEFAULT:
        filters = {**filters, "since": "all"}
    source = open_source(_config.store_location(store))
    return source, Scope.parse(**filters, now=source.now())


def store_flag(given: str | None) -> str:
    """Return the `--store` option for a suggested command, with no ClickHouse password in it."""
    if given is None:
        return ""
    is_secret = "://" in given and not given.startswith(("http://", "https://"))
    return " --store URL" if is_secret else f" --store {shlex.quote(given)}"


@contextmanager
def open_session(store: Store) -> Iterator[Session]:
    """Open a session. Standard error shows a long load's progress, and anything that was lost."""
    with ExitStack() as resources:
        with progress_bar("Loading new calls") as show:
            session = resources.enter_context(store.session(show))
        _warn_of_dropped(session.dropped())
        yield session


def ask_with_notices(
    source: Source,
    query: Callable[Concatenate[Session, QueryArguments], QueryResult],
    /,
    *args: QueryArguments.args,
    **kwargs: QueryArguments.kwargs,
) -> QueryResult:
    """Run a query on a store or a server, showing a long load's progress and any lost calls."""
    if isinstance(source, Store):
        with open_session(source) as session:
            return query(session, *args, **kwargs)
    from tooltrace._store.remote import RemoteStore

    assert isinstance(source, RemoteStore)
    answer, dropped = source.ask_with_dropped(query, *args, **kwargs)
    _warn_of_dropped(dropped)
    return answer


def _warn_of_dropped(dropped: DroppedCounts) -> None:
    lost, skipped = dropped
    missing = [f"lost at least {plural(lost, 'call')}"] if lost else []
    missing += [f"skipped {plural(skipped, 'unreadable journal line')}"] if skipped else []
    if missing:
        print_note(f"Warning: this store has {' and '.join(missing)}, so counts may be low.")


def explain_no_calls(source: Source, scope: Scope, matching: CallFilter = EVERY_CALL) -> list[str]:
    """Return lines that say why no call matched, and what to try."""
    match source.ask(absence, scope, matching):
        case OtherPeriod(last_at):
            are_older = scope.since is not None and last_at < scope.since
            others = "older calls" if are_older else "calls outside it"
            option = "--since all" if scope.until is None else "--since all, without --until"
            return [
                f"No calls in this period, but there are {others}: try {option}",
                f"The latest was at {local_time(last_at)}.",
            ]
        case EmptyStore(running):
            return [
                f"No calls have been recorded in {source}",
                f"{plural(running, 'call')} started and will show on ending."
                if running
                else "Add `import tooltrace.auto` to your agent and run it, or try "
                "`tooltrace demo`.",
            ]
        case NoSuchName(column, name, busiest):
            others = f"The busiest {column}s are: {', '.join(busiest)}"
            missing = f"No calls of the {column} {name!r} have been recorded."
            return [missing, others] if busiest else [missing]
        case NoSuchValue(key, values, commonest):
            if not (known := ", ".join(commonest)):
                return [describe_missing_key(key)]
            wanted = " or ".join(map(repr, values))
            return [f"No call has the {key} {wanted}.", f"The commonest values are: {known}"]
    return ["No calls match these filters."]


def describe_missing_key(key: str) -> str:
    """Return the sentence that says that no call has this field or attribute."""
    if key in SEGMENT_FIELDS:
        return f"No call has its {key} recorded."
    return f"No call has an attribute {key!r}. The other keys are: {', '.join(SEGMENT_FIELDS)}"
