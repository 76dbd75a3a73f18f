"""Writes plain data as JSON text at the speed of C."""

import gc
import json
import math
from operator import length_hint
from typing import Any

import msgspec

from tooltrace._guard import reraise_interrupt

# Between these, msgspec writes a float as the json module does.
MIN_FLOAT, MAX_FLOAT = 1e-4, 1e16
# Past these limits a structure is not written out to be measured.
MAX_MEASURED_CHARS = 64_000_000
_MAX_MEASURED_VALUES = 5_000_000
_MAX_MEASURED_DEPTH = 200
_SAMPLE = 10_000
_JSON_TYPES = (dict, list, tuple, str, int, float, bool, type(None))


class Placeholder:
    """Replaces a value in a copy. It is recorded as `shown`, but measured as `actual`."""

    __slots__ = ("actual", "shown")

    def __init__(self, shown: str, actual: object) -> None:
        self.shown = shown
        self.actual = actual


def _actual_value(value: Any) -> object:
    """Return the value behind a placeholder, for a JSON encoder that has met one."""
    if type(value) is not Placeholder:
        raise TypeError("not plain data")
    return value.actual


encode = msgspec.json.Encoder(enc_hook=_actual_value).encode
encode_sorted = msgspec.json.Encoder(enc_hook=_actual_value, order="sorted").encode


def dump(data: object, has_odd_floats: bool) -> str:
    """Return `json.dumps(data, ensure_ascii=False)`."""
    if not has_odd_floats:
        try:
            return msgspec.json.format(encode(data), indent=0).decode()
        except UnicodeEncodeError:  # a lone surrogate
            pass
    return json.dumps(data, ensure_ascii=False, default=_actual_value)


def dump_sorted(data: object, has_odd_floats: bool) -> bytes:
    """Return compact JSON with sorted keys, for hashing."""
    if not has_odd_floats:
        try:
            return encode_sorted(data)
        except UnicodeEncodeError:
            pass
    text = json.dumps(
        data, ensure_ascii=False, default=_actual_value, sort_keys=True, separators=(",", ":")
    )
    return text.encode("utf-8", "surrogatepass")


def dump_if_plain(value: object) -> str | None:
    """Return the text of a large structure that holds only JSON's types, without copying it.

    An encoder alone would run the code of other objects, and never finish on a value that is
    shared exponentially. So the structure is first checked a whole level at a time.
    """
    try:
        return _dump_if_plain(value)
    except Exception as fault:  # a huge integer, or a change by another thread
        reraise_interrupt(fault)
        return None


def _dump_if_plain(value: object) -> str | None:
    """Do the work of `dump_if_plain`, which catches what this raises."""
    level: list[Any] = [value]
    values = chars = 0
    has_odd_floats = False
    for _ in range(_MAX_MEASURED_DEPTH):
        groups = _group_by_type(level)
        if groups is None:
            return None
        chars += sum(map(len, groups[str]))
        has_odd_floats = has_odd_floats or _has_odd_float(groups[float])
        containers = groups[dict] + groups[list] + groups[tuple]
        if len(containers) > _SAMPLE and len(set(map(id, containers[:_SAMPLE]))) < _SAMPLE // 100:
            return None  # This is a cycle or heavy sharing, which the copier reads only once.
        count = sum(map(len, containers))
        values += count
        if values > _MAX_MEASURED_VALUES or chars > MAX_MEASURED_CHARS:
            return None
        if not count:
            return dump(value, has_odd_floats)
        keys = set().union(*groups[dict])
        if not set(map(type, keys)) <= {str, int}:
            return None
        if count * max(map(length_hint, keys), default=0) > 8 * MAX_MEASURED_CHARS:
            return None
        # One call lists the children of every container.
        level = gc.get_referents(*containers)
    return None


def _group_by_type(level: list[Any]) -> dict[type, list[Any]] | None:
    """Group values by their exact type, or return None if one is not of JSON's types."""
    groups: dict[type, list[Any]] = {cls: [] for cls in _JSON_TYPES}
    try:
        for item in level:
            groups[type(item)].append(item)
    except KeyError:
        return None
    return groups


def _has_odd_float(floats: list[float]) -> bool:
    """Say whether msgspec would write any of these floats differently from the json module."""
    sizes = list(map(abs, filter(None, floats))) or [1.0]
    return math.isnan(sum(sizes)) or min(sizes) < MIN_FLOAT or max(sizes) >= MAX_FLOAT
