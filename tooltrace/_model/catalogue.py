"""Declares the records of the tools that models were offered. All their text is masked.

A turn names its toolset, and a toolset names its definitions, each by a hash of what it holds. So
a turn is small, and the three may arrive in any order and any number of times.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec

from tooltrace._clock import datetime
from tooltrace._model.record import AttributeValue

# These limits keep the longest line well below the 1 MiB that a reader takes.
MAX_TOOLS = 10_000
MAX_DESCRIPTION_CHARS = 20_000
MAX_SCHEMA_CHARS = 100_000

_Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16,32}\Z")]
_Ids = Annotated[tuple[_Id, ...], msgspec.Meta(max_length=MAX_TOOLS)]
_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _CatalogueLine(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="line"
):
    id: _Id


class DefinitionRecord(_CatalogueLine, frozen=True, kw_only=True, tag="definition"):
    """One version of a tool's definition. Only the name is known if `tokens` is None."""

    tool: str
    mcp_server: str | None = None
    # The same hash as in the records of the tool's calls.
    schema_hash: str | None = None
    # The size of the name, description and schema together as JSON, before masking.
    chars: _Size | None = None
    tokens: _Size | None = None
    # These two are content. The schema is JSON text.
    description: str | None = None
    schema: str | None = None
    # The definition keeps changing, so this record stands for all its versions of about this size.
    is_volatile: bool = False


class ToolsetRecord(_CatalogueLine, frozen=True, kw_only=True, tag="toolset"):
    """The ids of definitions that were offered together."""

    definitions: _Ids = ()
    # The model could ask for these, and was not given them. They cost no tokens.
    deferred: _Ids = ()


class TurnRecord(
    _CatalogueLine,
    frozen=True,
    kw_only=True,
    tag="turn",
    # There is a line for every request to a model, so its usual keys are short.
    rename={
        "started_at": "t",
        "toolset": "o",
        "service": "s",
        "release": "v",
        "model": "m",
        "environment": "e",
        "host": "h",
        "agent": "a",
        "conversation_id": "c",
        "run_id": "r",
    },
):
    """A request to a model that offered tools. Its other fields mean what a call's do."""

    started_at: datetime
    toolset: _Id
    # An MCP server or an agent listed these tools. Nobody knows in how many turns a model saw them.
    is_listing: bool = False
    service: str
    release: str | None = None
    model: str | None = None
    environment: str | None = None
    host: str | None = None
    agent: str | None = None
    mcp_server: str | None = None
    mcp_client: str | None = None
    conversation_id: str | None = None
    run_id: str | None = None
    # The call inside which the model was asked, as a subagent's is.
    parent_id: str | None = None
    attributes: dict[str, AttributeValue] = {}


CatalogueEntry = DefinitionRecord | ToolsetRecord | TurnRecord
# The fields that a turn has in common with a call.
CONTEXT_FIELDS = tuple(
    name for name in TurnRecord.__struct_fields__ if name not in ("id", "toolset", "is_listing")
)


class Offer(NamedTuple):
    """A turn, together with its toolset and the definitions that the toolset names."""

    turn: TurnRecord
    toolset: ToolsetRecord
    definitions: tuple[DefinitionRecord, ...]

    def entries(self) -> Iterator[CatalogueEntry]:
        yield from self.definitions
        yield self.toolset
        yield self.turn
