"""Declares and checks the options that a tool's author gives to `traced`."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

from tooltrace._config.parsers import RedactRule
from tooltrace._config.settings import check
from tooltrace._errors import InputError
from tooltrace._model.record import RISKS, Risk


class TraceOptions(TypedDict, total=False):
    """The keyword arguments of `traced`, for type checkers."""

    name: str | None
    error_if: Callable[[Any], object] | None
    redact: Iterable[RedactRule]
    capture_content: bool
    category: str | None
    risk: Risk | None
    cost: float | None
    objective: float | None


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

    def validate(self) -> "Options":
        """Return the options parsed and normalized, or raise InputError for the first bad one."""
        for label in ("name", "category"):
            text = getattr(self, label)
            if text is not None and not (isinstance(text, str) and text and text.isprintable()):
                raise InputError(f"{label} must be non-empty, printable text, not {text!r}")
        if self.error_if is not None and not callable(self.error_if):
            raise InputError(f"error_if must be a function of the result, not {self.error_if!r}")
        if self.risk is not None and self.risk not in RISKS:
            raise InputError(f"risk must be one of {', '.join(RISKS)}, not {self.risk!r}")
        return self._replace(
            cost=_check_number("cost", self.cost, math.inf, "zero or more"),
            objective=_check_number("objective", self.objective, 1, "from 0 to 1"),
            **check({"redact": self.redact, "capture_content": self.capture_content}),
        )

    def with_defaults(self, inner: "Options") -> "Options":
        """Return these options with gaps filled from an inner layer's. Stricter privacy wins."""
        merged: list[Any] = [
            other if own is None else own for own, other in zip(self, inner, strict=True)
        ]
        return Options(*merged)._replace(
            redact=tuple(dict.fromkeys(self.redact + inner.redact)),
            capture_content=self.capture_content and inner.capture_content,
        )

    def privacy(self) -> "Options":
        """Return only the options that concern privacy."""
        return Options(redact=self.redact, capture_content=self.capture_content)


NO_OPTIONS = Options()


def parse_options(options: Mapping[str, Any]) -> Options:
    """Check the keyword arguments of `traced`. An unknown name raises TypeError."""
    if unknown := options.keys() - Options._fields:
        raise TypeError(f"no option {min(unknown)!r}; there are {', '.join(Options._fields)}")
    return Options(**options).validate()


def _check_number(label: str, value: object, most: float, expected: str) -> float | None:
    """Return an option as a float, or raise InputError unless it is from 0 to `most`."""
    if value is None:
        return None
    if not isinstance(value, int | float) or not 0 <= value <= most or math.isinf(value):
        raise InputError(f"{label} must be a number, {expected}, not {value!r}")
    return float(value)
