"""The route that takes journal lines from programs. `shipping_format` has the protocol."""

import asyncio
import time
from collections.abc import Mapping

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tooltrace._model import journal_format, shipping_format
from tooltrace._model.shipping_format import (
    EnvelopeVersion,
    Receipt,
    ShipmentEnvelope,
    ShipmentRefusal,
)
from tooltrace._services.serve import access, bodies
from tooltrace._services.serve.otlp_exports import UnavailableError
from tooltrace._services.serve.service import StoreService

# The bodies of all shipments that are being received or stored.
_MAX_HELD_BYTES = 32 * 2**20
_UPLOAD_SECONDS = 10


def route(service: StoreService, token: str | None) -> Route:
    return Route(shipping_format.PATH, _ShipmentHandler(service, token).answer, methods=["POST"])


class _ShipmentHandler:
    """Answers shipments, and bounds the memory that their bodies hold together."""

    def __init__(self, service: StoreService, token: str | None) -> None:
        self._service = service
        self._token = token
        self._held_bytes = 0

    async def answer(self, request: Request) -> Response:
        """Reply with a shipment's receipt, or with a refusal that gives the server's time."""
        try:
            receipt = await self._receive(request)
        except HTTPException as error:
            return _json(
                ShipmentRefusal(error.detail, time.time()), error.status_code, error.headers
            )
        except UnavailableError as error:
            self._service.log_throttled(str(error))
            return _json(ShipmentRefusal(str(error), time.time()), 503, {"Retry-After": "1"})
        return _json(receipt, 422 if receipt.rejected_lines else 200)

    async def _receive(self, request: Request) -> Receipt:
        """Check the sender's token and clock, read the body, and wait until it is on disk."""
        access.authorize(request.headers, self._token)
        envelope = _envelope(request)
        was_known = self._service.receiver.mark_alive(envelope.sender)
        if not abs(envelope.sent_at - time.time()) <= shipping_format.MAX_CLOCK_ERROR_SECONDS:
            raise HTTPException(shipping_format.WRONG_CLOCK_STATUS, "the sender's clock is wrong")
        body = bytearray()
        try:
            await self._read(request, body)
            receipt = self._service.receiver.submit(envelope, bytes(body), was_known=was_known)
            return await asyncio.wrap_future(receipt)
        finally:
            self._held_bytes -= len(body)

    async def _read(self, request: Request, body: bytearray) -> None:
        """Read the request's body into `body`.

        Only bytes that have arrived count towards the shared limit, so a slow sender blocks nobody.
        """
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "a shipment must not be compressed")
        limit = shipping_format.MAX_BODY_BYTES
        bodies.check_size(int(request.headers.get("content-length", 0)), limit)
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.stream():
                    bodies.check_size(len(body) + len(chunk), limit)
                    if chunk and not body:
                        self._service.receiver.check_room()
                    if chunk and self._held_bytes >= _MAX_HELD_BYTES:
                        raise UnavailableError("too many shipments are waiting")
                    self._held_bytes += len(chunk)
                    body += chunk
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(
                408, f"the body did not arrive within {_UPLOAD_SECONDS} s"
            ) from None
        if body and not body.endswith(b"\n"):
            raise HTTPException(400, "the body ends in the middle of a line")


def _envelope(request: Request) -> ShipmentEnvelope:
    """Decode the shipment's header. Refuse a malformed header, or a newer journal format."""
    header = request.headers.get(shipping_format.HEADER, "")
    try:
        version = msgspec.json.decode(header, type=EnvelopeVersion).format
        if version <= journal_format.SEGMENT_FORMAT:
            return msgspec.json.decode(header, type=ShipmentEnvelope)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HTTPException(400, f"the header {shipping_format.HEADER} is wrong: {error}") from None
    raise HTTPException(
        400,
        f"these lines have version {version}, and the server knows up to "
        f"{journal_format.SEGMENT_FORMAT}: upgrade the server's agent-tooltrace",
    )


def _json(
    reply: Receipt | ShipmentRefusal, status: int, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(reply), status, headers, "application/json")
