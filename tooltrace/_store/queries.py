"""How a query and its answer travel between a reader and `tooltrace serve`.

A query is a function that takes a session first, and whose other parameters and result have types
that msgspec can decode. Only its name and its arguments are sent, as MessagePack, and never SQL.
The server runs those that `_services/serve/queries.py` lists.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, get_type_hints

import msgspec

from tooltrace._errors import InputError
from tooltrace._store.interface import DroppedCounts

Query = Callable[..., Any]

ROUTE = "/v1/query"
# This name is answered without opening the store.
CLOCK = "clock"
MEDIA_TYPE = "application/vnd.msgpack"
TOKEN_VARIABLE = "TOOLTRACE_READ_TOKEN"
# This counts from the query's arrival, so it includes the wait for the store.
MAX_SECONDS = 30
MAX_QUERY_BYTES = 2**20
MAX_ANSWER_BYTES = 64 * 2**20
_UNDECODABLE = (msgspec.DecodeError, ValueError, OverflowError, RecursionError)


def encode_arguments(query: Query, args: Sequence[object], kwargs: Mapping[str, object]) -> bytes:
    """Encode the query's arguments after the session, as a map by name."""
    _, *given = inspect.signature(query).bind(None, *args, **kwargs).arguments.items()
    try:
        return msgspec.msgpack.encode(dict(given))
    except (TypeError, OverflowError, UnicodeError) as error:
        raise InputError(f"this cannot be sent to a server: {error}") from None


def decode_arguments(query: Query, body: bytes) -> dict[str, Any]:
    """Return the arguments as the query's types, or refuse them."""
    try:
        given = msgspec.msgpack.decode(body, type=dict[str, msgspec.Raw])
        inspect.signature(query).bind(None, **given)
        types = _types(query)
        return {name: msgspec.msgpack.decode(raw, type=types[name]) for name, raw in given.items()}
    except (*_UNDECODABLE, TypeError) as error:
        raise InputError(
            f"the query {query.__name__} does not take these arguments: {error!s:.200}. "
            "If the reader is newer than the server, upgrade the server"
        ) from None


def encode_answer(answer: object, dropped: DroppedCounts) -> bytes:
    return msgspec.msgpack.encode((answer, dropped))


def decode_answer(query: Query, body: bytes) -> tuple[Any, DroppedCounts]:
    """Return the query's result, and what the store knows that it is missing."""
    try:
        answer, dropped = msgspec.msgpack.decode(body, type=tuple[msgspec.Raw, DroppedCounts])
        return msgspec.msgpack.decode(answer, type=_types(query)["return"]), dropped
    except _UNDECODABLE as error:
        raise InputError(
            f"the server's answer cannot be read: {error!s:.200}. "
            "Use the same release of tooltrace here as there"
        ) from None


@cache
def _types(query: Query) -> dict[str, Any]:
    return get_type_hints(query, include_extras=True)
