"""Incidents in pods that share no disk, staged with real processes and the real waiting times.

They all run at once, and mostly sleep.
"""

import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count

import pytest
import requests

from support.processes import free_port, running, wait_for
from tooltrace import read
from tooltrace._analysis.detectors.stuck import MIN_OVERDUE_SECONDS
from tooltrace._model.shipping_format import SILENT_SECONDS

# This is long enough for a running call to pass for dead or stuck, were the outage counted.
OUTAGE_SECONDS = max(SILENT_SECONDS, MIN_OVERDUE_SECONDS) + 5
# It makes some calls, and then does what each line of its input says.
AGENT = """
import itertools, sys, threading, time, tooltrace

orders, backend_is_up = itertools.count(), threading.Event()

@tooltrace.traced
def find_order(order):
    backend_is_up.wait()
    time.sleep(0.002)
    return f"Order {order} has shipped"

for step, calls in map(str.split, itertools.chain(["call 20"], sys.stdin)):
    backend_is_up.clear() if step == "hang" else backend_is_up.set()
    for order in itertools.islice(orders, int(calls)):
        (thread := threading.Thread(target=find_order, args=(order,), daemon=True)).start()
        thread.join(0 if step == "hang" else None)
    print("done", flush=True)
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class Pod:
    def __init__(self, process, disk):
        self.process, self.disk = process, disk
        self.process.stdout.readline()

    def do(self, step, calls):
        print(step, calls, file=self.process.stdin, flush=True)
        self.process.stdout.readline()

    def end(self, how=None):
        """End the process, and take its disk away."""
        if how:
            self.process.send_signal(how)
        else:
            self.process.stdin.close()
        self.process.wait()
        shutil.rmtree(self.disk)


@pytest.mark.timeout(600)
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_real_incidents_page_and_nothing_else_does(tmp_path, hook, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TOOLTRACE_SERVE_TOKEN", "dummy-write")
    monkeypatch.setenv("TOOLTRACE_READ_TOKEN", "dummy-read")
    disks = (tmp_path / f"pod-{number}" for number in count())

    def serve(port):
        options = ("--store", tmp_path / str(port), "--port", port, "--watch", "--notify", hook.url)
        command = (sys.executable, "-m", "tooltrace", "serve", *options, "--every", "4s")
        process = stack.enter_context(running(*command, stdout=subprocess.DEVNULL))
        wait_for(lambda: requests.get(f"http://127.0.0.1:{port}/healthz").ok)
        return process

    def pod(service, port):
        disk = next(disks)
        env = {"TOOLTRACE_STORE": f"http://127.0.0.1:{port}", "TOOLTRACE_SPOOL": str(disk)}
        env |= {"TOOLTRACE_SERVICE": service, "TOOLTRACE_HOSTNAME": disk.name}
        return Pod(
            stack.enter_context(running(sys.executable, "-c", AGENT, env=env, **PIPES)), disk
        )

    def outcomes(port, service):
        calls = read(f"http://127.0.0.1:{port}").calls(service=service, limit=10_000)
        return Counter(call.error_type or call.outcome for call in calls)

    def is_running(port, calls, service):
        page = requests.get(
            f"http://127.0.0.1:{port}/metrics", headers={"Authorization": "Bearer dummy-write"}
        )
        gauges = [line for line in page.text.splitlines() if line.startswith("tooltrace_calls_in")]
        return sum(float(line.split()[-1]) for line in gauges if service in line) == calls

    def paged():
        opened = (body for body in hook.bodies if body["event"] == "opened")
        return {(each["service"], each["kind"]) for body in opened for each in body["findings"]}

    with ExitStack() as stack:
        # One server goes down while a call is running, and its program goes on.
        server = serve(restarted := free_port())
        cut_off = pod("outage", restarted)
        cut_off.do("hang", 1)
        wait_for(lambda: is_running(restarted, 1, "outage"))
        server.kill()
        back_at = time.monotonic() + OUTAGE_SECONDS
        cut_off.do("call", 100)

        serve(steady := free_port())
        pod("hang", steady).do("hang", 1)
        workers = [pod("killed", steady) for _ in range(2)]
        for worker in workers:
            worker.do("hang", 15)
        wait_for(lambda: is_running(steady, 30, "killed"))
        for worker in workers:
            worker.end(signal.SIGKILL)
        old = pod("rolling", steady)
        for replaced in (1, 2):
            new = pod("rolling", steady)
            old.do("hang", 1)
            wait_for(lambda: is_running(steady, 1, "rolling"))
            old.do("call", 0)
            wait_for(lambda: outcomes(steady, "rolling")["ok"] % 20 == replaced)  # noqa: B023
            old.end()
            old = new

        wait_for(lambda: {service for service, _ in paged()} >= {"hang", "killed"}, timeout=240)
        assert ("hang", "stuck") in paged()
        wait_for(lambda: outcomes(steady, "killed") == {"ok": 40, "process_died": 30})

        time.sleep(max(0, back_at - time.monotonic()))
        serve(restarted)
        wait_for(lambda: outcomes(restarted, "outage") == {"ok": 121})
        assert is_running(restarted, 0, "outage")
        assert outcomes(steady, "rolling") == {"ok": 62}
        assert {service for service, _ in paged()} == {"hang", "killed"}
