"""`tooltrace check` finds faults in tool definitions, before a model meets them."""

import sys
from pathlib import Path

import click

from tooltrace._analysis.wording import plural
from tooltrace._cli import _terminal
from tooltrace._cli._server_command import require_command
from tooltrace._cli._target import load_target
from tooltrace._errors import InputError, require_extra
from tooltrace._registry.review import check_definitions, failing_problems, format_problem
from tooltrace._registry.targets import definitions_in, definitions_of
from tooltrace._rules.checks.definition import CheckedTool
from tooltrace._rules.checks.problems import DefinitionProblem

_STYLES = {"error": "red", "warning": "yellow", "    +": "green", "    -": "red"}


class _CheckCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take what follows `--` as the server. Click would not tell it from the target."""
        at = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["server"] = args[at + 1 :] if at < len(args) else None
        return rest


@click.command("check", cls=_CheckCommand)
@click.argument("target", required=False, metavar="MODULE:NAME | FILE | -- COMMAND...")
@click.option("--ignore", multiple=True, metavar="CODE[:TOOL]", help="Leave out these findings.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--snapshot", metavar="FILE", help="Fail if a definition differs from this file.")
@click.option("--update", is_flag=True, help="Write the snapshot from today's definitions.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
def command(
    target: str | None,
    server: list[str] | None,
    ignore: tuple[str, ...],
    strict: bool,
    snapshot: str | None,
    update: bool,
    as_json: bool,
) -> None:
    """Check the definitions of your tools, of a JSON file, or of an MCP server."""
    if (target is None) == (server is None):
        raise InputError("give one of MODULE:NAME, a JSON file, or -- and an MCP server's command")
    tools = _server_definitions(server or []) if target is None else _target_definitions(target)
    problems = check_definitions(tools, ignore, snapshot, update)
    failed = bool(failing_problems(problems, strict=strict))
    with _terminal.until_pipe_closes():
        if as_json:
            findings = [problem._asdict() for problem in problems]
            report = {"passed": not failed, "tools": [t.name for t in tools], "findings": findings}
            _terminal.write_json(report, indent=2)
        else:
            _print_problems(problems, len(tools))
    if update:
        _terminal.print_note(f"The snapshot {snapshot} is up to date.")
    if failed:
        sys.exit(1)


def _target_definitions(target: str) -> list[CheckedTool]:
    """Return the definitions in a JSON file, on standard input, or at `MODULE:NAME`."""
    is_file = Path(target).exists() and not (Path(target).is_dir() or target.endswith(".py"))
    if not (is_file or target == "-" or target.endswith((".json", ".jsonl"))):
        return load_target(target, definitions_of)
    from tooltrace._intake.json_files import read_json_values

    return _parse_definitions(target, [value for _, value in read_json_values(target)])


def _server_definitions(server: list[str]) -> list[CheckedTool]:
    """Start an MCP server, and return the definitions that it lists."""
    require_command(server, "check")
    require_extra("mcp", "mcp", "mcp.client.client")
    from tooltrace._services.mcp.listing import list_tools

    return _parse_definitions(server[0], [list_tools(server)])


def _parse_definitions(source: str, documents: list[object]) -> list[CheckedTool]:
    try:
        return definitions_in(documents)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _print_problems(problems: list[DefinitionProblem], tools: int) -> None:
    out = _terminal.make_console()
    for problem in problems:
        for line in format_problem(problem):
            style = next((s for start, s in _STYLES.items() if line.startswith(start)), None)
            out.print(_terminal.escape_unprintable(line), style=style, soft_wrap=True)
    errors = len(failing_problems(problems, strict=False))
    found = f"{plural(errors, 'error')}, {plural(len(problems) - errors, 'warning')}"
    out.print(f"Checked {plural(tools, 'tool')}: {found}.")
