"""Tells how a call ended from what it returned or raised. Nothing here raises or mutates."""

from tooltrace._rules.outcomes.envelopes import unwrap
from tooltrace._rules.outcomes.exceptions import judge_bad_arguments, judge_exception, real_cause
from tooltrace._rules.outcomes.judging import (
    NO_RESULT,
    Ending,
    Excerpt,
    judge_attempt,
    judge_rejection,
)
from tooltrace._rules.outcomes.results import judge_flagged, judge_result
from tooltrace._rules.outcomes.verdict import SUCCESS, Verdict

__all__ = [
    "NO_RESULT",
    "SUCCESS",
    "Ending",
    "Excerpt",
    "Verdict",
    "judge_attempt",
    "judge_bad_arguments",
    "judge_exception",
    "judge_flagged",
    "judge_rejection",
    "judge_result",
    "real_cause",
    "unwrap",
]
