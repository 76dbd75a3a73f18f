"""However a call's messages travel, and whoever else sees it, it is one record."""

import asyncio
import copy
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import tooltrace
from support.loops import Chat, Gemini, Messages, Responses
from support.model_api import MODEL
from support.situations import ORDER
from tooltrace._capture import model_requests
from tooltrace._rules.messages import pending_calls

OTHER = ("find", {"order": 8})


def find(order: int) -> str:
    """Find an order."""
    return f"order {order}"


def converse(loop, history=None, **options):
    history = [loop.user("hello")] if history is None else history
    asyncio.run(loop.converse({"find": find}, history, **options))
    return history


def previews(outputs):
    return [record.output_preview for record in outputs.records()]


def as_stored(history):
    """The history as it comes back from a database."""
    dump = lambda held: held.model_dump(exclude_none=True)  # noqa: E731
    return json.loads(json.dumps(history, default=dump))


@pytest.mark.parametrize("same_id", [False, True])
def test_history_that_is_sent_again_counts_for_nothing(kind, same_id, api, outputs):
    ids = {"new_id": lambda: "call_0"} if same_id else {}
    api.play([ORDER, OTHER], [ORDER], **ids)
    history = converse(loop := kind(api))
    api.play([ORDER], **ids)
    converse(loop, [*as_stored(history), loop.user("again")])
    converse(loop, as_stored(history))
    assert previews(outputs) == ["order 7", "order 8", "order 7", "order 7"]


def test_history_from_another_process_counts_for_nothing(kind, api, outputs, monkeypatch):
    api.play([ORDER])
    history = as_stored(converse(loop := kind(api)))
    monkeypatch.setattr(model_requests, "pending", pending_calls.PendingCalls())
    api.play([OTHER])
    converse(loop, [*history, loop.user("again")])
    assert previews(outputs) == ["order 7", "order 8"]


@pytest.mark.parametrize("kind", [Chat, Responses, Messages])
@pytest.mark.parametrize("status", [429, 400])
def test_a_request_that_the_sdk_or_the_program_retries_counts_once(kind, status, api, outputs):
    api.play([ORDER], status)
    loop = kind(api)
    history = [loop.user("hello")]
    try:
        converse(loop, history)
    except Exception:
        converse(loop, history)
    assert (len(api.requests), previews(outputs)) == (3, ["order 7"])


def test_history_that_the_server_keeps(api, outputs):
    api.play([ORDER], [("find", {"order": "x"})])
    loop = Responses(api)
    reply = loop.create(input="hello", tools=loop.offer({"find": find}))
    for answer in ("shipped", "what?"):
        told = loop.tell([(reply.output[0].call_id, "find", answer, False)])
        reply = loop.create(input=told, previous_response_id=reply.id)
    assert [(r.outcome, r.model) for r in outputs.records()] == [
        ("ok", MODEL),
        ("invalid_args", MODEL),
    ]


def test_threads_whose_calls_all_have_one_id_keep_their_own(api, outputs, monkeypatch):
    together = threading.Barrier(4)

    def next_turn(request):
        messages = request["messages"]
        return [("find", {"order": int(messages[0]["content"])})] if len(messages) == 1 else []

    def talk(order):
        loop = Chat(api)

        def slow_find(order: int):
            together.wait(30)
            return find(order)

        with tooltrace.conversation(f"chat {order}"):
            asyncio.run(loop.converse({"find": slow_find}, [loop.user(str(order))]))

    api.play(new_id=lambda: "call_0")
    monkeypatch.setattr(api, "next_turn", next_turn)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(talk, range(4)))
    assert sorted(
        (r.conversation_id, r.arguments, r.output_preview) for r in outputs.records()
    ) == [(f"chat {n}", f'{{"order":{n}}}', f"order {n}") for n in range(4)]


@pytest.mark.parametrize("offered_as", ["find", "look_up"])
def test_a_traced_function_is_one_measured_record_with_the_models_facts(
    kind, offered_as, api, outputs
):
    api.play([(offered_as, {"order": 7}), (offered_as, {"order": 8})])
    asyncio.run(kind(api).converse({offered_as: tooltrace.traced(find)}))
    records = outputs.records()
    assert [(r.tool, r.model, r.duration_inferred) for r in records] == [
        (offered_as, MODEL, False)
    ] * 2
    assert len({r.tool_call_id for r in records}) == (1 if kind is Gemini else 2)


def test_the_registry_and_the_sdk_make_one_record(api, outputs):
    registry = tooltrace.ToolRegistry([find])
    api.play([ORDER, ("find", {"order": "x"}), ("locate", {})])
    loop, history = Chat(api), [{"role": "user", "content": "hello"}]
    message = loop.create(messages=history, tools=registry.to_openai()).choices[0].message
    results = [
        registry.dispatch(call.function.name, call.function.arguments, call_id=call.id)
        for call in message.tool_calls
    ]
    told = loop.tell(
        [(c.id, "", str(r), False) for c, r in zip(message.tool_calls, results, strict=True)]
    )
    loop.create(messages=[*history, message, *told])
    assert [(r.outcome, r.model) for r in outputs.records()] == [
        (outcome, MODEL) for outcome in ("ok", "invalid_args", "unknown_tool")
    ]


def with_langchain(api):
    model = ChatOpenAI(model=MODEL, base_url=api.url, api_key="none")
    create_agent(model, [find]).invoke({"messages": [("user", "hello")]})


def with_pydantic_ai(api, **options):
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=api.url, api_key="none"))
    pydantic_ai.Agent(model, tools=[find], retries=3, **options).run_sync("hello")


def with_openai_agents(api, tools=()):
    model = agents.OpenAIResponsesModel(MODEL, Responses(api, "async").client)
    agent = agents.Agent("clerk", model=model, tools=[agents.function_tool(find), *tools])
    config = agents.RunConfig(tracing_disabled=True)
    asyncio.run(agents.Runner.run(agent, "hello", run_config=config))


@pytest.mark.parametrize("run", [with_langchain, with_pydantic_ai, with_openai_agents])
def test_a_framework_and_the_sdk_under_it_make_one_record(run, api, outputs):
    api.play([ORDER, OTHER], [("find", {"order": "x"})], [ORDER])
    run(api)
    records = outputs.records()
    assert sorted(record.outcome for record in records) == ["invalid_args", "ok", "ok", "ok"]
    assert not any(record.duration_inferred for record in records)


def test_structured_output_that_is_asked_for_again_is_no_failing_tool(api, outputs):
    class Answer(BaseModel):
        total: int

    api.play([ORDER], [("final_result", {"total": "x"})], [("final_result", {"total": 1})])
    with_pydantic_ai(api, output_type=Answer)
    assert outputs.outcomes() == [("find", "ok")]


SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
SEARCH |= {"action": {"type": "search", "query": "kettles"}}
HOSTED_MCP = {"type": "mcp_call", "id": "mcp_1", "name": "ask", "server_label": "wiki"}
HOSTED_MCP |= {"arguments": '{"q": "x"}', "error": "upstream is down"}


@pytest.mark.parametrize("mode", ["sync", "stream", "agents"])
def test_tools_that_openai_runs_are_recorded_with_no_duration(mode, api, outputs):
    api.play([copy.deepcopy(SEARCH), HOSTED_MCP, ORDER])
    if mode == "agents":
        with_openai_agents(api, [agents.WebSearchTool()])
    else:
        converse(Responses(api, mode))
    found = [(r.tool, r.outcome, r.mcp_server, r.duration_seconds) for r in outputs.records()]
    assert found[:-1] == [("web_search", "ok", None, None), ("ask", "error", "wiki", None)]


@pytest.mark.parametrize("mode", ["sync", "stream"])
def test_tools_that_anthropic_runs_are_recorded(mode, api, outputs):
    use = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "x"}}
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    result = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": failure}
    api.play([use, result, ORDER])
    converse(Messages(api, mode))
    assert [(r.tool, r.error_type, r.arguments) for r in outputs.records()] == [
        ("web_search", "unavailable", '{"query":"x"}'),
        ("find", None, '{"order":7}'),
    ]


def test_a_stream_is_not_read_ahead(api):
    api.play([ORDER])
    api.gate = threading.Event()
    loop = Chat(api)
    with loop.create(messages=[loop.user("hello")], stream=True) as stream:
        assert next(stream).choices[0].delta.role == "assistant"
        assert not model_requests.pending.open
        api.gate.set()
        assert len(list(stream)) > 2
    assert len(model_requests.pending.open) == 1


def test_unanswered_calls_are_kept_only_up_to_a_limit(api, monkeypatch):
    monkeypatch.setattr(pending_calls, "MAX_WAITING", 5)
    api.play([(f"tool_{number}", {}) for number in range(20)])
    Chat(api).create(messages=[])
    pending = model_requests.pending
    assert len(pending.open) == len(pending.by_id.groups) == len(pending.unclaimed.groups) == 5


def test_old_history_is_not_read(api, outputs):
    class Unread(dict):
        def get(self, *_):
            raise AssertionError

    old = [Unread(role="user", content="old")] * 50
    recent = [{"role": role, "content": "text"} for role in ("user", "assistant") * 50]
    pending, reply = pending_calls.PendingCalls(), pending_calls.ModelResponse(MODEL, None, "run")
    pending.add(pending_calls.ToolCallRequest("call_123456789", "find"), reply)
    told = {"role": "tool", "tool_call_id": "call_123456789", "content": "shipped"}
    [(_, answer, _)] = pending.close_answered([*old, *recent, told], None)
    assert answer.content == "shipped"
