"""Widgets that show a query parameter and change it.

Streamlit reads a label as Markdown and an option as text, so recorded text may only be an option.
"""

from collections.abc import Callable, Iterable, Sequence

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
    st.selectbox(
        label,
        list(dict.fromkeys([*options, value])),
        format_func=shown,
        key=_key(name, value),
        on_change=_write,
        args=(name, clears),
        accept_new_options=open_ended,
        label_visibility="collapsed",
        width=width,
    )


def choices(label: str, name: str, options: Sequence[str]) -> None:
    given = st.query_params.get(name, "").lower().split(",")
    st.multiselect(
        label,
        options,
        key=_key(name, [option for option in given if option in options]),
        on_change=_write,
        args=(name,),
        placeholder=label,
        label_visibility="collapsed",
        width=270,
    )


def text(label: str, name: str, *, width: int | None = None) -> str:
    value = st.query_params.get(name, "")
    st.text_input(
        label,
        key=_key(name, value),
        on_change=_write,
        args=(name,),
        placeholder=label,
        label_visibility="collapsed",
        width=width or "stretch",
    )
    return value.strip()


def switch(label: str, name: str) -> bool:
    """A switch that is on unless the address says `off`."""
    is_on = st.query_params.get(name) != "off"
    st.toggle(label, key=_key(name, is_on), on_change=_write, args=(name,))
    return is_on


def _key(name: str, value: object) -> str:
    # Setting it needlessly would wipe out what the user is typing.
    if st.session_state.get(name) != value:
        st.session_state[name] = value
    return name


def _write(name: str, clears: Sequence[str] = ()) -> None:
    value = st.session_state[name]
    if isinstance(value, bool):
        value = "" if value else "off"
    elif isinstance(value, list):
        value = ",".join(value)
    query = st.query_params.to_dict() | {name: value}
    stale = {"page", "before", *clears}
    st.query_params.from_dict({k: v for k, v in query.items() if v and k not in stale})
