"""This process's ledger of the calls that models have made, and who takes them from it."""

import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from itertools import islice
from threading import RLock
from time import perf_counter
from traceback import walk_stack

from tooltrace._config.tools import Tool, declared
from tooltrace._guard import guarded
from tooltrace._rules.builder import parse_arguments
from tooltrace._rules.messages.claims import Run, claim
from tooltrace._rules.messages.waiting import Ledger, Reply, Waiting
from tooltrace.integrations import _calls
from tooltrace.integrations._calls import Origin, describe, enclosing_call

FRAMEWORK = "model_sdk"
_FRAMES_SEARCHED = 30
# Their frames are on every stack, with names such as `run`.
_NOT_TOOLS = ("tooltrace.", "threading", "concurrent.", "asyncio.")

ledger = Ledger()
lock = RLock()
# The last reply with calls that was read in this thread or task.
latest: ContextVar[Reply | None] = ContextVar("tooltrace_reply", default=None)


def facts_of(call: Waiting) -> dict[str, object]:
    reply = call.reply
    return {
        "tool_call_id": call.asked.id,
        "model": reply.model,
        "run_id": reply.run_id,
        "conversation_id": reply.conversation_id,
    }


@guarded
def leave_out(call_id: str) -> None:
    """Say that a call is a framework's own device, and no tool's."""
    with lock:
        for call in ledger.by_id.under(call_id):
            call.is_recorded |= call.reply is latest.get() or ledger.has_own_id(call.asked)


@guarded
def _serve(tool: Tool, arguments: object, origin: Origin) -> Origin:
    """If a model asked for the tool that is starting, make this the one record of that call."""
    if not ledger.unclaimed.groups or origin.framework == FRAMEWORK:
        return origin
    outer = enclosing_call()
    enclosing: Mapping[str, object] = outer.builder.fields if outer else {}
    given_id = origin.facts.get("tool_call_id")
    run = Run(
        names=tuple({tool.called_as, tool.name}),
        arguments=parse_arguments(arguments) or {},
        tool_call_id=None if given_id is None else str(given_id),
        latest=latest.get(),
        inside=str(enclosing["id"]) if enclosing.get("model") else None,
        now=perf_counter(),
        is_helper_of=_is_on_the_stack,
        is_declared=declared.__contains__,
    )
    with lock:
        call = claim(ledger, run)
    if call is None:
        return origin
    name, facts = call.asked.name, facts_of(call)
    if tool.framework is None and tool.options.name is None and name != tool.name:
        # Its calls with bad arguments never reach it, and can only have the model's name.
        facts["tool"] = name
    if tool.schema_hash is None and (offer := call.reply.offers.get(name)):
        facts["schema_hash"] = describe(
            FRAMEWORK, name, offer.description, offer.schema
        ).schema_hash
    facts |= {key: value for key, value in origin.facts.items() if value is not None}
    turn = call.reply.turn if origin.turn is None else origin.turn
    return origin._replace(facts=facts, turn=turn)


def _is_on_the_stack(name: str) -> bool:
    frames = islice(walk_stack(sys._getframe()), _FRAMES_SEARCHED)
    return any(
        frame.f_code.co_name == name
        and not str(frame.f_globals.get("__name__")).startswith(_NOT_TOOLS)
        for frame, _ in frames
    )


def _unlock_in_child() -> None:
    global lock
    lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
_calls.serve = _serve
