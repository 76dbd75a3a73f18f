"""What is known about a tool before any call, worked out once."""

import hashlib
import inspect
import json
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from tooltrace._config import RedactRule, check
from tooltrace._errors import InputError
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
        self.function = _innermost(function)
        self.framework = framework
        self.schema_hash = schema_hash
        self.exists = exists
        # Two layers with one identity are a tool calling itself, and not one call seen twice.
        self.layer: object = framework or object()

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
        if not marks and (namesake := declared.get(name)):
            # It may be called further in, when the arguments have been recorded already.
            privacy = namesake.options
            options = options.over(
                Options(redact=privacy.redact, capture_content=privacy.capture_content)
                if functions
                else privacy
            )
        return cls(
            name,
            options,
            function=marks[0].function if marks else next(iter(functions), None),
            framework=framework,
            schema_hash=schema_hash,
            exists=exists,
        )

    def is_same_as(self, inner: "Tool") -> bool:
        if self.function is not None and self.function is inner.function:
            return True
        if self.framework is None and inner.framework is None:
            return False
        return self.name == inner.name or self.called_as == inner.called_as


# The tools given to `traced`, by name, for calls that are refused before they reach one.
declared: weakref.WeakValueDictionary[str, Tool] = weakref.WeakValueDictionary()


def mark_of(function: object) -> Tool | None:
    mark = getattr(function, MARK, None)
    return mark if isinstance(mark, Tool) else None


def hash_definition(description: str | None, schema: object) -> str:
    """Return the `schema_hash` of a definition, the same in every process."""
    text = json.dumps([description or "", schema], sort_keys=True, default=lambda _: None)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _innermost(function: Any) -> object:
    function = getattr(function, "__func__", function)
    return inspect.unwrap(function) if callable(function) else function


def _number(label: str, value: object, most: float, expected: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, int | float) or not 0 <= value <= most or math.isinf(value):
        raise InputError(f"{label} must be a number, {expected}, not {value!r}")
    return float(value)
