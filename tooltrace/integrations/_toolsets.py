"""Parses the tools that a model request lists, with a cache of the lists seen lately."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tooltrace._guard import ignoring
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.messages.parts import Fields, Provider, ToolDefinition, as_sequence
from tooltrace._rules.messages.pending_calls import Offers
from tooltrace._rules.messages.requests import OUTPUT_TOOLS, loaded_tools
from tooltrace._rules.offers import FrozenDefinitions

_LISTS = ("tools", "functions")
# These keys refer to a prompt that the provider stores, which may list further tools. Only their
# presence is kept, since prompts are never copied.
_REFERENCES = ("prompt", "cachedContent", "cached_content")


class Toolset(NamedTuple):
    """The tool definitions of one request to a model."""

    # The definitions by name, against which the model's calls are checked.
    offers: Offers
    # The definitions that the model is shown at once.
    given: Sequence[ToolDefinition]
    # Those that the model is shown only after it has loaded them.
    deferred: list[ToolDefinition]
    # Those that a framework adds for the model's final answer. They are not in `given`.
    outputs: list[ToolDefinition]
    # The names in all three lists.
    names: frozenset[str | None]


NO_TOOLS = Toolset({}, [], [], [], frozenset())
# The latest first. Each has a copy of its lists, since a program may change them in place.
_recent: deque[tuple[Provider, Fields, Toolset]] = deque(maxlen=32)


def toolset_of(provider: Provider, request: Fields) -> Toolset:
    """Return the tools that a request lists. A recently seen list costs only a comparison."""
    listing: dict[str, object] = {
        key: as_sequence(request[key]) for key in _LISTS if request.get(key)
    }
    listing |= {key: True for key in _REFERENCES if request.get(key)}
    if not listing:
        return NO_TOOLS
    # A list may hold an object that cannot be compared or copied. It is then read each time.
    with ignoring(Exception):
        for cached_provider, copy, toolset in tuple(_recent):
            if cached_provider is provider and copy == listing:
                return toolset
        copy = msgspec.to_builtins(listing)
        _recent.appendleft((provider, copy, toolset := _parse_toolset(provider, copy)))
        return toolset
    return _parse_toolset(provider, listing)


def split_loaded(
    given: Sequence[ToolDefinition], deferred: Sequence[ToolDefinition], history: Sequence[object]
) -> tuple[list[ToolDefinition], list[ToolDefinition]]:
    """Return the definitions that the model has by the end of `history`, and the unloaded rest."""
    shown, found = read_definitions(loaded_tools(history))
    loaded = {tool.name: tool for tool in (*shown, *found)}
    unloaded = [tool for tool in deferred if tool.name not in loaded]
    loaded |= {tool.name: tool for tool in deferred if tool.name in loaded}
    return [*given, *loaded.values()], unloaded


def _parse_toolset(provider: Provider, listing: Fields) -> Toolset:
    """Sort a request's tools into loaded, deferred and output tools."""
    given, deferred = read_definitions(tool for key in _LISTS for tool in listing.get(key, ()))
    outputs = [tool for tool in given if str(tool.name).startswith(OUTPUT_TOOLS)]
    offers = {offer.name: offer for offer in provider.offers(listing)}
    names = frozenset(tool.name for tool in (*given, *deferred))
    tools = FrozenDefinitions(tool for tool in given if tool not in outputs)
    return Toolset(offers, tools, deferred, outputs, names)
