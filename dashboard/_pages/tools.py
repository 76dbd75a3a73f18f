"""Shows the catalogue: what the model was offered, what it chose, and what that cost."""

import streamlit as st

from tooltrace._analysis.catalogue.tools import catalogue
from tooltrace._analysis.views.silence import silent_services
from tooltrace._analysis.views.tokens import costliest_first, split_costliest, token_usage

from .. import _controls
from .._html import draw
from .._page_context import PageContext
from .._sorting import sorting_from_query

_TOOLS_SHOWN = 25
_BARS_SHOWN = 8
_ORDERS = {"tool": "ascending"} | dict.fromkeys(
    (
        *("offered", "calls", "definition_tokens"),
        *("total_definition_tokens", "output_tokens", "detours"),
    ),
    "descending",
)


def show(context: PageContext) -> None:
    """Draw where the tokens go, and then a table of every tool that was offered or called."""
    scope, query = context.scope.replace(tool=None), st.query_params
    with context.session() as session:
        found = catalogue(session, scope)
        context.silences = silent_services(session, scope)
    if not found.tools:
        context.explain_emptiness()
        return
    whole, top = token_usage(found.tools), split_costliest(found.tools, _BARS_SHOWN)
    draw("tools.summary", found=found, whole=whole, costliest=top, query=query)
    order = sorting_from_query(_ORDERS)
    with st.container(key="table-title", horizontal=True, vertical_alignment="center"):
        draw("tools.table_title", sorting=order)
        is_long = len(found.tools) > _TOOLS_SHOWN or "find" in query
        wanted = (
            _controls.draw_text_input("Find a tool", "find", width=240).casefold()
            if is_long
            else ""
        )
    rows = [r for r in found.tools if wanted in f"{r.tool}\n{r.mcp_server or ''}".casefold()]
    rows = order.sort(costliest_first(rows))
    limit = None if query.get("tools") == "all" else _TOOLS_SHOWN
    draw("tools.table", found=found, rows=rows, limit=limit, sorting=order)
