"""Drivers for servers and clients on mcp 1.x and FastMCP 2."""

from contextlib import suppress

import fastmcp
from fastmcp.server.middleware import Middleware
from mcp import types
from mcp.server.fastmcp import FastMCP
from mcp.shared.memory import create_connected_server_and_client_session as connect

from support.situations import Driver, NotOffered
from tooltrace.integrations.fastmcp import ToolTraceMiddleware


def sdk_server(functions):
    server = FastMCP("shop", log_level="CRITICAL")
    for function in functions:
        server.add_tool(function)
    return server


class RetryMiddleware(Middleware):
    async def on_call_tool(self, context, call_next):
        for _ in range(2):
            with suppress(Exception):
                return await call_next(context)
        return await call_next(context)


class OverMCP(Driver):
    async def arun(self, functions, *calls, approve=None, retry=False):
        if approve is not None or any(isinstance(arguments, str) for _, arguments in calls):
            raise NotOffered
        async with self.connect(functions, retry) as client:
            return [(await self.call(client, *call)).content[0].text for call in calls]

    def connect(self, functions, retry):
        if retry:
            raise NotOffered
        return connect(sdk_server(functions))

    async def call(self, client, name, arguments):
        return await client.call_tool(name, arguments)


class SDKServer(OverMCP):
    async def call(self, client, name, arguments):
        """Go below what records a client, as a client in another program would."""
        request = types.CallToolRequest(params={"name": name, "arguments": arguments})
        session = getattr(client, "session", client)
        return await session.send_request(types.ClientRequest(request), types.CallToolResult)


class FastMCPServer(SDKServer):
    def connect(self, functions, retry):
        middleware = [ToolTraceMiddleware()] * self.explicit + [RetryMiddleware()] * retry
        return fastmcp.Client(fastmcp.FastMCP("shop", tools=functions, middleware=middleware))


# By their column in the docs.
DRIVERS = {
    "MCP SDK 1 server": SDKServer,
    "FastMCP 2 server": FastMCPServer,
    "MCP SDK 1 client": OverMCP,
}
