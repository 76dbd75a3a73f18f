"""Spans and credentials go where the user sent them, and nowhere else."""

from dataclasses import dataclass

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import tooltrace
from support.collector import grpc_collector, http_collector, spans_in
from support.processes import free_port
from tooltrace.integrations import start_call

echo = tooltrace.traced(lambda text: text, name="echo")
either_protocol = pytest.mark.parametrize("collector", [http_collector, grpc_collector])
STANDARD = "OTEL_EXPORTER_OTLP_"


def provider_of(service, exporter=None, **options):
    exporter = exporter or InMemorySpanExporter()
    resource = Resource({"service.name": service})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False, **options)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter


@pytest.fixture
def install(monkeypatch):
    return lambda provider: monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)


def send_one(**settings):
    tooltrace.configure(**settings)
    echo("a")
    return tooltrace.flush(30)


@pytest.mark.parametrize("how", ["first", "later", "passed on"])
@pytest.mark.parametrize("variable", ["TOOLTRACE_OTLP_ENDPOINT", STANDARD + "ENDPOINT"])
def test_a_librarys_own_telemetry_gets_nothing(install, monkeypatch, variable, how):
    vendor, exported = provider_of("crewAI-telemetry")
    with http_collector() as (endpoint, requests):
        monkeypatch.setenv(variable, endpoint)
        if how != "later":
            install(vendor)
        assert send_one(tracer_provider=vendor if how == "passed on" else None)
        install(vendor)
        assert send_one()
    assert (len(spans_in(requests)), exported.get_finished_spans()) == (2, ())


def test_nothing_is_written_on_a_tool_span_of_a_librarys_own_telemetry(install):
    vendor, exported = provider_of("crewAI-telemetry")
    install(vendor)
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "echo"}
    with vendor.get_tracer("x").start_as_current_span("execute_tool echo", attributes=attributes):
        start_call("echo", {"text": "private"}).end()
    (span,) = exported.get_finished_spans()
    assert span.attributes == attributes


def test_a_real_provider_named_like_the_apis_stand_in_is_used(install):
    real, exported = provider_of("shop")

    @dataclass  # Like Logfire's, it cannot be hashed.
    class ProxyTracerProvider(trace.TracerProvider):
        get_tracer, force_flush, resource = real.get_tracer, real.force_flush, real.resource

    install(ProxyTracerProvider())
    assert send_one()
    assert len(exported.get_finished_spans()) == 1


@pytest.mark.parametrize("host_first", [True, False])
def test_the_endpoint_gets_a_copy_of_what_the_hosts_provider_gets(install, host_first):
    host, exported = provider_of("shop")
    outer = tooltrace.traced(lambda: echo("Error: no"), name="outer")
    with http_collector() as (endpoint, requests):
        if host_first:
            install(host)
        tooltrace.configure(otlp_endpoint=endpoint)
        install(host)
        outer()
        with host.get_tracer("host").start_as_current_span("request"):
            outer()
        assert tooltrace.flush(30)
    copies = [
        (*map(int.from_bytes, (s.trace_id, s.span_id, s.parent_span_id)), s.status.code)
        for request in requests
        for s in request.resource_spans[0].scope_spans[0].spans
    ]
    assert copies == [
        (s.context.trace_id, s.context.span_id, s.parent.span_id if s.parent else 0, 2)
        for s in exported.get_finished_spans()[:4]
    ]


def test_the_endpoint_gets_the_calls_that_the_host_does_not_sample():
    host, exported = provider_of("shop", sampler=ALWAYS_OFF)
    with http_collector() as (endpoint, requests), host.get_tracer("h").start_as_current_span("r"):
        assert send_one(tracer_provider=host, otlp_endpoint=endpoint)
    assert (len(spans_in(requests)), exported.get_finished_spans()) == (1, ())


@either_protocol
def test_a_collector_that_the_host_exports_to_gets_each_span_once(collector):
    with collector() as (endpoint, requests):
        if collector is http_collector:
            exporter = over_http.OTLPSpanExporter(endpoint + "/v1/traces")
        else:
            exporter = over_grpc.OTLPSpanExporter(endpoint.replace("grpc", "http"))
        assert send_one(tracer_provider=provider_of("shop", exporter)[0], otlp_endpoint=endpoint)
    assert len(spans_in(requests)) == 1


def test_the_off_switches_hold_against_an_endpoint(monkeypatch, warnings_logged):
    with http_collector() as (endpoint, requests):
        send_one(otlp_endpoint=endpoint, tracer_provider=trace.NoOpTracerProvider())
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
        send_one(tracer_provider=None)
    assert requests == []
    assert "OTEL_SDK_DISABLED" in warnings_logged.pop()


@either_protocol
@pytest.mark.parametrize(
    ("headers", "address", "is_sent"),
    [
        ("HEADERS", "ENDPOINT", False),
        ("HEADERS", "TRACES_ENDPOINT", False),
        ("HEADERS", "METRICS_ENDPOINT", False),
        ("TRACES_HEADERS", "ENDPOINT", False),
        ("TRACES_HEADERS", "METRICS_ENDPOINT", True),
        ("HEADERS", "the program's provider", False),
        ("HEADERS", "the same", True),
        ("HEADERS", None, True),
    ],
)
def test_credentials_go_only_to_the_collector_that_they_are_for(
    monkeypatch, install, collector, headers, address, is_sent
):
    monkeypatch.setenv(STANDARD + headers, "Authorization=Bearer%20abc,x-team=def")
    with collector() as (endpoint, requests):
        if address == "the same":
            monkeypatch.setenv(STANDARD + "ENDPOINT", endpoint.replace("grpc", "http"))
        elif address == "the program's provider":
            install(provider_of("shop")[0])
        elif address:
            monkeypatch.setenv(STANDARD + address, f"http://127.0.0.1:{free_port()}")
        assert send_one(otlp_endpoint=endpoint)
    assert len(spans_in(requests)) == 1
    sent = [requests.headers.get(name) for name in ("authorization", "x-team")]
    assert sent == (["Bearer abc", "def"] if is_sent else [None, None])


@either_protocol
def test_the_endpoint_has_headers_of_its_own(monkeypatch, collector):
    monkeypatch.setenv(STANDARD + "HEADERS", "authorization=theirs,x-team=theirs")
    monkeypatch.setenv("TOOLTRACE_OTLP_HEADERS", "Authorization=Bearer ours")
    with collector() as (endpoint, requests):
        assert send_one(otlp_endpoint=endpoint)
    assert requests.headers["authorization"] == "Bearer ours"
    assert "x-team" not in requests.headers


@pytest.mark.parametrize("path", ["", "/", "/v1/traces", "/v1/traces/"])
def test_an_endpoint_under_a_path_gets_the_traces_path_once(path):
    with http_collector(path="/api/otel/v1/traces") as (endpoint, requests):
        assert send_one(otlp_endpoint=f"{endpoint}/api/otel{path}")
    assert len(spans_in(requests)) == 1


@either_protocol
def test_the_endpoints_scheme_decides_the_protocol(monkeypatch, collector):
    protocol = "grpc" if collector is http_collector else "http/protobuf"
    monkeypatch.setenv(STANDARD + "PROTOCOL", protocol)
    monkeypatch.setenv(STANDARD + "INSECURE", "false")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    with collector() as (endpoint, requests):
        assert send_one(otlp_endpoint=endpoint)
    assert len(spans_in(requests)) == 1


@pytest.mark.parametrize(
    ("exporters", "count"), [("console", 0), ("None", 0), ("zipkin", 0), ("console, otlp", 1)]
)
def test_the_standard_endpoint_is_used_only_for_the_otlp_exporter(monkeypatch, exporters, count):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporters)
    with http_collector() as (endpoint, requests):
        monkeypatch.setenv(STANDARD + "ENDPOINT", endpoint)
        assert send_one()
    assert len(spans_in(requests)) == count


@either_protocol
def test_spans_that_a_reply_rejects_are_counted(outputs, collector, warnings_logged):
    with collector(rejected=1) as (endpoint, _):
        assert not send_one(tracer_provider=None, otlp_endpoint=endpoint)
    assert outputs.total("tooltrace_dropped_records_total", sink="spans") == 1
    assert "rejected" in warnings_logged.pop()
