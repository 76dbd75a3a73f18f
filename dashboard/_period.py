"""Draws the controls that choose the period. They write times in UTC, so a link fits any zone."""

from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta

import streamlit as st

from tooltrace._analysis.moments import EARLIEST, LATEST, parse_moment
from tooltrace._analysis.scope import DEFAULT_SINCE, Scope
from tooltrace._config.times import parse_duration
from tooltrace._errors import InputError

from . import _controls, _zone
from ._address import QueryChanges, changed_query, scope_from_query

_AGES = {
    "Last 15 minutes": "15m",
    "Last hour": "1h",
    "Last 6 hours": "6h",
    "Last 24 hours": "24h",
    "Last 7 days": "7d",
    "Last 30 days": "30d",
    "All time": "all",
}
_PICKER = "picker"


def draw_range_menu(now: datetime) -> None:
    """Draw the menu of common periods, which also takes a typed start."""
    today = now.astimezone(_zone.display_zone()).date()
    midnight, the_one_before = (
        datetime.combine(today - timedelta(days), time(), _zone.display_zone()) for days in (0, 1)
    )
    options: dict[str, QueryChanges] = {
        "Today": {"since": midnight, "until": None},
        "Yesterday": {"since": the_one_before, "until": midnight},
        **{label: {"since": age, "until": None} for label, age in _AGES.items()},
    }
    since, until = ends = _period_parameters(st.query_params.to_dict())
    other = f"Last {since}" if _is_age(since) and not until else "Chosen times"
    current = next(
        (label for label in options if _period_parameters(changed_query(options[label])) == ends),
        other,
    )
    _controls.draw_menu("Time range", options, current, parse_typed=_parse_typed_start, width=165)


def draw_picker(scope: Scope, now: datetime) -> None:
    """Draw the "From and to" popover, with a date and time for each end."""
    zone = _zone.display_zone()
    with st.popover("From and to", key=_PICKER, on_change="rerun") as popover:
        if not popover.open:
            return
        # The defaults move with the clock. Keys that follow only the address keep what was typed.
        keys = [f"{end}={st.query_params.to_dict()}" for end in ("from", "to")]
        defaults = (scope.since or now - timedelta(days=30), scope.until)
        with st.form("period", border=False):
            # The button goes above the fields, since their calendars open downwards.
            st.form_submit_button(
                "Show this period",
                type="primary",
                width="stretch",
                on_click=_apply_picked_period,
                args=keys,
            )
            for label, key, at in zip(("From", "To (empty for now)"), keys, defaults, strict=True):
                st.datetime_input(
                    label,
                    at and at.astimezone(zone).replace(tzinfo=None, second=0, microsecond=0),
                    min_value=EARLIEST.replace(tzinfo=None) - timedelta(days=1),
                    max_value=LATEST.replace(tzinfo=None) + timedelta(days=1),
                    key=key,
                    format="YYYY-MM-DD",
                    step=60,
                )


def _apply_picked_period(*keys: str) -> None:
    """Put the times of the picker's two widgets, which have these keys, into the address."""
    # Parse the times from text, which refuses one that a clock change repeats or skips.
    start, end = (f"{at:%Y-%m-%d %H:%M}" if (at := st.session_state[k]) else "all" for k in keys)
    _controls.change_address(
        lambda: _check_period(
            {
                "since": _parse_local_time("From", start) or "all",
                "until": _parse_local_time("To", end),
            }
        )
    )
    st.session_state[_PICKER] = False


def _parse_typed_start(text: str) -> QueryChanges:
    """Return the change to `since` for a typed start.

    An age such as `36h` stays an age, so that the period moves with the clock.
    """
    start = _parse_local_time("The start", text)
    return _check_period({"since": text.strip().lower() if _is_age(text) else start})


def _is_age(text: str) -> bool:
    """Say whether the text is a duration such as `36h`, or `all`."""
    try:
        parse_duration(text)
    except ValueError:
        return text.strip().lower() == "all"
    return True


def _parse_local_time(name: str, text: str) -> datetime | None:
    return parse_moment(name, text, datetime.now(UTC), _zone.display_zone())


def _check_period(changes: QueryChanges) -> QueryChanges:
    """Return the changes, or refuse them if the period would not start before it ends."""
    query, now = changed_query(changes), datetime.now(UTC)
    start = scope_from_query(query | {"until": ""}, now).since
    end = scope_from_query(query | {"since": "all"}, now).until
    if start and start >= (end or now):
        limit = f"the end, {_zone.format_moment(end)}" if end else "now"
        raise InputError(f"The start, {_zone.format_moment(start)}, must be before {limit}")
    return changes


def _period_parameters(query: Mapping[str, str]) -> tuple[str, str | None]:
    """Return the `since` and `until` of a query as text, with their defaults."""
    return query.get("since") or DEFAULT_SINCE, query.get("until") or None
