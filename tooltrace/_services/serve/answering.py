"""Answers readers' queries, one at a time and within limits, so that they hold up no sender."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from io import BytesIO
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tooltrace._errors import InputError
from tooltrace._services.serve import access, bodies
from tooltrace._services.serve.accepting import UnavailableError
from tooltrace._services.serve.queries import QUERIES
from tooltrace._store import queries
from tooltrace._store.local.database import BusyError
from tooltrace._store.local.store import LocalSession, LocalStore

# This counts the query that is running, and those whose body is still arriving.
MAX_WAITING = 16
_logger = logging.getLogger("tooltrace")


def route(store: LocalStore, read_token: str | None) -> Route:
    """Return the route that answers the queries in `QUERIES`."""
    by_name = {query.__name__: query for query in QUERIES}
    waiting = asyncio.Semaphore(MAX_WAITING)
    # The store admits one session at a time, so a second thread would only wait.
    worker = ThreadPoolExecutor(1, "tooltrace-query")

    async def answer(request: Request) -> Response:
        access.check_reader(request.headers, read_token)
        if (name := request.path_params["name"]) == queries.CLOCK:
            now = msgspec.msgpack.encode(datetime.now(UTC))
            return Response(now, media_type=queries.MEDIA_TYPE)
        if name not in by_name:
            raise InputError(f"this server has no query {name!r:.60}: upgrade it")
        if waiting.locked():
            raise UnavailableError(f"{MAX_WAITING} queries are waiting already: try again")
        query, deadline = by_name[name], time.monotonic() + queries.MAX_SECONDS
        try:
            async with waiting, asyncio.timeout(queries.MAX_SECONDS):
                await bodies.spool(request, body := BytesIO(), queries.MAX_QUERY_BYTES)
                arguments = queries.decode_arguments(query, body.getvalue())
                work = worker.submit(_run, store, query, arguments, deadline)
                return Response(await asyncio.wrap_future(work), media_type=queries.MEDIA_TYPE)
        except TimeoutError:
            raise UnavailableError(
                f"there was no answer within {queries.MAX_SECONDS} s. The store is busy, or the "
                "query is too large: ask about a shorter period, or run it beside the store"
            ) from None

    return Route(queries.ROUTE + "/{name}", answer, methods=["POST"])


def _run(
    store: LocalStore, query: queries.Query, arguments: dict[str, Any], deadline: float
) -> bytes:
    try:
        with ExitStack() as resources:
            session = _open(store, resources, deadline)
            with session.time_limit.until(deadline):
                answer = queries.encode_answer(query(session, **arguments), session.dropped())
    except (InputError, UnavailableError, TimeoutError):
        raise
    except Exception as error:
        # The text of an unexpected error may quote content, so only its type is told.
        failure = f"the query {query.__name__} raised {type(error).__name__}"
        _logger.warning("tooltrace: %s", failure)
        raise HTTPException(500, failure) from None
    if len(answer) > queries.MAX_ANSWER_BYTES:
        limit = queries.MAX_ANSWER_BYTES // 2**20
        raise InputError(f"the answer is over {limit} MiB: narrow the filters")
    return answer


def _open(store: LocalStore, resources: ExitStack, deadline: float) -> LocalSession:
    """Open a session. A query may wait longer for the store than the rest of the server does."""
    while time.monotonic() < deadline:
        try:
            with suppress(BusyError):
                return resources.enter_context(store.session())
        except InputError as error:
            raise UnavailableError(str(error)) from None
    raise TimeoutError
