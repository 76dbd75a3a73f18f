"""Summarises what a store holds, for `doctor`."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from tooltrace import _config
from tooltrace._analysis.rule_effects import VERDICT_KEYS, Effects, rule_effects
from tooltrace._config import ConfigFile
from tooltrace._store import Session

# The tables of a `tooltrace.toml`, by their patterns, with only the keys that decide verdicts.
VerdictTables = dict[str, dict[str, bool | tuple[str, ...]]]


class ServiceCalls(NamedTuple):
    service: str
    calls: int
    last_at: datetime


class StoreContents(msgspec.Struct, frozen=True, kw_only=True):
    """A store's services and running calls, and what the verdict rules do to its calls."""

    # The service with the latest call comes first.
    services: list[ServiceCalls]
    running_calls: int
    effects: Effects
    # The path of the `tooltrace.toml` that applies where the queries run.
    file: str | None


def verdict_tables(file: ConfigFile) -> VerdictTables:
    """Return the part of a `tooltrace.toml` that decides verdicts, in a form that can be sent."""
    return {
        pattern: {key: value for key, value in keys.items() if key in VERDICT_KEYS}
        for pattern, keys in file.tools.items()
    }


def contents(session: Session, tables: VerdictTables) -> StoreContents:
    """Return what the store holds, and what the asker's own tables would make of it."""
    sql = """
        SELECT service, count(*), max(started_at) FROM calls
        GROUP BY service ORDER BY max(started_at) DESC, service"""
    path = _config.read_file().path
    return StoreContents(
        services=list(map(ServiceCalls._make, session.query(sql))),
        running_calls=len(session.running()),
        effects=rule_effects(session, ConfigFile(tools=tables)),
        file=None if path is None else str(path),
    )
