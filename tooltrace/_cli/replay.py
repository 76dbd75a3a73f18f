"""`tooltrace replay` runs recorded calls again, against today's code."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory
from typing import Unpack

import click
import msgspec
from rich.console import Console
from rich.text import Text

from tooltrace._analysis.calls import CallFilter, every_field, extent, list_calls
from tooltrace._analysis.wording import plural, typed_error
from tooltrace._cli import _terminal
from tooltrace._cli._reading import (
    ScopeOptions,
    ask_with_notices,
    explain_no_calls,
    parse_reader_options,
    reader_options,
)
from tooltrace._cli._target import load_target
from tooltrace._errors import InputError
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._registry.replay import STATUSES, Replayed, Replayer
from tooltrace._registry.targets import runnable_tools

# Calls with the other statuses are only counted.
_STYLES = {"fixed": "green", "still_failing": "red", "newly_failing": "bold red"}


@click.command("replay")
@click.argument("target", metavar="MODULE:NAME")
@click.argument("files", nargs=-1, type=click.UNPROCESSED, metavar="[FILE]...")
@reader_options
@click.option("--conversation", metavar="ID", help="Only this conversation or thread.")
@click.option("--outcome", multiple=True, metavar="NAME", help=f"Any of: {', '.join(Outcome)}.")
@click.option("--id", "ids", multiple=True, metavar="ID", help="Only this call.")
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    default=100,
    show_default=True,
    help="Take the most recent N; 0 is all.",
)
@click.option("--allow", multiple=True, metavar="TOOL", help="Run it though its risk is not read.")
@click.option("--context", metavar="JSON", help="The caller's context, as for dispatch.")
def command(
    target: str,
    files: tuple[str, ...],
    store: str | None,
    as_json: bool,
    conversation: str | None,
    outcome: tuple[str, ...],
    ids: tuple[str, ...],
    limit: int,
    allow: tuple[str, ...],
    context: str | None,
    **filters: Unpack[ScopeOptions],
) -> None:
    """Run recorded calls against today's code, and show what is fixed.

    The calls come from the store, or from each FILE, such as the output of `calls --json`.
    """
    if files and store is not None:
        raise InputError("give files or --store, and not both")
    store = _temporary_store_of(files) if files else store
    source, scope = parse_reader_options(store, filters, is_lookup=bool(ids or files))
    matching = CallFilter.parse(conversation=conversation, outcome=outcome, id=ids)
    replayer = Replayer(
        load_target(target, runnable_tools),
        allowed=[name.strip() for names in allow for name in names.split(",")],
        outcomes=matching.outcomes,
        context=_parse_context(context),
    )
    total = ask_with_notices(source, extent, scope, matching).calls
    reasons = []
    if not total:
        reasons = (
            ["No call in the files matches."]
            if files
            else explain_no_calls(source, scope, matching)
        )
    records = list_calls(source, scope, matching, limit=limit)
    if len(records) < total:
        _terminal.print_note(
            f"Taking the most recent {limit:,} of {total:,} calls: --limit 0 is all."
        )

    out = _terminal.make_console()
    out.file = sys.stdout
    results: list[Replayed] = []
    with _terminal.until_pipe_closes():
        # What the tools print is no part of our output.
        with redirect_stdout(sys.stderr):
            for result in replayer.replay(records):
                results.append(result)
                if not as_json and result.status in _STYLES:
                    _print_call(out, result)
        if as_json:
            _write_json(results)
        elif results:
            _print_summary(results)
    _terminal.print_lines(reasons, aside=as_json)
    ran = {result.status for result in results} - {"skipped"}
    if not ran:
        _terminal.print_note("Failed: no call was replayed, so nothing is known to work.")
    if not ran or ran & {"still_failing", "newly_failing"}:
        sys.exit(1)


def _temporary_store_of(files: tuple[str, ...]) -> str:
    """Import the files into a store that lasts as long as this command, and return its folder."""
    from tooltrace._intake.destination import local_store
    from tooltrace._intake.importing import import_files

    folder = click.get_current_context().with_resource(TemporaryDirectory(prefix="tooltrace-"))
    for cause in import_files(local_store(folder), files).bad_files:
        _terminal.print_note(f"Left out a file: {cause}")
    return folder


def _parse_context(text: str | None) -> object:
    try:
        return None if text is None else msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError) as error:
        raise InputError(f"--context must be JSON: {error}") from None


def _print_call(out: Console, result: Replayed) -> None:
    """Print a replayed call's status and arguments, and its outcome then and now."""
    before = result.before
    heading = Text.assemble(
        (result.status.replace("_", " "), _STYLES[result.status]),
        "  ",
        (_terminal.escape_unprintable(before.tool), "bold"),
        (
            f"  {_terminal.local_time(before.started_at)}"
            f"  {_terminal.escape_unprintable(before.id)}",
            "dim",
        ),
    )
    out.print(heading, soft_wrap=True)
    _terminal.print_indented(out, str(before.arguments), 2, label="args  ")
    _terminal.print_indented(out, _describe_outcome(before), 2, label="was   ")
    if result.after is not None:
        _terminal.print_indented(out, _describe_outcome(result.after), 2, label="now   ")


def _describe_outcome(record: CallRecord) -> str:
    error = typed_error(record.error_type, record.error_message)
    detail = record.output_preview if record.outcome is Outcome.OK else error
    return f"{record.outcome}: {detail}" if detail else record.outcome.value


def _count_by_status(results: list[Replayed]) -> dict[str, int]:
    return {status: sum(result.status == status for result in results) for status in STATUSES}


def _print_summary(results: list[Replayed]) -> None:
    """Print why calls were skipped, and then the number of calls with each status."""
    out = _terminal.make_console()
    skipped = Counter((r.before.tool, r.reason) for r in results if r.status == "skipped")
    for (tool, reason), count in skipped.most_common():
        line = f"skipped  {plural(count, 'call')} of {tool}: {reason}"
        out.print(_terminal.escape_unprintable(line), style="yellow", soft_wrap=True)
    totals = (
        f"{count:,} {status.replace('_', ' ')}"
        for status, count in _count_by_status(results).items()
    )
    out.print(f"{plural(len(results), 'call')}: {', '.join(totals)}.", soft_wrap=True)


def _write_json(results: list[Replayed]) -> None:
    """Write the count of each status, and every replayed call with both of its records."""
    entries = [
        {
            "status": result.status,
            "tool": result.before.tool,
            "reason": result.reason,
            "before": every_field(result.before),
            "after": None if result.after is None else every_field(result.after),
        }
        for result in results
    ]
    _terminal.write_json({"summary": _count_by_status(results), "calls": entries}, indent=2)
