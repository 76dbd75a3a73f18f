"""Holds whatever arrives to the recorder's rules for secrets and sizes."""

import json
import os
import re
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from tooltrace import _config
from tooltrace import _journal_format as journal_format
from tooltrace._capture.call import MAX_ERROR_TYPE_CHARS, MAX_EVENTS, MAX_MESSAGE_CHARS
from tooltrace._capture.content import Hasher, Redactor, capture_arguments
from tooltrace._capture.content.arguments import MAX_ARGUMENT_CHARS
from tooltrace._capture.content.output import MAX_PREVIEW_CHARS
from tooltrace._capture.current import MAX_ATTRIBUTES
from tooltrace._capture.runtime import MAX_LABEL_CHARS
from tooltrace._errors import InputError
from tooltrace._record import AttributeValue, CallEvent, CallRecord
from tooltrace._store import lines

_MAX_INVALID_FIELDS = 50
_FINGERPRINT = re.compile(r"#[0-9a-f]{16}\Z")
_NAMES = ("service", "release", "tool", "outcome_rule", "category")
_IDENTIFIERS = (
    *("id", "retry_of", "parent_id", "conversation_id", "run_id", "tool_call_id"),
    *("agent", "trace_id", "span_id", "arguments_hash", "output_hash", "schema_hash"),
)


class Screen:
    def __init__(self, folder: Path) -> None:
        """Take the settings in force, and the key of the store in `folder`, made if need be."""
        settings = _config.load()
        try:
            key = journal_format.create_store(folder).hash_key
        except OSError as error:
            raise InputError(f"cannot use the store {folder}: {error}") from None
        self.hasher = Hasher(os.fsencode(os.environ.get("TOOLTRACE_HASH_KEY") or key))
        self.redactor = Redactor(settings.redact)
        self.with_content = settings.capture_content

    def identifier(self, text: str | None) -> str | None:
        """Return it masked. Two that differ only in what is masked or cut stay different."""
        if text is None or self.redactor.label(text, MAX_LABEL_CHARS) == text:
            return text
        shown = _FINGERPRINT.sub("", text)
        if shown != text and self.redactor.text(shown, MAX_LABEL_CHARS) == shown:
            return text
        fingerprint = self.hasher.digest(text.encode(errors="replace"))
        return f"{self.redactor.label(text, MAX_LABEL_CHARS)}#{fingerprint}"

    def message(self, text: str | None, secrets: tuple[str, ...] = ()) -> str | None:
        if text is None or not self.with_content:
            return None
        return self.redactor.text(text, MAX_MESSAGE_CHARS, secrets)

    def error_type(self, text: str | None, secrets: tuple[str, ...] = ()) -> str | None:
        return text and self.redactor.text(text, MAX_ERROR_TYPE_CHARS, secrets)

    def _label(self, text: str) -> str:
        return self.redactor.label(text, MAX_LABEL_CHARS)

    def fields(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(self._label, names[:_MAX_INVALID_FIELDS]))

    def record(self, claimed: dict[str, Any]) -> CallRecord:
        """Return the record with these fields. One that the recorder wrote comes out unchanged."""
        try:
            record = msgspec.convert(claimed, CallRecord, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            # The message can quote a value.
            raise InputError(self.redactor.text(str(error), 200)) from None
        if not (record.id and record.tool):
            raise InputError("its id or its tool is empty")
        changes: dict[str, Any] = {
            key: self.identifier(getattr(record, key)) for key in _IDENTIFIERS
        }
        for key in _NAMES:
            name = getattr(record, key)
            changes[key] = name and self._label(name)
        arguments, secrets = self._arguments(record.arguments)
        is_whole = self.with_content and arguments == record.arguments
        preview = record.output_preview if self.with_content else None
        if not self.with_content:
            changes |= {"arguments_hash": None, "output_hash": None}
        return storable(
            msgspec.structs.replace(
                record,
                **changes,
                arguments=arguments,
                arguments_complete=record.arguments_complete and is_whole,
                output_preview=preview and self.redactor.text(preview, MAX_PREVIEW_CHARS, secrets),
                error_type=self.error_type(record.error_type, secrets),
                error_message=self.message(record.error_message, secrets),
                invalid_fields=self.fields(record.invalid_fields),
                attributes=self._attributes(record.attributes, secrets),
                events=tuple(self._event(event, secrets) for event in record.events[-MAX_EVENTS:]),
            )
        )

    def _arguments(self, text: str | None) -> tuple[str | None, tuple[str, ...]]:
        if text is None or not self.with_content:
            return None, ()
        try:
            given = json.loads(text)
        except (ValueError, RecursionError):  # A limit on the length of attributes cuts it.
            given = text
        named = given if isinstance(given, dict) else {"input": given}
        masked = capture_arguments(named, self.redactor, self.hasher)
        secrets = masked.secrets
        if len(text) > MAX_ARGUMENT_CHARS or text.encode(errors="replace").decode() != text:
            return masked.json, secrets
        # Written anew, the same arguments may be spaced otherwise. A repeated key may hide one.
        return text if _tokens(text) == _tokens(masked.json) else masked.json, secrets

    def _attributes(
        self, given: dict[str, AttributeValue], secrets: tuple[str, ...]
    ) -> dict[str, AttributeValue]:
        kept = {}
        for key, value in islice(given.items(), MAX_ATTRIBUTES):
            kept[self._label(key)] = self.redactor.attribute(key, value, secrets)
        return kept

    def _event(self, event: CallEvent, secrets: tuple[str, ...]) -> CallEvent:
        message = self.message(event.message, secrets)
        return CallEvent(event.kind, event.at, message, self.error_type(event.error_type, secrets))


def storable(record: CallRecord) -> CallRecord:
    """Refuse now, while its place in the input is known, what the store would refuse later."""
    try:
        lines.parse(journal_format.encode_end(record))
    except lines.BAD_LINE as error:
        raise InputError(str(error)) from None
    if record.attempts < 1:
        raise InputError("attempts must be at least 1")
    return record


def _tokens(text: str) -> object:
    try:
        return repr(json.loads(text, object_pairs_hook=tuple))
    except (ValueError, RecursionError):
        return text
