"""Reads tool requests and their answers from the inputs and outputs of graph nodes."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import Verdict

_LIMIT_NODE = "ToolCallLimitMiddleware"
LIMIT_REACHED = Verdict(Outcome.DENIED, "call_limit")


def sent_calls(inputs: object) -> list[ToolCall]:
    """Return the calls that an agent sent straight to its tool node."""
    if type(inputs) is dict:
        inputs = [inputs.get("tool_call")]
    if type(inputs) is list and inputs and _is_tool_call(inputs[-1]):
        return [call for call in inputs if _is_tool_call(call)]
    return []


def latest_turn(inputs: object) -> tuple[AIMessage | None, list[ToolCall]]:
    """Return the model's latest reply, and those of its calls that have no answer yet."""
    answered = set()
    for message in reversed(_messages_in(inputs)):
        if isinstance(message, AIMessage):
            return message, [call for call in message.tool_calls if call["id"] not in answered]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return None, []


def offered_names(parameters: object) -> set[str] | None:
    """Return the names of the tools in a model's request, or None if their form is unknown."""
    tools = parameters.get("tools") if isinstance(parameters, dict) else None
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        return None
    names = {(tool.get("function") or tool.get("toolSpec") or tool).get("name") for tool in tools}
    return None if None in names or not names else names


def answers_in(outputs: object) -> Iterator[ToolMessage]:
    """Yield the answers to the model's latest turn. Older history is not looked at."""
    for update in _updates_in(outputs):
        latest: list[ToolMessage] = []
        for message in reversed(_messages_in(update)):
            if isinstance(message, AIMessage) and message.tool_calls:
                break
            if isinstance(message, ToolMessage):
                latest.append(message)
        yield from reversed(latest)


def judge_refusal(answer: ToolMessage, node: str) -> Verdict | None:
    """Return a verdict if a person or a limit answered in the tool's place."""
    marks = answer.additional_kwargs
    if marks.get("lc_source") == "hitl_interrupt_decision" or node.startswith("HumanInTheLoop"):
        rule = "human_rejected" if answer.status == "error" else "human_answered"
        return Verdict(Outcome.DENIED, rule, message=answer.text)
    if node.startswith(_LIMIT_NODE):
        return LIMIT_REACHED._replace(message=answer.text)
    return None


def _is_tool_call(value: object) -> bool:
    return type(value) is dict and value.get("type") == "tool_call" and "name" in value


def _updates_in(outputs: Any) -> list[Any]:
    """Return the state updates in a node's output: an update, a `Command`, or a list of those."""
    several = type(outputs) is list and any(map(_is_command, outputs))
    parts = outputs if several else [outputs]
    return [part.update if _is_command(part) else part for part in parts]


def _is_command(value: object) -> bool:
    return type(value).__name__ == "Command" and hasattr(value, "update")


def _messages_in(state: object) -> list[Any] | tuple[Any, ...]:
    """Return the messages in a state: its `messages`, or else its first list of messages."""
    if not isinstance(state, list | tuple | AIMessage | ToolMessage):
        # Through the instance's own fields, so that no property of the user's runs.
        fields = state if isinstance(state, dict) else getattr(state, "__dict__", {})
        state = fields.get("messages")
        if state is None:
            state = next(filter(_looks_like_messages, fields.values()), ())
    return state if isinstance(state, list | tuple) else [state]


def _looks_like_messages(value: object) -> bool:
    return type(value) is list and bool(value) and isinstance(value[-1], AIMessage | ToolMessage)
