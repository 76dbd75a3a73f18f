"""The hooks that openai and anthropic share, since their clients come from one generator.

Every body and stream event passes `_process_response_data` as a plain dict when the program reads
it. So no response is wrapped, and none is read ahead.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from tooltrace._guard import guarded
from tooltrace._rules.history import Recent
from tooltrace._rules.messages.parts import Provider, fields, text
from tooltrace.integrations._model_sdks.exchange import Exchange, begin_exchange
from tooltrace.integrations._model_sdks.unanswered import stop_waiting
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value

_sending: ContextVar[Exchange | None] = ContextVar("tooltrace_sending", default=None)
_by_response: WeakKeyDictionary[Any, tuple[Exchange, bool]] = WeakKeyDictionary()
# By their ids, the responses that were begun in the background, and are fetched later.
_background_responses: Recent[Exchange] = Recent(64)


def add_client_hooks(hooks: Hooks, package: str, paths: Mapping[str, Provider]) -> None:
    """Hook the requests to these paths, which each have their provider's parser."""
    base = f"{package}._base_client"
    hooks.unregister = stop_waiting

    @guarded
    def exchange_for(options: Any) -> Exchange | None:
        if not hooks.everywhere:
            return None
        path = options.url.partition("?")[0]
        if options.method.lower() == "get":
            return _background_responses.get(path)
        if (provider := paths.get(path)) is None:
            return None
        request = {**fields(options.json_data), **fields(options.extra_json)}
        return begin_exchange(provider, request, request.get("model"))

    @hooks.around(f"{base}:SyncAPIClient.request")
    def around_request(proceed: Proceed, options: Any) -> Any:
        with scoped_value(_sending, exchange_for(options)):
            return proceed()

    @hooks.around(f"{base}:AsyncAPIClient.request")
    async def around_async_request(proceed: Proceed, options: Any) -> Any:
        with scoped_value(_sending, exchange_for(options)):
            return await proceed()

    @hooks.around(f"{base}:SyncAPIClient._process_response")
    def around_response(proceed: Proceed, response: Any, stream: bool) -> Any:
        _link_response(response, stream)
        return proceed()

    @hooks.around(f"{base}:AsyncAPIClient._process_response")
    async def around_async_response(proceed: Proceed, response: Any, stream: bool) -> Any:
        _link_response(response, stream)
        return await proceed()

    @hooks.around(f"{base}:BaseClient._process_response_data")
    def around_parsing(proceed: Proceed, data: Any, response: Any) -> Any:
        _read_response(data, response)
        return proceed()


@guarded
def _link_response(response: Any, is_stream: bool) -> None:
    if (exchange := _sending.get()) is not None:
        _by_response[response] = exchange, is_stream


@guarded
def _read_response(data: Any, response: Any) -> None:
    exchange, is_stream = _by_response.get(response, (None, False))
    if exchange is None or not isinstance(data, dict):
        return
    if data.get("background") and data.get("status") in ("queued", "in_progress"):
        _background_responses.put(f"/responses/{text(data.get('id'))}", exchange)
    exchange.read(data)
    if not is_stream:
        del _by_response[response]  # A raw response may be parsed again.
