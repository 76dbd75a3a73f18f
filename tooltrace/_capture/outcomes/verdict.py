"""What the rules decide about one attempt."""

from typing import NamedTuple

from tooltrace._record import Outcome

RETURNED_ERROR = "returned_error"
MAX_ERROR_TYPE = 64
# Far more than a record keeps, so that a secret across the record's cut is still seen whole.
MAX_MESSAGE = 8000


class Verdict(NamedTuple):
    """An outcome and the evidence for it. The message is not yet redacted."""

    outcome: Outcome
    rule: str | None = None
    error_type: str | None = None
    message: str | None = None
    invalid_fields: tuple[str, ...] = ()


SUCCESS = Verdict(Outcome.OK)
