"""What `serve` does with its store, apart from HTTP. Any thread may call it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake.formats.otlp.conversion import convert
from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._intake.screen import Screen
from tooltrace._rules.received import Converted
from tooltrace._services.serve import exposition, totals
from tooltrace._store import RunningCall
from tooltrace._store.local.linking import store_calls
from tooltrace._store.local.store import LocalSession, LocalStore

# Exporters and Prometheus give up after 10 s. A request may wait this long twice.
PATIENCE_SECONDS = 3
STALE_SECONDS = 60
_logger = logging.getLogger("tooltrace")


class UnavailableError(Exception):
    """The store cannot be used just now. Trying again may help."""


class Service:
    def __init__(self, store: LocalStore) -> None:
        """Count what the store holds. One that cannot be used is an InputError."""
        self._store = store
        # Decoding takes several times a request's size in memory, so one request at a time.
        self._decoding = threading.Lock()
        self._using_store = threading.Lock()
        self._counting = threading.Lock()
        self._totals = totals.load(store.folder)
        self._saved = b""
        self._running: list[RunningCall] = []
        self._trouble: str | None = None
        Screen(store.folder)
        with store.session() as session:
            self._count(session)
        self._shown = self._snapshot().series()

    def receive(self, read_spans: Callable[[], Iterable[Span]]) -> Converted:
        """Store an export's tool calls. Bad input is an InputError."""
        with self._decoding:
            with self._noting_trouble():
                screen = Screen(self._store.folder)
            try:
                converted = convert(read_spans(), screen)
            except MemoryError:
                raise InputError("there is too little memory for this export") from None
        if wanted := screen.wanted(converted.calls):
            with self._session() as session:
                store_calls(session, wanted)
        if converted.rejections:
            with self._counting:
                self._totals.count_dropped("spans", len(converted.rejections))
        return converted

    def refresh(self) -> None:
        with suppress(UnavailableError), self._session() as session:
            self._count(session)

    def metrics(self, *, for_prometheus: bool) -> exposition.Snapshot:
        """Return the metrics as of now or, while the store is busy, as of a little earlier."""
        self.refresh()
        if time.monotonic() - self._counted_at > STALE_SECONDS:
            # A failed scrape shows. Counters that stand still would look like health.
            raise UnavailableError(self._trouble or "the store is busy")
        with self._counting:
            snapshot = self._snapshot()
            if not for_prometheus:
                return snapshot
            shown, self._shown = self._shown, snapshot.series()
        return snapshot.with_new_series_at_zero(shown)

    def _snapshot(self) -> exposition.Snapshot:
        return exposition.snapshot(self._totals, self._running)

    def _count(self, session: LocalSession) -> None:
        with self._counting:
            self._totals.catch_up(session)
            self._running = session.running()
            self._counted_at = time.monotonic()
            encoded = msgspec.json.encode(self._totals)
        if encoded != self._saved or not (self._store.folder / totals.FILE).exists():
            totals.save(self._store.folder, encoded)
            self._saved = encoded

    @contextmanager
    def _session(self) -> Iterator[LocalSession]:
        if not self._using_store.acquire(timeout=PATIENCE_SECONDS):
            raise UnavailableError("the store is busy")
        try:
            with self._noting_trouble(), self._store.session() as session:
                yield session
            self._trouble = None
        finally:
            self._using_store.release()

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if str(error) != self._trouble:
                _logger.warning("tooltrace: %s", error)
            self._trouble = str(error)
            raise UnavailableError(str(error)) from None
