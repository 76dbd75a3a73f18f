"""Calls that providers force, defer, garble or stream in their own ways."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.loops import Chat, Gemini, Messages, Responses
from support.situations import ORDER
from tooltrace._rules.messages import openai_chat
from tooltrace.integrations._model_sdks import unanswered

BAD = ("find", {"order": "x"})
ANY_TOOL = {
    Chat: {"tool_choice": "required"},
    Responses: {"tool_choice": "required"},
    Messages: {"tool_choice": {"type": "any"}},
    Gemini: {"tool_config": {"function_calling_config": {"mode": "ANY"}}},
}


def find(order: int) -> str:
    """Find an order."""
    return f"order {order}"


def test_one_tool_that_must_be_called_is_recorded(kind, api, outputs):
    api.play([BAD], [ORDER], [BAD])
    asyncio.run(kind(api).converse({"find": find}, **ANY_TOOL[kind]))
    assert [r.outcome for r in outputs.records()] == ["invalid_args", "ok", "invalid_args"]


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "find"}}])
def test_output_that_is_only_ever_refused_is_no_tool(choice, api, outputs):
    api.play([BAD], [BAD])
    asyncio.run(Chat(api).converse({"find": find}, tool_choice=choice))
    assert outputs.records() == []


def test_a_deferred_function_has_its_own_name_and_is_checked(api, outputs):
    call = {"type": "function_call", "name": "find", "namespace": "find"}
    api.play(
        *(
            [call | {"call_id": f"c{n}", "arguments": json.dumps(c[1])}]
            for n, c in enumerate((ORDER, BAD))
        )
    )
    loop = Responses(api)
    tools = [loop.offer({"find": find})[0] | {"defer_loading": True}, {"type": "tool_search"}]
    loop.offer = lambda _: tools
    asyncio.run(loop.converse({"find": find}))
    assert outputs.outcomes() == [("find", "ok"), ("find", "invalid_args")]


@pytest.mark.parametrize(
    ("mode", "report", "tool"),
    [
        ("sync", 'print(default_api.find(order="private', "find"),
        ("stream", "call:default_api:find{order:private", "find"),
        ("async", "private words about find", "_unnamed"),
    ],
)
def test_a_call_that_gemini_could_not_parse_is_the_models_mistake(mode, report, tool, api, outputs):
    ending = {"finishReason": "MALFORMED_FUNCTION_CALL"}
    body = {"candidates": [ending | {"finishMessage": f"Malformed function call: {report}"}]}
    api.play((body,) if mode == "stream" else body)
    asyncio.run(Gemini(api, mode).converse({"find": find, "ship": find}))
    record = outputs.one()
    assert (record.tool, record.outcome) == (tool, "invalid_args")
    assert record.error_type == "malformed_function_call"
    assert "private" not in outputs.everything()


def chunks(*pieces):
    """The stream of these pieces of calls, each an index, an id, a name and more arguments."""
    deltas = [
        {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": more}}]}
        for index, id, name, more in pieces
    ]
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": "stop"}]
    return tuple({"choices": [choice | {"index": 0}]} for choice in choices)


SEVEN, EIGHT = '{"order":7}', '{"order":8}'
STREAMS = {
    "one index and no ids": [(0, None, "find", SEVEN), (0, None, "find", EIGHT)],
    "one index and one id": [(0, "a", "find", SEVEN), (0, "a", "find", EIGHT)],
    "no index": [(None, "a", "find", SEVEN), (None, "b", "find", ""), (None, None, None, EIGHT)],
    "a name in pieces": [(0, "a", "fi", ""), (0, None, "nd", SEVEN), (1, "b", "find", EIGHT)],
    "a name with a prefix": [(0, "a", "functions.find", SEVEN), (1, "b", "find<|end|>", EIGHT)],
    "one name for two calls": [(0, "a", "find", SEVEN), (0, None, None, EIGHT)],
    "arguments that the loop mends": [(0, "a", "find", SEVEN[:-1]), (1, "b", "find", EIGHT + "}")],
}


@pytest.mark.parametrize("has_own_ids", [False, True])
@pytest.mark.parametrize("pieces", STREAMS.values(), ids=STREAMS)
def test_the_calls_that_the_loop_sends_back_are_the_ones_recorded(
    pieces, has_own_ids, api, outputs
):
    api.play(chunks(*pieces))
    loop = Chat(api)
    history, tools = [loop.user("hello")], loop.offer({"find": find})
    list(loop.create(messages=history, tools=tools, stream=True))
    ids = ("made_up_by_the_loop_1", "made_up_by_the_loop_2") if has_own_ids else "ab"
    calls = [
        {"id": id, "type": "function", "function": {"name": "find", "arguments": arguments}}
        for id, arguments in zip(ids, (SEVEN, EIGHT), strict=True)
    ]
    history += [{"role": "assistant", "tool_calls": calls}]
    history += loop.tell([(id, "find", "shipped", False) for id in ids])
    for _ in range(2):
        loop.create(messages=history, tools=tools)
    unanswered.give_up()
    assert [
        (r.tool, r.outcome, r.arguments, bool(r.duration_seconds)) for r in outputs.records()
    ] == [("find", "ok", arguments, True) for arguments in (SEVEN, EIGHT)]


def test_arguments_that_the_loop_could_not_parse_stay_a_mistake(api, outputs):
    api.play([("ping", "{oops")], new_id=lambda: "call_123456789")
    loop = Chat(api)
    loop.create(messages=[])
    call = {"id": "call_123456789", "function": {"name": "ping", "arguments": "{}"}}
    told = loop.tell([(call["id"], "ping", "Send JSON.", False)])
    loop.create(messages=[{"role": "assistant", "tool_calls": [call]}, *told])
    assert outputs.outcomes() == [("ping", "invalid_args")]


@given(
    calls=st.lists(
        st.tuples(st.sampled_from(["find", "ship"]), st.text('ab{}" ', max_size=6)),
        min_size=1,
        max_size=3,
    ),
    size=st.integers(1, 30),
    indexes=st.sampled_from(["by call", "zero", "none"]),
    ids=st.sampled_from(["first", "every", "none"]),
    repeats_name=st.booleans(),
)
def test_calls_are_put_together_however_they_are_numbered(calls, size, indexes, ids, repeats_name):
    wanted = [(name, json.dumps({"text": text, "more": {"n": 1}})) for name, text in calls]
    pieces = [
        (
            {"by call": number, "zero": 0}.get(indexes),
            f"id{number}" if ids == "every" or (ids == "first" and not at) else None,
            name if repeats_name or not at else None,
            arguments[at : at + size],
        )
        for number, (name, arguments) in enumerate(wanted)
        for at in range(0, len(arguments), size)
    ]
    reader = openai_chat.new_parser()
    found = [call for chunk in chunks(*pieces) for call in reader.feed(chunk)]
    assert [(call.name, call.arguments) for call in found] == wanted
