"""`run`, `demo` and the playback example, as a user starts them."""

import json
import socket
import sys

import pytest

import tooltrace
from support.processes import ROOT, outside_data, run, run_cli

PROGRAM = """
import sys
from langchain_core.tools import tool
import neighbour

if __name__ == "__main__":
    print(tool("echo", description="Echo.")(lambda text: text).invoke(" ".join(sys.argv[1:])))
    sys.exit(3)
"""


@pytest.mark.parametrize("program", [["agent.py"], ["-m", "agent"]])
def test_run_records_an_unchanged_program(tmp_path, program):
    (tmp_path / "agent.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").touch()
    assert run_cli("run", *program, "--help", "-m", cwd=tmp_path, expect=3).stdout == "--help -m\n"
    assert [(call.service, call.tool) for call in tooltrace.read().calls()] == [("agent", "echo")]


def test_run_shows_the_programs_own_traceback(tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    assert run_cli("run", "broken.py", cwd=tmp_path, expect=1).stderr.count("File ") == 1


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["run", "absent.py"], {}, "absent.py"),
        (["run", "-m", "absent"], {}, "absent"),
        (["run", "-m", "json.absent"], {}, "json.absent"),
        (["run", "-m", "this"], {"TOOLTRACE_METRICS_PORT": "x"}, "TOOLTRACE_METRICS_PORT"),
        (["demo", "--no-board", "--store", "off"], {}, "folder"),
        (["nonsense"], {}, "nonsense"),
    ],
)
def test_a_mistake_is_one_line(arguments, env, cause):
    (line,) = run_cli(*arguments, env=env, expect=2).stderr.splitlines()
    assert cause in line


def test_the_demo_notices_a_taken_port_before_it_runs():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_cli("demo", "--port", port, expect=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert str(port) in done.stderr


def test_the_demo_really_fails_retries_and_hits_caches(store, tmp_path):
    folder, narrow = tmp_path / "演示", {"PYTHONIOENCODING": "cp1252"}
    printed = run_cli("demo", "--no-board", "--store", folder, env=narrow).stdout
    assert "scripted" in printed
    # The demo's calls span several days, and a report shows only the last one by default.
    assert "tooltrace report --since all" in printed
    calls = list(tooltrace.read(folder).calls(limit=0))
    outcomes = {"ok", "error", "timeout", "invalid_args", "unknown_tool", "denied"}
    assert {call.outcome for call in calls} == outcomes
    assert any(call.attempts > 1 and call.outcome == "ok" for call in calls)
    assert all(
        any(getattr(c, field) for c in calls) for field in ("cache_hit", "retry_of", "parent_id")
    )
    assert not store.exists()


def test_a_real_recording_gives_its_known_figures():
    recording = outside_data("recordings/taubench.jsonl")
    run(sys.executable, ROOT / "examples/play_recording.py", recording)
    tools = json.loads(run_cli("report", "--json").stdout)["tools"]
    assert (len(tools), sum(tool["calls"] for tool in tools)) == (14, 1164)
    assert sum(tool["outcomes"]["error"] for tool in tools) == 73
    worst = [(tool["tool"], round(tool["success_rate"], 3)) for tool in tools[:2]]
    assert worst == [("book_reservation", 0.434), ("update_reservation_flights", 0.596)]
    assert [(finding.kind, finding.tool) for finding in tooltrace.read().findings()] == [
        ("failing", "update_reservation_flights"),
        ("failing", "book_reservation"),
        ("loop", "book_reservation"),
    ]


@pytest.mark.parametrize("program", [["shows.py"], ["-m", "shows"]])
def test_a_program_sees_what_it_would_under_python(tmp_path, program):
    (tmp_path / "shows.py").write_text(
        "import atexit, pickle, sys\n"
        "class Job: pass\n"
        "print(__name__, __file__, __package__, sys.argv, sys.path[0])\n"
        "atexit.register(lambda: print(pickle.dumps(Job())))\n"
    )
    expected = run(sys.executable, *program, "a", cwd=tmp_path).stdout
    assert run_cli("run", *program, "a", cwd=tmp_path).stdout == expected
