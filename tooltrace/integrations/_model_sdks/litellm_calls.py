"""Watches one call of a litellm function, and keeps the SDKs that it calls from recording."""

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
    """litellm raises when a malformed call is all that Gemini has produced."""
    if f"finished with {MALFORMED_CALL}" in str(getattr(error, "message", "")):
        exchange.record_malformed("")
