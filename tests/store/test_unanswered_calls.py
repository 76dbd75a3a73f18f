"""The store pairs unanswered calls with answers from other processes, however they arrive."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from support.stores import make_record
from tooltrace._services.serve.totals import Totals
from tooltrace._store import open_store

START = datetime.now(UTC) - timedelta(hours=1)


def half(seconds, **fields):
    at = START + timedelta(seconds=seconds)
    return make_record(started_at=at, duration_seconds=None, tool_call_id="call_0", **fields)


@pytest.mark.parametrize("seed", range(2))
def test_each_call_counts_once_in_any_order_also_if_delivered_twice(seed, tmp_path):
    halves, expected = [], []
    for run in range(6):
        about = {"arguments_hash": f"{run:016x}"}
        halves.append(half(run * 60, outcome="cancelled", outcome_rule="unanswered", **about))
        if run % 3:
            halves.append(half(run * 60 + 2, duration_inferred=True, **about))
        expected.append("ok" if run % 3 else "cancelled")
    random.Random(seed).shuffle(halves)
    earlier = make_record(started_at=START - timedelta(hours=1), duration_inferred=True)
    with open_store(tmp_path).session() as session:
        for group in ([earlier], halves[:3], halves[3:7], halves[7:], halves):
            session.add(group)
        calls = sorted(session.records(), key=lambda call: call.started_at)[1:]
    assert [call.outcome for call in calls] == expected
    assert [call.started_at for call in calls] == [START + timedelta(minutes=n) for n in range(6)]


def unanswered(seconds, **fields):
    return half(seconds, outcome="cancelled", outcome_rule="unanswered", **fields)


def answered(**fields):
    return make_record(started_at=START + timedelta(minutes=30), duration_inferred=True, **fields)


def test_calls_that_were_loaded_before_their_tools_first_answer_count_from_then_on(tmp_path):
    totals = Totals()

    def load(*records):
        with open_store(tmp_path).session() as session:
            session.add(records)
            totals.catch_up(session)
            return sorted((call.tool, call.outcome) for call in session.records())

    assert load(unanswered(0, tool="find"), unanswered(1, tool="Invoice")) == []
    assert load(answered(tool="pay")) == [("pay", "ok")]
    assert load(answered(tool="find")) == [("find", "cancelled"), ("find", "ok"), ("pay", "ok")]
    load(answered(tool="find"))
    [tools] = totals.services.values()
    counted = {name: tool.outcomes for name, tool in tools.items()}
    assert counted == {"find": {"cancelled": 1, "ok": 2}, "pay": {"ok": 1}}


def test_a_withheld_call_is_erased_for_good(tmp_path):
    withheld = unanswered(0, conversation_id="chat")
    with open_store(tmp_path).session() as session:
        session.add([withheld])
        session.forget(session.ids_to_forget("conversation_id = 'chat'", {}))
        session.add([withheld, answered()])
        assert [call.outcome for call in session.records()] == ["ok"]
