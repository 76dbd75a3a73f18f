"""`tooltrace run`: an unchanged program, instrumented."""

import runpy
import sys
from pathlib import Path
from types import TracebackType

import click

from tooltrace import _config, instrument
from tooltrace._errors import InputError


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(is_module: bool, program: str, arguments: tuple[str, ...]) -> None:
    """Run a Python script or module with its tool calls recorded."""
    _config.load()
    if is_module:
        sys.path[0] = str(Path.cwd())
    elif Path(program).exists():
        sys.path[0] = str(Path(program).resolve().parent)
    else:
        raise InputError(f"no such file: {program}")
    sys.argv = [program, *arguments]
    # Until the program starts, the main module is ours and would name the service.
    sys.modules["__main__"].__file__ = program.replace(".", "_") if is_module else program
    instrument()
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        # As Python would report it, and not as a mistake in using this command.
        trace = _without_launcher(error.__traceback__)
        if trace is None and isinstance(error, ImportError):
            raise InputError(f"cannot run {program}: {error}") from None
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def _without_launcher(trace: TracebackType | None) -> TracebackType | None:
    while trace is not None and trace.tb_frame.f_globals.get("__name__") in {__name__, "runpy"}:
        trace = trace.tb_next
    return trace
