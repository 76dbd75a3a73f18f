"""The pieces of SQL that every query shares. Values are always bound, never written in."""

from tooltrace._analysis.scope import Scope
from tooltrace._model.record import FAILURES, MODEL_MISTAKES, TIMED, UNKNOWN_TOOL, Outcome
from tooltrace._rules.content.hasher import FINGERPRINT_CHARS, Hasher
from tooltrace._store import Session


def _outcome_in(outcomes: frozenset[Outcome]) -> str:
    return "outcome IN ({})".format(", ".join(f"'{outcome}'" for outcome in sorted(outcomes)))


FAILED = _outcome_in(FAILURES)
MODEL_MISTAKE = _outcome_in(MODEL_MISTAKES)
IS_TIMED = _outcome_in(TIMED)
# The name of a call's row in a table.
TOOL_ROW = f"CASE WHEN outcome = 'unknown_tool' THEN '{UNKNOWN_TOOL}' ELSE tool END"
# A run with no conversation id is a conversation of its own.
CONVERSATION = "coalesce(conversation_id, run_id)"


def within(scope: Scope) -> tuple[str, dict[str, object]]:
    """Return the condition that picks the scope's calls, and its parameters."""
    conditions = {
        "since": "started_at >= $since",
        "until": "started_at < $until",
        "service": "service = $service",
        "tool": f"{TOOL_ROW} = $tool" if scope.tool == UNKNOWN_TOOL else "tool = $tool",
    }
    params = {name: value for name in conditions if (value := getattr(scope, name)) is not None}
    return " AND ".join(conditions[name] for name in params) or "true", params


def fingerprints(session: Session, text: str | None) -> list[str]:
    """Return what an id or attribute ends with, if it was `text` before it was masked."""
    return [Hasher(key).fingerprint(text) for key in session.hash_keys()] if text else []


def is_or_was(value: str, parameter: str) -> str:
    """Return the condition that `value` is `$parameter`, or ends in one of `$parameter_marks`."""
    return f"({value} = ${parameter} OR right({value}, {FINGERPRINT_CHARS}) IN ${parameter}_marks)"
