"""Reports the settings, the file and the outputs that a program started here would have."""

import os
from collections.abc import Iterator
from difflib import get_close_matches
from urllib.parse import urlsplit

from tooltrace._analysis.wording import plural
from tooltrace._cli._checkup.line import Line
from tooltrace._config import ConfigFile, ResolvedSettings, Server, StoreLocation
from tooltrace._config.file_finding import FILE_NAME, FILE_VARIABLE
from tooltrace._config.settings import DECLARED_SETTINGS, sources_of
from tooltrace._errors import InputError
from tooltrace._rules.masking import Redactor
from tooltrace._sinks.spans.providers import wants_export
from tooltrace._store import open_store
from tooltrace.integrations._frameworks import require_known_integrations

_SETTINGS = [name for name, setting in DECLARED_SETTINGS.items() if setting.has_variable]
_OTHER_VARIABLES = (
    *("CONFIG", "RETENTION", "NOTIFY", "OTLP_HEADERS"),
    *("HASH_KEY", "SERVE_TOKEN", "READ_TOKEN", "BOARD_PASSWORD", "HEARTBEAT", "SPOOL"),
)
_PREFIX = "TOOLTRACE_"
_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_WHEN_UNSET = {"service": "the script's name", "hostname": "the machine's name"}


def settings_lines(settings: ResolvedSettings, errors: list[InputError]) -> Iterator[Line]:
    """Yield each setting's value and source, and then the mistakes in the variables."""
    for name in _SETTINGS:
        sources = sources_of(name, settings.file)
        value = (
            _WHEN_UNSET[name]
            if name in _WHEN_UNSET and not sources
            else _display_value(name, settings)
        )
        yield Line(f"{name:<18} {value}  ({_describe_sources(name, sources, settings)})")
    yield Line("A program's own configure() outranks these, and cannot be seen from here.")
    for error in errors:
        if str(error).startswith(_PREFIX):
            # What was given may be a secret in the wrong place.
            yield Line(str(error).partition(", not ")[0], "mistake")
    try:
        require_known_integrations(settings.skip_integrations)
    except InputError as error:
        yield Line(str(error), "mistake")
    yield from _variable_lines()


def file_lines(file: ConfigFile) -> Iterator[Line]:
    """Yield which `tooltrace.toml` is in force, and its mistakes."""
    is_named = bool(os.environ.get(FILE_VARIABLE, "").strip())
    if file.path is not None:
        yield Line(f"{file.path}  ({FILE_VARIABLE if is_named else 'the nearest'})")
    elif is_named:
        yield Line(f"None, since {FILE_VARIABLE} is off.")
    else:
        yield Line(f"There is no {FILE_NAME} in the working folder or above it.")
    yield from (Line(mistake, "mistake") for mistake in file.mistakes)
    if file.mistakes:
        yield Line("Until that is put right, programs record no content and commands refuse.")


def output_lines(settings: ResolvedSettings) -> Iterator[Line]:
    """Yield where spans and metrics go."""
    variable = next(filter(os.environ.get, _ENDPOINT_VARIABLES), None)
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        yield Line("No spans are exported, since OTEL_SDK_DISABLED is true.", "warning")
    elif settings.otlp_endpoint:
        address = _address(settings.otlp_endpoint)
        yield Line(f"Spans go to {address}, and to the program's tracer provider if it has one.")
    elif variable and wants_export(settings):
        address = f"{_address(os.environ[variable])} ({variable})"
        yield Line(f"Spans go to the program's tracer provider or, if it has none, to {address}.")
    else:
        why = "OTEL_TRACES_EXPORTER leaves out otlp" if variable else "no endpoint is set"
        yield Line(f"Spans go only to the program's tracer provider, if it has one: {why}.")
    if settings.metrics_port is None:
        yield Line("Metrics go to the program's Prometheus registry, and no port serves them.")
    else:
        port, host = settings.metrics_port, settings.metrics_host
        yield Line(f"Metrics are served on port {port} of {host}.")


def _display_value(name: str, settings: ResolvedSettings) -> str:
    """Return a setting's value as text, without anything that may be a secret."""
    value = getattr(settings, name)
    if name == "store":
        return _store_name(value)
    if value is None or value == ():
        return "none"
    if name == "otlp_endpoint":
        return _address(value)
    if name == "redact":  # People put the secret itself there.
        return plural(len(value), "name")
    if isinstance(value, bool):
        return str(value).lower()
    return Redactor().label(", ".join(value) if isinstance(value, tuple) else str(value), 200)


def _store_name(location: StoreLocation) -> str:
    """Return the store's folder or URL without any password, or "off"."""
    if isinstance(location, Server):
        return str(location)
    try:
        return "off" if location is None else str(open_store(location))
    except InputError:
        return "a ClickHouse URL"


def _describe_sources(name: str, sources: list[str], settings: ResolvedSettings) -> str:
    """Say where a setting's value came from, and which other sources it overrides."""
    if name == "capture_content" and settings.file.mistakes:
        return "the file has a mistake"
    if name in ("capture_content", "redact") and sources[1:]:
        return f"the strictest of {' and '.join(sources)}"
    return ", over ".join(sources) or "default"


def _variable_lines() -> Iterator[Line]:
    """Yield the `TOOLTRACE_*` variables that look misspelt, and name the others that are set."""
    settings = [name.upper() for name in _SETTINGS]
    given = [name.removeprefix(_PREFIX) for name in sorted(os.environ) if name.startswith(_PREFIX)]
    others = []
    for name in given:
        nearest = get_close_matches(name, [*settings, *_OTHER_VARIABLES], n=1, cutoff=0.75)
        if nearest and nearest != [name]:
            yield Line(
                f"{_PREFIX}{name} is not read. Did you mean {_PREFIX}{nearest[0]}?", "warning"
            )
        elif name not in (*settings, "CONFIG"):
            others.append(_PREFIX + name)
    if others:
        yield Line(f"Also set: {', '.join(others)}")


def _address(url: str) -> str:
    """Return a URL's scheme, host and port. Any other part of it may be a secret."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"//{url.strip()}")
        # A password with a slash in it would pass for the host.
        if parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            port = f":{parts.port}" if parts.port else ""
            return f"{parts.scheme}://{host}{port}".removeprefix("://")
    except ValueError:
        pass
    return "an unreadable address"
