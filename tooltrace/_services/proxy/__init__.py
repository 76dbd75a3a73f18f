"""`tooltrace proxy`: stands in front of an MCP server on stdio, and records its tool calls.

`relay.py` passes the bytes on, and gives a copy to `recorder.py`. Its thread parses them with
`framing.py`, and `connection.py` turns the messages into records.
"""
