"""The google-genai package: `generate_content`, chats, and the functions that it runs itself."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from tooltrace._capture.handle import CallHandle
from tooltrace._capture.model_requests import latest_reply
from tooltrace._guard import guarded
from tooltrace._model.record import Outcome
from tooltrace._rules.messages import ToolCallRequest, gemini
from tooltrace._rules.messages.argument_validation import judge_arguments
from tooltrace._rules.outcomes import Ending, judge_bad_arguments, judge_rejection
from tooltrace.integrations._definitions import describe
from tooltrace.integrations._model_sdks.exchange import Exchange, begin_exchange
from tooltrace.integrations._model_sdks.unanswered import stop_waiting
from tooltrace.integrations._patcher import Hooks, Proceed

_CLIENT = "google.genai._api_client:BaseApiClient"
_FUNCTIONS = "google.genai._extra_utils"
_FRAMEWORK = "google_genai"
_hooks = Hooks("google-genai")
_hooks.unregister = stop_waiting


@guarded
def _exchange_for(path: str, request: Any) -> Exchange | None:
    """Begin an exchange if this request generates content, and else return None."""
    resource, _, method = path.partition("?")[0].rpartition(":")
    if not _hooks.is_instrumented or method not in ("generateContent", "streamGenerateContent"):
        return None
    return begin_exchange(gemini, request, resource.rpartition("models/")[2])


@guarded
def _read_response(exchange: Exchange | None, response: Any) -> None:
    if exchange is not None and response.body:
        exchange.read(json.loads(response.body))


@_hooks.around(f"{_CLIENT}.request")
def _around_request(proceed: Proceed, path: str, request_dict: Any) -> Any:
    exchange = _exchange_for(path, request_dict)
    _read_response(exchange, response := proceed())
    return response


@_hooks.around(f"{_CLIENT}.async_request")
async def _around_async_request(proceed: Proceed, path: str, request_dict: Any) -> Any:
    exchange = _exchange_for(path, request_dict)
    _read_response(exchange, response := await proceed())
    return response


@_hooks.around(f"{_CLIENT}.request_streamed")
def _around_stream(proceed: Proceed, path: str, request_dict: Any) -> Iterator[Any]:
    exchange = _exchange_for(path, request_dict)
    with closing(proceed()) as chunks:
        for chunk in chunks:
            _read_response(exchange, chunk)
            yield chunk


@_hooks.around(f"{_CLIENT}.async_request_streamed")
async def _around_async_stream(proceed: Proceed, path: str, request_dict: Any) -> Any:
    async def read_chunks(chunks: Any) -> AsyncIterator[Any]:
        async with aclosing(chunks):
            async for chunk in chunks:
                _read_response(exchange, chunk)
                yield chunk

    exchange = _exchange_for(path, request_dict)
    return read_chunks(await proceed())


@guarded
def _begin(function: Any, arguments: Any) -> CallHandle | None:
    """Begin the call of a function that the SDK runs, or return None if not instrumented."""
    if not _hooks.is_instrumented:
        return None
    tool = describe(_FRAMEWORK, getattr(function, "__name__", ""), None, None, function)
    return CallHandle().begin(tool, arguments)


@guarded
def _record_error(call: CallHandle, error: Exception, function: Any, arguments: Any) -> None:
    """End the attempt with the function's own exception, or as bad arguments if it never ran.

    The SDK raises an error that quotes the arguments, and has the real one as its context.
    """
    cause = error.__context__ if type(error).__name__ == "FunctionInvocationError" else None
    if cause is not None and cause.__traceback__ and cause.__traceback__.tb_next:
        call.end_attempt(Ending(error=cause))
        return
    # The function was never entered. Its schema names the fields, which the error may not.
    reply, name = latest_reply.get(), function.__name__
    misfit = judge_arguments(
        ToolCallRequest(None, name, arguments), reply.offers.get(name) if reply else None
    )
    call.end_attempt(Ending(verdict=misfit or judge_bad_arguments(cause or error)))


@_hooks.around(f"{_FUNCTIONS}:invoke_function_from_dict_args")
def _around_function(proceed: Proceed, args: Any, function_to_invoke: Any) -> Any:
    """Record the call of a function that the SDK runs for the model."""
    with _begin(function_to_invoke, args) or CallHandle() as call:
        try:
            result = proceed()
        except Exception as error:
            _record_error(call, error, function_to_invoke, args)
            raise
        call.end_attempt(Ending(result))
        return result


@_hooks.around(f"{_FUNCTIONS}:invoke_function_from_dict_args_async")
async def _around_async_function(proceed: Proceed, args: Any, function_to_invoke: Any) -> Any:
    """Record the call of an async function that the SDK runs for the model."""
    with _begin(function_to_invoke, args) or CallHandle() as call:
        try:
            result = await proceed()
        except Exception as error:
            _record_error(call, error, function_to_invoke, args)
            raise
        call.end_attempt(Ending(result))
        return result


@guarded
def _record_unknown_name(response: Any, error: KeyError) -> None:
    """Record the call of an invented tool, whose `KeyError` ends the SDK's loop."""
    for asked in response.function_calls or ():
        if _hooks.is_instrumented and error.args == (asked.name,):
            call = CallHandle().begin(describe(_FRAMEWORK, asked.name), asked.args)
            call.end(Ending(verdict=judge_rejection(Outcome.UNKNOWN_TOOL, None)))
            return


@_hooks.around(f"{_FUNCTIONS}:get_function_response_parts")
def _around_turn(proceed: Proceed, response: Any) -> Any:
    """Record an invented name, if the SDK fails on one while it runs a reply's calls."""
    try:
        return proceed()
    except KeyError as error:
        _record_unknown_name(response, error)
        raise


@_hooks.around(f"{_FUNCTIONS}:get_function_response_parts_async")
async def _around_async_turn(proceed: Proceed, response: Any) -> Any:
    """Do as `_around_turn` does, for the async client."""
    try:
        return await proceed()
    except KeyError as error:
        _record_unknown_name(response, error)
        raise
