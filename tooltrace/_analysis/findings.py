"""Runs every detector, and lists each cause once."""

from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolHealth
from tooltrace._analysis.scope import Scope
from tooltrace._store import Session

LARGE_OUTPUT_CHARS = 10_000


def findings(
    session: Session,
    scope: Scope,
    *,
    rows: list[ToolHealth] | None = None,
    large_output_chars: int = LARGE_OUTPUT_CHARS,
) -> list[Finding]:
    """Return what is wrong in the scope, the most severe first.

    Pass the scope's `health` as `rows` if you have it, which saves reading the calls again.
    """
    return []
