"""Formats times in the browser's zone, or in UTC if the address says `tz=utc`."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import streamlit as st

from tooltrace._analysis.scope import Scope

_SHORT_PERIOD = timedelta(minutes=10)
# The first alternative skips quoted text, which is shown as it was recorded.
_IN_A_SENTENCE = re.compile(r'"[^"]*"|(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC')


def is_utc() -> bool:
    return st.query_params.get("tz", "").lower() == "utc"


def display_zone() -> tzinfo:
    return UTC if is_utc() else browser_zone()


def browser_zone() -> tzinfo:
    """Return the browser's zone, or its fixed offset if this machine does not know the name."""
    try:
        return ZoneInfo(st.context.timezone or "")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return timezone(timedelta(minutes=-(st.context.timezone_offset or 0)))


def zone_name() -> str:
    return str(display_zone())


def format_moment(at: datetime) -> str:
    """Format a time with the zone's abbreviation, which tells a repeated hour from the first."""
    return f"{at.astimezone(display_zone()):%Y-%m-%d %H:%M:%S %Z}"


def format_period(scope: Scope) -> str:
    """Format a scope's period as "START to END", with seconds only if it is short."""
    is_short = scope.since and (scope.until or datetime.now(UTC)) - scope.since < _SHORT_PERIOD
    form = f"%Y-%m-%d %H:%M{':%S' if is_short else ''} %Z"
    start, end = (
        at and at.astimezone(display_zone()).strftime(form) for at in (scope.since, scope.until)
    )
    return f"{start or 'The first call'} to {end or 'now'}"


def convert_times(sentence: str) -> str:
    """Return a sentence, such as a finding's summary, with its UTC times in the display zone."""

    def convert(found: re.Match[str]) -> str:
        return format_moment(datetime.fromisoformat(f"{found[1]}Z")) if found[1] else found[0]

    return _IN_A_SENTENCE.sub(convert, sentence)
