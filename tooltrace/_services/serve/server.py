"""The HTTP side of `serve`: /metrics, and OTLP/HTTP at /v1/traces."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile

import uvicorn
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc import code_pb2  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from tooltrace._errors import InputError
from tooltrace._guard import guarded
from tooltrace._intake.files import parse_json
from tooltrace._intake.formats.otlp import decoding as otlp
from tooltrace._services.serve import access, bodies
from tooltrace._services.serve.service import PATIENCE_SECONDS, Service, UnavailableError
from tooltrace._store.local import database

_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_TRACES = "/v1/traces"
_MAX_UPLOADS = 32
# Unscraped, it still empties the journal and counts calls before they can expire.
_REFRESH_SECONDS = 15
_RPC_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.NOT_FOUND,
    405: code_pb2.UNIMPLEMENTED,
    408: code_pb2.DEADLINE_EXCEEDED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


def run(service: Service, listener: socket.socket, token: str | None) -> None:
    """Serve until the process is told to stop."""
    # A reader in a terminal can wait for minutes. Our clients would be long gone.
    database.LOCK_TIMEOUT_SECONDS = PATIENCE_SECONDS
    config = uvicorn.Config(
        _application(service, token),
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=10,
    )
    uvicorn.Server(config).run([listener])


def _application(service: Service, token: str | None) -> Starlette:
    uploads = asyncio.Semaphore(_MAX_UPLOADS)

    def metrics(request: Request) -> Response:
        access.check(request.headers, token)
        is_prometheus = "x-prometheus-scrape-timeout-seconds" in request.headers
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        page = encode(service.metrics(for_prometheus=is_prometheus))
        return Response(page, headers={"Content-Type": content_type})

    async def traces(request: Request) -> Response:
        access.check(request.headers, token)
        media_type, gzipped = _media_type(request), bodies.is_gzipped(request)
        if media_type not in (_PROTOBUF, _JSON):
            raise HTTPException(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        if uploads.locked():
            raise UnavailableError("too many exports are waiting")

        def read_spans() -> Iterable[otlp.Span]:
            data = bodies.read(file, gzipped=gzipped)
            if media_type == _PROTOBUF:
                return otlp.spans_in_protobuf(data)
            return otlp.spans_in_json(parse_json(data or b"{}"))

        async with uploads:
            with SpooledTemporaryFile(bodies.IN_MEMORY_BYTES) as file:
                await bodies.spool(request, file)
                calls, _, rejections = await run_in_threadpool(service.receive, read_spans)
        reply = ExportTraceServiceResponse()
        if rejections and not calls:
            raise InputError(rejections[0])
        if rejections:
            reply.partial_success.rejected_spans = len(rejections)
            reply.partial_success.error_message = rejections[0]
        return _reply(request, reply)

    @asynccontextmanager
    async def refreshing(_: Starlette) -> AsyncIterator[None]:
        async def refresh() -> None:
            while True:
                await asyncio.sleep(_REFRESH_SECONDS)
                # Nothing may end this loop, or the journal would grow unread.
                await run_in_threadpool(guarded(service.refresh))

        task = asyncio.create_task(refresh())
        yield
        task.cancel()

    return Starlette(
        routes=[Route("/metrics", metrics), Route(_TRACES, traces, methods=["POST"])],
        exception_handlers=dict.fromkeys((HTTPException, InputError, UnavailableError), _refusal),
        lifespan=refreshing,
    )


async def _refusal(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        error = HTTPException(400 if isinstance(error, InputError) else 503, str(error))
    status, cause, headers = error.status_code, error.detail, dict(error.headers or {})
    if status == 404:
        cause = f"this server has /metrics and {_TRACES}"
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
    if _media_type(request) == _PROTOBUF:
        return Response(message.SerializeToString(), status, headers, _PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, headers, _JSON)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
