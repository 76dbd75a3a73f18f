"""litellm's `completion` and `responses`, for every provider behind them.

Its callbacks run in the background, often after the tools that the response asked for. So its
functions are wrapped, and the SDKs that they call are told to record nothing.
"""

import sys
from typing import Any
from weakref import WeakKeyDictionary

import litellm

from tooltrace._guard import guarded
from tooltrace._rules.messages import openai_chat, openai_responses
from tooltrace._rules.messages.parts import Provider, fields
from tooltrace.integrations._model_sdks.exchange import Exchange, begin_exchange
from tooltrace.integrations._model_sdks.litellm_calls import await_and_read, call_and_read
from tooltrace.integrations._model_sdks.unanswered import stop_waiting
from tooltrace.integrations._patcher import Hooks, Proceed

_FUNCTIONS = {
    "completion": "litellm.main",
    "acompletion": "litellm.main",
    "responses": "litellm.responses.main",
    "aresponses": "litellm.responses.main",
}
_CHAT_STREAM = "litellm.litellm_core_utils.streaming_handler:CustomStreamWrapper"
_EVENTS = "litellm.responses.streaming_iterator"
_BRIDGED = "litellm.responses.litellm_completion_transformation.streaming_iterator"
_DUAL_STREAMS = (
    _CHAT_STREAM,
    f"{_EVENTS}:MockResponsesAPIStreamingIterator",
    f"{_BRIDGED}:LiteLLMCompletionStreamingIterator",
)
_hooks = Hooks("litellm")
_by_stream: WeakKeyDictionary[Any, Exchange] = WeakKeyDictionary()


def _targets(name: str) -> list[str]:
    """Return where to hook a function: its module, and `litellm` if another tracer wrapped it."""
    home = _FUNCTIONS[name]
    if getattr(litellm, name, None) is getattr(sys.modules.get(home), name, None):
        return [f"{home}:{name}"]
    return [f"{home}:{name}", f"litellm:{name}"]


def _reexport_hooked() -> None:
    """Export the hooked functions from `litellm`. Pickling needs both names to be one object."""
    for name, module in _FUNCTIONS.items():
        hooked = getattr(sys.modules.get(module), name, None)
        if hooked and getattr(litellm, name, None) is getattr(hooked, "__wrapped__", hooked):
            setattr(litellm, name, hooked)


_hooks.register, _hooks.unregister = _reexport_hooked, stop_waiting


def _begin_if_instrumented(provider: Provider, model: object, **request: object) -> Exchange | None:
    return begin_exchange(provider, request, model) if _hooks.is_instrumented else None


def _read_response(exchange: Exchange, response: Any) -> Any:
    _read_or_link(exchange, response)
    return response


@guarded
def _read_or_link(exchange: Exchange, response: Any) -> None:
    """Read a whole response now, or link a stream to its exchange so that its chunks are read."""
    if hasattr(type(response), "__next__") or hasattr(type(response), "__anext__"):
        _by_stream[response] = exchange
    else:
        exchange.read(fields(response))


@_hooks.around(*_targets("completion"))
def _around_completion(
    proceed: Proceed, model: Any, messages: Any, tools: Any, functions: Any, tool_choice: Any
) -> Any:
    request = {"messages": messages, "tools": tools, "functions": functions}
    return call_and_read(
        _begin_if_instrumented(openai_chat, model, tool_choice=tool_choice, **request),
        proceed,
        _read_response,
    )


@_hooks.around(*_targets("acompletion"))
async def _around_async_completion(
    proceed: Proceed, model: Any, messages: Any, tools: Any, functions: Any, tool_choice: Any
) -> Any:
    request = {"messages": messages, "tools": tools, "functions": functions}
    exchange = _begin_if_instrumented(openai_chat, model, tool_choice=tool_choice, **request)
    return await await_and_read(exchange, proceed, _read_response)


@_hooks.around(*_targets("responses"))
def _around_responses(
    proceed: Proceed, model: Any, input: Any, tools: Any, prompt: Any, tool_choice: Any
) -> Any:
    request = {"input": input, "tools": tools, "prompt": prompt}
    return call_and_read(
        _begin_if_instrumented(openai_responses, model, tool_choice=tool_choice, **request),
        proceed,
        _read_response,
    )


@_hooks.around(*_targets("aresponses"))
async def _around_async_responses(
    proceed: Proceed, model: Any, input: Any, tools: Any, prompt: Any, tool_choice: Any
) -> Any:
    request = {"input": input, "tools": tools, "prompt": prompt}
    exchange = _begin_if_instrumented(openai_responses, model, tool_choice=tool_choice, **request)
    return await await_and_read(exchange, proceed, _read_response)


@_hooks.around(
    f"{_EVENTS}:SyncResponsesAPIStreamingIterator.__next__",
    *(f"{stream}.__next__" for stream in _DUAL_STREAMS),
)
def _around_chunk(proceed: Proceed, self: Any) -> Any:
    """Read the next chunk. A stream may send its request only now, through another SDK."""
    return call_and_read(_by_stream.get(self), proceed, _read_response)


@_hooks.around(
    f"{_EVENTS}:ResponsesAPIStreamingIterator.__anext__",
    *(f"{stream}.__anext__" for stream in _DUAL_STREAMS),
)
async def _around_async_chunk(proceed: Proceed, self: Any) -> Any:
    return await await_and_read(_by_stream.get(self), proceed, _read_response)
