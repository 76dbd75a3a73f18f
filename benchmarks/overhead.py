"""Added CPU per call, beside a hand-written baseline and, with --peers, other tracers.

The contenders take turns round by round, so that they share the machine's noise, and each one's
best round counts.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CALLS_A_ROUND = 200
CASES = ("small", "async", "large result", "large arguments", "langchain")
OURS = ("bare", "baseline", "outputs_alone", "tooltrace_default", "tooltrace_spans")
PEERS = {
    "genai": "opentelemetry-instrumentation-genai-langchain==1.3b0",
    "openinference": "openinference-instrumentation-langchain==0.1.90",
    "langfuse": "langfuse==5.3.0",
}
# As ratios to the baseline: on the calling thread, and for the whole process.
TARGETS = {
    ("small", "tooltrace_default"): (0.5, 0.3),
    ("small", "tooltrace_spans"): (1.3, 1.25),
    ("large result", "tooltrace_spans"): (1.6, 1.6),
    ("langchain", "tooltrace_spans"): (1.6, 1.6),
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


def start(name, store):
    # Without the caller's settings, no contender can export to a real service.
    settings = ("OTEL_", "TOOLTRACE_", "LANGSMITH_", "LANGCHAIN_", "LANGFUSE_")
    env = {key: value for key, value in os.environ.items() if not key.startswith(settings)}
    env["TOOLTRACE_CONFIG"] = "off"
    name, _, commit = name.partition("@")
    if commit:
        env["PYTHONPATH"] = store = str(Path(store, commit))
        archive = subprocess.check_output(["git", "archive", commit, "tooltrace"], cwd=HERE.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(store, filter="data")
    return subprocess.Popen(
        [peer_python(name) if name in PEERS else sys.executable, HERE / "contenders.py", name],
        env=env | {"TOOLTRACE_STORE": store, "OTEL_SERVICE_NAME": "benchmark"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def best_rounds(workers, case, rounds):
    if case != "small":
        workers = {name: worker for name, worker in workers.items() if name != "outputs_alone"}
    timings = {name: [] for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            print(json.dumps([case, CALLS_A_ROUND]), file=worker.stdin, flush=True)
            timings[name].append(json.loads(worker.stdout.readline()))
    return {name: [min(side) for side in zip(*t, strict=True)] for name, t in timings.items()}


def report(case, best):
    bare_thread, bare_process = best.pop("bare")
    added = {name: (t - bare_thread, p - bare_process) for name, (t, p) in best.items()}
    print(f"\n{case}: added µs as thread / process, over a bare {bare_thread:.1f} µs")
    for name, (thread, process) in added.items():
        ratios = (thread / added["baseline"][0], process / added["baseline"][1])
        line = f"  {name:26} {thread:7.1f} / {process:7.1f}   x{ratios[0]:.2f} / x{ratios[1]:.2f}"
        if target := TARGETS.get((case, name)):
            met = [
                "met" if ours <= most else "MISSED"
                for ours, most in zip(ratios, target, strict=True)
            ]
            line += f"   target {target[0]} {met[0]} / {target[1]} {met[1]}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="install and run the other tracers")
    parser.add_argument("--against", metavar="COMMIT", help="also run an earlier tooltrace")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--case", action="append", choices=CASES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        names = [*OURS, *(PEERS if options.peers else ())]
        if options.against:
            names += [f"{name}@{options.against}" for name in OURS if name.startswith("tooltrace")]
        workers = {name: start(name, store) for name in names}
        for case in options.case or CASES:
            report(case, best_rounds(workers, case, options.rounds))
        for worker in workers.values():
            worker.communicate()


if __name__ == "__main__":
    main()
