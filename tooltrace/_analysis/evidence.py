"""Declares the keys of each kind of finding's `evidence`, which users read as a plain dict.

Times are text, as `timestamp` writes them. Rates and shares run from 0 to 1.
"""

from datetime import datetime
from typing import Literal, TypedDict

Measure = Literal["errors", "latency"]


def timestamp(at: datetime) -> str:
    """Return a time as the report's JSON writes all others."""
    return at.isoformat().replace("+00:00", "Z")


class CommonestError(TypedDict):
    """The commonest error among a tool's latest failures, and its share of them."""

    error_type: str | None
    # Its ids and numbers are replaced, so that it is the same for all of these failures.
    error_message: str
    # One of the messages, as it was recorded.
    example_message: str | None
    error_share: float


class Failing(CommonestError):
    calls: int
    failures: int
    tool_faults: int
    model_mistakes: int
    expected_errors: int
    success_rate: float
    objective: float
    tools_with_same_error: list[str]
    # What sets the failures apart from the successes, such as `currency = "JPY"`.
    argument: str | None


class StepEvidence(TypedDict):
    """The keys that every `regression` has."""

    measure: Measure
    started_at: str
    ended_at: str | None
    calls_before: int
    calls_after: int
    release: str | None
    previous_release: str | None
    ended_with_release: str | None
    definition_changed: bool


class ErrorStep(StepEvidence, CommonestError):
    # Whether the rates are those of expected errors, or of all other failures.
    expected: bool
    failure_rate_before: float
    failure_rate_after: float
    argument: str | None


class LatencyStep(StepEvidence):
    p50_seconds_before: float
    p50_seconds_after: float
    p95_seconds_before: float
    p95_seconds_after: float


class SegmentEvidence(TypedDict):
    """The keys that every `segment` has."""

    measure: Measure
    field: str
    value: str
    # Other fields whose value picks out the very same calls.
    same_calls: dict[str, str]
    calls: int
    other_calls: int


class FailingSegment(SegmentEvidence, CommonestError):
    failures: int
    failure_rate: float
    other_failure_rate: float


class SlowSegment(SegmentEvidence):
    typical_seconds: float
    other_typical_seconds: float


class DriftEvidence(TypedDict):
    """The keys that every `drift` has."""

    measure: Measure
    days: int
    calls_before: int
    calls_after: int


class ErrorDrift(DriftEvidence, CommonestError):
    failure_rate_before: float
    failure_rate_after: float


class LatencyDrift(DriftEvidence):
    typical_seconds_before: float
    typical_seconds_after: float


class Silence(TypedDict):
    last_call_at: str
    silent_seconds: float
    # The longest pause that the service usually makes at that time of day and week.
    usual_pause_seconds: float


class SameOutput(TypedDict):
    started_at: str
    calls: int
    same_results: int
    different_arguments: int
    calls_before: int
    different_results_before: int
    result: str | None
    config_lines: str | None


class Slow(TypedDict):
    calls: int
    slow_calls: int
    p95_seconds: float
    p95_objective: float | None


class Stuck(TypedDict):
    running_calls: int
    longest_running_seconds: float | None
    p95_seconds: float | None
    calls: int
    cancelled_calls: int


class RepeatedWrite(TypedDict):
    conversation_id: str
    repeats: int
    conversations: int
    extra_calls: int
    risk: str | None


class BadArgument(TypedDict):
    calls: int
    # The calls in which this field or any of the others was invalid.
    failures: int
    # None for a mistake whose error names no field.
    field: str | None
    field_failures: int
    other_fields: list[str]
    error_message: str | None


class BelowPeers(TypedDict):
    calls: int
    failures: int
    model_mistakes: int
    success_rate: float | None
    category: str | None
    peers: list[str]
    peer_success_rate: float


class UnknownTool(TypedDict):
    calls: int
    name: str
    nearest: str | None
    used_to_exist: bool
    # The release that took the tool away.
    release: str | None


class Loop(TypedDict):
    conversation_id: str
    repeats: int
    conversations: int
    wasted_calls: int
    wasted_failures: int
    saved_tokens: int | None


class WastedRetries(CommonestError):
    retries: str
    retried_calls: int
    helped_calls: int


class LargeOutput(TypedDict):
    results: int
    large_results: int
    limit_chars: int
    p95_output_chars: int
    max_output_chars: int
    saved_tokens: int | None


class EmptyOutput(TypedDict):
    results: int
    empty_results: int


class Cacheable(TypedDict):
    calls: int
    repeated_calls: int
    saved_seconds: float
    saved_cost: float | None
    saved_tokens: int | None


class UnusedTool(TypedDict):
    mcp_server: str | None
    # The costliest first.
    tools: list[str]
    turns: int
    tokens_per_turn: int | None
    saved_tokens: int | None


class ConfusedTools(TypedDict):
    other_tool: str
    detours: int
    calls: int
    similarity: float | None
    saved_tokens: int | None


class LargeDefinition(TypedDict):
    definition_tokens: int
    share: float
    usual_tokens: int
    turns: int
    saved_tokens: int
