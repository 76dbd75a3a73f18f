"""The gRPC side of `serve`: OTLP's trace service."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc

from tooltrace._errors import InputError
from tooltrace._intake.formats.otlp.decoding import spans_in_protobuf
from tooltrace._intake.json_files import MAX_EXPORT_BYTES
from tooltrace._model import loss_counts
from tooltrace._services.serve import access
from tooltrace._services.serve.otlp_exports import UnavailableError
from tooltrace._services.serve.service import MAX_WAITING, StoreService

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_GRACE_SECONDS = 10


@contextmanager
def run_in_background(
    service: StoreService, host: str, port: int, token: str | None
) -> Iterator[int]:
    """Serve gRPC for the length of a `with` block, and yield the port."""
    server = grpc.server(
        ThreadPoolExecutor(MAX_WAITING, "tooltrace-grpc"),
        [_handler(service, token)],
        options=[("grpc.max_receive_message_length", MAX_EXPORT_BYTES), ("grpc.so_reuseport", 0)],
    )
    # Bind the port briefly first, since gRPC neither enforces loopback nor explains a failure.
    with access.listen(host, port, token) as probe:
        address, port = probe.getsockname()[:2]
        target = f"[{address}]:{port}" if probe.family == socket.AF_INET6 else f"{address}:{port}"
    try:
        server.add_insecure_port(target)
    except RuntimeError:
        raise InputError(f"cannot listen on {host}, port {port}") from None
    server.start()
    try:
        yield port
    finally:
        server.stop(_GRACE_SECONDS).wait()


def _handler(service: StoreService, token: str | None) -> grpc.GenericRpcHandler:
    """Return the handler of OTLP's `Export` method."""

    def export(messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        """Check the token and store one export, or abort with the status that fits the error."""
        headers = dict(context.invocation_metadata())
        given = str(headers.get("authorization", ""))
        # With no token there is nothing to check, since no web page can speak plain gRPC.
        if token is not None and not access.is_bearer_of(token, given):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, access.NEEDS_TOKEN)
        try:
            service.count_unsent(str(headers.get(loss_counts.HEADER, "")))
            reply = service.receive(partial(bytes, next(messages, b"")), spans_in_protobuf)
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except UnavailableError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return reply.SerializeToString()

    # Declaring the request as a stream delays reading it until the token has been checked.
    return grpc.method_handlers_generic_handler(
        _SERVICE, {"Export": grpc.stream_unary_rpc_method_handler(export)}
    )
