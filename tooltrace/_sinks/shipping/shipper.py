"""Ships a process's spool to its server from a thread. No call ever waits for it.

Most calls have ended by the time that their start is read, and only their end is shipped. The
start of a call that is still running is shipped, and kept in memory as "announced". Those starts
are shipped again whenever the server may have forgotten them, or presumed the process dead.
"""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from opentelemetry import context

from tooltrace import _config
from tooltrace._clock import perf_counter
from tooltrace._guard import guarded, report_internal, reraise_interrupt, warn_once
from tooltrace._model import journal_format, loaded_offsets, shipping_format
from tooltrace._model.journal_format import ClosedLine, encode_line, kind_and_id
from tooltrace._model.loss_counts import LossCount
from tooltrace._sinks.shipping import orphans
from tooltrace._sinks.shipping.client import Client, ShippingError
from tooltrace._sinks.shipping.spool import BLOCK_BYTES, Spool, read_blocks

_POLL_SECONDS = 0.1
_SHORTEST_PAUSE_SECONDS = 0.02
_HEARTBEAT_SECONDS = 3
_ORPHANS_EVERY_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 3
# A running call keeps its segment open, so calls that hang must not each get a new one.
_MAX_OPEN_SEGMENTS = 4


class FlushRequest(threading.Event):
    """A request to ship all that has been written so far. It is set when that has been tried."""

    has_succeeded = False

    def __init__(self, seconds: float, *, is_last: bool = False) -> None:
        super().__init__()
        self.deadline = perf_counter() + seconds
        self.is_last = is_last

    def result(self) -> bool:
        """Wait until the deadline at most, and say whether everything got through."""
        return self.wait(max(0.0, self.deadline - perf_counter())) and self.has_succeeded


class Shipper:
    """Owns one spool, and the thread that ships it. `on_use` runs whenever it is woken."""

    def __init__(self, server: _config.Server, folder: Path, on_use: Callable[[], None]) -> None:
        self.server = server
        self._on_use = on_use
        self.spool = Spool(folder, self.wake)
        self._journal = folder / journal_format.JOURNAL_FOLDER
        self.reset()

    def reset(self) -> None:
        """Start with no thread and no connection, as a forked child must."""
        # A `SimpleQueue` may be used from a signal handler, unlike an `Event`.
        self._requests: queue.SimpleQueue[FlushRequest | None] = queue.SimpleQueue()
        self._thread_claim = threading.Lock()
        self._client = Client(self.server)
        self._offsets: dict[str, int] = {}
        self._orphans: Iterator[orphans.OrphanShipment] | None = None
        self._must_announce = False
        self._is_active = False
        self._pause_seconds = 0.0
        self._heartbeat_at = self._orphans_at = 0.0
        self.last_error: str | None = None

    def flush(self, seconds: float, *, is_last: bool = False) -> FlushRequest:
        """Ask for all that waits to be shipped. After the last flush, the thread ends."""
        self.wake(request := FlushRequest(seconds, is_last=is_last))
        return request

    def wake(self, flush: FlushRequest | None = None) -> None:
        """Have the thread read the spool soon, and start the thread if it is not running."""
        must_start = self._thread_claim.acquire(blocking=False)
        # gevent may have replaced threads and queues since the fork, as it does under gunicorn.
        # A greenlet that waited on the original queue would stop the host's whole event loop.
        if must_start and type(self._requests) is not queue.SimpleQueue:
            self._requests = queue.SimpleQueue()
        self._requests.put(flush)
        self._on_use()
        if not must_start:
            return
        try:
            threading.Thread(
                target=self._work, args=(self._client,), name="tooltrace-shipper", daemon=True
            ).start()
        except RuntimeError as fault:  # The process is exiting, or has run out of threads.
            self._thread_claim.release()
            reraise_interrupt(fault)
            if flush:
                flush.set()

    def _work(self, client: Client) -> None:
        """Ship in a loop, backing off after failures, until the last flush has been answered."""
        # This keeps the host's HTTP instrumentation from tracing the shipments.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        flushes: list[FlushRequest] = []
        backoff = 0.0
        while True:
            self._wait(flushes, backoff)
            client.stop_if_forked()
            error = self._try_to_ship(flushes)
            is_shipped = error is None
            self.last_error = None if is_shipped else str(error)
            backoff = 0 if is_shipped else min(max(2 * backoff, 0.1), _LONGEST_PAUSE_SECONDS)
            is_busy = error is not None and error.is_busy
            for flush in list(flushes):
                if not is_busy or perf_counter() > flush.deadline:
                    flushes.remove(flush)
                    flush.has_succeeded = is_shipped
                    if flush.is_last:
                        client.connection.close()
                        self._thread_claim.release()
                    flush.set()
                    if flush.is_last:
                        return

    def _wait(self, flushes: list[FlushRequest], backoff: float) -> None:
        """Sleep until the spool is due to be read, and add newly requested flushes to `flushes`.

        A flush ends the wait at once. A plain wake-up shortens it, but not below the backoff or the
        pause that the server asked for.
        """
        requests = self._requests
        if flushes:  # The server was busy.
            time.sleep(_POLL_SECONDS)
        began = perf_counter()
        least = backoff or max(self._pause_seconds, _SHORTEST_PAUSE_SECONDS)
        if backoff:
            seconds = backoff
        elif self._orphans:  # Shipping them was cut short, to let this process's lines go first.
            seconds = 0
        else:
            seconds = max(least, _POLL_SECONDS if self._is_active else _ORPHANS_EVERY_SECONDS)
        with suppress(queue.Empty):
            while True:
                left = 0 if flushes else max(0.0, began + seconds - perf_counter())
                if flush := requests.get(timeout=left):
                    flushes.append(flush)
                seconds = min(seconds, least)

    def _try_to_ship(self, flushes: list[FlushRequest]) -> ShippingError | None:
        """Ship what is due. Return the error that stopped it, or None if all got through."""
        try:
            self._ship_own(is_last=any(flush.is_last for flush in flushes))
            self._ship_orphans(is_flushing=bool(flushes))
        except ShippingError as error:
            self._prepare_to_retry(error)
            return error
        except Exception as fault:
            report_internal(fault)
            return ShippingError("an internal error")
        return None

    @guarded
    def _prepare_to_retry(self, error: ShippingError) -> None:
        """Warn of a failed shipment, and have the next try repeat what the server may lack."""
        self._must_announce, self._orphans = True, None
        if not error.is_busy:
            warn_once("shipping", f"calls are kept until {self.server} takes them: {error}")
        self._save_offsets()

    def _ship_own(self, *, is_last: bool) -> None:
        """Ship this process's new lines and its counts of lost calls, or else a heartbeat."""
        spool = self.spool
        # These calls have ended. If one is still announced after shipping, its end line was lost.
        stopped = [call_id for call_id in spool.announced if call_id not in spool.running]
        names = self._list_files()
        own = [
            name
            for name in names
            if f"-{spool.writer}-" in name and name.endswith(journal_format.SEGMENT_SUFFIX)
        ]
        self._offsets = {name: self._offsets.get(name, 0) for name in own}
        self._is_active = bool(own or spool.memory or spool.announced)
        if self._must_announce:
            self._announce_again()
        if own and (is_last or len(own) <= _MAX_OPEN_SEGMENTS):
            spool.rotate_segment(only_if_old=not is_last)
        for name in own:
            # The cap may have deleted it and counted its calls, or the disk may have failed.
            with suppress(OSError):
                self._ship_segment(self._journal / name, is_newest=name == own[-1])
        self._ship_memory()
        if closed := [call_id for call_id in stopped if call_id in spool.announced]:
            self._send(b"".join(encode_line(ClosedLine(call_id)) for call_id in closed))
            for call_id in closed:
                del spool.announced[call_id]
        self._ship_losses(names)
        if spool.announced and perf_counter() >= self._heartbeat_at:
            self._send(b"", is_current=True)

    def _list_files(self) -> list[str]:
        """Return the names of the files in the spool's journal, oldest segment first."""
        with suppress(OSError):  # There is no spool yet, or no disk for one.
            return sorted(os.listdir(self._journal))  # noqa: PTH208
        return []

    def _ship_segment(self, segment: Path, *, is_newest: bool) -> None:
        """Ship a segment's new lines, and delete the segment if it is finished."""
        # This comes first, since only a finished segment is sure to gain no more lines.
        is_finished = journal_format.is_finished(segment)
        for block in read_blocks(segment, self._offsets[segment.name]):
            is_current = is_newest and len(block) < BLOCK_BYTES // 2 and not self.spool.memory
            self._ship_lines(block.splitlines(keepends=True), segment, is_current=is_current)
            self._offsets[segment.name] += len(block)
        if is_finished:
            segment.unlink()
            journal_format.lossy_marker(segment).unlink(missing_ok=True)
            del self._offsets[segment.name]

    def _ship_memory(self) -> None:
        """Ship the lines that wait in memory because the disk did not take them."""
        waiting = len(self.spool.memory)
        while waiting:
            lines: list[bytes] = []
            size = 0
            # Indexing is safe while other threads append, and iterating is not.
            while len(lines) < waiting and size < BLOCK_BYTES:
                lines.append(self.spool.memory[len(lines)])
                size += len(lines[-1])
            waiting -= len(lines)
            self._ship_lines(lines, self._journal, is_current=not waiting)
            self.spool.remove_from_memory(len(lines))

    def _ship_lines(self, lines: list[bytes], segment: Path, *, is_current: bool) -> None:
        """Ship lines in one request, leaving out the starts and events of calls that have ended.

        `is_current` tells the server that this process has nothing older left to ship.
        """
        running, announced = self.spool.running, self.spool.announced
        body: list[bytes] = []
        ended: list[str] = []
        introduced: set[str] = set()
        lost: tuple[str, ...] = ()
        for line in lines:
            kind, raw_id = kind_and_id(line)
            if kind == b"dropped":
                lost = orphans.reported_loss(segment, line)
            elif kind not in (b"start", b"event"):
                body.append(line)
                if announced and kind == b"end":
                    ended.append(raw_id.decode())
            elif (call_id := raw_id.decode()) in running:
                known = announced.setdefault(call_id, [])
                # The server needs a call's start to know which privacy settings its events have.
                if kind == b"event" and call_id not in introduced:
                    body += known[:1]
                introduced.add(call_id)
                body.append(line)
                if line not in known:  # Keep the call's start, and its latest few lines.
                    known[1:] = known[1:][1 - journal_format.MAX_LINES_OF_A_CALL :]
                    known.append(line)
        if body or lost:
            self._send(b"".join(body), lost=lost, is_current=is_current)
        for call_id in ended:
            announced.pop(call_id, None)

    def _announce_again(self) -> None:
        """Ship the starts of the running calls, which also takes back their presumed deaths."""
        self._must_announce = False
        body = b""
        for call_id, lines in self.spool.announced.items():
            if call_id in self.spool.running:
                body += b"".join(lines)
            if len(body) > BLOCK_BYTES:
                self._send(body)
                body = b""
        if body:
            self._send(body)
        # These receipts may have asked for the starts that the server has only just been given.
        self._must_announce = False

    def _ship_losses(self, names: list[str]) -> None:
        """Ship the totals of lost calls that the spool holds, and this process's unsaved one."""
        saved = (name for name in names if name.endswith(".lost"))
        for name in islice(saved, shipping_format.MAX_LISTED):
            if count := LossCount.parse(name.removesuffix(".lost")):
                self._send(b"", lost=(str(count),))
            with suppress(OSError):
                (self._journal / name).unlink()
        if count := self.spool.unsaved_losses():
            self._send(b"", lost=(str(count),))
            self.spool.confirm_losses(count)

    def _ship_orphans(self, *, is_flushing: bool) -> None:
        """Ship what dead processes left, but for only a moment unless a flush waits for it."""
        began = perf_counter()
        if self._orphans is None:
            if not is_flushing and began < self._orphans_at:
                return
            self._orphans = orphans.shipments(self._journal, self.spool.writer)
        for shipment in self._orphans:
            envelope_fields = shipment._asdict()
            receipt = self._client.send(**envelope_fields, is_orphan=True)
            self._count_rejected(receipt)
            if not is_flushing and perf_counter() > began + _POLL_SECONDS:
                return
        self._orphans, self._orphans_at = None, perf_counter() + _ORPHANS_EVERY_SECONDS

    def _send(self, body: bytes, **envelope_fields: Any) -> None:
        """Send lines of this process, and act on the server's receipt."""
        keys = (self.spool.key,) if self.spool.key else ()
        receipt = self._client.send(self.spool.sender, body, hash_keys=keys, **envelope_fields)
        self._pause_seconds = receipt.pause_seconds
        self._heartbeat_at = perf_counter() + _HEARTBEAT_SECONDS
        self._must_announce |= not receipt.was_known
        self._count_rejected(receipt)

    def _count_rejected(self, receipt: shipping_format.Receipt) -> None:
        """Warn of lines that the server rejected, and count their calls as lost."""
        if receipt.rejected_lines:
            warn_once("rejected line", f"{self.server} rejected a line: {receipt.cause[:200]!r}")
            self.spool.count_lost(receipt.rejected_calls)

    def _save_offsets(self) -> None:
        """Tell the spool's cap what has been shipped, so that it counts only real losses."""
        if not any(self._offsets.values()):
            return
        with suppress(OSError), loaded_offsets.open_and_lock(self.spool.folder) as saved:
            if saved.is_locked:
                names = set(self._list_files())
                known = saved.by_segment | self._offsets
                saved.save({name: offset for name, offset in known.items() if name in names})
