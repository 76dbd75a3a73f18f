"""When a tool's release or definition changed."""

from collections import defaultdict
from datetime import datetime
from typing import Literal

import msgspec

from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import within
from tooltrace._store import Session


class Change(msgspec.Struct, frozen=True, kw_only=True):
    service: str
    tool: str
    kind: Literal["release", "definition"]
    # The start of the first call that had the new value.
    at: datetime
    # Releases, or schema hashes.
    before: str
    after: str


def changes(session: Session, scope: Scope, tools: set[str] | None = None) -> list[Change]:
    """Return each new release and definition in the scope, oldest first, of `tools` or all.

    Only a value's first call counts, so a rolling deploy is one change. A call that does not know
    its release or definition changes nothing.
    """
    where, params = within(session, scope)
    if tools is not None:
        where += " AND tool IN $tools"
        params["tools"] = tools
    sql = f"""
        SELECT service, tool, release, schema_hash, min(started_at) AS first_at
        FROM calls WHERE {where} AND outcome <> 'unknown_tool'
        GROUP BY service, tool, release, schema_hash
        ORDER BY first_at, service, tool, release, schema_hash"""
    seen: defaultdict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    found = []
    for service, tool, release, schema_hash, at in session.query(sql, params):
        values: dict[Literal["release", "definition"], str | None]
        values = {"release": release, "definition": schema_hash}
        for kind, value in values.items():
            earlier = seen[service, tool, kind]
            if value is None or value in earlier:
                continue
            if earlier:
                before = next(reversed(earlier))
                found.append(
                    Change(service=service, tool=tool, kind=kind, at=at, before=before, after=value)
                )
            earlier[value] = None
    return found
