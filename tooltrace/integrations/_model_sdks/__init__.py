"""The model SDKs, whose requests and responses show the tool calls of a hand-written loop."""
