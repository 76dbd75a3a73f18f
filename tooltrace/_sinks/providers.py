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
from tooltrace._sinks.sink import LiveCall, Sink

if TYPE_CHECKING:
    from tooltrace._sinks.otlp import ExportQueue
    from tooltrace._sinks.spans import Spans

# All that may hold spans, those of earlier settings included: a call outlasts `configure()`.
_queues: weakref.WeakSet[ExportQueue] = weakref.WeakSet()
_host_providers: weakref.WeakSet[Any] = weakref.WeakSet()


class Providers(Sink):
    """The host's provider wins, also when it sets one after our first call."""

    name = "spans"

    def __init__(self, settings: Settings, count_dropped: Callable[[int], None]) -> None:
        self._settings = settings
        self._chosen = {"release": settings.release, "environment": settings.environment}
        self._chosen["host"] = settings.hostname
        # The fields that no setting gives, and the host's resource does.
        self._from_resource: dict[str, str] = {}
        self._host_provider: Any = None
        self._spans: Spans | None = None
        self._queue: ExportQueue | None = None
        if os.environ.get("OTEL_PYTHON_TRACER_PROVIDER"):
            with ignoring(Exception):  # The API installs the provider named there when asked.
                import_module("opentelemetry.trace").get_tracer_provider()
        if settings.tracer_provider is None and not _global_provider() and _wants_export(settings):
            self._use_private(count_dropped)

    def start(self, call: LiveCall, news: None) -> None:
        offered, call.span = call.span, None
        if self._host_provider is None and (
            provider := self._settings.tracer_provider or _global_provider()
        ):
            self._use_host(provider)
        if (spans := self._spans) is None:
            return
        call.builder.note(self._from_resource)
        fields = call.builder.fields
        if offered is not None and spans.may_borrow(offered):
            span = offered
        else:
            span = spans.start(fields["tool"], fields.get("agent"), fields["started_at"])
        ids = span.get_span_context()
        if ids.is_valid:
            fields["trace_id"] = ids.trace_id.to_bytes(16).hex()
            fields["span_id"] = ids.span_id.to_bytes(8).hex()
            call.is_sampled = ids.trace_flags.sampled
        call.span, call.spans, call.kept[self] = span, spans, span is offered

    def end(self, call: LiveCall, record: CallRecord) -> None:
        if call.spans is not None and call.span is not None:
            call.spans.finish(call.span, record, borrowed=call.kept[self])

    def make_way(self) -> None:
        """Other settings are in force from now on."""
        if self._queue is not None:
            self._queue.is_replaced = True

    def _use_host(self, provider: Any) -> None:
        from tooltrace._sinks.spans import Spans

        self._spans = Spans(provider)
        found = fields_in_resource(self._spans.resource_attributes)
        self._from_resource = {name: found[name] for name in found if not self._chosen.get(name)}
        self._host_provider = provider
        if hasattr(provider, "force_flush"):
            _host_providers.add(provider)
        if self._settings.otlp_endpoint:
            warn_once("endpoint", "otlp_endpoint is unused: spans go to the program's own provider")

    def _use_private(self, count_dropped: Callable[[int], None]) -> None:
        from tooltrace._sinks.otlp import ExportQueue, private_provider
        from tooltrace._sinks.spans import Spans

        identity = {"service.name": self._settings.service} | {
            FIELDS[name].resource_keys[0]: value
            for name, value in self._chosen.items()
            if value and (name, value.lower()) != ("host", "off")
        }
        try:
            self._queue = ExportQueue(self._settings.otlp_endpoint, count_dropped)
            self._spans = Spans(private_provider(identity, self._queue))
            _queues.add(self._queue)
        except Exception as error:
            reraise_interrupt(error)
            warn_once("exporter", f"an OTEL_* setting is unusable: {type(error).__name__}")


def flush(timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    holders = list(_host_providers)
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


def _global_provider() -> Any:
    # While that module is unloaded or half loaded, the host has set no provider.
    trace = sys.modules.get("opentelemetry.trace")
    # Asking the API reads the environment, at ten times the cost of this first look.
    if trace is None or getattr(trace, "_TRACER_PROVIDER", True) is None:
        return None
    provider = getattr(trace, "get_tracer_provider", lambda: None)()
    is_stand_in = type(provider).__name__ in {"ProxyTracerProvider", "NoOpTracerProvider"}
    return None if is_stand_in else provider


def _wants_export(settings: Settings) -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if settings.otlp_endpoint:
        return True
    variables = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    return os.environ.get("OTEL_TRACES_EXPORTER") != "none" and any(map(os.environ.get, variables))
