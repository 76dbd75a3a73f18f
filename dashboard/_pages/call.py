"""Shows everything recorded about one call, and how to correct its verdict."""

import streamlit as st

from tooltrace._analysis.calls import CallFilter, calls
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.verdict import explain_verdict
from tooltrace._config.file_finding import read_file

from .._html import draw
from .._page_context import PageContext


def show(context: PageContext) -> None:
    wanted = st.query_params.get("id", "").strip()
    with context.session() as session:
        found = calls(session, Scope(), CallFilter(ids=(wanted,)), limit=1)
        running = [call for call in session.running() if call.started.id == wanted]
        verdict = explain_verdict(session, found[0], read_file()) if found else None
    if found:
        draw("call.detail", call=found[0], verdict=verdict)
    else:
        draw("call.unfinished", id=wanted, running=running)
