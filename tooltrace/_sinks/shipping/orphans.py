"""Finds what dead processes left in a spool, and turns it into shipments."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from tooltrace._clock import time_ns
from tooltrace._model import hash_keys, journal_format
from tooltrace._model.loss_counts import LossCount
from tooltrace._model.shipping_format import MAX_LISTED
from tooltrace._sinks.journal import SegmentFile
from tooltrace._sinks.shipping import spool

# A writer makes its lock file just before its first segment.
_NEW_WRITER_SECONDS = 60


class OrphanShipment(NamedTuple):
    """Lines that one dead process left, and the fields of the envelope that go with them."""

    sender: str
    body: bytes
    lost: tuple[str, ...] = ()
    has_died: bool = False
    has_gaps: bool = False
    hash_keys: tuple[str, ...] = ()


def reported_loss(segment: Path, line: bytes) -> tuple[str, ...]:
    """Turn a segment's line about lost calls into a total that counts once, even if resent."""
    source = blake2b(os.fsencode(segment.name), digest_size=8).hexdigest()
    head = journal_format.read_head(line)
    return (str(LossCount(source, head.count)),) if head and head.count else ()


def shipments(journal: Path, own_writer: str) -> Iterator[OrphanShipment]:
    """Yield the shipments that dead writers left in the spool.

    Ask for the next one only once the last has arrived, since that may delete its segments.
    """
    for writer, has_segments in _list_writers(journal).items():
        if writer != own_writer:
            # The disk may have failed, or the spool may be another user's.
            with suppress(OSError):
                yield from _shipments_if_dead(journal, writer, has_segments)


def _shipments_if_dead(journal: Path, writer: str, has_segments: bool) -> Iterator[OrphanShipment]:
    """Yield one writer's shipments if it is dead, and then delete its lock file."""
    with closing(SegmentFile(journal / f"{writer}{spool.ALIVE_SUFFIX}", may_exist=True)) as lock:
        age = time_ns() / 1e9 - os.fstat(lock.descriptor).st_mtime
        is_due = has_segments or abs(age) > _NEW_WRITER_SECONDS
        # Taking the lock proves the death, and keeps other processes from shipping too.
        if not (is_due and journal_format.try_lock(lock.descriptor, shared=False)):
            return
        keys = tuple(hash_keys.list_keys(journal.parent)[:MAX_LISTED])
        for shipment in _read_shipments(journal, writer):
            yield shipment._replace(hash_keys=keys)
    journal_format.lossy_marker(lock.path).unlink(missing_ok=True)
    lock.path.unlink()


def _list_writers(journal: Path) -> dict[str, bool]:
    """Return the writers that have files in the spool, and whether those include segments."""
    writers: dict[str, bool] = defaultdict(bool)
    with suppress(OSError):
        for name in sorted(os.listdir(journal)):  # noqa: PTH208
            if name.endswith(journal_format.SEGMENT_SUFFIX):
                writers[spool.writer_of(name)] = True
            elif name.endswith(spool.ALIVE_SUFFIX):
                writers[name.removesuffix(spool.ALIVE_SUFFIX)] |= False
    return writers


def _read_shipments(journal: Path, writer: str) -> Iterator[OrphanShipment]:
    """Yield a dead writer's finished calls, then its unfinished ones, and delete its segments.

    The unfinished calls go together with `has_died`. So the server never sees them running, and
    reports no hang and no second death.
    """
    segments = sorted(journal.glob(f"*-{writer}-*{journal_format.SEGMENT_SUFFIX}"))
    has_gaps = any(journal.glob(f"*{writer}*.lossy"))
    unended: dict[bytes, list[bytes]] = defaultdict(list)
    ended: set[bytes] = set()
    for segment in segments:
        try:
            for block in spool.read_blocks(segment):
                lines = []
                lost: tuple[str, ...] = ()
                for line in block.splitlines(keepends=True):
                    kind, call_id = journal_format.kind_and_id(line)
                    if kind in (b"start", b"event"):
                        # Threads may write a call's lines to two segments in either order.
                        if call_id not in ended:
                            unended[call_id].append(line)
                    elif kind == b"dropped":
                        has_gaps, lost = True, reported_loss(segment, line)
                    else:
                        ended.add(call_id)
                        unended.pop(call_id, None)
                        lines.append(line)
                yield OrphanShipment(spool.sender_of(segment.name), b"".join(lines), lost)
        except FileNotFoundError:  # The cap has just deleted it, and counted its calls.
            has_gaps = True
    if segments:
        sender, body = spool.sender_of(segments[0].name), b""
        for lines in unended.values():
            body += b"".join(lines[:1] + lines[1:][-journal_format.MAX_LINES_OF_A_CALL :])
            if len(body) > spool.BLOCK_BYTES:
                yield OrphanShipment(sender, body, has_died=True, has_gaps=has_gaps)
                body = b""
        yield OrphanShipment(sender, body, has_died=True, has_gaps=has_gaps)
    for segment in segments:
        segment.unlink(missing_ok=True)
        journal_format.lossy_marker(segment).unlink(missing_ok=True)
