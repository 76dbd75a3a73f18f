"""`tooltrace mcp`: a read-only MCP server over the store."""

import click

from tooltrace import _config
from tooltrace._errors import require_extra
from tooltrace._store import open_source


@click.command("mcp")
@click.option(
    "--store",
    metavar="STORE",
    help="A folder, or a server's or ClickHouse's URL.  [default: the one being written]",
)
def command(store: str | None) -> None:
    """Let a coding assistant read health, findings and calls, over MCP."""
    require_extra("mcp", "mcp", "mcp.server.mcpserver")
    from tooltrace._services.mcp.server import serve

    serve(open_source(_config.store_location(store)))
