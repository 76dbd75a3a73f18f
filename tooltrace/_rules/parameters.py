"""Names a function's arguments, and tells the caller's mistakes from the body's."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from traceback import walk_tb
from typing import Any

from tooltrace._guard import reraise_interrupt
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import Verdict, judge_bad_arguments

# Types that a framework fills in, and the model never sees.
_INJECTED = re.compile(
    r"\b(ToolRuntime|RunnableConfig|Injected[A-Z]\w*|RunContext(Wrapper)?|ToolContext"
    r"|\w*CallbackManager\w*|langgraph\.runtime\.Runtime|(fast)?mcp\.[\w.]*Context)\b"
)
_MAX_FIELDS = 20
_Kind = inspect.Parameter


class Parameters:
    """A function's signature, read once, for naming the arguments of each of its calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.signature = _signature(function)
        parameters = list(self.signature.parameters.values())
        self._positional = tuple(p.name for p in parameters if p.kind < _Kind.VAR_POSITIONAL)
        self._rest = next((p.name for p in parameters if p.kind is _Kind.VAR_POSITIONAL), "args")
        self._hidden = [p.name for p in parameters if _INJECTED.search(str(p.annotation))]
        if self._positional[:1] in {("self",), ("cls",)}:
            self._hidden.append(self._positional[0])
        self._body = getattr(body_of(function), "__code__", None)

    def name(self, args: tuple[object, ...], kwargs: dict[str, Any]) -> dict[str, object]:
        """Return the arguments by name, without those that a framework fills in."""
        if not (args or self._hidden):
            return kwargs
        named = dict(zip(self._positional, args)) if args else {}  # noqa: B905 - lengths differ
        if len(args) > len(self._positional):
            named[self._rest] = args[len(self._positional) :]
        if kwargs:
            named.update(kwargs)
        for hidden in self._hidden:
            named.pop(hidden, None)
        return named

    def judge_call_error(
        self, error: BaseException, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Verdict | None:
        """Return a verdict if `error` says that the arguments never got into the body."""
        if type(error) is not TypeError and type(error).__name__ != "ValidationError":
            return None
        if any(frame.f_code is self._body for frame, _ in walk_tb(error.__traceback__)):
            return None
        if type(error) is not TypeError:
            return judge_bad_arguments(error) if self._body else None
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as misfit:
            fields = self._invalid_fields(args, kwargs)
            return Verdict(Outcome.INVALID_ARGS, "bad_signature", "TypeError", str(misfit), fields)
        return None

    def _invalid_fields(
        self, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> tuple[str, ...]:
        """Return the parameters that are missing, unknown or given twice."""
        parameters = self.signature.parameters
        by_position = self._positional[: len(args)]
        fields = [
            p.name
            for p in parameters.values()
            if p.default is p.empty
            and p.kind not in {p.VAR_POSITIONAL, p.VAR_KEYWORD}
            and p.name not in (*by_position, *kwargs, *self._hidden)
        ]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        fields += [n for n in kwargs if n in by_position or not (takes_any or n in parameters)]
        return tuple(fields[:_MAX_FIELDS])


def body_of(function: Any) -> Any:
    """Return the plain function behind decorators, partials, methods and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return body_of(function.func)
    if inspect.ismethod(function):
        return body_of(function.__func__)
    if inspect.isroutine(function) or not inspect.isfunction(type(function).__call__):
        return function
    return body_of(type(function).__call__)


def name_of(function: Any) -> str:
    """Return the name of a function, of a partial's function, or of a callable object's class."""
    if not hasattr(function, "__name__") and isinstance(function, partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", function.__class__.__name__))


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return a function's signature, with its annotations resolved if that is possible."""
    try:
        return inspect.signature(function, eval_str=True)
    except Exception as fault:  # An annotation may name what exists only for type checkers.
        reraise_interrupt(fault)
        try:
            return inspect.signature(function)
        except (TypeError, ValueError):  # Some built-ins have none.
            return inspect.signature(lambda *args, **kwargs: None)
