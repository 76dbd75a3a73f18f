"""Shows one conversation as a timeline, or lists the latest conversations."""

import streamlit as st

from tooltrace._analysis.views.conversation import find_timeline, recent_conversations

from .. import _controls
from .._address import page_number
from .._html import draw
from .._page_context import PageContext

_PAGE_STEPS = 100


def show(context: PageContext) -> None:
    """Draw the timeline of the conversation `id`, or the latest conversations if there is no id."""
    wanted = st.query_params.get("id", "")
    with st.container(horizontal=True, vertical_alignment="center"):
        draw("conversation.title", id=wanted)
        _controls.draw_text_input(
            "Conversation, thread or run id", "id", clears=["call"], width=320
        )
    if wanted.strip():
        _show_timeline(context, wanted)
        return
    with context.session() as session:
        summaries = recent_conversations(session, context.scope)
    draw("conversation.recent", summaries=summaries)


def _show_timeline(context: PageContext, wanted: str) -> None:
    """Draw one page of the timeline, by default the page with the selected call."""
    with context.session() as session:
        view = find_timeline(session, wanted)
    focus = st.query_params.get("call")
    position = next((n for n, step in enumerate(view.steps) if step.call.id == focus), 0)
    pages = max(-(-len(view.steps) // _PAGE_STEPS), 1)
    page = min(page_number() or position // _PAGE_STEPS + 1, pages)
    steps = view.steps[(page - 1) * _PAGE_STEPS : page * _PAGE_STEPS]
    draw("conversation.timeline", view=view, steps=steps, focus=focus, page=page, pages=pages)
