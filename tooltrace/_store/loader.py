"""Loads the journal's new lines into the database, each exactly once.

A batch's calls and the offsets that follow them commit together, and a segment is deleted only
after that. So a reader may be killed at any point.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from duckdb import DuckDBPyConnection

from tooltrace import _journal_format as journal_format
from tooltrace._journal_format import Dropped, Happened, Started
from tooltrace._record import CallRecord
from tooltrace._store import lines, open_calls, schema
from tooltrace._store.interface import OnProgress
from tooltrace._store.lines import Ended
from tooltrace._store.open_calls import OpenCall

BATCH_BYTES = 16 * 2**20
MAX_LINE_BYTES = 2**20
# A writer leaves a segment at this size, so the calls open in it may end in a later one.
FULL_SEGMENT_BYTES = 8 * 2**20
_LONG_LOAD_BYTES = 32 * 2**20
_START_SLACK = timedelta(hours=1)


class Loader:
    def __init__(self, database: DuckDBPyConnection, folder: Path) -> None:
        self._database = database
        self._folder = folder
        self._offsets: dict[str, int] = dict(database.execute("FROM segments").fetchall())
        self._open = open_calls.read(database)
        self._sizes: dict[str, int] = {}
        self._ended: dict[str, CallRecord] = {}
        self._losses: Counter[str] = Counter()
        self._saved = (dict(self._offsets), set(self._open))

    def load(self, on_progress: OnProgress | None) -> None:
        # The order matters: every end that these segments wait for is written by now.
        finished = set(filter(_is_finished, journal_format.list_segments(self._folder)))
        segments = journal_format.list_segments(self._folder)
        self._sizes = {segment.name: _size(segment) for segment in segments}
        total = sum(max(0, size - self._offsets.get(name, 0)) for name, size in self._sizes.items())
        report = on_progress if on_progress and total > _LONG_LOAD_BYTES else lambda *_: None
        vanished = self._offsets.keys() - self._sizes.keys()
        done = committed = 0
        report(0, total)
        for segment in segments:
            try:
                for length in self._read(segment, is_finished=segment in finished):
                    done += length
                    if done - committed >= BATCH_BYTES:
                        self._commit()
                        committed = done
                        report(min(done, total), total)
            except FileNotFoundError:
                vanished.add(segment.name)
        for name in vanished:
            self._doubt_calls_that_outlived_their_segment(before=name)
            self._offsets.pop(name, None)
        finished = {s for s in finished if s.name in self._sizes and s.name not in vanished}
        self._settle(finished, vanished)
        self._commit()
        self._delete(finished)
        report(total, total)

    def _read(self, segment: Path, *, is_finished: bool) -> Iterator[int]:
        """Take in the segment's new lines, yielding the number of bytes now and then."""
        name = segment.name
        offset, size = self._offsets.get(name, 0), self._sizes[name]
        if offset == size:
            return
        with segment.open("rb") as file:
            file.seek(offset)
            # Stopping at the size seen earlier keeps a busy writer from holding us for ever.
            while offset < size and (block := file.read(min(MAX_LINE_BYTES, size - offset))):
                *complete, rest = block.split(b"\n")
                if complete:
                    self._take(complete, name)
                    length = len(block) - len(rest)
                elif len(block) == MAX_LINE_BYTES:
                    while (part := file.readline(MAX_LINE_BYTES)) and not part.endswith(b"\n"):
                        pass
                    self._skip(block, name)
                    length = file.tell() - offset
                elif is_finished:
                    self._take([rest], name, is_tail=True)
                    length = len(rest)
                else:
                    return  # Its writer is in the middle of this line.
                offset = self._offsets[name] = file.seek(offset + length)
                yield length

    def _take(self, batch: list[bytes], segment: str, *, is_tail: bool = False) -> None:
        still_open, ended, parse = self._open, self._ended, lines.parse
        for line in batch:
            try:
                entry = parse(line)
            except lines.BAD_LINE:
                if is_tail:  # Torn by its writer's death or full disk, so it hides no end.
                    self._losses["bad_lines"] += 1
                elif line.strip():
                    self._skip(line, segment)
                continue
            if type(entry) is Ended:
                still_open.pop(entry.id, None)
                ended.setdefault(entry.id, entry)
            elif type(entry) is Started:
                if (call := still_open.get(entry.id)) is None:
                    still_open[entry.id] = OpenCall(segment, entry)
                else:
                    call.segment, call.started = segment, entry
            elif type(entry) is Happened:
                still_open.setdefault(entry.id, OpenCall(segment)).note(entry.event)
            elif type(entry) is Dropped:
                self._losses["reported"] += entry.count
                self._doubt_calls_that_outlived_their_segment(before=segment)

    def _skip(self, line: bytes, segment: str) -> None:
        """Count a bad line, which may have been the end of a call that is open."""
        self._losses["bad_lines"] += 1
        for call_id, call in self._open.items():
            call.in_doubt |= call.segment == segment or call_id.encode() in line
        self._doubt_calls_that_outlived_their_segment(before=segment)

    def _doubt_calls_that_outlived_their_segment(self, *, before: str) -> None:
        for call in self._open.values():
            if call.segment < before and self._sizes.get(call.segment, 0) >= FULL_SEGMENT_BYTES:
                call.in_doubt = True

    def _settle(self, finished: set[Path], vanished: set[str]) -> None:
        """Close the open calls that have ended already, or never will."""
        self._close_those_that_ended_first()
        segments = {segment.name: segment for segment in finished}
        left = {key: call for key, call in self._open.items() if call.segment in segments}
        stored = schema.stored_ids(self._database, left) if left else set()
        for call_id, call in left.items():
            if call.started is None or call_id in stored:
                continue
            segment = segments[call.segment]
            # The cap deletes a segment before its marker, so look in the other order.
            if call.in_doubt or journal_format.lossy_marker(segment).exists() or _gone(segment):
                self._losses["unexplained"] += 1
            else:
                self._ended[call_id] = call.as_died()
        self._open = {
            key: call
            for key, call in self._open.items()
            if key not in left and call.segment in self._sizes and call.segment not in vanished
        }

    def _close_those_that_ended_first(self) -> None:
        closed = self._open.keys() & self._ended.keys()
        # Offsets move whenever a start is read, so an idle journal costs no look-up.
        starts = [call.started.started_at for call in self._open.values() if call.started]
        if starts:
            window = (min(starts) - _START_SLACK, max(starts) + _START_SLACK)
            closed |= schema.stored_ids(self._database, self._open, window)
        for call_id in closed:
            del self._open[call_id]

    def _commit(self) -> None:
        state = (dict(self._offsets), set(self._open))
        if state == self._saved:
            return
        database = self._database
        if self._ended:
            # The same call may have come in as a span, or in a journal restored from a copy.
            starts = [record.started_at for record in self._ended.values()]
            for call_id in schema.stored_ids(database, self._ended, (min(starts), max(starts))):
                del self._ended[call_id]
        database.begin()
        schema.insert(database, list(self._ended.values()))
        open_calls.write(database, self._open)
        database.execute("DELETE FROM segments")
        database.execute(
            """INSERT INTO segments SELECT unnest(
                from_json(?, '[{"name": "VARCHAR", "offset": "BIGINT"}]'), max_depth := 2)""",
            [schema.as_json([{"name": n, "offset": at} for n, at in self._offsets.items()])],
        )
        if self._losses:
            counts = [self._losses[kind] for kind in ("reported", "unexplained", "bad_lines")]
            database.execute("INSERT INTO losses VALUES (?, ?, ?, ?)", [schema.now(), *counts])
        database.commit()
        self._saved = state
        self._ended.clear()
        self._losses.clear()

    def _delete(self, finished: set[Path]) -> None:
        for segment in finished:
            with suppress(OSError):  # Its offset is kept, so it is only tried again.
                segment.unlink(missing_ok=True)
                self._offsets.pop(segment.name, None)
                journal_format.lossy_marker(segment).unlink(missing_ok=True)
        self._commit()


def _is_finished(segment: Path) -> bool:
    try:
        return journal_format.is_finished(segment)
    except FileNotFoundError:
        return False


def _size(segment: Path) -> int:
    """Return -1 for a segment that has vanished."""
    try:
        return segment.stat().st_size
    except FileNotFoundError:
        return -1


def _gone(segment: Path) -> bool:
    return not segment.exists()
