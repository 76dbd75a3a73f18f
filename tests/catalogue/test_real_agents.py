"""A real LangChain agent and a raw SDK loop answer the catalogue's four questions, unchanged."""

import json

import openai
import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

import tooltrace
from support.catalogue import bytes_in, definition
from support.model_api import MODEL, ModelAPI

RESULTS = {"find_order": "[]", "search_orders": "Order 7 has shipped.", "escalate": "Done."}
PROMPT = [{"role": "user", "content": "Where is the parcel of Zebulon?"}]


def langchain_agent(url, descriptions):
    tools = [
        StructuredTool.from_function(
            lambda query, name=name: RESULTS[name],
            name=name,
            description=text,
            args_schema=definition(name)["function"]["parameters"],
        )
        for name, text in descriptions.items()
    ]
    agent = create_agent(ChatOpenAI(model=MODEL, base_url=url, api_key="dummy"), tools)
    return lambda: agent.invoke({"messages": PROMPT})


def sdk_loop(url, descriptions):
    client = openai.OpenAI(base_url=url, api_key="dummy")
    tools = [definition(name, text) for name, text in descriptions.items()]

    def converse():
        messages = list(PROMPT)
        while True:
            response = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
            messages.append(reply := response.choices[0].message)
            if not reply.tool_calls:
                return
            for call in reply.tool_calls:
                result = RESULTS[call.function.name]
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return converse


@pytest.mark.parametrize("make_agent", [langchain_agent, sdk_loop])
def test_what_is_unused_costly_and_confused_and_whether_the_fix_helped(store, make_agent):
    tooltrace.instrument()
    turns = 0
    with ModelAPI() as api:
        for release, text in (("1", "Find an order."), ("2", "Get an order by its number.")):
            tooltrace.configure(release=release)
            descriptions = {"find_order": text, "search_orders": "By name.", "escalate": "Ask."}
            converse = make_agent(api.url, descriptions)
            for number in range(11):
                find, search = ((name, {"query": f"c{number}"}) for name in list(RESULTS)[:2])
                # Two calls that are asked for together are no detour.
                script = [[find, search]] if number == 0 else [[find], [search]]
                api.play(*(script if release == "1" else [[search]]))
                converse()
                turns += len(api.requests)
        sent = sum(
            len(json.dumps(tool["function"], separators=(",", ":")))
            for tool in api.requests[-1]["tools"]
        )
    reader = tooltrace.read()
    rows = reader.tools()
    assert {r.tool: (r.offered, r.calls, r.detours, r.confused_with) for r in rows} == {
        "find_order": (turns, 11, 10, "search_orders"),
        "search_orders": (turns, 22, 0, None),
        "escalate": (turns, 0, 0, None),
    }
    assert sum(row.definition_chars for row in rows) == sent
    assert {finding.kind for finding in reader.findings()} == {"confused_tools", "unused_tool"}
    fixed = next(row for row in reader.compare("1", "2") if row.tool == "find_order")
    assert (fixed.verdict, fixed.definition_changed) == ("better", True)
    assert b"Zebulon" not in bytes_in(store)
