"""Starts an MCP server and asks it for its tools, for `tooltrace check`."""

import asyncio
import os
from collections.abc import Sequence

from mcp import Client, StdioServerParameters

from tooltrace._errors import InputError
from tooltrace._instrument import uninstrument
from tooltrace._model.catalogue import MAX_TOOLS
from tooltrace._rules.masking import Redactor
from tooltrace._rules.messages.mcp import to_wire_format
from tooltrace._rules.messages.parts import Fields

# A launcher may first have to download the server.
TIMEOUT_SECONDS = 120
_MAX_CAUSE_CHARS = 300


def list_tools(command: Sequence[str]) -> list[Fields]:
    """Start the server, and return its tool definitions in MCP's wire format. No tool is called."""
    uninstrument()  # A sitecustomize may have turned recording on.
    try:
        return asyncio.run(_request_tools(command))
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            cause = f"there was no answer within {TIMEOUT_SECONDS} s"
        else:
            reason = getattr(error, "strerror", None) or " ".join(str(error).split())
            cause = Redactor().text(reason or type(error).__name__, _MAX_CAUSE_CHARS)
        raise InputError(f"cannot list the tools of {command[0]}: {cause}") from None


async def _request_tools(command: Sequence[str]) -> list[Fields]:
    """Request every page of the server's `tools/list`."""
    server = StdioServerParameters(command=command[0], args=[*command[1:]], env=dict(os.environ))
    tools: list[Fields] = []
    cursors: list[str | None] = [None]
    async with asyncio.timeout(TIMEOUT_SECONDS), Client(server) as client:
        while True:
            page = await client.list_tools(cursor=cursors[-1])
            tools += map(to_wire_format, page.tools)
            if not page.next_cursor:
                return tools
            if page.next_cursor in cursors or len(tools) > MAX_TOOLS:
                raise ValueError("its list does not end")
            cursors.append(page.next_cursor)
