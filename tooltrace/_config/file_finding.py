"""Finds the `tooltrace.toml` that is in force, and reads it anew whenever it has changed."""

import os
import stat
from functools import lru_cache
from pathlib import Path

from tooltrace._config.file import NO_FILE, ConfigFile
from tooltrace._errors import InputError

FILE_NAME = "tooltrace.toml"
FILE_VARIABLE = "TOOLTRACE_CONFIG"
MAX_FILE_BYTES = 256 * 1024


def _working_folder() -> Path | None:
    try:
        return Path.cwd()
    except OSError:  # It has been deleted.
        return None


# A program that moves to a scratch folder must not leave its masking behind.
_first_folder = _working_folder()


def load_file() -> ConfigFile:
    """Return the file in force, which is empty if there is none, or refuse its first mistake."""
    file = read_file()
    if file.mistakes:
        raise InputError(file.mistakes[0])
    return file


def read_file() -> ConfigFile:
    """Return the file in force, with whatever mistakes it has."""
    path = find_file()
    if path is None:
        return NO_FILE
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return ConfigFile(path, mistakes=(f"{path} is not a file",))
        with path.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return ConfigFile(path, mistakes=(f"cannot read {path}: {error.strerror}",))
    if len(content) > MAX_FILE_BYTES:
        return ConfigFile(path, mistakes=(f"{path} is over {MAX_FILE_BYTES // 1024} KB",))
    return _parsed(path, content)


def find_file() -> Path | None:
    named = os.environ.get(FILE_VARIABLE, "").strip()
    if named.lower() == "off":
        return None
    if named:
        return (_first_folder or Path()) / os.path.expanduser(named)  # noqa: PTH111 - never raises
    for start in filter(None, (_working_folder(), _first_folder)):
        for folder in (start, *start.parents):
            # A link to nowhere is a mistake to report, and not the absence of a file.
            if os.path.lexists(folder / FILE_NAME):
                return folder / FILE_NAME
    return None


@lru_cache(4)
def _parsed(path: Path, content: bytes) -> ConfigFile:
    from tooltrace._config.file_parsing import parse

    return parse(path, content)
