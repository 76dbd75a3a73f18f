"""Finds the store that `serve` and `import` write to."""

from tooltrace import _config
from tooltrace._errors import InputError
from tooltrace._store import open_store
from tooltrace._store.local import database, failures
from tooltrace._store.local.store import LocalStore


def local_store(given: str | None) -> LocalStore:
    """Return the store `given`, or else the configured one. Refuse any but a usable folder."""
    location = _config.store_location(given)
    if isinstance(location, str):
        raise InputError("this needs a local store: ClickHouse is filled by a Collector")
    store = open_store(location)
    assert isinstance(store, LocalStore)
    with failures.as_input_errors(store.folder):
        database.exists(store.folder)  # This refuses a file or a newer store before any write.
    return store
