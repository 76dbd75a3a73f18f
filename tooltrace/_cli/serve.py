"""`tooltrace serve`: a store's metrics, and a way in for spans."""

import click

from tooltrace._errors import require_extra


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
def command(store: str | None, host: str, port: int) -> None:
    """Serve a store's /metrics, and take OTLP/HTTP spans into it."""
    require_extra("serve", "starlette", "uvicorn")
    from tooltrace._cli._terminal import explain
    from tooltrace._intake.destination import local_store
    from tooltrace._services.serve import access, server
    from tooltrace._services.serve.service import Service

    opened, token = local_store(store), access.configured_token()
    with access.listen(host, port, token) as listener:
        service = Service(opened)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        lines = [
            f"Metrics: {address}/metrics",
            f"Spans:   {address}/v1/traces",
            f"Store:   {opened}",
        ]
        explain(lines, aside=False)
        server.run(service, listener, token)
