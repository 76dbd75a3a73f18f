"""Shows the list of calls, with its search, filters and export."""

from datetime import datetime, timedelta

import streamlit as st

from tooltrace._analysis.calls import EVERY_CALL, running_calls
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.call_list import call_page, matches_outside_period
from tooltrace._analysis.views.filter_options import tool_keys
from tooltrace._analysis.views.silence import silent_services
from tooltrace._config import read_file
from tooltrace._model.record import RISKS, Outcome

from .. import _controls, _filters
from .._address import filter_from_query, page_number
from .._html import draw
from .._page_context import PageContext


def show(context: PageContext) -> None:
    """Draw the search box, the filters and one page of the matching calls, newest first."""
    query = st.query_params.to_dict()
    scope, matching, page = context.scope, filter_from_query(query), page_number() or 1
    # A long search goes back in stages. Later pages also stop at the time of the first page, so
    # that new calls do not shift them.
    before = _parse_time(query.get("before"))
    as_of = _parse_time(query.get("asof")) if page > 1 else None
    listed = scope.replace(until=min(filter(None, (scope.until, before, as_of)), default=None))
    with context.session() as session:
        keys = tool_keys(session, scope)
        # Findings are refused while the file has a mistake, but the calls can still be listed.
        context.silences = [] if read_file().mistakes else silent_services(session, scope)
        view = call_page(session, listed, matching, page)
        others, running = None, []
        if view.number == 1 and matching != EVERY_CALL:
            others = None if view.records else matches_outside_period(session, listed, matching)
            started = scope if view.records else scope.replace(until=None)
            running = running_calls(session, started, matching)
    draw("calls.title")
    with st.container(key="search", horizontal=True, gap="small"):
        _controls.draw_text_input("Search arguments, results, errors and ids", "search")
        _filters.draw_tool_filter(keys)
        _controls.draw_multiselect("Any outcome", "outcome", [outcome.value for outcome in Outcome])
        _controls.draw_multiselect("Any risk", "risk", RISKS)
    # The export must hold every listed call, even one from a machine whose clock is ahead.
    ends = [context.now, as_of or context.now]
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
        ticket=context.access.download_ticket(st.context.cookies),
    )
    if view.total == 0 and matching == EVERY_CALL:
        context.explain_emptiness()


def _parse_time(text: str | None) -> datetime | None:
    """Return the time in a paging parameter, or None if the parameter is absent."""
    return Scope.parse(since="all", until=text or None).until
