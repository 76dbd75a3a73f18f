"""Findings first, then every tool, worst first."""

import streamlit as st

from tooltrace._analysis.health import ToolHealth
from tooltrace._analysis.views.overview import overview

from .. import _charts, _controls
from .._html import draw
from .._visit import Visit

_FINDINGS_SHOWN = 4
_TOOLS_SHOWN = 25
# Each column's worse end comes first.
_DIRECTIONS = {
    "calls": -1,
    "success_rate": 1,
    "p95_seconds": -1,
    "retry_rate": -1,
    "cache_hit_rate": 1,
    "mean_output_chars": -1,
}


def show(visit: Visit) -> None:
    with visit.session() as session:
        view = overview(session, visit.scope)
    if view is None:
        visit.explain_emptiness()
        return
    query = st.query_params
    draw("overview.summary", view=view)
    limit = None if query.get("findings") == "all" else _FINDINGS_SHOWN
    draw("overview.findings", found=view.findings, limit=limit)
    with st.container(key="table-title", horizontal=True, vertical_alignment="center"):
        draw("overview.table_title", sort=query.get("sort"))
        is_long = len(view.rows) > _TOOLS_SHOWN or "find" in query
        wanted = _controls.text("Find a tool", "find", width=240).casefold() if is_long else ""
    rows = [row for row in view.rows if wanted in row.tool.casefold()]
    draw(
        "overview.table",
        view=view,
        rows=_sorted(rows, query.get("sort", "")),
        limit=None if query.get("tools") == "all" else _TOOLS_SHOWN,
        sort=query.get("sort"),
        approximate=visit.approximate,
    )
    first, second, third = st.columns(3)
    with first:
        _charts.bars("Calls by outcome", view.buckets, view.outcomes, "count")
    with second:
        _charts.lines("Success rate", view.buckets, {"all tools": view.success_rates}, "rate")
    with third:
        title = "P95 latency, approximate" if visit.approximate else "P95 latency"
        _charts.lines(title, view.buckets, {"all tools": view.p95_seconds}, "seconds")


def _sorted(rows: list[ToolHealth], column: str) -> list[ToolHealth]:
    if column not in _DIRECTIONS:
        return rows

    def rank(row: ToolHealth) -> tuple[bool, float]:
        value = getattr(row, column)
        return value is None, (value or 0) * _DIRECTIONS[column]

    return sorted(rows, key=rank)
