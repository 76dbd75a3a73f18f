"""Joins the record of an unanswered call with its answer, which another process may have sent.

No id can be derived for both: two runs with one prompt and the id `call_0` send the same bytes. So
each half has an id of its own, and halves that agree on the model's id, the tool and the arguments
are paired one to one, whichever arrives first. An answer that is still without its call has an
inferred duration that is missing. Once paired, it has the call's start, and the time in between.

Structured output is never answered either. So an unanswered call is withheld from readers until its
tool has an answer. It waits in `calls`, where erasing finds it, with no `load_sequence`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from tooltrace._model.record import (
    TIMED,
    UNANSWERED,
    UNNAMED_TOOL,
    CallRecord,
    is_unique_call_id,
)
from tooltrace._store.local import schema

IS_WITHHELD = "load_sequence IS NULL"
_MAX_CLOCK_SKEW_SECONDS = 5
# An answer is compared with this many of the calls that have its id, which may be `call_0`.
_MAX_SEARCHED = 1000
_IS_CALL = f"outcome_rule IS NOT DISTINCT FROM '{UNANSWERED}'"
_IS_ANSWER = "(duration_inferred AND duration_seconds IS NULL)"
_IS_TIMED = f"answer.outcome IN {tuple(sorted(outcome.value for outcome in TIMED))}"
_CALL_IDS = """(SELECT unnest(from_json($call_ids, '["VARCHAR"]')))"""
_FIND_HALVES = f"""
SELECT id, tool_call_id, {_IS_CALL}, tool, if(arguments_complete, arguments_hash, NULL), started_at
FROM calls WHERE ({_IS_CALL} OR {_IS_ANSWER}) AND coalesce(tool_call_id, '') IN {_CALL_IDS}
ORDER BY started_at"""
_FROM_CALL = ", ".join(
    f"if(answer.arguments_complete, answer.{name}, call.{name}) AS {name}"
    for name in ("arguments", "arguments_hash", "arguments_complete")
)
# The pair keeps the earlier place in the order of loads, so that running totals count it once.
_JOIN = f"""CREATE OR REPLACE TEMP TABLE joined AS
SELECT answer.* REPLACE (
    if(answer.tool = '{UNNAMED_TOOL}', call.tool, answer.tool) AS tool,
    call.started_at AS started_at, {_FROM_CALL},
    if({_IS_TIMED}, greatest(0, epoch(answer.started_at - call.started_at)), NULL)
        AS duration_seconds,
    if({_IS_TIMED}, true, NULL) AS duration_inferred,
    coalesce(answer.conversation_id, call.conversation_id) AS conversation_id,
    if(answer.attributes = '{{}}', call.attributes, answer.attributes) AS attributes,
    least(answer.load_sequence, call.load_sequence) AS load_sequence)
FROM (SELECT unnest(from_json($pairs, '[["VARCHAR"]]')) AS ids) AS pair
JOIN calls AS call ON call.id = ids[1] JOIN calls AS answer ON answer.id = ids[2]"""
_DELETE_NEW = f"DELETE FROM calls AS new WHERE id IN {schema.ID_LIST} AND "
# A journal line may be delivered twice, and its first copy has been joined since.
_IS_JOINED_ALREADY = f"""{_IS_CALL} AND EXISTS (FROM calls AS old
    WHERE old.started_at = new.started_at AND old.tool = new.tool AND old.id != new.id
    AND old.tool_call_id IS NOT DISTINCT FROM new.tool_call_id AND NOT old.{_IS_CALL})"""
# Another process has sent the same result before, or has recorded the tool's run itself.
_IS_SENT_AGAIN = f"""{_IS_ANSWER} AND tool_call_id IN {_CALL_IDS} AND EXISTS (FROM calls AS old
    WHERE old.tool_call_id = new.tool_call_id AND old.started_at < new.started_at
    AND NOT old.{_IS_CALL} AND (old.duration_inferred IS NOT true
        OR new.output_hash IS NULL OR old.output_hash = new.output_hash))"""
# Only an inferred duration counts, since a tool that is timed where it runs is seen to fail there.
_ANSWERS = f"""FROM calls AS answer WHERE answer.service = call.service AND answer.tool = call.tool
    AND answer.duration_inferred AND {_IS_TIMED}"""
_WITHHOLD = f"""UPDATE calls AS call SET load_sequence = NULL
WHERE id IN {schema.ID_LIST} AND {_IS_CALL} AND NOT EXISTS ({_ANSWERS})"""
_RELEASE = f"""UPDATE calls AS call SET load_sequence = $sequence
WHERE {IS_WITHHELD} AND EXISTS ({_ANSWERS} AND answer.load_sequence = $sequence)"""


class _Half(NamedTuple):
    """A stored call without its answer, or a stored answer without its call."""

    id: str
    tool_call_id: str | None
    is_call: bool
    tool: str
    arguments_hash: str | None
    at: datetime


def is_half(record: CallRecord) -> bool:
    """Say whether a record is of a call without its answer, or of an answer without its call."""
    if record.duration_seconds is not None:
        return False
    return bool(record.duration_inferred) or record.outcome_rule == UNANSWERED


def pair_halves(database: DuckDBPyConnection, new: Collection[CallRecord]) -> int:
    """Pair, drop or withhold halves that were just inserted.

    Return by how many that lowers the number of calls that readers see.
    """
    ids = {"ids": schema.as_json([half.id for half in new])}
    call_ids = {half.tool_call_id or "" for half in new}

    def delete(condition: str, **values: str) -> int:
        return int(database.execute(_DELETE_NEW + condition, ids | values).fetchall()[0][0])

    removed = delete(_IS_JOINED_ALREADY)
    alike: defaultdict[str | None, list[_Half]] = defaultdict(list)
    found = database.execute(_FIND_HALVES, {"call_ids": schema.as_json(list(call_ids))})
    for half in map(_Half._make, found.fetchall()):
        alike[half.tool_call_id].append(half)
    if pairs := [pair for halves in alike.values() for pair in _pairs(halves)]:
        database.execute(_JOIN, {"pairs": schema.as_json(pairs)})
        schema.delete_calls(database, [id for pair in pairs for id in pair])
        database.execute("INSERT INTO calls BY NAME FROM joined; DROP TABLE joined")
    unique = schema.as_json(list(filter(is_unique_call_id, call_ids)))
    removed += len(pairs) + delete(_IS_SENT_AGAIN, call_ids=unique)
    return removed + int(database.execute(_WITHHOLD, ids).fetchall()[0][0])


def release_withheld(database: DuckDBPyConnection, sequence: int) -> None:
    """Show the withheld calls of the tools that the load `sequence` has brought an answer for."""
    if withholds_any(database):
        database.execute(_RELEASE, {"sequence": sequence})


def withholds_any(database: DuckDBPyConnection) -> bool:
    """Say whether any stored call is withheld from readers."""
    return bool(database.execute(f"SELECT 1 FROM calls WHERE {IS_WITHHELD} LIMIT 1").fetchall())


def _pairs(halves: list[_Half]) -> Iterator[tuple[str, str]]:
    """Yield the ids of each call and its answer. `halves` share a `tool_call_id`, oldest first.

    An answer takes the latest call before it that fits. Then, since the clocks of two hosts differ,
    those that are left take one that seems to have begun just after them.
    """
    calls: list[_Half] = []
    early: list[_Half] = []
    for half in halves:
        if half.is_call:
            calls.append(half)
        elif call := _pop_matching_call(calls, half):
            yield call.id, half.id
        else:
            early.append(half)
    for answer in reversed(early):
        if call := _pop_matching_call(calls, answer):
            yield call.id, answer.id


def _pop_matching_call(calls: list[_Half], answer: _Half) -> _Half | None:
    """Remove the latest call that `answer` may be for, and return it."""
    for at in reversed(range(max(0, len(calls) - _MAX_SEARCHED), len(calls))):
        call = calls[at]
        if (call.at - answer.at).total_seconds() > _MAX_CLOCK_SKEW_SECONDS:
            continue
        hashes = {call.arguments_hash, answer.arguments_hash} - {None}
        is_alike = answer.tool in (call.tool, UNNAMED_TOOL) and len(hashes) < 2
        # A unique id proves that it is the same call, even if the program repaired its arguments.
        if is_alike or is_unique_call_id(call.tool_call_id):
            return calls.pop(at)
    return None
