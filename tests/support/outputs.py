"""All three outputs of this process, checked against each other."""

from collections import Counter

import msgspec
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from prometheus_client import CollectorRegistry, generate_latest

import tooltrace
from tooltrace import CallRecord
from tooltrace._model.span_format import TURN_KEY

AGAINST = {"error", "timeout", "invalid_args", "unknown_tool"}
TIMED = {"ok", "error", "timeout", "cancelled"}


def journal_lines(store):
    segments = sorted(store.glob("journal/*.jsonl"))
    return [msgspec.json.decode(line) for s in segments for line in s.read_bytes().splitlines()]


class Outputs:
    def __init__(self, store):
        self.store = store
        self.registry = CollectorRegistry()
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("host")
        tooltrace.configure(
            service="test", metrics_registry=self.registry, tracer_provider=self.provider
        )

    def records(self):
        """Return the journal's records as they began, once spans and metrics agree with them."""
        lines = journal_lines(self.store)
        ends = [msgspec.convert(line, CallRecord) for line in lines if line["line"] == "end"]
        starts = [s["id"] for s in lines if s["line"] == "start" and "outcome" not in s]
        assert sorted(set(starts)) == sorted(record.id for record in ends)
        self._check_spans(ends)
        self._check_metrics(ends)
        return sorted(ends, key=lambda record: starts.index(record.id))

    def one(self):
        (record,) = self.records()
        return record

    def outcomes(self):
        return [(record.tool, record.outcome) for record in self.records()]

    def spans(self):
        """Return the finished spans, apart from those of the model's turns."""
        return [s for s in self.exporter.get_finished_spans() if TURN_KEY not in s.attributes]

    def total(self, name, **labels):
        return sum(
            sample.value
            for family in self.registry.collect()
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def everything(self):
        """Return all that left the process, as text to search for a secret."""
        journal = "".join(path.read_text("utf-8") for path in self.store.glob("journal/*"))
        spans = "".join(
            f"{s.name}{dict(s.attributes)}{s.status.description}"
            f"{[dict(event.attributes) for event in s.events]}"
            for s in self.exporter.get_finished_spans()
        )
        return journal + spans + generate_latest(self.registry).decode()

    def _check_spans(self, records):
        spans = [span for span in self.spans() if "tooltrace.id" in span.attributes]
        by_id = {span.attributes["tooltrace.id"]: span for span in spans}
        assert len(spans) == len(by_id) == len(records)
        for record in records:
            span = by_id[record.id]
            assert span.attributes["gen_ai.tool.name"] == record.tool
            assert span.attributes["tooltrace.outcome"] == record.outcome
            assert span.attributes.get("error.type") == record.error_type
            assert span.attributes.get("tooltrace.attempts", 1) == record.attempts
            assert span.attributes.get("tooltrace.retry_of") == record.retry_of
            assert span.attributes.get("tooltrace.cache_hit") == record.cache_hit
            assert f"{span.context.span_id:016x}" == record.span_id
            assert (span.status.status_code is StatusCode.ERROR) == (record.outcome in AGAINST)

    def _check_metrics(self, records):
        expected = Counter()
        for record in records:
            tool = "_unknown" if record.outcome == "unknown_tool" else record.tool
            expected["tooltrace_calls_total", tool, record.outcome] += 1
            if record.outcome in AGAINST:
                expected["tooltrace_errors_total", tool, record.error_type or "_other"] += 1
            if record.expected:
                expected["tooltrace_expected_errors_total", tool] += 1
            if record.outcome in TIMED and record.duration_seconds is not None:
                expected["tooltrace_call_duration_seconds_count", tool] += 1
            if record.output_chars is not None:
                expected["tooltrace_output_chars_count", tool] += 1
            if record.output_tokens:
                expected["tooltrace_output_tokens_total", tool] += record.output_tokens
            if record.cache_hit is not None:
                result = "hit" if record.cache_hit else "miss"
                expected["tooltrace_cache_lookups_total", tool, result] += 1
            if record.attempts > 1 or record.retry_of:
                kind = (
                    "model" if record.attempts == 1 else "both" if record.retry_of else "automatic"
                )
                expected["tooltrace_retried_calls_total", tool, kind] += 1
        counted = Counter()
        for family in self.registry.collect():
            for name, labels, value, *_ in family.samples:
                if (
                    name.endswith(("_total", "_count", "in_flight"))
                    and "cost" not in name
                    and value
                ):
                    extra = [labels[key] for key in labels.keys() - {"service", "tool"}]
                    counted[name, labels.get("tool"), *extra] += value
        assert counted == expected
