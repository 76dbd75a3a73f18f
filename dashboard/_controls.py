"""Draws widgets that show a parameter of the address, and change it.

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

# A long option keeps this much, so that it fits a phone. A Chinese character takes two cells.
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
    """Draw a drop-down menu. `options` maps each text to its changes to the address.

    With `parse_typed`, the user may type any other text, and that function returns its changes.
    """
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
    """Draw a menu of several choices, which the parameter `name` holds with commas between them."""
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
    """Draw a text box for the parameter `name`, and return its text.

    An edit also removes the parameters in `clears`.
    """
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
    """Draw a toggle that is on unless the parameter `name` is `off`, and return its state."""
    is_on = st.query_params.get(name) != "off"
    st.toggle(
        label,
        is_on,
        **_bind_to_address(name, is_on, lambda now_on: {name: None if now_on else "off"}),
    )
    return is_on


def change_address(find_changes: Callable[[], QueryChanges]) -> None:
    """Apply the changes that `find_changes` returns to the address.

    If that function raises `InputError`, leave the address alone and keep the cause for
    `last_refusal`.
    """
    try:
        st.query_params.from_dict(changed_query(find_changes()))
    except InputError as error:
        st.session_state[_REFUSAL_KEY] = (st.query_params.to_dict(), str(error))
        st.session_state[_REFUSAL_COUNT_KEY] = st.session_state.get(_REFUSAL_COUNT_KEY, 0) + 1
    else:
        st.session_state.pop(_REFUSAL_KEY, None)


def last_refusal() -> str | None:
    """Return why the latest change was refused, or None once the address has changed."""
    query, cause = st.session_state.get(_REFUSAL_KEY, (None, None))
    if query != st.query_params.to_dict():
        st.session_state.pop(_REFUSAL_KEY, None)
        return None
    return str(cause)


def _bind_to_address(
    name: str, value: object, changes_for: Callable[[Any], QueryChanges]
) -> dict[str, Any]:
    """Return the `key` and `on_change` arguments that tie a widget to the address.

    The key changes with the value and after each refusal. Streamlit then makes a new widget, which
    cannot disagree with the address.
    """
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
    """Return as much of the text's start as fits in this many terminal cells."""
    return chop_cells(text, cells)[0]
