"""Keeps the two sides of an MCP call apart, and reads the replies that both of them see."""

import re
from typing import Any

from tooltrace._config.settings import service_was_chosen
from tooltrace._rules.outcomes import judge_flagged
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT
from tooltrace.integrations._calls import Origin, configured_service, enclosing_call
from tooltrace.integrations._observing import Ending

CLIENT, SERVER = "mcp_client", "mcp_server"
_INVALID_PARAMS = -32602
_DEFAULT_NAME = "mcp-server"
_GENERATED_NAME = r"FastMCP\w*(?:-.+)?-[0-9a-f]{4}"

# This process's own requests that are on their way, and the tool that each names.
awaited: dict[object, str] = {}


def name_in(party: object) -> str | None:
    """Return the name of a server or client, unless FastMCP made it up for this run alone."""
    name = getattr(party, "name", None)
    return name if isinstance(name, str) and not re.fullmatch(_GENERATED_NAME, name) else None


def served_by(server: object, session: object, tool: str, origin: Origin) -> Origin:
    """Return the origin of a call that `server` has received over `session`."""
    name = name_in(server)
    client = getattr(getattr(session, "client_params", None), "client_info", None)
    service = _service_of(None if name == _DEFAULT_NAME else name, tool)
    facts = {"service": service, "mcp_server": name, "mcp_client": name_in(client)}
    return origin._replace(facts=facts, framework=SERVER, joins="never")


def _service_of(server_name: str | None, tool: str) -> str | None:
    """Return the service of a server's record. None keeps the enclosing or configured one."""
    caller = enclosing_call()
    if caller is not None and SERVER in caller.layers and CLIENT not in caller.layers:
        return None
    if caller is None and tool not in list(awaited.values()):
        return None if service_was_chosen() else server_name
    # Both sides are in this process, and under one service the call would count twice.
    taken = configured_service() if caller is None else caller.builder.fields["service"]
    return server_name if server_name and server_name != taken else f"{taken}-server"


def interpret_reply(ending: Ending) -> Ending | None:
    """Map the protocol's own signals, which are the same on both sides of the wire."""
    result: Any = ending.result
    kind = result.get("resultType") if type(result) is dict else getattr(result, "result_type", "")
    if kind == "input_required":
        return Ending(verdict=AWAITING_INPUT)
    refusal: Any = getattr(ending.error, "error", None)
    if getattr(refusal, "code", None) == _INVALID_PARAMS:
        # The protocol has this one code for an unknown tool and for bad arguments.
        return Ending(verdict=judge_flagged(f"MCP error {_INVALID_PARAMS}: {refusal.message}"))
    return None
