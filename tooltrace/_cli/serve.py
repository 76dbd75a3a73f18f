"""`tooltrace serve`: takes calls into a store, and gives its metrics and answers to others."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tooltrace._cli.board import serve_board
from tooltrace._cli.watch import WatchOptions, watch_options, watch_until_stopped
from tooltrace._errors import InputError, require_extra

_GRPC_PORT = 4317


# A stray argument is likely a destination's address, which click's own refusal would print.
@click.command("serve", context_settings={"allow_extra_args": True})
@click.option("--store", metavar="FOLDER", help="A local store.  [default: the one being written]")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs TOOLTRACE_SERVE_TOKEN.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=4318,
    show_default=True,
    help="0 takes any free port.",
)
@click.option(
    "--grpc-port",
    type=click.IntRange(0, 65535),
    help=f"The port for OTLP over gRPC.  [default: {_GRPC_PORT}, unless --port is given]",
)
@click.option(
    "--board-port",
    type=click.IntRange(1, 65535),
    help="Also run the board on this port. Any host but loopback needs TOOLTRACE_BOARD_PASSWORD.",
)
@click.option("--watch", is_flag=True, help="Also run the watcher, with the options below.")
@watch_options
def command(
    store: str | None,
    host: str,
    port: int,
    grpc_port: int | None,
    board_port: int | None,
    watch: bool,
    **for_watcher: Any,
) -> None:
    """Take calls into a store, and serve its metrics and readers."""
    _refuse_ignored_options(watch)
    require_extra("serve", "starlette", "uvicorn")
    from tooltrace._cli._terminal import print_lines
    from tooltrace._intake.destination import local_store
    from tooltrace._services.serve import access, grpc_server, query_route, server
    from tooltrace._services.serve.child_processes import ChildProcesses, Job
    from tooltrace._services.serve.service import StoreService

    opened, token = local_store(store), access.configured_token()
    read_token = access.configured_read_token()
    jobs: dict[str, Job] = {}
    if board_port is not None:
        jobs["the board"] = partial(_run_board, opened.folder, host, board_port)
    if watch:
        jobs["the watcher"] = partial(watch_until_stopped, str(opened), WatchOptions(**for_watcher))
    site = f"http://{f'[{host}]' if ':' in host else host}"
    # A user who gives --port usually has a Collector on the standard ports, so leave 4317 alone.
    is_moved = _is_given("port")
    with access.listen(host, port, token) as listener, ExitStack() as others:
        service = StoreService(opened)
        address = f"{site}:{listener.getsockname()[1]}"
        lines = [
            f"Metrics: {address}/metrics",
            f"Spans:   {address}/v1/traces",
            f"Store:   {opened}",
        ]
        if grpc_port is not None or not is_moved:
            wanted = _GRPC_PORT if grpc_port is None else grpc_port
            try:
                taken = others.enter_context(
                    grpc_server.run_in_background(service, host, wanted, token)
                )
                lines.append(f"gRPC:    {site}:{taken}")
            except InputError as error:
                if grpc_port is not None:
                    raise
                lines.append(f"gRPC:    off, {error}. Choose a port with --grpc-port")
        if read_token:
            lines.append(f"Readers: {address}, with {access.READ_TOKEN_VARIABLE}")
        children = others.enter_context(ChildProcesses())
        print_lines([*lines, *children.start(jobs)], aside=False)
        server.run(service, listener, token, [query_route.route(opened, read_token)], children)
        if children.first_exit:
            print_lines([f"tooltrace: {children.first_exit}, so the server stops too"], aside=True)
            sys.exit(1)


def _run_board(folder: Path, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    serve_board(
        folder, host, port, open_browser=False, on_ready=lambda url: on_ready(f"Board:   {url}")
    )


def _refuse_ignored_options(watch: bool) -> None:
    """Refuse the watcher's options without `--watch`, since the user would expect messages."""
    if click.get_current_context().args:
        raise InputError("serve takes no arguments: put --notify before each address")
    for name in WatchOptions._fields:
        if _is_given(name) and not watch:
            raise InputError(f"--{name.replace('_', '-')} is for the watcher: add --watch")


def _is_given(name: str) -> bool:
    """Return whether the user gave this option, even with its default value."""
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT
