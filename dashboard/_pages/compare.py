"""Two releases, models or other values of a key, tool by tool."""

import streamlit as st

from tooltrace._analysis.scope import SEGMENT_FIELDS
from tooltrace._analysis.views.sides import compare_sides

from .. import _controls
from .._address import Changes
from .._html import draw
from .._visit import Visit

_TOOLS_SHOWN = 25


def show(visit: Visit) -> None:
    query, scope = st.query_params, visit.scope
    by = query.get("by", "").strip() or "release"
    with visit.session() as session:
        view = compare_sides(session, scope, by, query.get("old") or None, query.get("new") or None)
    with st.container(key="sides", horizontal=True, vertical_alignment="center", gap="small"):
        draw("compare.title")
        keys = {key: _other_key(key) for key in SEGMENT_FIELDS}
        _controls.menu("Compare by", keys, by, typed=_other_key, width=160)
        # Both sides go into the address, so that choosing one does not move the other.
        both = {"old": view.old, "new": view.new}
        olds, news = ({name: both | {side: name} for name in view.values} for side in both)
        _controls.menu("Before", olds, view.old, typed=lambda name: both | {"old": name}, width=220)
        with st.container(key="arrow", width="content"):
            draw("compare.arrow")
        _controls.menu("After", news, view.new, typed=lambda name: both | {"new": name}, width=220)
    if view.comparison is None:
        draw("compare.lacking", view=view, by=by)
        return
    limit = None if query.get("tools") == "all" else _TOOLS_SHOWN
    draw("compare.result", view=view, query=query, limit=limit, approximate=visit.approximate)


def _other_key(key: str) -> Changes:
    return {"by": key, "old": None, "new": None}
