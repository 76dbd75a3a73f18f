"""Spans and requests give what they say of the tools that were offered, once."""

import json

import pytest
from click.testing import CliRunner
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import tooltrace
from support.catalogue import bytes_in, definition
from support.transcripts import write
from tooltrace._cli import import_files
from tooltrace._intake.formats.otlp.decoding import spans_in_protobuf
from tooltrace._services.serve.otlp_exports import _store_export
from tooltrace.integrations import tools_offered

TOOLS = [definition("find"), definition("search")]
FLAT = [{"type": "function", **tool["function"]} for tool in TOOLS]
SECOND = 10**9
START = 1_700_000_000 * SECOND


def imported(tmp_path, *values, options=()):
    write(path := tmp_path / "input.jsonl", values)
    done = CliRunner().invoke(import_files.command, [str(path), *options], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return {row.tool: row for row in tooltrace.read().tools(since="all")}


def span(number, attributes, start=0, end=1, parent=None):
    return {
        "traceId": "a" * 32,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "span",
        "startTimeUnixNano": START + start * SECOND,
        "endTimeUnixNano": START + end * SECOND,
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }


def scoped(**spans):
    return {
        "resourceSpans": [
            {"scopeSpans": [{"scope": {"name": n}, "spans": s} for n, s in spans.items()]}
        ]
    }


CHAT = {"gen_ai.operation.name": "chat", "gen_ai.prompt": "Zebulon's question"}
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.tools": '["find", "search"]'}
DIALECTS = {
    "conventions": {"gen_ai.tool.definitions": json.dumps(FLAT)},
    "openinference": {
        f"llm.tools.{n}.tool.json_schema": json.dumps(t) for n, t in enumerate(TOOLS)
    },
    "openllmetry": {
        f"llm.request.functions.{n}.{key}": value if isinstance(value, str) else json.dumps(value)
        for n, tool in enumerate(TOOLS)
        for key, value in tool["function"].items()
    },
    "pydantic": {"model_request_parameters": json.dumps({"function_tools": FLAT})},
}


def test_every_tracers_request_is_a_turn_with_the_same_definitions(store, tmp_path):
    spans = [
        span(n, CHAT | tools, 2 * n, 2 * n + 1) for n, tools in enumerate(DIALECTS.values(), 1)
    ]
    cut = span(9, CHAT | {"gen_ai.tool.definitions": '[{"name": "fi'}, 20, 21)
    seen_twice = span(10, CHAT | DIALECTS["conventions"], 2, 3)
    rows = imported(tmp_path, scoped(one=[*spans, cut], other=[seen_twice]))
    assert {name: (row.offered, row.versions) for name, row in rows.items()} == {
        "find": (4, 1),
        "search": (4, 1),
    }
    assert b"Zebulon" not in bytes_in(store)


@pytest.mark.parametrize(("first_request", "offered"), [(0, 2), (5, None)])
def test_an_agents_names_hold_for_its_requests_if_all_are_there(tmp_path, first_request, offered):
    requests = [span(n, CHAT, at, at + 1, parent=1) for n, at in ((2, first_request), (3, 8))]
    find = imported(tmp_path, scoped(strands=[*requests, span(1, AGENT, 0, 10)]))["find"]
    assert (find.offered, find.definition_tokens, find.calls) == (offered, None, 0)


def test_serve_takes_our_own_spans_under_its_own_settings(outputs, tmp_path, config_file):
    with outputs.tracer.start_as_current_span("chat", attributes=DIALECTS["conventions"]):
        tools_offered(TOOLS)
    tools_offered(TOOLS)
    body = encode_spans(outputs.exporter.get_finished_spans()).SerializeToString()
    config_file("[tools.search]\ncapture_content = false\n")
    for _ in range(2):
        _store_export(tmp_path / "server", spans_in_protobuf, body)
    rows = tooltrace.read(tmp_path / "server").tools()
    assert {row.tool: (row.offered, row.warnings) for row in rows} == {
        "find": (2, ()),
        "search": (2, None),
    }


def conversation(number, ids):
    messages = [{"role": "user", "content": "Zebulon's question"}]
    for step, (name, result) in enumerate((("find", "[]"), ("search", "Order 7"))):
        id = ids.format(number=number, step=step)
        function = {"name": name, "arguments": json.dumps({"query": "ann"})}
        messages.append({"role": "assistant", "tool_calls": [{"id": id, "function": function}]})
        messages.append({"role": "tool", "tool_call_id": id, "content": result})
    return messages


@pytest.mark.parametrize(
    ("ids", "lengths"),
    [("call_{number:012}{step:012}", (1, 3, 5)), ("call_{step}", (5,))],
    ids=["a log of requests", "equal trials"],
)
def test_each_reply_in_imported_requests_is_one_turn(store, tmp_path, ids, lengths):
    requests = [
        {"model": "m", "tools": TOOLS, "messages": conversation(number, ids)[:length]}
        for number in range(4)
        for length in lengths
    ]
    requests.append({"tools": TOOLS, "messages": [{"role": "user", "content": "Hello"}]})
    find = imported(tmp_path, *requests)["find"]
    assert (find.offered, find.calls, find.detours) == (13, 4, 4)
    assert b"Zebulon" not in bytes_in(store)
    find = imported(tmp_path, *requests, options=["--service", "shop"])["find"]
    assert (find.service, find.offered, find.calls) == ("shop", 13, 4)
