"""Resolves the settings: `configure()` first, then `TOOLTRACE_<NAME>`, the file and defaults."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import unquote

from tooltrace._config import parsers
from tooltrace._config.file import ConfigFile
from tooltrace._config.file_finding import load_file, program_name, read_file
from tooltrace._config.parsers import RedactRule, StoreLocation
from tooltrace._errors import InputError
from tooltrace._model.span_format import fields_in_resource

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

HASH_KEY_VARIABLE = "TOOLTRACE_HASH_KEY"
SERVE_TOKEN_VARIABLE = "TOOLTRACE_SERVE_TOKEN"
SPOOL_VARIABLE = "TOOLTRACE_SPOOL"
_NO_CONTENT = {"capture_content": False}
_NO_CONTENT_MEANWHILE = " (no content is recorded until that is put right)"
_Given = TypeVar("_Given")
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Setting(Generic[_Given, _Value]):
    """Declares a setting's parser and default. It is given as one type, and read as another."""

    parse: Callable[[object], object]
    # The value, or a function that finds it.
    default: object = None
    has_variable: bool = True
    # These settings apply if the variable is mistyped, where the default would record too much.
    if_mistyped: Mapping[str, object] = field(default_factory=dict, hash=False)

    if TYPE_CHECKING:

        def __get__(self, settings: object, owner: object) -> _Value: ...
        def __set__(self, settings: object, value: _Given | None) -> None: ...


# Set by `tooltrace run`, since a worker or a console script may have no main script.
launched_as: str | None = None


def _default_service() -> str:
    """Return the service that OpenTelemetry's variables name, or else the program's name."""
    name = launched_as or program_name()
    return (_standard_service() or name).encode(errors="replace").decode()


def _standard_service() -> str | None:
    """Return the service that OpenTelemetry's variables name, if they do."""
    return os.environ.get("OTEL_SERVICE_NAME") or _resource_attributes().get("service.name")


def _from_resource(name: str) -> Callable[[], str | None]:
    """Return a function that reads the field `name` from `OTEL_RESOURCE_ATTRIBUTES`."""
    return lambda: fields_in_resource(_resource_attributes()).get(name)


def _resource_attributes() -> dict[str, str]:
    """Parse `OTEL_RESOURCE_ATTRIBUTES` into a dict."""
    pairs = (p.partition("=") for p in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(","))
    return {key.strip(): unquote(text.strip().encode(errors="replace")) for key, _, text in pairs}


@dataclass(kw_only=True, repr=False)
class Settings:
    """Declares every setting. Each is an argument of `configure`, and most have a variable."""

    service: Setting[str, str] = Setting(parsers.text, _default_service)
    release: Setting[str, str | None] = Setting(parsers.text, _from_resource("release"))
    store: Setting[str | os.PathLike[str], StoreLocation] = Setting(
        parsers.store, parsers.default_store, if_mistyped={"store": None}
    )
    metrics_port: Setting[int, int | None] = Setting(parsers.port)
    metrics_host: Setting[str, str] = Setting(parsers.text, "127.0.0.1")
    metrics_registry: Setting[CollectorRegistry, CollectorRegistry | None] = Setting(
        parsers.object_with("register", "a prometheus_client.CollectorRegistry"), has_variable=False
    )
    tracer_provider: Setting[TracerProvider, TracerProvider | None] = Setting(
        parsers.object_with("get_tracer", "an OpenTelemetry TracerProvider"), has_variable=False
    )
    otlp_endpoint: Setting[str, str | None] = Setting(parsers.endpoint)
    capture_content: Setting[bool, bool] = Setting(parsers.switch, True, if_mistyped=_NO_CONTENT)
    redact: Setting[Iterable[RedactRule], tuple[RedactRule, ...]] = Setting(
        parsers.redact, (), if_mistyped=_NO_CONTENT
    )
    environment: Setting[str, str | None] = Setting(parsers.text, _from_resource("environment"))
    hostname: Setting[str, str | None] = Setting(
        parsers.text, _from_resource("host"), if_mistyped={"hostname": "off"}
    )
    skip_integrations: Setting[Iterable[str], tuple[str, ...]] = Setting(parsers.names, ())


@dataclass(kw_only=True, repr=False)
class ResolvedSettings(Settings):
    """The value of every setting, and the `tooltrace.toml` that was read for them."""

    file: ConfigFile
    service_was_chosen: bool


DECLARED_SETTINGS: dict[str, Any] = {each.name: each.default for each in fields(Settings)}
# What `configure()` was given. Readers share it, so `read()` opens the store being written.
configured: dict[str, Any] = {}


def check(options: Mapping[str, object]) -> dict[str, Any]:
    """Return the arguments of `configure()` parsed, or refuse the first bad one."""
    return {name: _parse(name, value, shown_as=name) for name, value in options.items()}


def load(on_error: Callable[[InputError], None] | None = None) -> ResolvedSettings:
    """Resolve every setting. A mistake raises InputError, or goes to `on_error` and is skipped."""
    file = load_file() if on_error is None else read_file()
    if on_error is not None and file.mistakes:
        on_error(InputError(file.mistakes[0] + _NO_CONTENT_MEANWHILE))
    variables = _read_variables(on_error)
    values = variables | configured
    for name, setting in DECLARED_SETTINGS.items():
        if name not in values and name in file.settings and not _standard_variable(name):
            values[name] = file.settings[name]
        if name not in values:
            values[name] = setting.default() if callable(setting.default) else setting.default
    # For privacy the strictest source wins, and a file with a mistake may have asked for masking.
    sources = configured, variables, file.settings
    values["capture_content"] = not file.mistakes and all(
        s.get("capture_content", True) for s in sources
    )
    values["redact"] = tuple(dict.fromkeys(rule for s in sources for rule in s.get("redact", ())))
    is_named = bool("service" in configured or sources_of("service", file))
    return ResolvedSettings(**values, file=file, service_was_chosen=is_named)


def _read_variables(on_error: Callable[[InputError], None] | None) -> dict[str, Any]:
    """Return the settings that `TOOLTRACE_*` variables give, unless `configure` outranks them."""
    values: dict[str, Any] = {}
    for name, setting in DECLARED_SETTINGS.items():
        is_outranked = name in configured and name not in ("redact", "capture_content")
        if is_outranked or not (setting.has_variable and (text := _variable(name))):
            continue
        try:
            values.setdefault(name, _parse(name, text, shown_as=f"TOOLTRACE_{name.upper()}"))
        except InputError as error:
            if on_error is None:
                raise
            values |= setting.if_mistyped
            is_private = setting.if_mistyped is _NO_CONTENT
            on_error(InputError(f"{error}{_NO_CONTENT_MEANWHILE}") if is_private else error)
    return values


def sources_of(name: str, file: ConfigFile) -> list[str]:
    """Name the variables and the file that give this setting, the strongest first."""
    own = f"TOOLTRACE_{name.upper()}" if _variable(name) else None
    in_file = file.path.name if file.path and name in file.settings else None
    return [source for source in (own, _standard_variable(name), in_file) if source]


def store_location(given: str | os.PathLike[str] | None = None) -> StoreLocation:
    """Return the store that a reader should open: `given`, or else the one being written."""
    load_file()  # Whichever store it is, the file's mistakes are refused before any work.
    location: StoreLocation = load().store if given is None else check({"store": given})["store"]
    return location


def configured_server() -> parsers.Server | None:
    """Return the store if it is a server. This reads no file, and reports no mistake."""
    location = configured.get("store")
    if "store" not in configured and "://" in (text := _variable("store")):
        with suppress(ValueError):
            location = parsers.store(text)
    return location if isinstance(location, parsers.Server) else None


def _standard_variable(name: str) -> str | None:
    """Name the variable of OpenTelemetry's that gives this setting, if one does."""
    if name == "service" and os.environ.get("OTEL_SERVICE_NAME"):
        return "OTEL_SERVICE_NAME"
    given = {"service": _standard_service(), **fields_in_resource(_resource_attributes())}
    return "OTEL_RESOURCE_ATTRIBUTES" if given.get("host" if name == "hostname" else name) else None


def _variable(name: str) -> str:
    """Return the `TOOLTRACE_*` variable of the setting `name`, or "" if it is unset."""
    return os.environ.get(f"TOOLTRACE_{name.upper()}", "").strip()


def _parse(name: str, value: object, *, shown_as: str) -> Any:
    """Parse a value of the setting `name`. An error calls the setting `shown_as`."""
    try:
        return DECLARED_SETTINGS[name].parse(value)
    except ValueError as expected:
        # An address may hold a password, so it is never echoed.
        given = "" if "://" in str(value) or "@" in str(value) else f", not {value!r}"
        raise InputError(f"{shown_as} must be {expected}{given}") from None
