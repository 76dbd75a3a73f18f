"""Writes shipped lines to the store's journal, and notices when a sender falls silent.

One thread does both, so a death and a sender's later lines reach the journal in the right order.
It syncs the disk once for all the shipments that have arrived meanwhile.
"""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tooltrace._clock import utc_now
from tooltrace._errors import InputError
from tooltrace._guard import guarded, report_internal
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._intake.shipped_lines import ShipmentChecker
from tooltrace._model import hash_keys, journal_format, loss_counts
from tooltrace._model.journal_format import DiedLine, RetimedLine, encode_line
from tooltrace._model.shipping_format import SILENT_SECONDS, Receipt, ShipmentEnvelope
from tooltrace._services.serve.otlp_exports import UnavailableError
from tooltrace._sinks.journal import SegmentFile
from tooltrace._store.local import failures, inbox, senders

MAX_SENDERS = 10_000
# This bounds what the next reader has to load. Further lines wait in their senders' spools.
MAX_UNLOADED_BYTES = 64 * 2**20
# Senders are asked to pause for so long that all together make about this many requests.
_REQUESTS_PER_SECOND = 250
_MAX_PAUSE_SECONDS = 5
_TICK_SECONDS = 1


class _QueuedShipment(NamedTuple):
    """A shipment that waits for the writing thread, which will set `receipt`."""

    envelope: ShipmentEnvelope
    body: bytes
    was_known: bool
    arrived_at: datetime
    receipt: Future[Receipt]


class ShipmentReceiver:
    """Queues shipments for the writing thread, and tracks when each sender last made contact."""

    def __init__(
        self, folder: Path, open_senders: set[str], on_backlog: Callable[[], None]
    ) -> None:
        """Prepare to write to the store in `folder`.

        `open_senders` have running calls in the store. `on_backlog` is called whenever a full
        segment waits to be loaded.
        """
        self._folder = folder
        self._on_backlog = on_backlog
        self._shipments: queue.SimpleQueue[_QueuedShipment | None] = queue.SimpleQueue()
        self._segment: SegmentFile | None = None
        self._full_segments: list[Path] = []
        self._checker: ShipmentChecker | None = None
        self._keys: set[str] = set()
        self._lock = threading.Lock()
        # Seconds for which this server has been running and able to listen.
        self._uptime = 0.0
        # The uptime at each sender's last contact. A restart gives every sender its full time.
        self._last_contact = dict.fromkeys(open_senders, 0.0)
        # When each sender last said that it had shipped all its lines.
        self._seen_at = senders.load(folder)
        self._saved_seen_at = dict(self._seen_at)
        self._pause_seconds = 0.0
        with suppress(OSError):
            senders.save_server_start(folder, utc_now())

    def backlog_bytes(self) -> int:
        """Estimate the bytes that wait to be loaded, from the full segments still on disk."""
        return sum(path.exists() for path in self._full_segments) * journal_format.SEGMENT_BYTES

    def check_room(self) -> None:
        """Raise UnavailableError if the backlog is too large to accept more lines."""
        if self.backlog_bytes() >= MAX_UNLOADED_BYTES:
            raise UnavailableError("calls arrive faster than the store takes them")

    def mark_alive(self, sender: str) -> bool:
        """Record contact with a sender, and return whether it already counted as alive."""
        with self._lock:
            was_known = sender in self._last_contact
            if not was_known and len(self._last_contact) >= MAX_SENDERS:
                raise UnavailableError(f"{MAX_SENDERS:,} programs are shipping already")
            self._last_contact[sender] = self._uptime
            if not was_known:  # After a restart they all come at once, before the next tick.
                longer = self._pause_seconds + 1 / _REQUESTS_PER_SECOND
                self._pause_seconds = min(longer, _MAX_PAUSE_SECONDS)
        return was_known

    def submit(
        self, envelope: ShipmentEnvelope, body: bytes, *, was_known: bool
    ) -> Future[Receipt]:
        """Queue a shipment. The future gives its receipt, or raises UnavailableError."""
        shipment = _QueuedShipment(envelope, body, was_known, utc_now(), Future())
        self._shipments.put(shipment)
        return shipment.receipt

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Run the writing thread for the length of a `with` block."""
        thread = threading.Thread(target=self._work, name="tooltrace-receiver")
        thread.start()
        try:
            yield
        finally:
            self._shipments.put(None)
            thread.join()
            self._segment = None

    def _work(self) -> None:
        """Store the queued shipments in groups, and call `tick` every second, until stopped."""
        ticked_at = time.monotonic()
        while True:
            group = []
            with suppress(queue.Empty):
                group.append(self._shipments.get(timeout=_TICK_SECONDS))
                group += [self._shipments.get() for _ in range(self._shipments.qsize())]
            self._store(
                [each for each in group if each and each.receipt.set_running_or_notify_cancel()]
            )
            if None in group:
                return
            if (elapsed := time.monotonic() - ticked_at) >= _TICK_SECONDS:
                ticked_at += elapsed
                # Time in which this server was suspended must not count as the senders' silence.
                guarded(self.tick)(min(elapsed, 2 * _TICK_SECONDS))

    def tick(self, seconds: float) -> None:
        """Advance the uptime, and journal the death of each sender that was silent too long.

        This also adjusts the pause that senders are asked for, and saves when each was last up to
        date.
        """
        self._checker = None  # The settings' file may have changed.
        with self._lock:
            self._uptime += seconds
            silences = {key: self._uptime - at for key, at in self._last_contact.items()}
            dead = [sender for sender, silence in silences.items() if silence >= SILENT_SECONDS]
            for sender in dead:
                del self._last_contact[sender]
        busy = sum(
            silence <= 2 * _TICK_SECONDS + self._pause_seconds for silence in silences.values()
        )
        self._pause_seconds = min(busy / _REQUESTS_PER_SECOND, _MAX_PAUSE_SECONDS)
        try:
            self._write(b"".join(encode_line(DiedLine(sender)) for sender in dead))
        except InputError:
            with self._lock:  # The next tick tries again.
                self._last_contact = (
                    dict.fromkeys(dead, -float(SILENT_SECONDS)) | self._last_contact
                )
        self._seen_at = {key: at for key, at in self._seen_at.items() if key in self._last_contact}
        if self._seen_at != self._saved_seen_at:
            with suppress(OSError):
                senders.save(self._folder, self._seen_at)
                self._saved_seen_at = dict(self._seen_at)

    def _store(self, group: list[_QueuedShipment]) -> None:
        """Put the shipments on disk, and give each its receipt or its error."""
        accepted: list[tuple[_QueuedShipment, Receipt]] = []
        pieces: list[bytes] = []
        for shipment in group:
            with _fail_receipts_on_error(shipment):
                lines, receipt = self._check_shipment(shipment)
                pieces.append(lines)
                accepted.append((shipment, receipt))
        with _fail_receipts_on_error(*(shipment for shipment, _ in accepted)):
            self._write(b"".join(pieces))
            for shipment, receipt in accepted:
                if shipment.envelope.is_current:
                    self._seen_at[shipment.envelope.sender] = shipment.arrived_at
                shipment.receipt.set_result(receipt)

    def _check_shipment(self, shipment: _QueuedShipment) -> tuple[bytes, Receipt]:
        """Validate a shipment, and return its journal lines and its receipt.

        The hash keys and loss counts in its envelope are saved on the way.
        """
        envelope = shipment.envelope
        with failures.as_input_errors(self._folder):
            for key in set(envelope.hash_keys) - self._keys:
                hash_keys.save_key(self._folder, key)
                self._keys = {key, *list(self._keys)[:MAX_SENDERS]}
            for count in filter(None, map(loss_counts.LossCount.parse, envelope.lost)):
                loss_counts.save_if_higher(self._folder, "unsent", count)
        self._checker = self._checker or ShipmentChecker(Sanitizer(self._folder))
        checked = self._checker.check(shipment.body, envelope.sender, envelope.clock_offset)
        lines, rejections = checked.lines, checked[1:]
        if envelope.is_retimed and lines:
            lines = encode_line(RetimedLine()) + lines
        if envelope.has_died:
            lines += encode_line(DiedLine(envelope.sender, envelope.has_gaps))
        return lines, Receipt(shipment.was_known, self._pause_seconds, *rejections)

    def _write(self, lines: bytes) -> None:
        """Append lines to the current segment and sync them. Close the segment once it is full."""
        if not lines:
            return
        # After a failed write the segment may end in a torn line, so nothing more goes into it.
        segment, self._segment = self._segment, None
        with failures.as_input_errors(self._folder):
            if segment is None or not os.fstat(segment.descriptor).st_nlink:
                segment = self._new_segment()
            if os.write(segment.descriptor, lines) != len(lines):
                raise OSError("the disk took only part of a shipment")
            os.fsync(segment.descriptor)
        segment.size += len(lines)
        if segment.size < journal_format.SEGMENT_BYTES:
            self._segment = segment
        else:
            segment.close()
            # A segment that one large write has overfilled counts several times.
            times = segment.size // journal_format.SEGMENT_BYTES
            waiting = [path for path in self._full_segments if path.exists()]
            self._full_segments = waiting + [segment.path] * times
            self._on_backlog()

    def _new_segment(self) -> SegmentFile:
        journal_format.create_store(self._folder)
        segment = SegmentFile.locked(journal_format.new_segment_path(self._folder))
        inbox.fsync_folders(segment.path.parent)
        return segment


@contextmanager
def _fail_receipts_on_error(*shipments: _QueuedShipment) -> Iterator[None]:
    """Turn an error in the block into an UnavailableError for each shipment, so it is resent."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, InputError):
            report_internal(error)
        cause = str(error) if isinstance(error, InputError) else "an internal error"
        for shipment in shipments:
            shipment.receipt.set_exception(UnavailableError(cause))
