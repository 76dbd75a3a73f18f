"""The SELECT that turns rows of the Collector's `otel_traces` table back into calls.

No expression here can fail, whatever a span holds: as a materialised view it runs inside the
Collector's inserts.
"""

from typing import get_args

from tooltrace._record import DEFAULT_OBJECTIVE, RISKS, Authorization, Outcome
from tooltrace._span_format import EVENT_KEYS, EVENT_PREFIX, KEYS
from tooltrace._store.interface import FIELDS

SPANS = "otel_traces"


def _text(field: str) -> str:
    return f"SpanAttributes['{KEYS[field]}']"


def _optional(field: str) -> str:
    return f"if(mapContains(SpanAttributes, '{KEYS[field]}'), {_text(field)}, NULL)"


def _label(value: str) -> str:
    return f"toLowCardinality({value})"


def _one_of(field: str, choices: tuple[str, ...]) -> str:
    return _label(f"if({_text(field)} IN {choices}, {_text(field)}, NULL)")


def _number(field: str) -> str:
    return f"ifNotFinite(toFloat64OrNull({_text(field)}), NULL)"


_EVENTS = f"""toJSONString(arrayFilter(
        event -> event['kind'] IN ('failed_attempt', 'progress'),
        arrayMap((time, name, details) -> mapFilter((key, text) -> text != '', map(
            'kind', extract(name, '^{EVENT_PREFIX.replace(".", "[.]")}(.*)'),
            'at', formatDateTime(time, '%FT%T.%fZ', 'UTC'),
            'message', details['{EVENT_KEYS["message"]}'],
            'error_type', details['{EVENT_KEYS["error_type"]}']
        )), Events.Timestamp, Events.Name, Events.Attributes)))"""
_ATTRIBUTES = f"""if(
        JSONType({_text("attributes")}) = 'Object' AND NOT arrayExists(
            pair -> left(pair.2, 1) IN ('{{', '['),
            JSONExtractKeysAndValuesRaw({_text("attributes")})),
        {_text("attributes")}, '{{}}')"""
_LABELS = ("release", "error_type", "outcome_rule", "agent", "schema_hash", "category")
_COLUMNS = {
    **{field: _optional(field) for field in KEYS},
    **{field: _label(_optional(field)) for field in _LABELS},
    "id": _text("id"),
    "service": _label(f"coalesce(nullIf({_text('service')}, ''), ServiceName)"),
    "tool": _label(_text("tool")),
    "outcome": _label(_text("outcome")),
    "started_at": "Timestamp",
    "duration_seconds": "nullIf(Duration, 0) / 1e9",
    "invalid_fields": f"JSONExtract({_text('invalid_fields')}, 'Array(String)')",
    "attempts": f"coalesce(toInt32OrNull({_text('attempts')}), 1)",
    "cache_hit": f"toBool(nullIf({_text('cache_hit')}, '') = 'true')",
    "arguments_complete": f"toBool({_text('arguments_complete')} != 'false')",
    "output_chars": f"toInt64OrNull({_text('output_chars')})",
    "trace_id": "nullIf(TraceId, '')",
    "span_id": "nullIf(SpanId, '')",
    "risk": _one_of("risk", RISKS),
    "authorization": _one_of("authorization", get_args(Authorization)),
    "cost": _number("cost"),
    "objective": f"coalesce({_number('objective')}, {DEFAULT_OBJECTIVE})",
    "attributes": _ATTRIBUTES,
    "events": _EVENTS,
}

SELECT_CALLS = (
    "SELECT\n"
    + ",\n".join(f"    {_COLUMNS[field]} AS {field}" for field in FIELDS)
    + f"\nFROM {SPANS}\nWHERE {_text('id')} != ''"
    + f"\n    AND {_text('outcome')} IN {tuple(outcome.value for outcome in Outcome)}"
)
