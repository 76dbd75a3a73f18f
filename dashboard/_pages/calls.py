"""Search, filter and export calls."""

from datetime import UTC, datetime

import streamlit as st

from tooltrace._analysis.calls import EVERY_CALL
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.call_list import call_page
from tooltrace._analysis.views.names import tool_names
from tooltrace._model.record import RISKS, Outcome

from .. import _controls
from .._address import filter_of, page_number
from .._html import draw
from .._visit import Visit


def show(visit: Visit) -> None:
    query = st.query_params.to_dict()
    scope, matching, page = visit.scope, filter_of(query), page_number() or 1
    # Later pages stop at the time of the first, so that new calls do not shift them.
    before = Scope.parse(since="all", until=query.get("before") or None).until
    listed = scope.replace(until=before or scope.until)
    with visit.session() as session:
        names = tool_names(session, scope)
        view = call_page(session, listed, matching, page)
    draw("calls.title")
    with st.container(horizontal=True, gap="small"):
        _controls.text("Search arguments, results, errors and ids", "search")
        _controls.choice(
            "Tool", "tool", ["", *names], shown=lambda name: name or "All tools", width=220
        )
        _controls.choices("Any outcome", "outcome", [outcome.value for outcome in Outcome])
        _controls.choices("Any risk", "risk", RISKS)
    draw(
        "calls.table",
        view=view,
        query=query,
        page=page,
        before=listed.until or datetime.now(UTC),
        ticket=visit.access.ticket(st.context.cookies),
    )
    if view.total == 0 and matching == EVERY_CALL:
        visit.explain_emptiness()
