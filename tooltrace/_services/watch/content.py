"""Keeps content out of messages when it is off here, but was on when the calls were recorded."""

import msgspec

from tooltrace import _config
from tooltrace._analysis.advice import UNKNOWN_CAUSE, Diagnosis
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import within
from tooltrace._store import Session

_FIXED_ADVICE = {UNKNOWN_CAUSE, *(diagnosis.value for diagnosis in Diagnosis)}


def fit_to_send(session: Session, scope: Scope, finding: Finding) -> Finding:
    """Return the finding, or its figures alone if it could quote content that must stay here."""
    rules = _config.load_file().rules_for(finding.tool)
    if (_config.load().capture_content and rules.capture_content) or not _has_content(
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
    where, params = within(session, scope)
    sql = f"""
        SELECT 1 FROM calls WHERE {where}
            AND coalesce(arguments, error_message, output_preview) IS NOT NULL LIMIT 1"""
    return bool(session.query(sql, params))
