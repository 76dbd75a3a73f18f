"""Other tracers' spans get our outcomes, masks and links."""

import json
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tooltrace
from support.otlp import TRACE, any_value, export, span, stored, tool_span
from tooltrace._errors import InputError
from tooltrace._intake.formats.otlp import decoding as otlp
from tooltrace._intake.formats.otlp.conversion import convert_spans
from tooltrace._intake.formats.otlp.decoding import spans_in_protobuf
from tooltrace._intake.sanitizer import Sanitizer

ARGUMENTS = {"city": "北京", "password": "hunter22"}
FAILURE = "Error: hunter22 is wrong"
MESSAGE = {"content": FAILURE, "tool_call_id": "call_1", "status": "success"}
TOOL = {"openinference.span.kind": "TOOL", "tool.name": "weather"}
TRACELOOP = {"traceloop.span.kind": "tool", "traceloop.entity.name": "weather"}
GENAI = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "weather"}
DIALECTS = {
    "genai": GENAI
    | {"gen_ai.tool.call.arguments": json.dumps(ARGUMENTS), "gen_ai.tool.call.result": FAILURE},
    "genai, structured": GENAI
    | {"gen_ai.tool.call.arguments": ARGUMENTS, "gen_ai.tool.call.result": FAILURE},
    "openinference": TOOL
    | {
        "input.value": repr(ARGUMENTS),
        "output.value": json.dumps({"type": "tool", "data": MESSAGE}),
    },
    "openinference, printed": TOOL
    | {
        "input.value": json.dumps(ARGUMENTS),
        "output.value": f"content={FAILURE!r} name='weather' tool_call_id='call_1'",
    },
    "traceloop": TRACELOOP
    | {
        "traceloop.entity.input": json.dumps({"input_str": "", "inputs": ARGUMENTS, "kwargs": {}}),
        "traceloop.entity.output": json.dumps({"output": {"kwargs": MESSAGE}, "kwargs": {}}),
    },
    "traceloop, decorator": TRACELOOP
    | {
        "traceloop.entity.input": json.dumps({"args": [], "kwargs": ARGUMENTS}),
        "traceloop.entity.output": json.dumps(FAILURE),
    },
    "vercel": {
        "ai.operationId": "ai.toolCall",
        "ai.toolCall.name": "weather",
        "ai.toolCall.args": json.dumps(ARGUMENTS),
        "ai.toolCall.result": json.dumps(FAILURE),
    },
}


def converted(store, *spans):
    calls, _, rejections, _ = convert_spans(otlp.spans_in_json(export(*spans)), Sanitizer(store))
    assert not rejections
    return [call.record for call in calls]


def together(*exports):
    return {"resourceSpans": [batch for each in exports for batch in each["resourceSpans"]]}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_what_the_recorder_would(dialect, outputs, store):
    tooltrace.traced(lambda city, password: FAILURE, name="weather")(**ARGUMENTS)
    [record] = converted(store, span(DIALECTS[dialect]))
    for field in (
        *("tool", "outcome", "error_type", "error_message", "outcome_rule", "arguments"),
        *("arguments_complete", "arguments_hash", "output_chars", "output_preview", "output_hash"),
    ):
        assert getattr(record, field) == getattr(outputs.one(), field), field
    assert (record.outcome, record.duration_seconds) == ("error", 0.5)
    assert b"hunter22" not in msgspec.json.encode(record)


VALIDATION = "1 validation error for {}\ncity\n  Field required [type=missing, input_value=7]"
PYDANTIC = "pydantic_core._pydantic_core.ValidationError"


@pytest.mark.parametrize(
    ("options", "outcome", "error_type"),
    [
        ({}, "ok", None),
        ({"result": "0 failed, 12 passed"}, "ok", None),
        ({"result": '{"error": "user_not_found"}'}, "error", "user_not_found"),
        ({"result": "错误: 命令执行超时 (30秒)"}, "timeout", "returned_error"),
        (
            {"result": json.dumps(MESSAGE | {"content": "no", "status": "error"})},
            "error",
            "returned_error",
        ),
        ({"error": ""}, "error", "returned_error"),
        ({"error": "KeyError: 'id'"}, "error", "KeyError"),
        ({"extra": {"error.type": "httpx.ReadTimeout"}}, "timeout", "ReadTimeout"),
        ({"extra": {"error.type": "timeout"}, "error": ""}, "timeout", "timeout"),
        ({"extra": {"error.type": 503}, "error": ""}, "error", "503"),
        (
            {"extra": {"error.type": "tool_error"}, "error": "Unknown tool: x"},
            "unknown_tool",
            "tool_error",
        ),
        ({"raised": ("ValueError", "invalid argument")}, "error", "ValueError"),
        ({"raised": ("Error", "Request timed out")}, "timeout", "Error"),
        ({"raised": ("asyncio.exceptions.CancelledError", "")}, "cancelled", None),
        ({"raised": ("langgraph.errors.GraphInterrupt", "approve?")}, "paused", None),
        ({"raised": ("ParentCommand", "")}, "ok", None),
        ({"raised": ("AI_NoSuchToolError", "")}, "unknown_tool", "AI_NoSuchToolError"),
        ({"raised": (PYDANTIC, VALIDATION.format("Reply"))}, "error", "ValidationError"),
        (
            {"error": "", "extra": {"pydantic_ai.tool.failure_stage": "validation"}},
            "invalid_args",
            "ValidationError",
        ),
    ],
)
def test_outcomes(store, options, outcome, error_type):
    [record] = converted(store, tool_span(**options))
    assert (record.outcome, record.error_type) == (outcome, error_type)


def test_a_failed_schema_names_its_fields(store):
    [record] = converted(store, tool_span(raised=(PYDANTIC, VALIDATION.format("search"))))
    assert (record.outcome, record.invalid_fields) == ("invalid_args", ("city",))
    assert record.error_message == "city: Field required"


def test_other_spans_are_ignored_and_lend_their_conversation(store):
    agent = span({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "planner"})
    step = span({"openinference.span.kind": "CHAIN", "session.id": "s1"}, parent=agent)
    summary = tool_span("(merged tools)")
    [record] = converted(store, agent, step, summary, tool_span(parent=step))
    assert (record.conversation_id, record.agent, record.run_id) == ("s1", "planner", TRACE)
    assert (record.output_chars, record.arguments) == (None, None)


OURS = {"tooltrace.id": "1", "tooltrace.outcome": "error", "tooltrace.arguments_hash": "ab"}


@pytest.mark.parametrize("extra", [{}, OURS])
def test_privacy_settings_apply(store, monkeypatch, extra):
    sent = tool_span(arguments='{"ssn": "078-05-1120"}', result="Error: 078-05-1120", extra=extra)
    monkeypatch.setenv("TOOLTRACE_REDACT", "ssn")
    [record] = converted(store, sent)
    assert (record.arguments, record.output_preview) == (
        '{"ssn":"[REDACTED]"}',
        "Error: [REDACTED]",
    )
    assert not record.arguments_complete
    monkeypatch.setenv("TOOLTRACE_CAPTURE_CONTENT", "false")
    [record] = converted(store, sent)
    assert record.outcome == "error"
    assert {record.arguments, record.output_preview, record.error_message} == {None}
    assert {record.arguments_hash, record.output_hash} == {None}


def test_a_span_that_claims_to_be_ours_is_masked_and_bounded(store):
    text = "[REDACTED] password=hunter22 " + "x " * 50_000
    keys = ("id", "service", "error_message", "category", "output_hash", "run_id", "retry_of")
    claims = {f"tooltrace.{key}": text for key in keys} | {
        "tooltrace.invalid_fields": [text[:300]] * 500,
        "tooltrace.attributes": json.dumps({f"{n} {text[:900]}": text[:900] for n in range(99)}),
        "error.type": text,
    }
    twice = '{"q": "password=hunter22", "q": 1}'
    huge = tool_span(text, arguments=text, result=text, extra=OURS | claims)
    small = tool_span(arguments=twice, result=text[:40], extra=OURS)
    encoded = msgspec.json.encode(converted(store, huge, small))
    assert b"hunter22" not in encoded
    assert len(encoded) < 45_000


def test_a_retry_is_linked_across_exports_and_resends(load):
    def call(start, result, conversation="c1"):
        extra = {"gen_ai.conversation.id": conversation}
        return tool_span(start=start, result=result, extra=extra, traceId=f"{start + 1:032x}")

    failed = export(call(0, "Error: no"))
    load(failed)
    load(failed)
    records = load(export(call(3, "page 2"), call(2, "page 1"), call(1, "fine", "c2")))
    assert [record.retry_of for record in records] == [None, None, records[0].id, None]


def test_parallel_calls_and_calls_of_one_turn_are_no_retries(load):
    run, turn = span({}), span({"gen_ai.operation.name": "generate_content"})
    records = load(
        export(
            *(tool_span("a", start=at, error="no", parent=run) for at in (0, 0.1)),
            *(tool_span("b", start=at, error="no", parent=turn) for at in (1, 2)),
            turn,
        )
    )
    assert [record.retry_of for record in records] == [None] * 4


def test_without_a_group_only_the_same_arguments_within_a_minute_are_a_retry(load):
    for start, city in ((0, "a"), (1, "a"), (2, "b"), (100, "b")):
        call = tool_span(start=start, arguments=city, error="no", traceId=f"{start + 1:032x}")
        records = load(export(call))
    assert [record.retry_of for record in records] == [None, records[0].id, None, None]


def test_a_tool_that_calls_itself_is_two_calls(load):
    outer = tool_span(seconds=2)
    first, second = load(export(tool_span(start=1, parent=outer), outer))
    assert second.parent_id == first.id


def mcp_call(start=0, server="shop"):
    caller = tool_span(start=start, seconds=1)
    send = span({}, start=start + 0.1, seconds=0.8, parent=caller)
    served = tool_span(start=start + 0.2, parent=send, kind=2, error="no such order")
    return export(caller, send), export(served, scope="mcp", service=server)


@pytest.mark.parametrize("order", ["together", "server first", "caller first"])
def test_overlapping_calls_seen_from_both_sides_count_once_each(load, order):
    callers, served = zip(mcp_call(), mcp_call(0.05), strict=True)
    files = {"together": [callers + served], "server first": [served, callers]}
    for exports in files.get(order, [callers, served]) * 2:
        records = load(together(*exports))
    assert len(records) == 2
    if order != "caller first":
        assert {record.outcome for record in records} == {"error"}


def test_the_server_s_exception_explains_the_client_s_bare_flag(load):
    client = tool_span(kind=3, error="failed", extra={"error.type": "tool_error"})
    server = tool_span(kind=2, parent=client, raised=("TimeoutError", "slow"))
    [record] = load(export(server, client))
    assert (record.span_id, record.outcome) == (client["spanId"], "timeout")


def test_times_may_be_floats_and_a_clock_set_back_leaves_no_duration(store):
    [record] = converted(store, tool_span(startTimeUnixNano=1.7e18, endTimeUnixNano=1.6e18))
    assert (record.started_at.timestamp(), record.duration_seconds) == (1.7e9, None)


def test_a_server_that_is_another_service_has_its_own_row(load):
    records = load(*mcp_call(server="orders"))
    assert [(r.service, r.outcome) for r in records] == [("shop", "ok"), ("orders", "error")]


@pytest.mark.parametrize("while_running", [True, False])
def test_another_tracers_span_of_a_call_in_the_journal_is_not_counted(
    outputs, store, tmp_path, while_running
):
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    from tooltrace._intake.destination import local_store
    from tooltrace._services.serve.service import StoreService

    def send():
        theirs = [each for each in outputs.spans() if each.name == "theirs"]
        data = encode_spans(theirs).SerializeToString()
        StoreService(local_store(store)).receive(lambda: data, otlp.spans_in_protobuf)
        assert (store / "inbox/new.v1.jsonl").exists()
        stored(store)

    @tooltrace.traced
    def weather():
        outputs.tracer.start_span("theirs", attributes=TOOL).end()
        if while_running:
            send()

    weather()
    send()
    assert [record.service for record in stored(store)] == ["test"]


KEYS = sorted({key for attributes in DIALECTS.values() for key in attributes} | {"error.type"})
KEYS += [f"tooltrace.{key}" for key in ("id", "attempts", "cost", "attributes", "invalid_fields")]
ODD = ["\ud83d", "{", '{"a": "\\ud83d"}', "[" * 5000, "{1: {2}}", '{"args": 1, "kwargs": {}}', ""]
VALUES = st.recursive(
    st.sampled_from(ODD) | st.text() | st.integers() | st.floats() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=80)
@given(
    base=st.sampled_from([*DIALECTS.values(), GENAI | OURS]),
    changes=st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4),
    fields=st.dictionaries(
        st.sampled_from(["traceId", "name", "kind", "status", "endTimeUnixNano", "events"]),
        VALUES | VALUES.map(any_value),
        max_size=1,
    ),
)
def test_any_span_is_a_record_or_a_refusal(store, base, changes, fields):
    sanitizer = Sanitizer(store)
    with suppress(InputError):
        calls, ignored, rejections, _ = convert_spans(
            otlp.spans_in_json(export(span(base | changes) | fields)), sanitizer
        )
        assert len(calls) + ignored + len(rejections) == 1
        assert len(msgspec.json.encode(calls)) < 20_000


def test_the_model_is_the_one_that_last_answered_beside_the_tool(tmp_path):
    exporter = InMemorySpanExporter()
    place = {"service.name": "shop", "deployment.environment.name": "qa", "host.name": "web-1"}
    provider = TracerProvider(resource=Resource(place), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def step(operation, model=None, tool=None):
        attributes = {"gen_ai.operation.name": operation, "gen_ai.request.model": model}
        attributes |= {"gen_ai.tool.name": tool, "fastmcp.server.name": tool and "files"}
        present = {key: value for key, value in attributes.items() if value}
        return provider.get_tracer("other").start_as_current_span(operation, attributes=present)

    with step("invoke_agent"):
        with step("execute_tool", tool="unasked"):
            pass
        for model in ("small", "large"):
            with step("node"), step("chat", model):
                pass
            with step("embeddings", "embedder"):
                pass
            for _ in range(2):
                with step("node"), step("execute_tool", tool=model), step("chat", "the tool's own"):
                    pass
    body = encode_spans(exporter.get_finished_spans()).SerializeToString()
    records = [
        call.record for call in convert_spans(spans_in_protobuf(body), Sanitizer(tmp_path)).calls
    ]
    assert [record.model for record in records] == [None, "small", "small", "large", "large"]
    assert {(r.environment, r.host, r.mcp_server) for r in records} == {("qa", "web-1", "files")}
