"""Keeps, in the column `decision`, which key of `tooltrace.toml` decides each call.

Searching the calls' text in every query would make a report several times slower. So each call is
searched once, and again when the lists change. NULL means that it has not been searched.
"""

from duckdb import DuckDBPyConnection

from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import Verdict, judge_result
from tooltrace._rules.outcomes.corrections import CONFIG_RULE, list_for
from tooltrace._rules.outcomes.expected import is_expected
from tooltrace._rules.outcomes.uncorrected import UncorrectedVerdict, fingerprint
from tooltrace._store import corrections
from tooltrace._store.corrections import KEEP, CorrectionLists
from tooltrace._store.dialect import DuckDBDialect
from tooltrace._store.local import schema

_DIALECT = DuckDBDialect()
_CORRECTED = corrections.corrected_calls(
    _DIALECT, f"SELECT * REPLACE (coalesce(decision, '{KEEP}') AS decision) FROM main.calls"
)
# Earlier releases corrected a verdict and kept no note of it. Without a preview, only a call that
# raised shows what it was.
_TO_BACKFILL = f"""
SELECT id, outcome, expected, error_type, error_message, output_preview, output_chars
FROM calls WHERE outcome_rule = '{CONFIG_RULE}' AND uncorrected_verdict IS NULL
    AND (output_preview IS NOT NULL OR output_chars IS NULL)"""
_BACKFILL = """UPDATE calls SET uncorrected_verdict = note, decision = NULL
FROM (SELECT unnest(from_json($notes, '[{"noted": "VARCHAR", "note": "VARCHAR"}]'), max_depth := 2))
WHERE id = noted"""


def update(database: DuckDBPyConnection, lists: CorrectionLists) -> str | None:
    """Fill in `decision` where it is missing or stale, and return the SELECT for corrected calls.

    Return None if no call is corrected, so that queries can read the table itself.
    """
    if lists.is_from_file:
        _backfill_uncorrected_verdicts(database, lists.folders[0])
    if not lists.tables and not _has_calls(database, lists.undo_condition(_DIALECT)):
        return None
    decision = corrections.decision_sql(_DIALECT, lists)
    digest = fingerprint(decision)
    database.begin()
    if database.execute("SELECT decided_by FROM upkeep").fetchall() != [(digest,)]:
        database.execute("UPDATE calls SET decision = NULL WHERE decision IS NOT NULL")
        database.execute("UPDATE upkeep SET decided_by = ?", [digest])
    database.execute(
        f"UPDATE calls SET decision = {decision}"
        f" WHERE decision IS NULL AND {lists.candidate_condition(_DIALECT)}"
    )
    database.commit()
    return _CORRECTED if _has_calls(database, f"decision != '{KEEP}'") else None


def _has_calls(database: DuckDBPyConnection, where: str) -> bool:
    return bool(database.execute(f"SELECT 1 FROM calls WHERE {where} LIMIT 1").fetchall())


def _backfill_uncorrected_verdicts(database: DuckDBPyConnection, folder: str) -> None:
    """Fill in `uncorrected_verdict` for the calls that an earlier release corrected.

    The built-in rules judge the stored text again. The file in `folder` is taken to have made the
    correction, so that deleting the file undoes it.
    """
    notes = []
    for id, outcome, expected, kind, message, preview, chars in database.execute(
        _TO_BACKFILL
    ).fetchall():
        if preview is None:
            verdict = Verdict(Outcome.ERROR, "exception", kind, message)
        else:
            verdict = judge_result(preview)
        # If the phrase may be in text that was not stored, the name of its list is the cause.
        is_in_view = message is not None or (preview is not None and len(preview) >= (chars or 0))
        cause = None if is_in_view else list_for(outcome, expected)
        note = UncorrectedVerdict.from_verdict(
            verdict._replace(expected=is_expected(verdict)), cause, folder
        )
        notes.append({"noted": id, "note": str(note)})
    if notes:
        database.execute(_BACKFILL, {"notes": schema.as_json(notes)})
