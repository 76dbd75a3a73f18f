"""`start_call`, and the little else that an integration may ask of the recorder."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import time_ns
from typing import Any

from tooltrace._capture import runtime
from tooltrace._capture.call import NO_ORIGIN, Call, Origin, running
from tooltrace._capture.conversations import current_block
from tooltrace._capture.decorators import with_probes
from tooltrace._capture.handle import Handle, begin, join
from tooltrace._capture.runtime import capturing, declare
from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._config.tools import Tool, hash_definition
from tooltrace._guard import report_internal
from tooltrace._model.span_format import KEYS, OPERATION, OPERATION_KEY
from tooltrace._rules.history import Recent

__all__ = ["NO_ORIGIN", "Handle", "Origin", "capturing", "declare", "start_call", "with_probes"]

_hashes: Recent[tuple[object, str | None]] = Recent(1000)
# Adds what the model's response said about a call. It is set once a model SDK is hooked.
serve: Callable[[Tool, object, Origin], Origin | None] | None = None


def start_call(
    name: str,
    arguments: object = None,
    *,
    tool_call_id: str | None = None,
    model: str | None = None,
    description: str | None = None,
    schema: Mapping[str, Any] | None = None,
    function: object = None,
    conversation_id: object = None,
    run_id: object = None,
    agent: str | None = None,
    mcp_server: str | None = None,
    mcp_client: str | None = None,
    _origin: Origin | None = None,
) -> Handle:
    """Begin recording a call of the tool `name`. This never raises, and nor does what it returns.

    Use the result as a `with` block around the tool, or call its `end()` from any thread. Before
    that, say what happened with `returned`, `raised` or `rejected`. A call that `traced` or another
    integration also sees is still one record.

    Arguments:
        arguments: a mapping, or the JSON text that the model wrote.
        description, schema: as the model was shown them, so that a change to them is noticed.
        function: what will run. The options of a `traced` on it apply from the start.
        tool_call_id, model, conversation_id, run_id, agent, mcp_server, mcp_client: for the record.
    """
    try:
        name = str(name or "_unnamed")
        origin = _origin or on_tool_span(NO_ORIGIN, name)
        facts = {
            "tool_call_id": tool_call_id,
            "model": model,
            "conversation_id": conversation_id,
            "run_id": run_id,
            "agent": agent,
            "mcp_server": mcp_server,
            "mcp_client": mcp_client,
        }
        origin = origin._replace(facts={**facts, **origin.facts})
        tool = origin.tool or describe(origin.framework, name, description, schema, function)
        if serve is not None and origin.joins != "only":
            # A layer that only joins must not take the model's next call of this tool.
            if origin.joins == "maybe" and (joined := join(tool, origin.facts)):
                return joined
            origin = serve(tool, arguments, origin) or origin
        return begin(tool, arguments, origin)
    except Exception as fault:
        report_internal(fault)
        return Handle(None)


def describe(
    framework: str,
    name: str,
    description: str | None,
    schema: object,
    *functions: object,
    options: Options = NO_OPTIONS,
) -> Tool:
    """Frameworks remake their tool objects freely, so the hash is cached by what it is made of."""
    known = _hashes.get((name, description))
    if known is None or (known[0] is not schema and known[0] != schema):
        known = schema, None
        if description is not None or schema is not None:
            with suppress(TypeError, ValueError):  # A schema may be no JSON.
                known = schema, hash_definition(description, schema)
            _hashes.put((name, description), known)
    return Tool(name, framework, functions, options, known[1])


def on_tool_span(origin: Origin, name: str | None = None) -> Origin:
    """If the current span is a framework's own for this call, have the call share it."""
    trace = sys.modules.get("opentelemetry.trace")
    span: Any = None if trace is None else trace.get_current_span()
    if span is None or not span.is_recording():
        return origin
    attributes = getattr(span, "attributes", None) or {}
    is_for_a_tool = (
        attributes.get(OPERATION_KEY) == OPERATION
        or attributes.get("mcp.method.name") == "tools/call"
    ) and name in (None, attributes.get(KEYS["tool"]))
    outer = running.get()
    if not is_for_a_tool or KEYS["id"] in attributes or (outer and outer.span is span):
        return origin
    # Readers of spans take the call's start and duration from it.
    return origin._replace(span=span, seconds_ago=max(0, time_ns() - span.start_time) / 1e9)


def enclosing_call() -> Call | None:
    call = running.get()
    return call if call is not None and call.is_running else None


def service_was_chosen() -> bool:
    return (runtime.active or runtime.current()).settings.service_was_chosen


def current_conversation() -> str | None:
    block = current_block.get()
    return None if block is None else block.id


def configured_service() -> str:
    return (runtime.active or runtime.current()).settings.service
