"""Each kind is found where it is planted, once, and healthy traffic raises nothing."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support.stores import make_record, start_line, write_segment
from support.traffic import WINDOW, at, calls, healthy
from tooltrace._analysis.detectors import context
from tooltrace._analysis.finding import KINDS
from tooltrace._analysis.findings import findings
from tooltrace._analysis.reader import read
from tooltrace._analysis.scope import Scope
from tooltrace._errors import InputError
from tooltrace._model import journal_format
from tooltrace._model.record import CallEvent
from tooltrace._store import open_store

RESET = {
    "outcome": "error",
    "error_type": "ConnectionError",
    "error_message": lambda chance, _: f"Connection to 10.0.0.{chance.randrange(99)} was reset",
    "output_hash": None,
    "output_chars": None,
}
SAME_CALL = {"conversation_id": "c1", "arguments_hash": "a", "output_hash": "o"}


def invalid(*fields, message="Input should be a valid date"):
    return {"outcome": "invalid_args", "invalid_fields": fields, "error_message": message}


def failing_at(rate_of_share):
    return lambda chance, share: "error" if chance.random() < rate_of_share(share) else "ok"


def seconds_times(factor_of_share):
    return lambda chance, share: chance.lognormvariate(-2, 0.8) * factor_of_share(chance, share)


def in_turn(tool, conversation, results, **fields):
    """Identical calls, one after another, that give these results."""
    fields = {"conversation_id": conversation, "arguments_hash": conversation} | fields
    return [
        make_record(tool=tool, started_at=at(0.5 + n / 1e5), output_hash=result, **fields)
        for n, result in enumerate(results)
    ]


def kinds(found):
    return [finding.kind for finding in found]


PLANTED = {
    "failing": (
        calls("t", 160) + calls("t", 40, seed=1, **RESET),
        {"failures": 40, "success_rate": 0.8, "error_message": "Connection to <id> was reset"},
    ),
    "below_peers": (
        calls("t", 150, category="orders") + calls("t", 50, seed=1, category="orders", **invalid()),
        {"category": "orders", "model_mistakes": 50},
    ),
    "bad_argument": (
        calls("t", 170) + calls("t", 30, seed=1, **invalid("date")),
        {"field": "date", "field_failures": 30, "calls": 200},
    ),
    "unknown_tool": (
        calls("search_orders", 20) + calls("orderSearch", 6, outcome="unknown_tool"),
        {"name": "orderSearch", "nearest": "search_orders", "calls": 6},
    ),
    "regression": (
        calls("t", 600, outcome=failing_at(lambda share: 0.4 if share > 0.6 else 0.01)),
        {"measure": "errors", "ended_at": None, "release": None},
    ),
    "loop": (calls("t", 6, **SAME_CALL), {"repeats": 6, "conversation_id": "c1"}),
    "wasted_retries": (
        calls("t", 600) + calls("t", 20, seed=1, attempts=3, **RESET),
        {"retries": "automatic", "retried_calls": 20, "helped_calls": 0},
    ),
    "large_output": (
        calls("t", 80) + calls("t", 20, seed=1, output_chars=40_000),
        {"p95_output_chars": 40_000, "large_results": 20},
    ),
    "empty_output": (
        calls("t", 10) + calls("t", 40, seed=1, output_chars=0),
        {"empty_results": 40, "results": 50},
    ),
    "repeated_write": (
        calls("t", 30, risk="irreversible") + calls("t", 2, risk="irreversible", **SAME_CALL),
        {"extra_calls": 1, "conversation_id": "c1"},
    ),
    "cacheable": (
        calls("t", 41, risk="read", arguments_hash="a", output_hash="o", duration_seconds=0.5),
        {"repeated_calls": 40, "saved_seconds": 20},
    ),
    "same_output": (
        calls("t", 60, between=(0, 0.5))
        + calls("t", 30, between=(0.5, 1), output_hash="o", output_preview="Back soon"),
        {"result": "Back soon", "different_arguments": 30},
    ),
    "segment": (
        calls("t", 400, host="a") + calls("t", 40, seed=1, host="b", **RESET),
        {"field": "host", "value": "b", "failure_rate": 1, "other_failure_rate": 0},
    ),
    "slow": (
        calls("t", 160, duration_seconds=1) + calls("t", 40, seed=1, duration_seconds=3),
        {"slow_calls": 40, "p95_seconds": 3, "p95_objective": 2},
    ),
    "stuck": (
        calls("t", 70) + calls("t", 30, seed=1, outcome="cancelled"),
        {"cancelled_calls": 30, "running_calls": 0},
    ),
}


# These need weeks of history or a model's turns, and are planted in test_history.py and catalogue/.
ELSEWHERE = ("silence", "drift", "confused_tools", "unused_tool", "large_definition")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ELSEWHERE])
def test_a_planted_fault_is_the_only_finding_in_healthy_traffic(kind, assessed, config_file):
    config_file('[tools.t]\np95_objective = "2s"')
    planted, evidence = PLANTED[kind]
    look = assessed(healthy(5), planted)
    now = datetime.now(UTC)
    [finding] = look(now).findings
    assert (finding.kind, finding.tool) == (kind, "_unknown" if kind == "unknown_tool" else "t")
    assert evidence.items() <= finding.evidence.items()
    assert json.loads(json.dumps(finding.evidence)) == finding.evidence
    assert finding.advice
    assert finding.examples
    assert set(finding.examples) <= {record.id for record in planted}
    assert look(now, tool=finding.tool).findings == [finding]


def test_at_most_one_of_50_healthy_runs_raises_a_finding(store):
    with open_store(store).session() as session:
        session.add(record for seed in range(50) for record in healthy(seed, f"run-{seed}"))
        found = [findings(session, Scope(service=f"run-{seed}")) for seed in range(50)]
    alarms = [[finding.summary for finding in run] for run in found if run]
    assert len(alarms) <= 1, alarms


def test_300_tools_right_at_their_objective_raise_nothing(reader_of):
    tools = [calls(f"t{n}", 40, outcome=failing_at(lambda _: 0.05)) for n in range(300)]
    assert reader_of(*tools).findings() == []


@pytest.mark.parametrize("start", [0.1, 0.37, 0.5, 0.9])
def test_a_regression_is_dated_to_within_a_twentieth_of_the_window(start, reader_of):
    errors = failing_at(lambda share: 0.3 if share > start else 0.02)
    slower = seconds_times(lambda _, share: 3 if share > start else 1)
    tail = seconds_times(lambda chance, share: 30 if share > start and chance.random() < 0.3 else 1)
    found = reader_of(
        calls("errors", 1200, outcome=errors),
        calls("slower", 600, duration_seconds=slower),
        calls("tail", 1200, duration_seconds=tail),
    ).findings()
    assert {(f.kind, f.tool, f.evidence["measure"]) for f in found} == {
        ("regression", "errors", "errors"),
        ("regression", "slower", "latency"),
        ("regression", "tail", "latency"),
    }
    for finding in found:
        assert abs(datetime.fromisoformat(finding.evidence["started_at"]) - at(start)) < WINDOW / 20
        assert finding.examples


@pytest.mark.parametrize(("start", "end"), [(0.1, 0.25), (0.45, 0.55), (0.7, 0.85)])
def test_an_outage_that_is_over_has_both_its_times(start, end, reader_of):
    outage = failing_at(lambda share: 0.7 if start < share < end else 0.01)
    [finding] = reader_of(calls("t", 1000, outcome=outage)).findings()
    assert "recovered" in finding.summary
    for name, share in (("started_at", start), ("ended_at", end)):
        assert abs(datetime.fromisoformat(finding.evidence[name]) - at(share)) < WINDOW / 20


def test_a_tool_that_got_better_has_no_regression(reader_of):
    fixed = failing_at(lambda share: 0.4 if share < 0.5 else 0.01)
    faster = seconds_times(lambda _, share: 5 if share < 0.5 else 1)
    found = reader_of(calls("t", 600, outcome=fixed, duration_seconds=faster)).findings()
    assert kinds(found) == ["failing"]


def test_a_regression_names_the_change_at_its_start_and_no_other(reader_of):
    broken = {
        "outcome": failing_at(lambda share: 0.5 if share > 0.6 else 0),
        "release": lambda _, share: "1.0" if share < 0.2 else "1.1" if share < 0.6 else "1.2",
    }
    sometimes_known = lambda chance, _: chance.choice(("h1", None))  # noqa: E731
    found = reader_of(
        calls("released", 400, schema_hash=sometimes_known, **broken),
        calls(
            "redefined",
            400,
            outcome=broken["outcome"],
            release=lambda _, share: "1.0" if share < 0.2 else "1.1",
            schema_hash=lambda _, share: "h1" if share < 0.6 else "h2",
        ),
    ).findings()
    changed = {f.tool: (f.evidence["release"], f.evidence["definition_changed"]) for f in found}
    assert changed == {"released": ("1.2", False), "redefined": (None, True)}


def test_one_cause_is_one_finding(reader_of):
    step = {
        "outcome": failing_at(lambda share: 0.5 if share > 0.5 else 0),
        "duration_seconds": seconds_times(lambda _, share: 5 if share > 0.5 else 1),
    }
    refused = {"outcome": "error", "error_message": "no", "retry_of": "earlier"}
    found = reader_of(
        calls("stepped", 500, **step),
        calls("peer", 200, category="c"),
        calls("field", 100, category="c") + calls("field", 50, seed=1, **invalid("date")),
        in_turn("write", "c1", "oooooo", risk="write"),
        in_turn("read", "c2", "o" * 30, risk="read"),
        calls("retried", 500) + in_turn("retried", "c3", [None] * 15, **refused),
    ).findings()
    assert sorted((f.tool, f.kind, f.covers) for f in found) == [
        ("field", "bad_argument", ("failing", "below_peers")),
        ("read", "loop", ("cacheable",)),
        ("retried", "loop", ("wasted_retries",)),
        ("stepped", "regression", ("failing",)),
        ("write", "repeated_write", ("loop",)),
    ]
    assert [f.severity for f in found] == ["high", "high", "medium", "medium", "medium"]
    assert all("under the objective of 95%" in finding.summary for finding in found[:2])


def test_two_causes_are_two_findings(reader_of):
    found = reader_of(
        calls("t", 200), calls("t", 60, seed=1, **RESET), calls("t", 30, seed=2, **invalid("date"))
    ).findings()
    assert kinds(found) == ["failing", "bad_argument"]


def test_a_tool_is_held_to_its_own_objective(reader_of):
    found = reader_of(
        calls("lenient", 300, objective=0.5, outcome=failing_at(lambda _: 0.3)),
        calls("strict", 600, objective=0.999, outcome=failing_at(lambda _: 0.03)),
    ).findings()
    assert [(finding.kind, finding.tool) for finding in found] == [("failing", "strict")]


ADVICE = [
    ("HTTPError", "HTTP 429 Too Many Requests", "rate-limited"),
    ("returned_error", "Error: total is 429, but paid 401", "does not show its cause"),
    ("returned_error", "错误：订单不存在", "do not exist"),
    ("ValueError", "No emails found.", "not a failure"),
    ("KeyError", "'id'", "a bug in the tool"),
    ("process_died", None, "process ended"),
]


def test_advice_follows_the_error(reader_of):
    broken = [
        calls(advice, 9, outcome="error", error_type=error_type, error_message=message)
        for error_type, message, advice in ADVICE
    ]
    found = reader_of(*broken).findings()
    assert len(found) == len(ADVICE)
    assert [each.tool for each in found if each.tool not in each.advice] == []


def test_tools_that_fail_alike_point_to_each_other(reader_of):
    found = reader_of(calls("a", 9, **RESET), calls("b", 8, **RESET)).findings()
    assert [finding.evidence["tools_with_same_error"] for finding in found] == [["b"], ["a"]]


def test_paging_polling_and_looking_again_later_are_no_loops(reader_of):
    long_conversation = calls("other", 200, conversation_id="long")
    reader = reader_of(
        calls("page", 20, conversation_id="c1", output_hash="same"),
        in_turn("progress", "c2", "abcdefgh"),
        in_turn("poll", "c3", "ppppppd") + in_turn("poll", "c4", "pppd"),
        in_turn("poll", "still waiting", "pppppppp"),
        long_conversation + calls("profile", 5, **SAME_CALL | {"conversation_id": "long"}),
        in_turn("unhashed", "c5", "oooooo", arguments_hash=None),
    )
    assert reader.findings() == []
    [finding] = reader_of(in_turn("poll", "never ends", "ab" + "p" * 40)).findings()
    assert (finding.kind, finding.evidence["repeats"]) == ("loop", 40)


def test_harmless_repeats_and_silence_raise_nothing(reader_of):
    same = {"arguments_hash": "a", "risk": "read"}
    found = reader_of(
        calls("write_elsewhere", 9, risk="write", arguments_hash="a"),
        calls("write_again", 1, risk="write", **SAME_CALL),
        calls("write_again", 1, seed=1, risk="write", outcome="error", **SAME_CALL),
        calls("changing", 50, **same),
        calls("instant", 50, output_hash="o", duration_seconds=0.0001, **same),
        calls("cached", 50, output_hash="o", cache_hit=lambda c, _: c.random() < 0.5, **same),
        calls("send", 50, risk="write", output_chars=0),
        calls("think", 50, output_chars=0),
        calls("rescued", 50, attempts=3),
    ).findings()
    assert found == []


def test_the_size_of_a_large_output_can_be_set(reader_of):
    reader = reader_of(calls("t", 20, output_chars=10_000))
    assert reader.findings() == []
    assert kinds(reader.findings(large_output_chars=9_999)) == ["large_output"]
    with pytest.raises(InputError, match="positive number"):
        reader.findings(large_output_chars=0)


def test_a_call_is_stuck_when_silent_far_longer_than_usual(store, reader_of):
    def begun(minutes, **fields):
        return make_record(started_at=datetime.now(UTC) - timedelta(minutes=minutes), **fields)

    parent, reporting = begun(3000, tool="outer"), begun(20, tool="quick")
    hung = begun(3000, tool="quick", parent_id=parent.id)
    running = [parent, hung, reporting, begun(5, tool="slow"), begun(5, tool="new")]
    progress = journal_format.EventLine(reporting.id, CallEvent("progress", datetime.now(UTC), "x"))
    segment = write_segment(store, *map(start_line, running), journal_format.encode_line(progress))
    with segment.open("ab") as writer:
        assert journal_format.try_lock(writer.fileno(), shared=False)
        reader = reader_of(calls("quick", 20), calls("slow", 20, duration_seconds=100))
        [finding] = reader.findings()
        assert reader.findings(until="1h") == []
    assert (finding.kind, finding.tool, finding.examples) == ("stuck", "quick", (hung.id,))


def test_old_faults_keep_their_examples_when_only_recent_calls_are_compared(reader_of, monkeypatch):
    monkeypatch.setattr(context, "RECENT_CALLS", 50)
    old = {"between": (0, 0.3)}
    found = reader_of(
        calls("busy", 100, between=(0.5, 1)),
        calls("broken", 30, **RESET, **old),
        calls("field", 30, **invalid("date"), **old),
        calls("old_loop", 9, **SAME_CALL, **old),
        calls("new_loop", 9, between=(0.99, 1), **SAME_CALL | {"conversation_id": "c2"}),
    ).findings()
    assert [finding.tool for finding in found] == ["broken", "field", "new_loop"]
    assert all(finding.examples for finding in found)


def test_a_busy_tool_does_not_crowd_out_a_quiet_ones_findings(reader_of, monkeypatch):
    early = {"between": (0, 0.4)}
    reader = reader_of(
        calls("busy", 2000, between=(0.5, 1)),
        calls("down", 200, outcome=failing_at(lambda share: share > 0.3), **early),
        calls("mended", 400, outcome=failing_at(lambda share: 0.1 < share < 0.2), **early),
        calls("canary", 200, release="1", **early),
        calls("canary", 40, release="2", **RESET, **early),
    )
    everything = reader.findings()
    assert {(found.tool, found.kind, found.ongoing) for found in everything} == {
        ("down", "regression", True),
        ("mended", "regression", False),
        ("canary", "segment", True),
    }
    monkeypatch.setattr(context, "RECENT_CALLS", 50)
    assert reader.findings() == everything


def test_an_empty_store_has_no_findings():
    assert read().findings() == []


def test_a_fresh_outage_is_dated_far_closer_than_the_window_suggests(reader_of):
    down = failing_at(lambda share: share > 0.996)
    found = reader_of(
        calls("steady", 4000, outcome=down), calls("new", 100, between=(0.992, 1), outcome=down)
    ).findings()
    assert kinds(found) == ["regression", "regression"]
    for finding in found:
        started = datetime.fromisoformat(finding.evidence["started_at"])
        assert abs(started - at(0.996)) < WINDOW / 1000
        assert finding.evidence["failure_rate_after"] > 0.9
