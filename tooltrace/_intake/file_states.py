"""Remembers the state of each imported file, so that an unchanged one is not read again."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec

from tooltrace._intake.folders import InputFile
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._store.local import tombstones
from tooltrace._store.local.store import LocalSession

# Raise this when a reader changes between releases, so that every file is read once more.
_READERS = 1


class _FileState(msgspec.Struct, array_like=True):
    # A hash of the file's size and times, and of all else that decides which calls it gives.
    version: str
    # Hashes of what it may share with other files: a call's id, or the start of a conversation.
    links: list[str]
    is_understood: bool


class FileStates:
    """Tells which files have changed since they were imported.

    Names and states are stored as keyed hashes, since a file's name can hold a conversation's id.
    """

    def __init__(self, session: LocalSession, sanitizer: Sanitizer, service: str | None) -> None:
        self._hasher = sanitizer.hasher
        # Deleting the tombstones is how a user asks for erased calls to be imported again.
        unblocked = (
            None if (sanitizer.folder / tombstones.FILE).exists() else session.forgotten_at()
        )
        readers = (_READERS, version("agent-tooltrace"))
        self._reading = (readers, service, sanitizer.recording_rules(), unblocked)
        self._folder, decode = Path.cwd(), msgspec.json.Decoder(_FileState).decode
        self._stored = {key: decode(state) for key, state in session.imported_files().items()}
        self._new: dict[str, str] = {}

    def is_unchanged(self, file: InputFile) -> bool:
        """Say whether the file can be skipped.

        A file of an unknown format is read again if the user named it, so that it is refused again.
        """
        state = self._stored.get(self._key(file))
        if state is None or state.version != self._version(file):
            return False
        return state.is_understood or not file.was_named

    def was_understood(self, file: InputFile) -> bool:
        """Say whether an unchanged file was of a known format when it was last read."""
        return self._stored[self._key(file)].is_understood

    def linked_files(self, unchanged: Sequence[InputFile], links: Iterable[str]) -> list[InputFile]:
        """Return the unchanged files that share one of `links`, and so must be read again."""
        if not (wanted := set(map(self._hash, links))):
            return []
        return [f for f in unchanged if not wanted.isdisjoint(self._stored[self._key(f)].links)]

    def mark_read(self, file: InputFile, links: Iterable[str], is_understood: bool) -> None:
        """Record that a file was read, in the state that it had when listed. Pipes are skipped."""
        if file.stamp is not None:
            state = _FileState(self._version(file), sorted(map(self._hash, links)), is_understood)
            self._new[self._key(file)] = msgspec.json.encode(state).decode()

    def save(self, session: LocalSession) -> None:
        session.save_imported_files(self._new)

    def _key(self, file: InputFile) -> str:
        return self._hash(str(self._folder / file.name))

    def _version(self, file: InputFile) -> str:
        """Return a hash that changes when the file, or the way in which it is read, changes."""
        return self._hash((file.stamp, self._reading))

    def _hash(self, value: object) -> str:
        return self._hasher.digest(ascii(value).encode())
