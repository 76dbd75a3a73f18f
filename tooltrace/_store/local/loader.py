"""Loads the journal's new lines into the database, each exactly once.

A batch's calls and the offsets that follow them commit together, and a segment is deleted only
after that. So a reader may be killed at any point.
"""

import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import BinaryIO

from duckdb import DuckDBPyConnection

from tooltrace._model import journal_format, loaded_offsets
from tooltrace._model.catalogue import CatalogueEntry
from tooltrace._model.journal_format import (
    SEGMENT_BYTES,
    ClosedLine,
    DiedLine,
    DroppedLine,
    EventLine,
    RetimedLine,
    ShippedLine,
    StartLine,
)
from tooltrace._model.record import PROCESS_DIED, CallRecord
from tooltrace._store.interface import OnProgress
from tooltrace._store.local import blanking, lines, open_calls, schema
from tooltrace._store.local.batch import InsertBatch
from tooltrace._store.local.database import FOLDER
from tooltrace._store.local.lines import EndLine
from tooltrace._store.local.open_calls import OpenCall
from tooltrace._store.local.tombstones import Tombstones

MAX_LINE_BYTES = 2**20
_LONG_LOAD_BYTES = 32 * 2**20
_ID = re.compile(rb'"id":"(\w+)')
_CAP_WAIT_SECONDS = 2
_START_SLACK = timedelta(hours=1)
_NOTICES = (ClosedLine, DiedLine, RetimedLine)


def load(database: DuckDBPyConnection, folder: Path, on_progress: OnProgress | None) -> None:
    """Load the journal's new lines, and delete the segments that are finished and loaded."""
    # DuckDB stores one batch in the background while this thread checks the next.
    with (
        loaded_offsets.open_and_lock(folder, wait_seconds=_CAP_WAIT_SECONDS) as published,
        ThreadPoolExecutor(1, "tooltrace-load") as background,
    ):
        loader = _Loader(database, folder, background)
        loader.reload(published.by_segment)
        loader.load(on_progress)
        published.save(loader.offsets)


class _Loader:
    """Does one pass over the journal. It tracks each segment's offset, and the calls still open.

    An open call is in doubt if the line with its end may have been lost. When its process is gone,
    a call in doubt counts as lost, and any other is stored as `process_died`.
    """

    def __init__(
        self, database: DuckDBPyConnection, folder: Path, background: ThreadPoolExecutor
    ) -> None:
        self._database = database
        self._folder = folder
        self._background = background
        self._committing: Future[None] | None = None
        self.offsets: dict[str, int] = dict(database.execute("FROM segments").fetchall())
        self._open = open_calls.read(database)
        self._forgotten = {key for key, call in self._open.items() if call.is_forgotten}
        self._tombstones = Tombstones(folder)
        self._sizes: dict[str, int] = {}
        self._incomplete: set[str] = set()
        self._trusts_start_times = True
        # The open calls whose start this load has read.
        self._started: set[str] = set()
        self._batches = (InsertBatch(folder / FOLDER, number) for number in count())
        self._batch = next(self._batches)
        self._losses: Counter[str] = Counter()
        self._saved = (schema.as_json(self.offsets), schema.as_json(self._open))

    def reload(self, loaded_before: dict[str, int]) -> None:
        """Load again the lines that a database since replaced had loaded, up to these offsets.

        They go into batches of their own, so that running totals do not count them as new.
        """
        for name, end in loaded_before.items():
            if end <= self.offsets.get(name, 0):
                continue
            segment = self._folder / journal_format.JOURNAL_FOLDER / name
            self._sizes[name] = min(end, _size(segment))
            with suppress(FileNotFoundError), segment.open("rb") as file:
                for _ in self._read_segment(file, name, is_finished=False):
                    if not self._batch.remaining_capacity():
                        self._start_commit(is_reload=True)
        self._start_commit(is_reload=True)

    def load(self, on_progress: OnProgress | None) -> None:
        """Read every segment, close the calls that will never end, and commit."""
        # Segments are listed again after this check. A finished segment's calls may end in a later
        # segment, and the second listing is sure to include that.
        known = journal_format.list_segments(self._folder)
        finished = set(filter(_is_finished, known))
        segments = journal_format.list_segments(self._folder)
        self._sizes = {segment.name: _size(segment) for segment in segments}
        total = sum(max(0, size - self.offsets.get(name, 0)) for name, size in self._sizes.items())
        report = on_progress if on_progress and total > _LONG_LOAD_BYTES else lambda *_: None
        vanished = {*self.offsets, *(segment.name for segment in known)} - self._sizes.keys()
        done = 0
        for segment in segments:
            try:
                file = segment.open("rb")
            except FileNotFoundError:
                vanished.add(segment.name)
                continue
            with file:
                for length in self._read_segment(
                    file, segment.name, is_finished=segment in finished
                ):
                    report(min(done, total - 1), total)
                    done += length
                    if not self._batch.remaining_capacity():
                        self._start_commit()
        self._wait_for_commit()
        self._drop_deleted_segments(vanished)
        if done:
            self._close_calls_already_ended()
        self._close_abandoned_calls(finished)
        self._start_commit()
        self._wait_for_commit()
        self._delete_segments(finished)
        self._start_commit()
        self._wait_for_commit()
        report(total, total)

    def _read_segment(self, file: BinaryIO, name: str, *, is_finished: bool) -> Iterator[int]:
        """Load a segment's new lines, yielding the length in bytes of each block."""
        offset, size = file.seek(self.offsets.get(name, 0)), self._sizes[name]
        # Stopping at the size seen earlier keeps a busy writer from prolonging the load for ever.
        while offset < size and (block := file.read(min(MAX_LINE_BYTES, size - offset))):
            *complete, rest = block.split(b"\n", self._batch.remaining_capacity())
            if complete:
                self._load_lines(complete, name)
                length = len(block) - len(rest)
            elif len(block) == MAX_LINE_BYTES:
                while (part := file.readline(MAX_LINE_BYTES)) and not part.endswith(b"\n"):
                    pass
                self._count_bad_line(block, name)
                length = file.tell() - offset
            elif is_finished:
                self._load_lines([rest], name, is_tail=True)
                length = len(rest)
            else:
                return  # Its writer is in the middle of this line.
            if self._forgotten:
                segment = self._folder / journal_format.JOURNAL_FOLDER / name
                erased = self._forgotten | self._batch.catalogue.ids_only_of_erased_turns()
                blanking.blank_lines(segment, offset, offset + length, erased.__contains__)
            offset = self.offsets[name] = file.seek(offset + length)
            yield length

    def _load_lines(self, block: list[bytes], segment: str, *, is_tail: bool = False) -> None:
        """Add the finished calls in these lines to the batch, and update the open calls.

        `is_tail` says that the line is a finished segment's last, and has no line break.
        """
        still_open, forgotten, parse = self._open, self._forgotten, lines.parse
        tombstones = self._tombstones or None
        ended: list[CallRecord] = []
        for line in block:
            try:
                entry = parse(line)
            except lines.BAD_LINE:
                # A torn last line hides no finished call, since its write never returned.
                if line.strip() and is_tail:
                    self._losses["bad_lines"] += 1
                elif line.strip():
                    self._count_bad_line(line, segment)
                continue
            origin = segment
            if type(entry) is ShippedLine:
                origin, entry = entry.sender, entry.start
            elif isinstance(entry, _NOTICES):
                self._apply_notice(entry)
                continue
            is_shipped = origin is not segment
            # An erased call that is still running may start others, and a copy may be restored.
            if (
                tombstones is not None
                and isinstance(entry, CallRecord)
                and tombstones.blocks(entry)
            ):
                forgotten.add(entry.id)
            if forgotten and not isinstance(entry, DroppedLine) and entry.id in forgotten:
                if type(entry) is EndLine:
                    still_open.pop(entry.id, None)
                elif type(entry) is StartLine and entry.outcome is None:
                    still_open[entry.id] = OpenCall(
                        origin, is_forgotten=True, is_shipped=is_shipped
                    )
            elif type(entry) is EndLine:
                if still_open.pop(entry.id, None):
                    self._started.discard(entry.id)
                ended.append(entry)
            elif type(entry) is StartLine:
                if (call := still_open.get(entry.id)) is None:
                    call = still_open[entry.id] = OpenCall(origin, is_shipped=is_shipped)
                if entry.outcome is not None:
                    call.set_attempt(entry)
                else:
                    call.segment, call.started = origin, entry
                    call.is_shipped, call.is_orphaned = is_shipped, False
                    self._started.add(entry.id)
            elif type(entry) is EventLine:
                still_open.setdefault(entry.id, OpenCall(segment)).add_event(entry.event)
            elif type(entry) is DroppedLine:
                self._losses["reported"] += entry.count
                self._mark_older_calls_in_doubt(before=segment)
            elif isinstance(entry, CatalogueEntry) and not self._batch.catalogue.add(
                entry, tombstones
            ):
                forgotten.add(entry.id)
        self._batch.extend(ended)

    def _apply_notice(self, notice: ClosedLine | DiedLine | RetimedLine) -> None:
        """Apply a notice from `serve`: a call was closed, or a sender died or was retimed."""
        if isinstance(notice, ClosedLine):
            self._open.pop(notice.id, None)
        elif isinstance(notice, RetimedLine):
            self._trusts_start_times = False
        else:
            for call in self._open.values():
                if call.segment == notice.sender:
                    call.is_orphaned = True
                    call.in_doubt |= notice.has_gaps

    def _count_bad_line(self, line: bytes, segment: str) -> None:
        """Count a bad line, and mark as in doubt the open calls whose end it may have been."""
        self._losses["bad_lines"] += 1
        for call in reversed(self._open.values()):
            if call.segment == segment:
                if call.in_doubt:
                    # An earlier bad line has marked all the calls before this one.
                    break
                call.in_doubt = True
        named = _ID.search(line)
        if named and (call_id := named[1].decode()) in self._open:
            self._open[call_id].in_doubt = True
        self._mark_older_calls_in_doubt(before=segment)

    def _mark_older_calls_in_doubt(self, *, before: str) -> None:
        """Mark as in doubt the open calls of full segments older than `before`, which lost lines.

        A writer moves on to a new segment when its own is full, so their ends may have been there.
        """
        if before in self._incomplete:
            return
        self._incomplete.add(before)
        for call in self._open.values():
            if call.segment < before and self._sizes.get(call.segment, 0) >= SEGMENT_BYTES:
                call.in_doubt = True

    def _drop_deleted_segments(self, vanished: set[str]) -> None:
        """Drop the offsets and open calls of segments that were deleted before they were loaded."""
        for name in vanished:
            self._mark_older_calls_in_doubt(before=name)
            self.offsets.pop(name, None)
        self._open = {key: call for key, call in self._open.items() if call.segment not in vanished}

    def _close_calls_already_ended(self) -> None:
        """Close the open calls whose end was loaded before their start."""
        closed = self._open.keys() & self._batch.ids
        new = {key: call for key in self._started if (call := self._open.get(key))}
        if starts := [call.started.started_at for call in new.values() if call.started]:
            # A shipped start has exactly its end's time. A busy server's last hour is a long scan.
            is_exact = self._trusts_start_times and all(call.is_shipped for call in new.values())
            slack = timedelta() if is_exact else _START_SLACK
            period = (min(starts) - slack, max(starts) + slack)
            stored = schema.stored_ids(self._database, new, period)
            closed |= stored - self._delete_presumed_deaths(stored - closed)
        for call_id in closed:
            del self._open[call_id]

    def _delete_presumed_deaths(self, ids: set[str]) -> set[str]:
        """Delete the presumed deaths of shipped calls that turn out to be running. Return those."""
        calls = ((key, self._open[key]) for key in ids)
        if not (alive := [key for key, call in calls if call.is_shipped and not call.is_orphaned]):
            return set()
        deleted = self._database.execute(
            f"DELETE FROM calls WHERE outcome_rule = $rule AND id IN {schema.ID_LIST} RETURNING id",
            {"rule": PROCESS_DIED, "ids": schema.as_json(alive)},
        )
        return {call_id for (call_id,) in deleted.fetchall()}

    def _close_abandoned_calls(self, finished: set[Path]) -> None:
        """Close the calls whose writer is gone: store each as dead, or count it as lost."""
        segments = {segment.name: segment for segment in finished}
        left = {
            key: call
            for key, call in self._open.items()
            if call.is_orphaned or call.segment in segments
        }
        stored = schema.stored_ids(self._database, left) if left else set()
        ended = []
        for call_id, call in left.items():
            del self._open[call_id]
            if call.started is None or call_id in stored:
                continue
            if call.in_doubt or (not call.is_orphaned and _is_lossy(segments[call.segment])):
                self._losses["unexplained"] += 1
            else:
                ended.append(call.as_ended())
        self._batch.extend(ended)

    def _start_commit(self, *, is_reload: bool = False) -> None:
        """Commit the batch and the offsets in the background, and begin a new batch."""
        state = (schema.as_json(self.offsets), schema.as_json(self._open))
        if state != self._saved:
            self._wait_for_commit()
            self._tombstones.save()
            self._batch.is_reload = is_reload
            self._committing = self._background.submit(
                _commit, self._database, self._batch, self._trusts_start_times, self._losses, *state
            )
            self._saved, self._batch, self._losses = state, next(self._batches), Counter()

    def _wait_for_commit(self) -> None:
        if self._committing is not None:
            self._committing.result()

    def _delete_segments(self, finished: set[Path]) -> None:
        for segment in finished:
            # If deleting fails the offset stays, so the next load only tries to delete it again.
            with suppress(OSError):
                segment.unlink(missing_ok=True)
                self.offsets.pop(segment.name, None)
                journal_format.lossy_marker(segment).unlink(missing_ok=True)


def _commit(
    database: DuckDBPyConnection,
    batch: InsertBatch,
    trust_start_times: bool,
    losses: Counter[str],
    offsets: str,
    still_open: str,
) -> None:
    """Store a batch with the offsets, open calls and losses that go with it, in one transaction."""
    database.begin()
    # The same call may have come in as a span, or in a journal restored from a copy.
    batch.insert(database, trust_start_times=trust_start_times)
    schema.replace_rows(database, "segments", offsets)
    schema.replace_rows(database, "open_calls", still_open)
    if losses:
        counts = [losses[kind] for kind in ("reported", "unexplained", "bad_lines")]
        database.execute("INSERT INTO losses VALUES (?, ?, ?, ?)", [schema.now(), *counts])
    database.commit()


def _is_finished(segment: Path) -> bool:
    try:
        return journal_format.is_finished(segment)
    except FileNotFoundError:
        return False


def _is_lossy(segment: Path) -> bool:
    """Say whether the segment's writer failed to write a line, or the segment is gone."""
    # The cap deletes a segment before its marker, so look in the other order.
    return journal_format.lossy_marker(segment).exists() or not segment.exists()


def _size(segment: Path) -> int:
    try:
        return segment.stat().st_size
    except FileNotFoundError:
        return 0
