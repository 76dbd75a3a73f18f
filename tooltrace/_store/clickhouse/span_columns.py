"""The SELECT that turns rows of the Collector's `otel_traces` table back into calls.

No expression here can fail, whatever a span holds: as a materialised view it runs inside the
Collector's inserts.
"""

from tooltrace._model.record import DEFAULT_OBJECTIVE, FIELDS, Outcome
from tooltrace._model.span_format import EVENT_KEYS, EVENT_PREFIX, KEYS
from tooltrace._store.dialect import ClickHouseDialect
from tooltrace._store.expected import expected_sql

SPANS = "otel_traces"
_TYPES = {bool: "Bool", int: "Int64", float: "Float64", str: "String"}


def optional_type(name: str) -> str:
    """Return the ClickHouse type for a record's field that may be None."""
    field = FIELDS[name]
    nullable = f"Nullable({_TYPES[field.type]})"
    return f"LowCardinality({nullable})" if field.is_shared or field.choices else nullable


def old_rows_default(name: str) -> str:
    """Return the SQL for a field's value in a row that was stored before the field existed."""
    value = expected_sql(ClickHouseDialect()) if name == "expected" else "NULL"
    return f"CAST({value}, '{optional_type(name)}')"


def _attribute(name: str) -> str:
    """Return the SQL for the span attribute that holds a record's field."""
    return f"SpanAttributes['{KEYS[name]}']"


def _nullable_column(name: str) -> str:
    """Return the SQL that converts a field's attribute to its type, or to NULL if it is invalid."""
    field, text = FIELDS[name], _attribute(name)
    if field.type is bool:
        return f"toBool(nullIf({text}, '') = 'true')"
    if field.type is int:
        return f"if(toInt64OrNull({text}) BETWEEN 0 AND {2**53 - 1}, toInt64OrNull({text}), NULL)"
    if field.type is float:
        return f"ifNotFinite(toFloat64OrNull({text}), NULL)"
    if field.choices:
        return f"toLowCardinality(if({text} IN {field.choices}, {text}, NULL))"
    otherwise = ", ".join(f"nullIf(ResourceAttributes['{key}'], '')" for key in field.resource_keys)
    otherwise = f"coalesce({otherwise})" if otherwise else "NULL"
    value = f"if(mapContains(SpanAttributes, '{KEYS[name]}'), {text}, {otherwise})"
    return f"toLowCardinality({value})" if field.is_shared else value


_EVENTS = f"""toJSONString(arrayFilter(
        event -> event['kind'] IN ('failed_attempt', 'progress'),
        arrayMap((time, name, details) -> mapFilter((key, text) -> text != '', map(
            'kind', extract(name, '^{EVENT_PREFIX.replace(".", "[.]")}(.*)'),
            'at', formatDateTime(time, '%FT%T.%fZ', 'UTC'),
            'message', details['{EVENT_KEYS["message"]}'],
            'error_type', details['{EVENT_KEYS["error_type"]}']
        )), Events.Timestamp, Events.Name, Events.Attributes)))"""
_ATTRIBUTES = f"""if(
        JSONType({_attribute("attributes")}) = 'Object' AND NOT arrayExists(
            pair -> left(pair.2, 1) IN ('{{', '['),
            JSONExtractKeysAndValuesRaw({_attribute("attributes")})),
        {_attribute("attributes")}, '{{}}')"""
# These fields are never None, or do not come from one span attribute.
_SPECIAL = {
    "id": _attribute("id"),
    "service": f"toLowCardinality(coalesce(nullIf({_attribute('service')}, ''), ServiceName))",
    "tool": f"toLowCardinality({_attribute('tool')})",
    "outcome": f"toLowCardinality({_attribute('outcome')})",
    "started_at": "Timestamp",
    "duration_seconds": "nullIf(Duration, 0) / 1e9",
    "invalid_fields": f"JSONExtract({_attribute('invalid_fields')}, 'Array(String)')",
    "attempts": f"coalesce(toInt32OrNull({_attribute('attempts')}), 1)",
    "arguments_complete": f"toBool({_attribute('arguments_complete')} != 'false')",
    "trace_id": "nullIf(TraceId, '')",
    "span_id": "nullIf(SpanId, '')",
    "objective": f"coalesce({_nullable_column('objective')}, {DEFAULT_OBJECTIVE})",
    "attributes": _ATTRIBUTES,
    "events": _EVENTS,
    "expected": expected_sql(ClickHouseDialect(), _nullable_column("expected")),
}

SELECT_CALLS = (
    "SELECT\n"
    + ",\n".join(f"    {_SPECIAL.get(name) or _nullable_column(name)} AS {name}" for name in FIELDS)
    + f"\nFROM {SPANS}\nWHERE {_attribute('id')} != ''"
    + f"\n    AND {_attribute('outcome')} IN {tuple(outcome.value for outcome in Outcome)}"
)
