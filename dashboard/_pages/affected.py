"""The conversations behind a finding, or behind a pair of confused tools."""

import streamlit as st

from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.affected import with_calls, with_detours

from .._address import filter_of
from .._html import draw
from .._visit import Visit


def show(visit: Visit) -> None:
    query = st.query_params.to_dict()
    matching, other_tool = filter_of(query), query.get("detour")
    # A step has its own two ends, which must not replace the period that follows the user.
    step = Scope.parse(since=query.get("from") or "all", until=query.get("to") or None)
    scope = visit.scope
    scope = scope.replace(since=step.since or scope.since, until=step.until or scope.until)
    with visit.session() as session:
        if other_tool:
            view = with_detours(session, scope, other_tool)
        else:
            view = with_calls(session, scope, matching)
    draw("affected.page", view=view, scope=scope, outcomes=matching.outcomes, other_tool=other_tool)
