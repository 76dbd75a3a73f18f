"""Routes each address to its page, and draws the login, navigation and footer around it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

from tooltrace._errors import InputError
from tooltrace._store import Store

from . import _controls
from ._access import Access, is_logged_in
from ._html import draw
from ._page_context import PageContext
from ._pages import affected, call, calls, compare, conversation, overview, running, tool, tools

_ASSETS = Path(__file__).with_name("assets")
_PAGES: dict[str, tuple[str, Callable[[PageContext], None]]] = {
    "overview": ("Overview", overview.show),
    "tools": ("Tools", tools.show),
    "compare": ("Compare", compare.show),
    "tool": ("Tool", tool.show),
    "conversation": ("Conversation", conversation.show),
    "affected": ("Conversations", affected.show),
    "calls": ("Calls", calls.show),
    "call": ("Call", call.show),
    "running": ("Running now", running.show),
}
_REFRESH_SECONDS = 10
_RUNNING_REFRESH_SECONDS = 2


def draw_board(store: Store, access: Access) -> None:
    """Draw the page that the address names. Streamlit calls this on every rerun."""
    st.set_page_config(page_icon=_ASSETS / "icon.svg", layout="wide")
    pages = [
        st.Page(
            partial(_draw_page, path, store, access),
            title=f"{title} · tooltrace",
            url_path=path,
            default=path == "overview",
        )
        for path, (title, _) in _PAGES.items()
    ]
    st.navigation(pages, position="hidden").run()


def _log_out(access: Access) -> None:
    """End the browser's Streamlit login in every tab."""
    # Streamlit logs out only this tab, and leaves the cookie valid. The browser deletes it in a
    # later request, which may be slow or never be made.
    access.end_login(st.context.cookies)
    st.logout()


def _draw_page(path: str, store: Store, access: Access) -> None:
    """Check the login, and then draw the navigation, the controls, one page and the footer."""
    st.html(_ASSETS / "board.css")
    st.html('<script type="module" src="assets/board.js"></script>', unsafe_allow_javascript=True)
    # The middleware checks a tab only when it connects, and the session may have ended since.
    if not access.admits(st.context.cookies):
        draw("frame.expired")
        return
    if access.uses_login and (access.has_login_ended(st.context.cookies) or not is_logged_in()):
        draw("frame.login")
        st.button("Log in", on_click=st.login, type="primary")
        return
    with st.container(key="top", horizontal=True, vertical_alignment="center", gap="small"):
        draw("frame.navigation", current=path)
        is_live = _controls.draw_toggle("Live", "live")
        st.button("Refresh", key="refresh", type="tertiary")
        if access.uses_login:
            st.button("Log out", key="log-out", on_click=_log_out, args=(access,), type="tertiary")
        elif access.password is not None:
            with st.container(width="content"):
                draw("frame.log_out")
    context = PageContext(path, store, access)
    context.draw_controls()
    # Each page has its own key, or Streamlit would leave one page's parts showing in the next.
    with st.container(key=f"page-{path}"):
        try:
            _PAGES[path][1](context)
        except InputError as error:
            draw("frame.refusal", cause=str(error))
    seconds = _RUNNING_REFRESH_SECONDS if path == "running" else _REFRESH_SECONDS
    draw("frame.footer", store=str(store), path=path, refresh_seconds=seconds if is_live else 0)
