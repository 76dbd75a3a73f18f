"""The store pairs unanswered calls with answers from other processes, however they arrive."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from support.stores import make_record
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
