"""Shows the findings, and then every tool's health, worst first."""

import streamlit as st

from tooltrace._analysis.health import ToolHealth
from tooltrace._analysis.views.overview import overview
from tooltrace._analysis.views.silence import silent_services

from .. import _charts, _controls, _zone
from .._html import draw
from .._page_context import PageContext
from .._sorting import sorting_from_query

_FINDINGS_SHOWN = 4
_TOOLS_SHOWN = 25
_MIN_CALLS_FOR_DRAFT = 500_000
# The order that puts each column's worse end first.
_ORDERS = {
    "calls": "descending",
    "success_rate": "ascending",
    "p95_seconds": "descending",
    "retry_rate": "descending",
    "cache_hit_rate": "ascending",
    "mean_output_chars": "descending",
    "output_tokens": "descending",
    "last_call_at": "ascending",
}


def show(context: PageContext) -> None:
    """Draw the summary, the findings, the table of tools and three charts."""
    draft = st.empty()

    def draw_draft(rows: list[ToolHealth]) -> None:
        """Draw a plain table while a large store's findings are found, but not on a refresh."""
        if not context.is_refresh and sum(row.calls for row in rows) >= _MIN_CALLS_FOR_DRAFT:
            with draft:
                draw("overview.draft", rows=rows[:_TOOLS_SHOWN])

    with context.session() as session:
        view = overview(session, context.scope, draw_draft, zone=_zone.display_zone())
        found = view.findings if view else silent_services(session, context.scope)
        context.silences = [finding for finding in found if finding.kind == "silence"]
    draft.empty()
    if view is None:
        context.explain_emptiness()
        return
    query = st.query_params
    order = sorting_from_query(_ORDERS)
    draw("overview.summary", view=view)
    limit = None if query.get("findings") == "all" else _FINDINGS_SHOWN
    draw("parts.findings", found=view.findings, limit=limit, rows=view.rows)
    with st.container(key="table-title", horizontal=True, vertical_alignment="center"):
        draw("overview.table_title", sort=order.column)
        is_long = len(view.rows) > _TOOLS_SHOWN or "find" in query
        wanted = (
            _controls.draw_text_input("Find a tool", "find", width=240).casefold()
            if is_long
            else ""
        )
    rows = [row for row in view.rows if wanted in row.tool.casefold()]
    draw(
        "overview.table",
        view=view,
        rows=order.sort(rows),
        limit=None if query.get("tools") == "all" else _TOOLS_SHOWN,
        sorting=order,
        scope=context.scope,
        approximate=context.approximate,
    )
    first, second, third = st.columns(3)
    with first:
        _charts.draw_bars("Calls by outcome", view.buckets, view.outcomes, "count")
    with second:
        _charts.draw_lines("Success rate", view.buckets, {"all tools": view.success_rates}, "rate")
    with third:
        title = "P95 latency, approximate" if context.approximate else "P95 latency"
        _charts.draw_lines(title, view.buckets, {"all tools": view.p95_seconds}, "seconds")
