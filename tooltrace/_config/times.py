"""Reads durations, dates and times as people type them. Text that could mean two things is refused.

The message of each `ValueError` follows the name of whatever was given, as in "--every must be a
duration".
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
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

_AROUND_AN_AGE = re.compile(r"^(?:last |past |now ?- ?)| ago$", re.IGNORECASE)
# The words and patterns from here on are for text in upper case.
_DAYS_AGO = {"TODAY": 0, "YESTERDAY": 1}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_ISO_DATE = r"\d{4}(?:-\d\d-\d\d|\d{4}|-W\d\d(?:-\d)?|W\d\d\d?)"
_ZONE = r"(?: ?(?:UTC|GMT)?(?P<offset> ?[+-] ?\d[\d:]*)| ?(?P<name>Z|(?!TODAY)[A-Z]{3,5})\b)?"
# The ways to write a time of day, with what stands before and after it. The first to fit is taken.
_CLOCKS = [
    re.compile(f"(?P<before>{before})(?P<clock>{clock}){_ZONE}(?P<after>{after})")
    for before, clock, after in (
        (f"{_ISO_DATE}[T _]", r"\d\d(?:\d\d(?:\d\d(?:[.,]\d+)?)?)?", ""),
        (r"|.*[ ,]", r"\d\d?(?:[:.]\d\d){0,2} ?[AP]\.?M\.?", r"|,? .+"),
        (r"|.*?(?:[ ,_日]|\dT)", r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?", r"|,? .+"),
        # Alone, "10.30" could be a day too. After a T, ISO 8601 would make it 10.3 hours.
        (r".+[ _]", r"\d\d?\.\d\d(?:\.\d\d)?", ""),
    )
]
_TWO_CLOCKS = re.compile(r"(\d\d?)(?:[:.]?(\d\d))?(:\d\d)? ?- ?(\d\d?)(?::?(\d\d))?(:\d\d)?")
# "22:00-02:00" reads as a night, but nobody means "14:00-05:00" as one.
_LONGEST_NIGHT_MINUTES = 8 * 60
_REAL_OFFSET_HOURS = (-12, 14)
_A_RANGE = (
    "looks like a range, but must be one time. Give the start and the end separately. "
    "For an offset from UTC, write it as in 2026-03-01T09:00-05:00"
)
_NOT_A_DATE = "must be a date with its year, such as 2027-01-31"


class AmbiguousError(ValueError):
    """The text was understood, but does not name exactly one duration or time."""


def parse_duration(text: str) -> timedelta:
    """Read a duration of zero or more, such as `500ms`, `1.5h`, `1h30m` or `7 days`."""
    import durationpy

    text = _normalize(text)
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


def parse_date(text: str) -> date:
    """Read a whole date, such as `2026/12/01` or `1 Dec 2026`. A time of day in it is left out."""
    day, _ = _split_day_and_time(text)
    return _parse_day(day)


def parse_time(text: str, now: datetime, zone: tzinfo | None = None) -> datetime:
    """Read an age, a date, a time of day, or a date with a time.

    A time without a zone is in `zone`, or else this machine's. A time of day alone is its latest
    occurrence.
    """
    if (text := _normalize(text)).lower() == "now":
        return now
    try:
        return now - parse_duration(_AROUND_AN_AGE.sub("", text))
    except AmbiguousError:
        raise
    except ValueError:
        day, written = _split_day_and_time(text)
    clock = _parse_clock(written) if written else time()
    today = now.astimezone(clock.tzinfo or zone).date()
    if day in _DAYS_AGO:
        on = today - timedelta(days=_DAYS_AGO[day])
    elif day or not written:
        on = _parse_day(day)
    else:
        is_ahead = datetime.combine(today, clock, clock.tzinfo or zone).astimezone(UTC) > now
        on = today - timedelta(days=is_ahead)
    if clock.tzinfo or not written:
        return datetime.combine(on, clock, clock.tzinfo or zone)
    return _localize(datetime.combine(on, clock), zone, written["name"])


def _split_day_and_time(text: str) -> tuple[str, re.Match[str] | None]:
    """Return the text of the day, and the time of day if one is written."""
    text = _normalize(text).upper()
    # `git log` puts the year between the time and its offset.
    text = re.sub(r"(:\d\d) (\d{4}) ([+-]\d{4})$", r"\1 \3 \2", text)
    if len(text) > 100:
        raise ValueError(_NOT_A_DATE)
    for pattern in _CLOCKS:
        if found := pattern.fullmatch(text):
            before = re.sub(r"(?<=\d)[T_]$|\bAT $", "", found["before"])
            return f"{before.strip()} {found['after'].strip()}".strip(", "), found
    return text, None


def _parse_day(text: str) -> date:
    """Read a date with dateutil, and refuse it wherever that would have to guess."""
    if re.fullmatch(_ISO_DATE, text):
        with suppress(ValueError):
            return date.fromisoformat(text)
        raise ValueError(_NOT_A_DATE)
    from dateutil import parser

    text = re.sub(r"^(\d+) ?年 ?(\d+) ?月 ?(\d+) ?[日号]$", r"\1-\2-\3", text)
    numbers = re.findall(r"\d+", text)
    # Any further number would be taken for a time, and a year of two digits could be a day.
    if len(numbers) > 3 or [len(number) for number in numbers if len(number) > 2] != [4]:
        raise ValueError(_NOT_A_DATE)
    is_year_first = len(numbers[0]) == 4
    # dateutil would choose a day to fit a weekday, and ignore one that contradicts the day.
    weekdays = {_WEEKDAYS.index(name) for name in re.findall("|".join(_WEEKDAYS), text)}
    text = re.sub(f"(?:{'|'.join(_WEEKDAYS)})[A-Z]*", "", text)
    try:
        readings = {
            parser.parse(text, default=default, dayfirst=is_day_first, ignoretz=True)
            # What the text leaves out comes from the default, so two defaults show it.
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
            for is_day_first in {False, not is_year_first}
        }
    except (ValueError, OverflowError):
        raise ValueError(_NOT_A_DATE) from None
    first, *others = sorted(reading.date() for reading in readings)
    if len(others) == 1 and len(numbers) == 3:
        raise AmbiguousError(f"could be {first} or {others[0]}. Write one of those")
    is_swapped = is_year_first and len(numbers) == 3 and first.month != int(numbers[1])
    if others or is_swapped or weekdays - {first.weekday()} or readings.pop().time() != time():
        raise ValueError(_NOT_A_DATE)
    return first


def _parse_clock(written: re.Match[str]) -> time:
    """Read a time of day, with its offset from UTC if it has one."""
    from dateutil import parser

    text, offset = written["clock"], written["offset"] or ""
    if not written["before"].endswith("T") and not re.search("UTC|GMT", written[0]):
        _refuse_a_range(text + offset)
    if "M" in text:
        if offset.strip().startswith("-"):
            raise AmbiguousError(_A_RANGE)
        clock = parser.parse(re.sub(r"\.(?=\d)", ":", text).replace(".", "")).time()
    else:
        text = text.replace(".", ":") if re.match(r"\d\d?\.", text) else text
        clock = time.fromisoformat(re.sub(r"^(\d):", r"0\1:", text))
    if written["name"] in ("Z", "UTC", "GMT"):
        return clock.replace(tzinfo=UTC)
    if not offset:
        return clock
    # dateutil would turn the sign of "GMT+8" around, as POSIX does.
    offset = re.sub(r"^(.)(\d)\b", r"\g<1>0\2", offset.replace(" ", ""))
    clock = time.fromisoformat(f"{clock}{offset}")
    hours = (clock.utcoffset() or timedelta()) / timedelta(hours=1)
    if not _REAL_OFFSET_HOURS[0] <= hours <= _REAL_OFFSET_HOURS[1]:
        raise AmbiguousError("ends in an offset from UTC that no place has. Give one time")
    return clock


def _refuse_a_range(text: str) -> None:
    """Refuse text such as "09:00-11:00", whose second time would pass for an offset from UTC."""
    if not (found := _TWO_CLOCKS.fullmatch(text)):
        return
    hour, minute, second, end_hour, end_minute, end_second = found.groups("")
    # Seconds before the dash and none after it is how Python prints a time with an offset.
    if second and not end_second and int(end_hour) <= -_REAL_OFFSET_HOURS[0]:
        return
    minutes = (int(end_hour) - int(hour)) * 60 + int(end_minute or 0) - int(minute or 0)
    if minutes > 0 or minutes + 24 * 60 <= _LONGEST_NIGHT_MINUTES:
        raise AmbiguousError(_A_RANGE)


def _localize(wall: datetime, zone: tzinfo | None, short_name: str | None) -> datetime:
    """Return the one moment at which the zone's clocks showed `wall`, or raise AmbiguousError."""
    either = {wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    shown = [moment.astimezone(zone) for moment in sorted(either)]
    real = [moment for moment in shown if moment.replace(tzinfo=None) == wall]
    if not real:
        raise AmbiguousError("never happened, because the clocks went forward. Give another time")
    real = [moment for moment in real if short_name in (None, (moment.tzname() or "").upper())]
    if not real:
        raise AmbiguousError("names another zone. Give its offset, as in 2026-03-01T09:00-05:00")
    if len(real) > 1:
        choices = " or ".join(moment.isoformat(timespec="seconds") for moment in real)
        raise AmbiguousError(f"happened twice, because the clocks went back. Write {choices}")
    return real[0]


def _normalize(text: str) -> str:
    """Turn full-width characters and special spaces into plain ones."""
    return " ".join(normalize("NFKC", text).split())
