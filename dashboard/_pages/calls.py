"""Search, filter and export calls."""

from datetime import timedelta

import streamlit as st

from tooltrace._analysis.calls import EVERY_CALL
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.call_list import call_page, elsewhere
from tooltrace._analysis.views.names import tool_keys
from tooltrace._analysis.views.silence import silent_services
from tooltrace._model.record import RISKS, Outcome

from .. import _controls, _filters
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
        keys = tool_keys(session, scope)
        visit.silences = silent_services(session, scope)
        view = call_page(session, listed, matching, page)
        is_unmatched = not view.records and page == 1 and matching != EVERY_CALL
        others = elsewhere(session, listed, matching) if is_unmatched else None
    draw("calls.title")
    with st.container(key="search", horizontal=True, gap="small"):
        _controls.text("Search arguments, results, errors and ids", "search")
        _filters.any_tool_menu(keys)
        _controls.choices("Any outcome", "outcome", [outcome.value for outcome in Outcome])
        _controls.choices("Any risk", "risk", RISKS)
    # Another machine's clock may be ahead of ours.
    ends = [visit.now, *(call.started_at + timedelta(microseconds=1) for call in view.records)]
    draw(
        "calls.table",
        view=view,
        query=query,
        page=page,
        since=scope.since or "all",
        before=listed.until or max(ends),
        others=others,
        ticket=visit.access.ticket(st.context.cookies),
    )
    if view.total == 0 and matching == EVERY_CALL:
        visit.explain_emptiness()
