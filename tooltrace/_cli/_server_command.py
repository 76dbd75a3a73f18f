"""`-- COMMAND...`: an MCP server on stdio, for `proxy` and `check`."""

from collections.abc import Sequence

from tooltrace._errors import InputError


def require_command(server: Sequence[str], name: str) -> None:
    """Refuse what follows `--` unless it is a command. `name` is our own command's."""
    if not server:
        raise InputError(f"give the server's command, as in: tooltrace {name} -- npx my-server")
    # The URL is not repeated, since it may hold a key.
    if server[0].lower().startswith(("http://", "https://", "ws://", "wss://")):
        raise InputError(
            "a URL is not a command. Reach a remote server through a stdio bridge: "
            f"tooltrace {name} -- npx -y mcp-remote URL"
        )
