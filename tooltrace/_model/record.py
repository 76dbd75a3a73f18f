"""Declares the record of a finished tool call, which every output and reader shares."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal, get_args

import msgspec

from tooltrace._clock import datetime
from tooltrace._model.declaration import Field, TextKind, declared_fields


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
# These count as failures in the success rate. OK counts as a success, and the rest are left out.
FAILURES = TOOL_FAULTS | MODEL_MISTAKES
# Only for these does the duration say something about the tool's speed.
TIMED = TOOL_FAULTS | {Outcome.OK, Outcome.CANCELLED}
NEVER_RAN = MODEL_MISTAKES | {Outcome.DENIED}

Risk = Literal["read", "write", "external_write", "irreversible"]
RISKS: tuple[Risk, ...] = get_args(Risk)
Authorization = Literal["allowed", "refused"]
EventKind = Literal["failed_attempt", "progress"]
AttributeValue = str | int | float | bool | None

DEFAULT_OBJECTIVE = 0.95
# The rule of a call that a person or its agent stopped, which is no sign that the tool hangs.
INTERRUPTED = "interrupted"
# The row and label that all invented tool names share.
UNKNOWN_TOOL = "_unknown"
# The name of a call whose tool is not known.
UNNAMED_TOOL = "_unnamed"
PROCESS_DIED = "process_died"
UNANSWERED = "unanswered"
# The rules of ends that nobody saw. The call's real end replaces such a record in the store.
PRESUMED_RULES = frozenset({PROCESS_DIED, UNANSWERED})
MAX_ATTRIBUTES = 32
MAX_EVENTS = 20
_MIN_UNIQUE_ID = 9

_LABEL = Field(TextKind.LABEL, is_shared=True)
_NAME = Field(TextKind.IDENTIFIER, is_shared=True)
_ID = Field(TextKind.IDENTIFIER)
_RANDOM_ID = Field(TextKind.IDENTIFIER, is_random=True)
_HASH = _RANDOM_ID._replace(hashes_content=True)
_CONTENT = Field(TextKind.CONTENT, limit=500)
_ERROR_TYPE = Field(TextKind.LABEL, "error.type", limit=64, is_shared=True, may_echo=True)
_ENVIRONMENT_KEYS = ("deployment.environment.name", "deployment.environment")
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class CallEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that happened while a call ran."""

    kind: EventKind
    at: datetime
    message: str | None = None
    error_type: str | None = None


class CallRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One tool call as the agent experienced it. All text in it is already redacted."""

    id: Annotated[str, _RANDOM_ID]
    service: Annotated[str, _LABEL]
    release: Annotated[str | None, _NAME._replace(resource_keys=("service.version",))] = None
    tool: Annotated[str, _LABEL._replace(span_key="gen_ai.tool.name")]
    started_at: datetime
    duration_seconds: float | None = None
    outcome: Outcome
    error_type: Annotated[str | None, _ERROR_TYPE] = None
    error_message: Annotated[str | None, _CONTENT] = None
    outcome_rule: Annotated[str | None, _LABEL] = None
    invalid_fields: Annotated[tuple[str, ...], Field(TextKind.LABEL)] = ()
    attempts: int = 1
    retry_of: Annotated[str | None, _RANDOM_ID] = None
    cache_hit: bool | None = None
    arguments: Annotated[str | None, Field(TextKind.CONTENT, "gen_ai.tool.call.arguments")] = None
    arguments_complete: bool = True
    arguments_hash: Annotated[str | None, _HASH] = None
    output_chars: int | None = None
    output_preview: Annotated[str | None, _CONTENT._replace(span_key="gen_ai.tool.call.result")] = (
        None
    )
    output_hash: Annotated[str | None, _HASH] = None
    conversation_id: Annotated[str | None, Field(TextKind.IDENTIFIER, "gen_ai.conversation.id")] = (
        None
    )
    run_id: Annotated[str | None, _ID] = None
    tool_call_id: Annotated[str | None, Field(TextKind.IDENTIFIER, "gen_ai.tool.call.id")] = None
    agent: Annotated[str | None, _NAME._replace(span_key="gen_ai.agent.name")] = None
    parent_id: Annotated[str | None, _RANDOM_ID] = None
    trace_id: Annotated[str | None, _RANDOM_ID] = None
    span_id: Annotated[str | None, _RANDOM_ID] = None
    schema_hash: Annotated[str | None, _NAME._replace(is_random=True)] = None
    category: Annotated[str | None, _LABEL] = None
    risk: Risk | None = None
    cost: float | None = None
    objective: float = DEFAULT_OBJECTIVE
    authorization: Authorization | None = None
    attributes: dict[str, AttributeValue] = {}
    events: tuple[CallEvent, ...] = ()
    # A new field goes last and may be None, and gets a step in the store's migrations.
    model: Annotated[str | None, _NAME._replace(span_key="gen_ai.request.model")] = None
    mcp_server: Annotated[str | None, _NAME] = None
    mcp_client: Annotated[str | None, _NAME] = None
    environment: Annotated[
        str | None, _NAME._replace(span_key=_ENVIRONMENT_KEYS[0], resource_keys=_ENVIRONMENT_KEYS)
    ] = None
    host: Annotated[
        str | None, _NAME._replace(span_key="host.name", resource_keys=("host.name",))
    ] = None
    output_tokens: _Count | None = None
    duration_inferred: bool | None = None
    # For an `error`, whether the tool worked and its answer was "no".
    expected: bool | None = None
    # The tool's MCP server states that repeating a call has no further effect.
    idempotent: bool | None = None
    # The verdict that `tooltrace.toml` overruled, and its message if the call is now `ok`.
    uncorrected_verdict: Annotated[str | None, Field(TextKind.LABEL, may_echo=True)] = None
    uncorrected_message: Annotated[str | None, _CONTENT] = None


if TYPE_CHECKING:

    class CallStart(CallRecord, frozen=True):
        """A record as far as it is known while its call runs.

        Its `outcome` is `msgspec.UNSET`, which JSON leaves out.
        """

else:
    # Copying the fields from one class to another would add a sixth to the cost of a call.
    CallStart = CallRecord

FIELDS = declared_fields(CallRecord)


def is_unique_call_id(id: str | None) -> bool:
    """Say whether a model's call id looks unique, unlike `call_0` or `functions.find:0`."""
    return id is not None and len(id) >= _MIN_UNIQUE_ID and not id.startswith("functions.")


def with_event(events: tuple[CallEvent, ...], event: CallEvent) -> tuple[CallEvent, ...]:
    """Return `events` with one more. At the limit, old progress is dropped before any failure."""
    events = (*events, event)
    if len(events) <= MAX_EVENTS:
        return events
    progress = [at for at, old in enumerate(events) if old.kind == "progress"]
    failures = [at for at, old in enumerate(events) if old.kind != "progress"]
    drop = progress[0] if len(progress) > 1 else failures[0]
    return events[:drop] + events[drop + 1 :]
