"""Merges a transcript's record of an MCP call with the one that the proxy or the server made.

Both have the model's id for the call. The server's record stays, since it has the exact duration
and the raw result, and it gains what only the agent knew. Either may reach the store first.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from duckdb import DuckDBPyConnection

from tooltrace._model.record import PRESUMED_RULES, CallRecord
from tooltrace._rules.transcribed import MCP_ALIAS, is_random_call_id, is_transcribed
from tooltrace._store.local import schema

# A call reaches its server only when a person has approved it.
_LONGEST_WAIT = timedelta(days=7)
_CANDIDATES = f"""SELECT id, tool_call_id, tool FROM calls
WHERE started_at BETWEEN $first AND $last AND mcp_server IS NOT NULL
    AND tool_call_id IN {schema.ID_LIST}"""
# A server cannot tell that its client timed out, and may not have seen how a call ended.
_AGENT_KNOWS_END = f"""copy.outcome = 'timeout' AND calls.outcome != 'timeout'
    OR copy.outcome = 'ok' AND calls.outcome_rule IN {tuple(sorted(PRESUMED_RULES))}"""
_END = {name: f"copy.{name}" for name in ("outcome", "outcome_rule", "error_type", "expected")}
_END["uncorrected_verdict"] = "copy.uncorrected_verdict"
for _name in ("error_message", "uncorrected_message"):
    _END[_name] = f"CASE WHEN calls.arguments IS NOT NULL THEN copy.{_name} END"
_MERGED_VALUES = {
    **{
        name: f"coalesce(calls.{name}, copy.{name})"
        for name in ("conversation_id", "model", "agent")
    },
    **{
        name: f"CASE WHEN {_AGENT_KNOWS_END} THEN {value} ELSE calls.{name} END"
        for name, value in _END.items()
    },
    "attributes": f"""json_merge_patch(
        calls.attributes, copy.attributes, json_object('{MCP_ALIAS}', copy.mcp_server))""",
    "decision": "NULL",
    # Running totals have counted whichever came first.
    "load_sequence": "least(calls.load_sequence, copy.load_sequence)",
}
_MERGE = f"""UPDATE calls SET {", ".join(f"{name} = {sql}" for name, sql in _MERGED_VALUES.items())}
FROM (
    SELECT *, served FROM calls
    JOIN (SELECT unnest(from_json($pairs, '[{{"served": "VARCHAR", "id": "VARCHAR"}}]'),
        recursive := true)) USING (id)
) AS copy WHERE calls.id = copy.served"""


def may_have_copy(record: CallRecord) -> bool:
    """Say whether a transcript and an MCP server may both have recorded this call."""
    return record.mcp_server is not None and is_random_call_id(record.tool_call_id)


def merge(database: DuckDBPyConnection, stored: Sequence[CallRecord]) -> int:
    """Merge calls that were just stored with their duplicates, and return how many were deleted."""
    starts = [record.started_at.replace(tzinfo=None) for record in stored]
    values = {
        "first": min(starts) - _LONGEST_WAIT,
        "last": max(starts) + _LONGEST_WAIT,
        "ids": schema.as_json([record.tool_call_id for record in stored]),
    }
    copies, served = {}, defaultdict(list)
    for id, tool_call_id, tool in database.execute(_CANDIDATES, values).fetchall():
        if is_transcribed(id, tool_call_id, tool):
            copies[tool_call_id] = id
        else:
            served[tool_call_id].append(id)
    both = copies.keys() & served.keys()
    if both:
        pairs = [{"served": id, "id": copies[key]} for key in both for id in served[key]]
        database.execute(_MERGE, {"pairs": schema.as_json(pairs)})
        schema.delete_calls(database, [copies[key] for key in both])
    return len(both)
