"""`configure` and `flush`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypedDict, Unpack

from tooltrace import _config
from tooltrace._capture import runtime
from tooltrace._guard import report_internal

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry


class _Settings(TypedDict, total=False):
    service: str | None
    release: str | None
    store: str | os.PathLike[str] | None
    metrics_port: int | None
    metrics_host: str | None
    metrics_registry: CollectorRegistry | None
    tracer_provider: TracerProvider | None
    otlp_endpoint: str | None
    capture_content: bool | None
    redact: Iterable[_config.RedactRule] | None


def configure(**settings: Unpack[_Settings]) -> None:
    """Change settings. It is optional, and safe to call again.

    A setting that is left out stays as it was. None hands it back to its `TOOLTRACE_*` variable
    or its default. A bad value raises ValueError and changes nothing.

    Settings:
        service, release: name this program and its version in every output.
        store: the folder that calls are kept in, or "off".
        metrics_port, metrics_host: serve `/metrics` there, on 127.0.0.1 unless told otherwise.
        metrics_registry: in place of prometheus-client's default registry.
        tracer_provider: in place of the global one.
        otlp_endpoint: where to export spans when the program has no tracer provider.
        capture_content: false keeps arguments, results and messages out of every output.
        redact: argument names and compiled patterns to mask, besides the built-in ones.
    """
    names = _config.Settings._fields
    if unknown := settings.keys() - names:
        raise TypeError(f"no setting {min(unknown)!r}; there are {', '.join(names)}")
    checked = _config.check({name: value for name, value in settings.items() if value is not None})
    for name in settings.keys() - checked.keys():
        _config.configured.pop(name, None)
    _config.configured.update(checked)
    try:
        runtime.rebuild()
    except Exception as fault:
        report_internal(fault)


def flush(timeout: float = 5.0) -> bool:
    """Push pending spans, for at most `timeout` seconds, and say whether they all got through.

    The store and the metrics need no flush.
    """
    try:
        return runtime.flush(timeout)
    except Exception as fault:
        report_internal(fault)
        return False
