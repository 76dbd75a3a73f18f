"""Search, filter and export calls."""

from datetime import datetime, timedelta

import streamlit as st

from tooltrace._analysis.calls import EVERY_CALL, running_calls
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.call_list import call_page, elsewhere
from tooltrace._analysis.views.names import tool_keys
from tooltrace._analysis.views.silence import silent_services
from tooltrace._config import read_file
from tooltrace._model.record import RISKS, Outcome

from .. import _controls, _filters
from .._address import filter_of, page_number
from .._html import draw
from .._visit import Visit


def show(visit: Visit) -> None:
    query = st.query_params.to_dict()
    scope, matching, page = visit.scope, filter_of(query), page_number() or 1
    # A long search goes back in stages. Later pages also stop at the time of the first page, so
    # that new calls do not shift them.
    before = _moment(query.get("before"))
    as_of = _moment(query.get("asof")) if page > 1 else None
    listed = scope.replace(until=min(filter(None, (scope.until, before, as_of)), default=None))
    with visit.session() as session:
        keys = tool_keys(session, scope)
        # Findings are refused while the file has a mistake, but the calls can still be listed.
        visit.silences = [] if read_file().mistakes else silent_services(session, scope)
        view = call_page(session, listed, matching, page)
        others, running = None, []
        if view.number == 1 and matching != EVERY_CALL:
            others = None if view.records else elsewhere(session, listed, matching)
            started = scope if view.records else scope.replace(until=None)
            running = running_calls(session, started, matching)
    draw("calls.title")
    with st.container(key="search", horizontal=True, gap="small"):
        _controls.text("Search arguments, results, errors and ids", "search")
        _filters.any_tool_menu(keys)
        _controls.choices("Any outcome", "outcome", [outcome.value for outcome in Outcome])
        _controls.choices("Any risk", "risk", RISKS)
    # Another machine's clock may be ahead of ours.
    ends = [visit.now, as_of or visit.now]
    ends += [call.started_at + timedelta(microseconds=1) for call in view.records]
    draw(
        "calls.table",
        view=view,
        query=query,
        since=scope.since or "all",
        until=scope.until or max(ends),
        before=before,
        as_of=as_of,
        running=running,
        others=others,
        ticket=visit.access.ticket(st.context.cookies),
    )
    if view.total == 0 and matching == EVERY_CALL:
        visit.explain_emptiness()


def _moment(text: str | None) -> datetime | None:
    return Scope.parse(since="all", until=text or None).until
