"""How a record is laid out on a span, for those who write spans and those who read them back.

The span's own ids, start and end are the record's `trace_id`, `span_id`, `started_at` and
`duration_seconds`. A field at its default is left off, since every attribute costs the host CPU.
"""

SCOPE = "tooltrace"
OPERATION_KEY = "gen_ai.operation.name"
OPERATION = "execute_tool"

_STANDARD_KEYS = {
    "tool": "gen_ai.tool.name",
    "error_type": "error.type",
    "arguments": "gen_ai.tool.call.arguments",
    "output_preview": "gen_ai.tool.call.result",
    "conversation_id": "gen_ai.conversation.id",
    "tool_call_id": "gen_ai.tool.call.id",
    "agent": "gen_ai.agent.name",
}
_OWN_FIELDS = (
    "id",  # on every span of ours, so it marks them
    "service",  # left off when the resource's service.name says the same
    "release",
    "outcome",
    "error_message",
    "outcome_rule",
    "invalid_fields",  # an array of strings
    "attempts",
    "retry_of",
    "cache_hit",
    "arguments_complete",
    "arguments_hash",
    "output_chars",
    "output_hash",
    "run_id",
    "parent_id",
    "schema_hash",
    "category",
    "risk",
    "cost",
    "objective",
    "authorization",
    "attributes",  # JSON text, so that values keep their types in every backend
)
# The span attribute for each field of the record.
KEYS = _STANDARD_KEYS | {field: f"tooltrace.{field}" for field in _OWN_FIELDS}
# On a framework's span inside ours that tells of the same call. It holds the call's id.
PART_OF_KEY = "tooltrace.part_of"

# Each of the record's events is a span event named EVENT_PREFIX + kind, with these attributes.
EVENT_PREFIX = "tooltrace."
EVENT_KEYS = {"message": "tooltrace.message", "error_type": "error.type"}
