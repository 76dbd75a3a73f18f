"""A generator's call lasts as long as its iteration, and ends once."""

import asyncio
import functools
import gc
import inspect
import time

import pytest
from opentelemetry import trace

from tooltrace import traced


@traced
def talk():
    try:
        heard = yield "a"
        time.sleep(0.01)
        yield heard
    except KeyError:
        yield "caught"
    return "over"


@traced
async def talk_later():
    try:
        heard = yield "a"
        await asyncio.sleep(0.01)
        yield heard
    except KeyError:
        yield "caught"


def test_send_and_the_return_value_pass_through(outputs):
    assert inspect.isgeneratorfunction(talk)
    generator = talk()
    assert [next(generator), generator.send("bcd")] == ["a", "bcd"]
    with pytest.raises(StopIteration, match="over"):
        next(generator)
    record = outputs.one()
    assert (record.outcome, record.output_chars, record.output_preview) == ("ok", 4, "abcd")
    assert record.duration_seconds >= 0.009


def test_throw_passes_through(outputs):
    generator = talk()
    next(generator)
    assert generator.throw(KeyError()) == "caught"
    with pytest.raises(OSError, match="thrown"):
        generator.throw(OSError("thrown"))
    assert outputs.one().error_type == "OSError"


def test_an_abandoned_generator_is_cancelled(outputs):
    next(talk())
    gc.collect()
    assert outputs.one().outcome == "cancelled"


def test_an_async_generator_may_be_closed_from_another_task(outputs, caplog):
    async def main():
        whole, thrown, closed = talk_later(), talk_later(), talk_later()
        assert [await anext(whole), await whole.asend("b"), await anext(whole, 0)] == ["a", "b", 0]
        await anext(thrown)
        assert await thrown.athrow(KeyError()) == "caught"
        await anext(thrown, None)
        await anext(closed)
        await asyncio.ensure_future(closed.aclose())

    assert inspect.isasyncgenfunction(talk_later)
    asyncio.run(main())
    assert [record.outcome for record in outputs.records()] == ["ok", "ok", "cancelled"]
    assert outputs.records()[0].duration_seconds >= 0.009
    assert caplog.records == []


def test_the_consumer_is_outside_the_call_and_the_body_keeps_its_span(outputs):
    @traced
    def rows():
        with outputs.tracer.start_as_current_span("query") as query:
            yield 1
            assert trace.get_current_span() is query

    for _ in rows():
        assert trace.get_current_span() is trace.INVALID_SPAN
        traced(lambda: 1)()
    assert [record.parent_id for record in outputs.records()] == [None, None]


def test_a_long_stream_is_measured_whole_and_judged_by_its_last_item(outputs):
    @traced
    def build():
        yield from ["x" * 1000] * 100
        yield "Error: out of memory"

    list(build())
    assert (outputs.one().outcome, outputs.one().output_chars) == ("error", 100_020)


def test_a_generator_behind_a_plain_decorator_is_timed_over_its_iteration(outputs):
    def rows():
        yield 1
        raise KeyError

    decorated = traced(functools.wraps(rows)(lambda: rows()))
    with pytest.raises(KeyError):
        list(decorated())
    assert outputs.one().error_type == "KeyError"


def test_an_async_generator_left_to_the_loops_shutdown_is_closed_once(outputs, caplog):
    closed, kept = [], []

    @traced
    async def rows():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    async def main():
        kept.append(rows())
        await anext(kept[0])

    asyncio.run(main())
    assert (closed, caplog.records, outputs.one().outcome) == ([True], [], "cancelled")


def rows():
    yield "one"
    time.sleep(0.2)
    raise OSError("gone")


async def rows_later():
    yield "one"
    await asyncio.sleep(0.2)
    raise OSError("gone")


async def drain(items):
    return [item async for item in items]


@pytest.mark.parametrize(
    ("function", "read"),
    [
        (lambda: rows(), list),
        (lambda: (row for row in rows()), list),
        (lambda: rows_later(), lambda items: asyncio.run(drain(items))),
    ],
)
def test_a_new_generator_from_a_plain_function_is_the_calls_work(outputs, function, read):
    with pytest.raises(OSError, match="gone"):
        read(traced(function)())
    assert (outputs.one().outcome, outputs.one().error_type) == ("error", "OSError")
    assert outputs.one().duration_seconds >= 0.2


def test_other_iterators_are_handed_on_as_they_are(outputs):
    def begun():
        next(generator := rows())
        return generator

    for shared in (rows(), iter([1]), rows_later()):
        assert traced(lambda given: given)(shared) is shared
    assert traced(begun)().gi_code is rows.__code__
    assert [record.outcome for record in outputs.records()] == ["ok"] * 4
