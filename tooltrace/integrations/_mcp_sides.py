"""Keeps the two sides of an MCP call apart, and reads the replies that both of them see."""

import os
from typing import Any

from tooltrace import _config
from tooltrace._capture import runtime
from tooltrace._capture.call import Call, running
from tooltrace._capture.outcomes import judge_flagged
from tooltrace.integrations._observing import AWAITING_INPUT, Ending

CLIENT, SERVER = "mcp_client", "mcp_server"
_INVALID_PARAMS = -32602

# This process's own requests that are on their way, and the tool that each names.
awaited: dict[object, str] = {}


def service_of(server_name: str | None, tool: str) -> str | None:
    """Return the service of a server's record. None keeps the enclosing or configured one."""
    caller = running.get()
    if caller is not None and caller.finished:
        caller = None
    if caller is not None and is_serving(caller):
        return None
    configured = (runtime.active or runtime.current()).settings.service
    if caller is None and tool not in list(awaited.values()):
        return None if _service_was_chosen() else server_name
    # Both sides are in this process, and under one service the call would count twice.
    taken = configured if caller is None else caller.start.service
    return server_name if server_name and server_name != taken else f"{taken}-server"


def is_serving(call: Call) -> bool:
    return SERVER in call.layers and CLIENT not in call.layers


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


def _service_was_chosen() -> bool:
    return bool(
        "service" in _config.configured
        or os.environ.get("TOOLTRACE_SERVICE", "").strip()
        or os.environ.get("OTEL_SERVICE_NAME")
        or "service.name=" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    )
