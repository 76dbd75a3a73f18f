"""Groups a tool's failures by what went wrong."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

import msgspec

from tooltrace._analysis.normalizing import CODE_OR_NUMBER, normalize_message
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import EXPECTED, FAILED, TOOL_ROW, scope_sql
from tooltrace._model.record import Outcome
from tooltrace._store import Session

# The store groups messages that differ only in ids and numbers. This many of its groups, the
# largest, are then merged further by `normalize_message`.
MAX_VARIANTS = 5_000
_MAX_EXAMPLES = 3


class ErrorGroup(msgspec.Struct, frozen=True, kw_only=True):
    """A tool's failures that have the same outcome, error type and normalized message."""

    service: str
    tool: str
    outcome: Outcome
    error_type: str | None
    # This is normalized, and is empty if no message was recorded.
    message: str
    count: int
    first_seen: datetime
    last_seen: datetime
    # The latest message as it was recorded.
    example_message: str | None
    # Call ids, the latest first.
    examples: tuple[str, ...]
    # Whether these are errors where the tool worked and its answer was "no".
    expected: bool = False


class _Variant(NamedTuple):
    """Failures whose messages the store found equal. Several variants may form one group."""

    last_seen: datetime
    last_id: str
    first_seen: datetime
    first_id: str
    calls: int
    message: str | None


def error_groups(session: Session, scope: Scope) -> list[ErrorGroup]:
    """Return the scope's failures in groups, the largest first."""
    where, params = scope_sql(session, scope)
    dialect = session.dialect
    shape = dialect.replace_all("error_message", "$pattern", "$kept")
    sql = f"""
        SELECT service, {TOOL_ROW} AS tool_row, outcome, {EXPECTED} AS is_expected, error_type,
            max(started_at), {dialect.arg_max("id", "started_at")} AS last_id,
            min(started_at), {dialect.arg_min("id", "started_at")},
            count(*) AS total, {dialect.arg_max("error_message", "started_at")}
        FROM calls WHERE {where} AND {FAILED}
        GROUP BY service, tool_row, outcome, is_expected, error_type, {shape}
        ORDER BY total DESC, last_id LIMIT {MAX_VARIANTS}"""
    variants: defaultdict[tuple[str, str, str, bool, str | None, str], list[_Variant]]
    variants = defaultdict(list)
    for service, tool, outcome, expected, error_type, *rest in session.query(
        sql, params | {"pattern": CODE_OR_NUMBER, "kept": r"\1#"}
    ):
        variant = _Variant(*rest)
        message = normalize_message(variant.message)
        variants[service, tool, outcome, bool(expected), error_type, message].append(variant)
    groups = []
    for (service, tool, outcome, expected, error_type, message), alike in variants.items():
        alike.sort(reverse=True)
        ids = [variant.last_id for variant in alike] + [variant.first_id for variant in alike]
        groups.append(
            ErrorGroup(
                service=service,
                tool=tool,
                outcome=Outcome(outcome),
                error_type=error_type,
                message=message,
                count=sum(variant.calls for variant in alike),
                first_seen=min(variant.first_seen for variant in alike),
                last_seen=alike[0].last_seen,
                example_message=alike[0].message,
                examples=tuple(dict.fromkeys(ids))[:_MAX_EXAMPLES],
                expected=expected,
            )
        )
    return sorted(groups, key=lambda group: (group.count, group.last_seen), reverse=True)
