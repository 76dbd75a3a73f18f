"""`tooltrace run` runs an unchanged Python program, and records its tool calls."""

import re
import sys
import sysconfig
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

import click

from tooltrace import _config, _workers
from tooltrace._config.file_finding import program_name
from tooltrace._errors import InputError


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with python -m.")
@click.argument("program", type=click.UNPROCESSED)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(is_module: bool, program: str, arguments: tuple[str, ...]) -> None:
    """Run a Python script, module or installed command with its tool calls recorded."""
    _config.load()
    sys.argv = [program, *arguments]
    if is_module or Path(program).is_file():
        run, name = _prepare_source(program, is_module), program_name()
    else:
        run, name = _prepare_command(program)
    _workers.start(name)
    try:
        run()
    except (Exception, KeyboardInterrupt) as error:
        # Report the error as Python would, and not as a mistake in using this command.
        trace = _drop_launcher_frames(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def _prepare_source(program: str, is_module: bool) -> Callable[[], None]:
    """Set up `__main__` and `sys.path` as Python would, and return what runs the program."""
    sys.path[0] = str(Path.cwd() if is_module else Path(program).resolve().parent)
    spec = _module_spec(program) if is_module else _script_spec(program)
    # runpy would take the main module away again while the program's threads still run.
    main = sys.modules["__main__"] = module_from_spec(spec)
    main.__name__ = "__main__"
    if is_module:
        sys.argv[0] = spec.origin or program
    else:
        main.__spec__ = main.__package__ = None
    loader: Any = spec.loader
    return lambda: exec(
        loader.get_code(spec.name) if is_module else _compile_script(spec), vars(main)
    )


def _prepare_command(program: str) -> tuple[Callable[[], None], str]:
    """Return a function that runs an installed command, and the command's name.

    The command is found by its entry point, since on Windows its file is not Python.
    """
    from importlib.metadata import entry_points

    name = program.removesuffix(".exe")
    entry = next(iter(entry_points(group="console_scripts", name=name)), None)
    if entry is None:
        if re.fullmatch(r"py|python[\d.]*", name):
            raise InputError(f"leave out {program}: give the script, or -m and the module")
        raise InputError(
            f"{program} is not a file, nor a command installed in the same environment as tooltrace"
        )
    sys.path[0] = sysconfig.get_path("scripts")
    sys.argv[0] = str(Path(sys.path[0], name))
    sys.modules["__main__"] = ModuleType("__main__")
    return lambda: sys.exit(entry.load()()), name


def _script_spec(program: str) -> ModuleSpec:
    path = str(Path(program).absolute())
    spec = spec_from_file_location("__main__", path, loader=SourceFileLoader("__main__", path))
    if spec is None:
        raise InputError(f"no such file: {program}")
    return spec


def _compile_script(script: ModuleSpec) -> Any:
    """Compile a script without the loader, which would leave a bytecode cache beside it."""
    return compile(Path(str(script.origin)).read_bytes(), str(script.origin), "exec")


def _module_spec(name: str) -> ModuleSpec:
    """Return the spec that `python -m` would run: the module's, or a package's `__main__`."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot run {name}: {error}") from None
    if spec is None:
        raise InputError(f"no module named {name}")
    return spec if spec.submodule_search_locations is None else _module_spec(f"{name}.__main__")


def _drop_launcher_frames(trace: TracebackType | None) -> TracebackType | None:
    """Return the traceback without this module's frames at its start."""
    while trace is not None and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    return trace
