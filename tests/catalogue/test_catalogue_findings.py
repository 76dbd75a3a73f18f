"""Unused tools, confused tools and large definitions are found, each once, and only while true."""

from datetime import timedelta

from support.catalogue import Agent, call, definition
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.records import CallContext

FIND, SEARCH = definition("find_order"), definition("search_orders")


def converse(agent, count, *, is_confused=False, **context):
    for number in range(count):
        detour = [call("find_order", "[]", id=number)] * (is_confused and number % 2)
        agent.converse(*detour, call("search_orders", name=number), **context)


def test_unused_tools_are_one_finding_for_each_server_and_one_for_the_rest(store):
    names = ("escalate", "gift_wrap", "mail_send", "rare", "final_answer", "removed")
    agent = Agent(store, [SEARCH, *map(definition, names), FIND | {"defer_loading": True}])
    agent.converse(call("rare"))
    since = agent.at + timedelta(seconds=0.5)
    converse(agent, 30, release="1")
    del agent.tools[-2]
    converse(agent, 3, release="2")
    mail = [ToolDefinition("mail_send", mcp_server="mail")]
    listing = agent.sanitizer.make_offer("", agent.at, CallContext(service="shop"), mail)
    agent.offers.append(listing)
    found = {f.key: f for f in agent.save().findings(since=since)}
    assert {key: sorted(f.evidence["tools"]) for key, f in found.items()} == {
        "shop/_all/unused_tool": ["escalate", "gift_wrap"],
        "shop/_all/unused_tool/mail": ["mail_send"],
    }
    rest = found["shop/_all/unused_tool"]
    rows = agent.save().tools(since=since)
    spent = sum(row.total_definition_tokens for row in rows if row.tool in names[:2])
    assert (rest.severity, rest.evidence["turns"], rest.evidence["saved_tokens"]) == (
        "low",
        66,
        spent,
    )
    assert "Disconnect the server" in found["shop/_all/unused_tool/mail"].advice


def test_few_turns_or_no_recorded_calls_show_no_tool_to_be_unused(store):
    agent = Agent(store, [FIND, SEARCH])
    converse(agent, 10, service="new")
    for _ in range(60):
        agent.converse(service="blind")
    assert agent.save().findings() == []


def test_a_confusion_names_the_other_tool_and_ends_with_its_fix(store):
    agent = Agent(store, [FIND, SEARCH])
    converse(agent, 40, is_confused=True)
    [finding] = agent.save().findings()
    assert (finding.kind, finding.tool, finding.severity) == (
        "confused_tools",
        "find_order",
        "medium",
    )
    assert (finding.evidence["other_tool"], finding.conversations) == ("search_orders", 20)
    assert (finding.covers, finding.ongoing) == (("empty_output",), True)
    assert finding.evidence["saved_tokens"] > 20 * 50
    assert {c.tool for c in agent.calls if c.id in finding.examples} == {"find_order"}
    converse(agent, 40)
    assert [finding.ongoing for finding in agent.save().findings()] == [False]


def test_a_large_definition_is_one_that_dwarfs_the_others(store):
    choices = {"enum": [f"country number {number}" for number in range(200)]}
    agent = Agent(store, [FIND, definition("search_orders", country=choices)])
    converse(agent, 6)
    agent.tools = [definition("find_order", country=choices), *agent.tools[1:]]
    converse(agent, 6, service="all large")
    [finding] = agent.save().findings()
    assert (finding.kind, finding.service, finding.tool) == (
        "large_definition",
        "shop",
        "search_orders",
    )
    assert finding.advice.startswith("Most of it is the schema")
    assert finding.evidence["saved_tokens"] > 12 * 500
