"""The `tooltrace` command. Each subcommand is the `command` of the module with its name."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from tooltrace._errors import InputError

_MODULES = {
    "demo": "demo",
    "run": "run",
    "proxy": "proxy",
    "board": "board",
    "report": "report",
    "calls": "calls",
    "tools": "tools",
    "compare": "compare",
    "watch": "watch",
    "serve": "serve",
    "mcp": "mcp",
    "import": "import_files",
    "forget": "forget",
    "grafana": "grafana",
    "check": "check",
    "replay": "replay",
    "doctor": "doctor",
}
# These run the user's code in this process, so they leave the garbage collector as it is.
_RUNNING_USERS_CODE = {"run", "check", "replay"}


class _Utf8String(click.types.StringParamType):
    """A click type that refuses an argument which is not valid UTF-8.

    Python decodes a bad byte as a lone surrogate, which cannot be stored or sent.
    """

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        text: str = super().convert(value, param, ctx)
        try:
            text.encode()
        except UnicodeEncodeError:
            self.fail("it has a byte that is not UTF-8: check your terminal's encoding", param, ctx)
        return text


class _LazyGroup(click.Group):
    """Imports only the subcommand in use, so that `run` adds nothing to the user's program."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"{__name__}.{_MODULES[cmd_name]}").command
        # Names of files and other programs' arguments may hold any byte, and have other types.
        for parameter in command.params:
            if parameter.type is click.STRING:
                parameter.type = _Utf8String()
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agent-tooltrace", prog_name="tooltrace")
def _group() -> None:
    """See which of your agent's tools is unhealthy, and what to fix."""


def main() -> None:
    """Run the command line. Exit with 2 and one line on bad input, and with 130 on Ctrl-C."""
    # On Windows click expands globs and variables, which would change another program's arguments.
    expands = sys.argv[1:2] not in (["run"], ["proxy"])
    if _RUNNING_USERS_CODE.isdisjoint(sys.argv[1:2]):
        # Python's last collections would take a fifth of the time of a short command.
        atexit.register(gc.freeze)
    try:
        arguments = None if sys.argv[1:] else ["--help"]
        sys.exit(_group(arguments, "tooltrace", standalone_mode=False, windows_expand_args=expands))
    except click.ClickException as error:
        _exit_with_error(error.format_message())
    except InputError as error:
        _exit_with_error(str(error))
    except click.Abort:
        sys.exit(130)


def _exit_with_error(cause: str) -> NoReturn:
    line = "".join(character if character.isprintable() else " " for character in cause)
    click.echo(f"tooltrace: {line}", err=True)
    sys.exit(2)
