"""Checks the `-- COMMAND...` that starts an MCP server, for `proxy` and `check`."""

from collections.abc import Sequence

from tooltrace._errors import InputError


def require_command(server: Sequence[str], name: str) -> None:
    """Refuse what follows `--` if it is empty or a URL. `name` is the subcommand, for the hint."""
    if not server:
        raise InputError(f"give the server's command, as in: tooltrace {name} -- npx my-server")
    # The URL is not repeated, since it may hold a key.
    if server[0].lower().startswith(("http://", "https://", "ws://", "wss://")):
        raise InputError(
            "a URL is not a command. Reach a remote server through a stdio bridge: "
            f"tooltrace {name} -- npx -y mcp-remote URL"
        )
