"""Masks and bounds the calls that arrive from elsewhere, by the recorder's own rules."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tooltrace import _config
from tooltrace._errors import InputError
from tooltrace._intake.density import check_field
from tooltrace._model import journal_format
from tooltrace._model.catalogue import CatalogueEntry, Offer
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._rules import records
from tooltrace._rules.masking import Hasher
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.offers import OfferMaker, remask_entry, turn_id_of
from tooltrace._rules.outcomes import Verdict
from tooltrace._rules.received import ReceivedCall
from tooltrace._rules.records import CallContext, PreparedTool
from tooltrace._rules.remasking import remask
from tooltrace._store.local import lines

_MAX_PREPARED = 1_000


class SharedFields(NamedTuple):
    """What many calls have in common. Masking it once saves a tenth of a transcript's time."""

    context: CallContext
    attributes: tuple[tuple[str, str], ...]


class Sanitizer:
    """Makes records that are safe to store from calls that another program saw."""

    def __init__(self, folder: Path) -> None:
        """Load the settings and the hash key of the store in `folder`, creating it if need be."""
        settings, self.folder = _config.load(), folder
        try:
            key = journal_format.create_store(folder).hash_key
        except OSError as error:
            raise InputError(f"cannot use the store {folder}: {error}") from None
        self.hasher = Hasher(os.environ.get(_config.HASH_KEY_VARIABLE) or key)
        self._defaults = records.prepare_defaults(settings, self.hasher)
        self.tool = lru_cache(_MAX_PREPARED)(partial(records.prepare_tool, self._defaults))
        self._tool_with = lru_cache(_MAX_PREPARED)(self._prepare_with)
        self._offers = OfferMaker(self.tool)

    def is_stricter_for(self, tool: str) -> bool:
        """Say whether the settings hide more of a tool's calls than the built-in masking does."""
        prepared = self.tool(tool)
        return bool(prepared.redactor.rules) or not prepared.with_content

    def mask_field(self, field: str, text: str | None) -> Any:
        """Mask and cut `text` for a record's field, by the rules that hold for every tool."""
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
        shared: SharedFields | None = None,
    ) -> CallRecord:
        """Return the record of a call that another program saw. `arguments` may be unknown."""
        tool = self._tool_with(name, shared) if shared else self.tool(name)
        masker = tool.masker()
        start = records.make_start(tool, masker, id, started_at, arguments)
        start = records.with_context(start, context, masker)
        if shared and masker.secrets:  # The arguments' secrets may be in the attributes too.
            attributes = {**dict(shared.attributes), **attributes}
        for key, value in attributes.items():
            start = records.with_attribute(start, key, value, masker)
        attempt = records.assess(verdict, content, tool.rules, masker, file=tool.file)
        return check_storable(records.make_record(start, attempt, seconds, tool.rules.cost))

    def _prepare_with(self, name: str, shared: SharedFields) -> PreparedTool:
        """Return a prepared tool whose template already has the shared fields, masked."""
        tool = self.tool(name)
        start = records.with_context(tool.template, shared.context, masker := tool.masker())
        for key, value in shared.attributes:
            start = records.with_attribute(start, key, value, masker)
        return msgspec.structs.replace(tool, template=start)

    def make_offer(
        self,
        turn_id: object,
        started_at: datetime,
        context: CallContext,
        definitions: Sequence[ToolDefinition],
        deferred: Sequence[ToolDefinition] = (),
        attributes: Mapping[str, object] = {},
    ) -> Offer | None:
        """Return what another program offered a model in one turn, or None if that is no tool.

        Turns with equal ids count once. `LocalSession.add_catalogue` stores the offer's entries.
        """
        masker = self._defaults.masker()
        start = records.make_start(self._defaults, masker, turn_id_of(turn_id), started_at, None)
        start = records.with_context(start, context, masker)
        for key, value in attributes.items():
            start = records.with_attribute(start, key, value, masker)
        check_storable(start := msgspec.structs.replace(start, outcome=Outcome.OK))
        return self._offers.offer(lines.check_call(start), definitions, deferred)

    def mask_catalogue_entry(self, entry: CatalogueEntry) -> CatalogueEntry | None:
        """Mask a turn, toolset or definition by the settings here. None means to leave it out."""
        return remask_entry(entry, self.tool)

    def recording_rules(self) -> list[tuple[str, bool]]:
        """Return the patterns of tools that `record` is set for, each with its value."""
        tables = self._defaults.file.tools.items()
        return [(pattern, keys["record"]) for pattern, keys in tables if "record" in keys]

    def without_excluded(self, calls: list[ReceivedCall]) -> list[ReceivedCall]:
        """Leave out the calls of tools that have `record = false`."""
        return [call for call in calls if self._defaults.file.rules_for(call.record.tool).record]

    def parse_record(self, claimed: dict[str, Any]) -> CallRecord:
        """Validate and mask a record's fields. One that the recorder wrote comes out unchanged."""
        try:
            record = msgspec.convert(claimed, CallRecord, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            # The message can quote a value.
            raise InputError(self._defaults.redactor.text(str(error), 200)) from None
        check_field(record.arguments)
        if not (record.id and record.tool):
            raise InputError("its id or its tool is empty")
        return check_storable(remask(record, self.tool(record.tool)))


def check_storable(record: CallRecord) -> CallRecord:
    """Return the record, or raise InputError if the store would refuse it.

    Checking early lets the message say where in the input the record is.
    """
    try:
        lines.parse(journal_format.encode_end(record))
    except lines.BAD_LINE as error:
        raise InputError(str(error)) from None
    if record.attempts < 1:
        raise InputError("attempts must be at least 1")
    return record
