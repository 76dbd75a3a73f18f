"""`tooltrace forget`: erases calls."""

import sys
from pathlib import Path

import click

from tooltrace import _config
from tooltrace._analysis.calls import CallFilter, condition
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.wording import counted
from tooltrace._cli._reading import loaded
from tooltrace._cli._terminal import explain, plain, until_pipe_closes
from tooltrace._errors import InputError
from tooltrace._model.journal_format import MANIFEST
from tooltrace._store import Store, open_store

_NO_MATCH = "No calls match these filters."
_OUT_OF_REACH = (
    "This cannot reach spans that were already exported, copies of the store, or files that are "
    "imported again."
)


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
    """Erase the calls that meet every filter, for good.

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
    opened = open_store(location)
    if not isinstance(location, Path):
        _print_statements(opened, scope, matching)
        return
    count = _erase(opened, location, scope, matching, is_allowed=yes)
    if count and not yes:
        # The store is closed meanwhile, so that no other reader waits for the answer.
        _confirm(f"Erase {counted(count, 'call')} from {location}? That cannot be undone.")
        count = _erase(opened, location, scope, matching, is_allowed=True)
    _say_what_was_done(location, count)


def _erase(
    store: Store, folder: Path, scope: Scope, matching: CallFilter, *, is_allowed: bool
) -> int:
    """Return how many calls match, and erase them if that is allowed."""
    from tooltrace._services.serve import totals
    from tooltrace._store.local.store import LocalSession

    with loaded(store) as session:
        assert isinstance(session, LocalSession)
        selected = condition(session, scope, matching)
        count = session.forgettable(*selected)
        # With no match there may still be traces to clear, if an earlier run was killed.
        if is_allowed or not count:
            session.forget(*selected)
            totals.follow_forgetting(folder, session)
    return count


def _confirm(question: str) -> None:
    click.echo(f"{plain(question)} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        click.echo(err=True)
        raise InputError("there was no answer, so nothing was erased: add --yes to go ahead")
    if answer.strip().lower() not in ("y", "yes"):
        explain(["Nothing was erased."], aside=False)
        sys.exit(1)


def _say_what_was_done(folder: Path, count: int) -> None:
    from tooltrace._store.local.erasing import foreign_files

    lines = [f"Erased {counted(count, 'call')} from {folder}.", _OUT_OF_REACH]
    lines = lines if count else [f"{_NO_MATCH} Nothing was erased from {folder}."]
    if (folder / MANIFEST).exists():
        lines += [f"Left as it is, and not searched: {path}" for path in foreign_files(folder)]
    explain(lines, aside=False)


def _print_statements(store: Store, scope: Scope, matching: CallFilter) -> None:
    from tooltrace._store.clickhouse.store import ClickHouseSession

    with store.session() as session:
        assert isinstance(session, ClickHouseSession)
        count, statements = session.erasing(*condition(session, scope, matching))
    if not count:
        explain([_NO_MATCH], aside=True)
        return
    with until_pipe_closes():
        click.echo("\n".join(statements))
    found = f"tooltrace only reads {store}. Run these statements there to erase"
    explain([f"{found} {counted(count, 'call')}.", _OUT_OF_REACH], aside=True)
