"""`tooltrace import`: loads calls from files and folders."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

import click

from tooltrace._analysis.wording import plural
from tooltrace._cli._reading import store_flag
from tooltrace._cli._terminal import local_time, print_lines, print_note, progress_bar
from tooltrace._clock import utc_now
from tooltrace._errors import InputError

if TYPE_CHECKING:
    from tooltrace._intake.importing import ImportSummary
    from tooltrace._store.local.store import LocalStore


@click.command("import")
@click.argument("paths", nargs=-1, type=click.UNPROCESSED, metavar="[PATH]...")
@click.option("--store", metavar="FOLDER", help="A local store.  [default: the one being written]")
@click.option("--service", metavar="NAME", help="Put the calls under this service.")
@click.option("--follow", is_flag=True, help="Keep importing as the files grow, until stopped.")
def command(paths: Sequence[str], store: str | None, service: str | None, follow: bool) -> None:
    """Load coding agents' transcripts, message lists, traces, or the output of `calls --json`.

    A PATH is a file, which may be compressed, a folder, or - for standard input. With none, the
    folders of Claude Code, Codex and Gemini CLI are read. A file that has not changed since it was
    imported is skipped, and no call counts twice.
    """
    from tooltrace._intake.destination import local_store
    from tooltrace._intake.folders import agents_folders

    if service is not None and not service.strip():
        raise InputError("--service is empty")
    if follow and "-" in paths:
        raise InputError("--follow needs files or folders, and cannot read standard input again")
    destination = local_store(store)
    if not (paths or _existing_paths(agents_folders())):
        raise InputError(f"give a file or folder: there is no {' or '.join(agents_folders())}")
    if follow:
        _follow(destination, paths, service)
        return
    paths = paths or _existing_paths(agents_folders())
    imported = _import(destination, paths, service)
    for warning in _warnings(imported):
        print_note(warning)
    folders = [path for path in paths if path != "-" and Path(path).is_dir()]
    if folders and not (imported.understood_files or imported.unchanged_files):
        files = plural(imported.passed_over_files + len(imported.bad_files), "file")
        raise InputError(f"none of the {files} in {', '.join(folders)} could be imported")
    is_lost = imported.lone_results or any(not each.is_unfinished for each in imported.damage)
    if is_lost and not (imported.calls or imported.excluded or imported.unchanged_files):
        raise InputError("no call could be read together with its result")
    lines = [_summary(imported)]
    if imported.first and imported.last:
        since = f"{imported.first.astimezone():%Y-%m-%d}"
        lines += [
            f"The calls started from {local_time(imported.first)} to {local_time(imported.last)}.",
            f"See them with: tooltrace report --since {since}{store_flag(store)}",
        ]
    print_lines(lines, aside=False)


def _import(store: LocalStore, paths: Sequence[str], service: str | None) -> ImportSummary:
    from tooltrace._intake.importing import import_files

    with progress_bar("Reading files", notable_bytes=2**26) as show:
        return import_files(store, paths, service, show)


def _follow(store: LocalStore, given: Sequence[str], service: str | None) -> None:
    """Import the files whenever they change, until the process is stopped.

    Each warning is printed once. An error ends the command only during the first import.
    """
    from tooltrace._intake.folders import agents_folders, poll_for_changes

    stop, printed = Event(), set[str]()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    # An agent's folder may be made, and a named file be moved away, while this runs.
    wanted = given or agents_folders()
    for poll, _ in enumerate(poll_for_changes(wanted, store.folder, stop)):
        try:
            imported = _import(
                store, _existing_paths(wanted) if poll or not given else given, service
            )
        except InputError as error:
            if not poll:
                raise
            warnings = [f"Could not import: {error}"]
        else:
            imported.damage = [each for each in imported.damage if not each.is_unfinished]
            warnings = list(_warnings(imported))
            if imported.new or imported.corrected or not poll:
                print_lines([f"{local_time(utc_now())}  {_summary(imported)}"], aside=False)
        for warning in warnings:
            if warning not in printed:
                printed.add(warning)
                print_note(warning)
        if not poll:
            print_note(f"Following {', '.join(_existing_paths(wanted))}. Stop with Ctrl-C.")


def _existing_paths(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if Path(path).exists()]


def _warnings(imported: ImportSummary) -> Iterator[str]:
    """Yield a message for each file, line or result that had to be left out."""
    for cause in imported.bad_files:
        yield f"Left out a file: {cause}"
    for lines, first, is_unfinished in imported.damage:
        if is_unfinished:
            yield f"Left out an unfinished last line, which is read once it is whole: {first}"
        else:
            yield f"Left out {plural(lines, 'damaged line')}, and read the rest: {first}"
    for name, count in imported.lone_results.items():
        yield (
            f"Left out {plural(count, 'tool result')} in {name} with no call of the same id. "
            "If another file has the calls, import both together."
        )


def _summary(imported: ImportSummary) -> str:
    """Return the sentences that say what an import stored, skipped and left out."""
    repeats = imported.calls - imported.new - imported.erased - imported.corrected
    skipped = f", and skipped {repeats:,} already counted" if repeats > 0 else ""
    if imported.calls:
        found = f"Imported {plural(imported.new, 'new call')}{skipped}."
    else:
        found = "Imported 0 new calls." if imported.unchanged_files else "Found no tool calls."
    return " ".join([found, *_summary_details(imported)])


def _summary_details(imported: ImportSummary) -> Iterator[str]:
    """Yield a sentence for each kind of thing that was corrected, skipped or left out."""
    if imported.corrected:
        yield f"Corrected {plural(imported.corrected, 'stored call')}."
    if imported.unchanged_files:
        yield f"Skipped {plural(imported.unchanged_files, 'unchanged file')}."
    if imported.ignored_spans:
        yield f"Ignored {plural(imported.ignored_spans, 'span')} not about a tool."
    if imported.excluded:
        yield f"Left out {plural(imported.excluded, 'call')} that tooltrace.toml excludes."
    if imported.erased:
        yield f"Left out {plural(imported.erased, 'call')} that `forget` erased."
    if imported.unanswered:
        yield f"Left {plural(imported.unanswered, 'call')} with no result for a later import."
    if imported.passed_over_files:
        yield f"Passed over {plural(imported.passed_over_files, 'empty or unrelated file')}."
