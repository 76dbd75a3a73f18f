"""Calls are paired with their results in plain dicts, in every provider's shape."""

import json
import subprocess
import sys
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages import (
    Pairing,
    anthropic,
    gemini,
    openai_chat,
    openai_responses,
    pair_calls,
)
from tooltrace._rules.outcomes import Ending, judge_attempt, unwrap


def chat(calls):
    asked = [
        {"id": id, "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments, _ in calls
    ]
    results = [{"role": "tool", "tool_call_id": c[0], "content": c[3]} for c in calls]
    return [{"role": "assistant", "content": None, "tool_calls": asked}, *results]


def responses(calls):
    asked = [
        {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments, _ in calls
    ]
    return asked + [
        {"type": "function_call_output", "call_id": c[0], "output": c[3]} for c in calls
    ]


def messages(calls):
    asked = [{"type": "tool_use", "id": c[0], "name": c[1], "input": c[2]} for c in calls]
    results = [
        {"type": "tool_result", "tool_use_id": c[0], "content": [{"type": "text", "text": c[3]}]}
        for c in calls
    ]
    return [{"role": "assistant", "content": asked}, {"role": "user", "content": results}]


def contents(calls):
    asked = [{"functionCall": {"id": c[0], "name": c[1], "args": c[2]}} for c in calls]
    results = [{"function_response": {"name": c[1], "response": {"result": c[3]}}} for c in calls]
    return [{"role": "model", "parts": asked}, {"role": "user", "parts": results}]


SHAPES = [chat, responses, messages, contents]
calls = st.tuples(
    st.sampled_from(["a", "b", None]),
    st.sampled_from(["find", "send"]),
    st.fixed_dictionaries({"n": st.integers(0, 9)}),
    st.text("xyz", min_size=1, max_size=4),
)


def told(history):
    return [
        (p.asked.id, p.asked.name, parse_arguments(p.asked.arguments), p.answer.content)
        for p in pair_calls(history)
    ]


@given(st.sampled_from(SHAPES), st.lists(st.lists(calls, min_size=1, max_size=4), max_size=4))
def test_each_call_gets_its_own_result_though_ids_repeat_or_are_missing(shape, turns):
    history = [message for turn in turns for message in shape(turn)]
    assert told(history) == [call for turn in turns for call in turn]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_result_goes_to_the_latest_open_call_and_the_other_stays_open(shape):
    dropped, answered = ("c", "find", {"n": 1}, "-"), ("c", "find", {"n": 2}, "two")
    history = [shape([dropped])[0], {"role": "user", "content": "no"}, *shape([answered])]
    pairing = Pairing()
    (found,) = [p for at, message in enumerate(history) for p in pairing.add(message, at)]
    assert (found.note, found.answer.content) == (2, "two")
    assert [note for _, note in pairing.unanswered()] == [0]


def test_results_in_another_order_are_paired_by_id():
    asked, first, second = chat([("a", "find", {"n": 1}, "one"), ("b", "find", {"n": 2}, "two")])
    assert [call[2:] for call in told([asked, second, first, first])] == [
        ({"n": 2}, "two"),
        ({"n": 1}, "one"),
    ]


def test_older_spellings_of_chat_are_read():
    history = [
        {"role": "assistant", "function_call": {"name": "find", "arguments": "{}"}},
        {"role": "function", "name": "find", "content": "one"},
        chat([("a", "send", {}, "")])[0],
        {"role": "tool", "tool_call_ids": ["a"], "content": "two"},
    ]
    assert told(history) == [(None, "find", {}, "one"), ("a", "send", {}, "two")]


def blocks(*content):
    return [{"role": "assistant", "content": list(content)}]


def searched(content):
    use = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}
    return blocks(use, {"type": "web_search_tool_result", "tool_use_id": "s", "content": content})


def ran(outcome):
    result = {"codeExecutionResult": {"outcome": outcome, "output": "1"}}
    return [{"role": "model", "parts": [{"executableCode": {"code": "x"}}, result]}]


def shell(outcome):
    output = [{"stdout": "", "stderr": "", "outcome": outcome}]
    return [
        {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "s", "output": output},
    ]


MCP = {"type": "mcp_call", "id": "m", "name": "find", "arguments": "{}", "server_label": "shop"}
REFUSAL = {"type": "mcp_approval_response", "approval_request_id": "m", "approve": False}


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([MCP | {"output": "shipped"}], [("find", "ok")]),
        ([MCP | {"error": {"type": "http_error", "message": "down"}}], [("find", "error")]),
        ([MCP | {"status": "calling"}], []),
        ([MCP | {"type": "mcp_approval_request"}, REFUSAL], [("find", "denied")]),
        ([MCP | {"type": "mcp_approval_request"}, REFUSAL | {"approve": True}], []),
        ([{"type": "web_search_call", "id": "w", "status": "failed"}], [("web_search", "error")]),
        (shell({"type": "exit", "exit_code": 0}), [("shell", "ok")]),
        (shell({"type": "exit", "exit_code": 2}), [("shell", "error")]),
        (shell({"type": "timeout"}), [("shell", "timeout")]),
        (searched([]), [("web_search", "ok")]),
        (searched({"error_code": "unavailable"}), [("web_search", "error")]),
        (searched({"error_code": "max_uses_exceeded"}), [("web_search", "denied")]),
        (ran("OUTCOME_OK"), [("code_execution", "ok")]),
        (ran("OUTCOME_FAILED"), [("code_execution", "error")]),
        (ran("OUTCOME_DEADLINE_EXCEEDED"), [("code_execution", "timeout")]),
    ],
)
def test_the_providers_own_tools_are_judged_by_their_marks(history, expected):
    found = [
        (
            asked.name,
            judge_attempt(Ending(None, None, a.is_error, a.verdict), unwrap(a.content)).outcome,
        )
        for asked, a, _ in pair_calls(history)
    ]
    assert found == expected


def test_gemini_arguments_that_are_streamed_by_path_are_put_together():
    pieces = [
        {"name": "send", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.to[0].name", "stringValue": "A"}]},
        {"partialArgs": [{"jsonPath": "$.to[0].name", "stringValue": "da"}]},
        {"partialArgs": [{"jsonPath": "$.copies", "numberValue": 2}]},
        {},
    ]
    reader = gemini.new_parser()
    chunks = [{"candidates": [{"content": {"parts": [{"functionCall": p}]}}]} for p in pieces]
    (call,) = [part for chunk in chunks for part in reader.feed(chunk)]
    assert call.arguments == {"to": [{"name": "Ada"}], "copies": 2}


WORDS = (
    "role tool type content parts tool_calls function name id call_id arguments output input index "
    "tool_use tool_result function_call functionCall functionResponse response mcp_call error "
    "tools choices delta message candidates shell_call_output partialArgs jsonPath item status"
)


def any_message(random, depth=3):
    keys = random.sample(WORDS.split(), random.randrange(7))
    return {key: any_value(random, depth) for key in keys}


def any_value(random, depth):
    kind = random.randrange(4 if depth else 2)
    if kind < 2:
        return random.choice(WORDS.split() if kind else [None, 0, 1, 2])
    if kind == 2:
        return [any_value(random, depth - 1) for _ in range(random.randrange(4))]
    return any_message(random, depth - 1)


def test_no_shape_makes_a_parser_raise():
    random = Random(1)
    for _ in range(500):
        history = [any_message(random) for _ in range(3)]
        assert all(
            isinstance(found.asked.name, str) for found in pair_calls([*history, None, "text"])
        )
        for provider in (openai_chat, openai_responses, anthropic, gemini):
            for data in history:
                list(provider.new_parser().feed(data))
                list(provider.offers(data))


def test_no_sdk_is_imported():
    code = "import sys, tooltrace._rules.messages; print({'openai', 'anthropic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
