"""A shop whose second release fixes a description and breaks a tool, and a few other services."""

from datetime import UTC, datetime, timedelta

from support.catalogue import BROKEN, NOT_FOUND, Agent, call, definition
from support.stores import make_record

VAGUE = "Find orders."
CLEAR = "Find one order by its code.\nFor anything else, use search_orders."
LONG_NAME = "mcp__company_internal_knowledge_base__search_documents_in_region_{:03}"


def shop(store):
    agent = Agent(store)
    others = [definition(name) for name in ("search_orders", "pay", "stock", "export", "idle")]
    for release, description in (("1.0", VAGUE), ("1.1", CLEAR)):
        agent.tools = [definition("find_order", description), *others]
        for number in range(40):
            query, is_old = f"order {release} {number}", release == "1.0"
            vain = [call("find_order", "[]", query=query)] * (is_old and number % 2)
            found = call("search_orders" if number % 2 else "find_order", query, query=query)
            rest = [
                call("pay", BROKEN if number % 4 and not is_old else query, id=number),
                call("stock", NOT_FOUND if number % 8 == 0 else query, item=number),
                call("export", BROKEN if number % 2 else query, page=number),
            ]
            agent.converse(*vain, found, rest, release=release)
    return agent


def with_many_tools(store):
    """300 tools, of which one is chosen. Two models take turns."""
    agent = Agent(store, [definition(LONG_NAME.format(n)) for n in range(300)], service="many")
    for number in range(6):
        agent.converse(call(LONG_NAME.format(0), query=number), model=f"model-{number % 2}")
    return agent


def marked_up(store, text):
    """`text` is in every name and definition. With no release, only time tells versions apart."""
    agent = Agent(store, service=text)
    for version in range(4):
        agent.tools = [definition(text, f"{text} {version}", **{text: {"description": text}})]
        agent.converse(call(text, text), model=f"{text} {version}", conversation_id=text)
    return agent


def of_silent_services():
    """Each makes a call every 20 minutes for eight days, and then none for three hours.

    Only the last calls have a release, which is thus the newest of any service.
    """
    last = datetime.now(UTC) - timedelta(hours=3)
    times = (last - timedelta(minutes=20 * number) for number in range(8 * 72))
    return [
        make_record(
            service=service, tool="send", started_at=at, release="7" if at == last else None
        )
        for at in times
        for service in ("mailer", "pager", "printer")
    ]
