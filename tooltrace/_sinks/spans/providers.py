"""Finds out who wants the spans: the host's tracer provider, an endpoint, both or nobody."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec import convert

from tooltrace._config import Settings
from tooltrace._guard import ignoring, reraise_interrupt, warn_once
from tooltrace._model.record import FIELDS, CallStart
from tooltrace._model.span_format import fields_in_resource
from tooltrace._rules.records import NO_CONTEXT, CallContext
from tooltrace._sinks.forking import setup_lock

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from tooltrace._sinks.spans.export_queue import ExportQueue
    from tooltrace._sinks.spans.host import HostSpans
    from tooltrace._sinks.spans.own import OwnSpans
    from tooltrace._sinks.spans.turns import TurnSpans
    from tooltrace._sinks.spans.writer import CallSpan

# Every queue that may hold spans, also of earlier settings, since a call can outlast `configure()`.
_queues: weakref.WeakSet[ExportQueue] = weakref.WeakSet()
# These are keyed by `id`, since a provider may be unhashable, as Logfire's is.
_host_providers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# The `service.name` of providers that a library installs to report to its own makers, as CrewAI
# does up to 1.15.10. Other frameworks install a provider only when the user sets up tracing.
_VENDOR_SERVICES = ("crewAI-telemetry",)


class SpanRouter:
    """Opens each call's span with the host's provider, also if that is set after the first call.

    An endpoint that was given to tooltrace then gets a copy of each span. Without a provider,
    tooltrace exports the spans itself, if an endpoint is named.
    """

    def __init__(self, settings: Settings, count_dropped: Callable[[int], None]) -> None:
        self._settings = settings
        self._configured_fields = {"release": settings.release, "environment": settings.environment}
        self._configured_fields["host"] = settings.hostname
        # The fields that no setting gives, and the host's resource does.
        self.resource_context = NO_CONTEXT
        self._has_host = False
        self._spans: HostSpans | OwnSpans | None = None
        # tooltrace's own exporter, if it gets a copy of each of the host's spans.
        self._copies: OwnSpans | None = None
        self._turns: tuple[object, Sequence[TurnSpans]] = None, ()
        self._queue: ExportQueue | None = None
        self._count_dropped = count_dropped
        if os.environ.get("OTEL_PYTHON_TRACER_PROVIDER"):
            with ignoring(Exception):  # The API installs the provider named there when asked.
                import_module("opentelemetry.trace").get_tracer_provider()
        if host_provider(settings) is None and wants_export(settings):
            self._spans = self._open_own(is_beside_host=False)

    def open(self, start: CallStart, framework_span: Span | None) -> CallSpan | None:
        """Open the call's span, or return None if nobody wants spans."""
        if not self._has_host and (provider := host_provider(self._settings)):
            self._use_host(provider)
        return None if self._spans is None else self._spans.open(start, framework_span)

    def turn_writers(self) -> Sequence[TurnSpans]:
        """Return a writer of turns for each provider or exporter that gets spans."""
        if not self._has_host and (provider := host_provider(self._settings)):
            self._use_host(provider)
        if self._spans is not None and self._turns[0] is not self._spans:
            from tooltrace._sinks.spans.turns import TurnSpans

            writers = filter(None, (self._spans, self._copies))
            self._turns = self._spans, [TurnSpans(own.write_turn, own.writer) for own in writers]
        return self._turns[1]

    def retire_exporter(self) -> None:
        """Let the export thread stop once the running calls have ended, since no more will come."""
        if self._queue is not None:
            self._queue.is_replaced = True

    def _use_host(self, provider: Any) -> None:
        """Switch to the host's provider, and keep exporting copies if an endpoint needs them."""
        from tooltrace._sinks.spans.host import HostSpans

        with setup_lock:
            if self._has_host:
                return
            spans = HostSpans(provider)
            found = fields_in_resource(spans.writer.resource_attributes)
            if unset := {
                name: found[name] for name in found if not self._configured_fields.get(name)
            }:
                self.resource_context = convert(unset, CallContext)
            self.retire_exporter()
            if self._needs_copies(provider) and (own := self._open_own(is_beside_host=True)):
                spans.open_copy, self._copies = own.open_copy, own
            if hasattr(provider, "force_flush"):
                _host_providers[id(provider)] = provider
            self._spans, self._has_host = spans, True

    def _needs_copies(self, provider: Any) -> bool:
        """Say whether tooltrace has an endpoint that the host's provider does not export to."""
        if not (self._settings.otlp_endpoint and wants_export(self._settings)):
            return False
        from opentelemetry.trace import NoOpTracerProvider

        from tooltrace._sinks.spans.exporters import Collector

        is_off = isinstance(provider, NoOpTracerProvider)
        return not (is_off or Collector(self._settings.otlp_endpoint).is_target_of(provider))

    def _open_own(self, *, is_beside_host: bool) -> OwnSpans | None:
        """Create tooltrace's own exporter. If a setting is unusable, warn and return None."""
        from tooltrace._sinks.spans.export_queue import ExportQueue
        from tooltrace._sinks.spans.exporters import Collector
        from tooltrace._sinks.spans.own import OwnSpans

        identity = {"service.name": self._settings.service} | {
            FIELDS[name].resource_keys[0]: value
            for name, value in self._configured_fields.items()
            if value and (name, value.lower()) != ("host", "off")
        }
        try:
            collector = Collector(self._settings.otlp_endpoint, is_beside_host)
            self._queue = ExportQueue(collector, self._count_dropped)
            _queues.add(self._queue)
            return OwnSpans(identity, self._queue)
        except Exception as error:
            reraise_interrupt(error)
            warn_once("exporter", f"an OTEL_* setting is unusable: {type(error).__name__}")
            return None


def flush(timeout: float) -> bool:
    """Push the spans of every exporter and provider. Say whether all got through in time."""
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
    _wake_queues()
    sent = [q.force_flush(max(0, deadline - time.monotonic()) * 1000) for q in list(_queues)]
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return all(sent) and answers == [True] * len(holders)


def close() -> None:
    """Send what tooltrace's own exporters hold, within one deadline for all of them."""
    began = time.monotonic()
    _wake_queues()
    for queue in list(_queues):
        queue.shutdown(already_waited=time.monotonic() - began)
    _queues.clear()
    _host_providers.clear()


def _wake_queues() -> None:
    """Start every queue sending, since one whose collector is down may use up the whole wait."""
    for queue in list(_queues):
        queue.wake()


def host_provider(settings: Settings) -> Any:
    """Return the tracer provider that the user chose, if there is one."""
    provider: Any = settings.tracer_provider
    if provider is None:
        # While this module is unloaded or half loaded, the host has set no provider. Asking the
        # API would read the environment, which costs a tenth of a call.
        trace = sys.modules.get("opentelemetry.trace")
        if trace is None or getattr(trace, "_TRACER_PROVIDER", True) is None:
            return None
        provider = getattr(trace, "get_tracer_provider", lambda: None)()
        # The API's stand-in is known by its module, since Logfire's real provider has its name.
        if provider is None or type(provider).__module__ == trace.__name__:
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
