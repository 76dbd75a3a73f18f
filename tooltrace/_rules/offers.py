"""Makes the records of what a model was offered, for a live turn and an imported one alike."""

import json
import math
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace

from tooltrace._config.tools import hash_definition
from tooltrace._guard import ignoring
from tooltrace._model.catalogue import (
    CONTEXT_FIELDS,
    MAX_TOOLS,
    CatalogueEntry,
    DefinitionRecord,
    Offer,
    ToolsetRecord,
    TurnRecord,
)
from tooltrace._model.record import AttributeValue, CallStart
from tooltrace._rules.definitions import masked_texts, plain_schema, size_of
from tooltrace._rules.history import RecentCache
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.records import PreparedTool

# A tool may have this many versions at once, and one more each hour. Past that it is volatile.
_VERSIONS_AT_ONCE, _SECONDS_PER_VERSION = 20, 3600
# The sizes of a volatile definition are rounded to a power of this.
_SIZE_STEP = 1.1
_REMEMBERED_TOOLSETS, _REMEMBERED_DEFINITIONS = 32, 2_000


class FrozenDefinitions(tuple[ToolDefinition, ...]):
    """Definitions whose schemas nobody will change, so that they need not be compared again."""


class _CachedDefinition(NamedTuple):
    """A definition that was seen lately, with the record that was made of it."""

    # A copy of what was given, since its owner may change a schema in place.
    given: ToolDefinition
    record: DefinitionRecord


class _CachedToolset(NamedTuple):
    """A list of definitions that was seen lately, with the records that were made of it."""

    given: list[ToolDefinition]
    toolset: ToolsetRecord
    definitions: tuple[DefinitionRecord, ...]


class OfferMaker:
    """Turns definitions into records. Those that it has seen lately cost only a comparison.

    `prepare` gives the settings for a tool's name. It is safe to share between threads.
    """

    def __init__(self, prepare: Callable[[str], PreparedTool]) -> None:
        self._prepare = prepare
        self._toolsets: RecentCache[_CachedToolset] = RecentCache(_REMEMBERED_TOOLSETS)
        # Keyed by the `id()` of frozen definitions, which each entry holds so that the id is not
        # reused.
        self._frozen: RecentCache[tuple[object, _CachedToolset]] = RecentCache(_REMEMBERED_TOOLSETS)
        self._latest: RecentCache[_CachedDefinition] = RecentCache(_REMEMBERED_DEFINITIONS)
        self._records: RecentCache[DefinitionRecord] = RecentCache(_REMEMBERED_DEFINITIONS)
        # For each tool, the time at which its leaky bucket of recent versions will be empty.
        self._bucket_empty_at: RecentCache[float] = RecentCache(_REMEMBERED_DEFINITIONS)

    def offer(
        self,
        start: CallStart,
        definitions: Sequence[ToolDefinition],
        deferred: Sequence[ToolDefinition] = (),
        *,
        is_listing: bool = False,
    ) -> Offer | None:
        """Return the offer of a turn with the id, time and masked context of `start`.

        It is None if no tool is left to record.
        """
        if type(definitions) is FrozenDefinitions and not deferred:
            key = id(definitions), start.mcp_server
            if (held := self._frozen.get(key)) is None:
                self._frozen.put(
                    key, held := (definitions, self._get_toolset(definitions, (), start))
                )
            known = held[1]
        else:
            known = self._get_toolset(definitions, deferred, start)
        if not known.definitions:
            return None
        context = {name: getattr(start, name) for name in CONTEXT_FIELDS}
        turn = TurnRecord(id=start.id, toolset=known.toolset.id, is_listing=is_listing, **context)
        return Offer(turn, known.toolset, known.definitions)

    def _get_toolset(
        self, shown: Sequence[ToolDefinition], deferred: Sequence[ToolDefinition], start: CallStart
    ) -> _CachedToolset:
        """Return the records of these definitions, from the cache unless any has changed."""
        given = [*shown, *deferred]
        key = (len(shown), start.mcp_server, *[tool[0] for tool in given])
        known = self._toolsets.get(key)
        if known is None or not _safely_equal(known.given, given):
            known = self._make_toolset(given[:MAX_TOOLS], len(shown), start)
            self._toolsets.put(key, known)
        return known

    def _make_toolset(
        self, given: list[ToolDefinition], loaded: int, start: CallStart
    ) -> _CachedToolset:
        """Make the records of the definitions. Those after the first `loaded` are deferred."""
        copies, now = [], start.started_at.timestamp()
        # A request may name a tool twice, or load one that it also lists as deferred.
        records: dict[tuple[str, str | None], tuple[DefinitionRecord, bool]] = {}
        for position, tool in enumerate(given):
            if tool.name and (known := self._get_definition(tool, start.mcp_server, now)):
                tool, record = known
                records.setdefault((record.tool, record.mcp_server), (record, position >= loaded))
            copies.append(tool)
        shown = tuple(
            sorted(record.id for record, is_deferred in records.values() if not is_deferred)
        )
        deferred = tuple(
            sorted(record.id for record, is_deferred in records.values() if is_deferred)
        )
        toolset = ToolsetRecord(
            id=_content_id(shown, deferred), definitions=shown, deferred=deferred
        )
        return _CachedToolset(copies, toolset, tuple(record for record, _ in records.values()))

    def _get_definition(
        self, tool: ToolDefinition, server: str | None, now: float
    ) -> _CachedDefinition | None:
        """Return a definition with its record, cached, or None if its tool is not recorded."""
        key = (tool.name, tool.mcp_server or server)
        if (known := self._latest.get(key)) is not None and _safely_equal(known.given, tool):
            return known
        prepared = self._prepare(str(tool.name))
        if not prepared.rules.record:
            return None
        plain = tool._replace(schema=plain_schema(tool.schema))
        record = self._make_record(plain._replace(mcp_server=key[1]), prepared, now)
        # A class is not changed in place, and its schema is slow to make.
        known = _CachedDefinition(tool if isinstance(tool.schema, type) else plain, record)
        self._latest.put(key, known)
        return known

    def _make_record(
        self, tool: ToolDefinition, prepared: PreparedTool, now: float
    ) -> DefinitionRecord:
        """Make a definition's record. One that changes too often keeps only its rounded size."""
        name = prepared.template.tool
        server = prepared.masker().field("mcp_server", tool.mcp_server)
        bare = DefinitionRecord(id=_content_id(name, server), tool=name, mcp_server=server)
        if tool.description is None and tool.schema is None:
            return bare
        schema_hash = hash_definition(tool.description, tool.schema)
        id = _content_id(name, server, schema_hash)
        if (record := self._records.get(id)) is not None:
            return record
        chars, tokens = size_of(str(tool.name), tool.description, tool.schema)
        if not self._allows_new_version(bare.id, now):
            chars, tokens = _round_size(chars), _round_size(tokens)
            id = _content_id(name, server, chars, tokens)
            return replace(bare, id=id, chars=chars, tokens=tokens, is_volatile=True)
        record = replace(bare, id=id, schema_hash=schema_hash, chars=chars, tokens=tokens)
        if prepared.with_content:
            description, schema = masked_texts(tool.description, tool.schema, prepared.redactor)
            record = replace(record, description=description, schema=schema)
        self._records.put(id, record)
        return record

    def _allows_new_version(self, tool_id: str, now: float) -> bool:
        """Say whether a tool may store another version, by a leaky bucket, and count it if so."""
        empty_at = max(self._bucket_empty_at.get(tool_id) or now, now) + _SECONDS_PER_VERSION
        if is_allowed := empty_at - now <= _VERSIONS_AT_ONCE * _SECONDS_PER_VERSION:
            self._bucket_empty_at.put(tool_id, empty_at)
        return is_allowed


def turn_id_of(given: object) -> str:
    """Return the id of the turn that its source knows as `given`."""
    return blake2b(str(given).encode(errors="replace"), digest_size=12).hexdigest()


def remask_entry(
    entry: CatalogueEntry, prepare: Callable[[str], PreparedTool]
) -> CatalogueEntry | None:
    """Mask an entry from elsewhere by this program's settings, or return None to drop it."""
    if isinstance(entry, ToolsetRecord):
        return entry
    if isinstance(entry, TurnRecord):
        masker = prepare("").masker()
        attributes: dict[str, AttributeValue] = {}
        for key, value in entry.attributes.items():
            attributes = masker.with_attribute(attributes, key, value)
        context = {name: masker.field(name, getattr(entry, name)) for name in CONTEXT_FIELDS}
        return replace(entry, **context | {"attributes": attributes})
    prepared = prepare(entry.tool)
    if not prepared.rules.record:
        return None
    description = schema = None
    if prepared.with_content:
        with ignoring(ValueError, RecursionError):
            schema = json.loads(entry.schema or "null")
        description, schema = masked_texts(entry.description, schema, prepared.redactor)
    masker, names = prepared.masker(), ("tool", "mcp_server", "schema_hash")
    labels = {name: masker.field(name, getattr(entry, name)) for name in names}
    return replace(entry, description=description, schema=schema, **labels)


def _safely_equal(copy: object, given: object) -> bool:
    """Say whether two values are equal. A comparison that raises counts as a difference."""
    # A schema may have a cycle, or hold a value such as an array that refuses to be compared.
    with ignoring(Exception):
        return copy == given
    return False


def _content_id(*parts: object) -> str:
    """Return an id that is the same for the same parts in every process."""
    return blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def _round_size(size: int) -> int:
    """Round a size to a power of `_SIZE_STEP`, so that nearly equal sizes share a record."""
    return round(_SIZE_STEP ** round(math.log(size, _SIZE_STEP)))
