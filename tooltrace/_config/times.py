"""Reads durations as people type them. Text that could mean two things is refused.

The message of each `ValueError` follows the name of whatever was given, as in "--every must be a
duration".
"""

import re
from datetime import timedelta
from unicodedata import normalize

# Each unit's symbol and its other spellings, from the longest unit to the shortest.
_UNITS = {
    "w": "wk wks week weeks",
    "d": "day days",
    "h": "hr hrs hour hours",
    "m": "min mins minute minutes",
    "s": "sec secs second seconds",
    "ms": "msec msecs millisecond milliseconds",
}
_SYMBOLS = {word: symbol for symbol, words in _UNITS.items() for word in (symbol, *words.split())}
_CALENDAR_UNITS = ("mo", "mos", "month", "months", "y", "yr", "yrs", "year", "years")
_TERM = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+) ?([A-Za-z]+)"
_NOT_A_DURATION = "must be a duration with its unit, such as 500ms, 30s, 1h30m or 7 days"


class AmbiguousError(ValueError):
    """The text is understood, but does not name exactly one duration or time."""


def parse_duration(text: str) -> timedelta:
    """Read a duration of zero or more, such as `500ms`, `1.5h`, `1h30m` or `7 days`."""
    import durationpy

    text = _plain(text)
    if not re.fullmatch(f"{_TERM}(?:,? (?:and )?{_TERM}|{_TERM})*", text, re.IGNORECASE):
        raise ValueError(_NOT_A_DURATION)
    numbers, units = zip(*re.findall(_TERM, text), strict=True)
    if units[0] == "M":
        raise AmbiguousError("could be minutes or months. Write min, or a number of days")
    # The library would take a month for 30 days, and a year for 365.
    if any(unit.lower() in _CALENDAR_UNITS for unit in units):
        raise AmbiguousError("counts months or years, which vary in length. Give a number of days")
    symbols = [_SYMBOLS.get(unit.lower(), "") for unit in units]
    # Units must get shorter, since the "m" of "1m 2d" is hardly minutes.
    if symbols != [symbol for symbol in _UNITS if symbol in symbols]:
        raise ValueError(_NOT_A_DURATION)
    try:
        length: timedelta = durationpy.from_str("".join(map(str.__add__, numbers, symbols)))
    except (ValueError, OverflowError):  # After the checks above, it can only be too long.
        return timedelta.max
    return length


def _plain(text: str) -> str:
    """Turn full-width characters and special spaces into plain ones."""
    return " ".join(normalize("NFKC", text).split())
