"""Reads a call's result once, and gives its size, its masked start and its hash."""

import json
from typing import Any

from msgspec import Struct

from tooltrace._model.record import FIELDS
from tooltrace._rules.masking.copier import ValueCopier
from tooltrace._rules.masking.json_text import MAX_MEASURED_CHARS, Placeholder, dump, dump_if_plain
from tooltrace._rules.masking.masked_json import dump_masked_prefix
from tooltrace._rules.masking.redactor import CUT, LOOKAHEAD, Redactor, cut
from tooltrace._rules.masking.tokens import MEDIA_TOKENS, estimate_tokens, is_media

MAX_PREVIEW_CHARS = FIELDS["output_preview"].limit
# How many values of a structure are searched for secrets, to fill a preview or the longest message.
PREVIEW_VALUES, MESSAGE_VALUES = 250, 3_000
# How much of each end of a long output is hashed.
_HASHED_END = 256
_MAX_BLOCKS = 200
# With more text than this, joining a structure's strings costs more than masking the first few.
_MAX_JOINED_CHARS = 64_000
_BUILT_IN = Redactor()


class Output(Struct, frozen=True):
    """A result as text, with nothing masked yet. It holds none of the host's mutable objects."""

    # For bytes, this is their description.
    text: str
    chars: int
    tokens: int | None
    # What to hash. It is None if different results could have the same text.
    identity: bytes | None
    # For a structure, a copy of its start with the secrets marked, and the copier that made it.
    copy: object = None
    copier: ValueCopier | None = None

    def preview(self, redactor: Redactor, known: tuple[str, ...] = ()) -> str:
        """Return the masked start of the result. `known` holds secrets to mask wherever seen."""
        copier = self.copier
        if copier is None or type(self.copy) in (str, Placeholder):
            return redactor.text(self.text, MAX_PREVIEW_CHARS, known)
        # Most structures hold no secret, and this spares masking each of their strings.
        if copier.is_plain and not known and copier.chars <= _MAX_JOINED_CHARS:
            strings = "\n".join(copier.texts)[: MAX_PREVIEW_CHARS + LOOKAHEAD]
            if redactor.has_no_secret_hints(strings):
                return cut(self.text, MAX_PREVIEW_CHARS)
        try:
            return dump_masked_prefix(self.copy, MAX_PREVIEW_CHARS, redactor, known)
        except RecursionError:  # The host's stack is nearly full.
            return CUT


def read_output(
    result: object, redactor: Redactor | None = None, max_values: int = PREVIEW_VALUES
) -> Output:
    """Read a result as text. With a redactor, mark the secrets among its first `max_values`."""
    if type(result) is str:
        return Output(result, len(result), estimate_tokens(result), _bytes_to_hash(result))
    if result is None:
        return Output("", 0, 0, b"null")
    if type(result) is bytes or type(result) is bytearray:
        ends = b"%d bytes " % len(result) + result[:_HASHED_END] + result[-_HASHED_END:]
        return Output(f"<{len(result)} bytes>", len(result), None, ends)
    try:
        copier = ValueCopier(redactor, MAX_MEASURED_CHARS, max_values)
        copy = copier.copy_value(result)
        text, chars, is_identifiable = _measure(result, copy, copier)
        identity = _bytes_to_hash(text) if is_identifiable else None
        tokens = _estimate_result_tokens(result, text, chars)
    except RecursionError:  # The host's stack is nearly full.
        return Output(CUT, 1, None, None)
    # An object that stands for None, as an enum may, has no text to preview.
    return Output(text, chars, tokens, identity, copy, None if copy is None else copier)


def result_text(result: object) -> str:
    """Return a result as text, with nothing masked. Text that is recorded uses `message_text`."""
    if type(result) is str:
        return result
    if type(result) is bytes or type(result) is bytearray:
        return result.decode(errors="replace")
    return read_output(result).text


def message_text(value: object, redactor: Redactor = _BUILT_IN) -> str:
    """Return a value as text, without the parts that only its structure shows to be secret.

    The text still has to pass `Redactor.text`, as any string does.
    """
    if type(value) in (str, bytes, bytearray) or value is None:
        return result_text(value)
    return text_of_copy(ValueCopier(redactor, MAX_MEASURED_CHARS, MESSAGE_VALUES).copy_value(value))


def text_of_copy(copy: object) -> str:
    """Return a copied value as text, with a mask in place of each part that is marked secret."""
    if type(copy) is Placeholder:
        return copy.shown
    if type(copy) is str:
        return copy
    return json.dumps(copy, ensure_ascii=False, default=lambda placeholder: placeholder.shown)


def _estimate_result_tokens(result: object, text: str, chars: int) -> int:
    """Estimate a result's tokens. Each image, sound or file in it counts as a fixed number."""
    parts = result if type(result) is list or type(result) is tuple else [result]
    if len(parts) > _MAX_BLOCKS or not any(map(is_media, parts)):
        return estimate_tokens(text, chars)
    return sum(MEDIA_TOKENS if is_media(p) else estimate_tokens(result_text(p)) for p in parts)


def _measure(result: object, copy: Any, copier: ValueCopier) -> tuple[str, int, bool]:
    """Return a result's text, its length, and whether no other value has that text.

    The copy may hold only the start of the result. Then the rest is read to measure it.
    """
    if copier.is_cut:
        if (text := dump_if_plain(result)) is not None:
            return text, len(text), True
        copier = ValueCopier(None, MAX_MEASURED_CHARS)
        copy = copier.copy_value(result)
    if type(copy) is str:
        return copy, len(copy), True
    if type(copy) is Placeholder:
        return copy.shown, len(copy.shown), False
    if copier.chars > MAX_MEASURED_CHARS:
        return CUT, copier.chars, False
    text = "" if copy is None else dump(copy, copier.has_odd_floats)
    return text, 0 if text in ("[]", "{}") else len(text), copier.is_identifiable


def _bytes_to_hash(text: str) -> bytes:
    """Return all of a short text, or the length and both ends of a long one."""
    if len(text) > 2 * _HASHED_END:
        text = f"{len(text)} {text[:_HASHED_END]}{text[-_HASHED_END:]}"
    return text.encode("utf-8", "surrogatepass")
