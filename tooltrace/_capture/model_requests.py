"""Tracks the tool calls that models have asked for, and matches each to the tool's run."""

import sys
from contextvars import ContextVar
from itertools import islice
from threading import RLock
from time import perf_counter
from traceback import walk_stack

from msgspec.structs import replace

from tooltrace._capture import runtime
from tooltrace._capture.call import RUNNING, running
from tooltrace._capture.origin import Origin
from tooltrace._config.tools import MODEL_SDK, Tool, cached_hash, declared_tools
from tooltrace._guard import guarded
from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages.claims import StartingTool, claim_call
from tooltrace._rules.messages.pending_calls import ModelResponse, PendingCall, PendingCalls
from tooltrace._rules.records import CallContext
from tooltrace._sinks.forking import register_after_fork

_FRAMES_SEARCHED = 30
# These modules are on every stack, with functions such as `run` that could pass for a tool.
_NOT_TOOLS = ("tooltrace.", "threading", "concurrent.", "asyncio.")

pending = PendingCalls()
lock = RLock()
# The last reply with calls that was read in this thread or task.
latest_reply: ContextVar[ModelResponse | None] = ContextVar("tooltrace_reply", default=None)


def request_context(call: PendingCall) -> CallContext:
    """Return what the model's response said about a call that it asked for."""
    reply = call.reply
    return CallContext(
        tool_call_id=call.asked.id,
        model=reply.model,
        run_id=reply.run_id,
        conversation_id=reply.block.id if reply.block else None,
    )


def is_recorded_where_it_runs(name: str) -> bool:
    """Say whether a wrapper or a framework's hook records the runs of the tool with this name."""
    watched = runtime.current().history.watched_tools
    return name in declared_tools or bool(pending.claimed_names.get(name) or watched.get(name))


@guarded
def skip_request(call_id: str) -> None:
    """Keep a model's request from being recorded, as for a hand-off, which runs no tool."""
    with lock:
        for call in pending.by_id.get(call_id):
            call.is_recorded |= call.reply is latest_reply.get() or pending.has_own_id(call.asked)


@guarded
def match_model_request(tool: Tool, arguments: object, origin: Origin) -> Origin:
    """If a model asked for the tool that is starting, add that request's details to `origin`.

    The request is then marked as recorded, so that its result makes no second record.
    """
    if tool.framework == MODEL_SDK:
        return origin
    outer, given_id = running.get(), origin.context.tool_call_id
    run = StartingTool(
        names=tuple({tool.called_as, tool.name}),
        arguments=parse_arguments(arguments) or {},
        tool_call_id=None if given_id is None else str(given_id),
        latest=latest_reply.get(),
        enclosing_id=outer.start.id
        if outer and outer.state is RUNNING and outer.start.model
        else None,
        now=perf_counter(),
        is_helper_of=_is_on_the_stack,
        is_declared=declared_tools.__contains__,
    )
    with lock:
        call = claim_call(pending, run)
    if call is None:
        return origin
    name, context = call.asked.name, request_context(call)
    if tool.schema_hash is None and (offer := call.reply.offers.get(name)):
        context = replace(context, schema_hash=cached_hash(name, offer.description, offer.schema))
    # Calls with bad arguments never reach the function, and can only have the model's name for it.
    is_renamed = tool.framework is None and tool.options.name is None and name != tool.name
    return replace(
        origin,
        context=origin.context.with_defaults(context),
        turn=call.reply.turn if origin.turn is None else origin.turn,
        requested_name=name if is_renamed else None,
    )


def _is_on_the_stack(name: str) -> bool:
    """Say whether a function with this name is among the nearest callers."""
    frames = islice(walk_stack(sys._getframe()), _FRAMES_SEARCHED)
    return any(
        frame.f_code.co_name == name
        and not str(frame.f_globals.get("__name__")).startswith(_NOT_TOOLS)
        for frame, _ in frames
    )


def _reset_after_fork() -> None:
    """Give up on the open requests in a forked child, since the parent will record them."""
    global lock
    lock = RLock()
    for call in pending.open:
        call.is_given_up = True


register_after_fork(_reset_after_fork)
