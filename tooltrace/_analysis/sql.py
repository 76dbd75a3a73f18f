"""The pieces of SQL that every query shares. Values are always bound, never written in."""

from tooltrace._analysis.scope import SEGMENT_FIELDS, Scope, as_text
from tooltrace._analysis.spellings import spellings
from tooltrace._model.record import (
    FAILURES,
    MODEL_MISTAKES,
    TIMED,
    TOOL_FAULTS,
    UNKNOWN_TOOL,
    CallRecord,
    Outcome,
)
from tooltrace._rules.masking.hasher import FINGERPRINT_CHARS, Hasher
from tooltrace._store import Session


def _outcome_in(outcomes: frozenset[Outcome]) -> str:
    return "outcome IN ({})".format(", ".join(f"'{outcome}'" for outcome in sorted(outcomes)))


FAILED = _outcome_in(FAILURES)
MODEL_MISTAKE = _outcome_in(MODEL_MISTAKES)
EXPECTED = "coalesce(expected, false)"
UNEXPECTED = f"({FAILED} AND NOT {EXPECTED})"
TOOL_FAULT = f"({_outcome_in(TOOL_FAULTS)} AND NOT {EXPECTED})"
# These count for or against the success rate.
JUDGED = f"(outcome <> 'unknown_tool' AND {_outcome_in(FAILURES | {Outcome.OK})})"
IS_INFERRED = "coalesce(duration_inferred, false)"
IS_TIMED = _outcome_in(TIMED)
# The name of a call's row in a table.
TOOL_ROW = f"CASE WHEN outcome = 'unknown_tool' THEN '{UNKNOWN_TOOL}' ELSE tool END"
# A run with no conversation id is a conversation of its own.
CONVERSATION = "coalesce(conversation_id, run_id)"


def scope_sql(session: Session, scope: Scope) -> tuple[str, dict[str, object]]:
    """Return the SQL condition that picks the scope's calls, and its parameters."""
    conditions = {
        "since": "started_at >= $since",
        "until": "started_at < $until",
        "service": "service = $service",
        "tool": f"{TOOL_ROW} = $tool" if scope.tool == UNKNOWN_TOOL else "tool = $tool",
    }
    params = {name: value for name in conditions if (value := getattr(scope, name)) is not None}
    parts = [conditions[name] for name in params]
    for number, (key, values) in enumerate(scope.where):
        name = f"where_{number}"
        value = value_sql(session, key, f"{name}_key")
        marks = [mark for text in values for mark in fingerprints(session, text)]
        params |= {name: values, f"{name}_key": key, f"{name}_marks": marks}
        parts.append(value_match_sql(value, name))
    for number, (field, values) in enumerate(scope.without):
        name = f"without_{number}"
        value = value_sql(session, field, f"{name}_key")
        params |= {name: values, f"{name}_key": field}
        parts.append(f"({value} IS NULL OR {value} NOT IN ${name})")
    return " AND ".join(parts) or "true", params


def value_sql(session: Session, key: str, parameter: str) -> str:
    """Return a call's value for a field or attribute, as text. Bind `key` to `parameter`."""
    return (
        key if key in SEGMENT_FIELDS else session.dialect.json_text("attributes", f"${parameter}")
    )


def is_within(session: Session, scope: Scope, call: CallRecord) -> bool:
    """Say whether a running call meets the scope's service, tool and `where`. Times are ignored."""
    if scope.service not in (None, call.service) or scope.tool not in (None, call.tool):
        return False
    for key, values in scope.where:
        own = getattr(call, key) if key in SEGMENT_FIELDS else call.attributes.get(key)
        marks = tuple(mark for text in values for mark in fingerprints(session, text))
        if own is None or not (as_text(own) in values or as_text(own).endswith(marks)):
            return False
    return True


def fingerprints(session: Session, text: str | None) -> list[str]:
    """Return the fingerprints that `text` may have left at the end of a masked id or attribute."""
    hashers = map(Hasher, session.hash_keys()) if text else ()
    return [hasher.fingerprint(form) for hasher in hashers for form in spellings(text or "")]


def value_match_sql(value: str, parameter: str) -> str:
    """Return the condition that `value` is in `$parameter`, or is a masked form of one in it.

    Bind the fingerprints of those values to `$parameter_marks`.
    """
    fingerprint = f"right({value}, {FINGERPRINT_CHARS})"
    return f"({value} IN ${parameter} OR {fingerprint} IN ${parameter}_marks)"
