"""Watches one call of a litellm function, and keeps the SDKs that it calls from recording."""

import inspect
from collections.abc import Callable
from typing import Any

from tooltrace._guard import guarded
from tooltrace._rules.messages.parts import MALFORMED_CALL
from tooltrace.integrations._model_sdks.exchange import Exchange, is_watched
from tooltrace.integrations._patcher import Proceed
from tooltrace.integrations._scopes import setting

# Reads a response, and returns what the program gets in its place.
Take = Callable[[Exchange, Any], Any]


def watched(exchange: Exchange | None, proceed: Proceed, take: Take) -> Any:
    if exchange is None:
        return proceed()
    with setting(is_watched, True):
        try:
            response = proceed()
        except Exception as error:
            _take_error(exchange, error)
            raise
    if inspect.iscoroutine(response):
        return watched_async(exchange, lambda: response, take)
    return take(exchange, response)


async def watched_async(exchange: Exchange | None, proceed: Proceed, take: Take) -> Any:
    if exchange is None:
        return await proceed()
    with setting(is_watched, True):
        try:
            response = await proceed()
        except Exception as error:
            _take_error(exchange, error)
            raise
    return take(exchange, response)


@guarded
def _take_error(exchange: Exchange, error: Exception) -> None:
    """litellm raises when a malformed call is all that Gemini has produced."""
    if f"finished with {MALFORMED_CALL}" in str(getattr(error, "message", "")):
        exchange.take_malformed("")
