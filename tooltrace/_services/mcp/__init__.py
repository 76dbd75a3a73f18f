"""`tooltrace mcp`: health, findings and calls, for a coding assistant to read."""
