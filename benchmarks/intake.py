"""Times `tooltrace serve` on a large store, and `tooltrace import`.

python benchmarks/intake.py [STORED_CALLS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import msgspec
from synthetic import fill_store, synthetic_calls

COMMAND = (sys.executable, "-m", "tooltrace")
SPANS_PER_EXPORT = 512
IMPORTED_CALLS = 50_000


def export() -> str:
    now = time.time_ns()
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.call.arguments": '{"query": "trains to Lyon", "limit": 5}',
        "gen_ai.tool.call.result": "A train leaves at ten. " * 40,
    }
    spans = [
        {
            "traceId": os.urandom(16).hex(),
            "spanId": os.urandom(8).hex(),
            "parentSpanId": os.urandom(8).hex(),
            "startTimeUnixNano": now,
            "endTimeUnixNano": now + 10**8,
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        }
        for _ in range(SPANS_PER_EXPORT)
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


def show_median(name: str, request: Callable[[], httpx.Response]) -> None:
    seconds = [request().raise_for_status().elapsed.total_seconds() for _ in range(11)]
    print(f"{name}: median {statistics.median(seconds):.3f} s, best {min(seconds):.3f} s")


def time_serve(store: Path) -> None:
    command = (*COMMAND, "serve", "--store", str(store), "--port", "0")
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            address = server.stdout.readline().split()[1].removesuffix("/metrics")
            print(f"first start: {time.perf_counter() - began:.1f} s")
            headers = {"Content-Type": "application/json"}
            with httpx.Client(base_url=address, headers=headers, timeout=60) as client:
                show_median("scrape", lambda: client.get("/metrics"))
                show_median("export", lambda: client.post("/v1/traces", content=export()))
        finally:
            server.terminate()


def time_import(folder: Path) -> None:
    path = folder / "calls.jsonl"
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(c) + b"\n" for c in synthetic_calls(IMPORTED_CALLS))
    before = os.times()
    command = (*COMMAND, "import", str(path), "--store", str(folder / "imported"))
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    seconds = sum(after[2:4]) - sum(before[2:4])
    print(f"import: {IMPORTED_CALLS / seconds:,.0f} calls per second of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fill_store(Path(scratch, "store"), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
        time_serve(Path(scratch, "store"))
        time_import(Path(scratch))
