"""Finds the `tooltrace.toml` to use, and parses it anew whenever it has changed."""

import os
import stat
import sys
from functools import lru_cache, reduce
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


# The working folder at import. A program that changes folder later must keep the masking rules that
# it started with.
_first_folder = _working_folder()


def load_file() -> ConfigFile:
    """Return the file as `read_file` does, but raise InputError for its first mistake."""
    file = read_file()
    if file.mistakes:
        raise InputError(file.mistakes[0])
    return file


def read_file() -> ConfigFile:
    """Find and parse `tooltrace.toml`, keeping its mistakes. With no file, return `NO_FILE`.

    If the search finds several files, the privacy settings of the others are added to the first.
    """
    paths = _find_files()
    return reduce(ConfigFile.with_privacy_of, map(_read, paths)) if paths else NO_FILE


def searched_folders() -> list[Path]:
    """Return the folders in which `read_file` looks for a file that is not named."""
    starts = [] if os.environ.get(FILE_VARIABLE, "").strip() else _starting_folders()
    return list(dict.fromkeys(folder for start in starts for folder in (start, *start.parents)))


def program_name() -> str:
    """Return the name of the main script, or of the package whose `__main__` it is."""
    script = _main_script() or Path("python")
    return script.parent.name if script.stem == "__main__" else script.stem


def _main_script() -> Path | None:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return Path(os.path.normpath((_first_folder or Path()) / script)) if script else None


def _read(path: Path) -> ConfigFile:
    """Read and parse one file. Failing to read it counts as a mistake in the file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return ConfigFile(path, mistakes=(f"{path} is not a file",))
        with path.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return ConfigFile(path, mistakes=(f"cannot read {path}: {error.strerror}",))
    if len(content) > MAX_FILE_BYTES:
        return ConfigFile(path, mistakes=(f"{path} is over {MAX_FILE_BYTES // 1024} KB",))
    return _parse_cached(path, content)


def _find_files() -> list[Path]:
    """Return the file in `TOOLTRACE_CONFIG`, or else the nearest to each starting folder."""
    named = os.environ.get(FILE_VARIABLE, "").strip()
    if named.lower() == "off":
        return []
    if named:
        return [(_first_folder or Path()) / os.path.expanduser(named)]  # noqa: PTH111 - never raises
    return list(dict.fromkeys(filter(None, map(_find_nearest, _starting_folders()))))


def _starting_folders() -> list[Path]:
    """Return the folders to search upwards from: the working ones, then the main script's."""
    starts = [_working_folder(), _first_folder]
    # A scheduler may start a script from any folder, so the script's own folder counts too. The
    # folder that the `tooltrace` command is installed in does not.
    if (script := _main_script()) and program_name() != "tooltrace":
        starts += script.parent, Path(os.path.realpath(script)).parent
        # Under a profiler or a debugger, only the first argument still names the script.
        if _first_folder and sys.argv and sys.argv[0].endswith(".py"):
            starts.append(Path(os.path.realpath(_first_folder / sys.argv[0])).parent)
    return list(filter(None, starts))


def _find_nearest(start: Path) -> Path | None:
    """Return the `tooltrace.toml` in `start`, or in the closest folder above it that has one."""
    paths = (folder / FILE_NAME for folder in (start, *start.parents))
    # A link to nowhere is a mistake to report, and not the absence of a file.
    return next(filter(os.path.lexists, paths), None)


@lru_cache(4)
def _parse_cached(path: Path, content: bytes) -> ConfigFile:
    from tooltrace._config.file_parsing import parse

    return parse(path, content)
