"""`tooltrace compare` says whether a change made each tool better or worse."""

import sys
from collections import Counter
from typing import Unpack

import click
from rich.console import Console
from rich.text import Text

from tooltrace._analysis.catalogue.comparison import ComparisonReport, ToolComparison, compare
from tooltrace._analysis.scope import SEGMENT_FIELDS
from tooltrace._analysis.wording import NOTHING, duration, percent, plural
from tooltrace._cli import _terminal
from tooltrace._cli._reading import (
    ScopeOptions,
    ask_with_notices,
    parse_reader_options,
    reader_options,
)
from tooltrace._cli._table import TableRow, print_table
from tooltrace._cli._terminal import print_indented

_STYLES = {"worse": "red", "mixed": "yellow", "better": "green"}


@click.command("compare")
@click.argument("old")
@click.argument("new")
@reader_options
@click.option(
    "--by",
    metavar="KEY",
    default="release",
    show_default=True,
    help=f"What OLD and NEW are values of: {', '.join(SEGMENT_FIELDS)} or an attribute.",
)
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 1 if a tool is worse or mixed, or if no tool has calls on both sides.",
)
def command(
    old: str,
    new: str,
    store: str | None,
    as_json: bool,
    by: str,
    fail_if_worse: bool,
    **filters: Unpack[ScopeOptions],
) -> None:
    """Say whether each tool is better or worse in NEW than in OLD."""
    source, scope = parse_reader_options(store, filters)
    found = ask_with_notices(source, compare, scope, old, new, by)
    with _terminal.until_pipe_closes():
        if as_json:
            _terminal.write_json(found, indent=2)
        else:
            _print_comparison(_terminal.make_console(), found)
    if fail_if_worse and (failures := _gate_failures(found)):
        for failure in failures:
            _terminal.print_note(f"Failed: {failure}.")
        sys.exit(1)


# The old side is often older than the other readers' default period.
next(option for option in command.params if option.name == "since").default = "all"


def _gate_failures(found: ComparisonReport) -> list[str]:
    """Return each reason why `--fail-if-worse` fails."""
    failures = [
        f"{row.tool} ({row.service}) is worse in {' and '.join(row.worse)}"
        for row in found.tools
        if row.worse
    ]
    if failures or any(row.before.calls and row.after.calls for row in found.tools):
        return failures
    # A fix may leave the one tool that was asked about with no calls.
    return [] if any(row.better for row in found.tools) else ["no tool has calls on both sides"]


def _print_comparison(out: Console, found: ComparisonReport) -> None:
    """Print a count of the verdicts, and a table of the tools that are worth listing."""
    verdicts = Counter(row.verdict for row in found.tools)
    summary = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items())
    heading = f"From {found.by} {found.old} to {found.new}: {summary or 'no tool matches'}"
    print_indented(out, heading, 0, "bold")
    shown = [row for row in found.tools if row.is_worth_listing]
    if shown:
        out.print()
        has_services = len({row.service for row in found.tools}) > 1
        titles = ("Tool", "Verdict", "Calls", "Success", "P95")
        print_table(out, titles, [_table_row(row, with_service=has_services) for row in shown])
    out.print()
    if idle := len(found.tools) - len(shown):
        print_indented(
            out, f"Called on neither side, and unchanged: {plural(idle, 'tool')}.", 0, "dim"
        )
    if verdicts["unclear"]:
        out.print(Text("Unclear: no difference that is large, and more than luck.", "dim"))


def _table_row(row: ToolComparison, *, with_service: bool) -> TableRow:
    """Return a tool's row, with each figure as "before → after" and the reasons as notes."""
    sides = (row.before, row.after)
    cells = [
        " → ".join(texts) if set(texts) != {NOTHING} else NOTHING
        for texts in (
            [f"{side.calls:,}" for side in sides],
            [percent(side.success_rate) for side in sides],
            [duration(side.p95_seconds) for side in sides],
        )
    ]
    notes = [(reason, "") for reason in row.reasons]
    notes += [("Its definition changed.", "dim")] if row.definition_changed else []
    name = f"{row.tool} ({row.service})" if with_service else row.tool
    return TableRow(name, (row.verdict, *cells), style=_STYLES.get(row.verdict, ""), notes=notes)
