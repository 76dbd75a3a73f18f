"""Holds whatever arrives to the recorder's rules for secrets and sizes."""

import os
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec

from tooltrace import _config
from tooltrace._errors import InputError
from tooltrace._intake.density import check_field
from tooltrace._model import journal_format
from tooltrace._model.record import CallRecord
from tooltrace._rules import records
from tooltrace._rules.masking import Hasher
from tooltrace._rules.outcomes import Verdict
from tooltrace._rules.received import Received
from tooltrace._rules.records import CallContext
from tooltrace._rules.remasking import remask
from tooltrace._store.local import lines

_MAX_PREPARED = 1_000


class Sanitizer:
    def __init__(self, folder: Path) -> None:
        """Take the settings in force, and the key of the store in `folder`, made if need be."""
        settings, self.folder = _config.load(), folder
        try:
            key = journal_format.create_store(folder).hash_key
        except OSError as error:
            raise InputError(f"cannot use the store {folder}: {error}") from None
        self.hasher = Hasher(os.environ.get(_config.HASH_KEY_VARIABLE) or key)
        self._defaults = records.prepare_defaults(settings, self.hasher)
        self.tool = lru_cache(_MAX_PREPARED)(partial(records.prepare_tool, self._defaults))

    def masked(self, field: str, text: str | None) -> Any:
        """Return what a field may hold of `text`, by the rules that hold for every tool."""
        return self._defaults.masker().field(field, text)

    def make_record(
        self,
        id: str,
        name: str,
        started_at: datetime,
        seconds: float | None,
        context: CallContext,
        arguments: Mapping[str, object] | None,
        content: object,
        verdict: Verdict,
        attributes: Mapping[str, object] = {},
    ) -> CallRecord:
        """Return the record of a call that another program saw. `arguments` may be unknown."""
        tool = self.tool(name)
        masker = tool.masker()
        start = records.make_start(tool, masker, id, started_at, arguments)
        start = records.with_context(start, context, masker)
        for key, value in attributes.items():
            start = records.with_attribute(start, key, value, masker)
        attempt = records.assess(verdict, content, tool.rules, masker)
        return storable(records.make_record(start, attempt, seconds, tool.rules.cost))

    def wanted(self, calls: list[Received]) -> list[Received]:
        """Leave out the calls of tools that have `record = false`."""
        return [call for call in calls if self._defaults.file.rules_for(call.record.tool).record]

    def record(self, claimed: dict[str, Any]) -> CallRecord:
        """Return the record with these fields. One that the recorder wrote comes out unchanged."""
        try:
            record = msgspec.convert(claimed, CallRecord, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            # The message can quote a value.
            raise InputError(self._defaults.redactor.text(str(error), 200)) from None
        check_field(record.arguments)
        if not (record.id and record.tool):
            raise InputError("its id or its tool is empty")
        return storable(remask(record, self.tool(record.tool)))


def storable(record: CallRecord) -> CallRecord:
    """Refuse now, while its place in the input is known, what the store would refuse later."""
    try:
        lines.parse(journal_format.encode_end(record))
    except lines.BAD_LINE as error:
        raise InputError(str(error)) from None
    if record.attempts < 1:
        raise InputError("attempts must be at least 1")
    return record
