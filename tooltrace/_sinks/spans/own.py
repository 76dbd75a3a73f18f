"""Spans for our own exporter. A call takes only ids, and the export thread builds the span.

The SDK's span costs more than all the rest of a call, so one is made only for a tool that uses it.
"""

import os
import random
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, Sampler
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, TraceFlags

from tooltrace._model import span_format
from tooltrace._model.record import CallRecord
from tooltrace._sinks.forking import in_forked_child
from tooltrace._sinks.spans.export_queue import ExportQueue
from tooltrace._sinks.spans.writer import Spans, for_samplers, name_of, nanoseconds, times_of

_SCOPE = InstrumentationScope(span_format.SCOPE, "")
_RANDOM_TRACE_ID: int = getattr(TraceFlags, "RANDOM_TRACE_ID", 0)
# The SDK's own ids come from `random`, and would disturb a host that has seeded it.
_random = random.Random()
in_forked_child(_random.seed)
_wanted_ids: ContextVar[SpanContext] = ContextVar("tooltrace_wanted_ids")


@Span.register
class _Deferred:
    """Stands for an SDK span, and starts it when it is asked for more than its ids."""

    def __init__(self, ids: SpanContext, parent: SpanContext, start: Callable[[], Span]) -> None:
        self._ids, self.parent_ids, self._start = ids, parent, start
        self._real: list[Span] = []

    def get_span_context(self) -> SpanContext:
        return self._ids

    def is_recording(self) -> bool:
        return not self._real or self._real[0].is_recording()

    def settle_on(self, span: Span) -> Span:
        """Return the span that stands from now on. Among threads, the first to come wins."""
        self._real.append(span)
        return self._real[0]

    def real(self) -> Span:
        return self._real[0] if self._real else self.settle_on(self._start())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Copying asks for these before there is anything to start.
            raise AttributeError(name)
        return getattr(self.real(), name)


class _WantedIds(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return _wanted_ids.get().span_id

    def generate_trace_id(self) -> int:
        return _wanted_ids.get().trace_id


class DeferredSpans(Spans):
    def __init__(self, identity: dict[str, str], queue: ExportQueue) -> None:
        provider = partial(
            TracerProvider, resource=Resource.create(identity), shutdown_on_exit=False
        )
        sdk = provider(sampler=ALWAYS_ON, id_generator=_WantedIds())
        sdk.add_span_processor(queue)
        super().__init__(sdk)
        self._queue = queue
        # An endpoint given to tooltrace gets every call, whatever a caller chose for its own trace.
        wants_all = queue.collector.endpoint and not os.environ.get("OTEL_TRACES_SAMPLER")
        self._sampler: Sampler | None = None if wants_all else provider().sampler
        # Only the SDK's span applies limits on attributes and events.
        self._has_limits = any(n.startswith("OTEL_") and n.endswith("_LIMIT") for n in os.environ)

    def start(self, tool: str, agent: str | None, started_at: datetime) -> Span:
        parent = trace.get_current_span().get_span_context()
        return self._start(tool, agent, started_at, parent, trace.INVALID_SPAN_CONTEXT)

    def start_copy(
        self, span: Span, tool: str, agent: str | None, started_at: datetime, *, borrowed: bool
    ) -> Span:
        """Start a span with the ids and parent of `span`, which is another provider's."""
        ids, parent = span.get_span_context(), self.current().get_span_context()
        if borrowed:
            parent = getattr(span, "parent", None) or trace.INVALID_SPAN_CONTEXT
        elif ids == parent:  # A provider that records nothing hands back the current span.
            ids = trace.INVALID_SPAN_CONTEXT
        return self._start(tool, agent, started_at, parent, ids)

    def finish(self, span: Span, record: CallRecord, *, borrowed: bool) -> None:
        if isinstance(span, _Deferred) and not self._has_limits:
            ended = NonRecordingSpan(span.get_span_context())
            if span.settle_on(ended) is ended:
                self._queue.put(partial(self._build, ended, span.parent_ids, record))
                return
        super().finish(span, record, borrowed=borrowed)

    def _start(
        self, tool: str, agent: str | None, at: datetime, parent: SpanContext, like: SpanContext
    ) -> Span:
        trace_id = parent.trace_id or like.trace_id or _random.getrandbits(128) or 1
        span_id = like.span_id or _random.getrandbits(64) or 1
        flags = parent.trace_flags & _RANDOM_TRACE_ID if parent.is_valid else _RANDOM_TRACE_ID
        state = parent.trace_state
        if self._sampler is not None:
            within = trace.set_span_in_context(NonRecordingSpan(parent))
            choice = self._sampler.should_sample(
                within, trace_id, name_of(tool), trace.SpanKind.INTERNAL, for_samplers(tool, agent)
            )
            state = choice.trace_state or state
            if choice.decision is not Decision.RECORD_AND_SAMPLE:
                ids = SpanContext(trace_id, span_id, False, TraceFlags(flags), state)
                return NonRecordingSpan(ids)
        ids = SpanContext(trace_id, span_id, False, TraceFlags(flags | TraceFlags.SAMPLED), state)
        start = partial(self._start_real, tool, agent, at, parent, ids)
        return cast(Span, _Deferred(ids, parent, start))

    def _start_real(
        self, tool: str, agent: str | None, at: datetime, parent: SpanContext, ids: SpanContext
    ) -> Span:
        within = trace.set_span_in_context(NonRecordingSpan(parent))
        token = _wanted_ids.set(ids)
        try:
            return self._tracer.start_span(
                name_of(tool),
                within,
                attributes=for_samplers(tool, agent),
                start_time=nanoseconds(at),
            )
        finally:
            _wanted_ids.reset(token)

    def _build(self, span: Span, parent: SpanContext, record: CallRecord) -> ReadableSpan:
        start_time, end_time = times_of(record)
        return ReadableSpan(
            name_of(record.tool),
            span.get_span_context(),
            parent if parent.is_valid else None,
            self._resource,
            for_samplers(record.tool, record.agent) | self._attributes(record),
            [Event(*event) for event in self._events(record)],
            status=self._status(record),
            start_time=start_time,
            end_time=end_time,
            instrumentation_scope=_SCOPE,
        )
