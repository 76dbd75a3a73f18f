"""`tooltrace check`: faults in tool definitions, before a model meets them."""

import sys

import click

from tooltrace._analysis.wording import counted
from tooltrace._cli import _terminal
from tooltrace._cli._target import load_target
from tooltrace._registry.review import as_lines, failing, review
from tooltrace._registry.targets import definitions_of
from tooltrace._rules.checks.problems import Problem

_STYLES = {"error": "red", "warning": "yellow", "    +": "green", "    -": "red"}


@click.command("check")
@click.argument("target", metavar="MODULE:NAME")
@click.option("--ignore", multiple=True, metavar="CODE[:TOOL]", help="Leave out these findings.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--snapshot", metavar="FILE", help="Fail if a definition differs from this file.")
@click.option("--update", is_flag=True, help="Write the snapshot from today's definitions.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
def command(
    target: str,
    ignore: tuple[str, ...],
    strict: bool,
    snapshot: str | None,
    update: bool,
    as_json: bool,
) -> None:
    """Check the definitions in a list, dict or registry of tools."""
    tools = load_target(target, definitions_of)
    problems = review(tools, ignore, snapshot, update)
    failed = bool(failing(problems, strict=strict))
    with _terminal.until_pipe_closes():
        if as_json:
            findings = [problem._asdict() for problem in problems]
            report = {"passed": not failed, "tools": [t.name for t in tools], "findings": findings}
            _terminal.write_json(report, indent=2)
        else:
            _print(problems, len(tools))
    if update:
        _terminal.note(f"The snapshot {snapshot} is up to date.")
    if failed:
        sys.exit(1)


def _print(problems: list[Problem], tools: int) -> None:
    out = _terminal.console()
    for problem in problems:
        for line in as_lines(problem):
            style = next((s for start, s in _STYLES.items() if line.startswith(start)), None)
            out.print(_terminal.plain(line), style=style, soft_wrap=True)
    errors = len(failing(problems, strict=False))
    found = f"{counted(errors, 'error')}, {counted(len(problems) - errors, 'warning')}"
    out.print(f"Checked {counted(tools, 'tool')}: {found}.")
