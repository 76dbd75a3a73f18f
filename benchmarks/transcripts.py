"""The time and memory of importing a large folder of transcripts, and of importing it again.

    python benchmarks/transcripts.py [--megabytes 1000]

The sessions are made up, in Claude Code's format: each call has a line of the model's text, a line
that asks for it, and a result that is mostly short and sometimes a whole file.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

SOURCE = Path(argparse.__file__).read_text()
USAGE = {"input_tokens": 3, "cache_read_input_tokens": 41_000, "output_tokens": 120}


def session(chance, calls):
    at = datetime.now(UTC) - timedelta(days=chance.uniform(1, 30))
    about = {"sessionId": str(uuid.uuid4()), "version": "2.1.0", "cwd": "/home/me/projects/shop"}

    def line(role, block, **more):
        message = {"role": role, "model": "opus", "content": [block], "usage": USAGE}
        ids = {"parentUuid": str(uuid.uuid4()), "uuid": str(uuid.uuid4())}
        return ids | about | more | {"type": role, "timestamp": at.isoformat(), "message": message}

    def text(typical):
        start = chance.randrange(len(SOURCE))
        return SOURCE[start : start + int(typical * chance.lognormvariate(0, 1.2))]

    for _ in range(calls):
        id, name = f"toolu_{uuid.uuid4().hex}", chance.choice(("Bash", "Read", "Edit", "Grep"))
        yield line("assistant", {"type": "text", "text": text(300)})
        given = {"command": f"cd src && git grep {text(99)}"} if name == "Bash" else {"a": text(99)}
        yield line("assistant", {"type": "tool_use", "id": id, "name": name, "input": given})
        at += timedelta(seconds=chance.lognormvariate(0, 1))
        has_failed = chance.random() < 0.04
        output = f"Exit code 1\n{text(300)}" if has_failed else text(1000)
        result = {"type": "tool_result", "tool_use_id": id, "content": output}
        yield line("user", result | {"is_error": has_failed}, toolUseResult={"stdout": output})


def timed(command):
    began, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, env=os.environ | {"TOOLTRACE_CONFIG": "off"}, check=True)
    return f"{time.perf_counter() - began:.1f} s ({sum(os.times()[2:4]) - used:.1f} s of CPU)"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    wanted, size, chance = parser.parse_args().megabytes * 10**6, 0, random.Random(0)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as store:
        while size < wanted:
            lines = session(chance, int(chance.lognormvariate(5, 1)))
            size += Path(folder, f"{uuid.uuid4()}.jsonl").write_text(
                "".join(json.dumps(line) + "\n" for line in lines)
            )
        command = [sys.executable, "-m", "tooltrace", "import", folder, "--store", store]
        first, unchanged = timed(command), timed(command)
        with max(Path(folder).iterdir(), key=lambda path: path.stat().st_size).open("a") as largest:
            largest.writelines(json.dumps(line) + "\n" for line in session(chance, 1))
        one_more = timed(command)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(f"{size / 1e6:,.0f} MB in {first}, and {peak:,.0f} MB in the largest process")
    print(f"Again, unchanged: {unchanged}. With one more call in the largest file: {one_more}")


if __name__ == "__main__":
    main()
