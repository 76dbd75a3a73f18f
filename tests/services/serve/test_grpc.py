"""OTLP over gRPC, against a real `tooltrace serve`."""

import re
import socket
import sys
from pathlib import Path

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import tooltrace
from support.otlp import in_protobuf, serving, stored, tool_span
from support.processes import run_python
from tooltrace._model.loss_counts import HEADER
from tooltrace._store import open_store

TOKEN = "Bearer s3cret"
METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with serving(folder, {"TOOLTRACE_SERVE_TOKEN": "s3cret"}, with_grpc=True) as client:
        client.folder = folder
        yield client


def send(server, body, token=TOKEN, **options):
    with grpc.insecure_channel(server.grpc.removeprefix("http://")) as channel:
        try:
            reply = channel.unary_unary(METHOD)(
                body, metadata=[("authorization", token)], **options
            )
        except grpc.RpcError as error:
            return error.code().name
    return ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans


def tools_of(server, service):
    return [call.tool for call in stored(server.folder, "service = $service", service=service)]


def test_the_stock_exporter_is_heard(server):
    settings = {"ENDPOINT": server.grpc, "PROTOCOL": "grpc", "COMPRESSION": "gzip"}
    settings["HEADERS"] = "authorization=Bearer%20s3cret"
    env = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in settings.items()}
    run_python(
        "import tooltrace; tooltrace.traced(lambda: 1, name='ping')(); assert tooltrace.flush(30)",
        env=env | {"OTEL_SERVICE_NAME": "stock", "TOOLTRACE_STORE": "off"},
    )
    assert tools_of(server, "stock") == ["ping"]


def test_it_needs_the_token_and_counts_a_resend_once(server):
    body = in_protobuf(tool_span(), service="guarded")
    assert {send(server, body, token) for token in ("", "Bearer s3cre")} == {"UNAUTHENTICATED"}
    assert tools_of(server, "guarded") == []
    assert [send(server, body), send(server, body)] == [0, 0]
    assert tools_of(server, "guarded") == ["search"]


def test_bad_spans_are_refused_and_good_ones_beside_them_kept(server):
    bad = tool_span("bad", startTimeUnixNano="5")
    assert send(server, in_protobuf(bad, tool_span("good"), service="mixed")) == 1
    assert tools_of(server, "mixed") == ["good"]
    assert {send(server, body) for body in (in_protobuf(bad), b"\xff\xff")} == {"INVALID_ARGUMENT"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_message_past_the_limit_is_refused_and_never_unpacked_whole(server):
    assert send(server, bytes(65 * 2**20)) == "RESOURCE_EXHAUSTED"
    assert send(server, bytes(600 * 2**20), compression=grpc.Compression.Gzip) != 0
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    assert int(peak[1]) < 500 * 1024


def test_a_port_that_is_taken_is_named(store, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        code, _, err = cli("serve", "--port", "0", "--grpc-port", str(port))
    assert (code, str(port) in err) == (2, True)


def stored_and_lost(server):
    with open_store(server.folder).session() as session:
        return session.query("SELECT count(*) FROM calls")[0][0], session.dropped().lost_calls


@pytest.mark.parametrize("is_grpc", [False, True])
def test_spans_that_a_sender_drops_are_lost_calls(server, monkeypatch, is_grpc):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "5")
    monkeypatch.setenv("TOOLTRACE_OTLP_HEADERS", "authorization=Bearer%20s3cret")
    endpoint = server.grpc.replace("http", "grpc") if is_grpc else str(server.base_url)
    tooltrace.configure(otlp_endpoint=endpoint)
    before, work = stored_and_lost(server), tooltrace.traced(lambda: 1, name="work")
    for _ in range(2):
        for _ in range(100):
            work()
        assert not tooltrace.flush(30)
    kept, lost = (now - then for now, then in zip(stored_and_lost(server), before, strict=True))
    assert (kept + lost, lost > 0) == (200, True)


def test_a_count_of_dropped_spans_needs_the_token_and_counts_once(server):
    def tell(count, token=TOKEN):
        headers = {"content-type": "application/x-protobuf", "authorization": token, HEADER: count}
        return server.post("/v1/traces", headers=headers).status_code

    source, (_, before) = "0123456789abcdef", stored_and_lost(server)
    assert tell(f"{source}.100", token="Bearer other") == 401
    counts = (f"{source}.5", f"{source}.5", f"{source}.7", f"{source}.5", "../x.9", f"{source}.-1")
    assert set(map(tell, counts)) == {200}
    assert stored_and_lost(server)[1] == before + 7
