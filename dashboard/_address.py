"""A page's whole state is in its address, so every view can be shared."""

from collections.abc import Mapping
from datetime import datetime
from urllib.parse import quote, urlencode

import streamlit as st

from tooltrace._analysis.calls import CallFilter
from tooltrace._analysis.scope import DEFAULT_SINCE, Scope
from tooltrace._errors import InputError

# What follows the user from page to page.
_KEPT = ("since", "until", "service", "live")


def scope_of(query: Mapping[str, str]) -> Scope:
    """`in` names the service of one page's subject, and leaves the user's own filter alone."""
    return Scope.parse(
        since=query.get("since") or DEFAULT_SINCE,
        until=query.get("until") or None,
        service=query.get("in") or query.get("service") or None,
        tool=query.get("tool") or None,
    )


def filter_of(query: Mapping[str, str]) -> CallFilter:
    return CallFilter.parse(
        conversation=query.get("conversation") or None,
        outcome=query.get("outcome"),
        risk=query.get("risk"),
        error_type=query.get("error_type") or None,
        search=query.get("search", "").strip(),
    )


def page_number() -> int | None:
    given = st.query_params.get("page")
    if given and not (given.isdecimal() and len(given) < 10 and int(given) > 0):
        raise InputError(f"page must be a number, 1 or more, not {given!r}")
    return int(given) if given else None


def link(path: str, /, **values: object) -> str:
    """Return the address of a page, with the time range and service kept."""
    return _address(path, {name: st.query_params.get(name) for name in _KEPT} | values)


def relink(path: str = "", /, **changes: object) -> str:
    """Return this page's address, changed. None takes a parameter out."""
    return _address(path, st.query_params.to_dict() | changes)


def _address(path: str, values: Mapping[str, object]) -> str:
    # `in` is a keyword, so callers say `within`.
    named = {"in" if name == "within" else name: value for name, value in values.items()}
    query = {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in named.items()
        if value not in (None, "")
    }
    return f"{path}?{urlencode(query, quote_via=quote, safe=',:')}"
