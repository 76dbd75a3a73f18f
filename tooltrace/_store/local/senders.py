"""Keeps, for each program that ships to `serve`, the last time that `serve` had all its lines.

A shipped call with no end was running until then. Whether it still is, nobody knows: the server
may be down, and the end may be waiting in the program's spool.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from tooltrace._files import write_atomically

FILE = "senders.json"
START_FILE = "serve_started.json"


def load(folder: Path) -> dict[str, datetime]:
    """Return each sender's time, or nothing if the file is missing or damaged."""
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode((folder / FILE).read_bytes(), type=dict[str, datetime])
    return {}


def save(folder: Path, seen_at: Mapping[str, datetime]) -> None:
    write_atomically(folder / FILE, msgspec.json.encode(seen_at))


def load_server_start(folder: Path) -> datetime | None:
    """Return when a `serve` last began to take shipments for this store."""
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode((folder / START_FILE).read_bytes(), type=datetime)
    return None


def save_server_start(folder: Path, at: datetime) -> None:
    write_atomically(folder / START_FILE, msgspec.json.encode(at))
