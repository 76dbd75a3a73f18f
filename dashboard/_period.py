"""The controls that choose the period. They write exact times, so a link fits any zone."""

from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta

import streamlit as st

from tooltrace._analysis.moments import EARLIEST, LATEST, parse_moment
from tooltrace._analysis.scope import DEFAULT_SINCE, Scope
from tooltrace._config.times import parse_duration
from tooltrace._errors import InputError

from . import _controls, _zone
from ._address import Changes, changed, scope_of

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


def range_menu(now: datetime) -> None:
    today = now.astimezone(_zone.zone()).date()
    midnight, the_one_before = (
        datetime.combine(today - timedelta(days), time(), _zone.zone()) for days in (0, 1)
    )
    options: dict[str, Changes] = {
        "Today": {"since": midnight, "until": None},
        "Yesterday": {"since": the_one_before, "until": midnight},
        **{label: {"since": age, "until": None} for label, age in _AGES.items()},
    }
    since, until = ends = _ends(st.query_params.to_dict())
    other = f"Last {since}" if _is_age(since) and not until else "Chosen times"
    current = next((label for label in options if _ends(changed(options[label])) == ends), other)
    _controls.menu("Time range", options, current, typed=_typed_start, width=165)


def picker(scope: Scope, now: datetime) -> None:
    zone = _zone.zone()
    with st.popover("From and to", key=_PICKER, on_change="rerun") as popover:
        if not popover.open:
            return
        # The keys hold still while the clock moves the defaults.
        keys = [f"{end}={st.query_params.to_dict()}" for end in ("from", "to")]
        defaults = (scope.since or now - timedelta(days=30), scope.until)
        with st.form("period", border=False):
            # Above the fields, because their calendars open downwards and would cover it.
            st.form_submit_button(
                "Show this period", type="primary", width="stretch", on_click=_submit, args=keys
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


def _submit(*keys: str) -> None:
    # As text, a time that a clock change repeats or skips is refused.
    start, end = (f"{at:%Y-%m-%d %H:%M}" if (at := st.session_state[k]) else "all" for k in keys)
    _controls.apply(
        lambda: _checked({"since": _read("From", start) or "all", "until": _read("To", end)})
    )
    st.session_state[_PICKER] = False


def _typed_start(text: str) -> Changes:
    """The end stays as it is. An age stays an age, and so moves with the clock."""
    start = _read("The start", text)
    return _checked({"since": text.strip().lower() if _is_age(text) else start})


def _is_age(text: str) -> bool:
    try:
        parse_duration(text)
    except ValueError:
        return text.strip().lower() == "all"
    return True


def _read(name: str, text: str) -> datetime | None:
    return parse_moment(name, text, datetime.now(UTC), _zone.zone())


def _checked(changes: Changes) -> Changes:
    query, now = changed(changes), datetime.now(UTC)
    start = scope_of(query | {"until": ""}, now).since
    end = scope_of(query | {"since": "all"}, now).until
    if start and start >= (end or now):
        limit = f"the end, {_zone.moment(end)}" if end else "now"
        raise InputError(f"The start, {_zone.moment(start)}, must be before {limit}")
    return changes


def _ends(query: Mapping[str, str]) -> tuple[str, str | None]:
    return query.get("since") or DEFAULT_SINCE, query.get("until") or None
