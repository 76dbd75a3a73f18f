"""The one description of a finished tool call, which every output and reader shares."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, get_args

import msgspec


class Outcome(StrEnum):
    """How a call ended."""

    OK = "ok"
    ERROR = "error"
    TIMEOUT = "timeout"
    INVALID_ARGS = "invalid_args"
    UNKNOWN_TOOL = "unknown_tool"
    DENIED = "denied"
    CANCELLED = "cancelled"
    PAUSED = "paused"


TOOL_FAULTS = frozenset({Outcome.ERROR, Outcome.TIMEOUT})
MODEL_MISTAKES = frozenset({Outcome.INVALID_ARGS, Outcome.UNKNOWN_TOOL})
# These count against the success rate; OK counts for it, and the rest are left out.
FAILURES = TOOL_FAULTS | MODEL_MISTAKES
# Only for these does the duration say something about the tool's speed.
TIMED = TOOL_FAULTS | {Outcome.OK, Outcome.CANCELLED}

Risk = Literal["read", "write", "external_write", "irreversible"]
RISKS: tuple[Risk, ...] = get_args(Risk)
Authorization = Literal["allowed", "refused"]
AttributeValue = str | int | float | bool | None

DEFAULT_OBJECTIVE = 0.95
# The row and label that all invented tool names share.
UNKNOWN_TOOL = "_unknown"
PROCESS_DIED = "process_died"


class CallEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that happened while a call ran."""

    kind: Literal["failed_attempt", "progress"]
    at: datetime
    message: str | None = None
    error_type: str | None = None


class CallRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One tool call as the agent experienced it. All text in it is already redacted."""

    id: str
    service: str
    release: str | None = None
    tool: str
    started_at: datetime
    duration_seconds: float | None = None
    outcome: Outcome
    error_type: str | None = None
    error_message: str | None = None
    outcome_rule: str | None = None
    invalid_fields: tuple[str, ...] = ()
    attempts: int = 1
    retry_of: str | None = None
    cache_hit: bool | None = None
    arguments: str | None = None
    arguments_complete: bool = True
    arguments_hash: str | None = None
    output_chars: int | None = None
    output_preview: str | None = None
    output_hash: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None
    tool_call_id: str | None = None
    agent: str | None = None
    parent_id: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    schema_hash: str | None = None
    category: str | None = None
    risk: Risk | None = None
    cost: float | None = None
    objective: float = DEFAULT_OBJECTIVE
    authorization: Authorization | None = None
    attributes: dict[str, AttributeValue] = {}
    events: tuple[CallEvent, ...] = ()
