"""Appends calls to the store's journal: one `write` a line, with no thread, queue or wait.

A call that cannot be written is counted as lost. Only if the store cannot take that count either
does a thread start, to keep trying to save it.
"""

import atexit
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import asdict, replace

from tooltrace._clock import perf_counter
from tooltrace._errors import InputError
from tooltrace._guard import guarded, ignoring, reraise_interrupt, warn_once
from tooltrace._model import journal_format, loss_counts
from tooltrace._model.catalogue import CatalogueEntry, Offer
from tooltrace._model.journal_format import (
    SEGMENT_BYTES,
    EventLine,
    StartLine,
    encode_line,
    encode_start,
)
from tooltrace._model.record import CallEvent, CallRecord, CallStart
from tooltrace._sinks.forking import register_after_fork
from tooltrace._sinks.journal_cap import enforce_cap
from tooltrace._sinks.loss_counter import LossCounter
from tooltrace._sinks.offers import SentDefinitions
from tooltrace._sinks.sink import Sink

CAP_BYTES = 512 * 2**20
_CHECK_EVERY_SECONDS = 0.01
_REOPEN_AFTER_SECONDS = 0.25
_OPEN_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


class SegmentFile:
    """Holds one file of the journal open for appending.

    The file closes with this object's last reference, so no thread can find its descriptor closed
    and reused.
    """

    descriptor = -1

    def __init__(self, path: Path, *, may_exist: bool = False) -> None:
        self.path = path
        self.size = 0
        self.descriptor = os.open(path, _OPEN_FLAGS | (0 if may_exist else os.O_EXCL), 0o600)
        self._opened = os.fstat(self.descriptor)
        _open_segments.add(self)

    @classmethod
    def locked(cls, path: Path) -> "SegmentFile":
        """Create a new file, and take the lock that tells readers that its writer is alive."""
        segment = cls(path)
        if not journal_format.try_lock(segment.descriptor, shared=False):
            raise OSError("a new segment could not be locked")
        return segment

    def close(self) -> None:
        if self.status() is not None:
            os.close(self.descriptor)
        self.descriptor = -1

    def status(self) -> os.stat_result | None:
        """Return the file's `stat`, or None if the descriptor no longer refers to the file.

        A host may close every descriptor, as daemons do, and then reuse the number.
        """
        with ignoring(OSError):
            status = os.fstat(self.descriptor)
            # Once a closed segment is loaded and deleted, a new file may get its inode too.
            if os.path.samestat(status, self._opened) and (
                status.st_size == self.size or not status.st_nlink or self._is_at_its_path(status)
            ):
                return status
        self.descriptor = -1
        return None

    def _is_at_its_path(self, status: os.stat_result) -> bool:
        return os.path.samestat(status, self.path.stat())

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.close()


class Journal(Sink):
    """Writes each call's start, events and end to this process's current segment."""

    label = "journal"
    # Each warning is formatted with the folder.
    disk_warning = "calls are not being stored in {}"
    cap_warning = (
        "nothing has read the journal in {}, so its oldest calls are being deleted: "
        "run `tooltrace report` now and then, or set TOOLTRACE_STORE=off"
    )

    def __init__(self, folder: Path, count_dropped: Callable[[int], None]) -> None:
        self.folder = folder
        self.count_dropped = count_dropped
        self._hash_key: str | None = None
        self._has_lost = False
        self._definitions = SentDefinitions()
        self._reset()
        _journals.add(self)

    def _reset(self) -> None:
        """Forget all segments and counts, as a new journal or a forked child must."""
        self._segment: SegmentFile | None = None
        # The segment with each running call's latest start. It stays locked until the call's end.
        self._started_in: dict[str, SegmentFile | None] = {}
        self._check_at = 0.0
        self._reopen_at = 0.0
        self._ends_since_check = 0
        # Lost calls that are neither in a journal line nor in `_losses` yet.
        self._unreported_losses = 0
        # The next segment must say that ends are missing, or readers might take them for deaths.
        self._has_gap = False
        self._losses = LossCounter()
        self._saving_losses = threading.Lock()
        self._retrying = threading.Lock()

    def hash_key(self) -> str:
        """Return the store's hash key. If the store cannot be made yet, it gets this key later."""
        if self._hash_key is None:
            self._hash_key = os.urandom(32).hex()
            with ignoring(OSError, InputError):  # The first write reports it.
                manifest = journal_format.create_store(self.folder, self._hash_key)
                self._hash_key = manifest.hash_key or self._hash_key
        return self._hash_key

    def on_start(self, start: CallStart, tool_exists: bool, is_sampled: bool) -> None:
        self._started_in[start.id] = self._append(encode_start(start))

    def on_attributes(self, start: CallStart) -> None:
        """Write the call's start again, with its attributes as they are now."""
        # Readers now expect the lock on the segment that has this later start.
        if segment := self._append(encode_start(replace(start, events=()))):
            self._started_in[start.id] = segment

    def on_event(self, start: CallStart, event: CallEvent) -> None:
        self._append(encode_line(EventLine(start.id, event)))

    def on_await_retry(self, record: CallRecord) -> None:
        """Write a start that has the attempt's outcome, which stands if the process dies."""
        self._append(encode_line(StartLine(**asdict(record))))

    def on_end(self, record: CallRecord) -> None:
        """Write the call's end, or count the call as lost if that fails."""
        started_in = self._started_in.pop(record.id, None)
        if self._append(journal_format.encode_end(record)) is not None:
            self._ends_since_check += 1
            return
        if started_in is not None:
            # An empty file fits on a full disk, and stops readers from inventing a death.
            with ignoring(OSError):
                journal_format.lossy_marker(started_in.path).touch(mode=0o600)
        self.count_lost(1)

    def on_offer(self, offer: Offer) -> None:
        self._definitions.send(offer, self._append_entries)

    def _append_entries(self, entries: list[CatalogueEntry]) -> Path | None:
        """Write catalogue lines, and return the path of the segment that took them, if any did."""
        segment = self._append(b"".join(map(encode_line, entries)))
        return segment.path if segment else None

    def count_lost(self, count: int) -> None:
        """Count calls as lost, and save the count now, or else as soon as the disk allows."""
        self._add_losses(count)
        if not self._retrying.locked() and not self._save_losses():
            self._start_retrying()

    def _append(self, line: bytes) -> SegmentFile | None:
        """Write a line, and return the segment that took it, or None if none did."""
        segment, now = self._segment, perf_counter()
        try:
            # An unexpected offset is a cheap sign that the host has reused the descriptor.
            if segment and (
                now >= self._check_at
                or os.lseek(segment.descriptor, 0, os.SEEK_CUR) != segment.size
            ):
                segment = self._verify_segment(segment, now)
            if (
                segment
                and segment.size < SEGMENT_BYTES
                and os.write(segment.descriptor, line) == len(line)
            ):
                segment.size += len(line)
                return segment
        except OSError as fault:
            reraise_interrupt(fault)
        # The segment is full, closed, or may end in a torn line, so nothing more goes into it.
        self._segment = None
        return self._append_to_new_segment(line)

    def _verify_segment(self, segment: SegmentFile, now: float) -> SegmentFile | None:
        """Return the segment if it is still open and on disk, and otherwise None.

        If it was deleted, the calls that ended since the previous check are counted as lost.
        """
        self._check_at = now + _CHECK_EVERY_SECONDS
        unconfirmed, self._ends_since_check = self._ends_since_check, 0
        if (status := segment.status()) is None:
            return None  # What was written before it was closed is safe.
        if status.st_nlink:
            segment.size = status.st_size
            return segment
        warn_once("journal deleted", f"the journal in {self.folder} was deleted; starting anew")
        self._add_losses(unconfirmed)
        return None

    def _append_to_new_segment(self, line: bytes) -> SegmentFile | None:
        """Open a new segment, and write `line` after a notice of any unreported losses.

        After a failure this returns None, and makes no new try for `_REOPEN_AFTER_SECONDS`.
        """
        if perf_counter() < self._reopen_at:
            return None
        path, lost = self._new_segment_path(), 0
        try:
            journal_format.create_store(self.folder, self._hash_key)
            for loss in enforce_cap(self.folder, CAP_BYTES - SEGMENT_BYTES, SEGMENT_BYTES):
                self._unreported_losses += loss.reported
                self._add_losses(loss.calls)
                if loss.calls:
                    warn_once("journal cap", self.cap_warning.format(self.folder))
            segment = self._open_segment(path)
            # The count is taken in one step, or two threads might both report it.
            lost, self._unreported_losses = self._unreported_losses, 0
            notice = encode_line(journal_format.DroppedLine(lost)) if lost or self._has_gap else b""
            segment.size = os.write(segment.descriptor, notice + line)
            if segment.size != len(notice + line):
                raise OSError("the disk took only part of a line")
        except (OSError, InputError) as error:
            self._unreported_losses += lost
            reraise_interrupt(error)
            warn_once("journal", f"{self.disk_warning.format(self.folder)}: {error}")
            self._reopen_at = perf_counter() + _REOPEN_AFTER_SECONDS
            with ignoring(OSError):
                path.unlink()
            return None
        self._segment, self._has_gap = segment, False
        return segment

    def _new_segment_path(self) -> Path:
        return journal_format.new_segment_path(self.folder)

    def _open_segment(self, path: Path) -> SegmentFile:
        return SegmentFile.locked(path)

    def _add_losses(self, count: int) -> None:
        """Count lost calls in memory and in the metrics, and arrange to save the count at exit."""
        if count:
            self._unreported_losses += count
            self._has_gap = True
            self.count_dropped(count)
            if not self._has_lost:
                self._has_lost = True
                atexit.register(guarded(self._save_losses), wait_seconds=_REOPEN_AFTER_SECONDS)

    def _save_losses(self, wait_seconds: float = 0) -> bool:
        """Save the count of lost calls in an empty file's name, and say whether that worked."""
        if not self._saving_losses.acquire(timeout=wait_seconds):
            return False
        try:
            lost, self._unreported_losses = self._unreported_losses, 0
            self._losses.total += lost
            if count := self._losses.report():
                loss_counts.save(self.folder, "lost", count, self._losses.confirmed)
                self._losses.confirmed = count.total
        except (OSError, InputError) as error:
            reraise_interrupt(error)
            return False
        finally:
            self._saving_losses.release()
        return True

    def _start_retrying(self) -> None:
        """Keep saving the count in the background, since the program may make no further call."""
        if not self._retrying.acquire(blocking=False):
            return
        try:
            name = "tooltrace-losses"
            threading.Thread(target=guarded(self._retry), name=name, daemon=True).start()
        except RuntimeError as fault:  # The process is exiting, or has run out of threads.
            self._retrying.release()
            reraise_interrupt(fault)

    def _retry(self) -> None:
        """Try to save the count of lost calls at intervals, until the disk takes it."""
        while not self._save_losses():
            time.sleep(_REOPEN_AFTER_SECONDS)
        self._retrying.release()
        if self._unreported_losses:  # A call was lost since, and left its count to this thread.
            self._start_retrying()


_open_segments: weakref.WeakSet[SegmentFile] = weakref.WeakSet()
_journals: weakref.WeakSet[Journal] = weakref.WeakSet()


def _reset_after_fork() -> None:
    """Close the segments in a forked child, whose locks on them would hide its parent's death."""
    for segment in list(_open_segments):
        segment.close()
    for journal in list(_journals):
        journal._reset()


register_after_fork(_reset_after_fork)
