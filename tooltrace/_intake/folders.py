"""Finds the files to import."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")


class Listed(NamedTuple):
    name: str
    size: int
    # Otherwise it was found in a folder.
    was_named: bool


class Listing(NamedTuple):
    files: list[Listed]
    # How many files in the folders have names that show them to be something else.
    unrelated: int
    # Why each folder that could not be listed could not.
    failures: list[str]


def list_files(names: Sequence[str], store: Path) -> Listing:
    """Folders give their files in the order of their names, which for most agents is by age."""
    files: list[Listed] = []
    unrelated, failures = 0, []

    def note(error: OSError) -> None:
        failures.append(f"cannot read {error.filename}: {error.strerror}")

    for name in names:
        if name == "-" or not Path(name).is_dir():
            files.append(Listed(name, _size(name), was_named=True))
            continue
        found = []
        for folder, inner, leaves in os.walk(name, onerror=note):
            inner[:] = [each for each in inner if Path(folder, each).resolve() != store.resolve()]
            found += [Path(folder, leaf) for leaf in leaves]
        wanted = sorted(filter(_may_hold_calls, found), key=lambda path: (path.name, path))
        unrelated += len(found) - len(wanted)
        files += [Listed(str(path), _size(path), was_named=False) for path in wanted]
    return Listing(files, unrelated, failures)


def _size(name: str | Path) -> int:
    try:
        return Path(name).stat().st_size
    except OSError:
        return 0  # Reading it will say why.


def _may_hold_calls(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    # macOS leaves a `._` twin beside each file that it copies to another kind of disk.
    return name.endswith(_SUFFIXES) and not name.startswith("._") and path.is_file()
