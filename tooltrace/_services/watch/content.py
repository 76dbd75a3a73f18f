"""Keeps recorded content out of messages when `capture_content` is off for the watcher.

The store may hold content all the same, if the recording program had the setting on.
"""

import msgspec

from tooltrace import _config
from tooltrace._analysis.advice import UNKNOWN_CAUSE, Diagnosis
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql
from tooltrace._config.file import matches
from tooltrace._store import Session

_FIXED_ADVICE = {UNKNOWN_CAUSE, *(diagnosis.value for diagnosis in Diagnosis)}


def tools_without_content() -> tuple[str, ...]:
    """Return the patterns of the tools whose content this process's settings turn off."""
    settings = _config.load()
    if not settings.capture_content:
        return ("*",)
    tables = settings.file.tools.items()
    return tuple(pattern for pattern, keys in tables if keys.get("capture_content") is False)


def strip_content_if_off(
    session: Session, scope: Scope, finding: Finding, without_content: tuple[str, ...]
) -> Finding:
    """Return the finding, reduced to its numbers if it could quote content that is turned off."""
    if not any(matches(pattern, finding.tool) for pattern in without_content) or not _has_content(
        session, scope.replace(service=finding.service, tool=finding.tool)
    ):
        return finding
    figures = {
        name: value for name, value in finding.evidence.items() if isinstance(value, int | float)
    }
    listed = ", ".join(f"{name.replace('_', ' ')} {round(n, 3):,}" for name, n in figures.items())
    return msgspec.structs.replace(
        finding,
        summary=f"Content is off, so here are only its figures: {listed}.",
        evidence=figures,
        advice=finding.advice if finding.advice in _FIXED_ADVICE else "Run tooltrace report.",
    )


def _has_content(session: Session, scope: Scope) -> bool:
    """Return whether any call in the scope has arguments, an error message or a result stored."""
    where, params = scope_sql(session, scope)
    sql = f"""
        SELECT 1 FROM calls WHERE {where}
            AND coalesce(arguments, error_message, output_preview) IS NOT NULL LIMIT 1"""
    return bool(session.query(sql, params))
