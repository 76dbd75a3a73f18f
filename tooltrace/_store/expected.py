"""Derives `expected` in SQL for a call that came without it, by the recorder's rules."""

from tooltrace._rules.outcomes.corrections import CONFIG_RULE
from tooltrace._rules.outcomes.expected import CASES, MESSAGE_CHARS
from tooltrace._store.dialect import Dialect


def expected_sql(dialect: Dialect, stated: str = "NULL") -> str:
    """Return the SQL for a call's `expected`: `stated` unless that is NULL, or else derived."""
    message = dialect.left("coalesce(error_message, '')", MESSAGE_CHARS)
    text = f"lower(coalesce(error_type, '') || ' ' || {message})"
    cases = " OR ".join(
        f"({dialect.matches(text, dialect.literal(sign))}"
        f" AND NOT {dialect.matches(text, dialect.literal(exception))})"
        for sign, exception in CASES
    )
    # Releases without this field had no list that made an error expected.
    derived = f"coalesce(outcome_rule, '') != '{CONFIG_RULE}' AND ({cases})"
    # ClickHouse would work out every argument of a coalesce, for every row.
    return (
        f"CASE WHEN outcome != 'error' THEN NULL WHEN {stated} IS NOT NULL THEN {stated}"
        f" ELSE CAST({derived} AS BOOLEAN) END"
    )
