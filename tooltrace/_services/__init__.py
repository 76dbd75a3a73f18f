"""The long-running commands: `serve`, `watch`, `proxy` and `mcp`."""
