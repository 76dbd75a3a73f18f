"""What tooltrace costs a host besides CPU: import time, memory, waiting and exit time."""

import os
import socket
import subprocess
import sys
import tempfile
import time

IMPORT = """
import time
began = time.perf_counter()
import tooltrace.auto
imported = time.perf_counter()
tooltrace.traced(lambda text: text)("a")
print(imported - began, time.perf_counter() - imported)
"""
MEMORY = """
import resource, sys, tooltrace
work = tooltrace.traced(lambda number: "Error: no" if number % 10 == 0 else "fine")
for number in range(1, 1_000_001):
    with tooltrace.conversation(number):
        work(number)
    if number in (100_000, 1_000_000):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(peak / (2**20 if sys.platform == "darwin" else 2**10))
"""
BESIDE_A_BUSY_THREAD = """
import threading, time, tooltrace
work = tooltrace.traced(lambda number: number)
work(0)
threading.Thread(target=lambda: [None for _ in iter(int, 1) if False], daemon=True).start()
waits = []
for number in range(100):
    time.sleep(0.02)
    began = time.perf_counter()
    work(number)
    waits.append(time.perf_counter() - began)
print(sorted(waits)[50], sorted(waits)[94])
"""
LAST_MOMENT = """
import time, tooltrace
work = tooltrace.traced(lambda number: number)
for number in range(3000):
    work(number)
print(time.time())
"""


def measure(source, **settings):
    with tempfile.TemporaryDirectory() as store:
        env = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "TOOLTRACE_"))}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        env |= {"TOOLTRACE_STORE": store, "TOOLTRACE_CONFIG": "off", **settings}
        done = subprocess.run(
            [sys.executable, "-c", source], env=env, capture_output=True, check=True
        )
    return [float(number) for number in done.stdout.split()]


def exit_seconds(**settings):
    (last_moment,) = measure(LAST_MOMENT, **settings)
    return time.time() - last_moment


def main():
    imported, first_call = min(measure(IMPORT) for _ in range(10))
    print(f"import: {imported * 1e3:.0f} ms; first call: {first_call * 1e3:.0f} ms")
    early, late = measure(MEMORY)
    print(f"peak memory, a conversation a call: {early:.1f} MiB at 100,000, {late:.1f} MiB at 1M")
    for label, settings in [("the journal", {}), ("no store", {"TOOLTRACE_STORE": "off"})]:
        median, p95 = measure(BESIDE_A_BUSY_THREAD, **settings)
        print(f"beside a CPU-bound thread, {label}: {median * 1e3:.2f} ms, P95 {p95 * 1e3:.2f} ms")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        longer = exit_seconds(TOOLTRACE_OTLP_ENDPOINT=endpoint) - exit_seconds()
    print(f"exit with a collector that never answers: {longer:.2f} s longer")


if __name__ == "__main__":
    main()
