"""`tools` says what was offered and chosen, and takes only real confusion for a detour."""

import json
import random
from datetime import timedelta

import pytest
from click.testing import CliRunner

import tooltrace
from support.catalogue import BROKEN, INVALID, NOT_FOUND, Agent, call, definition
from tooltrace._analysis.catalogue import detours
from tooltrace._capture.offers import record_offer
from tooltrace._cli import tools as tools_command
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.records import CallContext
from tooltrace.integrations import tools_offered

FIND = definition("find_order", "Find an order.")
SEARCH = definition("search_orders", "Search the orders by customer.")
ESCALATE = definition("escalate", "Hand the conversation to a person.")


def run(*options):
    return CliRunner().invoke(tools_command.command, options, catch_exceptions=False).output


def by_name(rows):
    return {row.tool: row for row in rows}


def test_each_tool_has_its_offers_calls_and_tokens_and_one_its_versions(store):
    agent = Agent(store, [FIND, SEARCH, ESCALATE | {"defer_loading": True}])
    for name in ("ann", "bo"):
        agent.converse(
            call("find_order", "[]", id=name), call("search_orders", q=name), release="1"
        )
    agent.tools = [definition("find_order", "Find an order by its number."), SEARCH]
    agent.converse(call("search_orders", q="cy"), call("hidden"), release="2")
    rows = by_name(agent.save().tools())
    assert {name: (r.offered, r.calls, r.versions, r.detours) for name, r in rows.items()} == {
        "find_order": (9, 2, 2, 2),
        "search_orders": (9, 3, 1, 0),
        "escalate": (6, 0, 1, 0),
        "hidden": (None, 1, None, 0),
    }
    search = rows["search_orders"]
    assert search.definition_chars == len(json.dumps(SEARCH["function"], separators=(",", ":")))
    assert search.total_definition_tokens == 9 * search.definition_tokens
    assert (rows["escalate"].total_definition_tokens, rows["hidden"].warnings) == (0, None)
    assert search.token_share + rows["find_order"].token_share == pytest.approx(1)

    [detail] = json.loads(run("--tool", "find_order", "--json"))["details"]
    assert [(v["release"], v["turns"]) for v in detail["versions"]] == [("1", 6), ("2", 3)]
    assert "-Find an order.\n+Find an order by its number." in detail["versions"][1]["diff"]
    assert "find_order: 2 calls, name and description" in run("--tool", "search_orders")
    assert "description-repeats-name" in run("--where", "release=1")
    assert "1 never chosen" in run()


def test_a_servers_listing_holds_until_the_next_and_counts_no_turns(store):
    for names in (("old", "read"), ("read", "write")):
        listed = [ToolDefinition(name, "Does it.") for name in names]
        record_offer(listed, CallContext(mcp_server="files"), is_listing=True)
    after_listings = tooltrace.traced(lambda: None, name="read")
    after_listings()
    [since] = [record.started_at for record in tooltrace.read().calls()]
    rows = tooltrace.read().tools(since=since)
    assert {
        (r.tool, r.mcp_server, r.offered, r.calls, r.total_definition_tokens) for r in rows
    } == {
        ("read", "files", None, 1, None),
        ("write", "files", None, 0, None),
    }
    assert tooltrace.read().tools(since=since + timedelta(seconds=1)) == []
    [server] = json.loads(run("--json"))["mcp_servers"]
    assert (server["tools"], server["unused_tools"], server["turns"]) == (3, 2, None)


def test_any_recorded_schema_can_be_shown_and_stays_text(store):
    schemas = [{"properties": 5}, {"properties": {"a": {"enum": 5, "$ref": "#/properties"}}}, {}]
    tools_offered(
        {"name": f"t{number}\x1b[2J", "description": "\x1b[31m[bold]", "parameters": schema}
        for number, schema in enumerate(schemas)
    )
    assert "\x1b" not in run() + run("--tool", "t1\x1b[2J")


def looked_up(result):
    return lambda v: [call("find_order", result, id=v), call("search_orders", query=v.upper())]


CONFUSED = {
    "empty": looked_up("[]"),
    "none": looked_up(""),
    "empty inside": looked_up('{"orders": [], "count": 0}'),
    "says so": looked_up("No orders found for that."),
    "expected error": looked_up(NOT_FOUND),
    "invalid": looked_up(INVALID),
    "nested value, among others": lambda v: [
        [call("find_order", NOT_FOUND, filter={"name": v}), call("clock")],
        [call("clock"), call("search_orders", names=[v])],
    ],
}
NOT_CONFUSED = {
    "fallback": looked_up(BROKEN),
    "an answer": looked_up("No refund is due on this order."),
    "another value": lambda v: [call("find_order", "[]", id=v), call("search_orders", q=v + "x")],
    "in vain too": lambda v: [call("find_order", "[]", id=v), call("search_orders", "[]", q=v)],
    "together": lambda v: [looked_up("[]")(v)],
    "two turns later": lambda v: [call("find_order", "[]", id=v), call("clock"), call("list", q=v)],
    "then create": lambda v: [call("find_user", NOT_FOUND, id=v), call("create_user", id=v)],
    "declared write": lambda v: [call("find", "[]", id=v), call("enrol", id=v) | {"risk": "write"}],
    "action, then look": lambda v: [call("archive", "", id=v), call("get_order", id=v)],
    "cache": lambda v: [call("cache_get", "", key=v), call("db_get", key=v)],
    "read first": lambda v: [call("edit", INVALID, path=v), call("read", path=v)],
    "prepares": lambda v: [call("get", NOT_FOUND, id=v), call("sync", id=v), call("get", id=v)],
    "same settings": lambda v: [
        call("find_order", "[]", id=v, limit=10, shop="acme", deep=True),
        call("list_offers", limit=10, shop="acme", deep=True),
    ],
    "always follows": lambda v: [
        call("get_coupons", "[]" if int(v[1:]) % 2 else "One coupon", user=v),
        call("get_orders", user=v),
    ],
}


def test_confusion_is_a_detour_and_pipelines_and_fallbacks_are_none(store):
    agent = Agent(store, [FIND])
    for name, turns in (CONFUSED | NOT_CONFUSED).items():
        for number in range(8):
            agent.converse(*turns(f"v{number}"), service=name)
    found = {(r.service, r.confused_with, r.detours) for r in agent.save().tools() if r.detours}
    assert found == {(name, "search_orders", 8) for name in CONFUSED}


def test_without_turns_calls_that_overlap_were_asked_for_together(store):
    agent = Agent(store)
    first, second = looked_up("[]")("ann")
    agent.converse(first, second, service="in turn")
    agent.converse(first | {"duration_seconds": 5}, second, service="together")
    agent.converse(first, second, service="no conversation", conversation_id=None)
    agent.converse(first | {"arguments": None}, second, service="no content")
    assert {r.service: r.detours for r in agent.save().tools(tool="find_order")} == {
        "in turn": 1,
        "together": 0,
        "no conversation": None,
        "no content": None,
    }


def test_seeded_pipelines_and_fallbacks_are_never_confusion(store):
    agent = Agent(store, [FIND])
    for seed in range(12):
        chance = random.Random(seed)
        rate = chance.uniform(0.05, 0.7)
        for _ in range(40):
            user = f"u{chance.randrange(1000)}"
            first = chance.choice(["[]", NOT_FOUND]) if chance.random() < rate else "Found."
            pipeline = [call("get_profile", first, user=user), call("get_orders", user=user)]
            fallback = [call("rates", BROKEN, user=user), call("backup_rates", user=user)]
            steps = chance.choice([pipeline, fallback, pipeline + fallback, pipeline[:1]])
            agent.converse(*steps, service=f"s{seed}")
    assert [row for row in agent.save().tools() if row.confused_with] == []


def test_only_the_latest_calls_are_searched_and_that_is_said(store, monkeypatch):
    monkeypatch.setattr(detours, "SEARCHED_CALLS", 6)
    agent = Agent(store)
    for number in range(10):
        agent.converse(*looked_up("[]")(f"v{number}"))
    assert by_name(agent.save().tools())["find_order"].detours == 3
    assert "Detours are those since" in run()
