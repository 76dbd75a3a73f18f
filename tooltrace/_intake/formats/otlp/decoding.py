"""Reads an OTLP trace export, as protobuf or JSON, into plain spans."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from tooltrace._errors import InputError
from tooltrace._intake.density import TooDenseError, check_field, check_protobuf
from tooltrace._model.span_format import fields_in_resource

_KINDS = {2: "server", 3: "client", 4: "producer", 5: "consumer"}
_KIND_NAMES = {f"SPAN_KIND_{name.upper()}": name for name in _KINDS.values()}
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")

Attributes = dict[str, Any]
# A tool that reads numbers as floats writes them back as floats.
_Nanoseconds = int | Annotated[float, msgspec.Meta(ge=0, le=1e19)] | None
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# From 1973 to 2262. Seconds, milliseconds or microseconds sent by mistake fall short of it.
_PLAUSIBLE_NS = range(10**17, 2**63)


class Event(NamedTuple):
    name: str
    at_ns: int
    attributes: Attributes


class Span(NamedTuple):
    """A span, in one form for protobuf, JSON, Jaeger and Langfuse."""

    # Lower-case hex, or empty where an id is missing or malformed.
    trace_id: str
    span_id: str
    parent_span_id: str
    name: str
    kind: str
    start_ns: int
    end_ns: int
    attributes: Attributes
    events: list[Event]
    is_error: bool
    status_message: str
    scope: str
    resource: Attributes

    def text(self, *keys: str) -> str | None:
        """Return, as text, the first of these attributes that is an integer or is not blank."""
        for key in keys:
            value = self.attributes.get(key)
            if type(value) in (str, int) and str(value).strip():
                return str(value)
        return None


def spans_in_protobuf(data: bytes) -> Iterator[Span]:
    """Yield the spans of an OTLP export in protobuf, or raise InputError."""
    try:
        check_protobuf(data, ExportTraceServiceRequest.DESCRIPTOR)
        request = ExportTraceServiceRequest.FromString(data)
    except TooDenseError:
        raise
    except (DecodeError, ValueError, IndexError):
        raise InputError("the body is not an OTLP trace export in protobuf") from None
    for batch in request.resource_spans:
        resource = _protobuf_attributes(batch.resource.attributes)
        for scoped in batch.scope_spans:
            for span in scoped.spans:
                yield Span(
                    _hex(span.trace_id, 16),
                    _hex(span.span_id, 8),
                    _hex(span.parent_span_id, 8),
                    span.name,
                    _KINDS.get(span.kind, "internal"),
                    span.start_time_unix_nano,
                    span.end_time_unix_nano,
                    _protobuf_attributes(span.attributes),
                    [
                        Event(e.name, e.time_unix_nano, _protobuf_attributes(e.attributes))
                        for e in span.events
                    ],
                    span.status.code in _ERROR_CODES,
                    span.status.message,
                    scoped.scope.name,
                    resource,
                )


def _protobuf_attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: _protobuf_value(pair.value) for pair in pairs}


def _protobuf_value(value: AnyValue) -> object:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_protobuf_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _protobuf_attributes(value.kvlist_value.values)
    check_field(held := getattr(value, kind) if kind else None)
    return held


def _hex(identifier: bytes, size: int) -> str:
    """Return an id as hex, or "" if it has the wrong size or is all zeros."""
    return identifier.hex() if len(identifier) == size and any(identifier) else ""


# In protobuf's JSON, null stands for any field's default.
class _JsonMessage(msgspec.Struct, rename="camel", gc=False):
    pass


class _JsonValue(_JsonMessage):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | float | None = None
    double_value: float | None = None
    bytes_value: str | None = None
    array_value: "_JsonArray | None" = None
    kvlist_value: "_JsonKeyValueList | None" = None


class _JsonKeyValue(_JsonMessage):
    key: str = ""
    value: _JsonValue | None = None


class _JsonArray(_JsonMessage):
    values: list[_JsonValue | None] | None = None


class _JsonKeyValueList(_JsonMessage):
    values: list[_JsonKeyValue] | None = None


class _JsonEntity(_JsonMessage):
    """A resource, a scope or an event."""

    name: str | None = None
    time_unix_nano: _Nanoseconds = None
    attributes: list[_JsonKeyValue] | None = None


class _JsonStatus(_JsonMessage):
    code: int | str | None = None
    message: str | None = None


class _JsonSpan(_JsonMessage):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: _Nanoseconds = None
    end_time_unix_nano: _Nanoseconds = None
    attributes: list[_JsonKeyValue] | None = None
    events: list[_JsonEntity] | None = None
    status: _JsonStatus | None = None


class _JsonScopeSpans(_JsonMessage):
    scope: _JsonEntity | None = None
    instrumentation_library: _JsonEntity | None = None
    spans: list[_JsonSpan] | None = None


class _JsonResourceSpans(_JsonMessage):
    resource: _JsonEntity | None = None
    scope_spans: list[_JsonScopeSpans] | None = None
    instrumentation_library_spans: list[_JsonScopeSpans] | None = None


class _JsonExport(_JsonMessage):
    resource_spans: list[_JsonResourceSpans] | None = None
    batches: list[_JsonResourceSpans] | None = None
    trace: "_JsonExport | None" = None
    result: "_JsonExport | None" = None


def spans_in_json(document: object) -> Iterator[Span]:
    """Yield the spans of a decoded OTLP JSON document, or raise InputError."""
    # Ignoring it as an unknown field would lose every span in silence.
    if isinstance(document, dict) and "resource_spans" in document:
        raise InputError("OTLP JSON has keys in lowerCamelCase: resourceSpans, not resource_spans")
    try:
        export = msgspec.convert(document, _JsonExport, strict=False)
        export = export.trace or export.result or export
        for batch in export.resource_spans or export.batches or ():
            resource = _json_attributes(batch.resource.attributes if batch.resource else None)
            for scoped in batch.scope_spans or batch.instrumentation_library_spans or ():
                scope = scoped.scope or scoped.instrumentation_library or _JsonEntity()
                for span in scoped.spans or ():
                    yield _json_span(span, scope.name or "", resource)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"not an OTLP trace export: {error!s:.300}") from None
    except RecursionError:
        raise InputError("an attribute is nested too deeply") from None


def _json_span(span: _JsonSpan, scope: str, resource: Attributes) -> Span:
    """Convert a span from OTLP's JSON form to a `Span`."""
    status = span.status or _JsonStatus()
    kind = _KINDS.get(span.kind) if type(span.kind) is int else _KIND_NAMES.get(str(span.kind))
    return Span(
        hex_id(span.trace_id, 16),
        hex_id(span.span_id, 8),
        hex_id(span.parent_span_id, 8),
        span.name or "",
        kind or "internal",
        int(span.start_time_unix_nano or 0),
        int(span.end_time_unix_nano or 0),
        _json_attributes(span.attributes),
        [
            Event(e.name or "", int(e.time_unix_nano or 0), _json_attributes(e.attributes))
            for e in span.events or ()
        ],
        status.code in _ERROR_CODES,
        status.message or "",
        scope,
        resource,
    )


def hex_id(text: str | None, size: int) -> str:
    """Return an id of `size` bytes as lower-case hex, or "" if it is invalid.

    OTLP asks for hex and protobuf's own JSON writes base64. Their lengths tell them apart.
    """
    text = text or ""
    try:
        if len(text) == 2 * size:
            return _hex(bytes.fromhex(text), size)
        return _hex(_base64(text), size)
    except ValueError:
        return ""


def _base64(text: str) -> bytes:
    """Decode base64 as protobuf's JSON allows it: in either alphabet, with or without padding."""
    return base64.b64decode(text + "=" * (-len(text) % 4), "-_", validate=True)


def _json_attributes(pairs: list[_JsonKeyValue] | None) -> Attributes:
    return {pair.key: _json_value(pair.value) for pair in pairs or ()}


def _json_value(value: _JsonValue | None) -> object:
    """Convert an `AnyValue` from OTLP's JSON form to a plain Python value."""
    if value is None:
        return None
    if value.array_value is not None:
        return [_json_value(item) for item in value.array_value.values or ()]
    if value.kvlist_value is not None:
        return _json_attributes(value.kvlist_value.values)
    if value.bytes_value is not None:
        with suppress(ValueError):
            return _base64(value.bytes_value)
    if isinstance(value.int_value, float) and value.int_value.is_integer():
        return int(value.int_value)
    check_field(value.string_value)
    return next((held for held in msgspec.structs.astuple(value) if held is not None), None)


def from_nanoseconds(nanoseconds: int) -> datetime:
    """Convert nanoseconds since 1970 to a time, or raise InputError if that is implausible."""
    if nanoseconds not in _PLAUSIBLE_NS:
        raise InputError("a time is missing, or is not in nanoseconds since 1970")
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def seconds_of(span: Span) -> float | None:
    """Return a span's duration, or None if its end is implausible or before its start."""
    is_timed = span.start_ns <= span.end_ns < _PLAUSIBLE_NS.stop
    return (span.end_ns - span.start_ns) / 1e9 if is_timed else None


def common_fields(span: Span) -> dict[str, Any]:
    """Return the record's fields that every span gives in the same way, whoever wrote it."""
    service = span.resource.get("service.name")
    return fields_in_resource(span.resource) | {
        "service": service if isinstance(service, str) and service else "unknown_service",
        "started_at": from_nanoseconds(span.start_ns),
        "trace_id": span.trace_id,
        "span_id": span.span_id,
    }
