"""Holds whatever arrives to the recorder's rules for secrets and sizes."""

import os
from pathlib import Path
from typing import Any

import msgspec

from tooltrace import _config
from tooltrace._errors import InputError
from tooltrace._intake.density import check_field
from tooltrace._model import journal_format
from tooltrace._model.record import CallRecord
from tooltrace._rules.builder import RecordBuilder, redactor_for
from tooltrace._rules.masking import Hasher
from tooltrace._rules.received import Received
from tooltrace._store.local import lines


class Sanitizer:
    def __init__(self, folder: Path) -> None:
        """Take the settings in force, and the key of the store in `folder`, made if need be."""
        settings, self.folder = _config.load(), folder
        try:
            key = journal_format.create_store(folder).hash_key
        except OSError as error:
            raise InputError(f"cannot use the store {folder}: {error}") from None
        hasher = Hasher(os.environ.get(_config.HASH_KEY_VARIABLE) or key)
        redactor, self._file = redactor_for(settings.redact), settings.file
        self._blank = RecordBuilder(redactor, hasher, settings.capture_content, file=self._file)

    def builder(self) -> RecordBuilder:
        return self._blank.copy()

    def wanted(self, calls: list[Received]) -> list[Received]:
        """Leave out the calls of tools that have `record = false`."""
        return [call for call in calls if self._file.rules_for(call.record.tool).record]

    def record(self, claimed: dict[str, Any]) -> CallRecord:
        """Return the record with these fields. One that the recorder wrote comes out unchanged."""
        try:
            record = msgspec.convert(claimed, CallRecord, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            # The message can quote a value.
            raise InputError(self._blank.redactor.text(str(error), 200)) from None
        check_field(record.arguments)
        if not (record.id and record.tool):
            raise InputError("its id or its tool is empty")
        return storable(self.builder().rebuild(record))


def storable(record: CallRecord) -> CallRecord:
    """Refuse now, while its place in the input is known, what the store would refuse later."""
    try:
        lines.parse(journal_format.encode_end(record))
    except lines.BAD_LINE as error:
        raise InputError(str(error)) from None
    if record.attempts < 1:
        raise InputError("attempts must be at least 1")
    return record
