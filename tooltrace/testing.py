"""Help for testing agents and their tools."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tooltrace._capture import runtime
from tooltrace._model.record import CallRecord

if TYPE_CHECKING:
    from tooltrace._registry.selection import Cases, SelectionScore
    from tooltrace._rules.checks.problems import DefinitionProblem

__all__ = ["capture", "check", "score_selection"]


def capture() -> AbstractContextManager[list[CallRecord]]:
    """Collect the records of the calls begun in the block, in any thread, as each one ends.

    They reach no store, metric or span.
    """
    return runtime.capture_records()


def check(
    tools: object,
    *,
    ignore: str | Iterable[str] = (),
    strict: bool = False,
    snapshot: str | os.PathLike[str] | None = None,
    update: bool = False,
) -> list[DefinitionProblem]:
    """Do what `tooltrace check` does to a list, dict or registry of tools.

    Raises AssertionError where the command would fail, and otherwise returns the warnings.
    """
    __tracebackhide__ = True
    from tooltrace._registry.review import check_definitions, failing_problems, format_problem
    from tooltrace._registry.targets import definitions_of

    problems = check_definitions(definitions_of(tools), ignore, snapshot, update)
    if faults := failing_problems(problems, strict=strict):
        raise AssertionError("\n".join(line for fault in faults for line in format_problem(fault)))
    return problems


def score_selection(tools: object, cases: Cases, model: object) -> SelectionScore:
    """Ask `model` which of `tools` it would call for each prompt. No tool is run.

    `cases` gives each prompt the name of its tool, or None for no tool. `model` is a LangChain
    chat model, or a function of the prompt and the OpenAI-format tools that returns a name or None.
    """
    from tooltrace._registry.selection import score_cases
    from tooltrace._registry.targets import definitions_of

    return score_cases(definitions_of(tools), cases, model)
