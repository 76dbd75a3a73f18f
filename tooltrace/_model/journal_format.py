"""Defines the store's folder and journal: all that writers and readers have to agree on.

    store.json                       the format version and the hash key
    loaded.json                      see `loaded_offsets`
    journal/<time>-<random>.v2.jsonl a segment, appended to by one process
    journal/<same>.v2.lossy          marks a segment whose writer could not write every end
    journal/*.lost, *.unsent         see `loss_counts`

A line is a JSON object whose `line` says what it is: a `StartLine`, an `EventLine`, a
`DroppedLine`, an entry of the `catalogue`, or `"end"` with the fields of a `CallRecord`. An end is
complete in itself. A line of spaces has been erased.

Released programs go on writing version 1, which lacks the catalogue and is read as it is. A new
kind of line needs a new version in the segments' names: an earlier reader then refuses the store,
and does not delete lines that it cannot read.

A writer locks its segment before the first byte and keeps the lock until every call that started
in it has ended. The end may be in a later segment, but is written before that lock is released.
So a reader that first notes which segments are finished, and only then lists and loads all of
them, knows that a start in a finished segment with no end anywhere died with its process.
"""

import codecs
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec

from tooltrace._clock import time_ns
from tooltrace._errors import InputError
from tooltrace._guard import ignoring, reraise_interrupt, warn_once
from tooltrace._model.catalogue import CatalogueEntry
from tooltrace._model.record import CallEvent, CallRecord, CallStart, Outcome

# The manifest's version. Released writers refuse a store with a higher one.
FORMAT = 1
SEGMENT_FORMAT = 2
JOURNAL_FOLDER = "journal"
SEGMENT_SUFFIX = f".v{SEGMENT_FORMAT}.jsonl"
END_PREFIX = b'{"line":"end",'
# A writer leaves a segment at this size, so the calls open in it may end in a later one.
SEGMENT_BYTES = 8 * 2**20
MANIFEST = "store.json"
# This many of a running call's latest lines are enough to show what it is doing.
MAX_LINES_OF_A_CALL = 8
_match_opening = re.compile(rb'\{"line":"(\w+)"(?:,"id":"([^"]*)")?').match
_latest_segment_ns = 0


class StartLine(CallRecord, frozen=True, kw_only=True, gc=False, tag_field="line", tag="start"):
    """The line for a call that has begun, with what is known of it so far.

    It is written again when the call sets an attribute, and then replaces the earlier one.

    It is also written, with an outcome, when an attempt has ended and the call awaits a possible
    retry. That stands as the call's end if the process dies meanwhile.
    """

    outcome: Outcome | None = None  # type: ignore[assignment]


class EventLine(msgspec.Struct, tag_field="line", tag="event"):
    """The line for an event of the running call `id`."""

    id: str
    event: CallEvent


class DroppedLine(msgspec.Struct, tag_field="line", tag="dropped"):
    """The line that says that `count` calls were lost, to a failing disk or the journal's cap."""

    count: int


class ShippedLine(msgspec.Struct, gc=False, tag_field="line", tag="shipped"):
    """The line that `serve` writes for the start of a call in another machine's process.

    No file lock shows whether that process is alive. So the call stays open until its end, or until
    a `"closed"` or `"died"` line.
    """

    id: str
    sender: str
    start: StartLine


class ClosedLine(msgspec.Struct, tag_field="line", tag="closed"):
    """The line for a shipped call that is over, but whose end its sender lost and counted."""

    id: str


class DiedLine(msgspec.Struct, tag_field="line", tag="died"):
    """The line for a sender that is dead, or presumed so. With `has_gaps`, some ends were lost."""

    sender: str
    has_gaps: bool = False


class RetimedLine(msgspec.Struct, tag_field="line", tag="retimed"):
    """The line that warns that the next calls may be stored already, with another clock offset."""


# Only `serve` writes these.
ServerEntry = ShippedLine | ClosedLine | DiedLine | RetimedLine


class LineHead(msgspec.Struct, gc=False):
    """The few fields that say what any line is about, which decode faster than the whole line."""

    line: str
    id: str | None = None
    count: Annotated[int, msgspec.Meta(ge=0, lt=2**40)] = 0


class _ManifestVersion(msgspec.Struct, frozen=True):
    """The part of a manifest that every release can read."""

    format: int


class Manifest(_ManifestVersion, frozen=True):
    """The content of `store.json`."""

    hash_key: str = ""


def _encode_datetime_subclass(value: datetime) -> str:
    """Encode a subclass of datetime, such as freezegun's, which msgspec refuses."""
    return value.isoformat()


_encode = msgspec.json.Encoder(enc_hook=_encode_datetime_subclass).encode
_decode_head = msgspec.json.Decoder(LineHead).decode


def encode_line(entry: StartLine | EventLine | DroppedLine | ServerEntry | CatalogueEntry) -> bytes:
    return _encode(entry) + b"\n"


def encode_start(start: CallStart) -> bytes:
    """Return the journal line for the start of a call."""
    return b'{"line":"start",%b\n' % _encode(start)[1:]


def encode_end(record: CallRecord) -> bytes:
    return b"%b%b\n" % (END_PREFIX, _encode(record)[1:])


def kind_and_id(line: bytes) -> tuple[bytes, bytes]:
    """Return a journal line's kind, such as `start`, and its `id`, without decoding the JSON.

    This relies on the order of keys, so the line must be one that this release wrote.
    """
    found = _match_opening(line)
    return (found[1], found[2] or b"") if found else (b"", b"")


def read_head(line: bytes) -> LineHead | None:
    """Decode a line's head, or return None for a line that is blank or damaged."""
    try:
        return _decode_head(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def read_manifest(folder: Path) -> Manifest | None:
    """Return the store's manifest, if it has one that can be read. A newer format is refused."""
    path = folder / MANIFEST
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if (found := msgspec.json.decode(text, type=_ManifestVersion).format) <= FORMAT:
            return msgspec.json.decode(text, type=Manifest)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError):
        warn_once(
            "manifest",
            f"{path} is damaged, and the next program that records will replace it. No call is "
            "lost, but ids that were masked may no longer be found by their original value",
        )
        return None
    raise InputError(
        f"the store {folder} has format {found}, and this release knows up to {FORMAT}: "
        "upgrade agent-tooltrace"
    )


def create_store(folder: Path, hash_key: str | None = None) -> Manifest:
    """Make whatever is missing or damaged of the store, readable by its owner alone."""
    manifest = read_manifest(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / JOURNAL_FOLDER).mkdir(mode=0o700, exist_ok=True)
    if manifest is not None:
        return manifest
    manifest, path = Manifest(FORMAT, hash_key or os.urandom(32).hex()), folder / MANIFEST
    draft = folder / f"{MANIFEST}.{os.urandom(6).hex()}"
    try:
        draft.touch(mode=0o600)
        draft.write_bytes(_encode(manifest))
        if path.exists() and read_manifest(folder) is None:
            with ignoring(FileNotFoundError):  # It is kept, since the key may still be in it.
                path.replace(folder / f"{MANIFEST}.damaged")
        try:
            # A link appears whole and never overwrites, so racing processes agree on one key.
            os.link(draft, path)
        except FileExistsError:
            pass
        except OSError as error:  # Some mounted volumes have no links.
            reraise_interrupt(error)
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return read_manifest(folder) or manifest


def new_segment_path(folder: Path, writer: str | None = None) -> Path:
    """Return a path that sorts after this process's earlier segments, whatever the clock says."""
    global _latest_segment_ns
    _latest_segment_ns = max(time_ns(), _latest_segment_ns + 1)
    name = f"{_latest_segment_ns:020d}-{writer or os.urandom(6).hex()}-{os.getpid()}"
    return folder / JOURNAL_FOLDER / f"{name}{SEGMENT_SUFFIX}"


def process_id_of(segment_name: str) -> int | None:
    """Return the id of the process that wrote a segment, or None if its name has none."""
    last = segment_name.partition(".")[0].split("-")[2:]
    return int(last[0]) if last and last[0].isdecimal() else None


def list_segments(folder: Path) -> list[Path]:
    """Return the store's segments, oldest first."""
    return sorted((folder / JOURNAL_FOLDER).glob(f"*.v[1-{SEGMENT_FORMAT}].jsonl"))


def lossy_marker(segment: Path) -> Path:
    """Return the file which says that calls left open in `segment` were lost, and did not die."""
    return segment.with_suffix(".lossy")


def is_finished(segment: Path) -> bool:
    """Say whether the segment's writer is done with it. Raises OSError if it is gone."""
    with segment.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if status.st_size == 0:
            # Its writer may be just about to lock it, and a probe would get in the way.
            is_old = time_ns() / 1e9 - status.st_mtime > 3600
            return is_old and try_lock(file.fileno(), shared=True)
        return try_lock(file.fileno(), shared=True)


if sys.platform == "win32":
    import msvcrt

    def try_lock(descriptor: int, *, shared: bool) -> bool:
        """Lock a file without waiting, and say whether that worked."""
        # Windows locks block reading, so lock one byte far past any segment's end.
        os.lseek(descriptor, 2**30, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError as fault:
            reraise_interrupt(fault)
            return False
        return True

    def unlock(descriptor: int) -> None:
        os.lseek(descriptor, 2**30, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def try_lock(descriptor: int, *, shared: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
