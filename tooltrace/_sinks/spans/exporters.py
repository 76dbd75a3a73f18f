"""Sends spans with the SDK's OTLP exporters, and withholds another collector's credentials.

The SDK's exporters only build each request. Left to judge the reply, they take a redirect or a
rejection for a success, give up on an outage after some seconds, and log every try. So each is
handed a success at once, and the real reply goes to the queue.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.util.re import parse_env_headers

from tooltrace._guard import ignoring, reraise_interrupt
from tooltrace._sinks import proxies

if TYPE_CHECKING:
    from requests import Response, Session

HEADERS_VARIABLE = "TOOLTRACE_OTLP_HEADERS"
_TRACES_PATH = "/v1/traces"
_GRPC_PORT = 4317
# The SDK's exporter sends here when no endpoint is set.
_LOCAL = "http://localhost:4318"
# The codes after which OTLP has a sender try again.
_TEMPORARY_GRPC_CODES = frozenset(
    {"CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"}
)


class ExportResult(NamedTuple):
    """The result of one export request."""

    # Why the request failed, or None. It never quotes an address or a reply: they may hold a key.
    failure: str | None = None
    # The same request may succeed later.
    is_temporary: bool = False
    retry_after_seconds: float = 0
    # How many spans of a request that succeeded were refused.
    rejected: int = 0


class Collector(NamedTuple):
    """Describes where spans go. With no endpoint, the exporters read the standard variables."""

    endpoint: str | None
    # The host exports spans too, so the standard variables are presumably meant for its exporter.
    is_beside_host: bool = False

    def exporter(self) -> "Exporter":
        """Return a new exporter for this collector, over gRPC or HTTP."""
        return _GrpcExporter(self) if self._is_grpc() else _HttpExporter(self)

    def is_at(self, address: str) -> bool:
        """Say whether `address` has this collector's host and port."""
        return self.endpoint is not None and _host_and_port(address) == _host_and_port(
            self.endpoint
        )

    def is_target_of(self, provider: object) -> bool:
        """Say whether one of a provider's exporters already sends to this collector.

        The SDK has no way to ask, so this reads its private attributes.
        """
        processors = getattr(provider, "_active_span_processor", None)
        for processor in getattr(processors, "_span_processors", ()):
            address = getattr(getattr(processor, "span_exporter", None), "_endpoint", None)
            # A gRPC exporter keeps no more than the host and port.
            if (
                isinstance(address, str)
                and self.is_at(address)
                and (
                    "/" not in address or urlsplit(address).path == urlsplit(self.url() or "").path
                )
            ):
                return True
        return False

    def url(self) -> str | None:
        """Return the endpoint with `/v1/traces` at its end, or None if there is no endpoint."""
        if self.endpoint is None:
            return None
        address = urlsplit(self.endpoint)
        path = address.path.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH
        return address._replace(path=path).geturl()

    def own_headers(self) -> dict[str, str]:
        """Return the headers in `TOOLTRACE_OTLP_HEADERS`, if tooltrace was given an endpoint."""
        return _parse_headers(os.environ.get(HEADERS_VARIABLE, "")) if self.endpoint else {}

    def shares_credentials(self) -> bool:
        """Say whether the credentials in the standard variables are this collector's."""
        if self.endpoint is None:
            return True
        if self.own_headers():
            return False
        if address := _otlp_variable("ENDPOINT"):
            return self.is_at(address)
        signals = () if os.environ.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") else ("METRICS", "LOGS")
        others = (os.environ.get(f"OTEL_EXPORTER_OTLP_{name}_ENDPOINT") for name in signals)
        return not self.is_beside_host and all(map(self.is_at, filter(None, others)))

    def _is_grpc(self) -> bool:
        """Say whether to use gRPC, by the scheme or else by the standard protocol variable."""
        if self.endpoint is None:
            return _otlp_variable("PROTOCOL") == "grpc"
        address = urlsplit(self.endpoint)
        # OpenTelemetry writes a gRPC address with http:// too.
        may_be_grpc = address.port == _GRPC_PORT or self.is_at(_otlp_variable("ENDPOINT"))
        return "grpc" in address.scheme or (may_be_grpc and _otlp_variable("PROTOCOL") == "grpc")


class Exporter(ABC):
    """Sends one request at a time to a collector, and never repeats it."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._extra_headers: dict[str, str] = {}
        self._reply = ExportResult()
        self._sdk_exporter = self._open()

    def send(self, spans: Sequence[ReadableSpan], headers: dict[str, str]) -> ExportResult:
        """Send the spans once, with these further headers, and return the real result."""
        self._extra_headers = headers
        self._reply = ExportResult("the request could not be made")
        with ignoring(Exception):
            self._sdk_exporter.export(spans)
        return self._reply

    @abstractmethod
    def _open(self) -> SpanExporter:
        """Return an SDK exporter whose requests take `_extra_headers` and set `_reply`."""


class _HttpExporter(Exporter):
    """Exports over HTTP, and sees each reply through the session that it gives the SDK."""

    def _open(self) -> SpanExporter:
        """Return the SDK's HTTP exporter, with a session that intercepts its requests."""
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from requests import Response, Session

        is_shared, own = self._collector.shares_credentials(), self._collector.own_headers()
        session = (_credential_plugin_session() if is_shared else None) or Session()
        proxies.prepare_session(
            session, self._collector.url() or _otlp_variable("ENDPOINT") or _LOCAL
        )
        withheld = (
            set() if is_shared else _parse_headers(_otlp_variable("HEADERS")).keys() - own.keys()
        )
        success = Response()
        success.status_code = 200
        # The SDK puts its headers and certificates on `front`, and `session` makes the requests.
        front: Any = Session()
        front.headers.clear()

        def intercept(method: str, url: str, **options: Any) -> Response:
            """Make the real request, keep its result in `_reply`, and tell the SDK it worked."""
            headers = {**front.headers, **(options.get("headers") or {}), **self._extra_headers}
            # requests leaves out a header whose value is None.
            options["headers"] = headers | dict.fromkeys(withheld)
            # Following a redirect could take the spans and credentials to another host.
            options["allow_redirects"] = False
            options = {"verify": front.verify, "cert": front.cert} | options
            try:
                self._reply = _http_reply(session.request(method, url, **options))
            except Exception as error:
                reraise_interrupt(error)
                is_outage = not isinstance(error, ValueError)  # That is a bad URL or header.
                self._reply = ExportResult(f"the request failed: {type(error).__name__}", is_outage)
            return success

        front.request = intercept
        return OTLPSpanExporter(endpoint=self._collector.url(), headers=own, session=front)


def _http_reply(response: "Response") -> ExportResult:
    """Classify a collector's HTTP response as a success, a temporary failure or a final one."""
    status = response.status_code
    if 200 <= status < 300:
        with ignoring(DecodeError):
            body = ExportTraceServiceResponse.FromString(response.content)
            return ExportResult(rejected=body.partial_success.rejected_spans)
        return ExportResult()
    if status < 400:
        return ExportResult(f"the collector redirects them (HTTP {status}): give its final address")
    wait = response.headers.get("Retry-After", "").strip()
    return ExportResult(
        f"the collector answered HTTP {status}",
        # Proxies have further codes above 504 for a server that is down.
        is_temporary=status in (408, 429) or status >= 502,
        retry_after_seconds=float(wait) if wait.isdecimal() else 0,
    )


def _credential_plugin_session() -> "Session | None":
    """Return the session of the OpenTelemetry credential plugin that a variable names, if any."""
    from importlib.metadata import entry_points

    variables = (
        f"OTEL_PYTHON_EXPORTER_OTLP_HTTP{part}_CREDENTIAL_PROVIDER" for part in ("", "_TRACES")
    )
    if not (name := next(filter(None, map(os.environ.get, variables)), None)):
        return None
    session: Session = entry_points(group="opentelemetry_otlp_credential_provider")[name].load()()
    return session


class _GrpcExporter(Exporter):
    """Exports over gRPC, and sees each reply by wrapping the `Export` of the SDK's stub."""

    def send(self, spans: Sequence[ReadableSpan], headers: dict[str, str]) -> ExportResult:
        """Send the spans once, over a new channel if the last request met an outage."""
        if self._reply.is_temporary:
            # A channel that has failed waits up to two minutes before it connects again.
            with ignoring(Exception):
                sdk_exporter, self._sdk_exporter = self._sdk_exporter, self._open()
                sdk_exporter.shutdown()
        return super().send(spans, headers)

    def _open(self) -> SpanExporter:
        """Return the SDK's gRPC exporter, with a stub that intercepts its requests."""
        import grpc
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

        collector = self._collector
        options: dict[str, Any] = {}
        if collector.endpoint is not None:
            address = urlsplit(collector.endpoint)
            options["insecure"] = is_plain = address.scheme in {"grpc", "http"}
            options["endpoint"] = f"{'http' if is_plain else 'https'}://{address.netloc}"
        if not collector.shares_credentials():
            # Given no header at all, the exporter would read the standard variable.
            options["headers"] = collector.own_headers() or {"x-otlp-sender": "tooltrace"}
            if _has_credential_plugin():
                options["credentials"] = grpc.ssl_channel_credentials()
        sdk_exporter = OTLPSpanExporter(**options)
        stub: Any = sdk_exporter._client
        export = stub.Export

        def intercept(*, metadata: Any, **call: Any) -> None:
            """Make the real request, and keep its result in `_reply` without raising."""
            try:
                body = export(metadata=(*(metadata or ()), *self._extra_headers.items()), **call)
                self._reply = ExportResult(rejected=body.partial_success.rejected_spans)
            except grpc.RpcError as error:
                code = error.code().name
                # Without this advice, RESOURCE_EXHAUSTED means that the request is too large.
                trailers: Any = error.trailing_metadata() or ()
                says_retry = "google.rpc.retryinfo-bin" in dict(trailers)
                is_temporary = says_retry or code in _TEMPORARY_GRPC_CODES
                self._reply = ExportResult(f"the request failed: {code}", is_temporary)

        stub.Export = intercept
        return sdk_exporter


def _otlp_variable(setting: str) -> str:
    """Return `OTEL_EXPORTER_OTLP_TRACES_<setting>`, or else `OTEL_EXPORTER_OTLP_<setting>`."""
    names = f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"
    return next(filter(None, map(os.environ.get, names)), "").strip()


def _parse_headers(text: str) -> dict[str, str]:
    return dict(parse_env_headers(text, liberal=True))


def _has_credential_plugin() -> bool:
    return any(
        name.startswith("OTEL_PYTHON_EXPORTER_OTLP_") and name.endswith("_CREDENTIAL_PROVIDER")
        for name in os.environ
    )


def _host_and_port(address: str) -> tuple[str | None, int] | None:
    """Return an address's host and port in a form that can be compared, or None if malformed."""
    with ignoring(ValueError):
        parts = urlsplit(address if "//" in address else f"//{address}")
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
        return host, parts.port or (443 if parts.scheme in {"https", "grpcs"} else 80)
    return None
