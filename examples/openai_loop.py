"""A plain tool-calling loop on the OpenAI client, with a ToolRegistry in place of a dict.

    pip install ".[registry]" openai
    OPENAI_API_KEY=... python examples/openai_loop.py MODEL "Where is order A-1001?"

OPENAI_BASE_URL points it at any compatible server.
"""

import json
import sys
import uuid
from typing import Annotated

from openai import OpenAI

import tooltrace

MAX_TURNS = 8
ORDERS = {
    "A-1001": {"customer": "alice", "status": "shipped", "total": 42.0},
    "A-1002": {"customer": "alice", "status": "packed", "total": 900.0},
    "A-1003": {"customer": "bob", "status": "packed", "total": 15.0},
}
OrderId = Annotated[str, "An order number, such as A-1001"]


def authorize(tool, arguments, context):
    if tool.risk == "read" or context["may_cancel"]:
        return True
    return "this customer must cancel orders by phone"


registry = tooltrace.ToolRegistry(authorize=authorize)


@registry.register(category="orders", risk="read", from_context=["user_id"])
def get_order(order_id: OrderId, user_id: str) -> dict:
    """Look up the delivery status and total of one of the customer's orders."""
    order = ORDERS.get(order_id)
    if order is None or order["customer"] != user_id:
        return {"error": "order_not_found", "hint": "Ask the customer to check the number."}
    return {"status": order["status"], "total": order["total"]}


@registry.register(category="orders", risk="irreversible", from_context=["user_id"])
def cancel_order(order_id: OrderId, user_id: str) -> dict:
    """Cancel an order for good. It works only until the order is shipped."""
    order = get_order(order_id, user_id)
    if "error" in order:
        return order
    if order["status"] == "shipped":
        return {"error": "already_shipped", "hint": "Offer a return instead."}
    ORDERS[order_id]["status"] = "cancelled"
    return {"status": "cancelled"}


def answer(client: OpenAI, model: str, question: str, context: dict) -> str:
    """`context` comes from the login, and the model can neither see nor set it."""
    messages = [{"role": "user", "content": question}]
    with tooltrace.conversation(uuid.uuid4()):
        for _ in range(MAX_TURNS):
            response = client.chat.completions.create(
                model=model, messages=messages, tools=registry.to_openai()
            )
            reply = response.choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply)
            for call in reply.tool_calls:
                result = registry.dispatch(
                    call.function.name, call.function.arguments, call_id=call.id, context=context
                )
                content = json.dumps(result, ensure_ascii=False)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    return f"No answer after {MAX_TURNS} turns."


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    model, question = sys.argv[1:]
    print(answer(OpenAI(), model, question, {"user_id": "alice", "may_cancel": False}))
