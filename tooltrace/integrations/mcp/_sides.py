"""Keeps the two sides of an MCP call apart, and reads the replies that both of them see."""

import re
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from tooltrace._capture import runtime
from tooltrace._capture.handle import CallHandle, enclosing_call
from tooltrace._capture.origin import NO_ORIGIN, Origin
from tooltrace._guard import guarded
from tooltrace._rules.messages.mcp import hints_of, tool_call_id_in
from tooltrace._rules.outcomes import Ending
from tooltrace._rules.outcomes.mcp import judge_protocol_error
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT
from tooltrace._rules.records import CallContext
from tooltrace.integrations._mcp_listing import McpToolListing

CLIENT, SERVER = "mcp_client", "mcp_server"
_DEFAULT_NAME = "mcp-server"
_GENERATED_NAME = r"FastMCP\w*(?:-.+)?-[0-9a-f]{4}"

# The tool name of each call that a client in this process has sent and is waiting for.
pending_requests: dict[object, str] = {}
# The servers whose calls an agent's integration records itself, each with its tools by name.
agent_servers: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()
# The lists of tools that each client session has received, or each server has sent.
_listings: WeakKeyDictionary[object, McpToolListing] = WeakKeyDictionary()


def peer_name(peer: object) -> str | None:
    """Return the name of a server or client, unless FastMCP made it up for this run alone."""
    name = getattr(peer, "name", None)
    return name if isinstance(name, str) and not re.fullmatch(_GENERATED_NAME, name) else None


def server_origin(server: object, request: object, tool: str, origin: Origin) -> Origin:
    """Return the origin of a call that `server` has received. `request` is the SDK's context."""
    name, session = peer_name(server), getattr(request, "session", None)
    init_params = getattr(session, "client_params", None)
    client = getattr(init_params, "client_info", None) or getattr(init_params, "clientInfo", None)
    service = _service_of(None if name == _DEFAULT_NAME else name, tool)
    # A tool that calls another of its server's tools is still inside the client's one request.
    meta = None if enclosing_call().is_seen_by(SERVER) else getattr(request, "meta", None)
    context = CallContext(
        service=service,
        tool_call_id=tool_call_id_in(meta),
        mcp_server=name,
        mcp_client=peer_name(client),
    )
    return replace(origin, context=context)


def _service_of(server_name: str | None, tool: str) -> str | None:
    """Return the service of a server's record, or None to keep the enclosing or configured one.

    A server with no chosen service goes by its own name. One in its caller's process does too, or
    by the caller's service plus `-server` if it has no name or the same one.
    """
    caller, settings = enclosing_call(), runtime.current().settings
    if caller.is_seen_by(SERVER) and not caller.is_seen_by(CLIENT):
        return None
    if caller.record_so_far is None and tool not in list(pending_requests.values()):
        return None if settings.service_was_chosen else server_name
    # Both sides are in this process, and under one service the call would count twice.
    taken = (caller.record_so_far or settings).service
    return server_name if server_name and server_name != taken else f"{taken}-server"


def interpret_reply(ending: Ending) -> Ending | None:
    """Map MCP's requests for input and its protocol errors to verdicts, on either side."""
    result: Any = ending.result
    kind = result.get("resultType") if type(result) is dict else getattr(result, "result_type", "")
    if kind == "input_required":
        return Ending(verdict=AWAITING_INPUT)
    # Its subclasses are the SDK's own, such as for a lost connection, and their names say more.
    if type(ending.error).__name__ in ("MCPError", "McpError"):
        refusal: Any = getattr(ending.error, "error", ending.error)
        return Ending(verdict=judge_protocol_error(refusal.code, refusal.message))
    return None


@guarded
def remember_listing(peer: object, reply: object, context: CallContext | None) -> None:
    """Keep a reply to `tools/list`. With a `context`, record it too."""
    listing = McpToolListing() if peer is None else _listings.setdefault(peer, McpToolListing())
    listing.add(getattr(reply, "root", reply), context)


@guarded
def remember_served_listing(server: object, request: object, reply: object) -> None:
    """Keep and record a server's reply to `tools/list`, under the service of its calls."""
    remember_listing(server, reply, server_origin(server, request, "", NO_ORIGIN).context)


@guarded
def note_listed_hints(call: CallHandle, peer: object, name: str) -> None:
    """Record what the tool's annotations said when `peer` last listed it."""
    listing = None if peer is None else _listings.get(peer)
    if listing is not None and (listed := listing.tools.get(name)):
        call.set_context(listed.hints, only_gaps=True)


@guarded
def note_hints(call: CallHandle, tool: object) -> None:
    """Record what a tool's annotations say, in the fields that the call has not set itself.

    The annotations do not become options of the tool, since a registry trusts its options.
    """
    call.set_context(hints_of(tool), only_gaps=True)
