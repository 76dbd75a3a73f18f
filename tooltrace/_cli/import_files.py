"""`tooltrace import`: calls from files."""

import click


@click.command("import")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--store", metavar="FOLDER", help="A local store.  [default: the one being written]")
def command(files: tuple[str, ...], store: str | None) -> None:
    """Load OTLP JSON, or the output of `calls --json`.

    A file may be gzipped, and - is standard input. A call that is already stored is skipped.
    """
    from tooltrace._analysis.wording import counted
    from tooltrace._cli._reading import store_flag
    from tooltrace._cli._terminal import explain, local_time
    from tooltrace._intake.destination import local_store
    from tooltrace._intake.importing import import_files

    imported = import_files(local_store(store), files)
    others = counted(imported.ignored_spans, "span")
    ignored = f" Ignored {others} not about a tool." if imported.ignored_spans else ""
    if imported.unwanted:
        ignored += f" Left out {counted(imported.unwanted, 'call')} that tooltrace.toml excludes."
    if imported.first is None or imported.last is None:
        explain([f"Found no tool calls.{ignored}"], aside=False)
        return
    repeats = imported.found - imported.new
    skipped = f", and skipped {repeats:,} already counted" if repeats else ""
    where = store_flag(store)
    lines = [
        f"Imported {counted(imported.new, 'new call')}{skipped}.{ignored}",
        f"The calls started from {local_time(imported.first)} to {local_time(imported.last)}.",
        f"See them with: tooltrace report --since {imported.first.astimezone():%Y-%m-%d}{where}",
    ]
    explain(lines, aside=False)
