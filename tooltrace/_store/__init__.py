"""Where recorded calls are read from: a local folder or ClickHouse, behind one interface.

    store = open_store(_config.store_location(given))
    with store.session() as session:
        p95 = session.dialect.quantile("duration_seconds", 0.95, where="outcome IN $timed")
        rows = session.query(
            f"SELECT tool, count(*), {p95} FROM calls WHERE started_at >= $since GROUP BY tool",
            {"timed": TIMED, "since": since},
        )

`interface` describes a session and its SQL, and `dialect` what the two databases spell differently.
A reader that also takes a server's URL calls `open_source(location).ask(query, ...)` instead.
"""

from tooltrace._config import Server, StoreLocation
from tooltrace._errors import InputError, require_extra
from tooltrace._store.dialect import Dialect
from tooltrace._store.interface import (
    DroppedCounts,
    OnProgress,
    Params,
    RunningCall,
    Session,
    Source,
    Store,
)

__all__ = [
    "Dialect",
    "DroppedCounts",
    "OnProgress",
    "Params",
    "RunningCall",
    "Session",
    "Source",
    "Store",
    "open_source",
    "open_store",
]


def open_source(location: StoreLocation) -> Source:
    """Return the object that answers queries about `location`, which may be a server's URL."""
    if isinstance(location, Server):
        from tooltrace._store.remote import RemoteStore

        return RemoteStore(location)
    return open_store(location)


def open_store(location: StoreLocation) -> Store:
    """Return the store at `location`. Nothing is opened or created before a session needs it."""
    if location is None:
        raise InputError("the store is off: name one with --store or TOOLTRACE_STORE")
    if isinstance(location, Server):
        raise InputError(
            "this command runs beside the store, and not by URL: run it on the machine of "
            f"{location}, with the store's folder"
        )
    if isinstance(location, str):
        require_extra("clickhouse", "clickhouse_connect")
        from tooltrace._store.clickhouse.address import Address
        from tooltrace._store.clickhouse.store import ClickHouseStore

        return ClickHouseStore(Address.parse(location))
    from tooltrace._store.local.store import LocalStore

    return LocalStore(location)
