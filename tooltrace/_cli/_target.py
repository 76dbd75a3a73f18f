"""Imports the user's tools from `MODULE:NAME`, for `check` and `replay`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from tooltrace._capture import runtime
from tooltrace._errors import InputError, require_extra
from tooltrace._rules.masking import Redactor

_Tools = TypeVar("_Tools")
_MAX_CAUSE_CHARS = 300


def load_target(target: str, read: Callable[[object], _Tools]) -> _Tools:
    """Import the object that `MODULE:NAME` names, and return what `read` makes of it.

    MODULE may also be the path of a .py file.
    """
    require_extra("registry", "pydantic")
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise InputError(f"the target must be MODULE:NAME, such as app.tools:TOOLS, not {target!r}")
    try:
        # Whatever the module prints or calls is no part of our output, or of the figures.
        with redirect_stdout(sys.stderr), runtime.capture_records():
            module = _import_source(source)
    except (Exception, SystemExit) as error:
        cause = Redactor().text(str(error), _MAX_CAUSE_CHARS)
        raise InputError(f"cannot import {source}: {type(error).__name__}: {cause}") from None
    try:
        tools = attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"{source} has nothing named {name}") from None
    try:
        return read(tools)
    except InputError as error:
        raise InputError(f"{target}: {error}") from None


def _import_source(source: str) -> ModuleType:
    """Import a module by its dotted name or by the path of its file."""
    sys.path.insert(0, str(Path.cwd()))
    if not source.endswith(".py"):
        return import_module(source)
    path = Path(source).resolve(strict=True)
    # Import the file by its dotted name, so that relative imports in a package work.
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path.insert(0, str(root))
    return import_module(".".join(path.relative_to(root).with_suffix("").parts))
