"""Attempts and cache hits are right for each call, whatever other calls do meanwhile."""

import asyncio
import functools
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import cachetools
import pytest
import stamina
import tenacity

import tooltrace
from tooltrace import current_call, traced
from tooltrace._rules.history import CallHistory


def by_hand(function):
    @functools.wraps(function)
    def looping(failures):
        for _ in range(3):
            try:
                return function(failures)
            except OSError as error:
                current_call().retry(error)
                last = error
        raise last

    return looping


with_tenacity = tenacity.retry(stop=tenacity.stop_after_attempt(3))
with_stamina = stamina.retry(on=OSError, attempts=3, wait_initial=0, wait_jitter=0)
EXPECTED = {0: ("ok", 1), 1: ("ok", 2), 2: ("ok", 3), 3: ("error", 3)}


def check_attempts(outputs):
    records = outputs.records()
    assert len(records) == 20
    for record in records:
        failures = len(json.loads(record.arguments)["failures"])
        assert (record.outcome, record.attempts) == EXPECTED[failures]
        assert record.error_type == ("OSError" if failures == 3 else None)
        assert {event.error_type for event in record.events} <= {"OSError"}


@pytest.mark.parametrize("retrying", [with_tenacity, with_stamina, by_hand])
def test_attempts_in_threads(outputs, retrying):
    @traced
    @retrying
    def fetch(failures):
        time.sleep(0.002)
        if failures:
            raise OSError(failures.pop())

    with ThreadPoolExecutor(8) as pool:
        for number in range(20):
            pool.submit(fetch, ["down"] * (number % 4))
    check_attempts(outputs)


@pytest.mark.parametrize("retrying", [with_tenacity, with_stamina])
def test_attempts_in_tasks(outputs, retrying):
    @traced
    @retrying
    async def fetch(failures):
        await asyncio.sleep(0.002)
        if failures:
            raise OSError(failures.pop())

    async def main():
        calls = [fetch(["down"] * (number % 4)) for number in range(20)]
        await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(main())
    check_attempts(outputs)


def test_tenacity_retrying_on_a_result_keeps_its_own_statistics(outputs):
    answers = ["done", "Error: busy"]
    retrying = tenacity.retry(retry=tenacity.retry_if_result(lambda text: text != "done"))
    poll = traced(retrying(lambda: answers.pop()))
    assert poll() == "done"
    assert outputs.one().attempts == poll.__wrapped__.statistics["attempt_number"] == 2
    assert outputs.one().events[0].message == "Error: busy"


CACHES = {
    "cache": lambda: functools.cache,
    "lru_cache": lambda: functools.lru_cache(maxsize=99),
    "cached": lambda: cachetools.cached({}),
    "cached with a lock": lambda: cachetools.cached(
        cachetools.TTLCache(99, 60), lock=threading.Lock()
    ),
    "cached with info": lambda: cachetools.cached({}, lock=threading.Lock(), info=True),
}


@pytest.mark.parametrize("cache", CACHES)
def test_hits_and_misses_are_known_unasked(outputs, cache):
    square = traced(CACHES[cache]()(lambda n: n * n), cost=1)
    assert [square(2), square(2), square(3)] == [4, 4, 9]
    square.cache_clear()
    square(2)
    seen = [(record.cache_hit, record.cost) for record in outputs.records()]
    assert seen == [(False, 1), (True, 0), (False, 1), (False, 1)]


@pytest.mark.parametrize("cache", CACHES)
def test_under_concurrency_a_cache_verdict_is_never_wrong(outputs, cache):
    @traced
    @CACHES[cache]()
    def look_up(key):
        current_call().set("ran", True)
        time.sleep(0.002)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(look_up, [number % 7 * (number % 11) for number in range(300)]))
    seen = Counter((record.cache_hit, "ran" in record.attributes) for record in outputs.records())
    assert seen[True, False] > 0
    assert seen[True, True] == seen[False, False] == 0


def test_a_cached_method_and_a_cache_over_retries(outputs):
    failures = [OSError()]

    class Rates:
        @traced
        @cachetools.cached({})
        @with_tenacity
        def rate(self, currency):
            if failures:
                raise failures.pop()
            return 1

    rates = Rates()
    assert rates.rate("EUR") == rates.rate("EUR") == 1
    assert [(r.cache_hit, r.attempts) for r in outputs.records()] == [(False, 2), (True, 1)]


@pytest.mark.parametrize(
    ("between", "same", "linked"), [(3, False, True), (4, False, False), (9, True, True)]
)
def test_a_repeat_is_linked_if_it_is_near_or_identical(outputs, between, same, linked):
    echo = traced(lambda text: text, name="echo")
    other = traced(lambda: traced(lambda: 1, name="nested")(), name="other")
    with tooltrace.conversation("c"):
        echo("Error: no")
        for _ in range(between):
            other()
        echo("Error: no" if same else "corrected")
    records = outputs.records()
    assert records[-1].retry_of == (records[0].id if linked else None)


@pytest.mark.parametrize(
    ("arguments", "now", "linked"),
    [("a", 61, True), ("a", 62, False), ("b", 2, False), (None, 2, False), ("a", 0.5, False)],
)
def test_with_no_conversation_only_a_recent_identical_call_is_linked(arguments, now, linked):
    history = CallHistory()
    history.begin(None, "t", "first", arguments and "a", None, now=0).failed_at = 1
    second = history.begin(None, "t", "second", arguments, None, now=now)
    assert second.retry_of == ("first" if linked else None)
