"""What is known about a tool before any call, worked out once."""

import hashlib
import inspect
import json
import math
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tooltrace._capture.content import Redactor
from tooltrace._config import RedactRule, Settings, check
from tooltrace._errors import InputError
from tooltrace._journal_format import Started
from tooltrace._record import RISKS, Risk

# `traced` leaves its tool here, and `functools.wraps` carries it through later decorators.
MARK = "__tooltrace__"


class Options(NamedTuple):
    """The options of `traced`."""

    name: str | None = None
    error_if: Callable[[Any], object] | None = None
    redact: tuple[RedactRule, ...] = ()
    capture_content: bool = True
    category: str | None = None
    risk: Risk | None = None
    cost: float | None = None
    objective: float | None = None

    def checked(self) -> "Options":
        """Return the options in their final form, or refuse the first bad one."""
        for label in ("name", "category"):
            text = getattr(self, label)
            if text is not None and not (isinstance(text, str) and text and text.isprintable()):
                raise InputError(f"{label} must be non-empty, printable text, not {text!r}")
        if self.error_if is not None and not callable(self.error_if):
            raise InputError(f"error_if must be a function of the result, not {self.error_if!r}")
        if self.risk is not None and self.risk not in RISKS:
            raise InputError(f"risk must be one of {', '.join(RISKS)}, not {self.risk!r}")
        return self._replace(
            cost=_number("cost", self.cost, math.inf, "zero or more"),
            objective=_number("objective", self.objective, 1, "from 0 to 1"),
            **check({"redact": self.redact, "capture_content": self.capture_content}),
        )

    def over(self, inner: "Options") -> "Options":
        """Fill the gaps from an inner layer's options. The stricter privacy wins."""
        merged: list[Any] = [
            theirs if ours is None else ours for ours, theirs in zip(self, inner, strict=True)
        ]
        return Options(*merged)._replace(
            redact=tuple(dict.fromkeys(self.redact + inner.redact)),
            capture_content=self.capture_content and inner.capture_content,
        )


NO_OPTIONS = Options()


class Prepared(NamedTuple):
    """What all calls of a tool share, for as long as these settings are in force."""

    settings: Settings
    start: Started
    redactor: Redactor
    with_content: bool


class Tool:
    """A tool as one layer sees it: a `traced` wrapper, or a framework's hook.

    `exists` is false where the name is only the model's word, and may be invented.
    """

    def __init__(
        self,
        name: str,
        options: Options = NO_OPTIONS,
        *,
        function: object = None,
        framework: str | None = None,
        schema_hash: str | None = None,
        exists: bool = True,
    ) -> None:
        self.called_as = name
        self.name = options.name or name
        self.options = options
        self._function = _weak(_innermost(function))
        self.framework = framework
        self.schema_hash = schema_hash
        self.exists = exists
        # Two layers with one identity are a tool calling itself, and not one call seen twice.
        self.layer: object = framework or object()
        # The `traced` layers that a call of this one goes through.
        self.inner_layers: set[object] = set()
        self.wraps(mark_of(function))
        # When it last ran where no framework's run could be seen, as in a thread of its own.
        self.ran_unplaced_at = 0.0
        self.prepared: Prepared | None = None

    @property
    def function(self) -> object:
        """Held weakly: a description may be cached for as long as the function lives."""
        return self._function()

    def wraps(self, inner: "Tool | None") -> None:
        if inner is not None:
            self.inner_layers |= {inner.layer, *inner.inner_layers}

    @classmethod
    def of_framework(
        cls,
        framework: str,
        name: str,
        *functions: object,
        options: Options = NO_OPTIONS,
        schema_hash: str | None = None,
        exists: bool = True,
    ) -> "Tool":
        """Describe a framework's tool, with the options of any `traced` on its functions."""
        functions = tuple(function for function in functions if function is not None)
        marks = [mark for function in functions if (mark := mark_of(function))]
        for mark in marks:
            options = options.over(mark.options)
        if not functions and (namesake := declared.get(name)):
            options = options.over(namesake.options)
        if not marks:
            # A namesake may be called further in, when the arguments have been recorded already.
            options = options.over(privacy_by_name.get(name, NO_OPTIONS))
        tool = cls(
            name,
            options,
            function=next(iter(functions), None),
            framework=framework,
            schema_hash=schema_hash,
            exists=exists,
        )
        for mark in marks:
            tool.wraps(mark)
        return tool

    def is_same_as(self, inner: "Tool") -> bool:
        if inner.layer in self.inner_layers:
            return True
        if self.framework is None and inner.framework is None:
            return False
        if self.function is not None and self.function is inner.function:
            return True
        return self.name == inner.name or self.called_as == inner.called_as


# The tools given to `traced`, by name, for calls that are refused before they reach one.
declared: weakref.WeakValueDictionary[str, Tool] = weakref.WeakValueDictionary()
# The strictest that any tool of the name has asked for, also one that is gone.
privacy_by_name: dict[str, Options] = {}


def remember(tool: Tool) -> None:
    privacy = Options(redact=tool.options.redact, capture_content=tool.options.capture_content)
    for name in {tool.called_as, tool.name}:
        declared[name] = tool
        if privacy != NO_OPTIONS:
            privacy_by_name[name] = privacy.over(privacy_by_name.get(name, NO_OPTIONS))


def mark_of(function: object) -> Tool | None:
    """Return the tool of the `traced` that a call of `function` goes through, if there is one."""
    if isinstance(mark := getattr(function, MARK, None), Tool):
        return mark
    if isinstance(function, partial):
        return mark_of(function.func)
    mark = getattr(type(function).__call__, MARK, None)
    return mark if isinstance(mark, Tool) else None


def hash_definition(description: str | None, schema: object) -> str:
    """Return the `schema_hash` of a definition, the same in every process."""
    text = json.dumps([description or "", schema], sort_keys=True, default=lambda _: None)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _innermost(function: Any) -> object:
    function = getattr(function, "__func__", function)
    return inspect.unwrap(function) if callable(function) else function


def _weak(target: object) -> Callable[[], object]:
    try:
        return weakref.ref(target)
    except TypeError:
        return lambda: target


def _number(label: str, value: object, most: float, expected: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, int | float) or not 0 <= value <= most or math.isinf(value):
        raise InputError(f"{label} must be a number, {expected}, not {value!r}")
    return float(value)
