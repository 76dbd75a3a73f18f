"""The sink for spans. It finds out whether anyone wants them, and loads nothing until then."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tooltrace._config import Settings
from tooltrace._guard import ignoring, reraise_interrupt, warn_once
from tooltrace._model.record import FIELDS, CallRecord
from tooltrace._model.span_format import fields_in_resource
from tooltrace._sinks.forking import building
from tooltrace._sinks.sink import LiveCall, Sink

if TYPE_CHECKING:
    from tooltrace._sinks.spans.export_queue import ExportQueue
    from tooltrace._sinks.spans.own import DeferredSpans
    from tooltrace._sinks.spans.writer import Spans

# All that may hold spans, those of earlier settings included: a call outlasts `configure()`.
_queues: weakref.WeakSet[ExportQueue] = weakref.WeakSet()
# By identity, since a provider may be unhashable, as Logfire's is.
_host_providers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# The `service.name` of providers that a library installs to report to its own makers.
_VENDOR_SERVICES = ("crewAI-telemetry",)


class Providers(Sink):
    """Spans are the host's provider's, also when it sets one after our first call.

    An endpoint that was given to tooltrace then gets a copy of each.
    """

    name = "spans"

    def __init__(self, settings: Settings, count_dropped: Callable[[int], None]) -> None:
        self._settings = settings
        self._chosen = {"release": settings.release, "environment": settings.environment}
        self._chosen["host"] = settings.hostname
        # The fields that no setting gives, and the host's resource does.
        self._from_resource: dict[str, str] = {}
        self._host_provider: Any = None
        self._spans: Spans | None = None
        self._copies: DeferredSpans | None = None
        self._queue: ExportQueue | None = None
        self._count_dropped = count_dropped
        if os.environ.get("OTEL_PYTHON_TRACER_PROVIDER"):
            with ignoring(Exception):  # The API installs the provider named there when asked.
                import_module("opentelemetry.trace").get_tracer_provider()
        if host_provider(settings) is None and wants_export(settings):
            self._spans = self._open_private(is_beside_host=False)

    def start(self, call: LiveCall, news: None) -> None:
        offered, call.span = call.span, None
        if self._host_provider is None and (provider := host_provider(self._settings)):
            self._use_host(provider)
        if (spans := self._spans) is None:
            return
        call.builder.note(self._from_resource)
        fields = call.builder.fields
        known = fields["tool"], fields.get("agent"), fields["started_at"]
        span = offered if offered is not None and spans.may_borrow(offered) else spans.start(*known)
        borrowed = span is offered
        copy = self._copies and self._copies.start_copy(span, *known, borrowed=borrowed)
        ids = (copy or span).get_span_context()
        if ids.is_valid:
            fields["trace_id"] = ids.trace_id.to_bytes(16).hex()
            fields["span_id"] = ids.span_id.to_bytes(8).hex()
            call.is_sampled = ids.trace_flags.sampled
        call.span, call.spans, call.kept[self] = span, spans, (borrowed, copy)

    def end(self, call: LiveCall, record: CallRecord) -> None:
        if call.spans is None or call.span is None:
            return
        borrowed, copy = call.kept[self]
        if copy is not None and self._copies is not None:
            self._copies.finish(copy, record, borrowed=False)
        call.spans.finish(call.span, record, borrowed=borrowed)

    def make_way(self) -> None:
        """Other settings are in force from now on."""
        if self._queue is not None:
            self._queue.is_replaced = True

    def _use_host(self, provider: Any) -> None:
        from tooltrace._sinks.spans.writer import Spans

        with building:
            if self._host_provider is not None:
                return
            spans = Spans(provider)
            found = fields_in_resource(spans.resource_attributes)
            self._from_resource = {n: found[n] for n in found if not self._chosen.get(n)}
            self.make_way()
            if self._needs_copies(provider):
                self._copies = self._open_private(is_beside_host=True)
            if hasattr(provider, "force_flush"):
                _host_providers[id(provider)] = provider
            self._spans, self._host_provider = spans, provider

    def _needs_copies(self, provider: Any) -> bool:
        if not (self._settings.otlp_endpoint and wants_export(self._settings)):
            return False
        from opentelemetry.trace import NoOpTracerProvider

        from tooltrace._sinks.spans.exporters import Collector

        is_off = isinstance(provider, NoOpTracerProvider)
        return not (is_off or Collector(self._settings.otlp_endpoint).is_fed_by(provider))

    def _open_private(self, *, is_beside_host: bool) -> DeferredSpans | None:
        from tooltrace._sinks.spans.export_queue import ExportQueue
        from tooltrace._sinks.spans.exporters import Collector
        from tooltrace._sinks.spans.own import DeferredSpans

        identity = {"service.name": self._settings.service} | {
            FIELDS[name].resource_keys[0]: value
            for name, value in self._chosen.items()
            if value and (name, value.lower()) != ("host", "off")
        }
        try:
            collector = Collector(self._settings.otlp_endpoint, is_beside_host)
            self._queue = ExportQueue(collector, self._count_dropped)
            _queues.add(self._queue)
            return DeferredSpans(identity, self._queue)
        except Exception as error:
            reraise_interrupt(error)
            warn_once("exporter", f"an OTEL_* setting is unusable: {type(error).__name__}")
            return None


def flush(timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    holders = list(_host_providers.values())
    answers: list[bool] = []
    # The SDK's flush ignores its timeout, so each gets a thread that can be left behind.
    threads = [
        threading.Thread(
            target=lambda holder=holder: answers.append(holder.force_flush(int(timeout * 1000))),
            name="tooltrace-flush",
            daemon=True,
        )
        for holder in holders
    ]
    for thread in threads:
        thread.start()
    sent = [q.force_flush(max(0, deadline - time.monotonic()) * 1000) for q in list(_queues)]
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return all(sent) and answers == [True] * len(holders)


def close() -> None:
    """Send what our own exporters hold, within one deadline for all of them."""
    began = time.monotonic()
    for queue in list(_queues):
        queue.shutdown(already_waited=time.monotonic() - began)
    _queues.clear()
    _host_providers.clear()


def host_provider(settings: Settings) -> Any:
    """Return the tracer provider that the user chose, if there is one."""
    provider = settings.tracer_provider or _global_provider()
    if provider is None:
        return None
    attributes = getattr(getattr(provider, "resource", None), "attributes", {})
    if (service := attributes.get("service.name")) not in _VENDOR_SERVICES:
        return provider
    if settings.tracer_provider is not None:
        warn_once("vendor", f"tracer_provider is unused: it is a library's own, {service}")
    return None


def wants_export(settings: Settings) -> bool:
    """Say whether an endpoint is named, to tooltrace or in the standard variables."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        if settings.otlp_endpoint:
            warn_once("endpoint", "otlp_endpoint gets no spans, since OTEL_SDK_DISABLED is true")
        return False
    if settings.otlp_endpoint:
        return True
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    variables = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    return "otlp" in exporters and any(map(os.environ.get, variables))


def _global_provider() -> Any:
    # While that module is unloaded or half loaded, the host has set no provider.
    trace = sys.modules.get("opentelemetry.trace")
    # Asking the API reads the environment, at ten times the cost of this first look.
    if trace is None or getattr(trace, "_TRACER_PROVIDER", True) is None:
        return None
    provider = getattr(trace, "get_tracer_provider", lambda: None)()
    # Not by name: Logfire's real provider is a `ProxyTracerProvider` too.
    return None if type(provider).__module__ == trace.__name__ else provider
