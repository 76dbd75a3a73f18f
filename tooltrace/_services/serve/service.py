"""What `serve` does with its store, whatever the protocol."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tooltrace._errors import InputError
from tooltrace._guard import guarded
from tooltrace._intake import workers
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model import loss_counts
from tooltrace._services.serve import exposition, totals
from tooltrace._services.serve.health import ServerHealth
from tooltrace._services.serve.otlp_exports import Decode, ExportProcessor, UnavailableError
from tooltrace._services.serve.receiver import ShipmentReceiver
from tooltrace._store import RunningCall
from tooltrace._store.local import database, failures
from tooltrace._store.local.store import LocalSession, LocalStore

# Exporters and Prometheus give up after 10 s. A scrape may wait this long twice.
STORE_WAIT_SECONDS = 3
STALE_SECONDS = 60
# The most exports that may be read or decoded at once, on each port.
MAX_WAITING = 32
_REFRESH_SECONDS = 15
_LOG_EVERY_SECONDS = 300
_LOAD_FROM_BYTES = 16 * 2**20
_logger = logging.getLogger("tooltrace")


class StoreService:
    """Takes in spans and shipments, keeps the store loaded, and gives its metrics. Thread-safe."""

    def __init__(self, store: LocalStore) -> None:
        """Count the calls that the store holds. Raise InputError if the store cannot be used."""
        self._store = store
        self._exports = ExportProcessor(store.folder)
        self._refreshing = ThreadPoolExecutor(thread_name_prefix="tooltrace-refresh")
        self._loader = workers.pool(1)
        self._has_backlog = threading.Event()
        self._using_store = threading.Lock()
        self._counting = threading.Lock()
        self._totals = totals.load(store.folder)
        self._saved = b""
        self._running: list[RunningCall] = []
        self._last_error: str | None = None
        self._logged_at: dict[str, float] = {}
        self.health = ServerHealth(store.folder)
        Sanitizer(store.folder)  # Refuse bad settings now, and not at the first export.
        with store.session() as session:
            self._update_totals(session)
            self.receiver = ShipmentReceiver(
                store.folder, session.open_senders(), self._has_backlog.set
            )
        # The series that Prometheus has seen. Those of the store's history count as seen.
        self._scraped = self._snapshot().series()

    def receive(self, read: Callable[[], bytes], decode: Decode) -> ExportTraceServiceResponse:
        """Store an export's tool calls, and return OTLP's reply. Bad input raises InputError."""
        with self._report_as_unavailable(UnavailableError):
            calls, rejections, inbox_bytes = self._exports.accept(read, decode)
        if inbox_bytes >= _LOAD_FROM_BYTES:
            self._has_backlog.set()
        reply = ExportTraceServiceResponse()
        if rejections:
            with self._counting:
                self._totals.count_dropped("spans", len(rejections))
            if not calls:
                raise InputError(rejections[0])
            reply.partial_success.rejected_spans = len(rejections)
            reply.partial_success.error_message = rejections[0]
        return reply

    def count_unsent(self, header: str) -> None:
        """Save the count of dropped spans that tooltrace's exporter sends in a header."""
        if (count := loss_counts.LossCount.parse(header)) is None:
            return
        folder = self._store.folder
        with self._report_as_unavailable(InputError), failures.as_input_errors(folder):
            loss_counts.save_if_higher(folder, "unsent", count)

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Run the receiver, and load the store regularly, for the length of a `with` block.

        Even if nobody scrapes or reads, the journal and the inbox must be emptied, and calls must
        be counted before they expire.
        """
        stopped = threading.Event()

        def keep_loading() -> None:
            while not stopped.is_set():
                has_backlog = self._has_backlog.wait(_REFRESH_SECONDS) and not stopped.is_set()
                self._has_backlog.clear()
                is_loaded = has_backlog and guarded(self._load_in_another_process)()
                if not is_loaded or time.monotonic() - self._counted_at >= _REFRESH_SECONDS:
                    guarded(self.refresh)()
            self._loader.shutdown()

        with (
            ThreadPoolExecutor(1, "tooltrace-load") as background,
            self.receiver.run_in_background(),
        ):
            try:
                background.submit(keep_loading)
                yield
            finally:
                self._exports.close()
                stopped.set()
                self._has_backlog.set()

    def _load_in_another_process(self) -> bool:
        """Load the backlog, and return whether that worked.

        Loading in this process would hold the GIL, and so slow down the senders' requests.
        """
        try:
            self._loader.submit(_load, self._store).result()
        except BrokenExecutor:
            self._loader = workers.pool(1)
            return False
        except InputError:
            return False
        return True

    def refresh(self) -> None:
        """Load new calls and add them to the totals. Do nothing if the store is unavailable."""
        with suppress(UnavailableError), self._session() as session:
            self._update_totals(session)

    def metrics(self, *, for_prometheus: bool) -> exposition.MetricsSnapshot:
        """Return the current metrics or, while the store is busy, slightly older ones.

        Raise UnavailableError once they are stale. With `for_prometheus`, a new series is zero for
        its first scrape.
        """
        # Under a flood, loading the inbox takes longer than Prometheus waits.
        is_recent = time.monotonic() - self._counted_at < _REFRESH_SECONDS
        if not (is_recent and self.receiver.backlog_bytes()):
            with suppress(TimeoutError):
                self._refreshing.submit(self.refresh).result(2 * STORE_WAIT_SECONDS)
        if time.monotonic() - self._counted_at > STALE_SECONDS:
            # Prometheus notices a failed scrape, but frozen counters would look healthy.
            raise UnavailableError(self._last_error or "the store is busy")
        with self._counting:
            snapshot = self._snapshot()
            if not for_prometheus:
                return snapshot
            scraped, self._scraped = self._scraped, snapshot.series()
        return snapshot.with_new_series_at_zero(scraped)

    def _snapshot(self) -> exposition.MetricsSnapshot:
        return exposition.build_metrics(self._totals, self._running)

    def _update_totals(self, session: LocalSession) -> None:
        """Add the newly loaded calls to the totals, and save the totals if they changed."""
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
        """Open the store for one thread at a time, or raise UnavailableError."""
        if not self._using_store.acquire(timeout=STORE_WAIT_SECONDS):
            raise UnavailableError("the store is busy")
        try:
            with (
                self._report_as_unavailable(InputError),
                self.health.track_store_access(),
                self._store.session() as session,
            ):
                yield session
            self._last_error = None
        finally:
            self._using_store.release()

    @contextmanager
    def _report_as_unavailable(self, kind: type[Exception]) -> Iterator[None]:
        """Log an error of this kind from the block, and raise it again as an UnavailableError."""
        try:
            yield
        except kind as error:
            if str(error) != self._last_error:
                self.log_throttled(str(error))
            self._last_error = str(error)
            raise UnavailableError(str(error)) from None

    def log_throttled(self, message: str) -> None:
        """Log a warning, unless it was logged recently. Under load, errors repeat constantly."""
        now = time.monotonic()
        recent = {text: at for text, at in self._logged_at.items() if now - at < _LOG_EVERY_SECONDS}
        if message not in recent:
            _logger.warning("tooltrace: %s", message)
        self._logged_at = {message: now} | recent


def _load(store: LocalStore) -> None:
    """Load the journal and the inbox by opening a session. This runs in a worker process."""
    database.LOCK_TIMEOUT_SECONDS = STORE_WAIT_SECONDS
    try:
        with store.session():
            pass
    except InputError as error:
        raise InputError(str(error)) from None  # Its subclasses do not survive pickling.
