"""Runs the demo's conversations through a real agent."""

from collections.abc import Iterator
from pathlib import Path

import langsmith
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware

from tooltrace import configure, instrument
from tooltrace._demo.rate_server import rate_server
from tooltrace._demo.script import ScriptedModel, conversation_turns
from tooltrace._demo.tools import shop_tools, stock_shop

CONVERSATIONS = 120


def run_conversations(shop: Path, store: Path) -> Iterator[None]:
    """Yield once after each conversation."""
    configure(service="demo-shop", store=store)
    instrument()
    stock_shop(shop)
    model = ScriptedModel(turns=[])
    retry_network = ToolRetryMiddleware(tools=["exchange_rate"], initial_delay=0.02)
    # The demo uses no network, even where LangSmith is switched on.
    with rate_server() as port, langsmith.tracing_context(enabled=False):
        # Nobody copied the policy files to the third host.
        agents = {
            host: create_agent(
                model,
                shop_tools(shop, policies, port),
                middleware=[retry_network],
                name="shop_assistant",
            )
            for host, policies in (("shop-1", shop), ("shop-2", shop), ("shop-3", shop / "empty"))
        }
        for number in range(CONVERSATIONS):
            host = f"shop-{number % len(agents) + 1}"
            configure(hostname=host, release="1.0" if number < CONVERSATIONS // 2 else "1.1")
            model.turns = conversation_turns(number)
            agents[host].invoke(
                {"messages": [{"role": "user", "content": "I need help with an order."}]},
                {"configurable": {"thread_id": f"customer-{number + 1:03}"}},
            )
            yield
