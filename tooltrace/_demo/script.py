"""Scripts the tool calls that the demo's model makes, mistakes included. It decides no outcome."""

import random
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

from tooltrace._demo.rate_server import HANGING_CURRENCY, RATES
from tooltrace._demo.tools import ORDERS, POLICIES

Turn = list[tuple[str, dict[str, Any]]]


class ScriptedModel(BaseChatModel):
    """A chat model that requests the calls of each turn in order, and then stops."""

    turns: list[Turn]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        calls = [
            {"name": name, "args": arguments, "id": f"call_{len(messages)}_{position}"}
            for position, (name, arguments) in enumerate(self.turns.pop(0) if self.turns else [])
        ]
        reply = AIMessage("" if calls else "That is done.", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def conversation_turns(number: int, *, is_confused: bool) -> list[Turn]:
    """Return the model's turns in one conversation. The same number gives the same turns.

    If `is_confused`, the model first tries `find_order` when it wants a list of orders.
    """
    rng = random.Random(number)
    order = rng.choice(ORDERS)
    look_up = ("get_order", {"order_id": order})
    turns: list[Turn] = []
    if number % 12 == 5:
        turns.append([("get_orders", {"order_id": order})])
    if number % 25 == 7:
        turns.append([("get_order", {"order_id": order * 10})])
    if number % 10 == 3:
        turns.append([("find_order", {"query": f"R-{order}"})])
    if number % 4 == 1:
        status = rng.choice(["refunded", "on hold"])
        turns += [[("find_order", {"query": status})]] * is_confused
        turns.append([("search_orders", {"status": status})])
    if number % 2:
        return [*turns, [look_up, _policy_call(rng)], *_refund_turns(order, rng)]
    currency = HANGING_CURRENCY if number % 20 == 8 else rng.choice(list(RATES))
    turns.append([look_up, ("exchange_rate", {"currency": currency})])
    parts = 0 if number % 40 == 18 else rng.randint(1, 3)
    turns.append([("calculate", {"expression": f"{order % 90 + 10} * 1.2 / {parts}"})])
    if number % 6 == 0:
        turns += [[("search_orders", {"status": "shipped"})]] * (5 if number % 30 == 0 else 1)
    return turns


def _policy_call(rng: random.Random) -> tuple[str, dict[str, Any]]:
    """Return a call to `read_policy`, now and then for a file that is missing or forbidden."""
    names = [*POLICIES, "refunds.txt", "../accounts.txt"]
    return "read_policy", {"name": rng.choices(names, weights=[9, 9, 9, 1, 1])[0]}


def _refund_turns(order: int, rng: random.Random) -> list[Turn]:
    """Return the turns of a refund, in which the model often gets the amount wrong at first."""

    def refund(amount: object) -> Turn:
        arguments = {"order_id": order, "amount": amount, "notify": "customer@example.com"}
        return [("refund_order", arguments)]

    right = rng.randint(5, 10)
    first = rng.choices([None, f"${right}", right * 100, right], weights=[8, 6, 3, 1])[0]
    return [refund(right)] if first is None else [refund(first), refund(right)]
