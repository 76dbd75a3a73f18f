"""Sends one shipment to `serve`, and learns how far this machine's clock is from the server's."""

import os
import threading
from typing import Any, TypeVar

import msgspec

from tooltrace import _config
from tooltrace._clock import perf_counter, time_ns
from tooltrace._model import journal_format, shipping_format
from tooltrace._model.shipping_format import Receipt, ShipmentEnvelope, ShipmentRefusal
from tooltrace._sinks.shipping.connection import KeepAliveConnection

# A slower reply says too little about the server's clock.
_MAX_ROUND_TRIP_SECONDS = 2
_Reply = TypeVar("_Reply", Receipt, ShipmentRefusal)


class ShippingError(Exception):
    """A shipment was not confirmed. The message holds no token and no recorded text."""

    def __init__(self, cause: str, *, is_busy: bool = False) -> None:
        super().__init__(cause)
        # The server is up, and may take the same shipment in a moment.
        self.is_busy = is_busy


class Client:
    """Posts shipments to one server, and corrects for its clock. Only one thread may use it."""

    def __init__(self, server: _config.Server) -> None:
        self.connection = KeepAliveConnection(server.url + shipping_format.PATH)
        self.clock_offset = 0
        self._offsets_used: set[int] = set()
        self._process_id = os.getpid()

    def stop_if_forked(self) -> None:
        """Block for ever in a forked child, where gevent keeps a copy of the parent's thread.

        The thread cannot simply end: `threading` has forgotten it, and would print a traceback.
        """
        if os.getpid() != self._process_id:
            threading.Event().wait()

    def send(
        self, sender: str, body: bytes, *, is_orphan: bool = False, **envelope_fields: Any
    ) -> Receipt:
        """Ship lines and return the receipt, or raise ShippingError.

        If the server refuses this machine's clock, the offset is measured and the lines are sent
        again. `is_orphan` says that a dead process wrote them.
        """
        status, content, seconds = self._post(sender, body, is_orphan, envelope_fields)
        if status == shipping_format.WRONG_CLOCK_STATUS and (
            refusal := _decode_reply(content, ShipmentRefusal)
        ):
            if seconds > _MAX_ROUND_TRIP_SECONDS:
                raise ShippingError("the server answers too slowly", is_busy=True)
            offset = round(refusal.server_time + seconds / 2 - time_ns() / 1e9)
            self.clock_offset = offset if abs(offset) > _MAX_ROUND_TRIP_SECONDS else 0
            status, content, _ = self._post(sender, body, is_orphan, envelope_fields)
        if status in (200, 422) and (receipt := _decode_reply(content, Receipt)):
            return receipt
        raise ShippingError(
            _describe_failure(status, content), is_busy=status in (408, 409, 429, 503)
        )

    def _post(
        self, sender: str, body: bytes, is_orphan: bool, envelope_fields: dict[str, Any]
    ) -> tuple[int, bytes, float]:
        """Make one request. Return the reply's status and body, and how many seconds it took."""
        offset = self.clock_offset
        # Whoever wrote a dead process's lines may have shipped them with an offset of its own.
        is_retimed = bool(self._offsets_used - {offset} or (offset and is_orphan))
        envelope = ShipmentEnvelope(
            journal_format.SEGMENT_FORMAT,
            sender,
            sent_at=time_ns() / 1e9 + offset,
            clock_offset=offset,
            is_retimed=is_retimed,
            **envelope_fields,
        )
        headers = {shipping_format.HEADER: msgspec.json.encode(envelope).decode()}
        if token := os.environ.get(_config.SERVE_TOKEN_VARIABLE, "").strip():
            headers["Authorization"] = f"Bearer {token}"
        began, status = perf_counter(), None
        try:
            status, content = self.connection.post(body, headers)
        # A host's test tools and instrumentation raise errors of their own from inside a request.
        except Exception as error:
            raise ShippingError(f"the request failed: {type(error).__name__}") from None
        finally:
            self.stop_if_forked()
            if status != shipping_format.WRONG_CLOCK_STATUS:
                self._offsets_used.add(offset)
        return status, content, perf_counter() - began


def _decode_reply(content: bytes, kind: type[_Reply]) -> _Reply | None:
    """Decode a reply's JSON as `kind`, or return None if it is something else."""
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _describe_failure(status: int, content: bytes) -> str:
    """Return why the server refused a shipment, with the fix where the status shows one."""
    if status == 401:
        return f"the server needs its own {_config.SERVE_TOKEN_VARIABLE} (HTTP 401)"
    if 300 <= status < 400:
        return f"the server redirects (HTTP {status}): give its final address"
    if refusal := _decode_reply(content, ShipmentRefusal):
        return f"the server answered HTTP {status}: {refusal.cause[:200]!r}"
    if status in (200, 404):
        return f"the address is not that of a current `tooltrace serve` (HTTP {status})"
    return f"the server answered HTTP {status}"
