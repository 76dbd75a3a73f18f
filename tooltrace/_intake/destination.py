"""The store that `serve` and `import` work on."""

from pathlib import Path

from tooltrace import _config
from tooltrace._errors import InputError
from tooltrace._store import not_beside
from tooltrace._store.local import database
from tooltrace._store.local.store import LocalStore


def local_store(given: str | None) -> LocalStore:
    location = _config.store_location(given)
    if location is None:
        raise InputError("the store is off: name one with --store or TOOLTRACE_STORE")
    if isinstance(location, _config.Server):
        raise not_beside(location)
    if not isinstance(location, Path):
        raise InputError("this needs a local store: ClickHouse is filled by a Collector")
    try:
        database.exists(location)  # Refuses a file, or a newer store, before anything is written.
    except OSError as error:
        raise InputError(f"cannot use the store {location}: {error}") from None
    return LocalStore(location)
