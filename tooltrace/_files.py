"""Writes a small file so that a reader never sees half of it."""

import os
from pathlib import Path

# What follows a file's name in the name of its draft, as a glob.
DRAFT_SUFFIX = f".{'[0-9a-f]' * 12}"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file in one step, with content that is synced and that only its owner can read."""
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}")
    try:
        draft.touch(mode=0o600)
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
