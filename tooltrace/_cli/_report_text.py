"""Prints the health table and the findings of `tooltrace report`."""

import shlex
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import Status, ToolHealth
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.wording import (
    NOTHING,
    bounded_duration,
    compact,
    duration,
    objective,
    percent,
    plural,
)
from tooltrace._cli._table import TableRow, print_table
from tooltrace._cli._terminal import escape_unprintable, local_time, print_indented
from tooltrace._model.record import DEFAULT_OBJECTIVE, UNKNOWN_TOOL, Outcome

_MARKS: dict[Status | None, tuple[str, str]] = {"unhealthy": ("!", "red"), "watch": ("?", "yellow")}
_SEVERITY_STYLES = {"high": "bold red", "medium": "bold yellow", "low": "bold"}


def print_health(
    out: Console, rows: list[ToolHealth], scope: Scope, by: str | None, *, approximate: bool
) -> None:
    """Print a heading, a row with notes for each tool, and a legend."""
    services = {row.service for row in rows}
    print_indented(out, _heading(rows, scope, services), 0, "bold")
    out.print()
    titles, *cells = zip(*_columns(rows, approximate), strict=True)
    table = []
    for row, figures in zip(rows, cells, strict=True):
        mark, style = _MARKS.get(row.status, (" ", ""))
        texts = ((row.reason, ""), ("; ".join(_row_details(row)), "dim"))
        name = _row_name(row, by, with_service=len(services) > 1)
        table.append(
            TableRow(name, figures, mark, style, [(t, text_style) for t, text_style in texts if t])
        )
    print_table(out, (f"Tool, {by}" if by else "Tool", *titles), table)
    legend = {
        "unhealthy": "! unhealthy",
        "watch": "? under its objective, maybe by chance",
    }
    notes = [text for status, text in legend.items() if any(row.status == status for row in rows)]
    notes += ["≤ an upper bound"] if any(row.duration_inferred for row in rows) else []
    if notes := notes + (["~ approximate"] if approximate else []):
        out.print()
        print_indented(out, "   ".join(notes), 0, "dim")
    out.print()


def print_findings(
    out: Console, findings: list[Finding], store_flag: str, *, is_past: bool
) -> None:
    """Print each finding with its advice and a command to see an example, and muted ones last.

    `is_past` says that the period has ended, so an ongoing finding may be over by now.
    """
    ongoing = ", not over when the period ended" if is_past else ""
    muted = [finding for finding in findings if finding.muted is not None]
    unmuted = [finding for finding in findings if finding.muted is None]
    out.print(Text(plural(len(unmuted), "finding") if unmuted else "No findings.", "bold"))
    for finding in unmuted:
        out.print()
        heading = Text.assemble(
            (finding.severity.upper(), _SEVERITY_STYLES[finding.severity]),
            (f" {finding.kind}: {escape_unprintable(finding.tool)}", "bold"),
            f" ({escape_unprintable(finding.service)})",
            (ongoing if finding.ongoing else ", ended", "dim"),
        )
        out.print(heading, overflow="fold")
        print_indented(out, finding.summary, 2)
        print_indented(out, f"Fix: {finding.advice}", 2)
        if finding.examples and not finding.evidence.get("running_calls"):
            # On one line however long, and quoted, since it is pasted into a shell.
            command = f"tooltrace calls --id {shlex.quote(finding.examples[0])}{store_flag}"
            out.print(Text(f"  See: {escape_unprintable(command)}", "dim"), soft_wrap=True)
    if muted:
        out.print()
    for finding in muted:
        line = f"Muted: {finding.kind} in {finding.tool} ({finding.service}). {finding.muted}"
        print_indented(out, line, 0, "dim")


def _row_name(row: ToolHealth, by: str | None, *, with_service: bool) -> str:
    name = f"{row.tool} ({row.service})" if with_service else row.tool
    return f"{name}, {'(none)' if row.group is None else row.group}" if by else name


def _heading(rows: list[ToolHealth], scope: Scope, services: set[str]) -> str:
    """Return the line that counts the calls and tools, and gives the period."""
    calls = plural(sum(row.calls for row in rows), "call")
    tools = plural(len({(r.service, r.tool) for r in rows if r.tool != UNKNOWN_TOOL}), "tool")
    owner = rows[0].service if len(services) == 1 else plural(len(services), "service")
    since = local_time(scope.since or min(row.first_call_at for row in rows))
    until = f" until {local_time(scope.until)}" if scope.until else ""
    return f"{owner}: {calls} to {tools} since {since}{until}"


def _columns(rows: list[ToolHealth], approximate: bool) -> list[list[str]]:
    """Return each column as its title and then its cells. Optional columns need data to show."""
    columns = [
        ["Calls", *(f"{row.calls:,}" for row in rows)],
        ["Success", *(percent(row.success_rate) for row in rows)],
        [
            "~P95" if approximate else "P95",
            *(bounded_duration(row.p95_seconds, row.duration_inferred) for row in rows),
        ],
        ["Retry", *(percent(row.retry_rate) for row in rows)],
        ["Cache", *(percent(row.cache_hit_rate) for row in rows)],
        ["Output", *(_characters_cell(row.mean_output_chars) for row in rows)],
    ]
    if all(row.cache_hit_rate is None for row in rows):
        del columns[4]
    if total := sum(row.output_tokens or 0 for row in rows):
        columns.append(["Tokens", *(_tokens_cell(row.output_tokens, total) for row in rows)])
    if any(row.cancelled_share for row in rows):
        columns.insert(2, ["Cancelled", *(percent(row.cancelled_share) for row in rows)])
    return columns


def _tokens_cell(tokens: int | None, total: int) -> str:
    """Return a tool's tokens, and their share of `total`."""
    return NOTHING if tokens is None else f"{compact(tokens)} {tokens / total:4.0%}"


def _characters_cell(mean: float | None) -> str:
    return NOTHING if mean is None else f"{mean:,.0f}"


def _row_details(row: ToolHealth) -> Iterator[str]:
    """Yield the phrases for the line under a tool's row, such as its faults and retries."""
    if row.tool == UNKNOWN_TOOL:
        yield "names that the model invented"
        return
    counts = {
        "tool fault": row.tool_faults,
        "expected error": row.expected_errors,
        "model mistake": row.model_mistakes,
    }
    parts = [plural(count, noun) for noun, count in counts.items() if count]
    left_out = (Outcome.DENIED, Outcome.PAUSED)
    parts += [f"{row.outcomes[name]:,} {name}" for name in left_out if row.outcomes[name]]
    if parts:
        yield ", ".join(parts)
    if row.retry_rate:
        automatic, model = percent(row.automatic_retry_rate), percent(row.model_retry_rate)
        yield f"retries {automatic} automatic, {model} by the model"
    if row.objective != DEFAULT_OBJECTIVE:
        yield f"objective {objective(row.objective)}"
    if row.p95_objective is not None:
        yield f"P95 objective {duration(row.p95_objective)}"
    if len(row.mcp_servers) > 1:
        yield f"on the servers {', '.join(row.mcp_servers)}: see --by mcp_server"
    if row.cost:
        yield f"cost {row.cost:,.2f}" if row.cost >= 1 else f"cost {row.cost:.2g}"
    if (before := row.previous) is not None:
        yield (
            f"previous period: {percent(before.success_rate)} of {before.calls:,}, "
            f"P95 {duration(before.p95_seconds)}"
        )
