"""Records the tool calls of the Claude Agent SDK.

Most of its tools run in the Claude Code process, so this reads the messages as they pass the SDK's
transport. The handlers of `create_sdk_mcp_server` run in this process, and are wrapped too.
"""

import dataclasses
import functools
import pkgutil
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

from tooltrace._guard import guarded, ignoring
from tooltrace.integrations._agents.claude_messages import ClaudeSession
from tooltrace.integrations._agents.requested_call import FoundTool
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value
from tooltrace.integrations.mcp._sides import agent_servers

_hooks = Hooks("claude-agent-sdk", used_by="claude_agent_sdk:ClaudeAgentOptions.__init__")
# The task that reads messages sets this. The tasks that it starts to run the tools' handlers
# inherit it.
_session: ContextVar[ClaudeSession | None] = ContextVar("tooltrace_claude_session", default=None)


class _WatchedTransport:
    """Stands in for the SDK's transport, and shows each message to a `ClaudeSession`."""

    def __init__(self, transport: Any, session: ClaudeSession) -> None:
        self._transport, self._session = transport, session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    async def read_messages(self) -> AsyncIterator[Any]:
        async for message in self._transport.read_messages():
            if _hooks.is_instrumented:
                self._session.on_received(message)
            yield message

    async def write(self, data: str) -> None:
        self._session.on_sent(data)
        await self._transport.write(data)


@guarded
def _watch_transport(query: Any) -> ClaudeSession:
    """Put a `_WatchedTransport` on the SDK's query, and return the session that it feeds."""
    session = ClaudeSession(query.sdk_mcp_servers)
    query.transport = _WatchedTransport(query.transport, session)
    return session


@_hooks.around("claude_agent_sdk._internal.query:Query._read_messages")
async def _around_reading(proceed: Proceed, self: Any) -> Any:
    """Record the calls in a connection's messages, and end those still open when it closes."""
    if not _hooks.is_instrumented or (session := _watch_transport(self)) is None:
        return await proceed()
    try:
        with scoped_value(_session, session):
            return await proceed()
    finally:
        session.close()


@guarded
def _wrap_handler(tool: Any, definitions: dict[str, FoundTool]) -> Any:
    """Return a copy of the tool, whose handler runs inside the call that the model asked for."""
    schema = None
    with ignoring(Exception):  # The SDK reports a bad schema itself.
        schema = pkgutil.resolve_name("claude_agent_sdk:_build_input_schema")(tool)
    definition = definitions[tool.name] = FoundTool(tool.handler, tool.description, schema)

    @functools.wraps(tool.handler)
    async def handler(arguments: Any) -> Any:
        session, run = _session.get(), functools.partial(tool.handler, arguments)
        if session is None or not _hooks.is_instrumented:
            return await run()
        return await session.run(tool.name, definition, arguments, run)

    return dataclasses.replace(tool, handler=handler)


@_hooks.around("claude_agent_sdk:create_sdk_mcp_server")
def _around_server(proceed: Proceed, tools: Any) -> Any:
    """Wrap the handler of each tool of a new MCP server that runs in this process."""
    if not _hooks.is_instrumented or not isinstance(tools, list | tuple):
        return proceed()
    definitions: dict[str, FoundTool] = {}
    config = proceed(tools=[_wrap_handler(tool, definitions) or tool for tool in tools])
    with ignoring(KeyError, TypeError):
        agent_servers[config["instance"]] = definitions
    return config
