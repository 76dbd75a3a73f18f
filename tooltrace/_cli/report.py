"""`tooltrace report`: the health table and the findings."""

import sys
from decimal import Decimal, DecimalException

import click

from tooltrace import _config
from tooltrace._analysis import wording
from tooltrace._analysis.assessment import assess
from tooltrace._analysis.findings import LARGE_OUTPUT_CHARS
from tooltrace._analysis.health import MAX_CANCELLED_SHARE, ToolHealth, judged
from tooltrace._analysis.scope import Scope
from tooltrace._cli import _terminal
from tooltrace._cli._reading import loaded, reader_options, store_flag, why_empty
from tooltrace._cli._report_text import print_findings, print_health
from tooltrace._errors import InputError
from tooltrace._model.record import UNKNOWN_TOOL, Outcome
from tooltrace._store import open_store


@click.command("report")
@reader_options
@click.option(
    "--fail-under",
    metavar="RATE",
    help="Exit with 1 if a tool's success rate is under RATE (0.95 or 95%), if over 10% of a "
    "tool's calls were cancelled, or if there are no calls.",
)
@click.option(
    "--large-output-chars",
    type=click.IntRange(min=1),
    default=LARGE_OUTPUT_CHARS,
    metavar="N",
    help=f"A P95 result length over this is a finding.  [default: {LARGE_OUTPUT_CHARS}]",
)
def command(
    store: str | None,
    since: str,
    until: str | None,
    service: str | None,
    tool: str | None,
    where: tuple[str, ...],
    as_json: bool,
    fail_under: str | None,
    large_output_chars: int,
) -> None:
    """Show each tool's health, worst first, and what to fix."""
    scope = Scope.parse(since=since, until=until, service=service, tool=tool, where=where)
    required = None if fail_under is None else _parse_rate(fail_under)
    opened = open_store(_config.store_location(store))
    with loaded(opened) as session:
        rows, found = assess(session, scope, large_output_chars=large_output_chars)
        reasons = [] if rows else why_empty(opened, session, scope)
        approximate, dropped = session.approximate, session.dropped()
    with _terminal.until_pipe_closes():
        if as_json:
            report = {
                "since": scope.since,
                "until": scope.until,
                "approximate_percentiles": approximate,
                "lost_calls": dropped.lost_calls,
                "skipped_lines": dropped.bad_lines,
                "tools": rows,
                "findings": found,
            }
            _terminal.write_json(report, indent=2)
        elif rows or found:
            out = _terminal.console()
            if rows:
                print_health(out, rows, scope, approximate=approximate)
            print_findings(out, found, store_flag(store))
    _terminal.explain(reasons, aside=as_json)
    if required is not None and (objections := _objections(rows, required)):
        for objection in objections:
            _terminal.note(f"Failed: {objection}.")
        sys.exit(1)


def _parse_rate(text: str) -> float:
    number = text.strip()
    try:
        # Decimal, so that 99.9% is the very same float as 0.999.
        rate = float(Decimal(number[:-1]) / 100 if number.endswith("%") else Decimal(number))
    except (DecimalException, ValueError):
        rate = -1
    if not 0 <= rate <= 1:
        raise InputError(f"--fail-under must be a rate such as 0.95 or 95%, not {text!r}")
    return rate


def _objections(rows: list[ToolHealth], required: float) -> list[str]:
    """Return each reason why the gate does not pass."""
    real = [row for row in rows if row.tool != UNKNOWN_TOOL]
    objections = []
    for row in real:
        name = f"{row.tool} ({row.service})"
        if row.success_rate is not None and row.success_rate < required:
            objections.append(
                f"{name} succeeded in {row.outcomes[Outcome.OK]:,} of {judged(row):,} calls "
                f"({wording.percent(row.success_rate)}), under {wording.objective(required)}"
            )
        elif row.cancelled_share > MAX_CANCELLED_SHARE:
            objections.append(
                f"{name} had {wording.percent(row.cancelled_share)} of its calls cancelled"
            )
    if not objections and not any(map(judged, real)):
        return ["there are no calls to judge"]
    return objections
