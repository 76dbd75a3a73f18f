"""The tool registry, and the checks and replay that are built on it."""
