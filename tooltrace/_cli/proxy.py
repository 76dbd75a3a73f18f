"""`tooltrace proxy`: runs an MCP server in any language, and records its tool calls."""

import sys
from pathlib import Path

import click

from tooltrace import _config
from tooltrace._cli._server_command import require_command

# A message then waits at most this long for the recorder's thread to give way.
_SWITCH_SECONDS = 0.0001


@click.command("proxy", context_settings={"allow_interspersed_args": False})
@click.option("--service", metavar="NAME", help="The calls' service.  [default: the server's name]")
@click.option("--store", metavar="FOLDER", help="Record there.  [default: the usual store]")
@click.argument("server", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(service: str | None, store: str | None, server: tuple[str, ...]) -> None:
    """Run an MCP server that speaks over stdio, and record its tool calls.

    Put `tooltrace proxy --` before the server's command in your client's configuration.
    """
    from tooltrace._services.proxy.relay import Relay, exit_like_server

    require_command(server, "proxy")
    given = {"service": service, "store": store}
    _config.configured.update(_config.check({key: given[key] for key in given if given[key]}))
    sys.setswitchinterval(_SWITCH_SECONDS)
    relay = Relay(server)
    # This is imported while the server starts, so that the client does not wait for both.
    from tooltrace._services.proxy.recorder import Recorder

    recorder = Recorder(Path(server[0]).stem)
    relay.start(recorder.feed, recorder.prepare_for_kill)
    recorder.start()
    code = relay.wait()
    recorder.finish(code, was_stopped=relay.was_stopped)
    exit_like_server(code)
