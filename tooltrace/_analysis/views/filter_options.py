"""Finds the services, tools and values that the board's menus offer."""

from collections import Counter, defaultdict

import msgspec

from tooltrace._analysis.calls import narrow_to_latest, running_calls
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.scope import SEGMENT_FIELDS, Scope, as_text
from tooltrace._analysis.sql import TOOL_ROW, scope_sql
from tooltrace._model.record import UNKNOWN_TOOL
from tooltrace._store import Session

MAX_NAMES = 2_000
MAX_VALUES = 30
# Attributes are JSON, so they are looked for in this many of the latest calls.
SAMPLED_CALLS = 2_000


def service_names(session: Session, scope: Scope) -> list[str]:
    """Return the services that have a finished or running call in the scope, sorted."""
    where, params = scope_sql(session, scope)
    sql = f"SELECT DISTINCT service FROM calls WHERE {where} ORDER BY service LIMIT {MAX_NAMES}"
    stored = {name for (name,) in session.query(sql, params)}
    return sorted(stored | {call.started.service for call in running_calls(session, scope)})


def tool_keys(session: Session, scope: Scope) -> list[ToolKey]:
    """Return each service's tools, finished or running, by name. Invented names come last."""
    scope = scope.replace(tool=None)
    where, params = scope_sql(session, scope)
    sql = f"""
        SELECT DISTINCT service, {TOOL_ROW} AS tool_row FROM calls WHERE {where}
        ORDER BY tool_row, service LIMIT {MAX_NAMES}"""
    keys = {(service, tool) for service, tool in session.query(sql, params)}
    keys |= {(call.started.service, call.started.tool) for call in running_calls(session, scope)}
    return sorted(keys, key=lambda key: (key[1] == UNKNOWN_TOOL, key[1], key[0]))


def segment_values(session: Session, scope: Scope) -> dict[str, list[str]]:
    """Return each field and attribute that the calls have, with its commonest values."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    where, params = scope_sql(session, scope)
    fields = ", ".join(SEGMENT_FIELDS)
    sql = f"""
        SELECT count(*) AS total, {fields} FROM calls WHERE {where}
        GROUP BY {fields} ORDER BY total DESC LIMIT {MAX_NAMES}"""
    groups = session.query(sql, params)
    for column, field in enumerate(SEGMENT_FIELDS, 1):
        for group in groups:
            if group[column]:
                counts[field][group[column]] += group[0]
    where, params = scope_sql(session, narrow_to_latest(session, scope, SAMPLED_CALLS))
    sql = f"SELECT attributes FROM calls WHERE {where} LIMIT {SAMPLED_CALLS}"
    for (attributes,) in session.query(sql, params):
        for key, value in msgspec.json.decode(attributes).items():
            if key not in SEGMENT_FIELDS and value not in (None, ""):
                counts[key][as_text(value)] += 1
    return {
        key: sorted(value for value, _ in values.most_common(MAX_VALUES))
        for key, values in counts.items()
    }
