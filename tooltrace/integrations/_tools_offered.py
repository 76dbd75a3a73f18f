"""`tools_offered`, the public way to say what a model was offered, from any framework."""

from collections.abc import Iterable

from tooltrace._capture.offers import is_new_turn, record_offer
from tooltrace._guard import report_internal, warn_once
from tooltrace._rules.messages import openai_chat
from tooltrace._rules.records import CallContext
from tooltrace.integrations._toolsets import toolset_of


def tools_offered(definitions: Iterable[object], *, model: str | None = None) -> None:
    """Record the tools that a model is offered. Call it once for each request. It never raises.

    A request that a built-in integration also sees still counts once.

    Arguments:
        definitions: the request's tools, in the form of OpenAI, Anthropic, Gemini, Bedrock or MCP,
            or only their names. One with `defer_loading` set costs no tokens.
        model: the model's name, for `--by model` and `--where`.
    """
    try:
        is_list = isinstance(definitions, Iterable) and not isinstance(definitions, str | dict)
        given = list(definitions) if is_list else [definitions]
        # The provider only matters for checking calls, which is not done here.
        tools = toolset_of(openai_chat, {"tools": given})
        if definitions and given and not tools.names:
            warn_once("tools_offered", "tools_offered was given no definition that has a name")
        elif tools.names and is_new_turn("tools_offered", tools.names):
            record_offer(tools.given, CallContext(model=model), deferred=tools.deferred)
    except Exception as fault:
        report_internal(fault)
