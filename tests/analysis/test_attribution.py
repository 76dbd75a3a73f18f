"""A finding names a cause only if the calls bear it out, and advises what its reader can do."""

import json
import random

import pytest

from support.incidents import DAY, DOWN, HOUR, MINUTE, MONDAY, SECOND, call, error, steady
from support.traffic import calls
from tooltrace._analysis.advice import Diagnosis
from tooltrace._analysis.changes import changes
from tooltrace._analysis.error_groups import error_groups
from tooltrace._analysis.normalizing import normalize_message
from tooltrace._analysis.scope import Scope
from tooltrace._store import open_store

ONSET, NOW = MONDAY + 6.5 * DAY, MONDAY + 7 * DAY
REFUSED = {"outcome": "invalid_args", "error_message": "The text to replace is not in src/a1.py"}


def released(chance, tool, releases, fails_until=NOW, fails_with=None, rollout=0 * MINUTE):
    """A week of calls, which are dense around the onset. `releases` gives minutes from it."""

    def fields_at(at):
        seen = at - rollout * chance.random()
        release = ["1.0", *(name for name, n in releases.items() if seen >= ONSET + n * MINUTE)][-1]
        is_bad = ONSET <= at < fails_until and fails_with in (None, release)
        return {"release": release} | (DOWN if chance.random() < (0.6 if is_bad else 0.01) else {})

    return [
        *steady(chance, MONDAY, NOW, 20 * MINUTE, fields_at, tool=tool),
        *steady(chance, ONSET - 4 * HOUR, ONSET + 4 * HOUR, 40 * SECOND, fields_at, tool=tool),
    ]


def test_a_release_is_blamed_only_if_the_failures_came_with_it_whatever_the_period(assessed):
    chance = random.Random(0)
    look = assessed(
        released(chance, "with", {"1.1": 0}),
        released(chance, "rolling", {"1.1": 0}, fails_with="1.1", rollout=20 * MINUTE),
        released(chance, "then_another", {"1.1": 0, "1.2": 30}),
        released(chance, "later", {"1.1": 20}),
        released(chance, "earlier", {"1.1": -20}),
        released(chance, "hours_away", {"1.1": -180, "1.2": 180}),
        released(chance, "hotfix", {"1.1": 60}, fails_until=ONSET + HOUR),
    )
    for since in (None, NOW - DAY, ONSET - 2 * HOUR):
        found = {each.tool: each for each in look(NOW, since=since).findings}
        blamed = {tool: each.evidence["release"] for tool, each in found.items()}
        assert blamed == dict.fromkeys(("with", "rolling", "then_another"), "1.1") | dict.fromkeys(
            ("later", "earlier", "hours_away", "hotfix")
        )
        assert "It ended with release 1.1." in found["hotfix"].summary
        assert found["hotfix"].evidence["ended_with_release"] == "1.1"


def test_versions_that_take_turns_are_no_rollback(store, reader_of):
    def in_turn(*versions):
        return lambda _, share: versions[int(share * len(versions))]

    reader_of(
        calls("turns", 400, release=in_turn("a", "b", "a", "b", "a", "b", "a", "b")),
        calls("upwards", 300, release=in_turn("2.1.37", "2.1.17", "2.1.37")),
        calls("own", 300, service="claude-code", release=in_turn("2.1.17", "2.1.37", "2.1.17")),
    )
    with open_store(store).session() as session:
        found = changes(session, Scope())
    assert len(found) > 6
    assert not any(change.is_rollback for change in found)


@pytest.mark.parametrize(("conversations", "kinds"), [("a" * 7, []), ("abcdefg", ["regression"])])
def test_mistakes_in_one_conversation_are_no_regression(conversations, kinds, assessed):
    chance = random.Random(0)
    mistakes = [
        call(chance, ONSET + n * SECOND, conversation_id=name, **REFUSED)
        for n, name in enumerate(conversations)
    ]
    _, found = assessed(steady(chance, MONDAY, ONSET, 20 * MINUTE), mistakes)(NOW)
    assert [finding.kind for finding in found] == kinds


def test_codes_are_kept_apart_and_the_commonest_is_advised_on_and_shown(store, reader_of):
    def answered(status):
        return error(lambda chance, _: f"HTTP {status} for order {chance.randrange(9999)}")

    [finding] = reader_of(
        calls("t", 90, between=(0, 0.9), **answered(503)),
        calls("t", 1, between=(0.9, 1), **answered(401)),
    ).findings()
    assert finding.evidence["error_message"] == "HTTP 503 for order <n>"
    assert finding.advice == Diagnosis.DOWN.value
    assert finding.evidence["example_message"] in finding.summary
    assert "<n>" not in finding.summary
    with open_store(store).session() as session:
        assert [group.count for group in error_groups(session, Scope())] == [90, 1]


@pytest.mark.parametrize(
    ("message", "folded"),
    [
        ("Exit code 127: 3 failed", "Exit code 127: <n> failed"),
        ("returned non-zero exit status 2.", "returned non-zero exit status 2."),
        ("503 Server Error: after 30s", "503 Server Error: after <n>s"),
        ('{"status": 429, "wait": 500}', '{"status": 429, "wait": <n>}'),
        ("请求失败，状态码：502", "请求失败，状态码：502"),
        ("Order 503 not found, code 50312", "Order <n> not found, code <n>"),
    ],
)
def test_only_a_status_or_exit_code_survives_folding(message, folded):
    assert normalize_message(message) == folded


def test_an_id_or_date_that_rises_with_time_sets_no_failures_apart(reader_of):
    def arguments(chance, share):
        order, day = int(share * 9000) + chance.randrange(200), 1 + (share > 0.3)
        return json.dumps({"order_id": order, "day": f"2026-03-0{day}"})

    def outage(chance, share):
        return "error" if share > 0.3 and chance.random() < 0.9 else "ok"

    reader = reader_of(calls("t", 400, arguments=arguments, outcome=outage, objective=0.99))
    reader_of(calls("t", 40, seed=1, between=(0, 0.3), arguments=arguments, objective=0.99, **DOWN))
    found = reader.findings()
    assert "failing" in [finding.kind for finding in found]
    assert not any(finding.evidence["argument"] for finding in found)


def test_a_coding_agents_user_is_told_what_to_put_in_its_instructions(reader_of):
    own = {"service": "claude-code", "conversation_id": lambda chance, _: str(chance.randrange(20))}
    found = reader_of(
        calls("Read", 50, output_chars=40_000, output_tokens=10_000, **own),
        calls("Write", 20, output_chars=11_000, output_tokens=2_750, **own),
        calls("TodoWrite", 30, output_chars=0, **own),
        calls("Edit", 700, **own) + calls("Edit", 12, seed=1, **own | REFUSED),
    ).findings()
    kinds = {finding.tool: finding.kind for finding in found}
    assert kinds == {"Read": "large_output", "Edit": "bad_argument"}
    assert all("CLAUDE.md" in finding.advice for finding in found)


@pytest.mark.parametrize("where", [{"release": "2.0"}, {"host": "b"}])
def test_a_muted_canary_stays_muted_when_the_view_is_narrowed_to_it(where, reader_of, config_file):
    canary = {"release": "2.0", "host": "b", "seed": 1, **DOWN}
    reader = reader_of(
        calls("pay", 400, release="1.0", host="a") + calls("pay", 40, **canary),
        calls("down", 100, release="1.0", host="a", **DOWN) + calls("down", 40, **canary),
    )
    config_file('[[mute]]\nkind = "segment"\nreason = "A canary"')
    muted = {finding.tool: finding.muted for finding in reader.findings(where=where)}
    assert muted == {"pay": "A canary", "down": None}
