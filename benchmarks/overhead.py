"""Added CPU per call, beside a hand-written baseline and, with --peers, other tracers.

The contenders take turns round by round, so that they share the machine's noise, and each one's
best round counts. A process's memory layout moves its times by several percent, so each
contender runs in several processes, one after another.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from earlier import environment

HERE = Path(__file__).parent
CASES = (
    *("small", "async", "failure", "structured result", "large result", "large arguments"),
    *("recordings", "langchain"),
)
# A round of the recordings has thousands of calls, so a few rounds are enough.
RECORDING_ROUNDS = 2
PROCESSES = 3
# Earlier commits have these too.
LASTING = ("tooltrace_default", "tooltrace_exporter", "tooltrace_provider")
OURS = ("bare", "baseline", *LASTING, "tooltrace_shipped")
PEERS = {
    "genai": "opentelemetry-instrumentation-genai-langchain==1.3b0",
    "openinference": "openinference-instrumentation-langchain==0.1.90",
    "langfuse": "langfuse==5.3.0",
}


def peer_python(name):
    """Return the interpreter of an environment that holds this peer alone."""
    folder = HERE.parent / ".venv-peers" / name
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "uv", "venv", "-q", folder], check=True)
    packages = [PEERS[name], "langchain", "opentelemetry-sdk", "opentelemetry-exporter-otlp"]
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", folder, *packages]
    subprocess.run(install, check=True)
    return folder / ("Scripts" if os.name == "nt" else "bin") / "python"


def start(name, scratch, recordings):
    name, _, commit = name.partition("@")
    own = {"TOOLTRACE_STORE": tempfile.mkdtemp(dir=scratch), "OTEL_SERVICE_NAME": "benchmark"}
    python = peer_python(name) if name in PEERS else sys.executable
    return subprocess.Popen(
        [python, HERE / "contenders.py", name, *recordings],
        env=environment(scratch, commit) | own,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def time_rounds(workers, case, rounds, timings):
    for _ in range(rounds):
        for name, worker in workers.items():
            print(case, file=worker.stdin, flush=True)
            timings[name].append(json.loads(worker.stdout.readline()))


def report(case, timings, against):
    best = {name: [min(side) for side in zip(*t, strict=True)] for name, t in timings.items()}
    bare_thread, bare_process = best.pop("bare")
    added = {name: (t - bare_thread, p - bare_process) for name, (t, p) in best.items()}
    print(f"\n{case}: added µs as thread / process, over a bare {bare_thread:.1f} µs")
    for name, (thread, process) in added.items():
        ratios = (thread / added["baseline"][0], process / added["baseline"][1])
        line = f"  {name:28} {thread:7.1f} / {process:7.1f}   x{ratios[0]:.2f} / x{ratios[1]:.2f}"
        if earlier := added.get(f"{name}@{against}"):
            line += f"   of {against}: {thread / earlier[0]:.2f} / {process / earlier[1]:.2f}"
        print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "recordings", nargs="*", metavar="RECORDING", help="real calls, for the case of that name"
    )
    parser.add_argument("--peers", action="store_true", help="install and run the other tracers")
    parser.add_argument("--against", metavar="COMMIT", help="also run an earlier tooltrace")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--case", action="append", choices=CASES)
    options = parser.parse_args()
    cases = options.case or [case for case in CASES if options.recordings or case != "recordings"]
    if "recordings" in cases and not options.recordings:
        parser.error("the case of recordings needs at least one RECORDING")
    with tempfile.TemporaryDirectory() as scratch:
        names = [*OURS, *(PEERS if options.peers else ())]
        if options.against:
            names += [f"{name}@{options.against}" for name in LASTING]
        timings = {case: defaultdict(list) for case in cases}
        for _ in range(PROCESSES):
            workers = {name: start(name, scratch, options.recordings) for name in names}
            for case in cases:
                rounds = RECORDING_ROUNDS if case == "recordings" else options.rounds
                time_rounds(workers, case, rounds, timings[case])
            for worker in workers.values():
                worker.communicate()
    for case in cases:
        report(case, timings[case], options.against)


if __name__ == "__main__":
    main()
