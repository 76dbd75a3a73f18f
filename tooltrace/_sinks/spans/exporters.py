"""The stock OTLP exporters, kept from settings that were meant for another collector.

They also take a reply that rejects spans for a success, so each is made to show its replies.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.util.re import parse_env_headers

from tooltrace._guard import ignoring

HEADERS_VARIABLE = "TOOLTRACE_OTLP_HEADERS"
_TRACES_PATH = "/v1/traces"
_GRPC_PORT = 4317
# Given how many spans a collector's reply says that it refused.
OnRejected = Callable[[int], None]


class Collector(NamedTuple):
    """Where spans go. With no endpoint, the exporters read the standard variables themselves."""

    endpoint: str | None
    # The program exports spans too, so its standard variables are presumably for that.
    is_beside_host: bool = False

    def exporter(self, on_rejected: OnRejected) -> SpanExporter:
        if self._is_grpc():
            return _over_grpc(self, on_rejected)
        return _over_http(self, on_rejected)

    def is_at(self, address: str) -> bool:
        """Say whether `address` has this collector's host and port."""
        return self.endpoint is not None and _place(address) == _place(self.endpoint)

    def is_fed_by(self, provider: object) -> bool:
        """Say whether a provider is seen to export here already. The SDK has no way to ask."""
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
        if self.endpoint is None:
            return None
        address = urlsplit(self.endpoint)
        path = address.path.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH
        return address._replace(path=path).geturl()

    def own_headers(self) -> dict[str, str]:
        return _headers(os.environ.get(HEADERS_VARIABLE, "")) if self.endpoint else {}

    def shares_credentials(self) -> bool:
        """Say whether the credentials in the standard variables are this collector's."""
        if self.endpoint is None:
            return True
        if self.own_headers():
            return False
        if address := _standard("ENDPOINT"):
            return self.is_at(address)
        signals = () if os.environ.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") else ("METRICS", "LOGS")
        others = (os.environ.get(f"OTEL_EXPORTER_OTLP_{name}_ENDPOINT") for name in signals)
        return not self.is_beside_host and all(map(self.is_at, filter(None, others)))

    def _is_grpc(self) -> bool:
        if self.endpoint is None:
            return _standard("PROTOCOL") == "grpc"
        address = urlsplit(self.endpoint)
        # OpenTelemetry writes a gRPC address with http:// too.
        may_be_grpc = address.port == _GRPC_PORT or self.is_at(_standard("ENDPOINT"))
        return "grpc" in address.scheme or (may_be_grpc and _standard("PROTOCOL") == "grpc")


def _over_http(collector: Collector, on_rejected: OnRejected) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from requests import PreparedRequest, Response, Session

    is_shared, headers = collector.shares_credentials(), collector.own_headers()
    if is_shared and _has_credential_plugin():
        return OTLPSpanExporter(endpoint=collector.url())  # The plugin makes the session.
    withheld = set() if is_shared else _headers(_standard("HEADERS")).keys() - headers.keys()

    class Watched(Session):
        def send(self, request: PreparedRequest, **options: Any) -> Response:
            for name in withheld:
                request.headers.pop(name, None)
            response = super().send(request, **options)
            if response.status_code == 200:
                with ignoring(DecodeError):
                    reply = ExportTraceServiceResponse.FromString(response.content)
                    on_rejected(reply.partial_success.rejected_spans)
            return response

    return OTLPSpanExporter(endpoint=collector.url(), headers=headers, session=Watched())


def _over_grpc(collector: Collector, on_rejected: OnRejected) -> SpanExporter:
    import grpc
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    class Watched(OTLPSpanExporter):
        def __setattr__(self, name: str, value: Any) -> None:
            if export := getattr(value, "Export", None):  # Its stub, made anew on reconnecting.
                value.Export = lambda **call: on_rejected(
                    export(**call).partial_success.rejected_spans
                )
            super().__setattr__(name, value)

    if collector.endpoint is None:
        return Watched()
    address = urlsplit(collector.endpoint)
    is_plain = address.scheme in {"grpc", "http"}
    options: dict[str, Any] = {}
    if not collector.shares_credentials():
        # Given no header at all, the exporter would read the standard variable.
        options["headers"] = collector.own_headers() or {"x-otlp-sender": "tooltrace"}
        if _has_credential_plugin():
            options["credentials"] = grpc.ssl_channel_credentials()
    endpoint = f"{'http' if is_plain else 'https'}://{address.netloc}"
    return Watched(endpoint=endpoint, insecure=is_plain, **options)


def _standard(setting: str) -> str:
    names = f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"
    return next(filter(None, map(os.environ.get, names)), "").strip()


def _headers(text: str) -> dict[str, str]:
    return dict(parse_env_headers(text, liberal=True))


def _has_credential_plugin() -> bool:
    return any(
        name.startswith("OTEL_PYTHON_EXPORTER_OTLP_") and name.endswith("_CREDENTIAL_PROVIDER")
        for name in os.environ
    )


def _place(address: str) -> tuple[str | None, int] | None:
    with ignoring(ValueError):
        parts = urlsplit(address if "//" in address else f"//{address}")
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
        return host, parts.port or (443 if parts.scheme in {"https", "grpcs"} else 80)
    return None
