"""Reads what an object holds, without running its properties or `__getattr__`."""

from collections.abc import Callable
from functools import lru_cache
from types import MemberDescriptorType, ModuleType
from typing import Any

_MAX_SLOTS = 64


def instance_attributes(value: object) -> dict[str, Any]:
    """Return the attributes held in the instance. The caller must not change the result."""
    cls: type = type(value)
    return _attribute_reader(cls)(value)


def class_names(value: object) -> tuple[str, ...]:
    """Return `package.Class` for the value's class and each of its bases, nearest first."""
    cls: type = type(value)
    return mro_names(cls)


@lru_cache(maxsize=512)
def mro_names(cls: type) -> tuple[str, ...]:
    """Return `package.Class` for a class and each of its bases, nearest first."""
    return tuple(
        f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__
    )


@lru_cache(maxsize=512)
def _attribute_reader(cls: type) -> Callable[[Any], dict[str, Any]]:
    """Return a function that reads the `__dict__`, slots or tuple fields of a class's instances."""
    if issubclass(cls, type | ModuleType):
        return lambda value: {}
    members = {name: held for base in reversed(cls.__mro__) for name, held in vars(base).items()}
    if issubclass(cls, tuple) and type(names := members.get("_fields")) is tuple:
        return lambda value: dict(zip(names, tuple.__iter__(value), strict=False))
    slots = [
        (name, slot)
        for name, slot in members.items()
        if type(slot) is MemberDescriptorType and not name.startswith("_")
    ][:_MAX_SLOTS]
    has_dict = bool(cls.__dictoffset__) and type(members.get("__dict__")) is not property

    def read(value: object) -> dict[str, Any]:
        held: dict[str, Any] = object.__getattribute__(value, "__dict__") if has_dict else {}
        if slots:
            held = dict(held)
            for name, slot in slots:
                try:
                    held[name] = slot.__get__(value)
                except AttributeError:
                    continue
        return held

    return read
