"""`tooltrace import`: calls from files and folders."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tooltrace._analysis.wording import counted
from tooltrace._cli._reading import store_flag
from tooltrace._cli._terminal import explain, local_time, note, progress_bar
from tooltrace._errors import InputError

if TYPE_CHECKING:
    from tooltrace._intake.importing import Imported


@click.command("import")
@click.argument("paths", nargs=-1, required=True, type=click.UNPROCESSED, metavar="PATH...")
@click.option("--store", metavar="FOLDER", help="A local store.  [default: the one being written]")
@click.option("--service", metavar="NAME", help="Put the calls under this service.")
def command(paths: tuple[str, ...], store: str | None, service: str | None) -> None:
    """Load coding agents' transcripts, message lists, traces, or the output of `calls --json`.

    A PATH is a file, which may be gzipped, a folder such as ~/.claude/projects, or - for standard
    input. A call that is already stored is skipped.
    """
    from tooltrace._intake.destination import local_store
    from tooltrace._intake.importing import import_files

    if service is not None and not service.strip():
        raise InputError("--service is empty")
    with progress_bar("Reading files", notable_bytes=2**26) as show:
        imported = import_files(local_store(store), paths, service, show)
    for cause in imported.bad_files:
        note(f"Left out a file: {cause}")
    folders = [path for path in paths if path != "-" and Path(path).is_dir()]
    if folders and not imported.understood_files:
        files = counted(imported.passed_over_files + len(imported.bad_files), "file")
        raise InputError(f"none of the {files} in {', '.join(folders)} could be imported")
    asides = " ".join(_asides(imported))
    if imported.first is None or imported.last is None:
        explain([f"Found no tool calls. {asides}".rstrip()], aside=False)
        return
    repeats = imported.calls - imported.new - imported.erased
    skipped = f", and skipped {repeats:,} already counted" if repeats else ""
    since = f"{imported.first.astimezone():%Y-%m-%d}"
    lines = [
        f"Imported {counted(imported.new, 'new call')}{skipped}. {asides}".rstrip(),
        f"The calls started from {local_time(imported.first)} to {local_time(imported.last)}.",
        f"See them with: tooltrace report --since {since}{store_flag(store)}",
    ]
    explain(lines, aside=False)


def _asides(imported: Imported) -> Iterator[str]:
    if imported.ignored_spans:
        yield f"Ignored {counted(imported.ignored_spans, 'span')} not about a tool."
    if imported.unwanted:
        yield f"Left out {counted(imported.unwanted, 'call')} that tooltrace.toml excludes."
    if imported.erased:
        yield f"Left out {counted(imported.erased, 'call')} that `forget` erased."
    if imported.unanswered:
        yield f"Left {counted(len(imported.unanswered), 'call')} with no result for a later import."
    if imported.passed_over_files:
        yield f"Passed over {counted(imported.passed_over_files, 'empty or unrelated file')}."
