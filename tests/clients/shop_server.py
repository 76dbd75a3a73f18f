"""An MCP server whose one tool answers, fails or hangs, by the order that it is asked for."""

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent

server = MCPServer("shop-server")


@server.tool()
async def get_order(id: int) -> CallToolResult:
    """Return the state of an order."""
    if id == 0:
        await anyio.sleep_forever()
    # Only the flag shows the failure, and not these words.
    text = "Order 7 is with another branch" if id == 7 else "shipped"
    return CallToolResult(content=[TextContent(type="text", text=text)], is_error=id == 7)


server.run()
