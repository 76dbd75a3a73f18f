"""Times the recording of a model's turn, and `tools` and `compare` against `report`.

python benchmarks/catalogue.py                   a turn, and a store of 10 million calls
python benchmarks/catalogue.py --calls 300000    another size
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from synthetic import fill_store

import tooltrace
from tooltrace._analysis.assessment import assess
from tooltrace._analysis.catalogue.comparison import compare
from tooltrace._analysis.catalogue.tools import catalogue
from tooltrace._analysis.scope import Scope
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.records import CallContext
from tooltrace._store import open_store
from tooltrace._store.local import database
from tooltrace.integrations import tools_offered

TOOLS, TURNS = 100, 2_000


def definition(name: str) -> dict[str, object]:
    """Return a definition of about the size of those of the official MCP servers."""
    properties = {
        field: {"type": "string", "description": f"The {field} that {name} is to go by."}
        for field in ("query", "region", "order", "format")
    }
    schema = {"type": "object", "properties": properties, "required": ["query"]}
    function = {"name": name, "description": f"Use {name} to do its work. " * 8}
    return {"type": "function", "function": function | {"parameters": schema}}


def bench_turn(folder: Path) -> None:
    tooltrace.configure(store=folder, service="support-agent", release="2.14.0")
    tools = [definition(f"tool_{number}") for number in range(TOOLS)]
    for name, given in (("the same list", lambda: tools), ("a new copy", lambda: copied(tools))):
        times = []
        with tooltrace.conversation("0b0e7c52-5d0c-4f0b-8f5e-6a1d0f3b9a11"):
            tools_offered(tools)
            before = journal_bytes(folder)
            for _ in range(TURNS):
                offered = given()
                began = time.thread_time()
                tools_offered(offered, model="gpt-4o-2024-08-06")
                times.append(time.thread_time() - began)
        print(
            f"A turn with {TOOLS} unchanged tools, as {name}: "
            f"{statistics.median(times) * 1000:.3f} ms of CPU, "
            f"{(journal_bytes(folder) - before) / TURNS:.0f} bytes of journal"
        )


def copied(value: list[dict[str, object]]) -> list[dict[str, object]]:
    return list(json.loads(json.dumps(value)))


def journal_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("journal/*"))


def add_turns(folder: Path) -> None:
    """Give each call a turn just before it, which offers every tool and some more."""
    with open_store(folder).session() as session:
        names = [name for (name,) in session.query("SELECT DISTINCT tool FROM calls")]
        given = read_definitions(map(definition, [*names, *(f"spare_{n}" for n in range(10))]))
        offer = Sanitizer(folder).make_offer("", datetime.now(UTC), CallContext(), *given)
        assert offer is not None
        session.add_catalogue([offer.toolset, *offer.definitions])
    with database.locked(folder), closing(database.connect(folder)) as connection:
        connection.execute(
            """INSERT INTO turns BY NAME
            SELECT id, started_at - INTERVAL 1 MICROSECOND AS started_at,
                ? AS toolset, false AS is_listing, service, release, agent, conversation_id, run_id,
                attributes, loaded_at FROM calls""",
            [offer.toolset.id],
        )


def bench_views(folder: Path, count: int) -> None:
    fill_store(folder, count)
    add_turns(folder)
    print(f"{count:,} calls and as many turns")
    with open_store(folder).session() as session:
        [releases] = session.query("SELECT min(release), max(release) FROM calls")
    views = {
        "report": assess,
        "tools": catalogue,
        "compare": lambda session, scope: compare(session, scope, *releases),
    }
    for name, view in views.items():
        times = []
        for _ in range(3):
            began = time.perf_counter(), time.process_time()
            with open_store(folder).session() as session:
                view(session, Scope())
            times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
        print("  {}: {:.2f} s, {:.2f} s of CPU".format(name, *min(times)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000)
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as folder:
        bench_turn(Path(folder, "turn"))
        bench_views(Path(folder, "views"), calls)


if __name__ == "__main__":
    main()
