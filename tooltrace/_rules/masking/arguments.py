"""Captures a call's arguments and attributes as masked text of bounded length."""

import json
import math
from collections.abc import Mapping

from msgspec import Struct

from tooltrace._guard import reraise_interrupt
from tooltrace._model.record import AttributeValue
from tooltrace._rules.masking.copier import ValueCopier, flat_strings
from tooltrace._rules.masking.hasher import Hasher
from tooltrace._rules.masking.json_text import dump_sorted, encode, encode_sorted
from tooltrace._rules.masking.masked_json import dump_masked
from tooltrace._rules.masking.objects import MAX_HASHED_BYTES
from tooltrace._rules.masking.redactor import REDACTED, Redactor

MAX_ARGUMENT_CHARS = 2_000
MAX_ATTRIBUTE_CHARS = 500


class Arguments(Struct, frozen=True, gc=False):
    """What is recorded of a call's arguments."""

    json: str
    # Nothing was masked, cut or replaced by a description, so the call can be replayed.
    complete: bool
    hash: str | None
    # The values that were masked by name, to be masked in all other text of the call.
    secrets: tuple[str, ...]


_UNREADABLE = Arguments("{}", False, None, ())


class UnparsedArguments(dict[str, object]):
    """Arguments that were not a JSON object. They are kept under the key `_unparsed`."""


def parse_arguments(given: object) -> Mapping[str, object] | None:
    """Return a mapping or JSON text as a mapping, or None if it is not a JSON object."""
    if isinstance(given, str | bytes):
        try:
            given = json.loads(given.strip() or "{}")
        except (ValueError, RecursionError):
            return None
    elif given is None:
        return {}
    return given if isinstance(given, Mapping) else None


def named_arguments(given: object) -> Mapping[str, object]:
    """Return any arguments as a mapping, which is `UnparsedArguments` if they are no object."""
    arguments = parse_arguments(given)
    return UnparsedArguments(_unparsed=given) if arguments is None else arguments


def capture_arguments(
    arguments: Mapping[str, object], redactor: Redactor, hasher: Hasher, known: tuple[str, ...] = ()
) -> Arguments:
    """Return the arguments as they are now, as a masked JSON object of bounded length."""
    try:
        arguments = dict(arguments)
        # Most arguments are a few harmless scalars. Not copying them saves a seventh of a call.
        strings = None if known else flat_strings(arguments, redactor)
        if strings is not None and (text := _json_if_clean(arguments, strings, redactor)):
            return Arguments(text, True, hasher.digest(encode_sorted(arguments)), ())
        copier = ValueCopier(redactor, MAX_HASHED_BYTES)
        if type(copy := copier.copy_value(arguments)) is not dict:
            return _UNREADABLE
        digest = _hash_arguments(copy, copier, hasher)
        is_small = copier.chars + copier.values <= MAX_ARGUMENT_CHARS
        is_plain = copier.is_plain and not (known or copier.has_odd_floats)
        if (
            is_small
            and is_plain
            and (text := _json_if_clean(copy, "\n".join(copier.texts), redactor))
        ):
            return Arguments(text, True, digest, ())
        secrets = copier.secrets()
        text, is_faithful = dump_masked(
            copy, MAX_ARGUMENT_CHARS, redactor, known + secrets, spaced=False
        )
        return Arguments(text, is_faithful and not copier.has_renamed_keys, digest, secrets)
    except Exception as fault:  # The mapping's own code failed, or the host's stack is nearly full.
        reraise_interrupt(fault)
        return _UNREADABLE


def capture_attribute(
    key: str, value: object, redactor: Redactor, known: tuple[str, ...] = ()
) -> AttributeValue:
    """Return what to record for `current_call().set(key, value)`."""
    copier = ValueCopier(redactor, MAX_ATTRIBUTE_CHARS, MAX_ATTRIBUTE_CHARS)
    copy = copier.copy_named_value(key, value)
    is_order_number = redactor.keeps_number(key, copy, known)
    if type(copy) is str:
        return copy if is_order_number else redactor.text(copy, MAX_ATTRIBUTE_CHARS, known)
    if copy is None or type(copy) is bool or (type(copy) is float and math.isfinite(copy)):
        return copy
    if type(copy) is int and -(2**63) <= copy < 2**63:
        return copy if is_order_number or redactor.is_clean(str(copy), known) else REDACTED
    text, _ = dump_masked(
        copy, MAX_ATTRIBUTE_CHARS, redactor, known + copier.secrets(), spaced=True
    )
    return text.strip('"')


def _json_if_clean(copy: object, strings: str, redactor: Redactor) -> str | None:
    """Return plain data as JSON, or nothing if `strings` may need masking or it needs cutting."""
    try:
        text = encode(copy).decode() if redactor.has_no_secret_hints(strings) else ""
    except UnicodeEncodeError:  # A lone surrogate, which `cut` replaces.
        return None
    return text if len(text) <= MAX_ARGUMENT_CHARS else None


def _hash_arguments(copy: object, copier: ValueCopier, hasher: Hasher) -> str | None:
    """Return the keyed hash of copied arguments, or None if the copy cannot identify them."""
    if not copier.is_identifiable or copier.chars > MAX_HASHED_BYTES:
        return None
    try:
        data = dump_sorted(copy, copier.has_odd_floats)
    except RecursionError:  # shared parts can nest deeper than they were read
        return None
    if copier.conversions:
        data += ascii(sorted(copier.conversions)).encode()
    return hasher.digest(data) if len(data) <= MAX_HASHED_BYTES else None
