"""`tooltrace serve`: a store's metrics, and a way in for spans."""

from contextlib import ExitStack

import click
from click.core import ParameterSource

from tooltrace._errors import InputError, require_extra

_GRPC_PORT = 4317


@click.command("serve")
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
def command(store: str | None, host: str, port: int, grpc_port: int | None) -> None:
    """Serve a store's /metrics, and take OTLP spans into it."""
    require_extra("serve", "starlette", "uvicorn")
    from tooltrace._cli._terminal import explain
    from tooltrace._intake.destination import local_store
    from tooltrace._services.serve import access, answering, grpc_server, server
    from tooltrace._services.serve.service import Service

    opened, token = local_store(store), access.configured_token()
    routes = [answering.route(opened, access.configured_read_token())]
    site = f"http://{f'[{host}]' if ':' in host else host}"
    # Whoever moves the first port usually has a Collector on the standard ones.
    is_moved = click.get_current_context().get_parameter_source("port") != ParameterSource.DEFAULT
    with access.listen(host, port, token) as listener, ExitStack() as others:
        service = Service(opened)
        address = f"{site}:{listener.getsockname()[1]}"
        lines = [
            f"Metrics: {address}/metrics",
            f"Spans:   {address}/v1/traces",
            f"Store:   {opened}",
        ]
        if grpc_port is not None or not is_moved:
            wanted = _GRPC_PORT if grpc_port is None else grpc_port
            try:
                taken = others.enter_context(grpc_server.running(service, host, wanted, token))
                lines.append(f"gRPC:    {site}:{taken}")
            except InputError as error:
                if grpc_port is not None:
                    raise
                lines.append(f"gRPC:    off, {error}. Choose a port with --grpc-port")
        explain(lines, aside=False)
        server.run(service, listener, token, routes)
