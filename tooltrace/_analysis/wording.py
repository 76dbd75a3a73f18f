"""Formats figures for people, the same in findings, the terminal and the board."""

from datetime import UTC, datetime

NOTHING = "-"


def percent(rate: float | None) -> str:
    """Return a rate to a tenth of a point. Only none is 0%, and only all is 100%."""
    if rate is None:
        return NOTHING
    if 0 < rate < 0.0005:
        return "<0.1%"
    if 0.9995 <= rate < 1:
        return ">99.9%"
    return f"{rate:.0%}" if rate in (0, 1) else f"{rate:.1%}"


def objective(rate: float) -> str:
    """Return an objective as a percentage with no needless digits, such as 95% or 99.9%."""
    return f"{rate * 100:g}%"


def duration(seconds: float | None) -> str:
    """Return a duration in the unit that suits it, such as 12 ms, 1.5 s or 3 min."""
    if seconds is None:
        return NOTHING
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def bounded_duration(seconds: float | None, is_inferred: bool | None) -> str:
    """Return a duration, marked if it is only an upper bound."""
    text = duration(seconds)
    return f"≤{text}" if is_inferred and text[0].isdigit() else text


def plural(number: int, noun: str) -> str:
    """Return a number with its noun in the singular or plural, such as "1,200 calls"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def about_tokens(number: int) -> str:
    """Return a count such as "about 1,230 tokens". It is an estimate, so it has three digits."""
    return f"about {plural(int(float(f'{number:.3g}')), 'token')}"


def compact(number: int | None) -> str:
    """Return a count in at most five characters or so, as 950, 12.3k or 4.1M."""
    if number is None:
        return NOTHING
    rounded = float(f"{number:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return str(number)


def moment(at: datetime) -> str:
    """Return a time in UTC, to the second."""
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def quoted(text: str, limit: int = 120) -> str:
    """Return the text in double quotes, on one line, and cut to `limit` characters."""
    text = " ".join(text.split())
    return f'"{text if len(text) <= limit else text[: limit - 1] + "…"}"'


def typed_error(error_type: str | None, message: str | None) -> str:
    """Return the message, after its type unless it names that itself."""
    is_named = (error_type or "") in (message or "")
    return ": ".join(filter(None, [None if is_named else error_type, message]))
