"""Shows the conversations that a finding touched, or in which two tools were confused."""

import streamlit as st

from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.affected import conversations_with_calls, conversations_with_detours

from .._address import filter_from_query
from .._html import draw
from .._page_context import PageContext


def show(context: PageContext) -> None:
    """List the conversations that have a matching call, or a detour to the tool in `detour`."""
    query = st.query_params.to_dict()
    matching, other_tool = filter_from_query(query), query.get("detour")
    # A regression's link gives `from` and `to`, since `since` and `until` would follow the user on.
    step = Scope.parse(since=query.get("from") or "all", until=query.get("to") or None)
    scope = context.scope
    scope = scope.replace(since=step.since or scope.since, until=step.until or scope.until)
    with context.session() as session:
        if other_tool:
            view = conversations_with_detours(session, scope, other_tool)
        else:
            view = conversations_with_calls(session, scope, matching)
    draw("affected.page", view=view, scope=scope, outcomes=matching.outcomes, other_tool=other_tool)
