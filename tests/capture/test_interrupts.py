"""Wherever a Ctrl-C or a deadline lands in the recorder, it gets out and leaves nothing behind."""

import itertools
import signal
import sys
from contextlib import suppress
from inspect import CO_GENERATOR
from pathlib import Path

import pytest
from opentelemetry import trace

import tooltrace
from support.tools import echo
from tooltrace._sinks.journal import Journal
from tooltrace._store import open_store
from tooltrace.integrations import start_call

PACKAGE = str(Path(tooltrace.__file__).parent)


class Deadline(Exception):
    pass


def on_deadline(number, frame):
    raise Deadline


@tooltrace.traced
def plain(text):
    return [{"row": text}]


@tooltrace.traced
def failing(text):
    raise KeyError(text)


@tooltrace.traced
def streaming(text):
    yield text


@tooltrace.traced
async def awaited(text):
    return text


@tooltrace.traced
def afterwards():
    return "ok"


def succeed():
    plain("a")


def read_it():
    list(streaming("a"))


def through_langchain():
    echo.invoke({"text": "a"})


def fail():
    with suppress(KeyError):
        failing("a")


def await_it():
    with suppress(StopIteration):
        awaited("a").send(None)


def in_a_block():
    with start_call("block", {"text": "a"}) as call:
        call.returned("ok")


def interrupt_at(point, work, handler):
    """Python runs handlers as a function starts, or a built-in returns. Say if `point` came."""
    points = itertools.count()

    def watch(frame, event, argument):
        code = frame.f_code
        # Nobody can guard the first instruction of a `with` block's exit, or a generator's close.
        is_unguardable = code.co_flags & CO_GENERATOR or code.co_name == "__exit__"
        is_point = event == "c_return" or (event == "call" and not is_unguardable)
        if is_point and code.co_filename.startswith(PACKAGE) and next(points) == point:
            handler(signal.SIGUSR1, frame)

    sys.setprofile(watch)
    try:
        work()
    except (KeyboardInterrupt, Deadline):
        return True
    finally:
        sys.setprofile(None)
    assert next(points) <= point, f"the interrupt at point {point} was swallowed"
    return False


@pytest.fixture(params=[signal.default_int_handler, on_deadline])
def handler(request):
    before = signal.signal(signal.SIGUSR1, request.param)
    yield request.param
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("work", [succeed, fail, read_it, await_it, in_a_block, through_langchain])
def test_an_interrupt_at_any_point_gets_out_and_leaves_no_call_running(work, handler, outputs):
    tooltrace.instrument()
    work()
    for point in itertools.count():
        if not interrupt_at(point, work, handler):
            break
        assert not trace.get_current_span().get_span_context().is_valid, point
        assert outputs.total("tooltrace_calls_in_flight") == 0, point
        afterwards()
    assert point > 100
    stored = tooltrace.read().calls(tool="afterwards")
    assert [call.parent_id for call in stored] == [None] * point
    assert outputs.total("tooltrace_calls_total") <= len(tooltrace.read().calls()) <= 2 * point + 2
    with open_store(outputs.store).session() as session:
        assert session.running() == []


def test_a_call_that_is_interrupted_as_it_starts_is_still_counted(outputs, monkeypatch):
    started = Journal.on_start

    def interrupted(*arguments):
        started(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "on_start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        succeed()
    assert outputs.one().outcome == "cancelled"
