"""A store that a `tooltrace serve` holds. The server runs each query, and sends its answer."""

import urllib.error
import urllib.request
from collections.abc import Callable
from datetime import datetime
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from typing import Concatenate

import msgspec

from tooltrace._config import Server
from tooltrace._config.tokens import token_from_variable
from tooltrace._errors import InputError
from tooltrace._http import open_without_redirects
from tooltrace._store import queries
from tooltrace._store.interface import DroppedCounts, QueryArguments, QueryResult, Session, Source

# The server gives up first, so that it can say why.
_ANSWER_SECONDS = queries.MAX_SECONDS + 10
_CLOCK_SECONDS = 10
_MAX_REFUSAL_BYTES = 4096


class RemoteStore(Source):
    """Sends queries to a `tooltrace serve` over HTTP, with the read token."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._token = token_from_variable(queries.TOKEN_VARIABLE)
        if self._token is None:
            raise InputError(f"to read {server}, set {queries.TOKEN_VARIABLE} as on the server")

    def __str__(self) -> str:
        return str(self._server)

    def now(self) -> datetime:
        try:
            return msgspec.msgpack.decode(
                self._post(queries.CLOCK, b"", _CLOCK_SECONDS), type=datetime
            )
        except msgspec.DecodeError:
            raise InputError(f"cannot read {self}: it did not give the time") from None

    def ask(
        self,
        query: Callable[Concatenate[Session, QueryArguments], QueryResult],
        /,
        *args: QueryArguments.args,
        **kwargs: QueryArguments.kwargs,
    ) -> QueryResult:
        return self.ask_with_dropped(query, *args, **kwargs)[0]

    def ask_with_dropped(
        self,
        query: Callable[Concatenate[Session, QueryArguments], QueryResult],
        /,
        *args: QueryArguments.args,
        **kwargs: QueryArguments.kwargs,
    ) -> tuple[QueryResult, DroppedCounts]:
        """Return the query's result, and what the store knows that it is missing."""
        body = queries.encode_arguments(query, args, kwargs)
        if len(body) > queries.MAX_QUERY_BYTES:
            raise InputError(f"a query may be at most {queries.MAX_QUERY_BYTES // 2**20} MiB")
        return queries.decode_answer(query, self._post(query.__name__, body, _ANSWER_SECONDS))

    def _post(self, name: str, body: bytes, seconds: float) -> bytes:
        """Send the query `name`, and return the answer's bytes or raise InputError."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": queries.MEDIA_TYPE}
        request = urllib.request.Request(f"{self}{queries.ROUTE}/{name}", body, headers)
        prefix = f"cannot read {self}: "
        try:
            with open_without_redirects(request, seconds) as reply:
                if (reply.status, reply.headers.get_content_type()) != (200, queries.MEDIA_TYPE):
                    message = _status_message(reply)
                    # The server has understood the query and found a mistake in its arguments.
                    if message and reply.status == HTTPStatus.BAD_REQUEST:
                        prefix = ""
                    cause = _explain_refusal(reply.status, message)
                else:
                    answer = reply.read(queries.MAX_ANSWER_BYTES)
                    # `length` counts the bytes that were announced and have not been read.
                    if not reply.length:
                        return answer
                    cause = "its answer was cut short"
        except (OSError, HTTPException, ValueError) as error:
            cause = _explain_connection_error(
                error.reason if isinstance(error, urllib.error.URLError) else error
            )
        raise InputError(prefix + cause)


class _RpcStatus(msgspec.Struct):
    """The JSON form of a `google.rpc.Status`, which is how the server refuses any POST."""

    code: int
    message: str


def _status_message(reply: HTTPResponse) -> str | None:
    """Return the message in a refusal, or None if `tooltrace serve` did not write the reply."""
    try:
        return msgspec.json.decode(reply.read(_MAX_REFUSAL_BYTES), type=_RpcStatus).message
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _explain_refusal(status: int, message: str | None) -> str:
    if 300 <= status < 400:
        return f"it redirects (HTTP {status}), so give the address that it redirects to"
    if message is None:
        return f"the answer, HTTP {status}, is not from `tooltrace serve`"
    if status == HTTPStatus.NOT_FOUND:
        return f"{message}. Check the address, or upgrade the server"
    return message


def _explain_connection_error(error: object) -> str:
    if reason := getattr(error, "verify_message", None):
        return f"its certificate is not trusted ({reason}). REQUESTS_CA_BUNDLE can name your CA"
    if getattr(error, "reason", None) == "WRONG_VERSION_NUMBER":
        return "it does not speak TLS. Without a proxy in front, its URL starts with http://"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return getattr(error, "strerror", None) or f"the connection failed ({type(error).__name__})"
