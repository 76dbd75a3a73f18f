"""How soon each page of the board is ready in Chromium, from the click to the last chart.

python benchmarks/board.py [--calls 1000000 10000000] [--keep FOLDER]
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from synthetic import fill_store

import tooltrace

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.board import board_of, chromium, go, new_tab, wait_until_drawn

ROUNDS = 3


def addresses(folder: Path) -> dict[str, str]:
    """Every page over the whole store, and the tool page for the busiest tool."""
    reader = tooltrace.read(folder)
    [call] = reader.calls(since="all", limit=1)
    busiest = max(reader.health(since="all"), key=lambda row: row.calls)
    return {
        "Overview": "/?since=30d",
        "Tool": f"/tool?since=30d&tool={busiest.tool}&in={busiest.service}",
        "Conversations": "/conversation?since=30d",
        "Conversation": f"/conversation?since=30d&id={call.conversation_id}",
        "Calls": "/calls?since=30d",
        "Calls, a search with no match": "/calls?since=30d&search=nowhere",
        "Call": f"/call?since=30d&id={call.id}",
        "Running now": "/running?since=30d",
    }


def measure(folder: Path) -> dict[str, list[float]]:
    pages = addresses(folder)
    seconds: dict[str, list[float]] = {name: [] for name in pages}
    with board_of(folder) as (url, _), chromium() as browser:
        page = new_tab(browser)
        began = time.perf_counter()
        page.goto(f"{url}/?since=30d&live=off")
        wait_until_drawn(page)
        first = time.perf_counter() - began
        go(page, "/running?live=off")
        for _ in range(ROUNDS):
            for name, address in pages.items():
                began = time.perf_counter()
                go(page, f"{address}&live=off")
                seconds[name].append(time.perf_counter() - began)
                assert not page.locator(".tt[role=alert], [data-testid=stException]").count(), name
    return seconds | {"First visit to a new board": [first]}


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
        load = f", load average {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
        print(f"{count:,} calls{load}: median and best of {ROUNDS}, in seconds")
        for name, times in results.items():
            print(f"  {name:<32}{statistics.median(times):6.2f}{min(times):6.2f}", flush=True)


if __name__ == "__main__":
    main()
