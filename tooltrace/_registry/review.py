"""Runs all the checks, for the `check` command and for `testing.check`."""

import os
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from tooltrace._errors import InputError
from tooltrace._registry import snapshots
from tooltrace._rules.checks.definition import CheckedTool
from tooltrace._rules.checks.problems import DefinitionProblem, find_problems, parse_ignored


def check_definitions(
    tools: Sequence[CheckedTool],
    ignore: str | Iterable[str],
    snapshot: str | os.PathLike[str] | None,
    update: bool,
) -> list[DefinitionProblem]:
    """Return the problems that are not ignored, errors first. `update` writes the snapshot."""
    ignored = parse_ignored(ignore)
    problems = list(find_problems(tools))
    if snapshot is None and update:
        raise InputError("--update needs --snapshot FILE")
    if snapshot is not None and not update:
        problems += snapshots.compare(tools, Path(snapshot))
    # A tool that is gone since the snapshot is still named by a problem.
    _require_known(ignored, {tool.name for tool in tools} | {p.tool for p in problems if p.tool})
    if snapshot is not None and update:
        snapshots.update(tools, Path(snapshot))
    kept = [p for p in problems if ignored.isdisjoint({(p.code, None), (p.code, p.tool)})]
    return sorted(kept, key=lambda problem: problem.severity != "error")


def _require_known(ignored: set[tuple[str, str | None]], names: set[str]) -> None:
    """Raise `InputError` if a tool that is to be ignored does not exist."""
    if unknown := {tool for _, tool in ignored if tool} - names:
        nearest = get_close_matches(name := min(unknown), names, 1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"there is no tool {name!r} to ignore{hint}")


def failing_problems(
    problems: Iterable[DefinitionProblem], *, strict: bool
) -> list[DefinitionProblem]:
    """Return the problems that fail the check: the errors, or with `strict` all of them."""
    return [problem for problem in problems if strict or problem.severity == "error"]


def format_problem(problem: DefinitionProblem) -> list[str]:
    """Return the lines that print a problem, with its diff and its fix."""
    about = "" if problem.tool is None else f" {problem.tool}:"
    diff = problem.diff.split("\n") if problem.diff else []
    return [
        f"{problem.severity} [{problem.code}]{about} {problem.message}",
        *(f"    {line}" for line in diff),
        f"  Fix: {problem.fix}",
    ]
