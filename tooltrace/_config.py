"""Settings, from `configure()` first, then the environment, then defaults."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from tooltrace._errors import InputError

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

# A string names an argument or key to mask; a pattern masks the text that it matches.
RedactRule = str | re.Pattern[str]
# A folder, a ClickHouse URL, or None when storing is off.
StoreLocation = Path | str | None

_SWITCHES = {"1": True, "true": True, "yes": True, "on": True}
_SWITCHES |= {"0": False, "false": False, "no": False, "off": False}


class Settings(NamedTuple):
    service: str
    store: StoreLocation
    release: str | None = None
    metrics_port: int | None = None
    metrics_host: str = "127.0.0.1"
    metrics_registry: CollectorRegistry | None = None
    tracer_provider: TracerProvider | None = None
    otlp_endpoint: str | None = None
    capture_content: bool = True
    redact: tuple[RedactRule, ...] = ()


# What `configure()` was given. Readers share it, so `read()` opens the store being written.
configured: dict[str, Any] = {}


def check(options: Mapping[str, object]) -> dict[str, Any]:
    """Return the arguments of `configure()` parsed, or refuse the first bad one."""
    return {name: _parse(name, value, shown_as=name) for name, value in options.items()}


def load(on_error: Callable[[InputError], None] | None = None) -> Settings:
    """Return the settings in force. A bad variable raises, or is reported and left unused."""
    values = dict(configured)
    for name in _FROM_ENVIRONMENT:
        variable = f"TOOLTRACE_{name.upper()}"
        text = os.environ.get(variable, "").strip()
        if name in values or not text:
            continue
        try:
            values[name] = _parse(name, text, shown_as=variable)
        except InputError as error:
            if on_error is None:
                raise
            on_error(error)
            if name in _SAFE_VALUES:
                values[name] = _SAFE_VALUES[name]
    if "service" not in values:
        values["service"] = _default_service()
    if "store" not in values:
        values["store"] = _default_store()
    values.setdefault("release", _resource_attribute("service.version"))
    return Settings(**values)


def store_location(given: str | os.PathLike[str] | None = None) -> StoreLocation:
    """Return the store that a reader should open: `given`, or else the one being written."""
    if given is not None:
        location: StoreLocation = _parse("store", given, shown_as="store")
        return location
    return load().store


def parse_redact(value: object) -> tuple[RedactRule, ...]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",") if name.strip()]
    rules = tuple(value) if isinstance(value, Iterable) else (value,)
    for rule in rules:
        text = rule.pattern if isinstance(rule, re.Pattern) else rule
        if not isinstance(text, str) or not text:
            raise ValueError("names and compiled text patterns")
    return rules


def _parse(name: str, value: object, *, shown_as: str) -> Any:
    try:
        return _PARSERS[name](value)
    except ValueError as expected:
        # An address may hold a password, so it is never echoed.
        given = "" if "://" in str(value) or "@" in str(value) else f", not {value!r}"
        raise InputError(f"{shown_as} must be {expected}{given}") from None


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("non-empty, printable text")
    return value


def _switch(value: object) -> bool:
    if str(value).lower() not in _SWITCHES:
        raise ValueError("true or false")
    return _SWITCHES[str(value).lower()]


def _port(value: object) -> int:
    if not str(value).isdecimal() or not 0 < int(str(value)) < 65536:
        raise ValueError("a port from 1 to 65535")
    return int(str(value))


def _store(value: object) -> StoreLocation:
    expected = ValueError("a folder, a clickhouse:// URL or 'off'")
    if not isinstance(value, str | os.PathLike) or value == "":
        raise expected
    if isinstance(value, str):
        if value.lower() == "off":
            return None
        if value.startswith(("clickhouse://", "clickhouses://")):
            return value
        if "://" in value:
            raise expected
    # Absolute, so that a later chdir does not move the store.
    return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - never raises


def _endpoint(value: object) -> str:
    try:
        address = urlsplit(_text(value))
        usable = address.scheme in {"http", "https", "grpc", "grpcs"} and address.port != 0
    except ValueError:
        usable = False
    if not usable or not address.hostname:
        raise ValueError("an http://, https://, grpc:// or grpcs:// URL")
    return str(value)


def _object_with(method: str, expected: str) -> Callable[[object], object]:
    def parse(value: object) -> object:
        if not hasattr(value, method):
            raise ValueError(expected)
        return value

    return parse


_FROM_ENVIRONMENT: dict[str, Callable[[object], object]] = {
    "service": _text,
    "release": _text,
    "store": _store,
    "metrics_port": _port,
    "metrics_host": _text,
    "otlp_endpoint": _endpoint,
    "capture_content": _switch,
    "redact": parse_redact,
}
_PARSERS = _FROM_ENVIRONMENT | {
    "metrics_registry": _object_with("register", "a prometheus_client.CollectorRegistry"),
    "tracer_provider": _object_with("get_tracer", "an OpenTelemetry TracerProvider"),
}
# A mistyped privacy setting must not fall back to recording more.
_SAFE_VALUES = {"capture_content": False, "store": None}


def _default_store() -> Path:
    import platformdirs

    return platformdirs.user_data_path("agent-tooltrace", appauthor=False)


def _default_service() -> str:
    named = os.environ.get("OTEL_SERVICE_NAME") or _resource_attribute("service.name")
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or "python")
    name = named or (script.absolute().parent.name if script.stem == "__main__" else script.stem)
    return name.encode(errors="replace").decode()


def _resource_attribute(name: str) -> str | None:
    for pair in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(","):
        key, _, value = pair.partition("=")
        if key.strip() == name:
            return unquote(value.strip().encode(errors="replace")) or None
    return None
