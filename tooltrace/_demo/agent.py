"""Runs the demo's conversations through a real agent."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import langsmith
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware

from tooltrace import configure, instrument
from tooltrace._demo.rate_server import rate_server
from tooltrace._demo.script import ScriptedModel, conversation_turns
from tooltrace._demo.timeline import copy_with_made_up_times
from tooltrace._demo.tools import create_shop, shop_tools

CONVERSATIONS = 140
# Release 1.1 begins here. It gives `find_order` a description that ends a confusion.
_FIXED_FROM = 85


def run_conversations(shop: Path, store: Path) -> Iterator[None]:
    """Run the conversations, yielding after each, and then write them to `store`.

    `shop` is a scratch folder for the tools' files. The stored calls get made-up times.
    """
    recording, starts = shop / "recording", []
    configure(service="demo-shop", store=recording)
    instrument()
    create_shop(shop)
    model = ScriptedModel(turns=[])
    retry_network = ToolRetryMiddleware(tools=["exchange_rate"], initial_delay=0.02)
    # The demo uses no network, even where LangSmith is switched on.
    with rate_server() as port, langsmith.tracing_context(enabled=False):
        # Nobody copied the policy files to the third host.
        hosts = {"shop-1": shop, "shop-2": shop, "shop-3": shop / "empty"}
        agents = {
            (host, is_fixed): create_agent(
                model,
                shop_tools(shop, policies, port, is_fixed=is_fixed),
                middleware=[retry_network],
                name="shop_assistant",
            )
            for host, policies in hosts.items()
            for is_fixed in (False, True)
        }
        for number in range(CONVERSATIONS):
            host, is_fixed = f"shop-{number % len(hosts) + 1}", number >= _FIXED_FROM
            configure(hostname=host, release="1.1" if is_fixed else "1.0")
            model.turns = conversation_turns(number, is_confused=not is_fixed)
            starts.append(datetime.now(UTC))
            agents[host, is_fixed].invoke(
                {"messages": [{"role": "user", "content": "I need help with an order."}]},
                {"configurable": {"thread_id": f"customer-{number + 1:03}"}},
            )
            yield
    configure(store=store)
    copy_with_made_up_times(recording, store, starts, datetime.now(UTC))
