"""What the rules decide about one attempt."""

from typing import NamedTuple

from tooltrace._model.record import Outcome

RETURNED_ERROR = "returned_error"
FLAG_RULE = "error_flag"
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
    # The verdict rests only on the result's content, and on no exception or flag.
    is_guess: bool = False
    # Whether an `error` is expected. None leaves that to its type and message.
    expected: bool | None = None


SUCCESS = Verdict(Outcome.OK)
AWAITING_INPUT = Verdict(Outcome.PAUSED, "pause")
CANCELLED = Verdict(Outcome.CANCELLED, "cancellation")
REFUSED = Verdict(Outcome.DENIED, "refusal")
UNKNOWN = Verdict(Outcome.UNKNOWN_TOOL, "unknown_tool", "unknown_tool")
MALFORMED = Verdict(
    Outcome.INVALID_ARGS, "malformed_arguments", "JSONDecodeError", "the arguments are not JSON"
)
