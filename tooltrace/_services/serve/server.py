"""The HTTP side of `serve`: its routes, and how errors become replies."""

import asyncio
import signal
import socket
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from tempfile import SpooledTemporaryFile

import uvicorn
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc import code_pb2  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from tooltrace._errors import InputError
from tooltrace._intake.formats.otlp import decoding as otlp
from tooltrace._intake.json_files import parse_json
from tooltrace._model import loss_counts
from tooltrace._services.serve import access, bodies, shipments
from tooltrace._services.serve.child_processes import ChildProcesses
from tooltrace._services.serve.otlp_exports import UnavailableError
from tooltrace._services.serve.service import MAX_WAITING, STORE_WAIT_SECONDS, StoreService
from tooltrace._store.local import database

_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_TRACES = "/v1/traces"
_RPC_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.NOT_FOUND,
    405: code_pb2.UNIMPLEMENTED,
    408: code_pb2.DEADLINE_EXCEEDED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


def run(
    service: StoreService,
    listener: socket.socket,
    token: str | None,
    other_routes: Sequence[Route],
    children: ChildProcesses,
) -> None:
    """Serve HTTP until the process is told to stop, or one of its child processes exits."""
    # The default wait for the store is minutes, but HTTP clients give up within seconds.
    database.LOCK_TIMEOUT_SECONDS = STORE_WAIT_SECONDS
    config = uvicorn.Config(
        _application(service, token, other_routes),
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=10,
    )
    # uvicorn ends by raising the signal again, which would skip our own cleaning up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server = uvicorn.Server(config)
    children.on_first_exit(partial(setattr, server, "should_exit", True))
    with service.run_in_background():
        server.run([listener])


def _application(
    service: StoreService, token: str | None, other_routes: Sequence[Route]
) -> Starlette:
    """Return the web application with all the server's routes."""
    uploads = asyncio.Semaphore(MAX_WAITING)

    def metrics(request: Request) -> Response:
        access.authorize(request.headers, token)
        is_prometheus = "x-prometheus-scrape-timeout-seconds" in request.headers
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        page = encode(service.metrics(for_prometheus=is_prometheus))
        return Response(page, headers={"Content-Type": content_type})

    async def traces(request: Request) -> Response:
        """Check and read an OTLP export, store its tool calls, and send OTLP's reply."""
        access.authorize(request.headers, token)
        media_type, gzipped = _media_type(request), bodies.is_gzipped(request)
        if media_type not in (_PROTOBUF, _JSON):
            raise HTTPException(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        if unsent := request.headers.get(loss_counts.HEADER):
            await run_in_threadpool(service.count_unsent, unsent)
        if uploads.locked():
            raise UnavailableError("too many exports are waiting")
        decode = otlp.spans_in_protobuf if media_type == _PROTOBUF else _spans_in_json
        async with uploads:
            with SpooledTemporaryFile(bodies.IN_MEMORY_BYTES) as file:
                await bodies.receive_into(request, file)
                read = partial(bodies.read, file, gzipped=gzipped)
                reply = await run_in_threadpool(service.receive, read, decode)
        return _reply(request, reply)

    return Starlette(
        routes=[
            Route("/metrics", metrics),
            Route(_TRACES, traces, methods=["POST"]),
            service.health.route(),
            *other_routes,
            shipments.route(service, token),
        ],
        exception_handlers=dict.fromkeys(
            (HTTPException, InputError, UnavailableError), _error_response
        ),
    )


def _spans_in_json(data: bytes) -> Iterable[otlp.Span]:
    return otlp.spans_in_json(parse_json(data or b"{}"))


async def _error_response(request: Request, error: Exception) -> Response:
    """Return the reply for an error: OTLP's `Status` message for a POST, and otherwise text."""
    if not isinstance(error, HTTPException):
        error = HTTPException(400 if isinstance(error, InputError) else 503, str(error))
    status, cause, headers = error.status_code, error.detail, dict(error.headers or {})
    if status == 404:
        cause = f"this server has /metrics, /healthz and {_TRACES}"
    if status == 503:
        headers["Retry-After"] = "1"
    if request.method != "POST":
        return PlainTextResponse(cause + "\n", status, headers)
    code = _RPC_CODES.get(status, code_pb2.INVALID_ARGUMENT)
    message = cause.encode(errors="replace").decode()
    return _reply(request, Status(code=code, message=message), status, headers)


def _reply(
    request: Request, message: Message, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Encode a protobuf message in the request's own media type."""
    if _media_type(request) == _PROTOBUF:
        return Response(message.SerializeToString(), status, headers, _PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, headers, _JSON)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
