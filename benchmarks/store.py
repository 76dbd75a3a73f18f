"""Times loading the journal, and the overview on DuckDB and on ClickHouse.

    python benchmarks/store.py                    loading, and DuckDB at 1M and 10M calls
    python benchmarks/store.py --calls 1000000    other sizes
    python benchmarks/store.py --clickhouse       chdb at 10M, instead

`fill_store`, from `synthetic.py`, gives other benchmarks a store of any size.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from timeit import repeat
from typing import Any
from unittest.mock import patch

from synthetic import PERIOD, fill_store, synthetic_calls, write_journal
from watch import Inbox

import tooltrace
from tooltrace import read
from tooltrace._analysis.scope import Scope
from tooltrace._services.watch.watcher import Watcher
from tooltrace._store import open_store

_TEMPLATE_SPANS = 50_000
_WHOLE_SPANS = 500_000


def in_new_process(job: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*")) / 1e6


def record_small_calls(folder: Path, count: int) -> None:
    tooltrace.configure(store=folder)

    @tooltrace.traced
    def weather(city: str, days: int) -> str:
        return f"Sunny in {city} for {days} days"

    for number in range(count):
        with tooltrace.conversation(f"chat-{number // 8}"):
            weather("Beijing", number)


def write_full_calls(folder: Path, count: int) -> None:
    write_journal(folder, synthetic_calls(count))


def load(folder: Path) -> str:
    import resource

    journal, store = megabytes(folder), open_store(folder)
    began, cpu = time.perf_counter(), time.process_time()
    with store.session() as session:
        [(calls,)] = session.query("SELECT count(*) FROM calls")
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )
    return (
        f"{calls:,} calls of {journal * 1e6 / calls:,.0f} bytes: {calls / seconds:,.0f} a second, "
        f"{cpu / calls * 1e6:.1f} µs of CPU each, peak {peak:.0f} MB"
    )


def print_overview(
    location: Path | str, cpu_clock: Callable[[], float] = time.process_time, rounds: int = 7
) -> None:
    """The whole of `read().health()`, opening and closing included."""
    for since in ("all", "24h"):
        cpu = cpu_clock()
        seconds = min(repeat(partial(read(location).health, since=since), number=1, repeat=rounds))
        cpu = (cpu_clock() - cpu) / rounds
        print(f"  overview, since {since}: {seconds:.2f} s, {cpu:.2f} s of CPU")


def print_overview_with_a_list(
    location: Path | str, cpu_clock: Callable[[], float] = time.process_time
) -> None:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ):
        os.environ["TOOLTRACE_CONFIG"] = str(file := Path(folder, "tooltrace.toml"))
        file.write_text(
            '[tools."*"]\nok = ["no such order"]\nerror = ["北京 订单", "try later"]', "utf-8"
        )
        seconds = min(repeat(partial(read(location).calls, limit=1), number=1, repeat=1))
        print(f"  With lists for every tool. The first read: {seconds:.2f} s")
        print_overview(location, cpu_clock, rounds=3)


def bench_loading() -> None:
    for write, count in (
        (record_small_calls, 500_000),
        (write_full_calls, 350_000),
        (write_full_calls, 1_000_000),
    ):
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write, Path(folder), count)
            print("Loading", in_new_process(load, Path(folder)))


def bench_duckdb(folder: Path, count: int) -> None:
    fill_store(folder, count)
    print(f"DuckDB, {count:,} calls over 7 days: {megabytes(folder) * 1e6 / count:.0f} bytes each")
    print_overview(folder)
    watcher = Watcher(open_store(folder), [Inbox()], filters=Scope(), log=print)
    seconds = min(repeat(lambda: watcher.run_once(datetime.now(UTC)), number=1, repeat=5))
    print(f"  one check by watch: {seconds:.2f} s")
    seeds = iter(range(1, 100))

    def take_100(*, as_spans: bool) -> None:
        calls = synthetic_calls(100, PERIOD / count * 100, next(seeds))
        if not as_spans:
            write_journal(folder, calls)
        with open_store(folder).session() as session:
            session.add(calls)

    for name, as_spans in (("load", False), ("add", True)):
        seconds = min(repeat(partial(take_100, as_spans=as_spans), number=1, repeat=5))
        print(f"  open, {name} 100 calls, close: {seconds:.2f} s")
    print_overview_with_a_list(folder)


def bench_clickhouse(folder: Path, count: int) -> None:
    tests = Path(__file__).parents[1] / "tests"
    sys.path += [str(tests), str(tests / "store")]
    from fleet_server import export, fleet_in

    template = min(count, _TEMPLATE_SPANS)
    copies = count // template
    with fleet_in(folder) as fleet:
        fleet.create("seed")
        sent = export(synthetic_calls(template, PERIOD / copies), fleet.otlp_endpoint("seed"))
        fleet.add_view("seed")
        print(f"ClickHouse, bytes a call: {sent / template:.0f} as OTLP")
        # Measured before the copies are made, since those would compress unduly well.
        for table in ("otel_traces", "tooltrace_call_rows"):
            fleet.execute(f"OPTIMIZE TABLE {table} FINAL", "seed")
            size = fleet.execute(f"SELECT total_bytes FROM system.tables WHERE name = '{table}'")
            print(f"  {int(size) / template:.0f} in {table}")

        fleet.create("otel")
        fleet.add_view("otel")
        url = fleet.url("otel")

        def copy_into(table: str, numbers: range, time_column: str, new_id: str) -> None:
            for copy in numbers:
                earlier = f"toIntervalSecond({PERIOD.total_seconds() * copy // copies:.0f})"
                fleet.execute(
                    f"INSERT INTO otel.{table} SELECT * REPLACE ({time_column} - {earlier} AS "
                    f"{time_column}, {new_id.format(copy)}) FROM seed.{table}"
                )

        whole = min(copies, _WHOLE_SPANS // template)
        new_id = "mapUpdate(SpanAttributes, map('tooltrace.id', SpanId || '{}')) AS SpanAttributes"
        began = time.perf_counter()
        copy_into("otel_traces", range(whole), "Timestamp", new_id)
        rate = template * whole / (time.perf_counter() - began)
        print(f"{template * whole:,} spans, inserted through the view at {rate:,.0f} a second")
        fleet.execute("RENAME TABLE tooltrace_calls TO hidden", "otel")
        print("Without clickhouse.sql")
        print_overview(url, fleet.cpu_seconds, rounds=2)
        fleet.execute("RENAME TABLE hidden TO tooltrace_calls", "otel")

        # With the view, the overview reads nothing else, so the rest go straight into its table.
        copy_into("tooltrace_call_rows", range(whole, copies), "started_at", "id || '{}' AS id")
        while int(fleet.execute("SELECT count() FROM system.merges")):
            time.sleep(1)
        print(f"{template * copies:,} calls over 7 days")
        print_overview(url, fleet.cpu_seconds)
        print_overview_with_a_list(url, fleet.cpu_seconds)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--calls", type=int, nargs="+")
    parser.add_argument("--clickhouse", action="store_true")
    options = parser.parse_args()
    if not options.calls and not options.clickhouse:
        bench_loading()
    for count in options.calls or [1_000_000, 10_000_000][options.clickhouse :]:
        with tempfile.TemporaryDirectory() as folder:
            (bench_clickhouse if options.clickhouse else bench_duckdb)(Path(folder), count)


if __name__ == "__main__":
    main()
