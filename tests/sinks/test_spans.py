"""Spans reach a collector, and neither a sick collector nor the host's own set-up is harmed."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import tooltrace
from support.collector import grpc_collector, http_collector, spans_in
from support.outputs import Outputs
from support.processes import free_port, run_python, running
from tooltrace import traced

echo = traced(lambda text: text, name="echo")
TWO_CALLS = """
import tooltrace
echo = tooltrace.traced(lambda text: text, name="echo")
with tooltrace.conversation("c1"):
    echo("北京"), echo("Error: no")
"""


@pytest.mark.parametrize("variable", ["TOOLTRACE_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"])
@pytest.mark.parametrize("collector", [http_collector, grpc_collector])
def test_spans_arrive_over_otlp_by_the_time_the_program_exits(collector, variable):
    with collector() as (endpoint, requests):
        env = {variable: endpoint, "OTEL_SERVICE_NAME": "shop"}
        if variable.startswith("OTEL") and collector is grpc_collector:
            env[variable] = endpoint.replace("grpc", "http")
            env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
        assert run_python(TWO_CALLS, env=env).stderr == ""
    ok, failed = spans_in(requests)
    expected = {
        "name": "execute_tool echo",
        "status": 0,
        "service.name": "shop",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.call.arguments": '{"text":"北京"}',
        "gen_ai.conversation.id": "c1",
        "tooltrace.output_chars": 2,
    }
    assert expected.items() <= ok.items()
    assert "gen_ai.tool.call.result" not in ok
    assert (failed["status"], failed["error.type"]) == (2, "returned_error")
    stored = [call.id for call in tooltrace.read().calls()]
    assert stored == [ok["tooltrace.id"], failed["tooltrace.id"]]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_worker_exports_its_own_spans_and_not_its_parents():
    fork = """
import multiprocessing, warnings
warnings.simplefilter("ignore", DeprecationWarning)
worker = multiprocessing.get_context("fork").Process(target=echo, args=["child"])
worker.start(), worker.join()
"""
    with http_collector() as (endpoint, requests):
        run_python(TWO_CALLS + fork, env={"TOOLTRACE_OTLP_ENDPOINT": endpoint})
    ids = [span["tooltrace.id"] for span in spans_in(requests)]
    assert len(ids) == len(set(ids)) == 3


def test_flush_says_whether_the_spans_got_through(outputs):
    for status, delivered in [(200, True), (400, False)]:
        with http_collector(status) as (endpoint, requests):
            tooltrace.configure(tracer_provider=None, otlp_endpoint=endpoint)
            echo("a")
            assert tooltrace.flush(30) is delivered
            assert len(spans_in(requests)) == 1
    assert outputs.total("tooltrace_dropped_records_total", sink="spans") == 1


@pytest.mark.parametrize("sickness", ["down", "slow", "503"])
def test_a_sick_collector_holds_up_neither_calls_nor_flush_nor_exit(sickness):
    """Left to itself the exporter would go on for ten minutes, so finishing at all is the proof."""
    source = TWO_CALLS + (
        "from tooltrace._sinks.spans import export_queue\n"
        "export_queue.EXIT_SECONDS = 0.2\n"
        "[echo(n) for n in range(1100)]\n"
        "print(tooltrace.flush(0.1))"
    )
    collector = {
        "down": lambda: nullcontext((f"http://127.0.0.1:{free_port()}", [])),
        "slow": lambda: http_collector(delay=600),
        "503": lambda: http_collector(503),
    }[sickness]
    with collector() as (endpoint, _):
        env = {"TOOLTRACE_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
        with running(sys.executable, "-c", source, env=env, stdout=subprocess.PIPE) as program:
            assert program.communicate(timeout=50)[0].strip() == b"False"
    assert tooltrace.read().health()[0].calls == 1102


@pytest.mark.parametrize("host_first", [True, False])
def test_the_hosts_provider_is_used_whenever_it_is_set(host_first):
    with http_collector() as (endpoint, requests):
        source = f"""
            import tooltrace
            from opentelemetry import trace
            from opentelemetry.sdk.trace import TracerProvider, export
            from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

            echo = tooltrace.traced(lambda text: text)
            if not {host_first}:
                echo("early")
            provider, exporter = TracerProvider(), InMemorySpanExporter()
            provider.add_span_processor(export.SimpleSpanProcessor(exporter))
            trace.set_tracer_provider(provider)
            with trace.get_tracer("host").start_as_current_span("request"):
                echo("late")
            ours, theirs = exporter.get_finished_spans()
            assert ours.parent == theirs.context and trace.get_tracer_provider() is provider
            assert tooltrace.flush()
        """
        assert run_python(source, env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}).stderr == ""
    assert len(spans_in(requests)) == (0 if host_first else 1)


def test_an_unsampled_trace_is_still_counted_and_stored(outputs):
    tooltrace.configure(tracer_provider=TracerProvider(sampler=ALWAYS_OFF))
    echo("a")
    assert outputs.total("tooltrace_calls_total") == len(list(tooltrace.read().calls())) == 1


@pytest.mark.parametrize(
    ("setting", "shown"),
    [
        ("", {"argument", "message"}),
        ("SPAN_ONLY", {"argument", "message", "result"}),
        ("SPAN_AND_EVENT", {"argument", "message", "result"}),
        ("True", {"argument", "message", "result"}),
        ("no_content", set()),
        ("false", set()),
        ("EVENT_ONLY", set()),
        ("flase", set()),
    ],
)
def test_the_standard_content_variable_decides_what_spans_carry(store, monkeypatch, setting, shown):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", setting)
    outputs = Outputs(store)
    traced(lambda text: "the result")("the argument")
    traced(lambda: tooltrace.current_call().retry("the message") or "Error: the message")()
    text = "".join(span.to_json() for span in outputs.spans())
    assert {word for word in ("argument", "message", "result") if f"the {word}" in text} == shown
    assert outputs.records()[0].output_preview == "the result"
