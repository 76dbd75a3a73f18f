"""How soon each page of the board is ready in Chromium, from the click to the last chart.

On Linux: python benchmarks/board.py [--calls 1000000 10000000] [--keep FOLDER]
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from synthetic import fill_store

import tooltrace

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.board import MOVE, board_of, chromium, go, new_tab, wait_until_drawn

ROUNDS = 3


def addresses(folder: Path) -> dict[str, str]:
    """Every page over the whole store, and the tool page for the busiest tool."""
    reader = tooltrace.read(folder)
    [call] = reader.calls(since="all", limit=1)
    busiest = max(reader.health(since="all"), key=lambda row: row.calls)
    return {
        "Overview": "/?since=30d",
        "Tool": f"/tool?since=30d&tool={busiest.tool}&in={busiest.service}",
        "Tools": "/tools?since=30d",
        "Compare": "/compare?since=30d",
        "Conversations": "/conversation?since=30d",
        "Conversation": f"/conversation?since=30d&id={call.conversation_id}",
        "Calls": "/calls?since=30d",
        "Calls, a search with no match": "/calls?since=30d&search=nowhere",
        "Call": f"/call?since=30d&id={call.id}",
        "Running now": "/running?since=30d",
    }


def processor_seconds(process_id: int) -> float:
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(folder: Path) -> dict[str, list[list[float]]]:
    """Return for each visit the time until ready, and the processor time of board and page."""
    pages = addresses(folder)
    visits = defaultdict(list)
    with board_of(folder) as (url, board), chromium() as browser:
        page = new_tab(browser)
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def clocks() -> tuple[float, float, float]:
            metrics = {
                m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]
            }
            return time.perf_counter(), processor_seconds(board.pid), metrics["TaskDuration"]

        @contextmanager
        def timed(name: str) -> Iterator[None]:
            before = clocks()
            yield
            visits[name].append([end - start for start, end in zip(before, clocks(), strict=True)])
            assert not page.locator(".tt[role=alert], [data-testid=stException]").count(), name

        with timed("First visit to a new board"):
            page.goto(f"{url}/?since=30d&live=off")
            wait_until_drawn(page)
        go(page, "/running?live=off")
        for _ in range(ROUNDS):
            for name, address in pages.items():
                with timed(name):
                    go(page, f"{address}&live=off")
        for name, address, part in ROUNDS * [
            ("Overview, its first table", pages["Overview"], "#draft, #tools"),
            ("Call, before its corrections", pages["Call"], "#record"),
        ]:
            with timed(name):
                page.evaluate(MOVE, f"{address}&live=off")
                page.wait_for_function("(part) => document.querySelector(part)", arg=part)
            wait_until_drawn(page)
            go(page, "/running?live=off")
    return visits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--keep", type=Path, help="keep the stores here, and use them again")
    options = parser.parse_args()
    for count in options.calls:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / str(count)
            if not folder.exists():
                fill_store(folder, count)
            results = measure(folder)
        print(f"{count:,} calls, load average {os.getloadavg()[0]:.1f}, median seconds of {ROUNDS}")
        print(f"  {'':<32}{'ready':>11}{'board CPU':>11}{'page CPU':>11}")
        for name, visits in results.items():
            medians = (statistics.median(column) for column in zip(*visits, strict=True))
            print(f"  {name:<32}" + "".join(f"{value:11.2f}" for value in medians), flush=True)


if __name__ == "__main__":
    main()
