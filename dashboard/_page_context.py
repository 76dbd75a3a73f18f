"""Gives a page its scope and its session, and draws the controls and notices above it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import streamlit as st

from tooltrace._analysis.calls import extent, running_calls
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.call_list import OlderCalls, older_calls
from tooltrace._analysis.views.filter_options import segment_values, service_names
from tooltrace._config import read_file
from tooltrace._errors import InputError
from tooltrace._store import Session, Store

from . import _controls, _filters, _period, _zone
from ._access import Access
from ._address import scope_from_query, where_from_query
from ._html import draw

_PAGES_OF_A_PERIOD = ("overview", "tools", "tool", "calls", "conversation")


class PageContext:
    """Holds the state of one drawing of one page.

    A page reads its data inside `session()`, which afterwards fills in the service menu, the Filter
    menu and the banners.
    """

    def __init__(self, path: str, store: Store, access: Access) -> None:
        address = path, st.query_params.to_dict()
        # True if the page on screen has this very address.
        self.is_refresh = st.session_state.get("drawn-address") == address
        st.session_state["drawn-address"] = address
        self.access = access
        # Whether the store's percentiles are approximate. `session` sets it.
        self.approximate = False
        # A page sets these `silence` findings in its session, and they become banners.
        self.silences: list[Finding] = []
        # Whole seconds keep links short, and rounding up keeps every call on the page earlier.
        self.now = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
        self.store = store
        # A user who chose no period may not know that the default one hides older calls.
        # A page for one id hides none.
        is_chosen = any(st.query_params.get(name) for name in ("since", "until", "id"))
        self._counts_older_calls = not is_chosen and path in _PAGES_OF_A_PERIOD

    @property
    def scope(self) -> Scope:
        return scope_from_query(st.query_params.to_dict(), self.now)

    def draw_controls(self) -> None:
        """Draw the period controls, and leave room for the menus that need the store.

        The controls are drawn for a bad address too, so that the user can correct it.
        """
        scope = None
        with suppress(InputError):
            scope = self.scope
        with st.container(
            key="controls", horizontal=True, vertical_alignment="center", gap="small"
        ):
            _period.draw_range_menu(self.now)
            _period.draw_picker(scope or Scope(), self.now)
            self._service_slot = st.container(key="service", width=165)
            self._filter_slot = st.popover("Filter", key="filter", on_change="rerun")
            if scope is not None:
                draw(
                    "frame.period",
                    scope=scope,
                    now=self.now,
                    browser_zone=str(_zone.browser_zone()),
                )
        conditions = where_from_query(st.query_params.to_dict())
        # This is always one element. If the number changed, Streamlit would rebuild the page below.
        with st.container(key="remarks"):
            draw("frame.remarks", refusal=_controls.last_refusal(), conditions=conditions)
            self._notices = st.empty()

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Open the store for the page's queries, and then draw the menus and notices.

        Other readers wait while the store is open, so a page draws after the block.
        """
        period = self.scope.replace(service=None, tool=None, where=())
        with self.store.session(self._show_progress) as session:
            self.approximate = session.approximate
            services, dropped = service_names(session, period), session.dropped()
            is_filtering = self._filter_slot.open
            values = segment_values(session, self.scope.replace(where=())) if is_filtering else {}
            older = older_calls(session, self.scope) if self._counts_older_calls else OlderCalls()
            yield session
        with self._service_slot:
            _filters.draw_service_menu(services)
        if is_filtering:
            with self._filter_slot:
                _filters.draw_value_menu(values)
        self._notices.empty()
        with self._notices:
            draw(
                "frame.notices",
                dropped=dropped,
                silences=self.silences,
                mistakes=read_file().mistakes,
                older=older,
            )

    def explain_emptiness(self) -> None:
        """Say why there are no finished calls to show, and what to do about it."""
        scope = self.scope
        with self.store.session() as session:
            found = extent(session, scope.replace(since=None, until=None))
            running = running_calls(session, scope.replace(until=None))
            is_new = not (found.calls or session.running() or extent(session, Scope()).calls)
        if is_new:
            draw("frame.welcome", store=str(self.store), port=st.get_option("server.port"))
        else:
            draw("frame.no_match", latest=found.last_at, running=running)

    def _show_progress(self, done: int, total: int) -> None:
        label = f"Loading new calls: {done / 2**20:,.0f} of {total / 2**20:,.0f} MiB"
        self._notices.progress(min(done / max(total, 1), 1.0), label)
