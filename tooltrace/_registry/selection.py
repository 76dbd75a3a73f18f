"""Scores how often a model picks the tool that a prompt calls for. No tool is run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

from tooltrace._errors import InputError
from tooltrace._rules.checks.definition import CheckedTool

# Each prompt with the name of its tool, or None where the model should call none.
Cases = Mapping[str, str | None] | Iterable[tuple[str, str | None]]


class WrongChoice(NamedTuple):
    """The prompts for which the model chose one tool where another was expected."""

    expected: str | None
    chosen: str | None
    prompts: tuple[str, ...]


class SelectionScore(NamedTuple):
    """The share of prompts for which the model chose the right tool, and its wrong choices."""

    accuracy: float
    cases: int
    # The most frequent first.
    confused: tuple[WrongChoice, ...]

    def __str__(self) -> str:
        lines = [f"{self.accuracy:.1%} of {self.cases} prompts got the right tool"]
        for expected, chosen, prompts in self.confused:
            pair = f"{expected or 'no tool'} -> {chosen or 'no tool'}"
            lines.append(f"  {pair}: {len(prompts)}, as in {prompts[0]!r}")
        return "\n".join(lines)


def score_cases(tools: Sequence[CheckedTool], cases: Cases, model: Any) -> SelectionScore:
    """Ask the model about each prompt once, and compare its choice with the expected tool."""
    pairs = list(cases.items() if isinstance(cases, Mapping) else cases)
    if not pairs:
        raise InputError("there are no cases to score")
    names = [tool.name for tool in tools]
    for _, expected in pairs:
        if expected is not None and expected not in names:
            raise InputError(f"a case expects {expected!r}, and the tools are {', '.join(names)}")
    choose = _make_chooser(
        model, [{"type": "function", "function": t.as_function()} for t in tools]
    )
    missed: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for prompt, expected in pairs:
        chosen = choose(prompt)
        if not isinstance(chosen, str | None):
            raise InputError(
                f"model must return a tool's name or None, not {type(chosen).__name__}"
            )
        if (chosen or None) != expected:
            missed[expected, chosen or None].append(prompt)
    confused = [WrongChoice(*pair, tuple(prompts)) for pair, prompts in missed.items()]
    confused.sort(key=lambda confusion: -len(confusion.prompts))
    right = len(pairs) - sum(map(len, missed.values()))
    return SelectionScore(right / len(pairs), len(pairs), tuple(confused))


def _make_chooser(model: Any, schemas: list[Any]) -> Callable[[str], object]:
    """Return a function that gives the name of the tool that the model chooses for a prompt."""
    if hasattr(model, "bind_tools"):
        return partial(_first_choice, model.bind_tools(deepcopy(schemas)))
    if not callable(model):
        raise InputError("model must be a LangChain chat model, or a function of prompt and tools")
    from tooltrace._registry.running import call_blocking

    return lambda prompt: call_blocking(partial(model, prompt, deepcopy(schemas)))


def _first_choice(bound_model: Any, prompt: str) -> object:
    """Return the name in a LangChain model's first tool call, or None if it makes none."""
    reply = bound_model.invoke(prompt)
    # Bad arguments still show which tool was chosen.
    return next((call["name"] for call in (*reply.tool_calls, *reply.invalid_tool_calls)), None)
