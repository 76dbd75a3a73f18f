"""Compares two releases, models or other values of a key, tool by tool."""

import streamlit as st

from tooltrace._analysis.scope import SEGMENT_FIELDS
from tooltrace._analysis.views.compare import compare_page

from .. import _controls
from .._address import QueryChanges
from .._html import draw
from .._page_context import PageContext

_TOOLS_SHOWN = 25


def show(context: PageContext) -> None:
    """Draw the menus that choose the key and its two values, and then the comparison."""
    query, scope = st.query_params, context.scope
    by = query.get("by", "").strip() or "release"
    with context.session() as session:
        view = compare_page(session, scope, by, query.get("old") or None, query.get("new") or None)
    with st.container(key="sides", horizontal=True, vertical_alignment="center", gap="small"):
        draw("compare.title")
        keys = {key: _switch_to_key(key) for key in SEGMENT_FIELDS}
        _controls.draw_menu("Compare by", keys, by, parse_typed=_switch_to_key, width=160)
        # Both sides go into the address, so that choosing one does not move the other.
        both = {"old": view.old, "new": view.new}
        old_options, new_options = (
            {name: both | {side: name} for name in view.values} for side in both
        )
        _controls.draw_menu(
            "Before",
            old_options,
            view.old,
            parse_typed=lambda name: both | {"old": name},
            width=220,
        )
        with st.container(key="arrow", width="content"):
            draw("compare.arrow")
        _controls.draw_menu(
            "After", new_options, view.new, parse_typed=lambda name: both | {"new": name}, width=220
        )
    if view.comparison is None:
        draw("compare.lacking", view=view, by=by)
        return
    limit = None if query.get("tools") == "all" else _TOOLS_SHOWN
    draw("compare.result", view=view, query=query, limit=limit, approximate=context.approximate)


def _switch_to_key(key: str) -> QueryChanges:
    """Return the changes to the address that compare by `key`, with both sides unchosen."""
    return {"by": key, "old": None, "new": None}
