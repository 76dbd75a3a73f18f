"""Where a framework opens its own span for a tool, a call is still one span, and one on import."""

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import tooltrace
from support.agent_frameworks import DRIVERS
from support.situations import automatic_retry, bad_arguments, finder, raised, success, unknown_tool
from tooltrace._intake.formats.otlp.conversion import convert_spans
from tooltrace._intake.formats.otlp.decoding import spans_in_protobuf
from tooltrace._intake.sanitizer import Sanitizer

TOGETHER = [("find", {"order": 7}), ("find", {"order": 8})]


def imported(outputs):
    export = encode_spans(outputs.spans()).SerializeToString()
    return [
        call.record
        for call in convert_spans(spans_in_protobuf(export), Sanitizer(outputs.store)).calls
    ]


@pytest.mark.parametrize("play", [success, raised, bad_arguments, unknown_tool])
@pytest.mark.parametrize("name", ["Google ADK", "Strands"])
def test_the_frameworks_span_is_added_to_and_lasts_as_long(name, play, outputs, host_traces):
    tooltrace.instrument()
    play(DRIVERS[name](provider=host_traces))
    record = outputs.one()
    (span,) = [span for span in outputs.spans() if span.name.startswith("execute_tool")]
    assert span.instrumentation_scope.name != "tooltrace"
    assert span.end_time - span.start_time == round(record.duration_seconds * 1e9)
    assert [call.id for call in imported(outputs)] == [record.id]


def test_the_spans_of_further_attempts_are_no_calls(outputs, host_traces):
    tooltrace.instrument()
    automatic_retry(DRIVERS["Strands"](provider=host_traces))
    assert [(call.id, call.attempts) for call in imported(outputs)] == [(outputs.one().id, 3)]


@pytest.mark.parametrize("is_instrumented", [True, False])
def test_the_span_that_merges_parallel_calls_is_no_call(is_instrumented, outputs, host_traces):
    if is_instrumented:
        tooltrace.instrument()
    DRIVERS["Google ADK"](provider=host_traces).run([finder("shipped", "packed")], TOGETHER)
    assert "execute_tool (merged)" in [span.name for span in outputs.spans()]
    assert len(outputs.records()) == 2 * is_instrumented
    assert [(call.tool, call.outcome) for call in imported(outputs)] == [("find", "ok")] * 2
