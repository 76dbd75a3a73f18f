"""Each request records the tools that it offers, once however many layers see it."""

import asyncio

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import tooltrace
from support.catalogue import bytes_in, offered, paid_for, rows, turns
from support.loops import Chat, Messages, Responses, drained
from support.model_api import MODEL
from support.situations import ORDER


def find(order: int) -> str:
    """Find an order."""
    return "shipped"


def ship(order: int) -> str:
    """Ship an order."""
    return "sent"


class Answer(BaseModel):
    total: int


def test_a_loop_records_each_turn_and_no_prompt(kind, api, store):
    api.play([ORDER])
    loop = kind(api)
    with tooltrace.conversation("chat"):
        asyncio.run(loop.converse({"find": find, "ship": ship}, [loop.user("a private word")]))
    assert b"private" not in bytes_in(store)
    assert offered(store) == {"find": 2, "ship": 2}
    assert turns(store) == [("chat", None, MODEL)] * 2
    [call] = tooltrace.read().calls()
    found = rows(store, "SELECT description, schema_hash FROM definitions WHERE tool = 'find'")
    assert found == [("Find an order.", call.schema_hash)]


def test_a_definition_that_is_changed_in_place_is_a_new_version(api, store):
    loop = Chat(api)
    tools = loop.offer({"find": find})
    for kind in ("integer", "integer", "string"):
        tools[0]["function"]["parameters"]["properties"]["order"]["type"] = kind
        loop.create(messages=[], tools=tools)
    assert rows(store, "SELECT count(*) FROM definitions") == [(2,)]


FOUND = {"type": "tool_reference", "tool_name": "find"}
SEARCHES = {
    Responses: {"type": "tool_search_output", "tools": [{"type": "function", "name": "find"}]},
    Messages: {
        "role": "assistant",
        "content": [{"type": "tool_search_tool_result", "content": {"tool_references": [FOUND]}}],
    },
}


@pytest.mark.parametrize("kind", SEARCHES)
def test_a_deferred_definition_costs_tokens_only_once_it_is_loaded(kind, api, store):
    loop = kind(api)
    tools = [tool | {"defer_loading": True} for tool in loop.offer({"find": find, "ship": ship})]
    for history in ([], [SEARCHES[kind]]):
        asyncio.run(loop.ask([loop.user("hello"), *history], tools))
    assert offered(store) == {"find": 2, "ship": 2}
    assert paid_for(store) == [None, ["find"]]


def test_where_the_server_keeps_the_history_a_call_shows_what_was_loaded(api, store):
    api.play([ORDER])
    loop = Responses(api)
    tools = [tool | {"defer_loading": True} for tool in loop.offer({"find": find, "ship": ship})]
    reply = loop.create(input="hello", tools=tools)
    told = loop.tell([(reply.output[0].call_id, "find", "shipped", False)])
    loop.create(input=told, tools=tools, previous_response_id=reply.id)
    assert paid_for(store) == [None, ["find"]]


def test_one_tool_that_must_be_called_is_offered_only_if_it_is_no_output(api, store):
    loop = Chat(api)
    api.play([("ship", {"order": 7})], [ORDER])
    loop.create(messages=[], tools=loop.offer({"ship": ship}), tool_choice="required")
    asyncio.run(loop.converse({"find": find}, tool_choice="required"))
    assert offered(store) == {"find": 2}


def chat_model(api):
    return ChatOpenAI(model="any", base_url=api.url, api_key="none")


def with_langchain(api, mode):
    api.turns.append([("Answer", {"total": 1})])
    output = ToolStrategy(Answer)
    agent = create_agent(chat_model(api), [find, ship], name="clerk", response_format=output)
    given = {"messages": [("user", "hello")]}, {"configurable": {"thread_id": "chat"}}
    if mode == "sync":
        agent.invoke(*given)
    else:
        asyncio.run(drained(agent.astream(*given, stream_mode="messages")))


def with_pydantic_ai(api, mode):
    api.turns.append([("final_result", {"total": 1})])
    model = OpenAIChatModel("any", provider=OpenAIProvider(base_url=api.url, api_key="none"))
    agent = pydantic_ai.Agent(model, tools=[find, ship], name="clerk", output_type=Answer)
    handler = None if mode == "sync" else lambda _, events: drained(events)
    agent.run_sync("hello", conversation_id="chat", event_stream_handler=handler)


def with_openai_agents(api, mode):
    model = agents.OpenAIResponsesModel(MODEL, Responses(api, "async").client)
    tools = [*map(agents.function_tool, (find, ship))]
    agent = agents.Agent("clerk", model=model, tools=tools, handoffs=[agents.Agent("boss")])
    config = agents.RunConfig(tracing_disabled=True, group_id="chat")

    async def run():
        if mode == "sync":
            return await agents.Runner.run(agent, "hello", run_config=config)
        result = agents.Runner.run_streamed(agent, "hello", run_config=config)
        return await drained(result.stream_events())

    asyncio.run(run())


@pytest.mark.parametrize("mode", ["sync", "stream"])
@pytest.mark.parametrize("run", [with_langchain, with_pydantic_ai, with_openai_agents])
def test_a_framework_and_its_sdk_count_a_turn_once_without_outputs_or_handoffs(
    run, mode, api, store
):
    api.play([ORDER], [ORDER])
    run(api, mode)
    assert offered(store) == {"find": 3, "ship": 3}
    calls = tooltrace.read().calls()
    assert set(turns(store)) == {("chat", "clerk", call.model) for call in calls}


def test_langchains_structured_output_offers_no_tool(api, store):
    api.play([("Answer", {"total": 1})])
    chat_model(api).with_structured_output(Answer, method="function_calling").invoke("hello")
    assert offered(store) == {}


def test_requests_at_one_time_each_count(api, store):
    asyncio.run(chat_model(api).bind_tools([find]).abatch(["a", "b", "c"]))
    assert offered(store) == {"find": 3}
