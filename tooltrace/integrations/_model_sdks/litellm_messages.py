"""`litellm.anthropic.messages`, which speaks Anthropic's Messages to any provider.

litellm loads it only when it is first used, so it has hooks of its own.
"""

import json
import sys
from typing import Any, Self

from tooltrace._guard import guarded, ignoring
from tooltrace._rules.messages import anthropic
from tooltrace._rules.messages.parts import fields
from tooltrace.integrations._model_sdks.exchange import Exchange, begin_exchange
from tooltrace.integrations._model_sdks.litellm_calls import await_and_read, call_and_read
from tooltrace.integrations._patcher import Hooks, Proceed

_HOME = "litellm.messages.dispatch"
_SYNC, _ASYNC = "anthropic_messages_handler", "anthropic_messages"
# The modules that import those two functions, and the names that they give them.
_IMPORTERS = {
    "litellm": (_SYNC, _ASYNC),
    "litellm.messages": (_SYNC, _ASYNC),
    "litellm.anthropic_interface.messages": (
        "_sync_anthropic_messages",
        "_async_anthropic_messages",
    ),
}
_hooks = Hooks("litellm")


def _reexport_hooked() -> None:
    """Give the hooked functions to the modules that imported them before they were hooked."""
    for importer, names in _IMPORTERS.items():
        held = vars(sys.modules[importer]) if importer in sys.modules else {}
        for name, original in zip(names, (_SYNC, _ASYNC), strict=True):
            hooked = getattr(sys.modules[_HOME], original)
            if held.get(name) is hooked.__wrapped__:
                held[name] = hooked


_hooks.register = _reexport_hooked


class _StreamProxy:
    """Stands in for a stream of server-sent events, and reads each piece as the program takes it.

    Each provider has a stream class of its own, and some are generators, which cannot be hooked.
    """

    __slots__ = ("_exchange", "_partial_line", "_stream")

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange, self._partial_line = stream, exchange, bytearray()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _StreamProxy.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._stream, name, value)

    def _read_and_return(self, exchange: Exchange, piece: Any) -> Any:
        self._read(piece)
        return piece

    @guarded
    def _read(self, piece: Any) -> None:
        """Read the events in one piece of the stream: a dict, or bytes that may end mid-line."""
        if not isinstance(piece, bytes | str):
            self._exchange.read(fields(piece))
            return
        data = piece.encode() if isinstance(piece, str) else piece
        self._partial_line += data
        if b"\n" in data:
            *lines, self._partial_line = self._partial_line.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    with ignoring(ValueError):
                        self._exchange.read(fields(json.loads(line.removeprefix(b"data:"))))


class _SyncStream(_StreamProxy):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return call_and_read(self._exchange, self._stream.__next__, self._read_and_return)


class _AsyncStream(_StreamProxy):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await await_and_read(self._exchange, self._stream.__anext__, self._read_and_return)


class _DualStream(_SyncStream, _AsyncStream):
    pass


def _read_response(exchange: Exchange, response: Any) -> Any:
    """Read a whole response and return it, or return a proxy that reads a stream as it goes."""
    is_sync, is_async = (hasattr(type(response), name) for name in ("__next__", "__anext__"))
    if is_sync:
        return (_DualStream if is_async else _SyncStream)(response, exchange)
    if is_async:
        return _AsyncStream(response, exchange)
    exchange.read(fields(response))
    return response


def _begin_if_instrumented(model: object, **request: object) -> Exchange | None:
    return begin_exchange(anthropic, request, model) if _hooks.is_instrumented else None


@_hooks.around(f"{_HOME}:{_SYNC}")
def _around_create(
    proceed: Proceed, model: Any, messages: Any, tools: Any, tool_choice: Any
) -> Any:
    exchange = _begin_if_instrumented(
        model, messages=messages, tools=tools, tool_choice=tool_choice
    )
    return call_and_read(exchange, proceed, _read_response)


@_hooks.around(f"{_HOME}:{_ASYNC}")
async def _around_async_create(
    proceed: Proceed, model: Any, messages: Any, tools: Any, tool_choice: Any
) -> Any:
    exchange = _begin_if_instrumented(
        model, messages=messages, tools=tools, tool_choice=tool_choice
    )
    return await await_and_read(exchange, proceed, _read_response)
