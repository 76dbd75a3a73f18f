"""`tooltrace tools` shows what the model was offered, what it chose, and what that cost."""

from collections.abc import Iterator
from typing import Unpack

import click
import msgspec
from rich.console import Console
from rich.text import Text

from tooltrace._analysis.catalogue.detail import Alternative, DefinitionDetail, Version
from tooltrace._analysis.catalogue.tools import Catalogue, CatalogueTotal, ToolUse, catalogue
from tooltrace._analysis.wording import NOTHING, about_tokens, compact, percent, plural
from tooltrace._cli import _terminal
from tooltrace._cli._reading import (
    ScopeOptions,
    ask_with_notices,
    explain_no_calls,
    parse_reader_options,
    reader_options,
    store_flag,
)
from tooltrace._cli._table import TableRow, print_table
from tooltrace._cli._terminal import escape_unprintable, local_time, print_indented

_TITLES = ("Offered", "Chosen", "Tokens", "In all", "Share", "Detours")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


@click.command("tools")
@reader_options
def command(store: str | None, as_json: bool, **filters: Unpack[ScopeOptions]) -> None:
    """Show which tools are offered, chosen and confused.

    Each has the tokens that its definition costs. With --tool, also show that tool's versions, and
    what was chosen in its place.
    """
    source, scope = parse_reader_options(store, filters)
    found = ask_with_notices(source, catalogue, scope)
    with _terminal.until_pipe_closes():
        if as_json:
            period = {"since": scope.since, "until": scope.until}
            _terminal.write_json(period | msgspec.structs.asdict(found), indent=2)
        elif found.tools:
            _print_catalogue(_terminal.make_console(), found, store_flag(store))
    if not found.tools:
        _terminal.print_lines(explain_no_calls(source, scope), aside=as_json)


def _print_catalogue(out: Console, found: Catalogue, store_flag: str) -> None:
    """Print each service's tools, and then its MCP servers or the details of one tool."""
    for total in found.services:
        if not (tools := [tool for tool in found.tools if tool.service == total.service]):
            continue
        print_indented(out, _heading(total), 0, "bold")
        print_indented(out, _describe_cost(total), 0)
        out.print()
        idle = [t.tool for t in tools if not t.calls and t.deferred and t.deferred == t.offered]
        if rows := [_tool_row(tool) for tool in tools if found.details or tool.tool not in idle]:
            print_table(out, ("Tool", *_TITLES), rows)
        if idle and not found.details:
            print_indented(out, f"Always deferred, at no cost: {', '.join(idle)}", 2, "dim")
        out.print()
        servers = [server for server in found.mcp_servers if server.service == total.service]
        if servers and not found.details:
            titles = ("MCP server", "Tools", "Unused", *_TITLES[1:-1])
            print_table(out, titles, list(map(_server_row, servers)))
            out.print()
        for detail in found.details:
            if detail.service == total.service:
                _print_detail(out, detail)
    legend = "Offered counts turns. Tokens is one copy of the definition, as an estimate."
    print_indented(out, legend, 0, "dim")
    if found.detours_since:
        print_indented(out, f"Detours are those since {local_time(found.detours_since)}.", 0, "dim")
    if not found.details:
        command = f"tooltrace tools --tool NAME{store_flag}"
        out.print(
            Text(f"Why is a tool not chosen? See: {escape_unprintable(command)}", "dim"),
            soft_wrap=True,
        )


def _heading(total: CatalogueTotal) -> str:
    turns = "" if total.turns is None else f" in {plural(total.turns, 'turn')}"
    unused = f", {total.unused_tools:,} never chosen" if total.unused_tools else ""
    tools = plural(total.tools, "tool")
    return f"{total.service}: {plural(total.calls, 'call')}{turns}; {tools}{unused}"


def _describe_cost(total: CatalogueTotal) -> str:
    """Return a sentence on what a service's definitions cost, as far as that is known."""
    if total.tokens_per_turn and total.total_definition_tokens:
        return (
            f"Definitions take {total.chars_per_turn:,} characters of an average request, "
            f"{about_tokens(total.tokens_per_turn)}, and {compact(total.total_definition_tokens)} "
            "tokens in all."
        )
    if total.turns is not None:
        return "The source names the tools that were offered, and gives no size."
    if total.definition_tokens:
        return (
            f"The listed definitions are {about_tokens(total.definition_tokens)}. How often a "
            "model got them is not known."
        )
    return "What the model was offered is not recorded, so tools that it never chose are missing."


def _tool_row(tool: ToolUse) -> TableRow:
    """Return a tool's row under `_TITLES`, in yellow if it is confused with another tool."""
    cells = (
        _count_cell(tool.offered),
        _count_cell(tool.calls),
        _count_cell(tool.definition_tokens),
        compact(tool.total_definition_tokens),
        percent(tool.token_share),
        _count_cell(tool.detours),
    )
    notes = [(text, "dim") for text in ["; ".join(_tool_notes(tool))] if text]
    return TableRow(tool.tool, cells, style="yellow" if tool.confused_with else "", notes=notes)


def _tool_notes(tool: ToolUse) -> Iterator[str]:
    """Yield the phrases for the line under a tool's row, such as its detours and warnings."""
    if tool.confused_with:
        yield f"detours end at {tool.confused_with}"
    if tool.deferred:
        yield f"deferred in {plural(tool.deferred, 'turn')}"
    if tool.is_volatile:
        yield "its definition keeps changing, which defeats prompt caching"
    elif (tool.versions or 0) > 1:
        yield f"{tool.versions} versions"
    if tool.warnings:
        yield ", ".join(tool.warnings)


def _server_row(server: CatalogueTotal) -> TableRow:
    counts = (server.tools, server.unused_tools, server.calls, server.definition_tokens)
    cells = (compact(server.total_definition_tokens), percent(server.token_share))
    return TableRow(str(server.mcp_server), (*map(_count_cell, counts), *cells))


def _print_detail(out: Console, detail: DefinitionDetail) -> None:
    """Print what was chosen instead of one tool, its warnings and its versions."""
    out.print(Text("Chosen instead", "bold"))
    for other in detail.chosen_instead:
        print_indented(out, _describe_alternative(other), 2)
    if not detail.chosen_instead:
        print_indented(out, "No tool that was called is known to resemble it.", 2)
    out.print()
    if detail.warnings:
        out.print(Text("Warnings", "bold"))
        for warning in detail.warnings:
            print_indented(out, "{code}: {message}. {fix}".format_map(warning), 2)
        out.print()
    if detail.versions:
        out.print(Text("Versions", "bold"))
        for version in detail.versions:
            print_indented(out, _describe_version(version), 2)
            for line in (version.diff or version.description or "").splitlines():
                style = _DIFF_STYLES.get(line[:1], "") if version.diff else ""
                print_indented(out, line, 4, style)
        out.print()


def _describe_alternative(other: Alternative) -> str:
    facts = [plural(other.calls, "call")]
    if other.similarity is not None:
        facts.append(f"name and description {other.similarity:.0%} alike")
    if other.detours_from:
        facts.append(f"tried first and in vain {plural(other.detours_from, 'time')}")
    if other.detours_to:
        facts.append(f"had the answer after this one {plural(other.detours_to, 'time')}")
    return f"{other.tool}: {', '.join(facts)}"


def _describe_version(version: Version) -> str:
    facts = [f"From {local_time(version.first_at)}"]
    facts += [f"release {version.release}"] if version.release else []
    facts += [plural(version.turns, "turn")] if version.turns else []
    facts += [about_tokens(version.tokens)] if version.tokens else []
    if version.is_volatile:
        facts.append("changing too often to be stored")
    elif version.description is None and version.schema is None:
        facts.append("text not stored")
    return ", ".join(facts)


def _count_cell(count: int | None) -> str:
    return NOTHING if count is None else f"{count:,}"
