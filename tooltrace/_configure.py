"""Provides `configure` and `flush`."""

from collections.abc import Callable
from typing import Any, ParamSpec

from tooltrace import _config, _instrument
from tooltrace._capture import runtime
from tooltrace._config.settings import DECLARED_SETTINGS
from tooltrace._guard import guarded
from tooltrace.integrations._frameworks import require_known_integrations

_Arguments = ParamSpec("_Arguments")


def _typed_as(
    declaration: Callable[_Arguments, object],
) -> Callable[[Callable[..., None]], Callable[_Arguments, None]]:
    """Return a decorator that gives a function `declaration`'s parameters, for type checkers."""
    return lambda function: function


@_typed_as(_config.Settings)
def configure(**settings: Any) -> None:
    """Change settings. It is optional, and safe to call again.

    A setting that is left out stays as it was. None hands it back to its `TOOLTRACE_*` variable
    or its default. A bad value raises ValueError and changes nothing.

    Settings:
        service, release: name this program and its version in every output.
        environment, hostname: say where it runs. A hostname of "off" records none.
        store: the folder that calls are kept in, the URL of a `tooltrace serve`, or "off".
        metrics_port, metrics_host: serve `/metrics` there, on 127.0.0.1 unless told otherwise.
        metrics_registry: in place of prometheus-client's default registry.
        tracer_provider: in place of the global one.
        otlp_endpoint: where to export spans, beside any tracer provider of the program's.
        capture_content: false keeps arguments, results and messages out of every output.
        redact: argument names and compiled patterns to mask, besides the built-in ones.
        skip_integrations: the frameworks that `instrument()` leaves alone.
    """
    if unknown := settings.keys() - DECLARED_SETTINGS.keys():
        raise TypeError(f"no setting {min(unknown)!r}; there are {', '.join(DECLARED_SETTINGS)}")
    checked = _config.check({name: value for name, value in settings.items() if value is not None})
    require_known_integrations(checked.get("skip_integrations", ()))
    for name in settings.keys() - checked.keys():
        _config.configured.pop(name, None)
    _config.configured.update(checked)
    guarded(runtime.rebuild)()
    _instrument.apply_settings()


def flush(timeout: float = 5.0) -> bool:
    """Send what waits for a server, for at most `timeout` seconds, and say if it all got through.

    That is spans, and calls if the store is a URL. A folder and the metrics need no flush.
    """
    return bool(guarded(runtime.flush)(timeout))
