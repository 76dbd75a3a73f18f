"""Records a call on the side that sends it."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from tooltrace._capture.handle import NO_OUTCOME, CallHandle, enclosing_call, with_framework_span
from tooltrace._capture.origin import Origin
from tooltrace._config.tools import Tool
from tooltrace._guard import guarded
from tooltrace._model.span_format import PART_OF_KEY
from tooltrace._rules.messages.mcp import accepted_task
from tooltrace._rules.outcomes import NO_RESULT, Ending, unwrap
from tooltrace._rules.outcomes.results import judge_unwrapped
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT
from tooltrace._rules.records import CallContext
from tooltrace.integrations._definitions import REMOTE, describe, is_langchain_adapter
from tooltrace.integrations.mcp import _tasks
from tooltrace.integrations.mcp._sides import (
    CLIENT,
    SERVER,
    interpret_reply,
    note_listed_hints,
    peer_name,
    pending_requests,
    remember_listing,
)

# Collects the names of the calls sent, for FastMCP's client to see whether its call was.
sent_names: ContextVar[set[str] | None] = ContextVar("tooltrace_mcp_sent", default=None)
# Before version 2, the SDK's sessions do not keep their server's name.
server_info_by_session: WeakKeyDictionary[object, object] = WeakKeyDictionary()


async def record_sent_call(
    session: object, name: object, arguments: object, send: Callable[[], Awaitable[Any]]
) -> Any:
    """Await `send()`, which sends a `tools/call`, and record it as the client's call."""
    if (sent := sent_names.get()) is not None:
        sent.add(str(name))
    call = _begin(session, str(name), arguments)
    if call is None or not call.is_open:
        return await send()
    call.interpret = partial(_interpret, call)

    async def send_and_follow() -> Any:
        try:
            result = await send()
        finally:
            # The hints are known only now, since the SDK lists the tools during a first call.
            note_listed_hints(call, session, str(name))
        _tasks.follow_if_task(_tasks.client_tasks, session, call, result)
        return result

    # A proxy's requests go to another server, so they say nothing of who calls this one.
    if not call.is_seen_by(SERVER):
        pending_requests[call] = str(name)
    try:
        return await call.run(send_and_follow)
    finally:
        pending_requests.pop(call, None)


def record_unsent_call(name: object, arguments: object, error: Exception) -> None:
    """Record a call that failed before it could be sent."""
    if (call := _begin(None, str(name), arguments)) is not None:
        call.end(Ending(error=error))


@guarded
def _begin(session: object, name: str, arguments: object) -> CallHandle | None:
    """Start the client's call, or join that of an agent's tool which only forwards to it."""
    outer = enclosing_call()
    if outer.is_seen_by(CLIENT):
        return None  # The middleware and `instrument()` both see this request.
    if outer.tool is not None and _only_forwards(outer.tool, name):
        name = outer.tool.called_as
    origin = with_framework_span(Origin(_peer_names(session)))
    call = CallHandle().begin(describe(CLIENT, name, None, None, REMOTE), arguments, origin)
    if origin.span is not None and not call.is_outermost and call.span and call.id:
        # The client's span may have another tool name, and is exported before the call's.
        origin.span.set_attribute(PART_OF_KEY, call.id)
    return call


@guarded
def remember_received_listing(session: object, reply: object, *, is_recorded: bool) -> None:
    """Keep a `tools/list` reply for the session's calls, and record it if `is_recorded`."""
    remember_listing(session, reply, _peer_names(session) if is_recorded else None)


def _peer_names(session: object) -> CallContext:
    """Return a context with the names of the session's server and client."""
    server = getattr(session, "server_info", None) or (
        session and server_info_by_session.get(session)
    )
    client = getattr(session, "_client_info", None)
    return CallContext(mcp_server=peer_name(server), mcp_client=peer_name(client))


def _only_forwards(tool: Tool, name: str) -> bool:
    """Say whether the running tool is the MCP tool `name`, perhaps under another name."""
    if tool.framework == SERVER:
        return tool.function is None and tool.called_as.endswith(name)
    return is_langchain_adapter(tool.function)


def _interpret(call: CallHandle, ending: Ending) -> Ending | None:
    """Judge a reply. If the client joined an outer tool's call, say only what that cannot see."""
    is_answered = ending.error is None
    ending = interpret_reply(ending) or ending
    if call.is_outermost:
        return ending
    # The outer call goes on through another round, and knows better why it was cancelled.
    goes_on = is_answered and (ending.verdict is AWAITING_INPUT or accepted_task(ending.result))
    if goes_on or not isinstance(ending.error, Exception | None):
        return NO_OUTCOME
    if ending.result is NO_RESULT:
        return ending
    # An `error_if` of the outer tool replaces the rules, and is written for that tool's result.
    reply = unwrap(ending.result)
    if call.options.error_if is not None and not (reply.envelope and reply.envelope.is_flagged):
        return NO_OUTCOME
    return Ending(ending.result, verdict=judge_unwrapped(reply))
