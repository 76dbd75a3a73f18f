"""The route for readers' queries, which run one at a time so that they hold up no sender."""

import asyncio
import time
from concurrent.futures import BrokenExecutor
from datetime import UTC, datetime
from functools import partial
from io import BytesIO
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tooltrace._errors import InputError
from tooltrace._services.serve import access, bodies, query_worker
from tooltrace._services.serve.otlp_exports import UnavailableError
from tooltrace._services.serve.queries import QUERIES
from tooltrace._store import queries
from tooltrace._store.local.store import LocalStore

# This counts the query that is running, and those whose body is still arriving.
MAX_WAITING = 16


def route(store: LocalStore, read_token: str | None) -> Route:
    """Return the route that answers the queries in `QUERIES`."""
    by_name = {query.__name__: query for query in QUERIES}
    waiting = asyncio.Semaphore(MAX_WAITING)
    running = asyncio.Lock()
    # Without a read token no query gets as far as the worker.
    worker = query_worker.start() if read_token else None

    async def run(query: queries.Query, arguments: dict[str, Any], deadline: float) -> bytes:
        """Run a query in the worker process, and restart that process if it has died."""
        nonlocal worker
        # Other queries wait here, so that a query which kills the worker fails alone.
        async with running:
            job = partial(query_worker.run, store, query, arguments, deadline)
            assert worker is not None
            try:
                work = worker.submit(job)
            except BrokenExecutor:
                worker = query_worker.start()
                work = worker.submit(job)
            return await asyncio.wrap_future(work)

    async def answer(request: Request) -> Response:
        """Check the read token, run the named query within its deadline, and send the result."""
        access.authorize_reader(request.headers, read_token)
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
                await bodies.receive_into(request, body := BytesIO(), queries.MAX_QUERY_BYTES)
                arguments = queries.decode_arguments(query, body.getvalue())
                found = await run(query, arguments, deadline)
                return Response(found, media_type=queries.MEDIA_TYPE)
        except BrokenExecutor:
            raise UnavailableError("the query was killed, perhaps for lack of memory") from None
        except query_worker.QueryFailedError as error:
            raise UnavailableError(str(error)) from None
        except TimeoutError:
            raise UnavailableError(
                f"there was no answer within {queries.MAX_SECONDS} s. The store is busy, or the "
                "query is too large: ask about a shorter period, or run it beside the store"
            ) from None

    return Route(queries.ROUTE + "/{name}", answer, methods=["POST"])
