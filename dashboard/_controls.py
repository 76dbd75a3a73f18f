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

from ._address import Changes, changed

# What is kept of a long option, which then fits a phone. A Chinese character takes two cells.
_HEAD_CELLS, _TAIL_CELLS = 12, 22
# Where names differ in the middle, so many characters before that place are shown too.
_CONTEXT_CHARS = 3
_REFUSAL = "refusal"
_REFUSALS = "refusals"


def menu(
    label: str,
    options: Mapping[str, Changes],
    current: str | None,
    *,
    typed: Callable[[str], Changes] | None = None,
    width: int | Literal["stretch"] = 190,
) -> None:
    """Each option is what it does to the address. `typed` does the same for any other text."""
    offered = dict(options)
    if current is not None:
        offered.setdefault(current, {})
    by_text = dict(zip(_shortened(list(offered)), offered.values(), strict=True))

    def changes_for(text: str | None) -> Changes:
        if text in by_text:
            return by_text[text]
        return typed(text) if typed and text else {}

    st.selectbox(
        label,
        list(by_text),
        None if current is None else list(offered).index(current),
        **_bound(label, current, changes_for),
        accept_new_options=typed is not None,
        placeholder=label,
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
        **_bound(name, chosen, lambda values: {name: ",".join(values)}),
        placeholder=label,
        label_visibility="collapsed",
        width=270,
        wrap=True,
    )


def text(label: str, name: str, *, clears: Sequence[str] = (), width: int | None = None) -> str:
    value = st.query_params.get(name, "")
    st.text_input(
        label,
        value,
        **_bound(name, value, lambda typed: {name: typed, **dict.fromkeys(clears)}),
        placeholder=label,
        label_visibility="collapsed",
        width=width or "stretch",
    )
    return value.strip()


def switch(label: str, name: str) -> bool:
    """A switch that is on unless the address says `off`."""
    is_on = st.query_params.get(name) != "off"
    st.toggle(label, is_on, **_bound(name, is_on, lambda now_on: {name: None if now_on else "off"}))
    return is_on


def apply(find_changes: Callable[[], Changes]) -> bool:
    """Change the address. If that is refused, leave the page as it is and keep the cause."""
    try:
        st.query_params.from_dict(changed(find_changes()))
    except InputError as error:
        st.session_state[_REFUSAL] = (st.query_params.to_dict(), str(error))
        st.session_state[_REFUSALS] = st.session_state.get(_REFUSALS, 0) + 1
        return False
    st.session_state.pop(_REFUSAL, None)
    return True


def refusal() -> str | None:
    """Return why the latest change was refused, until the address moves on."""
    query, cause = st.session_state.get(_REFUSAL, (None, None))
    if query != st.query_params.to_dict():
        st.session_state.pop(_REFUSAL, None)
        return None
    return str(cause)


def _bound(name: str, value: object, changes_for: Callable[[Any], Changes]) -> dict[str, Any]:
    """A new value or a refusal makes a new widget, so that it cannot disagree with the address."""
    key = f"{name}={value}#{st.session_state.get(_REFUSALS, 0)}"
    return {"key": key, "on_change": lambda: apply(lambda: changes_for(st.session_state[key]))}


def _shortened(texts: list[str]) -> list[str]:
    """Cut each long text down to its start, and the part that tells it from the others.

    A menu would cut off the end, which is often that very part.
    """
    alike = defaultdict(list)
    for text in texts:
        alike[_with_end(text)].append(text)
    short: dict[str, str] = {}
    for cut, group in alike.items():
        shared = commonprefix(group)  # noqa: RUF071 - these are names, and no paths
        place = max(len(shared) - _CONTEXT_CHARS, 0)
        short |= {text: _with_middle(text, place) if group[1:] else cut for text in group}
    uses = Counter(short.values())
    return [short[text] if uses[short[text]] == 1 else text for text in texts]


def _with_end(text: str) -> str:
    if cell_len(text) <= _HEAD_CELLS + 1 + _TAIL_CELLS:
        return text
    return f"{_start(text, _HEAD_CELLS)}…{_start(text[::-1], _TAIL_CELLS)[::-1]}"


def _with_middle(text: str, place: int) -> str:
    return f"{_start(text, _HEAD_CELLS)}…{_start(text[place:], _TAIL_CELLS)}…"


def _start(text: str, cells: int) -> str:
    return chop_cells(text, cells)[0]
