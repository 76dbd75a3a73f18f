"""`tooltrace report` prints the health table and the findings, and can fail a build on them."""

import sys
from decimal import Decimal, DecimalException
from typing import Unpack

import click

from tooltrace._analysis import wording
from tooltrace._analysis.assessment import SORTS, report, sorted_by
from tooltrace._analysis.finding import SEVERITIES, Finding, Severity, is_at_least
from tooltrace._analysis.findings import LARGE_OUTPUT_CHARS
from tooltrace._analysis.health import MAX_CANCELLED_SHARE, ToolHealth, judged_calls
from tooltrace._analysis.scope import SEGMENT_FIELDS
from tooltrace._cli import _terminal
from tooltrace._cli._reading import (
    ScopeOptions,
    ask_with_notices,
    describe_missing_key,
    explain_no_calls,
    parse_reader_options,
    reader_options,
    store_flag,
)
from tooltrace._cli._report_text import print_findings, print_health
from tooltrace._errors import InputError
from tooltrace._model.record import UNKNOWN_TOOL, Outcome

_NO_CALLS = "there are no calls to judge"


@click.command("report")
@reader_options
@click.option(
    "--by",
    metavar="KEY",
    help=f"A row for each tool and value of KEY: {', '.join(SEGMENT_FIELDS)} or an attribute.",
)
@click.option(
    "--sort",
    type=click.Choice(list(SORTS), case_sensitive=False),
    help="Put the largest first, or the lowest success.  [default: the least healthy]",
)
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES, case_sensitive=False),
    help="Exit with 1 on a finding this severe or worse that is not muted, or on no calls.",
)
@click.option(
    "--fail-under",
    metavar="RATE",
    help="Exit with 1 if a tool's success rate is under RATE (0.95 or 95%), if over 10% of a "
    "tool's calls were cancelled, on a high unknown_tool finding, or if there are no calls.",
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
    as_json: bool,
    by: str | None,
    sort: str | None,
    fail_on: Severity | None,
    fail_under: str | None,
    large_output_chars: int,
    **filters: Unpack[ScopeOptions],
) -> None:
    """Show each tool's health, worst first, and what to fix."""
    required = None if fail_under is None else _parse_rate(fail_under)
    source, scope = parse_reader_options(store, filters)
    answer = ask_with_notices(
        source,
        report,
        scope,
        by=by,
        large_output_chars=large_output_chars,
        # The gate is about whole tools, however the table is split.
        whole_tools=required is not None,
    )
    rows, found, approximate = answer.rows, answer.findings, answer.approximate
    tools, dropped = answer.whole_tools or rows, answer.dropped
    reasons = [] if rows else explain_no_calls(source, scope)
    if by is not None and rows and all(row.group is None for row in rows):
        _terminal.print_note(describe_missing_key(by))
    rows = sorted_by(rows, sort) if sort else rows
    with _terminal.until_pipe_closes():
        if as_json:
            document = {
                "since": scope.since,
                "until": scope.until,
                "approximate_percentiles": approximate,
                "lost_calls": dropped.lost_calls,
                "skipped_lines": dropped.bad_lines,
                "tools": rows,
                "findings": found,
            }
            _terminal.write_json(document, indent=2)
        elif rows or found:
            out = _terminal.make_console()
            if rows:
                print_health(out, rows, scope, by, approximate=approximate)
            is_past = scope.until is not None and scope.has_ended(source.now())
            print_findings(out, found, store_flag(store), is_past=is_past)
    _terminal.print_lines(reasons, aside=as_json)
    failures = [] if required is None else _success_rate_failures(tools, required)
    if required is not None:
        # Calls to a tool that is gone count against no tool's success rate.
        failures += _severity_failures(
            [each for each in found if each.kind == "unknown_tool"], "high"
        )
    if fail_on is not None:
        failures += _severity_failures(found, fail_on) if rows or found else [_NO_CALLS]
    for failure in dict.fromkeys(failures):
        _terminal.print_note(f"Failed: {failure}.")
    if failures:
        sys.exit(1)


def _severity_failures(found: list[Finding], least: Severity) -> list[str]:
    """Return a reason to fail for each finding that is not muted and at least this severe."""
    return [
        f"{finding.tool} ({finding.service}) has a {finding.severity} finding, {finding.key}"
        for finding in found
        if finding.muted is None and is_at_least(finding.severity, least)
    ]


def _parse_rate(text: str) -> float:
    """Return `--fail-under` as a share from 0 to 1, given a text such as 0.95 or 95%."""
    number = text.strip()
    try:
        # Decimal, so that 99.9% is the very same float as 0.999.
        rate = float(Decimal(number[:-1]) / 100 if number.endswith("%") else Decimal(number))
    except (DecimalException, ValueError):
        rate = -1
    if not 0 <= rate <= 1:
        raise InputError(f"--fail-under must be a rate such as 0.95 or 95%, not {text!r}")
    return rate


def _success_rate_failures(rows: list[ToolHealth], required: float) -> list[str]:
    """Return why `--fail-under` fails: low rates, many cancelled calls, or no calls at all."""
    real = [row for row in rows if row.tool != UNKNOWN_TOOL]
    failures = []
    for row in real:
        name = f"{row.tool} ({row.service})"
        if row.success_rate is not None and row.success_rate < required:
            failures.append(
                f"{name} succeeded in {row.outcomes[Outcome.OK]:,} of {judged_calls(row):,} calls "
                f"({wording.percent(row.success_rate)}), under {wording.objective(required)}"
            )
        elif row.cancelled_share > MAX_CANCELLED_SHARE:
            failures.append(
                f"{name} had {wording.percent(row.cancelled_share)} of its calls cancelled"
            )
    if not failures and not any(map(judged_calls, real)):
        return [_NO_CALLS]
    return failures
