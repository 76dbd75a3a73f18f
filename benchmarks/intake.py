"""How fast `tooltrace serve` and `tooltrace import` take in calls.

A rate ends when a scrape has counted every call that was sent, so it includes storing them. The
senders run on the same machine. It needs Linux, for the server's CPU time and memory.
"""

import argparse
import http.client
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from earlier import environment
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from synthetic import synthetic_calls

from tooltrace._model import journal_format, shipping_format
from tooltrace._sinks.shipping.connection import KeepAliveConnection

COMMAND = (sys.executable, "-m", "tooltrace")
SENDERS = 4
HELD_PROGRAMS, HELD_CALLS_A_SECOND = 500, 20_000
# About as many as fit in one shipment.
SHIPMENT_CALLS = 512
READ_TOKEN = "benchmark"
IMPORTED_CALLS = 200_000
# Each request puts its own number in place of this, in every id.
MARK = b"########"
# And its own time in place of this.
EPOCH = datetime.fromtimestamp(0, UTC)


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


def journal_lines(count):
    """Return the ends of calls, as a program ships them."""
    lines = []
    for call in synthetic_calls(count):
        ids = {key: getattr(call, key) for key in ("id", "conversation_id", "run_id", "retry_of")}
        marked = {name: value and MARK.decode() + value[:16] for name, value in ids.items()}
        own = msgspec.structs.replace(call, **marked, started_at=EPOCH, events=(), release="1.0.0")
        lines.append(journal_format.encode_end(own))
    return lines


@contextmanager
def serving(store, env):
    command = (*COMMAND, "serve", "--store", store, "--port", "0")
    env = env | {"TOOLTRACE_READ_TOKEN": READ_TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, int(re.search(r":(\d+)", server.stdout.readline())[1])
        finally:
            server.terminate()


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def cpu_seconds(pid):
    """Return the CPU time of a process and of all that it has started."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(cpu_seconds, children_of(pid)))


def memory_mib(pid):
    """Return the resident memory of a process and of all that it has started."""
    own = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024
    return own + sum(map(memory_mib, children_of(pid)))


def scrape(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    page = (reply := connection.getresponse()).read().decode()
    assert reply.status == 200, page
    return sum(map(float, re.findall(r"(?m)^tooltrace_calls_total\{.*\} (\S+)", page)))


def post(connection, body, headers):
    """Return the reply's body, or None if the server is too busy."""
    status, content = connection.post(body, headers)
    assert status in (200, 409, 503), (status, content)
    return content if status == 200 else None


def post_spans(connection, body, number, _):
    data = body.replace(MARK, b"%08d" % number)
    return post(connection, data, {"Content-Type": "application/x-protobuf"})


def stamped(lines, number):
    now = msgspec.json.encode(datetime.now(UTC))
    return lines.replace(MARK, b"%08d" % number).replace(msgspec.json.encode(EPOCH), now)


def post_lines(connection, body, number, program):
    return post_stamped(connection, stamped(body, number), program)


def post_stamped(connection, data, program):
    envelope = shipping_format.ShipmentEnvelope(
        journal_format.SEGMENT_FORMAT, f"0-{program:012x}-1", time.time(), is_current=True
    )
    headers = {shipping_format.HEADER: msgspec.json.encode(envelope).decode()}
    return post(connection, data, headers)


def await_count(port, calls):
    deadline = time.perf_counter() + 120
    while (counted := scrape(port)) < calls:
        assert time.perf_counter() < deadline, "calls were lost"
        time.sleep(0.05)
    assert counted == calls


def time_serve(scratch, env, size, kind):
    """Send as fast as the server takes. Return the calls a second, and the server's µs a call."""
    if kind == "lines":
        path, send, body = shipping_format.PATH, post_lines, b"".join(journal_lines(size))
    else:
        path, send, body = "/v1/traces", post_spans, export_of(size, is_ours=kind == "our spans")
    numbers = itertools.count()

    def keep_sending(program):
        connection, stored = KeepAliveConnection(f"http://127.0.0.1:{port}{path}"), 0
        while time.perf_counter() < began + 10:
            if send(connection, body, next(numbers), program) is None:
                time.sleep(0.1)
            else:
                stored += size
        return stored

    with serving(tempfile.mkdtemp(dir=scratch), env) as (pid, port):
        scrape(port)
        began, cpu = time.perf_counter(), cpu_seconds(pid)
        with ThreadPoolExecutor(SENDERS) as pool:
            calls = sum(pool.map(keep_sending, range(SENDERS)))
        await_count(port, calls)
        return calls / (time.perf_counter() - began), (cpu_seconds(pid) - cpu) / calls * 1e6


def time_import(scratch, env):
    path = Path(scratch, "calls.jsonl")
    if not path.exists():
        path.write_bytes(msgspec.json.Encoder().encode_lines(synthetic_calls(IMPORTED_CALLS)))
    began = time.perf_counter()
    command = (*COMMAND, "import", path, "--store", tempfile.mkdtemp(dir=scratch))
    subprocess.run(command, env=env, check=True, capture_output=True)
    return IMPORTED_CALLS / (time.perf_counter() - began)


def hold(scratch, seconds):
    """Have many programs ship steadily, beside a scrape and a remote `report` every 10 s."""
    env, numbers, lines = environment(scratch), itertools.count(), journal_lines(1000)
    rate = HELD_CALLS_A_SECOND / HELD_PROGRAMS

    def keep_shipping(program):
        """Ship all that is new, and then pause for as long as the server asks."""
        connection = KeepAliveConnection(f"http://127.0.0.1:{port}{shipping_format.PATH}")
        shipped, running = 0, b""
        time.sleep(program / HELD_PROGRAMS)
        while (elapsed := time.perf_counter() - began) < seconds:
            due, number = min(int(elapsed * rate) - shipped, SHIPMENT_CALLS), next(numbers)
            first = number * 53 % (len(lines) - max(due, 0))
            # Each shipment starts one call that is still running, and ends the one before.
            end = stamped(lines[-1], number)
            start = json.loads(end) | {"line": "start", "outcome": None}
            body = b"".join(
                [running, *lines[first : first + due], msgspec.json.encode(start), b"\n"]
            )
            body, backoff = stamped(body, number), 0.05
            while not (reply := post_stamped(connection, body, program)):
                time.sleep(backoff := min(2 * backoff, 3))
            shipped, running = shipped + max(due, 0) + bool(running), end
            if due < SHIPMENT_CALLS:
                time.sleep(max(0.1, json.loads(reply)["pause_seconds"]))
        return shipped

    store = tempfile.mkdtemp(dir=scratch)
    with serving(store, env) as (pid, port), ThreadPoolExecutor(HELD_PROGRAMS) as pool:
        scrape(port)
        report = (*COMMAND, "report", "--json", "--store", f"http://127.0.0.1:{port}")
        began = time.perf_counter()
        programs = [pool.submit(keep_shipping, number) for number in range(HELD_PROGRAMS)]
        while wait(programs, 10).not_done:
            asked = time.perf_counter()
            reader = env | {"TOOLTRACE_READ_TOKEN": READ_TOKEN}
            if (done := subprocess.run(report, env=reader, capture_output=True)).returncode:
                print(f"  {done.stderr.decode().strip()}")
            answered, counted = time.perf_counter(), scrape(port)
            print(
                f"  {counted:10,.0f} calls, report {answered - asked:.1f} s, "
                f"scrape {time.perf_counter() - answered:.1f} s, {memory_mib(pid)} MiB",
                flush=True,
            )
        await_count(port, calls := sum(program.result() for program in programs))
        cores = cpu_seconds(pid) / (time.perf_counter() - began)
    print(f"held for {seconds} s: {calls / seconds:,.0f} calls a second, on {cores:.1f} cores")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="also run an earlier tooltrace")
    parser.add_argument(
        "--hold", type=int, metavar="SECONDS", help="only the test of many programs"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.hold:
            hold(scratch, options.hold)
            return
        envs = [environment(scratch, commit) for commit in dict.fromkeys((None, options.against))]
        for size, kind in itertools.product((10, 512), ("lines", "our spans", "other spans")):
            contenders = envs[:1] if kind == "lines" else envs
            (now, cpu), *earlier = (time_serve(scratch, env, size, kind) for env in contenders)
            against = "".join(f", x{now / rate:.1f} of {rate:,.0f}" for rate, _ in earlier)
            figures = f"{now:,.0f} calls a second{against}, {cpu:.0f} µs of CPU each"
            print(f"serve, {kind}, {size} a request: {figures}", flush=True)
        now, *earlier = (time_import(scratch, env) for env in envs)
        against = "".join(f", x{now / rate:.1f} of {rate:,.0f}" for rate in earlier)
        print(f"import of calls --json: {now:,.0f} calls a second{against}")


if __name__ == "__main__":
    main()
