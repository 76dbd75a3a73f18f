"""Search, filter and export calls."""

from datetime import UTC, datetime

import streamlit as st

from tooltrace._analysis.calls import calls, extent
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.names import tool_names
from tooltrace._record import RISKS, Outcome
from tooltrace.dashboard import _controls
from tooltrace.dashboard._address import filter_of, page_number
from tooltrace.dashboard._html import draw
from tooltrace.dashboard._visit import Visit

_PAGE_CALLS = 50


def show(visit: Visit) -> None:
    query = st.query_params.to_dict()
    scope, matching, page = visit.scope, filter_of(query), page_number() or 1
    # Later pages stop at the time of the first, so that new calls do not shift them.
    before = Scope.parse(since="all", until=query.get("before") or None).until
    listed = scope.replace(until=before or scope.until)
    with visit.session() as session:
        names = tool_names(session, scope)
        offset = (page - 1) * _PAGE_CALLS
        found = calls(session, listed, matching, limit=_PAGE_CALLS + 1, offset=offset)[::-1]
        has_more = len(found) > _PAGE_CALLS
        # Counting the matches of a search would read all the text in the period.
        total = None if matching.search else extent(session, listed, matching).calls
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
        records=found[:_PAGE_CALLS],
        query=query,
        total=offset + len(found) if found and not has_more else total,
        offset=offset,
        page=page,
        has_more=has_more,
        before=listed.until or datetime.now(UTC),
        ticket=visit.access.ticket(st.context.cookies),
    )
    if not found and not any(name in query for name in ("search", "outcome", "risk", "page")):
        visit.explain_emptiness()
