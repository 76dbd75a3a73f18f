"""Masks all the text of one call, so that a secret found in one place is hidden in the others."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec import Struct

from tooltrace._model.declaration import MAX_LABEL_CHARS, TextKind
from tooltrace._model.record import FIELDS, MAX_ATTRIBUTES, AttributeValue, CallEvent, EventKind
from tooltrace._rules.masking.arguments import capture_attribute
from tooltrace._rules.masking.copier import ValueCopier
from tooltrace._rules.masking.hasher import FINGERPRINT_PATTERN, Hasher
from tooltrace._rules.masking.json_text import MAX_MEASURED_CHARS
from tooltrace._rules.masking.known_secrets import merge_secrets
from tooltrace._rules.masking.names import Kind, kind_of
from tooltrace._rules.masking.output import (
    MESSAGE_VALUES,
    PREVIEW_VALUES,
    Output,
    message_text,
    read_output,
    result_text,
    text_of_copy,
)
from tooltrace._rules.masking.redactor import CUT, REDACTED, Redactor

_MAX_INVALID_FIELDS = 50
_CONTENT, _IDENTIFIER = TextKind.CONTENT, TextKind.IDENTIFIER
_is_hex = re.compile("[0-9a-f]{16,64}").fullmatch
_FINGERPRINTED = re.compile(rf"(?s)(.*(?:{re.escape(REDACTED)}.*?|{CUT})){FINGERPRINT_PATTERN}")


class Masker(Struct, weakref=True, eq=False):
    """Masks and cuts values as the record's fields declare, and remembers the secrets it meets."""

    redactor: Redactor
    hasher: Hasher
    with_content: bool
    secrets: tuple[str, ...] = ()
    # The reference is weak, or tasks that each start the next would keep every masker alive.
    _caller: weakref.ref[Masker] | None = None

    def nest_in(self, caller: Masker) -> None:
        """Share secrets with the enclosing call, in both directions.

        If the enclosing call records no content, neither does this call, since its arguments may
        come from that content.
        """
        self.secrets, self._caller = caller.secrets, weakref.ref(caller)
        self.with_content &= caller.with_content

    def field(self, name: str, value: Any) -> Any:
        """Return what the record's field `name` may hold of `value`."""
        field = FIELDS[name]
        if field.text is None or value is None:
            return value
        if not self.with_content and (field.text is _CONTENT or field.hashes_content):
            return None
        if field.type is not str:
            return tuple(map(self._mask_label, value[:_MAX_INVALID_FIELDS]))
        text = value if isinstance(value, str) else str(value)
        if field.is_random and type(text) is str and _is_hex(text):
            return text
        if field.text is _IDENTIFIER:
            masked = self.redactor.label(text, MAX_LABEL_CHARS)
            return (
                masked if masked is text else self._with_fingerprint(text, masked, self._mask_label)
            )
        if field.text is _CONTENT or (field.may_echo and self.secrets):
            return self.redactor.text(text, field.limit, self.secrets)
        return self.redactor.label(text, field.limit)

    def message(self, text: str) -> str:
        """Return a message masked, whether or not content is recorded."""
        return self.redactor.text(text, FIELDS["error_message"].limit, self.secrets)

    def with_attribute(
        self, attributes: dict[str, AttributeValue], key: object, value: object
    ) -> dict[str, AttributeValue]:
        """Return a copy of `attributes` with this one added, if there is room for it."""
        name = message_text(key)
        label = self._mask_label(name)
        if label not in attributes and len(attributes) >= MAX_ATTRIBUTES:
            return attributes

        def mask(part: object) -> Any:
            return capture_attribute(name, part, self.redactor, self.secrets)

        masked = mask(value)
        if isinstance(masked, str) and REDACTED in masked:
            self.learn_from({name: value})
            # A password gets no fingerprint, since nobody looks calls up by one.
            if kind_of(name) in (Kind.HARMLESS, Kind.PERSONAL, Kind.PERSONAL_IF_LONG):
                masked = self._with_fingerprint(result_text(value), masked, mask)
        return attributes | {label: masked}

    def event(
        self, kind: EventKind, at: datetime, message: str | None, error_type: str | None
    ) -> CallEvent:
        """Return the masked event."""
        return CallEvent(
            kind, at, self.field("error_message", message), self.field("error_type", error_type)
        )

    def read_result(self, result: object, is_quoted: bool) -> Output:
        """Read a result, and learn the secrets that it names.

        `is_quoted` says that the call's message may repeat more of the result than its preview.
        """
        if type(result) is str:
            if is_quoted:
                self.learn_from(result)
            return read_output(result)
        # A caller may repeat any part of the result, too.
        values = MESSAGE_VALUES if is_quoted or self._caller else PREVIEW_VALUES
        output = read_output(result, self.redactor, values)
        if output.copier is not None:
            self.learn(output.copier.secrets())
        return output

    def text_of(self, value: object) -> str:
        """Return any value as the text of a message, and learn the secrets that it names."""
        if type(value) in (str, bytes, bytearray) or value is None:
            return result_text(value)
        return text_of_copy(self._copy_and_learn(value))

    def learn(self, secrets: tuple[str, ...]) -> None:
        """Mask these secrets from now on, in this call and in the calls around it."""
        masker = self if secrets else None
        while masker is not None:
            masker.secrets = merge_secrets(masker.secrets, secrets)
            masker = masker._caller() if masker._caller else None

    def learn_from(self, value: object) -> None:
        """Learn the secrets that a value names, in its structure or in its text."""
        if not self.with_content and self._caller is None:
            return
        if type(value) is str:
            self.learn(self.redactor.find_named_values(value))
        else:
            self._copy_and_learn(value)

    def _copy_and_learn(self, value: object) -> object:
        """Return a copy of `value` with its secret parts marked, and learn those secrets."""
        copier = ValueCopier(self.redactor, MAX_MEASURED_CHARS, MESSAGE_VALUES)
        copy = copier.copy_value(value)
        self.learn(copier.secrets())
        return copy

    def _mask_label(self, text: str) -> str:
        return self.redactor.label(text, MAX_LABEL_CHARS)

    def _with_fingerprint(self, text: str, masked: str, mask: Callable[[str], str]) -> str:
        """Add a fingerprint to a masked value, so that it can still be found and told apart.

        Without one, two conversations that are named by e-mail addresses would become one.
        """
        if masked == text:
            return masked
        earlier = _FINGERPRINTED.fullmatch(text) if len(text) < 1000 else None
        if earlier and mask(earlier[1]) == earlier[1]:
            return text
        return masked + self.hasher.suffix(text)
