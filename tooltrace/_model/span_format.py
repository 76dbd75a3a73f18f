"""How a record is laid out on a span, for those who write spans and those who read them back.

The span's own ids, start and end are the record's `trace_id`, `span_id`, `started_at` and
`duration_seconds`. A field at its default is left off, since every attribute costs the host CPU.
"""

from collections.abc import Mapping

from tooltrace._model.record import FIELDS

SCOPE = "tooltrace"
OPERATION_KEY = "gen_ai.operation.name"
OPERATION = "execute_tool"

_NOT_ATTRIBUTES = {"trace_id", "span_id", "started_at", "duration_seconds", "events"}
# The attribute for each field. That of `id` is on every span of ours, and so marks them. That of
# `attributes` is JSON text, so that values keep their types in every backend.
KEYS = {name: str(field.span_key) for name, field in FIELDS.items() if name not in _NOT_ATTRIBUTES}
# On a framework's span inside ours that tells of the same call. It holds the call's id.
PART_OF_KEY = "tooltrace.part_of"

# A model's turn is a span with this name. Its attributes hold JSON as the journal does: the turn,
# and now and then a list of its toolset and definitions.
TURN_SPAN = "tools_offered"
TURN_KEY, DEFINITIONS_KEY = "tooltrace.turn", "tooltrace.definitions"

# Each of the record's events is a span event named EVENT_PREFIX + kind, with these attributes.
EVENT_PREFIX = "tooltrace."
EVENT_KEYS = {"message": "tooltrace.message", "error_type": "error.type"}
_RESOURCE_KEYS = [
    (name, key) for name, field in FIELDS.items() for key in field.resource_keys[::-1]
]


def fields_in_resource(resource: Mapping[str, object]) -> dict[str, str]:
    """Return the fields that a resource's attributes stand in for."""
    return {
        name: value
        for name, key in _RESOURCE_KEYS
        if isinstance(value := resource.get(key), str) and value
    }
