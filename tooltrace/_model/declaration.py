"""Declares how each field of the record is masked, exported on a span and stored."""

from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

MAX_LABEL_CHARS = 200
_origin: Any = get_origin


class TextKind(Enum):
    """How a field's text is masked."""

    LABEL = "masked and cut"
    IDENTIFIER = "as a label, with a fingerprint of what it was, so that it can still be found"
    CONTENT = "masked and cut, and left out when `capture_content` is off"


class Field(NamedTuple):
    """Describes one field of `CallRecord`, in whose `Annotated` type it stands."""

    text: TextKind | None = None
    # The field's name in OpenTelemetry's conventions. Without one, it is `tooltrace.<field>`.
    span_key: str | None = None
    # The resource attributes that can supply the field, in order of preference.
    resource_keys: tuple[str, ...] = ()
    limit: int = MAX_LABEL_CHARS
    # Many calls share each value, which lets ClickHouse store it as a number.
    is_shared: bool = False
    # The field is a hash of content, so it is left out when `capture_content` is off.
    hashes_content: bool = False
    # The field may repeat the value of a secret argument, as content may.
    may_echo: bool = False
    # The field holds random hex digits, which may look like a card's number by chance.
    is_random: bool = False
    # Filled in from the annotation: bool, int, float, str or another, and a Literal's choices.
    type: Any = None
    choices: tuple[str, ...] = ()


def declared_fields(record: type) -> dict[str, Field]:
    """Return the `Field` of each of a class's fields, with its type and span key filled in."""
    fields = {}
    for name, hint in record.__annotations__.items():
        hint, field = get_args(hint) if _origin(hint) is Annotated else (hint, Field())
        while _origin(hint) in (Union, UnionType, Annotated):
            hint = next(member for member in get_args(hint) if member is not NoneType)
        if hint is str and field.text is None:
            raise TypeError(f"{name} holds text, so it must declare how that is masked")
        if _origin(hint) is Literal:
            hint, field = str, field._replace(choices=get_args(hint))
        fields[name] = field._replace(type=hint, span_key=field.span_key or f"tooltrace.{name}")
    return fields
