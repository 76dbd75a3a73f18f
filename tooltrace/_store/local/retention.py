"""How long the local store keeps calls, counted from when they were loaded."""

import os
import re
from datetime import timedelta

from duckdb import DuckDBPyConnection

from tooltrace._errors import InputError
from tooltrace._store.local import schema

_VARIABLE = "TOOLTRACE_RETENTION"
_DEFAULT = "30d"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_LONGEST_SECONDS = 1000 * 365 * 86400


def configured_period() -> timedelta:
    text = os.environ.get(_VARIABLE, "").strip() or _DEFAULT
    # Lower case only: "6M" may well mean months, and taking it for minutes would delete them.
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", text)
    if match is None or not float(match[1]):
        raise InputError(f"{_VARIABLE} must be a period such as 90m, 12h, 30d or 8w, not {text!r}")
    return timedelta(seconds=min(float(match[1]) * _SECONDS[match[2]], _LONGEST_SECONDS))


def expire(database: DuckDBPyConnection, period: timedelta) -> None:
    """Delete what is older. DuckDB reuses the space, so the file stops growing."""
    for table in ("calls", "losses"):
        database.execute(f"DELETE FROM {table} WHERE loaded_at < ?", [schema.now() - period])
