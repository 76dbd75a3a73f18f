"""Runs readers' queries in a process of their own.

In the server's process, a query and the senders would each wait for the other's hold on the GIL.
"""

import time
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from tooltrace._errors import InputError
from tooltrace._intake import workers
from tooltrace._store import queries
from tooltrace._store.local import database
from tooltrace._store.local.store import LocalSession, LocalStore

# This bounds the memory and the time that a query takes outside the database.
_MAX_ROWS = 1_000_000
_LOCK_SECONDS = 5


class QueryFailedError(Exception):
    """The query failed because of the server or its store, and not because of its arguments."""


def start() -> Executor:
    """Start the worker process now, so that the first query does not wait for its imports."""
    # The store admits one session at a time, so a second process would only wait.
    worker = workers.pool(1)
    worker.submit(_prepare)
    return worker


def _prepare() -> None:
    """Import the queries in the worker process, and shorten its wait for the store's lock."""
    import_module("tooltrace._services.serve.queries")
    # The wait is repeated until the query's own deadline.
    database.LOCK_TIMEOUT_SECONDS = _LOCK_SECONDS


def run(
    store: LocalStore, query: queries.Query, arguments: dict[str, Any], deadline: float
) -> bytes:
    """Run a query and return its encoded answer.

    Raise TimeoutError at `deadline`, which is a time of `time.monotonic`.
    """
    try:
        with ExitStack() as resources:
            session = _open(store, resources, deadline)
            with session.limits.enforce(deadline, _MAX_ROWS):
                answer = queries.encode_answer(query(session, **arguments), session.dropped())
    except (InputError, QueryFailedError, TimeoutError):
        raise
    except Exception as error:
        # The text of an unexpected error may quote content, so only its type is reported.
        raise QueryFailedError(
            f"the query {query.__name__} raised {type(error).__name__}"
        ) from None
    if len(answer) > queries.MAX_ANSWER_BYTES:
        limit = queries.MAX_ANSWER_BYTES // 2**20
        raise InputError(f"the answer is over {limit} MiB: narrow the filters")
    return answer


def _open(store: LocalStore, resources: ExitStack, deadline: float) -> LocalSession:
    """Open a session, and retry until the deadline while the store is busy."""
    while time.monotonic() < deadline:
        try:
            with suppress(database.BusyError):
                return resources.enter_context(store.session())
        except InputError as error:
            raise QueryFailedError(str(error)) from None
    raise TimeoutError
