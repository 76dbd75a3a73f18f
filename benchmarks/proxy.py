"""What `tooltrace proxy` adds to an MCP server's start and to a small call.

    python benchmarks/proxy.py

The server does nothing but answer. The two connections take turns, and medians count.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import tooltrace

SERVER = """
import json, sys
for line in sys.stdin:
    result = {"content": [{"type": "text", "text": "3 results: kettle, desk lamp, rain jacket"}]}
    reply = {"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}
    print(json.dumps(reply), flush=True)
"""
DIRECT = [sys.executable, "-c", SERVER]
COMMANDS = {
    "direct": DIRECT,
    "proxied": [sys.executable, "-m", "tooltrace", "proxy", "--", *DIRECT],
}
ROUNDS, CALLS = 9, 300
# An agent's calls come one at a time, with the model's turn between them.
PAUSE_SECONDS = 0.002


def ask(server, number):
    params = {"name": "search", "arguments": {"query": "red kettle", "limit": 3}}
    request = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
    began = time.perf_counter()
    print(request, file=server.stdin, flush=True)
    server.stdout.readline()
    return time.perf_counter() - began


def main():
    starts, calls = ({name: [] for name in COMMANDS} for _ in range(2))
    with tempfile.TemporaryDirectory() as store:
        env = {key: os.environ[key] for key in os.environ if not key.startswith("OTEL_")}
        env |= {"TOOLTRACE_STORE": store, "TOOLTRACE_CONFIG": "off", "TOOLTRACE_OTLP_ENDPOINT": ""}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
        for _ in range(ROUNDS):
            for name, command in COMMANDS.items():
                began = time.perf_counter()
                with subprocess.Popen(command, **pipes) as server:
                    ask(server, 0)
                    starts[name].append(time.perf_counter() - began)
                    for number in range(1, CALLS):
                        time.sleep(PAUSE_SECONDS)
                        calls[name].append(ask(server, number))
        assert tooltrace.read(store).health()[0].outcomes["ok"] == ROUNDS * CALLS
    for title, timings in (("until the first reply", starts), ("a small call", calls)):
        direct, proxied = (median(timings[name]) * 1000 for name in COMMANDS)
        print(
            f"{title}: direct {direct:.2f} ms, proxied {proxied:.2f}, added {proxied - direct:.2f}"
        )


if __name__ == "__main__":
    main()
