"""Defines how a record is laid out on a span, for the code that writes spans and that reads them.

The span's own ids, start and end are the record's `trace_id`, `span_id`, `started_at` and
`duration_seconds`. A field at its default is left off, since every attribute costs the host CPU.
"""

from collections.abc import Mapping

from tooltrace._model.record import FIELDS

SCOPE = "tooltrace"
OPERATION_KEY = "gen_ai.operation.name"
OPERATION = "execute_tool"

_NOT_ATTRIBUTES = {"trace_id", "span_id", "started_at", "duration_seconds", "events"}
# The span attribute for each field. `tooltrace.id` is on all of tooltrace's spans, and marks them.
# `tooltrace.attributes` is JSON text, so that values keep their types in every backend.
KEYS = {name: str(field.span_key) for name, field in FIELDS.items() if name not in _NOT_ATTRIBUTES}
# A framework's second span for the same call gets this attribute, which holds the call's id.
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
    """Return the record's fields that a resource's attributes supply, such as `release`."""
    return {
        name: value
        for name, key in _RESOURCE_KEYS
        if isinstance(value := resource.get(key), str) and value
    }
