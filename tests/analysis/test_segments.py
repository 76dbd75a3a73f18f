"""Trouble in one release, host or server is named as such, and shared trouble blames none."""

import json

import pytest

from support.traffic import at, calls
from tooltrace._analysis.changes import changes
from tooltrace._analysis.scope import Scope
from tooltrace._store import open_store

DOWN = {"outcome": "error", "error_message": "payment gateway is down"}


def failing(rate_at):
    return lambda chance, share: "error" if chance.random() < rate_at(share) else "ok"


def canary(between=(0, 1), count=100, **fields):
    broken = calls("pay", count, between=between, release="2.0", outcome=failing(lambda _: 0.4))
    return calls("pay", 900, seed=1, release="1.0", **fields) + broken


def described(found):
    return [(f.kind, f.evidence.get("field"), f.evidence.get("value")) for f in found]


def test_a_canary_that_hides_in_the_average_makes_its_tool_unhealthy(reader_of):
    reader = reader_of(canary(), calls("fine", 50))
    [finding] = reader.findings()
    assert (finding.key, finding.severity, finding.ongoing) == (
        "shop/pay/segment/errors/release/2.0",
        "high",
        True,
    )
    row = reader.health()[0]
    assert (row.tool, row.status, row.success_rate > 0.95) == ("pay", "unhealthy", True)
    split = [(row.group, row.status) for row in reader.health(tool="pay", by="release")]
    assert split == [("2.0", "unhealthy"), ("1.0", "healthy")]


def test_a_canary_that_was_withdrawn_has_ended(reader_of):
    [finding] = reader_of(canary(between=(0.2, 0.6))).findings()
    assert (finding.kind, finding.ongoing) == ("segment", False)


def test_a_broken_staging_host_is_no_regression_of_the_service(reader_of):
    staging = {"host": "stage-1", "environment": "staging"}
    [finding] = reader_of(
        calls("pay", 800, host=lambda chance, _: chance.choice("ab"), environment="production"),
        calls("pay", 300, seed=1, outcome=failing(lambda share: share > 0.6), **staging),
    ).findings()
    assert described([finding]) == [("segment", "environment", "staging")]
    assert finding.evidence["same_calls"] == {"host": "stage-1"}
    assert set(finding.covers) == {"regression", "failing"}


def test_an_outage_beside_a_broken_host_is_still_told(reader_of):
    found = reader_of(
        calls("pay", 1500, host="a", outcome=failing(lambda share: share > 0.9)),
        calls("pay", 150, seed=1, host="b", **DOWN),
    ).findings()
    assert {finding.kind for finding in found} >= {"segment", "regression"}


def test_a_shared_outage_does_not_blame_the_release_that_was_running(reader_of):
    outage = failing(lambda share: 0.5 < share < 0.7)
    found = reader_of(
        calls("pay", 1000, release="1.0", outcome=outage),
        calls("pay", 200, seed=1, between=(0.45, 0.75), release="2.0", outcome=outage),
    ).findings()
    assert [finding.kind for finding in found] == ["regression"]


def test_of_fields_that_move_together_the_one_that_explains_most_is_named_once(reader_of):
    found = reader_of(
        calls("pay", 600, release="1.0", host=lambda chance, _: chance.choice("ab")),
        calls("pay", 100, seed=1, release="2.0", host="a"),
        calls("pay", 100, seed=2, release="2.0", host="c", outcome=failing(lambda _: 0.6)),
    ).findings()
    assert described(found) == [("segment", "host", "c")]


def test_two_servers_with_one_tool_name_are_told_apart(reader_of, printed):
    reader = reader_of(
        calls("search", 300, mcp_server="docs"),
        calls("search", 100, seed=1, mcp_server="wiki", **DOWN),
    )
    assert described(reader.findings()) == [("segment", "mcp_server", "wiki")]
    assert reader.health()[0].mcp_servers == ("docs", "wiki")
    assert "docs, wiki: see --by mcp_server" in " ".join(printed("report").out.split())
    rows = json.loads(printed("report", "--json", "--by", "mcp_server").out)["tools"]
    assert [(row["group"], row["success_rate"]) for row in rows] == [("wiki", 0), ("docs", 1)]


def test_the_advice_for_a_failing_model_is_about_the_description(reader_of):
    [finding] = reader_of(
        calls("pay", 300, model="big"), calls("pay", 60, seed=1, model="small", **DOWN)
    ).findings()
    assert finding.advice.startswith('Compare the arguments that "small" sends')
    assert finding.advice.endswith("make the description spell out what it gets wrong.")


def test_a_slow_model_is_a_segment_unless_its_durations_are_only_bounds(reader_of):
    slow = {"seed": 1, "model": "big", "duration_seconds": 2}
    [finding] = reader_of(
        calls("timed", 300, model="small") + calls("timed", 100, **slow),
        calls("bound", 300, model="small") + calls("bound", 100, duration_inferred=True, **slow),
    ).findings()
    assert (finding.tool, finding.evidence["measure"]) == ("timed", "latency")


def test_failures_in_one_conversation_do_not_blame_its_host(reader_of):
    stuck = {"between": (0.5, 0.55), "host": "b", "conversation_id": "c1", **DOWN}
    found = reader_of(
        calls("pay", 2000, host=lambda chance, _: chance.choice("ab")), calls("pay", 25, **stuck)
    ).findings()
    assert "segment" not in [finding.kind for finding in found]


@pytest.mark.parametrize(
    ("bad", "named"), [(["JPY"], 'currency = "JPY"'), (["JPY", "KRW"], "currency = "), ([], None)]
)
def test_the_argument_that_sets_failures_apart_is_named(bad, named, reader_of):
    def arguments(*currencies):
        return lambda chance, _: json.dumps(
            {"currency": chance.choice(currencies), "amount": chance.randrange(1000)}
        )

    [finding] = reader_of(
        calls("pay", 300, arguments=arguments("EUR", "USD")),
        calls("pay", 80, seed=1, arguments=arguments(*bad or ("EUR", "USD")), **DOWN),
    ).findings()
    argument = finding.evidence["argument"]
    assert argument is None if named is None else argument.startswith(named)
    assert all(f'"{currency}"' in finding.summary for currency in bad)


def test_a_rollback_is_a_change_and_a_canary_is_only_one(store, reader_of):
    def release(_, share):
        return "2.0" if 0.4 < share < 0.6 else "1.0"

    reader = reader_of(
        calls("cured", 600, release=release, outcome=failing(lambda share: 0.4 < share < 0.6)),
        calls("broken", 600, release=release, outcome=failing(lambda share: share > 0.6)),
        calls("mixed", 3000, release=lambda chance, _: "2.0" if chance.random() < 0.03 else "1.0"),
    )
    with open_store(store).session() as session:
        found = changes(session, Scope(), {"cured", "mixed"})
    assert [(c.tool, c.before, c.after, c.is_rollback) for c in found] == [
        ("mixed", "1.0", "2.0", False),
        ("cured", "1.0", "2.0", False),
        ("cured", "2.0", "1.0", True),
    ]
    assert abs(found[-1].at - at(0.6)) < at(0.01) - at(0)
    summaries = {finding.tool: finding.summary for finding in reader.findings()}
    assert "It ended with the rollback to 1.0." in summaries["cured"]
    assert "Release 2.0 was rolled back to 1.0" in summaries["broken"]


def test_a_canary_whose_first_calls_come_in_a_row_is_no_rollback(store, reader_of):
    def release(chance, share):
        is_new = 0.7 <= share < 0.705 or (share >= 0.705 and chance.random() < 0.3)
        return "2.0" if is_new else "1.0"

    reader_of(calls("pay", 1200, release=release))
    with open_store(store).session() as session:
        assert [(c.before, c.after) for c in changes(session, Scope())] == [("1.0", "2.0")]


def test_the_gate_fails_on_a_finding_that_the_average_passes(reader_of, config_file, printed):
    assert "no calls" in printed("report", "--fail-on", "high", expect=1).err
    reader_of(canary(), calls("big", 30, output_chars=50_000))
    printed("report", "--fail-under", "95%", "--by", "release")
    [line] = printed("report", "--fail-on", "high", expect=1).err.splitlines()
    assert "pay (shop) has a high finding" in line
    config_file('[[mute]]\ntool = "pay"\nreason = "Known"')
    assert "Muted: segment in pay (shop). Known" in printed("report", "--fail-on", "medium").out
    assert "big" in printed("report", "--fail-on", "low", expect=1).err


@pytest.mark.parametrize(
    ("column", "order"),
    [("calls", "cba"), ("success", "acb"), ("p95", "bca"), ("retries", "cab"), ("tokens", "bac")],
)
def test_a_report_is_sorted_by_any_column(column, order, reader_of, printed):
    reader_of(
        calls("a", 1, outcome="error", duration_seconds=None, output_tokens=1_000),
        calls("b", 2, duration_seconds=9, output_tokens=1_500),
        calls("c", 3, duration_seconds=1, attempts=2),
    )
    rows = json.loads(printed("report", "--json", "--sort", column).out)["tools"]
    assert "".join(row["tool"] for row in rows) == order
    if column == "tokens":
        assert [row["output_tokens"] for row in rows] == [3_000, 1_000, None]
        assert "3k  75%" in printed("report").out
