"""`tooltrace proxy`: stands in front of an MCP server on stdio, and records its tool calls."""
