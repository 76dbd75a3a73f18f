"""Stores the calls of transcripts in place of what earlier imports made of them."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from tooltrace._model.catalogue import CatalogueEntry, TurnRecord
from tooltrace._model.declaration import TextKind
from tooltrace._model.record import FIELDS, CallRecord
from tooltrace._rules.transcribed import COMMAND, TranscriptRecord
from tooltrace._store.local import schema
from tooltrace._store.local.store import LocalSession

_CALLS_PER_QUERY = 20_000
_NO_CONTENT = {
    name: None
    for name, field in FIELDS.items()
    if field.text is TextKind.CONTENT or field.hashes_content
}


class _StoredCall(NamedTuple):
    """The columns of a stored call that decide how a new import replaces it."""

    id: str
    service: str
    tool: str
    started_at: datetime
    conversation_id: str | None
    agent: str | None
    arguments: str | None
    output_hash: str | None
    output_chars: int | None


class StoreCounts(NamedTuple):
    """Counts the calls that an import added, and the stored ones that it corrected."""

    new: int
    # Stored records that were replaced, by one record or by several.
    corrected: int


def store_transcript_calls(
    session: LocalSession,
    calls: Iterable[TranscriptRecord],
    catalogue: Iterable[CatalogueEntry],
    *,
    sets_service: bool,
) -> StoreCounts:
    """Store transcripts' calls and catalogue entries, replacing earlier imports of those calls.

    Of several calls with one id, the first is stored. A stored call keeps its service, unless
    `sets_service`.
    """
    seen: set[str] = set()
    copied: set[str] = set()
    superseded: set[str] = set()
    # Each conversation with calls, and the service that its stored calls keep.
    services: dict[str | None, str | None] = {}

    def records() -> Iterator[CallRecord]:
        """Yield each record to store, and note the copied and superseded ids on the way."""
        remaining = iter(calls)
        while group := list(islice(remaining, _CALLS_PER_QUERY)):
            stored = _stored_calls(session, group)
            services.update({call.record.conversation_id: None for call in group} | services)
            for call in session.without_erased_former_ids(group):
                record, former = call.record, stored.get(call.former_id)
                if former and _is_superseded(former, record):
                    superseded.add(former.id)
                old = stored.get(record.id)
                # A fork or a resumed session has a copy of the call, and knows less about it.
                if old and _conversation_and_agent(old) != _conversation_and_agent(record):
                    copied.add(record.id)
                    continue
                if record.id in seen:
                    continue
                seen.add(record.id)
                if (old := old or former) and not sets_service:
                    services[record.conversation_id] = old.service
                yield _keep_earlier_choices(old, record, sets_service) if old else record

    replaced_before = session.replaced_calls
    new = session.add(records(), replace=True)
    session.delete(superseded := superseded - seen - copied)
    session.add_catalogue(
        _align_turns_with_calls(session, catalogue, services), replace=sets_service
    )
    return StoreCounts(new, session.replaced_calls - replaced_before + len(superseded))


def _align_turns_with_calls(
    session: LocalSession, entries: Iterable[CatalogueEntry], services: dict[str | None, str | None]
) -> Iterator[CatalogueEntry]:
    """Put turns under their calls' service, and leave out those of erased conversations."""
    erased: set[str | None] = set()
    if session.blocked_calls:
        sql = (
            f"SELECT DISTINCT conversation_id FROM calls WHERE conversation_id IN {schema.ID_LIST}"
        )
        kept = session.query(sql, {"ids": schema.as_json(list(services))})
        erased = services.keys() - {None, *(id for (id,) in kept)}
    for entry in entries:
        if not isinstance(entry, TurnRecord):
            yield entry
        elif entry.conversation_id not in erased:
            yield replace(entry, service=services.get(entry.conversation_id) or entry.service)


def _stored_calls(
    session: LocalSession, group: list[TranscriptRecord]
) -> dict[str | None, _StoredCall]:
    """Return the stored calls that have the ids or the former ids of these calls, by id."""
    ids = {call.record.id for call in group} | {call.former_id for call in group if call.former_id}
    sql = f"SELECT {', '.join(_StoredCall._fields)} FROM calls WHERE id IN {schema.ID_LIST}"
    return {row[0]: _StoredCall(*row) for row in session.query(sql, {"ids": schema.as_json(ids)})}


def _conversation_and_agent(call: _StoredCall | CallRecord) -> tuple[str | None, str | None]:
    return call.conversation_id, call.agent


def _is_superseded(former: _StoredCall, record: CallRecord) -> bool:
    """Say whether `record` takes the place of the call that is stored under its former id.

    That is so if the stored call is the script that ran this tool, or has the same result. With
    another result, it belongs to another run that shares the id.
    """
    if former.tool != record.tool:
        return True
    if former.output_hash and record.output_hash:
        return former.output_hash == record.output_hash
    return former.output_chars == record.output_chars


def _keep_earlier_choices(old: _StoredCall, record: CallRecord, sets_service: bool) -> CallRecord:
    """Return the record with the service, start and lack of content that its first import had."""
    if not sets_service:
        record = replace(record, service=old.service)
    if record.duration_seconds is None and old.tool == record.tool:
        # A call without a time of its own has its file's, which moves as the file grows.
        record = replace(record, started_at=old.started_at)
    if old.arguments is None:
        attributes = {key: value for key, value in record.attributes.items() if key != COMMAND}
        record = replace(record, **_NO_CONTENT, arguments_complete=False, attributes=attributes)
    return record
