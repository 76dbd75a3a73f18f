"""Runs a litellm function and reads its response, while the SDKs that it calls record nothing."""

import inspect
from collections.abc import Callable
from typing import Any

from tooltrace._guard import guarded
from tooltrace._rules.messages.parts import MALFORMED_CALL
from tooltrace.integrations._model_sdks.exchange import Exchange, is_recorded_by_outer_sdk
from tooltrace.integrations._patcher import Proceed
from tooltrace.integrations._scopes import scoped_value

# Reads a response, and returns what the program gets in its place.
ReadResponse = Callable[[Exchange, Any], Any]


def call_and_read(exchange: Exchange | None, proceed: Proceed, read_response: ReadResponse) -> Any:
    """Call `proceed()` and pass its response through `read_response`, if there is an exchange."""
    if exchange is None:
        return proceed()
    with scoped_value(is_recorded_by_outer_sdk, True):
        try:
            response = proceed()
        except Exception as error:
            _record_if_malformed(exchange, error)
            raise
    if inspect.iscoroutine(response):
        return await_and_read(exchange, lambda: response, read_response)
    return read_response(exchange, response)


async def await_and_read(
    exchange: Exchange | None, proceed: Proceed, read_response: ReadResponse
) -> Any:
    """Await `proceed()` and pass its response through `read_response`, if there is an exchange."""
    if exchange is None:
        return await proceed()
    with scoped_value(is_recorded_by_outer_sdk, True):
        try:
            response = await proceed()
        except Exception as error:
            _record_if_malformed(exchange, error)
            raise
    return read_response(exchange, response)


@guarded
def _record_if_malformed(exchange: Exchange, error: Exception) -> None:
    """Record a malformed call from the error that litellm raises when Gemini gave nothing else."""
    if f"finished with {MALFORMED_CALL}" in str(getattr(error, "message", "")):
        exchange.record_malformed("")
