"""Each output stands alone."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased

import tooltrace
from support.collector import http_collector, spans_in
from support.processes import run_python
from tooltrace import traced
from tooltrace._sinks.journal import Journal
from tooltrace._sinks.metrics import Metrics
from tooltrace._sinks.spans.providers import SpanRouter
from tooltrace._sinks.spans.writer import SpanWriter

echo = traced(lambda text: text, name="echo")


def fail(*arguments, **options):
    raise RuntimeError("broken")


def test_a_sampler_that_raises_costs_only_the_spans(outputs, warnings_logged):
    sampler = ParentBased(ALWAYS_ON)
    sampler.should_sample = fail
    tooltrace.configure(tracer_provider=TracerProvider(sampler, shutdown_on_exit=False))
    assert list(map(echo, "abcde")) == list("abcde")
    assert len(tooltrace.read().calls()) == outputs.total("tooltrace_calls_total") == 5
    assert outputs.total("tooltrace_dropped_records_total", sink="spans") == 5
    assert not tooltrace.flush()
    assert "the spans output failed" in warnings_logged.pop()


@pytest.mark.parametrize(
    ("sink", "owner", "step"),
    [
        ("spans", SpanRouter, "open"),
        ("spans", SpanWriter, "write"),
        *(
            (owner.label, owner, step)
            for owner in (Journal, Metrics)
            for step in ("on_start", "on_end")
        ),
    ],
)
def test_any_output_may_fail_at_any_step(outputs, warnings_logged, monkeypatch, sink, owner, step):
    monkeypatch.setattr(owner, step, fail)
    tooltrace.configure(release="broken")
    echo("a")
    reached = {
        "spans": len(outputs.spans()),
        "journal": len(tooltrace.read().calls()),
        "metrics": outputs.total("tooltrace_calls_total"),
    }
    assert reached == dict.fromkeys(reached, 1) | {sink: 0}
    assert outputs.total("tooltrace_dropped_records_total", sink=sink) == 1
    assert warnings_logged.pop()


@pytest.mark.parametrize("ending", ["assert tooltrace.flush()", "pass"])
def test_configuring_during_a_call_keeps_its_span(ending):
    source = f"""
        import tooltrace
        change = tooltrace.traced(lambda to: tooltrace.configure(release=to), name="change")
        for number in range(20):
            change(str(number))
        {ending}
    """
    with http_collector() as (address, requests):
        run_python(source, env={"TOOLTRACE_OTLP_ENDPOINT": address})
    releases = {span.get("tooltrace.release") for span in spans_in(requests)}
    assert releases == {None, *map(str, range(19))}
