"""The guard swallows tooltrace's own faults, and never what a host's signal handler raised."""

import functools
import signal
import sys

import pytest

from tooltrace._guard import guarded, ignoring


def plain(number, frame):
    del number, frame
    raise TimeoutError


def one_shot(*arguments):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError


def through_a_helper(number, frame):
    plain(None, None)


class Penalty:
    def __call__(self, number, frame):
        del number, frame
        raise TimeoutError

    def method(self, number, frame):
        del number, frame
        raise TimeoutError


HANDLERS = {
    "function": plain,
    "unregisters itself": one_shot,
    "calls another": through_a_helper,
    "partial": functools.partial(plain),
    "object": Penalty(),
    "method": Penalty().method,
}


@pytest.fixture(params=HANDLERS)
def interrupt(request):
    before = signal.signal(signal.SIGUSR1, HANDLERS[request.param])
    yield lambda: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


def test_a_handlers_exception_passes_every_guard_around_it(interrupt, warnings_logged):
    with pytest.raises(TimeoutError), ignoring(OSError):
        guarded(guarded(interrupt))()
    assert warnings_logged == []


def test_the_same_class_from_elsewhere_is_swallowed(interrupt, warnings_logged):
    def looks_at_its_caller(depth=1):
        caller = sys._getframe(depth)
        raise TimeoutError(caller)

    with ignoring(OSError):
        looks_at_its_caller()
    assert guarded(looks_at_its_caller)() is None
    assert "TimeoutError" in warnings_logged.pop()
