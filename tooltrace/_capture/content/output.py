"""What is recorded of a call's result."""

from typing import Any, NamedTuple

from msgspec.json import format as reformat

from tooltrace._capture.content.fitting import fit
from tooltrace._capture.content.hasher import Hasher
from tooltrace._capture.content.redactor import Redactor
from tooltrace._capture.content.snapshot import Snapshot, StandIn, encode, flat_texts

MAX_PREVIEW_CHARS = 500
# A structure with more text than this is not written out to be measured.
_MAX_MEASURED_CHARS = 64_000_000
# How much of each end of a long output is hashed.
_HASHED_END = 256
_MAX_FLAT_ITEMS = 32


class Output(NamedTuple):
    chars: int
    preview: str
    hash: str | None


# Skips the generated constructor, which is a tenth of the time taken by a short result.
_new = tuple.__new__


def capture_output(
    result: object, redactor: Redactor, hasher: Hasher, known: tuple[str, ...] = ()
) -> Output:
    """Return the length of a result as text, its masked start, and its fingerprint."""
    if type(result) is str:
        preview = redactor.text(result, MAX_PREVIEW_CHARS, known)
        return _new(Output, (len(result), preview, _fingerprint(result, hasher)))
    try:
        if type(result) is dict and 0 < len(result) <= _MAX_FLAT_ITEMS and not known:
            flat = result.copy()
            texts = flat_texts(flat, redactor.plain_keys, MAX_PREVIEW_CHARS)
            if texts is not None and redactor.clears(texts):
                data = reformat(encode(flat), indent=0)
                if len(text := data.decode()) <= MAX_PREVIEW_CHARS:
                    return _new(Output, (len(text), text, hasher.digest(data)))
    except UnicodeEncodeError:
        pass
    try:
        return _capture_any(result, redactor, hasher, known)
    except RecursionError:  # the host's stack is nearly full
        return Output(1, "…", None)


def output_chars(result: object) -> int:
    """Return `capture_output(result, ...).chars`."""
    if type(result) is str or type(result) is bytes or type(result) is bytearray:
        return len(result)
    snapshot = Snapshot(None, _MAX_MEASURED_CHARS)
    copy = snapshot.take(result)
    return _length(copy, _text(copy, snapshot), snapshot)


def result_text(result: object) -> str:
    """Return a result as text, with nothing masked."""
    if type(result) is str:
        return result
    if type(result) is bytes or type(result) is bytearray:
        return result.decode(errors="replace")
    snapshot = Snapshot(None, _MAX_MEASURED_CHARS)
    return _text(snapshot.take(result), snapshot)


def _capture_any(
    result: object, redactor: Redactor, hasher: Hasher, known: tuple[str, ...]
) -> Output:
    if type(result) is bytes or type(result) is bytearray:
        ends = b"%d bytes " % len(result) + result[:_HASHED_END] + result[-_HASHED_END:]
        return Output(len(result), f"<{len(result)} bytes>", hasher.digest(ends))
    snapshot = Snapshot(redactor, _MAX_MEASURED_CHARS)
    copy = snapshot.take(result)
    text = _text(copy, snapshot)
    if type(copy) is str or type(copy) is StandIn:
        preview = redactor.text(text, MAX_PREVIEW_CHARS, known)
    elif copy is None:
        preview = ""
    elif (
        snapshot.is_plain
        and snapshot.chars <= len(text) <= MAX_PREVIEW_CHARS
        and not known
        and text.isprintable()
        and redactor.clears(snapshot.texts)
    ):
        preview = text
    else:
        secrets = known + snapshot.secrets()
        preview, _ = fit(copy, MAX_PREVIEW_CHARS, redactor, secrets, spaced=True)
    digest = None
    if snapshot.is_identifiable and (type(copy) is str or snapshot.chars <= _MAX_MEASURED_CHARS):
        digest = _fingerprint(snapshot.dump(copy) if type(copy) is StandIn else text, hasher)
    return Output(_length(copy, text, snapshot), preview, digest)


def _text(copy: Any, snapshot: Snapshot) -> str:
    if type(copy) is str:
        return copy
    if type(copy) is StandIn:
        return copy.shown
    if copy is None:
        return ""
    return snapshot.dump(copy) if snapshot.chars <= _MAX_MEASURED_CHARS else "…"


def _length(copy: object, text: str, snapshot: Snapshot) -> int:
    if text in ("[]", "{}") and type(copy) is not str:
        return 0
    return snapshot.chars if snapshot.chars > _MAX_MEASURED_CHARS else len(text)


def _fingerprint(text: str, hasher: Hasher) -> str:
    if len(text) > 2 * _HASHED_END:
        text = f"{len(text)} {text[:_HASHED_END]}{text[-_HASHED_END:]}"
    return hasher.digest(text.encode("utf-8", "surrogatepass"))
