"""Records which tools a model is offered, or an MCP server lists."""

from collections.abc import Collection, Hashable, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from tooltrace._capture import runtime as runtimes
from tooltrace._capture.call import inherit_context, running
from tooltrace._capture.conversations import current_block
from tooltrace._guard import guarded, report_internal
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.records import NO_CONTEXT, CallContext, with_context


class _LatestTurn(NamedTuple):
    """The latest turn in a thread or task, and the layers that have reported it."""

    names: Collection[str | None]
    runtime: runtimes.Runtime
    layers: set[Hashable]


_latest: ContextVar[_LatestTurn | None] = ContextVar("tooltrace_turn", default=None)


@guarded
def record_offer(
    definitions: Sequence[ToolDefinition],
    context: CallContext = NO_CONTEXT,
    *,
    layer: Hashable = None,
    deferred: Sequence[ToolDefinition] = (),
    is_listing: bool = False,
) -> None:
    """Record one request to a model. This never raises.

    The conversation, attributes and enclosing call come from the current context, as a call's do.

    Arguments:
        definitions: the tools that the model got. A definition with no name is skipped, and one
            with only a name has an unknown size.
        context: the model, run, agent and so on. Its `mcp_server` holds for every definition that
            names none.
        layer: the reporting layer. Leave it out if that layer has asked `is_new_turn` itself.
        deferred: the tools that the model could ask for and did not get. They cost no tokens.
        is_listing: whether this is an MCP server's answer to `tools/list`, and not a request.
    """
    if not (definitions or deferred):
        return
    is_turn = layer is not None and not is_listing
    if is_turn and not is_new_turn(layer, {tool.name for tool in (*definitions, *deferred)}):
        return
    runtime = runtimes.active or runtimes.current()
    defaults = runtime.prepared_for_turns
    masker = defaults.masker()
    if (outer := running.get()) is not None:
        masker.nest_in(outer.masker)
    id = hex(next(runtimes.process.call_numbers))[2:]
    start = replace(defaults.template, id=id, started_at=datetime.now(UTC))
    start = inherit_context(start, outer, context, current_block.get(), masker)
    spans = runtime.spans.turn_writers() if runtime.spans else ()
    if runtime.spans is not None:
        start = with_context(start, runtime.spans.resource_context, masker)
    # What a private tool passes on to a subagent is private too.
    maker = runtime.offer_maker(is_private=outer is not None and not outer.masker.with_content)
    offer = maker.offer(start, definitions, deferred, is_listing=is_listing)
    if offer is None:
        return
    for write in [sink.on_offer for sink in runtime.sinks] + [span.on_offer for span in spans]:
        try:
            write(offer)
        except Exception as fault:
            report_internal(fault)


def is_new_turn(layer: Hashable, names: Collection[str | None]) -> bool:
    """Say whether `layer` is the first to report the model request that offers these tools.

    A framework and the SDK below it both see one request. So if another layer reported the latest
    turn of this thread or task with some of the same tools, and this layer has not, it is the same
    turn. Otherwise it becomes the latest.
    """
    latest, runtime = _latest.get(), runtimes.active or runtimes.current()
    is_open = latest is not None and latest.runtime is runtime and layer not in latest.layers
    if latest is not None and is_open and any(name in latest.names for name in names if name):
        latest.layers.add(layer)
        return False
    _latest.set(_LatestTurn(names, runtime, {layer}))
    return True
