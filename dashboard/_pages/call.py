"""Shows everything recorded about one call, and how to correct its verdict."""

import streamlit as st

from tooltrace._analysis.calls import CallFilter, calls
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.verdict import explain_rule, explain_verdict
from tooltrace._config.file_finding import read_file

from .._html import draw
from .._page_context import PageContext


def show(context: PageContext) -> None:
    """Draw the call at once, and add the corrections when they have been counted."""
    wanted = st.query_params.get("id", "").strip()
    with context.session() as session:
        found = calls(session, Scope(), CallFilter(ids=(wanted,)), limit=1)
        running = [call for call in session.running() if call.started.id == wanted]
    if not found:
        draw("call.unfinished", id=wanted, running=running)
        return
    call, file = found[0], read_file()
    with st.container(key="call", gap=None):
        draw("call.detail", call=call)
        verdict_slot = st.container()
        # On a refresh, the verdict on screen stays until the new one replaces it.
        if not context.is_refresh:
            verdict_slot = verdict_slot.empty()
            with verdict_slot:
                draw(
                    "call.verdict_section",
                    call=call,
                    verdict=explain_rule(call, file),
                    is_draft=True,
                )
        draw("call.record", call=call)
    with context.store.session() as session:
        verdict = explain_verdict(session, call, file)
    with verdict_slot:
        draw("call.verdict_section", call=call, verdict=verdict)
