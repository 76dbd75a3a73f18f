"""However a process ends, forks or is read, each call that returned is stored exactly once."""

import itertools
import json
import random
import signal
import subprocess
import sys
import textwrap
import time
from collections import Counter
from contextlib import ExitStack

import pytest

import tooltrace
from support.processes import run_python, running, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

PRELUDE = """
import asyncio, multiprocessing, os, signal, sys, threading, time
import tooltrace

@tooltrace.traced
def work(key):
    return key
"""


def program(source):
    return PRELUDE + textwrap.dedent(source)


def stored():
    return list(tooltrace.read().calls(since="all", limit=0))


def keys(calls):
    return Counter(json.loads(call.arguments)["key"] for call in calls if call.outcome == "ok")


@pytest.mark.parametrize(
    "ending",
    ["os.kill(os.getpid(), signal.SIGKILL)", "os.kill(os.getpid(), signal.SIGTERM)", "os._exit(0)"],
)
def test_an_abrupt_end_loses_nothing_and_the_call_it_cut_short_is_known(ending):
    source = f"""
        for key in range(50):
            work(key)
        tooltrace.traced(lambda path: {ending}, name="crash")("/data")
    """
    run_python(program(source), expect=None)
    *returned, died = stored()
    assert keys(returned) == Counter(range(50))
    assert (died.tool, died.outcome, died.error_type) == ("crash", "error", "process_died")
    assert (died.arguments, died.duration_seconds) == ('{"path":"/data"}', None)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_terminated_pool_loses_nothing(tmp_path, method):
    script = tmp_path / "pool.py"
    source = f"""
        if __name__ == "__main__":
            work(-1)
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(work, range(100))
    """
    script.write_text(program(source))
    subprocess.run([sys.executable, script], check=True)
    assert keys(stored()) == Counter(range(-1, 100))


def test_forking_while_threads_record_and_scrape_never_deadlocks():
    source = """
        import faulthandler, itertools, prometheus_client, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        sys.setswitchinterval(1e-5)
        stop, numbers = threading.Event(), itertools.count()

        def keep(action):
            while not stop.wait(0.0002):
                action()

        actions = [lambda: work(next(numbers))] * 2 + [prometheus_client.generate_latest]
        threads = [threading.Thread(target=keep, args=[action], daemon=True) for action in actions]
        for thread in threads:
            thread.start()
        children = []
        for key in range(-25, 0):
            if (child := os.fork()) == 0:
                faulthandler.dump_traceback_later(50, exit=True)
                work(key)
                tooltrace.traced(lambda: "Error: new series")()
                os._exit(0)
            children.append(child)
        stop.set()
        for thread in threads:
            thread.join()
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 25
        print(next(numbers))
    """
    made = int(run_python(program(source)).stdout)
    assert keys(stored()) == Counter(range(-25, made))


def test_a_fork_inside_a_call_does_not_end_it_twice():
    run_python(program("tooltrace.traced(lambda key: os.fork() and os.wait())(1)"))
    assert [call.outcome for call in stored()] == ["ok"]


def test_a_forked_child_does_not_count_its_parents_call_as_in_flight():
    source = """
        from prometheus_client import REGISTRY

        @tooltrace.traced
        def split():
            if child := os.fork():
                os.waitpid(child, 0)
            labels = {"service": "forking", "tool": "split"}
            print(REGISTRY.get_sample_value("tooltrace_calls_in_flight", labels), flush=True)

        tooltrace.configure(service="forking")
        split()
    """
    assert run_python(program(source)).stdout.split() == ["0", "1"]


def test_a_surviving_child_does_not_hide_its_parents_death():
    source = """
        @tooltrace.traced
        def crash():
            if os.fork() == 0:
                print("forked", flush=True)
                sys.stdin.read()
            os._exit(0)
        crash()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running(sys.executable, "-c", program(source), **pipes) as parent:
        parent.stdout.readline()
        parent.wait()
        assert [call.error_type for call in stored()] == ["process_died"]


def test_a_live_call_is_not_taken_for_dead_when_its_segment_rotates(store):
    source = """
        from tooltrace._sinks import journal
        journal.SEGMENT_BYTES = 2000

        @tooltrace.traced
        def slow(key):
            for number in range(50):
                work(number)
            print("waiting", flush=True)
            sys.stdin.readline()
        slow(50)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running(sys.executable, "-c", program(source), **pipes) as writer:
        writer.stdout.readline()
        assert len(list(store.glob("journal/*"))) > 5
        assert [call.tool for call in stored()] == ["work"] * 50
        writer.communicate(b"\n")
    assert keys(stored()) == Counter(range(51))
    assert not list(store.glob("journal/*"))


WRITER = """
    from tooltrace._sinks import journal
    journal.SEGMENT_BYTES = 20_000
    name, receipts = sys.argv[1], os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    @tooltrace.traced
    async def work_later(key):
        await asyncio.sleep(0.02)

    def in_thread(lane):
        for number in range(100_000):
            os.write(receipts, f"{work(f'{name}-{lane}-{number}')}\\n".encode())
            time.sleep(0.02)

    async def in_task(lane):
        for number in range(100_000):
            await work_later(key := f"{name}-{lane}-{number}")
            os.write(receipts, f"{key}\\n".encode())

    async def main():
        await asyncio.gather(in_task(2), in_task(3))

    for lane in range(2):
        threading.Thread(target=in_thread, args=[lane], daemon=True).start()
    asyncio.run(main())
"""
READER = """
    while True:
        tooltrace.read().health()
        open(sys.argv[2], "a").write("read\\n")
"""


def test_writers_and_readers_under_random_kills(tmp_path):
    chance, numbers = random.Random(7), itertools.count()

    def returned():
        return [key for path in tmp_path.glob("writer-*") for key in path.read_text().split()]

    with ExitStack() as stack:

        def start(role):
            number = next(numbers)
            receipts = tmp_path / f"{role}-{number}"
            source = program(WRITER if role == "writer" else READER)
            process = stack.enter_context(running(sys.executable, "-c", source, number, receipts))
            return process, receipts

        def kill(process, receipts):
            wait_for(lambda: receipts.stat().st_size)
            time.sleep(chance.random() / 20)
            process.kill()
            assert process.wait() == -signal.SIGKILL

        first = [start(role) for role in ("writer", "reader", "writer", "reader", "writer")]
        kill(*first.pop(0))
        kill(*first.pop(0))
        replacements = [start("writer"), start("reader")]
        wait_for(lambda: len(returned()) > 200)
        for process, receipts in replacements + first:
            kill(process, receipts)
    calls = stored()
    counted = Counter(json.loads(call.arguments)["key"] for call in calls)
    assert set(counted.values()) == {1}
    assert set(returned()) <= set(keys(calls))
    died = [call for call in calls if call.outcome != "ok"]
    assert {call.error_type for call in died} == {"process_died"}
    assert len(died) <= 4 * 4  # Each of the four writers had four calls running at most.
