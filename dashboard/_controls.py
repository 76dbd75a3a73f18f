"""Widgets that show the address and change it.

Streamlit reads a label as Markdown and an option as text, so recorded text may only be an option.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from os.path import commonprefix
from typing import Any, Literal

import streamlit as st
from rich.cells import cell_len, chop_cells

from tooltrace._errors import InputError

from ._address import QueryChanges, changed_query

# What is kept of a long option, which then fits a phone. A Chinese character takes two cells.
_HEAD_CELLS, _TAIL_CELLS = 12, 22
# Where names differ in the middle, so many characters before that place are shown too.
_CONTEXT_CHARS = 3
_REFUSAL_KEY = "refusal"
_REFUSAL_COUNT_KEY = "refusals"


def draw_menu(
    label: str,
    options: Mapping[str, QueryChanges],
    current: str | None,
    *,
    parse_typed: Callable[[str], QueryChanges] | None = None,
    width: int | Literal["stretch"] = 190,
) -> None:
    """Each option is what it does to the address. `parse_typed` does the same for other text."""
    offered = dict(options)
    if current is not None:
        offered.setdefault(current, {})
    by_text = dict(zip(_shorten_options(list(offered)), offered.values(), strict=True))

    def changes_for(text: str | None) -> QueryChanges:
        if text in by_text:
            return by_text[text]
        return parse_typed(text) if parse_typed and text else {}

    st.selectbox(
        label,
        list(by_text),
        None if current is None else list(offered).index(current),
        **_bind_to_address(label, current, changes_for),
        accept_new_options=parse_typed is not None,
        placeholder=label,
        label_visibility="collapsed",
        width=width,
    )


def draw_multiselect(label: str, name: str, options: Sequence[str]) -> None:
    given = st.query_params.get(name, "").lower().split(",")
    chosen = [option for option in dict.fromkeys(given) if option in options]
    st.multiselect(
        label,
        options,
        chosen,
        **_bind_to_address(name, chosen, lambda values: {name: ",".join(values)}),
        placeholder=label,
        label_visibility="collapsed",
        width=270,
        wrap=True,
    )


def draw_text_input(
    label: str, name: str, *, clears: Sequence[str] = (), width: int | None = None
) -> str:
    value = st.query_params.get(name, "")
    st.text_input(
        label,
        value,
        **_bind_to_address(name, value, lambda typed: {name: typed, **dict.fromkeys(clears)}),
        placeholder=label,
        label_visibility="collapsed",
        width=width or "stretch",
    )
    return value.strip()


def draw_toggle(label: str, name: str) -> bool:
    """A switch that is on unless the address says `off`."""
    is_on = st.query_params.get(name) != "off"
    st.toggle(
        label,
        is_on,
        **_bind_to_address(name, is_on, lambda now_on: {name: None if now_on else "off"}),
    )
    return is_on


def change_address(find_changes: Callable[[], QueryChanges]) -> bool:
    """Change the address. If that is refused, leave the page as it is and keep the cause."""
    try:
        st.query_params.from_dict(changed_query(find_changes()))
    except InputError as error:
        st.session_state[_REFUSAL_KEY] = (st.query_params.to_dict(), str(error))
        st.session_state[_REFUSAL_COUNT_KEY] = st.session_state.get(_REFUSAL_COUNT_KEY, 0) + 1
        return False
    st.session_state.pop(_REFUSAL_KEY, None)
    return True


def last_refusal() -> str | None:
    """Return why the latest change was refused, until the address moves on."""
    query, cause = st.session_state.get(_REFUSAL_KEY, (None, None))
    if query != st.query_params.to_dict():
        st.session_state.pop(_REFUSAL_KEY, None)
        return None
    return str(cause)


def _bind_to_address(
    name: str, value: object, changes_for: Callable[[Any], QueryChanges]
) -> dict[str, Any]:
    """A new value or a refusal makes a new widget, so that it cannot disagree with the address."""
    key = f"{name}={value}#{st.session_state.get(_REFUSAL_COUNT_KEY, 0)}"
    return {
        "key": key,
        "on_change": lambda: change_address(lambda: changes_for(st.session_state[key])),
    }


def _shorten_options(texts: list[str]) -> list[str]:
    """Cut each long text down to its start, and the part that tells it from the others.

    A menu would cut off the end, which is often that very part.
    """
    alike = defaultdict(list)
    for text in texts:
        alike[_keep_start_and_end(text)].append(text)
    short: dict[str, str] = {}
    for cut, group in alike.items():
        shared = commonprefix(group)  # noqa: RUF071 - these are names, and no paths
        place = max(len(shared) - _CONTEXT_CHARS, 0)
        short |= {text: _keep_start_and_middle(text, place) if group[1:] else cut for text in group}
    uses = Counter(short.values())
    return [short[text] if uses[short[text]] == 1 else text for text in texts]


def _keep_start_and_end(text: str) -> str:
    if cell_len(text) <= _HEAD_CELLS + 1 + _TAIL_CELLS:
        return text
    return f"{_first_cells(text, _HEAD_CELLS)}…{_first_cells(text[::-1], _TAIL_CELLS)[::-1]}"


def _keep_start_and_middle(text: str, place: int) -> str:
    return f"{_first_cells(text, _HEAD_CELLS)}…{_first_cells(text[place:], _TAIL_CELLS)}…"


def _first_cells(text: str, cells: int) -> str:
    return chop_cells(text, cells)[0]
