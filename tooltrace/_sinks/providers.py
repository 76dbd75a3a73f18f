"""Finds out whether anyone wants OpenTelemetry output, and loads nothing until someone does."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tooltrace._config import Settings
from tooltrace._guard import warn_once
from tooltrace._record import TIMED, CallRecord
from tooltrace._span_format import KEYS, SCOPE

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram

    from tooltrace._sinks.otlp import ExportQueue
    from tooltrace._sinks.spans import Spans

_STANDARD_BUCKETS = [0.01 * 2**step for step in range(14)]
_MAX_ATTRIBUTE_SETS = 2000


class Providers:
    """The host's providers win, also when it sets them after our first call."""

    def __init__(self, settings: Settings, count_dropped: Callable[[int], None]) -> None:
        self._settings = settings
        self._host_provider: Any = None
        self._spans: Spans | None = None
        self._queue: ExportQueue | None = None
        self._duration: Histogram | None = None
        self._attribute_sets: set[tuple[str | None, ...]] = set()
        if os.environ.get("OTEL_PYTHON_TRACER_PROVIDER"):
            with suppress(Exception):  # The API installs the provider named there when asked.
                import_module("opentelemetry.trace").get_tracer_provider()
        if settings.tracer_provider is not None:
            self._use_host(settings.tracer_provider)
        elif self.spans() is None and _wants_export(settings):
            self._use_private(count_dropped)

    def spans(self) -> Spans | None:
        if self._host_provider is None:
            # While that module is unloaded or half loaded, the host has set no provider.
            trace = sys.modules.get("opentelemetry.trace")
            # Asking the API reads the environment, at ten times the cost of this first look.
            if trace is None or getattr(trace, "_TRACER_PROVIDER", True) is None:
                return self._spans
            if (find := getattr(trace, "get_tracer_provider", None)) is not None:
                provider = find()
                if type(provider).__name__ not in {"ProxyTracerProvider", "NoOpTracerProvider"}:
                    self._use_host(provider)
        return self._spans

    def record_duration(self, record: CallRecord) -> None:
        """Record the conventions' own histogram, if the host has a meter provider."""
        duration = self._duration or self._find_duration()
        if duration is None or record.duration_seconds is None or record.outcome not in TIMED:
            return
        values = (record.tool, record.error_type, record.agent)
        if values not in self._attribute_sets:
            if len(self._attribute_sets) < _MAX_ATTRIBUTE_SETS:
                self._attribute_sets.add(values)
            else:
                values = ("_other", record.error_type and "_OTHER", None)
        keys = (KEYS["tool"], KEYS["error_type"], KEYS["agent"])
        attributes = {key: value for key, value in zip(keys, values, strict=True) if value}
        duration.record(record.duration_seconds, attributes)

    def flush(self, timeout: float) -> bool:
        if self._queue is not None and self._host_provider is None:
            return self._queue.force_flush(timeout * 1000)
        if not hasattr(self._host_provider, "force_flush"):
            return True
        # The SDK's flush ignores its timeout, so it gets a thread that can be left behind.
        answers: list[bool] = []
        flushing = threading.Thread(
            target=lambda: answers.append(self._host_provider.force_flush(int(timeout * 1000))),
            name="tooltrace-flush",
            daemon=True,
        )
        flushing.start()
        flushing.join(timeout)
        return answers == [True]

    def close(self) -> None:
        if self._queue is not None:
            self._queue.shutdown()

    def _use_host(self, provider: Any) -> None:
        from tooltrace._sinks.spans import Spans

        self._spans = Spans(provider)
        self._host_provider = provider
        if self._settings.otlp_endpoint:
            warn_once("endpoint", "otlp_endpoint is unused: spans go to the program's own provider")

    def _use_private(self, count_dropped: Callable[[int], None]) -> None:
        from tooltrace._sinks.otlp import ExportQueue, private_provider
        from tooltrace._sinks.spans import Spans

        settings = self._settings
        try:
            self._queue = ExportQueue(settings.otlp_endpoint, count_dropped)
            self._spans = Spans(private_provider(settings.service, settings.release, self._queue))
        except Exception as error:
            warn_once("exporter", f"an OTEL_* setting is unusable: {type(error).__name__}")

    def _find_duration(self) -> Histogram | None:
        # Providers come from the SDK, so a host that has not loaded it has none.
        if "opentelemetry.sdk.metrics" not in sys.modules:
            return None
        from opentelemetry import metrics

        # Until the host sets a provider this is a stand-in that records nothing.
        self._duration = metrics.get_meter(SCOPE).create_histogram(
            "gen_ai.execute_tool.duration",
            unit="s",
            description="Duration of tool executions.",
            explicit_bucket_boundaries_advisory=_STANDARD_BUCKETS,
        )
        return self._duration


def _wants_export(settings: Settings) -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if settings.otlp_endpoint:
        return True
    variables = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    return os.environ.get("OTEL_TRACES_EXPORTER") != "none" and any(map(os.environ.get, variables))
