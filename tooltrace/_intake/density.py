"""Refuses input that is small as text and huge once decoded, before anything decodes it.

Two bytes can become an object of a hundred, so a limit on bytes does not bound memory. The limits
here are about what the largest export of real spans has.
"""

from google.protobuf.descriptor import Descriptor

from tooltrace._errors import InputError

MAX_SPANS = 500_000
MAX_JSON_CONTAINERS = 1_750_000
MAX_MESSAGES = 3_000_000
# JSON's keys and values, or protobuf's fields.
MAX_VALUES = 6_500_000
_CHUNK_CHARS = 2**20
_MAX_DEPTH = 100
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class TooDenseError(InputError):
    """The input holds more values than can be decoded in bounded memory."""

    def __init__(self, most: int, what: str) -> None:
        super().__init__(f"one export may hold at most {most:,} {what}: split it into smaller ones")


def check_json(text: str) -> None:
    """Raise TooDenseError if a JSON text has too many containers or values."""
    if len(text) <= MAX_JSON_CONTAINERS:
        return
    # Punctuation inside strings does not count. Without these escapes, every quote is a string's.
    text = text.replace("\\\\", "").replace('\\"', "")
    counter, quotes = _PunctuationCounter(), 0
    for start in range(0, len(text), _CHUNK_CHARS):
        pieces = text[start : start + _CHUNK_CHARS].split('"')
        counter.count("".join(pieces[quotes % 2 :: 2]))
        quotes += len(pieces) - 1


def check_field(value: object) -> None:
    """Raise TooDenseError if an attribute is JSON text with too many containers or values.

    Arguments and results come as text that is decoded later, so `check_json` does not see them.
    """
    is_long = isinstance(value, str) and len(value) > MAX_JSON_CONTAINERS
    if is_long and (text := str(value)).lstrip().startswith(("{", "[")):
        _PunctuationCounter().count(text)


def check_protobuf(data: bytes, message: Descriptor) -> None:
    """Raise TooDenseError if an encoded `message` has too many spans, messages or fields.

    Data that is not protobuf raises ValueError or IndexError.
    """
    if len(data) <= MAX_MESSAGES:
        return
    at = spans = messages = 0
    inside = [(len(data), message)]
    for _ in range(MAX_VALUES + 1):
        if at >= len(data):
            return
        while at >= inside[-1][0]:
            inside.pop()
        tag, at = _varint(data, at)
        if tag & 7 in _FIXED_BYTES:
            at += _FIXED_BYTES[tag & 7]
            continue
        if tag & 7 not in (_VARINT, _DELIMITED) or len(inside) > _MAX_DEPTH:
            raise ValueError("not protobuf")
        length, at = _varint(data, at)
        if tag & 7 == _VARINT:
            continue
        field = inside[-1][1].fields_by_number.get(tag >> 3)
        if field is None or field.message_type is None:
            at += length
            continue
        inside.append((at + length, field.message_type))
        if (spans := spans + (field.name == "spans")) > MAX_SPANS:
            raise TooDenseError(MAX_SPANS, "spans")
        if (messages := messages + 1) > MAX_MESSAGES:
            raise TooDenseError(MAX_MESSAGES, "messages")
    raise TooDenseError(MAX_VALUES, "fields")


class _PunctuationCounter:
    """Estimates JSON's containers and values from its punctuation, and raises past the limits."""

    containers = values = 0

    def count(self, text: str) -> None:
        opened = text.count("{") + text.count("[")
        self.containers += opened
        self.values += opened + text.count(",") + text.count(":")
        if self.containers > MAX_JSON_CONTAINERS:
            raise TooDenseError(MAX_JSON_CONTAINERS, "objects and arrays")
        if self.values > MAX_VALUES:
            raise TooDenseError(MAX_VALUES, "keys and values")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Decode the protobuf varint at an offset, and return it with the offset after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number is too long")
