"""What is recorded of a call's result."""

from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.json import format as reformat

from tooltrace._model.record import FIELDS
from tooltrace._rules.masking.fitting import fit
from tooltrace._rules.masking.hasher import Hasher
from tooltrace._rules.masking.json_text import (
    MAX_MEASURED_CHARS,
    StandIn,
    dump,
    dump_if_plain,
    encode,
)
from tooltrace._rules.masking.redactor import CUT, Redactor
from tooltrace._rules.masking.snapshot import Snapshot, flat_texts
from tooltrace._rules.masking.tokens import MEDIA_TOKENS, estimate_tokens, is_media

MAX_PREVIEW_CHARS = FIELDS["output_preview"].limit
# Enough to fill a preview.
_PREVIEW_VALUES = 250
# How much of each end of a long output is hashed.
_HASHED_END = 256
_MAX_FLAT_ITEMS = 32
_MAX_BLOCKS = 200


class Output(Struct, gc=False):
    chars: int
    tokens: int | None
    preview: str | None = None
    hash: str | None = None


def capture_output(
    result: object, redactor: Redactor, hasher: Hasher, known: tuple[str, ...] = ()
) -> Output:
    """Return the size of a result as text, its masked start, and its fingerprint."""
    if type(result) is str:
        preview = redactor.text(result, MAX_PREVIEW_CHARS, known)
        return Output(len(result), estimate_tokens(result), preview, hasher.digest(_ends(result)))
    try:
        if type(result) is dict and 0 < len(result) <= _MAX_FLAT_ITEMS and not known:
            flat = result.copy()
            texts = flat_texts(flat, redactor)
            if texts is not None and redactor.has_no_secret_hints(texts):
                data = reformat(encode(flat), indent=0)
                if len(text := data.decode()) <= MAX_PREVIEW_CHARS:
                    return Output(len(text), _tokens(flat, text), text, hasher.digest(data))
    except UnicodeEncodeError:
        pass
    try:
        return _capture_any(result, redactor, hasher, known)
    except RecursionError:  # the host's stack is nearly full
        return Output(1, None, CUT)


def measure_output(result: object) -> Output:
    """Return the sizes that `capture_output` gives, and nothing of the content."""
    if type(result) is str:
        return Output(len(result), estimate_tokens(result))
    if type(result) is bytes or type(result) is bytearray:
        return Output(len(result), None)
    text, chars, _ = _measure_alone(result)
    return Output(chars, _tokens(result, text, chars))


def result_text(result: object) -> str:
    """Return a result as text, with nothing masked. What is recorded takes `message_text`."""
    if type(result) is str:
        return result
    if type(result) is bytes or type(result) is bytearray:
        return result.decode(errors="replace")
    return _measure_alone(result).text


class _Measured(NamedTuple):
    text: str
    chars: int
    # No other value has this text.
    is_identifiable: bool


def _capture_any(
    result: object, redactor: Redactor, hasher: Hasher, known: tuple[str, ...]
) -> Output:
    if result is None:
        return Output(0, 0, "", hasher.digest(b"null"))
    if type(result) is bytes or type(result) is bytearray:
        ends = b"%d bytes " % len(result) + result[:_HASHED_END] + result[-_HASHED_END:]
        return Output(len(result), None, f"<{len(result)} bytes>", hasher.digest(ends))
    snapshot = Snapshot(redactor, MAX_MEASURED_CHARS, _PREVIEW_VALUES)
    copy = snapshot.take(result)
    text, chars, is_identifiable = _measure(result, copy, snapshot)
    if type(copy) is str or type(copy) is StandIn:
        preview = redactor.text(text, MAX_PREVIEW_CHARS, known)
    elif (
        snapshot.is_plain
        and chars <= MAX_PREVIEW_CHARS
        and not known
        and text.isprintable()
        and redactor.has_no_secret_hints("\n".join(snapshot.texts))
    ):
        preview = text
    else:
        secrets = known + snapshot.secrets()
        preview, _ = fit(copy, MAX_PREVIEW_CHARS, redactor, secrets, spaced=True)
    digest = hasher.digest(_ends(text)) if is_identifiable else None
    return Output(chars, _tokens(result, text, chars), preview, digest)


def _tokens(result: object, text: str, chars: int | None = None) -> int:
    parts = result if type(result) is list or type(result) is tuple else [result]
    if len(parts) > _MAX_BLOCKS or not any(map(is_media, parts)):
        return estimate_tokens(text, chars)
    return sum(MEDIA_TOKENS if is_media(p) else estimate_tokens(result_text(p)) for p in parts)


def _measure_alone(result: object) -> _Measured:
    try:
        snapshot = Snapshot(None, MAX_MEASURED_CHARS, _PREVIEW_VALUES)
        return _measure(result, snapshot.take(result), snapshot)
    except RecursionError:
        return _Measured(CUT, 1, False)


def _measure(result: object, copy: Any, snapshot: Snapshot) -> _Measured:
    """Measure a result, given a snapshot that may hold only its start."""
    if snapshot.is_cut:
        if (text := dump_if_plain(result)) is not None:
            return _Measured(text, len(text), True)
        snapshot = Snapshot(None, MAX_MEASURED_CHARS)
        copy = snapshot.take(result)
    if type(copy) is str:
        return _Measured(copy, len(copy), True)
    if type(copy) is StandIn:
        return _Measured(copy.shown, len(copy.shown), False)
    if snapshot.chars > MAX_MEASURED_CHARS:
        return _Measured(CUT, snapshot.chars, False)
    text = "" if copy is None else dump(copy, snapshot.has_odd_floats)
    return _Measured(text, 0 if text in ("[]", "{}") else len(text), snapshot.is_identifiable)


def _ends(text: str) -> bytes:
    if len(text) > 2 * _HASHED_END:
        text = f"{len(text)} {text[:_HASHED_END]}{text[-_HASHED_END:]}"
    return text.encode("utf-8", "surrogatepass")
