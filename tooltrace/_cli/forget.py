"""`tooltrace forget`: erases calls."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import click

from tooltrace import _config
from tooltrace._analysis.calls import CallFilter, filter_sql
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.unchecked import unchecked_calls
from tooltrace._analysis.wording import plural
from tooltrace._cli._reading import open_session
from tooltrace._cli._terminal import escape_unprintable, print_lines, until_pipe_closes
from tooltrace._errors import InputError
from tooltrace._model.journal_format import MANIFEST
from tooltrace._store import Params, Store, open_store

_NO_MATCH = "No calls match these filters."
_OUT_OF_REACH = "This cannot reach spans that were already exported, or copies of the store."
_SPOOLS = "Calls that programs have not shipped yet are still in their spools, and may match."
_DEFINITIONS = "Tools' definitions stay in the spans of the model turns that are not erased."


class _Matches(NamedTuple):
    """Counts what the filters match. `str()` gives a phrase such as "3 calls and 1 model turn"."""

    calls: int
    # Calls that may match too, but whose masked values cannot be compared.
    unchecked: int
    # The turns that match, or with --tool, that tool's definitions.
    offers: str = ""

    def __str__(self) -> str:
        calls = plural(self.calls, "call") if self.calls else ""
        return " and ".join(filter(None, (calls, self.offers)))


@click.command("forget")
@click.option(
    "--store",
    metavar="STORE",
    help="A store's folder or ClickHouse URL.  [default: the one being written]",
)
@click.option("--conversation", metavar="ID", help="This conversation or run.")
@click.option(
    "--where",
    multiple=True,
    metavar="KEY=VALUE",
    help="Calls with this attribute or field, as in `calls`.",
)
@click.option("--service", metavar="NAME", help="Calls of this service.")
@click.option("--tool", metavar="NAME", help="Calls of this tool; _unknown for invented names.")
@click.option(
    "--since",
    metavar="WHEN",
    default="all",
    show_default=True,
    help="An age (15m, 24h, 7d), a date or time, or 'all'.",
)
@click.option("--until", metavar="WHEN", help="Calls that started before this.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def command(
    store: str | None,
    conversation: str | None,
    where: tuple[str, ...],
    service: str | None,
    tool: str | None,
    since: str,
    until: str | None,
    yes: bool,
) -> None:
    """Erase the calls that meet every filter, and the calls nested in them, from the store.

    For ClickHouse, print the statements that erase them.
    """
    for flag, value in (("conversation", conversation), ("service", service), ("tool", tool)):
        if value is not None and not value.strip():
            raise InputError(f"--{flag} is empty")
    scope = Scope.parse(since=since, until=until, service=service, tool=tool, where=where)
    if scope == Scope() and conversation is None:
        raise InputError(
            "say which calls to erase, with --conversation, --where, --service, --tool, --since "
            "or --until"
        )
    matching = CallFilter.parse(conversation=conversation)
    location = _config.store_location(store)
    if isinstance(location, Path):
        found = _erase(location, scope, matching, is_allowed=yes)
        if str(found) and not yes:
            # The store is closed meanwhile, so that no other reader waits for the answer.
            _confirm(f"Erase {found} from {location}? That cannot be undone.")
            found = _erase(location, scope, matching, is_allowed=True)
        _print_summary(location, found)
    else:
        found = _print_statements(open_store(location), scope, matching)
    if found.unchecked:
        print_lines([_unchecked_message(found.unchecked)], aside=True)
        sys.exit(1)


def _erase(folder: Path, scope: Scope, matching: CallFilter, *, is_allowed: bool) -> _Matches:
    """Find the matching calls in a local store, and erase them if `is_allowed`."""
    from tooltrace._services.serve import totals
    from tooltrace._store.local.store import LocalSession, LocalStore

    with open_session(LocalStore(folder, is_for_erasing=True)) as session:
        assert isinstance(session, LocalSession)

        def query(sql: str, params: Params) -> list[tuple[Any, ...]]:
            return session.query(sql, params) + session.query_unended(sql, params)

        ids = session.ids_to_forget(*filter_sql(session, scope, matching))
        unchecked = unchecked_calls(session, scope, matching, query, ids)
        turns = filter_sql(session, scope.replace(tool=None), matching)
        offers = session.mark_offers(ids, *turns, scope.tool)
        # With no match there may still be traces to clear, if an earlier run was killed.
        if is_allowed or not (ids or offers):
            session.forget(ids)
            totals.drop_erased_names(folder, session)
    kind = "definition" if scope.tool else "model turn"
    return _Matches(len(ids), unchecked, plural(offers, kind) if offers else "")


def _unchecked_message(count: int) -> str:
    return (
        f"{plural(count, 'call')} cannot be checked, and may match: the value is masked there, "
        "and has no fingerprint that is known to be of this store's key. Run this again with "
        f"{_config.HASH_KEY_VARIABLE} set to the key that recorded them, which is hash_key in that "
        f"store's {MANIFEST}. Or erase them by --service, --tool, --since or --until."
    )


def _confirm(question: str) -> None:
    """Ask a yes-or-no question, and exit unless the answer is yes."""
    click.echo(f"{escape_unprintable(question)} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        click.echo(err=True)
        raise InputError("there was no answer, so nothing was erased: add --yes to go ahead")
    if answer.strip().lower() not in ("y", "yes"):
        print_lines(["Nothing was erased."], aside=False)
        sys.exit(1)


def _print_summary(folder: Path, found: _Matches) -> None:
    """Print what was erased, and where copies of it may remain."""
    from tooltrace._store.local import senders
    from tooltrace._store.local.erasing import foreign_files

    if str(found):
        lines = [f"Erased {found} from {folder}.", _OUT_OF_REACH]
    else:
        lines = [f"{'' if found.unchecked else f'{_NO_MATCH} '}Nothing was erased from {folder}."]
    if senders.load_server_start(folder):
        lines.append(_SPOOLS)
    if (folder / MANIFEST).exists():
        lines += [f"Left as it is, and not searched: {path}" for path in foreign_files(folder)]
    print_lines(lines, aside=False)


def _print_statements(store: Store, scope: Scope, matching: CallFilter) -> _Matches:
    """Print the statements that would erase the matching calls from ClickHouse."""
    from tooltrace._store.clickhouse.store import ClickHouseSession

    with store.session() as session:
        assert isinstance(session, ClickHouseSession)
        calls, turns, statements = session.erase_statements(
            *filter_sql(session, scope, matching), with_turns=scope.tool is None
        )
        unchecked = unchecked_calls(session, scope, matching, session.query)
    found = _Matches(calls, unchecked, plural(turns, "model turn") if turns else "")
    if statements:
        with until_pipe_closes():
            click.echo("\n".join(statements))
        advice = f"tooltrace only reads {store}. Run these statements there to erase"
        print_lines([f"{advice} {found}.", _OUT_OF_REACH, _DEFINITIONS], aside=True)
    elif not unchecked:
        print_lines([_NO_MATCH], aside=True)
    return found
