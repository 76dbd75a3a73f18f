"""Finds the files to import, and waits for them to change."""

import os
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Event
from typing import NamedTuple

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
# Pausing this many times as long as the last import took keeps a large, busy file from taking a
# core.
_PAUSE_PER_SECOND_SPENT = 4


class InputFile(NamedTuple):
    """A file to import, as it was when it was listed."""

    name: str
    size: int
    # True if the user named the file, and False if it was found in a folder.
    was_named: bool
    # The inode, size and times, which change whenever the file does. A pipe has none.
    stamp: tuple[int, ...] | None = None


class FileListing(NamedTuple):
    """The files that `list_files` found, and what it left out."""

    files: list[InputFile]
    # How many files in the folders have names that show them to be something else.
    unrelated: int
    # A message for each folder that could not be listed.
    failures: list[str]


def agents_folders() -> list[str]:
    """Return the folders where Claude Code, Codex and Gemini CLI would keep their transcripts."""
    home = Path.home()
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home / ".claude")
    codex = Path(os.environ.get("CODEX_HOME") or home / ".codex")
    gemini = Path(os.environ.get("GEMINI_CLI_HOME") or home, ".gemini")
    folders = (claude / "projects", codex / "sessions", codex / "archived_sessions", gemini / "tmp")
    return [str(folder) for folder in folders]


def list_files(names: Sequence[str], store: Path) -> FileListing:
    """List the named files, and those in the named folders that may hold calls.

    A folder's files come in the order of their names, which for most agents is by age. The folder
    `store` is never searched.
    """
    files: list[InputFile] = []
    unrelated, failures = 0, []

    def add_failure(error: OSError) -> None:
        failures.append(f"cannot read {error.filename}: {error.strerror}")

    for name in names:
        if name == "-" or not Path(name).is_dir():
            files.append(_stat_file(name, was_named=True))
            continue
        found = []
        for folder, inner, leaves in os.walk(name, onerror=add_failure):
            inner[:] = [each for each in inner if Path(folder, each).resolve() != store.resolve()]
            found += [Path(folder, leaf) for leaf in leaves]
        wanted = sorted(filter(_may_hold_calls, found), key=lambda path: (path.name, path))
        unrelated += len(found) - len(wanted)
        files += [_stat_file(str(path), was_named=False) for path in wanted]
    return FileListing(files, unrelated, failures)


def _stat_file(name: str, *, was_named: bool) -> InputFile:
    """Return a file's size and stamp. A pipe, or a file that cannot be read, has neither."""
    try:
        about = None if name == "-" else Path(name).stat()
    except OSError:
        about = None  # Reading it will say why.
    if about is None or not stat.S_ISREG(about.st_mode):
        return InputFile(name, 0, was_named)
    stamp = (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
    return InputFile(name, about.st_size, was_named, stamp)


def _may_hold_calls(path: Path) -> bool:
    """Say whether a path is a file with the suffix of JSON, compressed or not."""
    name = path.name.lower().removesuffix(".gz").removesuffix(".zst")
    # macOS leaves a `._` twin beside each file that it copies to another kind of disk.
    return name.endswith(_SUFFIXES) and not name.startswith("._") and path.is_file()


def poll_for_changes(names: Sequence[str], store: Path, stop: Event) -> Iterator[None]:
    """Yield at once, and then whenever a file has come or changed, until `stop` is set.

    The store is not opened in between, so its other readers never wait.
    """
    known = None
    while not stop.is_set():
        began, is_first = time.monotonic(), known is None
        if (files := list_files(names, store).files) != known:
            known = files
            yield
        # The first import may read years of files, so its time does not count.
        spent = 0 if is_first else time.monotonic() - began
        stop.wait(min(max(_PAUSE_PER_SECOND_SPENT * spent, _SHORTEST_PAUSE), _LONGEST_PAUSE))
