"""Our own exporter builds a span after the call, and nobody can tell."""

import copy

import pytest
from opentelemetry import propagate, trace

import tooltrace
from support.collector import http_collector, spans_in
from support.otlp import stored


@pytest.fixture
def sent(monkeypatch):
    """Gives a function that returns the exported spans."""
    with http_collector() as (endpoint, requests):
        monkeypatch.setenv("TOOLTRACE_OTLP_ENDPOINT", endpoint)

        def flushed():
            assert tooltrace.flush(30)
            groups = [group for request in requests for group in request.resource_spans]
            return [span for g in groups for scope in g.scope_spans for span in scope.spans]

        flushed.requests = requests
        yield flushed


@tooltrace.traced
def look(text, then=None):
    tooltrace.current_call().progress("half way")
    if then is not None:
        look.then(trace.get_current_span())
    return text


def test_the_built_span_is_the_one_that_the_sdk_would_make(sent):
    look.then = lambda span: None
    look("Error: no", then=1)
    look.then = lambda span: span.set_attributes({})
    look("Error: no", then=1)
    built, real = spans = sent()
    assert len(sent.requests[0].resource_spans[0].scope_spans) == 1
    for span in spans:
        assert span.start_time_unix_nano < span.events[0].time_unix_nano
        assert span.start_time_unix_nano < span.end_time_unix_nano
        span.trace_id = span.span_id = b""
        span.start_time_unix_nano = span.end_time_unix_nano = span.events[0].time_unix_nano = 0
        for attribute in list(span.attributes):
            if attribute.key in ("tooltrace.id", "tooltrace.retry_of"):
                span.attributes.remove(attribute)
    assert built == real
    assert (built.status.code, built.name) == (2, "execute_tool look")


def test_a_tool_can_write_on_its_span(sent):
    def write(span):
        assert span.is_recording()
        span.set_attribute("shop.cart", 3)
        span.add_event("looked")

    look.then = write
    look("fine", then=1)
    (span,) = sent()
    assert [event.name for event in span.events] == ["looked", "tooltrace.progress"]
    assert spans_in(sent.requests)[0]["shop.cart"] == 3


def test_a_tool_that_ends_its_span_does_not_cost_it_the_record(sent):
    def write(span):
        span.record_exception(KeyError("gone"))
        span.update_name(f"{span.name[-4:]} closely")
        assert (span.parent, span.context) == (None, span.get_span_context())
        assert span.attributes["gen_ai.tool.name"] == "look"
        span.end()

    look.then = write
    look("Error: no", then=1)
    (span,) = sent()
    assert (span.name, span.status.code, span.events[0].name) == ("look closely", 2, "exception")
    assert spans_in(sent.requests)[0]["tooltrace.outcome"] == "error"


def test_a_span_kept_past_its_call_is_ended(sent):
    kept = []
    look.then = kept.append
    look("fine", then=1)
    kept[0].set_attribute("late", 1)
    kept[0].end()
    assert not copy.copy(kept[0]).is_recording()
    assert len(sent()) == 1
    assert "late" not in spans_in(sent.requests)[0]


def test_children_and_outgoing_headers_carry_its_ids(sent):
    headers = {}
    look.then = lambda span: (propagate.inject(headers), look("inner"))
    look("outer", then=1)
    inner, outer = sent()
    assert (inner.trace_id, inner.parent_span_id) == (outer.trace_id, outer.span_id)
    assert headers["traceparent"].startswith(f"00-{outer.trace_id.hex()}-{outer.span_id.hex()}-")
    assert int(headers["traceparent"][-2:], 16) & 1


def test_the_sampler_is_obeyed_and_every_call_still_recorded(sent, store, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    for _ in range(100):
        look("fine")
    calls = stored(store)
    chosen = {call.trace_id for call in calls if int(call.trace_id[16:], 16) < 2**63}
    assert len(calls) == 100
    assert {span.trace_id.hex() for span in sent()} == chosen


def test_limits_on_attributes_hold(sent, monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "20")
    look("long " * 50)
    sent()
    assert len(spans_in(sent.requests)[0]["gen_ai.tool.call.arguments"]) == 20
