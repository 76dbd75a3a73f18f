"""The catalogue: what the model was offered, what it chose, and what that cost."""

import streamlit as st

from tooltrace._analysis.catalogue.tools import catalogue
from tooltrace._analysis.views.silence import silent_services
from tooltrace._analysis.views.tokens import costliest, costliest_first, spending_of

from .. import _controls
from .._html import draw
from .._sorting import sorting
from .._visit import Visit

_TOOLS_SHOWN = 25
_BARS_SHOWN = 8
_ORDERS = {"tool": "ascending"} | dict.fromkeys(
    (
        *("offered", "calls", "definition_tokens"),
        *("total_definition_tokens", "output_tokens", "detours"),
    ),
    "descending",
)


def show(visit: Visit) -> None:
    scope, query = visit.scope.replace(tool=None), st.query_params
    with visit.session() as session:
        found = catalogue(session, scope)
        visit.silences = silent_services(session, scope)
    if not found.tools:
        visit.explain_emptiness()
        return
    whole, top = spending_of(found.tools), costliest(found.tools, _BARS_SHOWN)
    draw("tools.summary", found=found, whole=whole, costliest=top, query=query)
    order = sorting(_ORDERS)
    with st.container(key="table-title", horizontal=True, vertical_alignment="center"):
        draw("tools.table_title", sorting=order)
        is_long = len(found.tools) > _TOOLS_SHOWN or "find" in query
        wanted = _controls.text("Find a tool", "find", width=240).casefold() if is_long else ""
    rows = [r for r in found.tools if wanted in f"{r.tool}\n{r.mcp_server or ''}".casefold()]
    rows = order.applied(costliest_first(rows))
    limit = None if query.get("tools") == "all" else _TOOLS_SHOWN
    draw("tools.table", found=found, rows=rows, limit=limit, sorting=order)
