"""Widgets that show a query parameter and change it.

Streamlit reads a label as Markdown and an option as text, so recorded text may only be an option.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import streamlit as st


def choice(
    label: str,
    name: str,
    options: Iterable[str],
    *,
    default: str = "",
    shown: Callable[[str], str] = str,
    clears: Sequence[str] = (),
    open_ended: bool = False,
    width: int = 190,
) -> None:
    value = st.query_params.get(name) or default
    offered = list(dict.fromkeys([*options, value]))
    st.selectbox(
        label,
        offered,
        offered.index(value),
        format_func=shown,
        **_bound(name, value, clears),
        accept_new_options=open_ended,
        label_visibility="collapsed",
        width=width,
    )


def choices(label: str, name: str, options: Sequence[str]) -> None:
    given = st.query_params.get(name, "").lower().split(",")
    chosen = [option for option in dict.fromkeys(given) if option in options]
    st.multiselect(
        label,
        options,
        chosen,
        **_bound(name, chosen),
        placeholder=label,
        label_visibility="collapsed",
        width=270,
    )


def text(label: str, name: str, *, width: int | None = None) -> str:
    value = st.query_params.get(name, "")
    st.text_input(
        label,
        value,
        **_bound(name, value),
        placeholder=label,
        label_visibility="collapsed",
        width=width or "stretch",
    )
    return value.strip()


def switch(label: str, name: str) -> bool:
    """A switch that is on unless the address says `off`."""
    is_on = st.query_params.get(name) != "off"
    st.toggle(label, is_on, **_bound(name, is_on))
    return is_on


def _bound(name: str, value: object, clears: Sequence[str] = ()) -> dict[str, Any]:
    """A new value in the address makes a new widget, so that the two cannot disagree."""
    key = f"{name}={value}"
    return {"key": key, "on_change": _write, "args": (key, name, clears)}


def _write(key: str, name: str, clears: Sequence[str]) -> None:
    value = st.session_state[key]
    if isinstance(value, bool):
        value = "" if value else "off"
    elif isinstance(value, list):
        value = ",".join(value)
    query = st.query_params.to_dict() | {name: value}
    stale = {"page", "before", *clears}
    st.query_params.from_dict({k: v for k, v in query.items() if v and k not in stale})
