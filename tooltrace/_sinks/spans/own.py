"""Makes the spans for tooltrace's own exporter. A call takes only ids, and queues its record.

The SDK's span costs more than all the rest of a call, so the export thread makes each span from
its record.
"""

import os
import random
from collections.abc import Callable
from functools import cached_property
from typing import Any

from opentelemetry import trace
from opentelemetry.context import get_current
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, TraceFlags, TraceState

from tooltrace._model import span_format
from tooltrace._model.record import CallRecord, CallStart
from tooltrace._sinks.forking import register_after_fork
from tooltrace._sinks.spans.export_queue import ExportQueue
from tooltrace._sinks.spans.writer import (
    SPAN_KEY,
    CallSpan,
    SpanWriter,
    initial_attributes,
    span_name,
    span_times,
)

_SCOPE = InstrumentationScope(span_format.SCOPE, "")
_RANDOM_TRACE_ID: int = getattr(TraceFlags, "RANDOM_TRACE_ID", 0)
# The SDK takes its ids from the `random` module, which would disturb a host that has seeded it.
_random = random.Random()
register_after_fork(_random.seed)


class _IdGenerator(RandomIdGenerator):
    """Draws ids from a private random generator, so that the host's stays undisturbed."""

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1

    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1


class _CheaplyHashedResource(Resource):
    """Has a constant hash. The encoder hashes each span's resource, and the SDK's hash is slow."""

    def __hash__(self) -> int:
        return 0


class OwnSpans:
    """Opens spans for a queue that tooltrace exports itself."""

    def __init__(self, identity: dict[str, str], queue: ExportQueue) -> None:
        resource = Resource.create(identity)
        self.writer = SpanWriter(_CheaplyHashedResource(resource.attributes, resource.schema_url))
        self.queue = queue
        # This provider exports nothing. Its spans only hold what a tool writes, within the limits.
        self.scratch = TracerProvider(
            ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=_IdGenerator()
        ).get_tracer(span_format.SCOPE)
        self.has_limits = any(n.startswith("OTEL_") and n.endswith("_LIMIT") for n in os.environ)
        # An endpoint given to tooltrace gets every call, whatever a caller chose for its own trace.
        wants_all = queue.collector.endpoint and not os.environ.get("OTEL_TRACES_SAMPLER")
        self.sampler = None if wants_all else TracerProvider(None, resource, False).sampler

    def open(self, start: CallStart, framework_span: Span | None = None) -> CallSpan:
        """Start a span in the current trace. A `framework_span` is left to its own provider."""
        parent: Any = get_current().get(SPAN_KEY)
        return OwnSpan(self, start, parent and parent.get_span_context())

    def open_copy(self, start: CallStart, parent: SpanContext, ids: SpanContext) -> CallSpan:
        """Start a span with the parent and ids of one that the host's provider has made."""
        return OwnSpan(self, start, parent, ids)

    def write_turn(self, attributes: dict[str, str], at_ns: int) -> bool:
        """Queue a turn's span in the current trace, and say whether it is exported."""
        span: Any = self.scratch.start_span(
            span_format.TURN_SPAN, attributes=attributes, start_time=at_ns
        )
        span.end(at_ns)
        if self.sampler is not None:
            trace_id = span.get_span_context().trace_id
            choice = self.sampler.should_sample(None, trace_id, span_format.TURN_SPAN)
            if choice.decision is not Decision.RECORD_AND_SAMPLE:
                return False
        return self.queue.put_turn(span)


def _forward_write(method: str) -> Callable[..., None]:
    """Return a method of `OwnSpan` that passes a tool's write on to `sdk_span`, until the end."""

    def forward(self: "OwnSpan", *args: Any, **kwargs: Any) -> None:
        if self.is_recording():
            getattr(self.sdk_span, method)(*args, **kwargs)

    return forward


class OwnSpan(CallSpan, Span):
    """Acts as the current span inside a tool: it has ids, and keeps what the tool writes on it."""

    # The call's start, and then its record.
    _record: CallRecord
    _has_ended = False
    is_sampled = True
    _trace_state: TraceState | None = None

    def __init__(
        self,
        spans: OwnSpans,
        start: CallStart,
        parent: SpanContext | None,
        ids: SpanContext | None = None,
    ) -> None:
        self._spans, self._record, self._parent = spans, start, parent
        trace_id = (
            (parent and parent.trace_id) or (ids and ids.trace_id) or _random.getrandbits(128)
        )
        self.trace_id: str = (trace_id or 1).to_bytes(16).hex()
        self.span_id: str = (
            ((ids and ids.span_id) or _random.getrandbits(64) or 1).to_bytes(8).hex()
        )
        if spans.sampler is not None:
            choice = spans.sampler.should_sample(
                trace.set_span_in_context(NonRecordingSpan(parent or trace.INVALID_SPAN_CONTEXT)),
                int(self.trace_id, 16),
                span_name(start.tool),
                trace.SpanKind.INTERNAL,
                initial_attributes(start.tool, start.agent),
            )
            self._trace_state = choice.trace_state
            self.is_sampled = choice.decision is Decision.RECORD_AND_SAMPLE

    @property
    def span(self) -> Span:  # type: ignore[override]
        return self

    def on_end(self, record: CallRecord) -> None:
        """Queue a sampled call's record, from which the export thread makes the span."""
        if self.is_sampled and not self._has_ended:
            self._record, self._has_ended = record, True
            self._spans.queue.put(self._to_readable_span)

    def _to_readable_span(self) -> ReadableSpan:
        """Make the span that the exporter takes. This runs on the export thread."""
        record, writer = self._record, self._spans.writer
        start_time, end_time = span_times(record)
        content: dict[str, Any]
        if "sdk_span" in vars(self) or self._spans.has_limits:
            writer.write(sdk_span := self.sdk_span, record)
            parts = ("name", "attributes", "events", "links", "status")
            content = {part: getattr(sdk_span, part) for part in parts}
        else:
            content = {
                "name": span_name(record.tool),
                "attributes": initial_attributes(record.tool, record.agent)
                | writer.attributes(record),
                "events": [Event(*event) for event in writer.events(record)],
                "status": writer.status(record),
            }
        return ReadableSpan(
            context=self.get_span_context(),
            parent=self.parent,
            resource=writer.resource,
            start_time=start_time,
            end_time=end_time,
            instrumentation_scope=_SCOPE,
            **content,
        )

    @cached_property
    def sdk_span(self) -> Span:
        """An SDK span that holds what the tool has written. It is never ended or exported."""
        attributes = initial_attributes(self._record.tool, self._record.agent)
        return self._spans.scratch.start_span(span_name(self._record.tool), attributes=attributes)

    def get_span_context(self) -> SpanContext:
        parent = self._parent or trace.INVALID_SPAN_CONTEXT
        flags = parent.trace_flags & _RANDOM_TRACE_ID if parent.is_valid else _RANDOM_TRACE_ID
        flags = TraceFlags(flags | self.is_sampled)
        state = parent.trace_state if self._trace_state is None else self._trace_state
        return SpanContext(int(self.trace_id, 16), int(self.span_id, 16), False, flags, state)

    @property
    def context(self) -> SpanContext:
        return self.get_span_context()

    @property
    def parent(self) -> SpanContext | None:
        return self._parent if self._parent and self._parent.is_valid else None

    @property
    def start_time(self) -> int:
        return span_times(self._record)[0]

    def __getattr__(self, name: str) -> Any:
        """Forward what else a tool may read, such as `name` and `attributes`, to the SDK span."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.sdk_span, name)

    def is_recording(self) -> bool:
        return self.is_sampled and not self._has_ended

    def end(self, end_time: int | None = None) -> None:
        """Do nothing, since the span ends with its call."""

    set_attribute = _forward_write("set_attribute")
    set_attributes = _forward_write("set_attributes")
    add_event = _forward_write("add_event")
    add_link = _forward_write("add_link")
    record_exception = _forward_write("record_exception")
    set_status = _forward_write("set_status")
    update_name = _forward_write("update_name")
