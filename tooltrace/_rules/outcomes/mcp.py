"""Reads a tool's risk from MCP's annotations, and a call's verdict from MCP's errors."""

from collections.abc import Mapping

from tooltrace._model.record import Risk
from tooltrace._rules.outcomes.reasons import failure_verdict, outcome_of
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, Verdict

_INVALID_PARAMS = -32602
_SIGN_IN_FIRST = -32042


def risk_from_annotations(annotations: object) -> Risk | None:
    """Return the risk that a tool's annotations state, given as they are sent over the wire.

    The protocol's defaults are left out: they would call every unannotated tool destructive.
    """
    if not isinstance(annotations, Mapping):
        return None
    read_only, destructive = annotations.get("readOnlyHint"), annotations.get("destructiveHint")
    if read_only is True:
        return "read"
    if destructive is True:
        return "irreversible"
    if read_only is False or destructive is False:
        return "external_write" if annotations.get("openWorldHint") is True else "write"
    return None


def judge_protocol_error(code: int, message: str) -> Verdict:
    """Judge the JSON-RPC error that answered a `tools/call`."""
    if code == _SIGN_IN_FIRST:
        return AWAITING_INPUT
    # The protocol has one code for an unknown tool and for bad arguments, so the words decide.
    outcome = outcome_of(f"MCP error {code}: {message}" if code == _INVALID_PARAMS else message)
    error_type = f"code_{code}" if abs(code) < 100_000 else "code_other"
    return failure_verdict("protocol_error", message, error_type=error_type, outcome=outcome)
