"""Reads a page's state from its address (URL), and builds links to other pages.

The address holds all that a page shows, so every view can be shared.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode

import streamlit as st

from tooltrace._analysis.calls import CallFilter
from tooltrace._analysis.moments import parse_moment
from tooltrace._analysis.scope import DEFAULT_SINCE, Scope
from tooltrace._errors import InputError

# `where.release=1.4` keeps the calls of that release.
WHERE = "where."
# These parameters follow the user from page to page, as the `where.` ones do.
_STICKY_PARAMETERS = ("since", "until", "service", "live", "tz")
# These give the place in a list. `asof` keeps new calls from shifting the later pages, and
# `before` is how far back a long search has got.
_PAGING_PARAMETERS = ("page", "asof", "before")
_DEFAULT_LENGTH = timedelta(hours=24)
# In an address, a plus sign that was not escaped arrives as a space.
_LOST_PLUS = re.compile(r"(T[\d:.]+) (\d\d(:?\d\d)?)$", re.IGNORECASE)

QueryChanges = Mapping[str, object]


def scope_from_query(query: Mapping[str, str], now: datetime) -> Scope:
    """Return the period, service, tool and `where` filters that the parameters select.

    `in` names a service for one page only. It overrides `service`, the filter that follows the user
    from page to page.
    """
    since, until = (
        parse_moment(name, _LOST_PLUS.sub(r"\1+\2", query.get(name) or default), now)
        for name, default in (("since", DEFAULT_SINCE), ("until", "all"))
    )
    if not query.get("since") and since and until and until <= since:
        since = until - _DEFAULT_LENGTH
    return Scope.parse(
        since=since,
        until=until,
        service=query.get("in") or query.get("service") or None,
        tool=query.get("tool") or None,
        where=where_from_query(query),
    )


def where_from_query(query: Mapping[str, str]) -> dict[str, str]:
    """Return the keys and values of the `where.KEY=VALUE` parameters."""
    named = {name: value for name, value in query.items() if name.startswith(WHERE) and value}
    return {name.removeprefix(WHERE): value for name, value in named.items()}


def filter_from_query(query: Mapping[str, str]) -> CallFilter:
    """Return the filter in the parameters that narrow calls, such as `outcome` and `search`."""
    return CallFilter.parse(
        conversation=query.get("conversation") or None,
        outcome=query.get("outcome"),
        risk=query.get("risk"),
        error_type=query.get("error_type") or None,
        search=query.get("search", "").strip(),
    )


def page_number() -> int | None:
    """Return the `page` parameter, or None if the address has none."""
    given = st.query_params.get("page")
    if given and not (given.isdecimal() and len(given) < 10 and int(given) > 0):
        raise InputError(f"page must be a number, 1 or more, not {given!r}")
    return int(given) if given else None


def link(path: str, /, **values: object) -> str:
    """Return the address of a page, with the period, zone and filters kept."""
    query = st.query_params.to_dict()
    kept = {
        name: query[name] for name in query if name in _STICKY_PARAMETERS or name.startswith(WHERE)
    }
    return _build_address(path, kept | values)


def unfiltered_link(path: str, /, **values: object) -> str:
    """Return the address of a page over all time and every service, with no filter kept."""
    kept = {name: st.query_params.get(name) for name in ("live", "tz")}
    return _build_address(path, kept | {"since": "all"} | values)


def current_link(path: str = "", /, **changes: object) -> str:
    """Return this page's address with some parameters changed. None removes a parameter."""
    return _build_address(path, st.query_params.to_dict() | changes)


def refiltered_link(**changes: object) -> str:
    """Return this page's address with other filters, and back at the start of any list."""
    return _build_address("", changed_query(changes))


def changed_query(changes: QueryChanges) -> dict[str, str]:
    """Return this page's parameters with the changes, and without its place in any list."""
    return _as_parameters(
        st.query_params.to_dict() | dict.fromkeys(_PAGING_PARAMETERS) | dict(changes)
    )


def _build_address(path: str, values: QueryChanges) -> str:
    return f"{path}?{urlencode(_as_parameters(values), quote_via=quote, safe=',:')}"


def _as_parameters(values: QueryChanges) -> dict[str, str]:
    """Return the values as the text of query parameters, leaving out the empty ones."""
    # `in` is a keyword, so callers say `within`.
    named = {"in" if name == "within" else name: value for name, value in values.items()}
    return {name: _as_text(value) for name, value in named.items() if value not in (None, "")}


def _as_text(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return str(value)
