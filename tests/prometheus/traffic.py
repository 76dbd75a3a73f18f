"""An instrumented program that plays the scene named on each line of its input."""

import asyncio
import contextlib
import itertools
import sys
import threading

import tooltrace.auto
from support.agents import agent, ask, invoke_sync
from tooltrace import conversation, current_call, traced

numbers = itertools.count()


@traced(objective=0.99, cost=0.25)
def search(query, retried=False, cached=False, fails=None):
    (current_call().cache_hit if cached else current_call().cache_miss)()
    if retried:
        current_call().retry(ConnectionError("reset"))
    if fails:
        raise fails
    return "result " * len(query)


@traced(objective=0.5)
def 查询(order):
    return "错误：订单不存在" if order else "好"


@traced
async def fetch(seconds):
    await asyncio.sleep(seconds)


@traced
def pay():
    return "安全拒绝: 路径不在允许的目录内"


def weather(city: str) -> str:
    """Tell the weather."""
    return "sunny"


def attempt(tool, *arguments, **options):
    with contextlib.suppress(Exception):
        tool(*arguments, **options)


async def fetch_all(count, seconds, deadline=60):
    calls = [asyncio.wait_for(fetch(seconds), deadline) for _ in range(count)]
    await asyncio.gather(*calls, return_exceptions=True)


def invent_names(count):
    invented = [ask(f"made_up_{next(numbers)}") for _ in range(count)]
    invoke_sync(agent([weather], [*invented, ask("weather", city="Oslo"), ask("weather")]))


def known():
    """The same calls each time, with every outcome but `paused` and every kind of retry."""
    tooltrace.configure(service="lab.eu")
    with conversation(next(numbers)):
        search("another service")
    tooltrace.configure(service="shop")
    with conversation(next(numbers)):
        for number in range(12):
            search("q" * number, retried=number < 3, cached=number > 7)
        attempt(search, "a", fails=KeyError("id"))
        attempt(search, "a", fails=TimeoutError())
        search("a", retried=True)
        for order in (0, 0, 0, 0, 0, 0, 0, 1):
            查询(order)
        pay()
        asyncio.run(fetch_all(6, 0.12))
        asyncio.run(fetch_all(4, 60, deadline=0.01))
    invent_names(3)


def trouble():
    """From now on `search` fails after a retry, `hang` is cancelled and names are invented."""
    hang = traced(asyncio.sleep, name="hang")

    async def go_on():
        while True:
            await asyncio.wait([asyncio.create_task(fetch(latency)) for _ in range(20)], timeout=0)
            hanging = [asyncio.wait_for(hang(60), 0.4) for _ in range(5)]
            for _ in range(15):
                attempt(search, "a", retried=True, fails=KeyError("id"))
                查询(0)
            await asyncio.gather(
                *hanging, asyncio.to_thread(invent_names, 4), return_exceptions=True
            )

    tooltrace.configure(service="shop")
    threading.Thread(target=asyncio.run, args=[go_on()], daemon=True).start()


def slow_down():
    global latency
    latency = 1.1


latency = 0
for line in sys.stdin:
    {"known": known, "trouble": trouble, "slow_down": slow_down}[line.strip()]()
    print("done", flush=True)
