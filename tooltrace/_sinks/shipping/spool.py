"""Keeps the journal of a program whose store is a server, until its lines are shipped.

    <spool>/<hash of the URL>/journal/<time>-<random>-<pid>.v2.jsonl   the segments
    <spool>/<hash of the URL>/journal/<random>.alive                   locked while a writer lives

All segments of one process have the same random part. Lines that the disk does not take wait in
memory, so a line is lost only if both are full.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from hashlib import blake2b
from pathlib import Path

from tooltrace import _config
from tooltrace._clock import perf_counter
from tooltrace._errors import InputError
from tooltrace._guard import ignoring
from tooltrace._model import hash_keys, journal_format
from tooltrace._model.loss_counts import LossCount
from tooltrace._model.record import CallRecord, CallStart
from tooltrace._sinks.journal import Journal, SegmentFile

ALIVE_SUFFIX = ".alive"
# The size of a shipment, which stays below the 1 MiB that nginx takes by default.
BLOCK_BYTES = 512 * 2**10
MEMORY_BYTES = 32 * 2**20
_SEGMENT_SECONDS = 60


def folder_for(server: _config.Server) -> Path:
    """Return the folder of a server's spool. Each server has its own, so none gets another's."""
    import platformdirs

    given = os.environ.get(_config.SPOOL_VARIABLE, "").strip()
    default = platformdirs.user_state_path("agent-tooltrace", appauthor=False) / "spool"
    root = Path(os.path.expanduser(given)).absolute() if given else default  # noqa: PTH111
    return root / blake2b(server.url.encode(), digest_size=8).hexdigest()


def writer_of(segment_name: str) -> str:
    """Return the random part of a segment's name, which stands for the process that wrote it."""
    return segment_name.partition("-")[2].partition("-")[0]


def sender_of(segment_name: str) -> str:
    """Return the name by which the server knows the process that wrote a segment."""
    return f"0-{segment_name.removesuffix(journal_format.SEGMENT_SUFFIX).partition('-')[2]}"


def read_blocks(segment: Path, offset: int = 0) -> Iterator[bytes]:
    """Yield a segment's whole lines from `offset` to its present size, a shipment at a time."""
    with segment.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while file.seek(offset) < size:
            block = file.read(BLOCK_BYTES)
            if not (length := block.rfind(b"\n") + 1):
                block += file.readline()
                if not block.endswith(b"\n"):
                    return
                length = len(block)
            offset += length
            yield block[:length]


class Spool(Journal):
    """Writes a journal for a shipper to read, and falls back to memory if the disk fails."""

    cap_warning = "the server has not taken the calls in {}, so the oldest are being deleted"
    disk_warning = "calls wait for the server in memory, since {} cannot be written"

    def __init__(self, folder: Path, wake: Callable[[], None]) -> None:
        self._wake = wake
        # The key that `hash_key` returned, if it was asked for one.
        self.key: str | None = None
        super().__init__(folder, lambda count: None)

    def _reset(self) -> None:
        """Start as a new writer with nothing in memory, as a new spool or a forked child must."""
        super()._reset()
        self.writer = os.urandom(6).hex()
        self.sender = f"0-{self.writer}-{os.getpid()}"
        # The lines that the server has of each running call: its start, and the latest few.
        self.announced: dict[str, list[bytes]] = {}
        self.memory: deque[bytes] = deque()
        # Callers add to the first total and the shipper to the second, so they need no lock.
        self._bytes_in = self._bytes_out = 0
        self._alive: SegmentFile | None = None
        self._rotate_at = 0.0

    @property
    def running(self) -> dict[str, SegmentFile | None]:
        """The ids of the calls that have started and not ended."""
        return self._started_in

    @property
    def is_used(self) -> bool:
        """Whether this process has written any line that may not have been shipped."""
        return bool(self._alive or self.memory)

    def hash_key(self) -> str:
        """Return a key derived from the token, or without a token the spool's own, and save it."""
        token = os.environ.get(_config.SERVE_TOKEN_VARIABLE, "").strip()
        derived = blake2b(os.fsencode(token), digest_size=32, person=b"hash key").hexdigest()
        self.key = derived if token else super().hash_key()
        with ignoring(OSError, InputError):
            journal_format.create_store(self.folder)
            hash_keys.save_key(self.folder, self.key)
        return self.key

    def on_start(self, start: CallStart, tool_exists: bool, is_sampled: bool) -> None:
        # The shipper skips the start of a call that is not running, and may read it at once.
        self._started_in[start.id] = None
        self._started_in[start.id] = self._append(journal_format.encode_start(start))

    def on_end(self, record: CallRecord) -> None:
        Journal.on_end(self, record)
        if record.id in self.announced:
            self._wake()  # If the process were killed now, the server would take it for a death.

    def rotate_segment(self, *, only_if_old: bool) -> None:
        """Have later lines go to a new segment, so that this one can be deleted."""
        if not only_if_old or perf_counter() >= self._rotate_at:
            self._segment = None

    def remove_from_memory(self, lines: int) -> None:
        """Remove the oldest `lines` lines from memory, once they have been shipped."""
        self._bytes_out += sum(len(self.memory.popleft()) for _ in range(lines))

    def unsaved_losses(self) -> LossCount | None:
        """Return the total of lost calls, if the disk has not taken it."""
        with self._saving_losses:
            return self._losses.report()

    def confirm_losses(self, count: LossCount) -> None:
        """Note that the server has `count`, unless the total has changed since."""
        with self._saving_losses:
            if self._losses.report() == count:
                self._losses.confirmed = count.total

    def release(self) -> None:
        """Unlock the spool so that another process can ship the rest, unless a call is running."""
        if (alive := self._alive) and not self._started_in:
            self._alive = self._segment = None
            alive.close()
            with ignoring(OSError):
                alive.path.unlink()

    def _new_segment_path(self) -> Path:
        return journal_format.new_segment_path(self.folder, self.writer)

    def _open_segment(self, path: Path) -> SegmentFile:
        """Open a segment, and first create the lock file that shows that this process is alive."""
        status = self._alive.status() if self._alive else None
        if status is None or not status.st_nlink:
            alive = path.with_name(self.writer + ALIVE_SUFFIX)
            if self._alive:
                alive.unlink(missing_ok=True)
            with ignoring(FileExistsError):  # Another thread has just made it.
                self._alive = super()._open_segment(alive)
        self._rotate_at = perf_counter() + _SEGMENT_SECONDS
        return super()._open_segment(path)

    def _append_to_new_segment(self, line: bytes) -> SegmentFile | None:
        """Write the line to a new segment, or else keep it in memory, and wake the shipper."""
        segment = super()._append_to_new_segment(line)
        if segment is None and self._bytes_in - self._bytes_out < MEMORY_BYTES:
            self._bytes_in += len(line)
            was_empty = not self.memory
            self.memory.extend(line.splitlines(keepends=True))
            self._mark_gap(line)
            if was_empty:
                self._wake()
            return _IN_MEMORY
        if segment is not None:
            self._wake()
        return segment

    def _mark_gap(self, line: bytes) -> None:
        """Mark the spool as lacking an end, so that the call is not later taken for a death."""
        if self._alive is not None and line.startswith(journal_format.END_PREFIX):
            with ignoring(OSError):
                journal_format.lossy_marker(self._alive.path).touch(mode=0o600)

    def _start_retrying(self) -> None:
        """Do nothing, since the shipper sends a count that the disk did not take."""


class _MemorySegment(SegmentFile):
    """Stands for the segment of a line that waits in memory."""

    def __init__(self) -> None:
        self.path = Path(os.devnull, "memory")

    def close(self) -> None:
        pass


_IN_MEMORY = _MemorySegment()
