"""OTLP/HTTP, against a real `tooltrace serve`."""

import base64
import gzip
import json
import sys
from pathlib import Path

import msgspec
import pytest
from google.protobuf.json_format import ParseDict
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.otlp import export, samples, serving, span, stored, tool_span, total
from support.processes import run_python
from tooltrace._store import open_store

JSON, PROTOBUF = "application/json", "application/x-protobuf"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with serving(folder) as client:
        client.folder = folder
        yield client


def post(server, body, media_type=JSON, **headers):
    body = json.dumps(body) if isinstance(body, dict) else body
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.post("/v1/traces", content=body, headers={"content-type": media_type} | headers)


def calls_of(server, service):
    return stored(server.folder, "service = $service", service=service)


def test_a_span_counts_once_in_whatever_encodings_it_is_sent(server):
    sent = tool_span(result="Error: no", traceId="ABCDEF01" * 4)
    ids = {
        key: base64.b64encode(bytes.fromhex(sent[key])).decode() for key in ("traceId", "spanId")
    }
    in_base64 = export(sent | ids, service="encodings")
    binary = ParseDict(in_base64, ExportTraceServiceRequest()).SerializeToString()
    in_hex = json.dumps(export(sent | {"futureField": 1, "status": None}, service="encodings"))
    for body, media_type, encoding, expected in (
        (gzip.compress(binary), PROTOBUF, "gzip", b""),
        (binary, PROTOBUF, "identity", b""),
        (in_base64, JSON, "identity", b"{}"),
        (gzip.compress(in_hex.encode()), JSON + "; charset=utf-8", "gzip", b"{}"),
    ):
        reply = post(server, body, media_type, content_encoding=encoding)
        assert (reply.status_code, reply.content) == (200, expected)
        assert media_type.startswith(reply.headers["content-type"])
        [record] = calls_of(server, "encodings")
        assert (record.trace_id, record.outcome) == ("abcdef01" * 4, "error")
    assert total(samples(server.get("/metrics").text), service="encodings") == 1


def test_an_export_without_tool_calls_is_a_success(server):
    for body, media_type in ((b"", PROTOBUF), (b"{}", JSON), (export(span({})), JSON)):
        assert post(server, body, media_type).status_code == 200


AGENT = """
import contextlib, sys, tooltrace
tooltrace.configure(service="ours", release="1.2", otlp_endpoint=sys.argv[1])

@tooltrace.traced(category="web", risk="read", cost=0.25, objective=0.9)
def fetch(url, password):
    call = tooltrace.current_call()
    call.cache_miss(), call.retry(KeyError("id")), call.progress("half way"), call.set("rows", 3)
    if url == "slow":
        raise TimeoutError(f"no answer for {password}")
    return {"city": "北京"}

@tooltrace.traced
def plan():
    with contextlib.suppress(TimeoutError):
        fetch("slow", "hunter22")
    with contextlib.suppress(TypeError):
        fetch(link="x")
    return fetch("fast", "hunter22")

with tooltrace.conversation("someone@example.com"):
    plan()
assert tooltrace.flush(30)
"""


def test_our_spans_come_back_as_the_records_they_were(server, store):
    content = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
    run_python(AGENT, server.base_url.join("/v1/traces"), env=content)
    written = stored(store)
    assert [record.outcome for record in written] == ["ok", "timeout", "invalid_args", "ok"]
    assert calls_of(server, "ours") == written


def test_a_call_in_the_journal_and_in_a_span_counts_once(server):
    agent = AGENT.replace('"ours"', '"both"')
    run_python(
        agent, server.base_url.join("/v1/traces"), env={"TOOLTRACE_STORE": str(server.folder)}
    )
    assert len(calls_of(server, "both")) == 4


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b'{"resourceSpans": [', {}, 400, "not valid JSON"),
        (b"[]", {}, 400, "Expected `object`"),
        (b'{"resourceSpans": [{"scopeSpans": 3}]}', {}, 400, "resourceSpans[0].scopeSpans"),
        (export(tool_span(spanId="0" * 16)), {}, 400, "span id"),
        (b"{}", {"content_encoding": "gzip"}, 400, "gzip"),
        (b"{}", {"content_encoding": "br"}, 415, "gzip"),
        (b"{}", {"media_type": "text/plain"}, 415, PROTOBUF),
        (b"\xff\xff", {"media_type": PROTOBUF}, 400, "protobuf"),
    ],
)
def test_bad_input_gets_a_status_with_the_cause(server, body, headers, status, cause):
    reply = post(server, body, **headers)
    is_binary = headers.get("media_type") == PROTOBUF
    said = Status.FromString(reply.content) if is_binary else Status(**reply.json())
    assert (reply.status_code, said.code) == (status, 3)
    assert cause in said.message


def test_one_unusable_span_is_reported_and_costs_no_other(server):
    def dropped():
        return total(samples(server.get("/metrics").text), "tooltrace_dropped_records_total")

    before = dropped()
    half_an_emoji = tool_span(result="cut at \ud83d")
    reply = post(server, export(tool_span(traceId=""), half_an_emoji, service="partial"))
    assert (reply.status_code, reply.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")
    assert [record.output_preview for record in calls_of(server, "partial")] == ["cut at ?"]
    assert dropped() == before + 1


def test_a_body_past_the_limit_is_refused_without_being_held(server):
    def peak_mib():
        status = Path(f"/proc/{server.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    before = peak_mib() if sys.platform == "linux" else None
    mebibyte = b" " * 2**20
    assert post(server, mebibyte * 64 + b" ").status_code == 413
    assert post(server, iter([mebibyte] * 65)).status_code == 413
    assert post(server, gzip.compress(mebibyte) * 999, content_encoding="gzip").status_code == 413
    assert before is None or peak_mib() - before < 20
    at_the_limit = gzip.compress(mebibyte) * 63 + gzip.compress(mebibyte[2:] + b"{}")
    assert post(server, at_the_limit, content_encoding="gzip").status_code == 200


def test_a_busy_store_holds_up_no_export(server):
    sent = export(tool_span(), service="busy")
    post(server, export(tool_span()))
    with open_store(server.folder).session():
        assert [post(server, sent).status_code for _ in range(2)] == [200, 200]
    assert len(calls_of(server, "busy")) == 1


def test_web_pages_can_neither_post_nor_read(server):
    sent = export(tool_span(), service="page")
    assert post(server, sent, origin="https://page.example").status_code == 403
    for name in ("page.example:4318", "localhost.page.example", "127.0.0.1.page.example"):
        assert post(server, sent, host=name).status_code == 403
        assert server.get("/metrics", headers={"host": name}).status_code == 403
    assert server.options("/v1/traces").status_code == 405
    assert calls_of(server, "page") == []
    for name in ("localhost:4318", "[::1]:4318"):
        assert server.get("/metrics", headers={"host": name}).status_code == 200


def test_a_token_guards_both_routes(store):
    with serving(store, {"TOOLTRACE_SERVE_TOKEN": "s3cret"}) as guarded:
        for given in (b"", b"Bearer s3cre", b"Basic s3cret", "Bearer é".encode()):
            assert post(guarded, export(tool_span()), authorization=given).status_code == 401
            assert guarded.get("/metrics", headers={"authorization": given}).status_code == 401
        assert stored(store) == []
        headers = {"authorization": "Bearer s3cret", "host": "tooltrace:4318"}
        assert post(guarded, export(tool_span()), **headers).status_code == 200
        assert total(samples(guarded.get("/metrics", headers=headers).text)) == 1
    assert msgspec.json.encode(stored(store)).count(b"s3cret") == 0


def test_a_start_that_cannot_work_is_one_line(server, cli):
    for options, cause in (
        (("--host", "0.0.0.0"), "TOOLTRACE_SERVE_TOKEN"),
        (("--port", server.base_url.port), f"port {server.base_url.port}"),
        (("--store", "clickhouse://me:pw@127.0.0.1"), "local store"),
    ):
        code, _, err = cli("serve", *map(str, options))
        [line] = err.splitlines()
        assert (code, cause in line) == (2, True)
