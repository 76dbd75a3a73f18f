"""What a request says about the calls that its response may make."""

from tooltrace._rules.messages.misfits import judge_arguments
from tooltrace._rules.messages.parts import (
    UNLISTED,
    Answer,
    Fields,
    Provider,
    ToolCallRequest,
    each,
    fields,
)
from tooltrace._rules.messages.waiting import Offers, Reply, Waiting
from tooltrace._rules.outcomes import Verdict
from tooltrace._rules.outcomes.verdict import UNKNOWN

_FORCING = ("required", "any", "ANY", "function", "custom", "tool")
_ADDING = ("tool_addition", "additional_tools", "tool_search_output")
# Pydantic AI names its output tools so, and it and LangChain answer theirs with these words.
_OUTPUT_TOOL = "final_result"
_OUTPUT_ANSWERS = (
    "Final result processed.",
    "Output tool not used - ",
    "Tool not executed - a final result",
    "Returning structured response:",
    "Error: Failed to parse structured output",
    "Error: Model incorrectly returned multiple structured responses",
)


def judge_call(asked: ToolCallRequest, offers: Offers) -> Verdict | None:
    """Return the model's mistake, if it made one. The provider checks calls of its own tools."""
    if asked.is_hosted or asked.mcp_server:
        return None
    if offers and None not in offers and asked.name not in offers:
        return UNKNOWN
    return judge_arguments(asked, offers.get(asked.name))


def with_added_tools(offers: Offers, provider: Provider, request: Fields) -> Offers:
    """A message may add tools. This reads all history, so it is only for a name not on offer."""
    for message in each(provider.history(request)):
        if any(part.get("type") in _ADDING for part in (message, *each(message.get("content")))):
            return {**offers, None: UNLISTED}
    return offers


def is_forced(request: Fields) -> bool:
    """Say whether the model has to call a tool."""
    choice = request.get("tool_choice")
    config = fields(fields(request.get("toolConfig")).get("functionCallingConfig"))
    return (config.get("mode") or fields(choice).get("type") or choice) in _FORCING


def is_structured_output(call: Waiting, answer: Answer, following: Reply) -> bool:
    """Output is mostly answered only when it is wrong, so as a tool it would always fail."""
    if call.reply.was_forced and following.was_forced and len(call.reply.offers) == 1:
        return True  # It is being asked for again.
    is_closed = isinstance(answer.content, str) and answer.content.startswith(_OUTPUT_ANSWERS)
    return is_closed or (call.reply.was_forced and call.asked.name.startswith(_OUTPUT_TOOL))
