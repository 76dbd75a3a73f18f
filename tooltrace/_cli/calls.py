"""`tooltrace calls` lists the recorded calls."""

from collections.abc import Iterable
from typing import Unpack

import click
import msgspec
from rich.console import Console
from rich.text import Text

from tooltrace._analysis import wording
from tooltrace._analysis.calls import (
    SEARCH_LIMIT,
    CallFilter,
    every_field,
    extent,
    running_calls,
    stream_calls,
)
from tooltrace._cli import _terminal
from tooltrace._cli._reading import (
    ScopeOptions,
    ask_with_notices,
    explain_no_calls,
    parse_reader_options,
    reader_options,
)
from tooltrace._model.record import FAILURES, RISKS, CallRecord, Outcome
from tooltrace._store import RunningCall

_DEFAULT_LIMIT = 50
_RUNNING_SHOWN = 10


@click.command("calls")
@reader_options
@click.option("--conversation", metavar="ID", help="Only this conversation or thread.")
@click.option("--outcome", multiple=True, metavar="NAME", help=f"Any of: {', '.join(Outcome)}.")
@click.option("--risk", multiple=True, metavar="NAME", help=f"Any of: {', '.join(RISKS)}.")
@click.option("--error-type", metavar="NAME", help="Only this error type.")
@click.option("--search", metavar="TEXT", help="Text in the arguments, result, error or ids.")
@click.option("--id", "ids", multiple=True, metavar="ID", help="Only this call, shown in full.")
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Keep the most recent N; 0 is all.  [default: {_DEFAULT_LIMIT}, or all with --json]",
)
def command(
    store: str | None,
    as_json: bool,
    conversation: str | None,
    outcome: tuple[str, ...],
    risk: tuple[str, ...],
    error_type: str | None,
    search: str | None,
    ids: tuple[str, ...],
    limit: int | None,
    **filters: Unpack[ScopeOptions],
) -> None:
    """List recorded calls, oldest first."""
    source, scope = parse_reader_options(store, filters, is_lookup=bool(ids))
    matching = CallFilter.parse(
        conversation=conversation,
        outcome=outcome,
        risk=risk,
        error_type=error_type,
        search=search,
        id=ids,
    )
    if limit is None:
        limit = 0 if as_json else _DEFAULT_LIMIT
    total = ask_with_notices(source, extent, scope, matching).calls
    reasons = [] if total else explain_no_calls(source, scope, matching)
    records = stream_calls(source, scope, matching, limit=limit) if total else ()
    with _terminal.until_pipe_closes():
        if as_json:
            for record in records:
                _terminal.write_json(every_field(record))
        else:
            _print_calls(_terminal.make_console(), records, in_full=bool(ids))
    _terminal.print_lines(reasons, aside=as_json)
    if 0 < limit < total:
        _terminal.print_note(
            f"These are the most recent {limit:,} of {total:,} calls: --limit 0 is all."
        )
    if matching.search:
        _note_running(source.ask(running_calls, scope, matching))
        _terminal.print_note(SEARCH_LIMIT)


def _note_running(running: list[RunningCall]) -> None:
    """Name the matching calls that are still running, on standard error."""
    for call in (each.started for each in running[:_RUNNING_SHOWN]):
        since = _terminal.local_time(call.started_at)
        _terminal.print_note(
            f"Still running, and matching: {call.tool} since {since}, call {call.id}"
        )
    if others := running[_RUNNING_SHOWN:]:
        _terminal.print_note(
            f"Still running, and matching: {wording.plural(len(others), 'more call')}"
        )


def _print_calls(out: Console, records: Iterable[CallRecord], *, in_full: bool) -> None:
    """Print a heading for each call, and then its main fields or, with `in_full`, all of them."""
    for record in records:
        style = (
            "red" if record.outcome in FAILURES else "green" if record.outcome == "ok" else "yellow"
        )
        heading = Text.assemble(
            (_terminal.local_time(record.started_at), "dim"),
            "  ",
            (_terminal.escape_unprintable(record.tool), "bold"),
            "  ",
            (record.outcome.value, style),
            f"  {wording.duration(record.duration_seconds)}",
        )
        out.print(heading)
        for label, value in (_all_fields if in_full else _main_fields)(record):
            if in_full:
                _terminal.print_indented(out, value, 2, label=f"{label}: ")
            else:
                line = Text.assemble((f"  {label:<7}", "dim"), _terminal.escape_unprintable(value))
                out.print(line, no_wrap=True, overflow="ellipsis")


def _main_fields(record: CallRecord) -> list[tuple[str, str]]:
    """Return the labels and texts of a call's short form: its id, arguments and result."""
    notes = [
        record.id,
        record.attempts > 1 and f"{record.attempts} attempts",
        record.retry_of and "retry",
        record.cache_hit and "cache hit",
        record.conversation_id and f"in {record.conversation_id}",
    ]
    error = wording.typed_error(record.error_type, record.error_message)
    result = "(empty)" if record.output_chars == 0 else record.output_preview
    fields = [
        ("call", ", ".join(note for note in notes if note)),
        ("args", record.arguments),
        ("error", error) if error else ("result", result),
    ]
    return [(label, value) for label, value in fields if value]


def _all_fields(record: CallRecord) -> list[tuple[str, str]]:
    """Return the name and text of each field that has a value."""
    fields = msgspec.to_builtins(every_field(record))
    return [
        (name, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for name, value in fields.items()
        if value not in (None, (), [], {})
    ]
