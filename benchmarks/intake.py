"""How fast `tooltrace serve` and `tooltrace import` take in calls.

A rate ends when a scrape has counted every span that was sent, so it includes storing them.
"""

import argparse
import http.client
import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec
from earlier import environment
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from synthetic import synthetic_calls

import tooltrace

COMMAND = (sys.executable, "-m", "tooltrace")
SENDERS = 4
IMPORTED_CALLS = 200_000
# Each request puts its own number in place of this, in every id.
MARK = b"########"


def export_of(count, *, is_ours):
    """Return the protobuf of an export, in which a trace has 8 calls."""
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    now = time.time_ns()
    for number, call in enumerate(synthetic_calls(count)):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.tool}
        attributes["gen_ai.tool.call.arguments"] = call.arguments
        if is_ours:
            attributes["tooltrace.id"] = MARK.decode() + call.id[:16]
            for name in ("outcome", "arguments_hash", "output_hash", "output_chars"):
                attributes[f"tooltrace.{name}"] = getattr(call, name)
        else:
            attributes["gen_ai.tool.call.result"] = call.output_preview or call.error_message
        span = spans.add(trace_id=MARK + (number // 8).to_bytes(8), span_id=os.urandom(8))
        span.parent_span_id = b"an agent"
        span.start_time_unix_nano = now + number * 10**6
        span.end_time_unix_nano = span.start_time_unix_nano + 10**5
        for key, value in attributes.items():
            if value is not None:
                held = {"int_value" if isinstance(value, int) else "string_value": value}
                span.attributes.add(key=key, value=held)
    return request.SerializeToString()


@contextmanager
def serving(store, env):
    command = (*COMMAND, "serve", "--store", store, "--port", "0")
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, int(re.search(r":(\d+)/", server.stdout.readline())[1])
        finally:
            server.terminate()


def scrape(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    page = (reply := connection.getresponse()).read().decode()
    assert reply.status == 200, page
    return sum(map(float, re.findall(r"(?m)^tooltrace_calls_total\{.*\} (\S+)", page)))


def send(port, body, seconds):
    """Return how many requests were stored, and how long that took."""
    numbers, began = itertools.count(), time.perf_counter()

    def keep_sending(_):
        connection, stored = http.client.HTTPConnection("127.0.0.1", port), 0
        while time.perf_counter() < began + seconds:
            data = body.replace(MARK, b"%08d" % next(numbers))
            connection.request(
                "POST", "/v1/traces", data, {"Content-Type": "application/x-protobuf"}
            )
            reply = connection.getresponse()
            reply.read()
            assert reply.status in (200, 503), reply.status
            stored += reply.status == 200
        return stored

    with ThreadPoolExecutor(SENDERS) as pool:
        requests = sum(pool.map(keep_sending, range(SENDERS)))
    spans = len(ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans)
    while (counted := scrape(port)) < requests * spans:
        assert time.perf_counter() < began + seconds + 120, "spans were lost"
    assert counted == requests * spans
    return requests, time.perf_counter() - began


def time_serve(scratch, env, spans, is_ours):
    with serving(tempfile.mkdtemp(dir=scratch), env) as (_, port):
        requests, seconds = send(port, export_of(spans, is_ours=is_ours), 10)
    return requests * spans / seconds


def time_import(scratch, env):
    path = Path(scratch, "calls.jsonl")
    if not path.exists():
        path.write_bytes(msgspec.json.Encoder().encode_lines(synthetic_calls(IMPORTED_CALLS)))
    began = time.perf_counter()
    command = (*COMMAND, "import", path, "--store", tempfile.mkdtemp(dir=scratch))
    subprocess.run(command, env=env, check=True, capture_output=True)
    return IMPORTED_CALLS / (time.perf_counter() - began)


def hold(scratch, seconds):
    """Send for a long time, beside a scrape and a reader's health table every 10 s."""
    store, done = tempfile.mkdtemp(dir=scratch), threading.Event()

    def read():
        while not done.wait(10):
            began = time.perf_counter()
            counted, scraped = scrape(port), time.perf_counter()
            tooltrace.read(store).health()
            memory = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            print(
                f"  {counted:10,.0f} calls, scrape {scraped - began:.1f} s, "
                f"table {time.perf_counter() - scraped:.1f} s, {int(memory[1]) // 1024} MiB"
            )

    with serving(store, environment(scratch)) as (pid, port), ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            requests, took = send(port, export_of(512, is_ours=True), seconds)
        finally:
            done.set()
        reading.result()
    print(f"held for {took:.0f} s: {requests * 512 / took:,.0f} spans a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="also run an earlier tooltrace")
    parser.add_argument("--hold", type=int, metavar="SECONDS", help="only this test, on Linux")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.hold:
            hold(scratch, options.hold)
            return
        envs = [environment(scratch, commit) for commit in dict.fromkeys((None, options.against))]
        for name, measure, *details in (
            ("serve, 10 of our spans a request", time_serve, 10, True),
            ("serve, 10 of another tracer's", time_serve, 10, False),
            ("serve, 512 of our spans a request", time_serve, 512, True),
            ("serve, 512 of another tracer's", time_serve, 512, False),
            ("import of calls --json", time_import),
        ):
            now, *earlier = (measure(scratch, env, *details) for env in envs)
            against = "".join(f", x{now / rate:.1f} of {rate:,.0f}" for rate in earlier)
            print(f"{name}: {now:,.0f} calls a second{against}", flush=True)


if __name__ == "__main__":
    main()
