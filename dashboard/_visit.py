"""One drawing of one page, and its way to the store."""

from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from tooltrace._analysis.calls import extent
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views.names import service_names
from tooltrace._store import Session, Store

from . import _controls
from ._access import Access
from ._address import scope_of
from ._html import draw


class Visit:
    def __init__(
        self, store: Store, access: Access, notices: DeltaGenerator, service_slot: DeltaGenerator
    ) -> None:
        self.access = access
        self.approximate = False
        self._store = store
        self._notices = notices
        self._service_slot = service_slot

    @property
    def scope(self) -> Scope:
        return scope_of(st.query_params.to_dict())

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Open the store, once for a page. Other readers wait, so draw after the block."""
        period = self.scope.replace(service=None, tool=None)
        with self._store.session(self._show_progress) as session:
            self.approximate = session.approximate
            services, dropped = service_names(session, period), session.dropped()
            yield session
        with self._service_slot:
            _controls.choice(
                "Service",
                "service",
                ["", *services],
                shown=lambda name: name or "All services",
                clears=["in"],
            )
        self._notices.empty()
        with self._notices:
            draw("frame.notices", dropped=dropped, until=period.until)

    def explain_emptiness(self) -> None:
        """Say why there are no calls to show, and what to do about it."""
        with self._store.session() as session:
            scope = self.scope
            latest = extent(session, Scope(service=scope.service, tool=scope.tool)).last_at
            has_calls = bool(latest or extent(session, Scope()).calls)
            running = len(session.running())
        if has_calls:
            draw("frame.no_match", latest=latest)
        else:
            draw("frame.welcome", store=str(self._store), running=running)

    def _show_progress(self, done: int, total: int) -> None:
        label = f"Loading new calls: {done / 2**20:,.0f} of {total / 2**20:,.0f} MiB"
        self._notices.progress(min(done / max(total, 1), 1.0), label)
