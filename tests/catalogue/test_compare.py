"""`compare` gives a verdict on a real change, and on nothing else."""

import json
import random

import pytest
from click.testing import CliRunner

from support.catalogue import BROKEN, INVALID, Agent, call, definition
from tooltrace._analysis.catalogue.significance import ClusteredCount, are_significant
from tooltrace._cli import compare as compare_command
from tooltrace._errors import InputError

UNKNOWN = {"outcome": "unknown_tool"}


def run(*options):
    return CliRunner().invoke(compare_command.command, options, catch_exceptions=False)


def test_a_better_description_is_better_and_one_stray_error_is_unclear(store):
    agent = Agent(store, [definition("find_order"), definition("search_orders"), definition("a")])
    for number in range(60):
        detour = [call("find_order", "[]", id=number)] * (number < 30)
        agent.converse(*detour, call("search_orders", q=number), release="1.0")
    agent.tools = [definition("find_order", "Only by number."), *agent.tools[1:2], definition("b")]
    for number in range(60):
        agent.converse(
            call("search_orders", "Found." if number else BROKEN, q=number), release="1.1"
        )
    rows = {row.tool: row for row in agent.save().compare("1.0", 1.1)}
    assert {n: (r.verdict, r.definition_changed, r.change) for n, r in rows.items()} == {
        "find_order": ("better", True, None),
        "search_orders": ("unclear", False, None),
        "a": ("unclear", None, "removed"),
        "b": ("unclear", None, "added"),
    }
    find = rows["find_order"]
    assert find.reasons == ("Conversations with detours fell from 30 of 60 to 0 of 60.",)
    assert (find.before.detour_rate, find.after.calls, find.after.success_rate) == (1, 0, None)
    assert run("1.0", "1.1", "--fail-if-worse").exit_code == 0
    back = run("1.1", "1.0", "--fail-if-worse")
    assert (back.exit_code, back.stderr) == (1, "Failed: find_order (shop) is worse in detours.\n")
    assert json.loads(run("1.1", "1.0", "--json").stdout)["tools"][0]["verdict"] == "worse"


def test_each_measure_has_its_verdict(store):
    def slow(seconds, tool):
        return call(tool) | {"duration_seconds": seconds}

    agent = Agent(store, [definition("grown")])
    for model in ("old", "new"):
        is_new = model == "new"
        for n in range(80):
            is_hit = is_new and n % 2
            calls = [
                call("fails", BROKEN | {"duration_seconds": 0} if is_hit else "Fine."),
                call("mistaken", INVALID if is_hit else "Fine."),
                slow(0.5 if is_new else 0.1, "slower"),
                slow(9 if is_new and n % 3 == 0 else 0.1, "long_tail"),
                slow(0.002 if is_new else 0.001, "hardly_slower"),
                call("shorter", "word " * (10 if is_new else 90)),
                call("traded", BROKEN if is_hit else "word " * (10 if is_new else 90)),
                call("emptied", "[]" if is_new else "word " * 90),
                *[call("made_up", UNKNOWN)] * is_hit,
            ]
            agent.converse(calls, model=model)
        agent.tools = [definition("grown", "Many words. " * 400)]
    rows = agent.save().compare("old", "new", by="model")
    assert {row.tool: (row.verdict, *row.better, *row.worse) for row in rows} == {
        "fails": ("worse", "success"),
        "mistaken": ("worse", "mistakes"),
        "slower": ("worse", "latency"),
        "long_tail": ("worse", "latency"),
        "hardly_slower": ("unclear",),
        "shorter": ("better", "tokens"),
        "traded": ("mixed", "tokens", "success"),
        "emptied": ("unclear",),
        "grown": ("worse", "definition_tokens"),
        "_unknown": ("worse", "mistakes"),
    }


def test_one_conversation_that_fails_again_and_again_is_no_verdict(store):
    agent = Agent(store)
    for release in "12":
        for _ in range(50):
            agent.converse(call("pay"), call("pay"), release=release)
    agent.converse(*[call("pay", BROKEN)] * 40, release="2")
    assert [row.verdict for row in agent.save().compare(1, 2)] == ["unclear"]


def test_a_side_with_nothing_to_compare_does_not_pass_the_gate(store):
    agent = Agent(store)
    agent.converse(call("a"), release="1")
    agent.converse(call("b"), release="2")
    with pytest.raises(InputError, match=r"release '3'\. The latest values are: 2, 1"):
        agent.save().compare("1", "3")
    with pytest.raises(InputError, match="two different values"):
        agent.save().compare("1", "1")
    assert run("1", "2", "--fail-if-worse").exit_code == 1


def test_equal_sides_seldom_differ_however_their_failures_cluster():
    chance = random.Random(1)

    def side(rate, conversations, together):
        sizes = [chance.randint(1, 6) for _ in range(conversations)]
        hits = [
            size * (chance.random() < rate)
            if together
            else sum(chance.random() < rate for _ in range(size))
            for size in sizes
        ]
        products = (
            zip(a, b, strict=True) for a, b in ((hits, hits), (hits, sizes), (sizes, sizes))
        )
        sums = (sum(x * y for x, y in pairs) for pairs in products)
        return ClusteredCount(sum(hits), sum(sizes), conversations, *sums)

    def has_verdict():
        tools = [(chance.random() ** 3, chance.choice((8, 40)), n % 2) for n in range(6)]
        return any(are_significant([(side(*tool), side(*tool)) for tool in tools], 0.012))

    assert sum(has_verdict() for _ in range(500)) < 10
