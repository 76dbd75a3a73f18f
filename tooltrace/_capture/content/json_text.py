"""Writes plain data as JSON text at the speed of C."""

import gc
import json
import math
from itertools import chain, compress
from typing import Any

import msgspec

# Between these, msgspec writes a float as the json module does.
MIN_FLOAT, MAX_FLOAT = 1e-4, 1e16
# Past these limits a structure is not written out to be measured.
MAX_MEASURED_CHARS = 64_000_000
_MAX_MEASURED_VALUES = 5_000_000
_MAX_MEASURED_DEPTH = 200
_SAMPLE = 10_000
_CONTAINERS = frozenset({dict, list, tuple})
_JSON_TYPES = _CONTAINERS | {str, int, float, bool, type(None)}


class StandIn:
    """Recorded as `shown`; measured and hashed as `actual`."""

    __slots__ = ("actual", "shown")

    def __init__(self, shown: str, actual: object) -> None:
        self.shown = shown
        self.actual = actual


def _actual(value: Any) -> object:
    if type(value) is not StandIn:
        raise TypeError("not plain data")
    return value.actual


encode = msgspec.json.Encoder(enc_hook=_actual).encode
encode_sorted = msgspec.json.Encoder(enc_hook=_actual, order="sorted").encode


def dump(data: object, has_odd_floats: bool) -> str:
    """Return `json.dumps(data, ensure_ascii=False)`."""
    if not has_odd_floats:
        try:
            return msgspec.json.format(encode(data), indent=0).decode()
        except (UnicodeEncodeError, TypeError):  # a lone surrogate, or None as a key
            pass
    return json.dumps(data, ensure_ascii=False, default=_actual)


def dump_sorted(data: object, has_odd_floats: bool) -> bytes:
    if not has_odd_floats:
        try:
            return encode_sorted(data)
        except UnicodeEncodeError:
            pass
    text = json.dumps(
        data, ensure_ascii=False, default=_actual, sort_keys=True, separators=(",", ":")
    )
    return text.encode("utf-8", "surrogatepass")


def dump_if_plain(value: object) -> str | None:
    """Return the text of a large structure that holds only JSON's types, without copying it.

    An encoder alone would run the code of other objects, and never finish on a value that is
    shared exponentially. So the structure is first checked a whole level at a time.
    """
    try:
        return _dump_if_plain(value)
    except Exception:  # odd keys, a huge integer, or a change by another thread
        return None


def _dump_if_plain(value: object) -> str | None:
    level: list[Any] = [value]
    values = chars = 0
    has_odd_floats = False
    for _ in range(_MAX_MEASURED_DEPTH):
        types = list(map(type, level))
        present = set(types)
        if not present <= _JSON_TYPES:
            return None
        if str in present:
            chars += sum(map(len, filter(str.__instancecheck__, level)))
        if float in present:
            has_odd_floats |= _any_odd(list(filter(float.__instancecheck__, level)))
        containers = list(compress(level, map(_CONTAINERS.__contains__, types)))
        if len(containers) > _SAMPLE and len(set(map(id, containers[:_SAMPLE]))) < _SAMPLE // 100:
            return None  # a cycle or heavy sharing, which a snapshot reads only once
        values += sum(map(len, containers))
        if values > _MAX_MEASURED_VALUES or chars > MAX_MEASURED_CHARS:
            return None
        if not containers:
            return dump(value, has_odd_floats)
        # The collector lists the children of containers, but not keys that are all strings.
        keys = chain.from_iterable(filter(dict.__instancecheck__, containers))
        chars += sum(map(len, filter(str.__instancecheck__, keys)))
        level = gc.get_referents(*containers)
    return None


def _any_odd(floats: list[float]) -> bool:
    sizes = list(map(abs, filter(None, floats))) or [1.0]
    return math.isnan(sum(sizes)) or min(sizes) < MIN_FLOAT or max(sizes) >= MAX_FLOAT
