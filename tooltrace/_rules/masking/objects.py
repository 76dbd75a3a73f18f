"""Reads values that are not plain JSON, one level at a time, without running their code."""

import sys
from collections import OrderedDict, deque
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from enum import Enum
from hashlib import blake2b
from itertools import islice
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

import msgspec

MAX_HASHED_BYTES = 1_000_000
_MAX_TYPE_NAME = 80
# Values that `str` writes in full. A module that was never imported has no instances.
_WRITTEN_AS_TEXT = (
    ("uuid", "UUID"),
    ("decimal", "Decimal"),
    ("pathlib", "PurePath"),
    ("ipaddress", "IPv4Address"),
    ("ipaddress", "IPv6Address"),
    ("pydantic", "AnyUrl"),
)


class Opaque(NamedTuple):
    """A value that can only be described. `identity` is its hash or repr, if it has a safe one."""

    description: str
    identity: str | None = None


class NamedItems(NamedTuple):
    """The items of a named tuple: a list in JSON, yet masked by field name."""

    names: tuple[str, ...]
    items: list[object]


class SecretValue(NamedTuple):
    """The content of a wrapper such as pydantic's `SecretStr`."""

    value: object


def read_object(value: Any, max_items: int) -> object:
    """Return the plain value or container that `value` stands for, or one of the classes above."""
    cls = type(value)
    base: Any
    # Subclasses are read through their base class, so that no override runs.
    if issubclass(cls, Enum):
        return _read_attributes(value, ["_value_"]).get("_value_")
    if issubclass(cls, str):
        return str.__str__(value)
    if issubclass(cls, int):
        return int.__int__(value)
    if issubclass(cls, float):
        return float.__float__(value)
    if issubclass(cls, dict):
        mapping: Any = OrderedDict if issubclass(cls, OrderedDict) else dict
        return dict(islice(mapping.items(value), max_items))
    for base in (list, tuple, deque, set, frozenset):
        if issubclass(cls, base):
            items = list(islice(base.__iter__(value), max_items))
            if base in (set, frozenset) and set(map(type, items)) in ({str}, {int}):
                items.sort()
            fields = _class_attribute(cls, "_fields")
            return NamedItems(fields, items) if type(fields) is tuple else items
    if cls in (bytes, bytearray, memoryview):
        return _describe_bytes(value)
    for base in (datetime, date, time):
        if issubclass(cls, base):
            return base.isoformat(value)
    if cls in (timedelta, complex, range):
        return Opaque(str(value), repr(value))
    return _unwrap_library_value(value)


def describe(value: object) -> Opaque:
    """Return a value's class name in angle brackets, such as `<DataFrame>`."""
    return Opaque(f"<{type.__dict__['__name__'].__get__(type(value))[:_MAX_TYPE_NAME]}>")


def _unwrap_library_value(value: Any) -> object:
    """Return the content of a model, secret, UUID, path or NumPy value, or else describe it."""
    cls = type(value)
    if _class_attribute(cls, "get_secret_value"):
        return SecretValue(
            _read_attributes(value, ["_secret_value"]).get("_secret_value", describe(value))
        )
    fields = _field_names(cls)
    if fields is not None:
        content = _read_attributes(value, fields)
        if _class_attribute(cls, "__pydantic_root_model__"):
            return content["root"]
        extra = _read_attributes(value, ["__pydantic_extra__"]).get("__pydantic_extra__")
        return content | extra if type(extra) is dict else content
    if cls is SimpleNamespace:
        return vars(value)
    for module, name in _WRITTEN_AS_TEXT:
        if base := _base_class(cls, module, name):
            return base.__str__(value)
    if _base_class(cls, "numpy", "number") or _base_class(cls, "numpy", "bool_"):
        return value.item()
    if base := _base_class(cls, "numpy", "ndarray"):
        return Opaque(f"<ndarray of shape {base.shape.__get__(value)}>")
    return describe(value)


def _field_names(cls: type) -> Iterable[str] | None:
    """Return the fields of a dataclass or an attrs, msgspec or pydantic model, or else None."""
    if (fields := _class_attribute(cls, "__dataclass_fields__")) is not None:
        return [field.name for field in sys.modules["dataclasses"].fields(cls)]
    if (fields := _class_attribute(cls, "__attrs_attrs__")) is not None:
        return [field.name for field in fields]
    if issubclass(cls, msgspec.Struct):
        return cls.__struct_fields__
    for attribute in ("__pydantic_fields__", "__fields__"):
        if type(fields := _class_attribute(cls, attribute)) is dict:
            return list(fields)
    return None


def _read_attributes(value: object, names: Iterable[str]) -> dict[str, Any]:
    """Return the named attributes that the instance holds. A property reads as `<computed>`."""
    cls = type(value)
    held = object.__getattribute__(value, "__dict__") if cls.__dictoffset__ else {}
    found = {}
    for name in names:
        if name in held:
            found[name] = held[name]
        elif type(slot := _class_attribute(cls, name)) is MemberDescriptorType:
            found[name] = slot.__get__(value)
        elif not name.startswith("_"):
            found[name] = Opaque("<computed>")
    return found


def _class_attribute(cls: type, name: str) -> Any:
    """Return a class attribute without running any descriptor, or None if there is none."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def _base_class(cls: type, module: str, name: str) -> Any:
    """Return the class `module.name` if `cls` derives from it, without importing the module."""
    base = getattr(sys.modules.get(module), name, None)
    return base if base in cls.__mro__ else None


def _describe_bytes(value: bytes | bytearray | memoryview) -> Opaque:
    """Describe bytes by their length, and identify them by a hash unless they are huge."""
    size = value.nbytes if isinstance(value, memoryview) else len(value)
    identity = blake2b(bytes(value), digest_size=8) if size <= MAX_HASHED_BYTES else None
    return Opaque(f"<{size} bytes>", identity and identity.hexdigest())
