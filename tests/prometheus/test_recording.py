"""What the metrics hold: caps, objectives, exemplars and OpenTelemetry's own histogram."""

import json
import re
import time
from datetime import UTC, datetime

import prometheus_client
import pytest
from prometheus_client.openmetrics.exposition import generate_latest

from support.processes import ROOT, run_python
from tooltrace import CallRecord, Outcome, traced
from tooltrace._sinks import metrics

METERED = """
    import json, sys
    import tooltrace

    def set_provider():
        global reader
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        reader = InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider(metric_readers=[reader]))

    @tooltrace.traced
    def lookup(answer):
        return answer

    if sys.argv[1] == "after_with_sdk_loaded":
        import opentelemetry.sdk.metrics
    if sys.argv[1] != "before":
        lookup("unmetered")
    set_provider()
    for answer in ["found", "found", "KeyError: 'id'", "安全拒绝: 路径不在允许的目录内"]:
        lookup(answer)
    print(reader.get_metrics_data().to_json())
    print("---", json.dumps([call.duration_seconds for call in tooltrace.read().calls()][-4:-1]))
"""


def record(**fields):
    given = {"id": "1", "service": "shop", "tool": "search", "outcome": Outcome.OK} | fields
    return CallRecord(started_at=datetime.now(UTC), **given)


def samples(sink, name):
    return [s for family in sink.collect() for s in family.samples if s.name == name]


@pytest.mark.parametrize("when", ["before", "after", "after_with_sdk_loaded"])
def test_a_meter_provider_gets_the_standard_histogram_whenever_it_is_set(when):
    exported, durations = map(json.loads, run_python(METERED, when).stdout.split("---"))
    (scope,) = exported["resource_metrics"][0]["scope_metrics"]
    (metric,) = scope["metrics"]
    points = metric["data"]["data_points"]
    assert (metric["name"], metric["unit"]) == ("gen_ai.execute_tool.duration", "s")
    assert [(point["attributes"], point["count"]) for point in points] == [
        ({"gen_ai.tool.name": "lookup"}, 2),
        ({"gen_ai.tool.name": "lookup", "error.type": "KeyError"}, 1),
    ]
    assert sum(point["sum"] for point in points) == pytest.approx(sum(durations))
    bounds = points[0]["explicit_bounds"]
    assert (len(bounds), bounds[0], bounds[-1]) == (14, 0.01, 81.92)


@pytest.mark.parametrize("outcome", [Outcome.INVALID_ARGS, Outcome.DENIED])
def test_a_call_that_never_reached_the_tool_leaves_its_objective_alone(outcome):
    sink = metrics.Metrics()
    sink.count(record(objective=0.5))
    sink.count(record(outcome=outcome))
    assert [sample.value for sample in samples(sink, "tooltrace_success_objective")] == [0.5]


def test_labels_past_their_caps_share_one_series_and_totals_stay_right():
    sink = metrics.Metrics()
    for number in range(600):
        sink.count(record(outcome=Outcome.ERROR, error_type=f"E{number}"))
        sink.count(record(tool=f"tool_{number}"))
    calls, errors = (samples(sink, f"tooltrace_{name}_total") for name in ("calls", "errors"))
    assert len({sample.labels["tool"] for sample in calls}) == 500 + 1
    assert len(errors) == 20 + 1
    assert (sum(s.value for s in calls), sum(s.value for s in errors)) == (1200, 600)


def test_a_duration_carries_its_trace_as_an_exemplar(outputs):
    traced(str.upper)("a")
    assert (
        f'# {{trace_id="{outputs.one().trace_id}"}}' in generate_latest(outputs.registry).decode()
    )


def test_counters_and_histograms_say_when_they_began_unless_the_client_is_told_not_to(monkeypatch):
    before, sink = time.time(), metrics.Metrics()
    sink.count(record(outcome=Outcome.ERROR, error_type="timeout"))

    for family in sink.collect():
        began = [sample.value for sample in samples(sink, f"{family.name}_created")]
        assert bool(began) == (family.type != "gauge" and bool(family.samples))
        assert all(before <= value <= time.time() for value in began)
    assert samples(sink, "tooltrace_errors_created")

    monkeypatch.setattr(prometheus_client.metrics, "_use_created", True)
    prometheus_client.disable_created_metrics()
    assert not samples(sink, "tooltrace_errors_created")


def test_the_manual_lists_every_metric_and_bucket():
    page = (ROOT / "docs/metrics.md").read_text()

    names = {f.name + "_total" * (f.type == "counter") for f in metrics.Metrics().describe()}
    assert set(re.findall(r"^\| `(tooltrace_\w+)` \| [cgh]", page, re.MULTILINE)) == names
    for bounds in (metrics.DURATION_BUCKETS, metrics.OUTPUT_BUCKETS):
        assert ", ".join(map(str, bounds)) in page
