"""Defines the protocol by which a program ships its journal to `serve`.

A shipment is a POST of whole journal lines, with a `ShipmentEnvelope` as JSON in a header. The
server answers with a `Receipt` once the lines are on its disk. A sender repeats a shipment until
it has a receipt, and the store keeps one call for each id.

A sender is one process. While it has running calls, it ships at least every few seconds, if only
an empty body. The server presumes it dead after `SILENT_SECONDS`.
"""

from typing import Annotated

import msgspec

PATH = "/v1/journal"
HEADER = "Tooltrace-Shipment"
MAX_BODY_BYTES = 4 * 2**20
# The most totals of lost calls, or hash keys, that one envelope lists.
MAX_LISTED = 16
SILENT_SECONDS = 30
# A shipment whose clock is further off is refused with this status, and a `ShipmentRefusal`.
MAX_CLOCK_ERROR_SECONDS = 5
WRONG_CLOCK_STATUS = 409

_Sender = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,20}-[0-9a-f]{12}-[0-9]{1,10}\Z")]
_HashKey = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
_LossCount = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}\.[0-9]{1,12}\Z")]


class EnvelopeVersion(msgspec.Struct, frozen=True):
    """The part of an envelope that every release can read."""

    # The version of the journal's format that the lines have.
    format: int


class ShipmentEnvelope(EnvelopeVersion, frozen=True, omit_defaults=True):
    """Describes a shipment and its sender. It travels as JSON in the header `HEADER`."""

    # The process that wrote the lines, as `<time>-<random>-<process id>`.
    sender: _Sender
    # Seconds since 1970, with `clock_offset` added.
    sent_at: float
    # The seconds to add to the lines' times, to get the server's.
    clock_offset: Annotated[int, msgspec.Meta(gt=-(2**36), lt=2**36)] = 0
    # Some of these calls may have been shipped before with another offset.
    is_retimed: bool = False
    # The sender has nothing older to ship, so a call that has started and not ended is running.
    is_current: bool = False
    # The sender has died, and another process ships the last of its lines.
    has_died: bool = False
    # The sender could not write every end, so a call without one may not have died.
    has_gaps: bool = False
    # Totals of calls that will never be shipped, each as the text of a `LossCount`.
    lost: Annotated[tuple[_LossCount, ...], msgspec.Meta(max_length=MAX_LISTED)] = ()
    # The keys that the lines' hashes may have, so that the server can find masked values.
    hash_keys: Annotated[tuple[_HashKey, ...], msgspec.Meta(max_length=MAX_LISTED)] = ()


class Receipt(msgspec.Struct, frozen=True):
    """The server's reply once the lines are on its disk, apart from any that it rejected."""

    # Whether the server remembered the sender. If not, it needs the running calls' starts again.
    was_known: bool
    # How long to wait before shipping lines that are new. It grows with the number of senders.
    pause_seconds: Annotated[float, msgspec.Meta(ge=0, le=10)]
    # How many lines cannot be stored, how many of those were ends, and the first one's fault.
    rejected_lines: int = 0
    rejected_calls: Annotated[int, msgspec.Meta(ge=0, le=MAX_BODY_BYTES)] = 0
    cause: str = ""


class ShipmentRefusal(msgspec.Struct, frozen=True):
    """The server's reply when it has stored nothing of the shipment."""

    cause: str
    # Seconds since 1970.
    server_time: Annotated[float, msgspec.Meta(ge=0, lt=2**35)]
