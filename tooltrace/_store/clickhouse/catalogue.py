"""The SELECTs that turn spans back into `turns`, `toolsets` and `definitions`.

They need no view, since the Collector's table is sorted by the spans' names.
"""

from tooltrace._model.catalogue import TurnRecord
from tooltrace._model.span_format import DEFINITIONS_KEY, TURN_KEY, TURN_SPAN
from tooltrace._store.clickhouse.span_columns import SPANS

TURN_ID = f"JSONExtractString(SpanAttributes['{TURN_KEY}'], 'id')"
_TURN_KEYS = dict(
    zip(TurnRecord.__struct_fields__, TurnRecord.__struct_encode_fields__, strict=True)
)
_SPECIAL = {
    "started_at": "Timestamp",
    "is_listing": "toBool(JSONExtractBool(entry, 'is_listing'))",
    "attributes": "coalesce(nullIf(JSONExtractRaw(entry, 'attributes'), ''), '{}')",
    **{n: f"JSONExtractString(entry, '{_TURN_KEYS[n]}')" for n in ("id", "toolset", "service")},
}
# This stands in for the spans where only the view of calls can be read.
_NO_SPANS = f"""(SELECT now64(9) AS Timestamp, '' AS SpanName, map('', '') AS SpanAttributes
    WHERE false) AS {SPANS}"""


def _nullable(key: str, kind: str = "String") -> str:
    """Return the SQL for one key of the JSON in the column `entry`, or NULL if it is absent."""
    return f"JSONExtract(entry, '{key}', 'Nullable({kind})')"


def relation_selects(*, has_spans: bool) -> dict[str, str]:
    """Return the SELECT for each of `turns`, `toolsets` and `definitions`, by name."""
    spans = f"{SPANS if has_spans else _NO_SPANS} WHERE SpanName = '{TURN_SPAN}'"
    fields = (f"{_SPECIAL.get(n) or _nullable(key)} AS {n}" for n, key in _TURN_KEYS.items())
    # A repeated export gives a turn twice. As in `calls`, the key has more than the id, so that a
    # filter on the time or the service is applied first.
    turns = f"""SELECT * FROM (
        SELECT {", ".join(fields)}
        FROM (SELECT Timestamp, SpanAttributes['{TURN_KEY}'] AS entry FROM {spans})
        WHERE id != '') LIMIT 1 BY started_at, service, id"""
    named = f"""(SELECT DISTINCT arrayJoin(JSONExtractArrayRaw(SpanAttributes['{DEFINITIONS_KEY}']))
        AS entry FROM {spans}) WHERE JSONExtractString(entry, 'line') ="""
    members = ", ".join(
        f"arrayMap(one -> (one, {is_deferred}), JSONExtract(entry, '{key}', 'Array(String)'))"
        for key, is_deferred in (("definitions", "false"), ("deferred", "true"))
    )
    toolsets = f"""SELECT id, member.1 AS definition, member.2 AS is_deferred FROM (
        SELECT JSONExtractString(entry, 'id') AS id, arrayJoin(arrayConcat({members})) AS member
        FROM {named} 'toolset') LIMIT 1 BY id, definition"""
    texts = ("mcp_server", "schema_hash", "description", "schema")
    definitions = f"""SELECT * FROM (
        SELECT JSONExtractString(entry, 'id') AS id, JSONExtractString(entry, 'tool') AS tool,
            {", ".join(f"{_nullable(name)} AS {name}" for name in texts)},
            {", ".join(f"{_nullable(name, 'UInt32')} AS {name}" for name in ("chars", "tokens"))},
            toBool(JSONExtractBool(entry, 'is_volatile')) AS is_volatile
        FROM {named} 'definition' ORDER BY length(entry) DESC) LIMIT 1 BY id"""
    return {"turns": turns, "toolsets": toolsets, "definitions": definitions}
