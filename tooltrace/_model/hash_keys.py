"""Keeps the keys that shipped calls were hashed with, as the names of empty files in `keys/`.

A spool keeps the keys of its programs, and a server's store those of its senders. So a masked
value is still found after the token, which a key is derived from, has changed.
"""

from contextlib import suppress
from pathlib import Path

FOLDER = "keys"
# A search by a masked value tries every key.
_MAX_KEYS = 256


def save_key(folder: Path, key: str) -> None:
    """Save a key, unless the folder has its limit of them."""
    (folder / FOLDER).mkdir(mode=0o700, exist_ok=True)
    if len(list_keys(folder)) < _MAX_KEYS:
        (folder / FOLDER / key).touch(mode=0o600)


def list_keys(folder: Path) -> list[str]:
    """Return the saved keys, the most recently saved first."""
    with suppress(FileNotFoundError):
        paths = list((folder / FOLDER).glob("[0-9a-f]" * 64))
        return [path.name for path in sorted(paths, key=lambda path: -path.stat().st_mtime)]
    return []
