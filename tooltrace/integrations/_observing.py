"""Records an awaited call, for the frameworks that let us stand around one."""

import json
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from time import time_ns
from typing import Any, NamedTuple, TypeVar

from tooltrace._capture import recorder
from tooltrace._capture.call import NO_ORIGIN, Call, Entered, Origin, running
from tooltrace._capture.history import Recent
from tooltrace._capture.judging import NO_RESULT
from tooltrace._capture.outcomes import Verdict
from tooltrace._capture.recorder import JoinedCall, Layer
from tooltrace._capture.tool import Tool, hash_definition
from tooltrace._record import Outcome
from tooltrace._span_format import OPERATION, OPERATION_KEY
from tooltrace.integrations._hooks import guarded

_Value = TypeVar("_Value")

AWAITING_INPUT = Verdict(Outcome.PAUSED, "pause")
REFUSED = Verdict(Outcome.DENIED, "refusal")
UNKNOWN = Verdict(Outcome.UNKNOWN_TOOL, "unknown_tool", "unknown_tool")
MALFORMED = Verdict(
    Outcome.INVALID_ARGS, "malformed_arguments", "JSONDecodeError", "the arguments are not JSON"
)
# Stands for the function of a tool that runs elsewhere. An MCP client's call joins such a tool's.
REMOTE = object()
ATTEMPT = Tool("attempt")

_hashes: Recent[tuple[object, str]] = Recent(1000)


class Ending(NamedTuple):
    """How a call ended. With no verdict, the recorder's rules judge the result or the error."""

    result: Any = NO_RESULT
    error: BaseException | None = None
    verdict: Verdict | None = None


# For an inner layer that leaves the judgement to the outer one.
NO_NEWS = Ending()
# Maps a framework's own signals. None leaves the ending as it is.
Interpret = Callable[[Ending], Ending | None]


async def observe(
    layer: Layer | None, run: Callable[[], Awaitable[_Value]], interpret: Interpret
) -> _Value:
    """Await `run()` as the layer's call, and pass on whatever it returns or raises."""
    if layer is None:
        return await run()
    entered = _enter(layer)
    try:
        result = await run()
    except BaseException as error:
        end(layer, Ending(error=error), interpret)
        raise
    finally:
        if entered is not None:
            layer.leave(entered)
    end(layer, Ending(result), interpret)
    return result


def end(layer: Layer, ending: Ending, interpret: Interpret | None = None) -> None:
    if interpret is not None:
        ending = _apply(interpret, ending) or ending
    if ending is not NO_NEWS:
        layer.end_attempt(ending.result, ending.error, verdict=ending.verdict)
    layer.finish()


@guarded
def _enter(layer: Layer) -> Entered:
    return layer.enter()


@guarded
def _apply(interpret: Interpret, ending: Ending) -> Ending | None:
    return interpret(ending)


@guarded
def attempt_at(layer: Layer | None) -> Layer | None:
    """Begin one run of the tool itself, inside whatever may retry it or reword its failure."""
    return None if layer is None else JoinedCall(call_of(layer), ATTEMPT, NO_ORIGIN)


def call_of(layer: Layer) -> Call:
    return layer if isinstance(layer, Call) else layer.call


def begin_requested(tool: Tool, requested: object, origin: Origin) -> Layer | None:
    """Begin a call that a model asked for, with arguments that may still be JSON text."""
    arguments = parsed(requested)
    if arguments is not None:
        return recorder.begin(tool, arguments, origin)
    layer = recorder.begin(tool, {"_unparsed": requested}, origin)
    if isinstance(layer, Call):
        layer.start.arguments_complete = False
    return layer


def parsed(requested: object) -> Mapping[str, object] | None:
    """Return the arguments, or None if they are not a JSON object."""
    arguments = requested or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            return None
    return arguments if isinstance(arguments, Mapping) else None


def describe(
    framework: str, name: str, description: str | None, schema: object, *functions: object
) -> Tool:
    """Frameworks remake their tool objects freely, so the hash is cached by what it is made of."""
    known = _hashes.get((name, description))
    if known is None or (known[0] is not schema and known[0] != schema):
        known = schema, hash_definition(description, schema)
        _hashes.put((name, description), known)
    return Tool.of_framework(framework, name, *functions, schema_hash=known[1])


def on_tool_span(origin: Origin = NO_ORIGIN) -> Origin:
    """If the current span is a framework's own for this call, have the call share it."""
    trace = sys.modules.get("opentelemetry.trace")
    span: Any = None if trace is None else trace.get_current_span()
    if span is None or not span.is_recording():
        return origin
    attributes = getattr(span, "attributes", None) or {}
    is_for_a_tool = (
        attributes.get(OPERATION_KEY) == OPERATION
        or attributes.get("mcp.method.name") == "tools/call"
    )
    outer = running.get()
    if not is_for_a_tool or "tooltrace.id" in attributes or (outer and outer.span is span):
        return origin
    # Readers of spans take the call's start and duration from it.
    return origin._replace(span=span, seconds_ago=max(0, time_ns() - span.start_time) / 1e9)


@contextmanager
def setting(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # A coroutine may be closed from another context.
            variable.reset(token)
