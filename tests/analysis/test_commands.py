"""`tooltrace report` and `tooltrace calls`."""

import json
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from rich.cells import cell_len

from support.processes import run_cli, running
from support.stores import fill_store, make_record, write_segment
from support.traffic import calls
from tooltrace import CallRecord
from tooltrace._analysis.reader import read
from tooltrace._cli._reading import store_flag
from tooltrace._model import journal_format
from tooltrace._model.record import CallEvent
from tooltrace._store.local import loader

HOSTILE = "\x1b]0;x\x07\x9b2J\u202e[red]:smile:[/oops]\r\n"


def test_the_json_report_is_what_read_gives(store, cli):
    fill_store(store, calls("fine", 20) + calls("broken", 9, outcome="error"))
    code, out, err = cli("report", "--json", "--since", "all")
    report = json.loads(out)
    assert (code, err) == (0, "")
    assert report["tools"] == json.loads(msgspec.json.encode(read().health()))
    assert report["findings"] == json.loads(msgspec.json.encode(read().findings()))
    assert [row["tool"] for row in report["tools"]] == ["broken", "fine"]
    assert [finding["kind"] for finding in report["findings"]] == ["failing"]


def test_the_terminal_shows_every_figure_within_80_columns(store, cli):
    name = "a_server/with_a_very_long_tool_name_that_nobody_would_cut_short"
    yesterday = make_record(tool="查询订单", started_at=datetime.now(UTC) - timedelta(hours=30))
    fill_store(
        store,
        [
            *calls(name, 30, outcome="error", error_message="词" * 300, attempts=2, cost=0.5),
            *calls("查询订单", 8, cache_hit=True, duration_seconds=1.5, service="shop"),
            *calls("查询订单", 2, seed=1, outcome="cancelled", duration_seconds=1.5),
            yesterday,
        ],
    )
    report, listed = cli("report")[1], cli("calls")[1]
    assert max(map(cell_len, (report + listed).splitlines())) <= 80
    words = " ".join(report.split())
    assert f"! {name} 30 0% 0%" in words
    assert "30 tool faults; retries 100% automatic, 0% by the model; cost 15.00" in words
    assert "! 查询订单 10 100% 20.0% 1.5 s 0% 100% 200 The caller stopped waiting for 2" in words
    assert "previous period: 100% of 1" in words
    assert "HIGH failing" in words


def test_the_command_under_a_finding_can_be_pasted(tmp_path, cli):
    folder = tmp_path / "another store"
    records = calls("broken", 9, outcome="error")
    fill_store(folder, [msgspec.structs.replace(r, id=f"{r.id}; echo $x") for r in records])
    report = cli("report", "--store", str(folder))[1]
    (command,) = [line for line in report.splitlines() if line.startswith("  See: tooltrace ")]
    assert "tool: broken" in cli(*shlex.split(command)[2:])[1]


def test_a_suggested_command_never_repeats_a_stores_password():
    assert store_flag("clickhouse://reader:tulip@db/otel") == " --store URL"


def test_a_long_value_wraps_clear_of_the_field_names(store, cli):
    record = make_record(outcome="error", error_message="outcome: ok " * 20)
    fill_store(store, [record])
    lines = cli("calls", "--id", record.id)[1].splitlines()
    assert [line for line in lines if line.startswith("  outcome:")] == ["  outcome: error"]
    assert max(map(len, lines)) <= 80


def test_recorded_text_stays_text(store, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    fields = ("service", "error_type", "error_message", "arguments", "conversation_id")
    records = calls(HOSTILE, 9, outcome="error", **dict.fromkeys(fields, HOSTILE))
    fill_store(store, records)
    for command in (
        ["report", "--fail-under", "1"],
        ["calls"],
        ["calls", "--id", records[0].id],
        ["calls", "--tool", "other"],
        ["report", "--json"],
        ["calls", "--json"],
    ):
        _, out, err = cli(*command)
        assert (out + err).replace("\n", "").isprintable(), command
        assert "[red]:smile:[/oops]" in out, command
    assert json.loads(out.splitlines()[0])["tool"] == HOSTILE


def test_calls_as_json_has_every_field_of_every_call(store, cli):
    event = CallEvent("progress", datetime.now(UTC))
    records = calls("t", 70, attributes={"城市": 1.5}, events=(event,))
    fill_store(store, records)
    lines = cli("calls", "--json")[1].splitlines()
    assert [msgspec.json.decode(line, type=CallRecord) for line in lines] == records
    assert tuple(json.loads(lines[0])) == CallRecord.__struct_fields__
    assert cli("calls", "--json", "--limit", "2")[1].splitlines() == lines[-2:]
    assert "most recent 50 of 70" in cli("calls")[2]


@pytest.mark.parametrize(
    ("outcomes", "rate", "code"),
    [
        ({"ok": 19, "error": 1}, "0.95", 0),
        ({"ok": 19, "error": 1}, "95.1%", 1),
        ({"ok": 999, "error": 1}, "99.9%", 0),
        ({"ok": 9, "cancelled": 1}, "0.9", 0),
        ({"ok": 8, "cancelled": 1}, "0.9", 1),
        ({"ok": 1, "unknown_tool": 9, "denied": 5}, "1", 0),
        ({"unknown_tool": 1}, "0", 1),
        ({"denied": 1}, "0", 1),
        ({}, "0", 1),
    ],
)
def test_the_gate_passes_only_on_evidence(outcomes, rate, code, store, cli):
    fill_store(store, [make_record(outcome=name) for name, n in outcomes.items() for _ in range(n)])
    result, out, err = cli("report", "--json", "--fail-under", rate)
    assert (result, "Failed: " in err) == (code, bool(code))
    assert "tools" in json.loads(out)


@pytest.mark.parametrize(
    "arguments",
    [
        "report --fail-under 95",
        "report --fail-under nan",
        "report --fail-under high",
        "report --since soon",
        "report --store off",
        "calls --limit -1",
        "calls --risk some",
    ],
)
def test_bad_input_is_one_line_and_exit_2(arguments, cli):
    code, out, err = cli(*arguments.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert arguments.split()[1].lstrip("-") in err


@pytest.mark.parametrize("command", ["report", "calls"])
def test_an_empty_answer_says_what_to_try(command, store, cli):
    assert "import tooltrace.auto" in cli(command)[1]
    assert not store.exists()
    fill_store(store, [make_record(started_at=datetime.now(UTC) - timedelta(days=3))])
    assert "there are older calls: try --since all" in cli(command)[1]
    assert "--since all" in cli(command, "--json")[2]
    assert "The busiest tools are: search" in cli(command, "--tool", "serch")[1]


def test_an_example_is_shown_in_full_however_old(store, cli):
    old = make_record(started_at=datetime.now(UTC) - timedelta(days=3), agent="planner")
    fill_store(store, [old])
    assert "agent: planner" in cli("calls", "--id", old.id)[1]


def test_losses_are_reported(store, cli):
    write_segment(store, b"not json\n", journal_format.encode_line(journal_format.DroppedLine(7)))
    _, out, err = cli("report", "--json")
    assert "lost at least 7 calls and skipped 1 unreadable journal line" in err
    assert (json.loads(out)["lost_calls"], json.loads(out)["skipped_lines"]) == (7, 1)


@pytest.mark.parametrize("terminal", ["1", "0"])
def test_a_long_load_shows_on_standard_error(terminal, store, cli, monkeypatch):
    monkeypatch.setattr(loader, "_LONG_LOAD_BYTES", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    fill_store(store, calls("t", 3))
    _, out, err = cli("calls", "--json")
    assert ("Loading" in err, len(out.splitlines())) == (True, 3)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_slow_reader_holds_nobody_up_and_may_leave(form, store):
    fill_store(store, calls("t", 3000))
    command = (sys.executable, "-m", "tooltrace", "calls", "--limit", "0", *form)
    with running(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        assert read().health()[0].calls == 3000
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (0, b"")


def test_a_terminal_without_unicode_still_gets_a_report(store):
    fill_store(store, calls("查询", 1))
    assert "\\u67e5" in run_cli("report", env={"PYTHONIOENCODING": "ascii"}).stdout
