"""A span is delivered, kept for later, or counted as dropped."""

import pytest
from opentelemetry.sdk.trace import TracerProvider

import tooltrace
from support.collector import grpc_collector, http_collector, spans_in
from support.processes import free_port, wait_for
from tooltrace._model.loss_counts import HEADER, LossCount
from tooltrace._sinks import loss_counter
from tooltrace._sinks.spans import export_queue, providers
from tooltrace._sinks.spans.exporters import Collector

echo = tooltrace.traced(lambda text: text, name="echo")
either_protocol = pytest.mark.parametrize(
    ("scheme", "collector"), [("http", http_collector), ("grpc", grpc_collector)]
)


def send(count, endpoint=None):
    if endpoint:
        tooltrace.configure(tracer_provider=None, otlp_endpoint=endpoint)
    for number in range(count):
        echo(number)


def dropped(outputs):
    return outputs.total("tooltrace_dropped_records_total", sink="spans")


@pytest.mark.parametrize("status", [301, 302, 303, 304, 307, 308])
def test_a_redirect_is_a_failure_and_is_not_followed(outputs, monkeypatch, warnings_logged, status):
    monkeypatch.setenv("TOOLTRACE_OTLP_HEADERS", "x-api-key=dummy")
    with (
        http_collector() as (other, heard),
        http_collector(status, location=f"{other}/v1/traces") as (endpoint, _),
    ):
        send(2, endpoint)
        assert not tooltrace.flush(30)
    assert (dropped(outputs), heard, heard.headers) == (2, [], {})
    assert f"redirects them (HTTP {status})" in warnings_logged.pop()


def test_a_credential_plugins_session_is_used_and_its_replies_are_read(monkeypatch, tmp_path):
    (tmp_path / "dummy_plugin.py").write_text(
        "import requests\n"
        "def session():\n"
        "    made = requests.Session()\n"
        "    made.headers['x-key'] = 'dummy'\n"
        "    return made\n"
    )
    (metadata := tmp_path / "dummy_plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: dummy_plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\ndummy = dummy_plugin:session\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER", "dummy")
    with http_collector(308) as (endpoint, requests):
        send(1, endpoint)
        assert not tooltrace.flush(30)
    assert requests.headers["x-key"] == "dummy"


@either_protocol
def test_an_outage_drops_nothing_while_the_queue_has_room(
    outputs, monkeypatch, warnings_logged, scheme, collector
):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "20")
    # The stock exporter gives a batch up after this long.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
    send(10, f"{scheme}://127.0.0.1:{(port := free_port())}")
    wait_for(lambda: warnings_logged)
    assert not any(tooltrace.flush(0.001) for _ in range(30))
    send(10)
    with collector(port=port) as (_, requests):
        assert tooltrace.flush(30)
    assert len({span["tooltrace.id"] for span in spans_in(requests)}) == 20
    assert (dropped(outputs), len(warnings_logged)) == (0, 1)


def test_a_batch_is_repeated_with_no_flush_until_it_is_taken(outputs, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    with http_collector([503, 429]) as (endpoint, requests):
        send(1, endpoint)
        wait_for(lambda: len(requests) == 3)
        assert tooltrace.flush(30)
    assert (len(spans_in(requests)), dropped(outputs)) == (3, 0)


def test_the_count_of_dropped_spans_is_sent_until_it_arrives(outputs):
    with http_collector([400, 503]) as (endpoint, requests):
        send(1, endpoint)
        assert [tooltrace.flush(30) for _ in range(3)] == [False, True, True]
    assert (len(requests), LossCount.parse(requests.headers[HEADER]).total) == (3, 1)


def test_what_is_left_at_exit_is_reported(monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    monkeypatch.setattr(export_queue, "EXIT_SECONDS", 60)
    with http_collector(delay=0.2) as (endpoint, requests):
        send(400, endpoint)
        [queue] = [each for each in providers._queues if each.collector.endpoint == endpoint]
        # After so slow a batch, all of the time that is left is kept for the report.
        queue._batch_seconds = 60
        queue.shutdown(already_waited=30)
    assert len(spans_in(requests)) + LossCount.parse(requests.headers[HEADER]).total == 400


def test_a_source_is_renewed_only_once_its_total_has_arrived(monkeypatch):
    monkeypatch.setattr(loss_counter, "_SOURCE_SECONDS", 0)
    counter = loss_counter.LossCounter()
    counter.total += 2
    first = counter.report()
    counter.total += 1
    assert counter.report() == (first.source, 3)
    counter.confirmed = 3
    assert counter.report() is None
    counter.total += 4
    later = counter.report()
    assert (later.source != first.source, later.total) == (True, 4)


def test_an_interrupt_while_the_exporter_is_made_costs_no_span(monkeypatch):
    def interrupt(collector):
        raise KeyboardInterrupt

    with http_collector() as (endpoint, heard):
        queue = export_queue.ExportQueue(Collector(endpoint), count_dropped=pytest.fail)
        queue._exporter = None  # A forked child starts without one.
        span = TracerProvider().get_tracer("test").start_span("job")
        span.end()
        with monkeypatch.context() as patch:
            patch.setattr(Collector, "exporter", interrupt)
            with pytest.raises(KeyboardInterrupt):
                queue.put(lambda: span)
        queue.put(lambda: span)
        assert queue.force_flush()
        queue.shutdown()
    assert len(spans_in(heard)) == 2
