"""Times `read().findings()` over many calls, and over many failing tools in both stores.

python benchmarks/findings.py [--calls 10000000] [--tools 1500]
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from synthetic import fill_store

from tooltrace import read
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._store import open_store

_CALLS_OF_A_TOOL = 60


def failing_tools(count: int) -> list[CallRecord]:
    """Return a day's calls. Half of the tools fail throughout, and half since a release."""
    chance, now = random.Random(0), datetime.now(UTC)
    records = []
    for number in range(count * _CALLS_OF_A_TOOL):
        tool, age = number % count, chance.random()
        fails = chance.random() < (0.5 if tool % 2 else age < 0.4)
        records.append(
            CallRecord(
                id=f"{number:024x}",
                service="fleet",
                release="2.0" if age < 0.4 else "1.0",
                tool=f"tool_{tool}",
                started_at=now - timedelta(hours=23) * age,
                duration_seconds=chance.lognormvariate(-2, 0.8),
                outcome=Outcome.ERROR if fails else Outcome.OK,
                error_type="ConnectionError" if fails else None,
                error_message=f"Connection to 10.0.3.{number % 250} was reset" if fails else None,
                arguments=f'{{"order":{chance.randrange(10_000)}}}',
                conversation_id=f"chat-{number // 8}",
            )
        )
    return records


def report(
    name: str, store: Path | str, since: str, other_cpu: Callable[[], float] = float
) -> None:
    """Print the best of two runs. `other_cpu` is the clock of a database in another process."""
    runs = []
    for _ in range(2):
        began, cpu = time.perf_counter(), time.process_time() + other_cpu()
        found = read(store).findings(since=since)
        runs.append((time.perf_counter() - began, time.process_time() + other_cpu() - cpu))
    seconds, cpu = min(runs)
    print(f"{name}: {len(found):,} findings in {seconds:.2f} s, {cpu:.2f} s of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=10_000_000)
    parser.add_argument("--tools", type=int, default=1_500)
    options = parser.parse_args()
    os.environ["TOOLTRACE_CONFIG"] = "off"
    tests = Path(__file__).parents[1] / "tests"
    sys.path += [str(tests), str(tests / "store")]
    from fleet_server import export, fleet_in

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.calls:
            fill_store(folder / "calls", options.calls)
            for since in ("all", "24h"):
                report(f"{options.calls:,} calls in 7 days, since {since}", folder / "calls", since)
        if not options.tools:
            return
        records, title = failing_tools(options.tools), f"{options.tools:,} failing tools"
        with open_store(folder / "tools").session() as session:
            session.add(records)
        report(f"{title} in DuckDB", folder / "tools", "24h")
        (folder / "clickhouse").mkdir()
        with fleet_in(folder / "clickhouse") as fleet:
            fleet.create("otel")
            export(records, fleet.otlp_endpoint("otel"))
            fleet.add_view("otel")
            report(f"{title} in ClickHouse", fleet.url("otel"), "24h", fleet.cpu_seconds)


if __name__ == "__main__":
    main()
