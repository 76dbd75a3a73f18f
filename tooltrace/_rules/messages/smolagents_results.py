"""Reads tool results out of user messages, which is how smolagents gives them to the model."""

import re
from collections.abc import Sequence

from tooltrace._rules.messages.parts import ToolCallRequest, ToolCallResult, content_of, fields
from tooltrace._rules.outcomes import NO_RESULT

# A plan, and the order to follow it, may come after the results.
_MESSAGES_BACK = 3
_CALLS, _RESULTS, _NEXT_TASK = "Calling tools:\n", "Observation:\n", "\nNew task:\n"
_ERROR, _ADVICE = "Error:\n", "\nNow let's retry: take care not to repeat previous errors!"
_RAISED = re.compile(
    r"(?s)Error executing tool '([^']{1,200})' with arguments .*?\}: (\w{1,64}: .*)\nPlease try"
)


def find_results(
    history: Sequence[object], calls: Sequence[ToolCallRequest]
) -> list[tuple[ToolCallRequest, ToolCallResult]]:
    """Return each of the model's latest calls for which the end of `history` has a result."""
    for at in reversed(range(max(0, len(history) - _MESSAGES_BACK), len(history))):
        if fields(history[at]).get("role") != "user":
            continue
        said, advice, _ = _message_text(history[at]).rpartition(_ADVICE)
        if advice:
            # Messages of one role are run together, so the text before this may be the task.
            return _match_failure(f"\n{said}".rpartition(f"\n{_ERROR}")[2], calls)
        _, heading, listed = (
            _message_text(history[at - 1]).rpartition(_CALLS) if at else ("", "", "")
        )
        said = _message_text(history[at])
        if heading and said.startswith(_RESULTS):
            named = [call for call in calls if repr(call.name) in listed]
            return _split_results(said.removeprefix(_RESULTS).partition(_NEXT_TASK)[0], named)
    return []


def _split_results(
    said: str, calls: list[ToolCallRequest]
) -> list[tuple[ToolCallRequest, ToolCallResult]]:
    """Give each call its part of an observation, which joins results in the order of their ids.

    If the lines do not match the calls one to one, each result is unknown.
    """
    calls = sorted(calls, key=lambda call: call.id or "")
    results: Sequence[object] = said.split("\n") if len(calls) > 1 else [said]
    if len(results) != len(calls):
        results = [NO_RESULT] * len(calls)
    found = zip(calls, results, strict=True)
    return [
        (call, ToolCallResult(call.id, result))
        for call, result in found
        if call.name != "final_answer"
    ]


def _match_failure(
    said: str, calls: Sequence[ToolCallRequest]
) -> list[tuple[ToolCallRequest, ToolCallResult]]:
    """Return the one call that an error message is about, with that error as its result.

    smolagents reports only the first failure of a turn, and nothing of the other calls.
    """
    if raised := _RAISED.match(said):
        calls, said = [call for call in calls if call.name == raised[1]], raised[2]
    elif said.startswith("Unknown tool "):
        calls = [call for call in calls if said.startswith(f"Unknown tool {call.name},")]
    return [(calls[0], ToolCallResult(calls[0].id, said, is_error=True))] if len(calls) == 1 else []


def _message_text(message: object) -> str:
    content = content_of(fields(message).get("content"))
    return content if isinstance(content, str) else ""
