"""The pieces of SQL that every query shares. Values are always bound, never written in."""

from tooltrace._analysis.scope import Scope
from tooltrace._record import FAILURES, MODEL_MISTAKES, TIMED, UNKNOWN_TOOL, Outcome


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
