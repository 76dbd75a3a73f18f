"""Reads from a request which calls its response may make, and which are structured output."""

import re
from collections.abc import Iterator, Sequence

from tooltrace._rules.messages.argument_validation import judge_arguments
from tooltrace._rules.messages.parts import (
    UNLISTED,
    Fields,
    Provider,
    ToolCallRequest,
    ToolCallResult,
    as_sequence,
    each_fields,
    fields,
    text,
)
from tooltrace._rules.messages.pending_calls import ModelResponse, Offers
from tooltrace._rules.outcomes import Verdict
from tooltrace._rules.outcomes.verdict import UNKNOWN

_NAMED_CHOICES = ("function", "custom", "tool")
_FORCED_CHOICES = ("required", "any", "ANY", *_NAMED_CHOICES)
_TYPES_THAT_ADD_TOOLS = ("tool_addition", "additional_tools", "tool_search_output")
# Pydantic AI and smolagents name their output tools so.
OUTPUT_TOOLS = ("final_result", "final_answer")
# Pydantic AI, LangChain and Instructor answer theirs with these words.
_OUTPUT_ANSWERS = (
    "Final result processed.",
    "Output tool not used - ",
    "Tool not executed - a final result",
    "Returning structured response:",
    "Error: Failed to parse structured output",
    "Error: Model incorrectly returned multiple structured responses",
    "Validation Error found:",
)
_ABOUT_VALIDATION = re.compile(r"(?i)validation.?error")
_CALLED_NAME = re.compile(r"""([\w.:-]{1,200})\s?[({"']""")
_SEARCHED_CHARS = 2000


def judge_call(asked: ToolCallRequest, offers: Offers) -> Verdict | None:
    """Return the model's mistake, if it made one. The provider checks calls of its own tools."""
    if asked.is_hosted or asked.mcp_server:
        return None
    if offers and None not in offers and asked.name not in offers:
        return UNKNOWN
    return judge_arguments(asked, offers.get(asked.name))


def with_added_tools(offers: Offers, provider: Provider, request: Fields) -> Offers:
    """Return the offers, marked as incomplete if a message in the request adds tools.

    This reads the whole history, so call it only for a name that is not on offer.
    """
    for message in each_fields(provider.history(request)):
        if any(
            part.get("type") in _TYPES_THAT_ADD_TOOLS
            for part in (message, *each_fields(message.get("content")))
        ):
            return {**offers, None: UNLISTED}
    return offers


def loaded_tools(history: Sequence[object]) -> Iterator[object]:
    """Yield the name or the definition of each tool that a search or a message has loaded."""
    for message in each_fields(history):
        for part in (message, *each_fields(message.get("content"))):
            kind = part.get("type")
            if kind in ("tool_search_output", "additional_tools"):
                yield from as_sequence(part.get("tools"))
            elif kind == "tool_addition":
                tool = fields(part.get("tool"))
                yield tool.get("definition") or text(tool.get("name"))
            elif kind in ("tool_search_tool_result", "tool_result"):
                content = part.get("content")
                for found in each_fields(fields(content).get("tool_references") or content):
                    if found.get("type") == "tool_reference":
                        yield text(found.get("tool_name"))


def read_tool_choice(request: Fields) -> tuple[bool, bool]:
    """Say whether the model has to call a tool, and whether the request says which."""
    choice = request.get("tool_choice")
    config = fields(fields(request.get("toolConfig")).get("functionCallingConfig"))
    mode = config.get("mode") or fields(choice).get("type") or choice
    is_named = mode in _NAMED_CHOICES or bool(fields(request.get("function_call")))
    is_named |= mode == "ANY" and len(as_sequence(config.get("allowedFunctionNames"))) == 1
    return is_named or mode in _FORCED_CHOICES, is_named


def has_choices(request: Fields) -> bool:
    """Say whether the request asks for several replies, of which only one will be answered."""
    count = request.get("n") or fields(request.get("generationConfig")).get("candidateCount")
    return isinstance(count, int) and count > 1


def is_output_tool(name: str, reply: ModelResponse) -> bool:
    """Say whether a call is the forced one by which a framework collects structured output."""
    return reply.was_forced and name.startswith(OUTPUT_TOOLS)


def is_structured_output(
    name: str, answer: ToolCallResult, reply: ModelResponse, following: ModelResponse
) -> bool:
    """Say whether a call was structured output, and no use of a tool.

    Output is mostly answered only when it is wrong, so recorded as a tool it would always fail.
    """
    if reply.was_named and following.was_named and len(reply.offers) == 1:
        return True  # The program is asking again for output that was invalid.
    is_closed = isinstance(answer.content, str) and answer.content.startswith(_OUTPUT_ANSWERS)
    return is_closed or is_output_tool(name, reply)


def may_be_output(
    answer: ToolCallResult, is_mistake: bool, reply: ModelResponse, following: ModelResponse
) -> bool:
    """Say whether the one tool that must be called was refused, and is being asked for again.

    That is how output is corrected, but a real tool's first call may go the same way.
    """
    if not (reply.was_forced and following.was_forced and len(reply.offers) == 1):
        return False
    said = answer.content[:_SEARCHED_CHARS] if isinstance(answer.content, str) else ""
    return is_mistake or _ABOUT_VALIDATION.search(said) is not None


def intended_tool(report: str, offers: Offers) -> str | None:
    """Return the offered tool that a malformed call was for, if the provider's report shows it.

    The report quotes the model, as in `print(default_api.find(order=` or `call:find{order`.
    """
    for word in _CALLED_NAME.findall(report[:_SEARCHED_CHARS]):
        name = word.removeprefix("call:").removeprefix("default_api").lstrip(".:")
        if name in offers:
            return str(name)
    return next(iter(offers)) if len(offers) == 1 else None
