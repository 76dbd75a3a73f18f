"""A support agent's tools, hardened with ordinary libraries. Each measure shows in the records.

| Measure | Built with | In the record |
|---|---|---|
| Cache | cachetools | `cache_hit` |
| Retries | tenacity | `attempts`, and each error in `events` |
| Timeout | httpx | outcome `timeout` |
| Path allow-list | the `authorize` hook | outcome `denied`, `authorization` refused |
| Cap on output | a bounded read | `output_chars`, attribute `truncated` |
| Idempotency key | a unique column | attribute `duplicate` |
| Human approval | LangChain's middleware | outcome `denied` if the person says no |

    pip install ".[all]" cachetools tenacity httpx
    tooltrace check examples/production_tools.py:registry --strict
    python examples/production_tools.py PROVIDER:MODEL "Refund 20 euros on order A-1001"
"""

import os
import sqlite3
import sys
import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import httpx
from cachetools import TTLCache, cached
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import Field
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

import tooltrace

STOCK_URL = os.environ.get("STOCK_URL", "http://127.0.0.1:8000")
TIMEOUT_SECONDS = 2.0
POLICIES = Path("policies")
LEDGER = Path("refunds.sqlite")
MAX_OUTPUT_CHARS = 4000


@dataclass
class Caller:
    """Who is logged in. The application sets it, and the model never sees it."""

    user_id: str
    refund_limit_cents: int


def authorize(tool, arguments, caller):
    if tool.name == "read_policy":
        # Resolved first, so that neither `..` nor a link leads out.
        is_inside = (POLICIES / arguments["path"]).resolve().is_relative_to(POLICIES.resolve())
        return is_inside or "only files in the policies folder can be read"
    if tool.name == "refund_order":
        limit = caller.refund_limit_cents
        return arguments["cents"] <= limit or f"refunds are limited to {limit} cents"
    return tool.risk == "read"


registry = tooltrace.ToolRegistry(authorize=authorize)


def is_transient(error: BaseException) -> bool:
    is_busy = isinstance(error, httpx.HTTPStatusError) and error.response.status_code in {429, 503}
    return is_busy or isinstance(error, httpx.ConnectError)


@registry.register(category="catalog", risk="read", cost=0.001)
@cached(TTLCache(maxsize=1024, ttl=60), lock=threading.Lock())
@retry(
    retry=retry_if_exception(is_transient),
    stop=stop_after_attempt(3),
    wait=wait_random_exponential(multiplier=0.05, max=1),
    reraise=True,
)
def get_stock(sku: str) -> dict:
    """Count the units of a product that the warehouse can ship today.

    Args:
        sku: The product's code, such as MUG-01.
    """
    response = httpx.get(f"{STOCK_URL}/stock", params={"sku": sku}, timeout=TIMEOUT_SECONDS)
    return response.raise_for_status().json()


@registry.register(category="knowledge", risk="read")
def read_policy(path: str, offset: Annotated[int, Field(ge=0)] = 0) -> str:
    """Read one of the shop's policy documents. A long one comes in parts.

    Args:
        path: The file's name, such as returns.md.
        offset: The character to start from, as the previous part gives it.
    """
    with (POLICIES / path).open(encoding="utf-8") as file:
        file.read(offset)
        text, is_truncated = file.read(MAX_OUTPUT_CHARS), bool(file.read(1))
    tooltrace.current_call().set("truncated", is_truncated)
    return f"{text}\n[More follows: use offset={offset + len(text)}]" if is_truncated else text


@registry.register(category="billing", risk="irreversible", from_context=["user_id"])
def refund_order(
    order_id: str, cents: Annotated[int, Field(gt=0)], idempotency_key: str, user_id: str
) -> dict:
    """Pay money back to the customer. A person approves each refund first.

    Args:
        order_id: An order number, such as A-1001.
        cents: The amount, in euro cents.
        idempotency_key: Any text that is new for each refund. Send the same again when retrying.
    """
    with closing(sqlite3.connect(LEDGER)) as ledger, ledger:
        ledger.execute(
            "CREATE TABLE IF NOT EXISTS refunds (user, key, order_id, cents, UNIQUE (user, key))"
        )
        row = (user_id, idempotency_key, order_id, cents)
        is_new = ledger.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?)", row).rowcount
        number, *first = ledger.execute(
            "SELECT rowid, order_id, cents FROM refunds WHERE user = ? AND key = ?", row[:2]
        ).fetchone()
    if first != [order_id, cents]:
        return {"error": "key_reused", "hint": "That key belongs to another refund."}
    tooltrace.current_call().set("duplicate", not is_new)
    return {"refund": number, "cents": cents}


def build_agent(model):
    # So that a refusal by a person, which reaches no tool, is recorded too.
    tooltrace.instrument()
    return create_agent(
        model,
        registry.to_langchain(),
        middleware=[
            HumanInTheLoopMiddleware(
                {"refund_order": {"allowed_decisions": ["approve", "reject"]}}
            ),
            # The tools retry for themselves. This only turns an exception into a message.
            ToolRetryMiddleware(max_retries=0),
        ],
        context_schema=Caller,
        checkpointer=InMemorySaver(),
    )


def answer(agent, question: str, caller: Caller, thread: str, approves) -> str:
    """Run the agent to its answer, asking `approves(request)` whenever it waits for a person."""
    config = {"configurable": {"thread_id": thread}}
    state = agent.invoke({"messages": [("user", question)]}, config, context=caller)
    while waiting := state.get("__interrupt__"):
        requests = waiting[0].value["action_requests"]
        decisions = [{"type": "approve" if approves(request) else "reject"} for request in requests]
        state = agent.invoke(Command(resume={"decisions": decisions}), config, context=caller)
    return state["messages"][-1].text


def ask_at_terminal(request: dict) -> bool:
    return input(f"Run {request['name']} with {request['args']}? [y/N] ").strip().lower() == "y"


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    model, question = sys.argv[1:]
    print(answer(build_agent(model), question, Caller("alice", 5000), "terminal", ask_at_terminal))
