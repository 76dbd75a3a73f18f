"""`tooltrace.toml` governs what `import` and `serve` take in, as it does live calls."""

import json

import msgspec

from support.otlp import export, serving, stored, tool_span
from support.processes import run_cli
from support.stores import make_record

FILE = """
    [tools.sql]
    ok = ["no rows"]
    invalid_args = ["no such column"]
    error = ["try later"]
    redact = ["door"]
    category = "db"
    cost = 2
    objective = 0.8

    [tools.read]
    text_rules = false
    capture_content = false

    [tools.heartbeat]
    record = false
"""


def spans():
    return export(
        tool_span("sql", arguments='{"door": "hunter2"}', result="hunter2? Try later", start=1),
        tool_span("sql", raised=("TimeoutError", "no such column: timeout"), start=2),
        tool_span("sql", error="no rows", start=3),
        tool_span("read", result="Error: hunter2", start=4),
        tool_span("read", error="hunter2 is gone", start=5),
        tool_span("heartbeat", start=6),
    )


def check(calls):
    assert [(call.tool, call.outcome, call.outcome_rule == "config") for call in calls] == [
        ("sql", "error", True),
        ("sql", "invalid_args", True),
        ("sql", "ok", True),
        ("read", "ok", False),
        ("read", "error", False),
    ]
    assert [(c.category, c.objective, c.cost) for c in calls[:2]] == [
        ("db", 0.8, 2),
        ("db", 0.8, 0),
    ]
    assert calls[2].error_message is None
    assert "hunter2" not in repr(calls)


def test_imported_spans(config_file, store, tmp_path):
    config_file(FILE)
    (tmp_path / "spans.json").write_text(json.dumps(spans()))
    assert "Left out 1 call" in run_cli("import", tmp_path / "spans.json").stdout
    check(stored(store))


def test_a_call_that_two_tracers_saw_is_corrected_if_either_has_the_text(
    config_file, store, tmp_path
):
    config_file(FILE)
    exports = []
    for start, (outside, inside) in enumerate([("no rows", "failed"), ("failed", "no rows")]):
        outer = tool_span("sql", error=outside, start=start * 10)
        inner = tool_span("sql", error=inside, start=start * 10, seconds=0.4, parent=outer)
        exports += [export(outer, scope="one"), export(inner, scope="other")]
    (tmp_path / "spans.json").write_text("\n".join(map(json.dumps, exports)))
    run_cli("import", tmp_path / "spans.json")
    assert [call.outcome for call in stored(store)] == ["ok", "ok"]


def test_imported_records(config_file, store, tmp_path):
    config_file(FILE)

    def failed(tool, rule, message):
        return make_record(tool=tool, outcome="error", outcome_rule=rule, error_message=message)

    records = [
        make_record(tool="sql", arguments='{"door":"hunter2"}', output_preview="Try later"),
        failed("sql", "exception", "no such column"),
        failed("sql", "error_flag", "no rows"),
        failed("read", "error_label", "Error: hunter2"),
        failed("read", "exception", "hunter2 is gone"),
        make_record(tool="heartbeat"),
        msgspec.structs.replace(failed("sql", "error_if", "no rows"), category="own", cost=1),
    ]
    (tmp_path / "calls.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    run_cli("import", tmp_path / "calls.jsonl")
    *others, by_code = stored(store)
    check(others)
    assert (by_code.outcome, by_code.category, by_code.cost) == ("error", "own", 1)


def test_serve_follows_the_file_and_takes_nothing_while_it_has_a_mistake(config_file, store):
    config_file("")
    with serving(store) as client:
        config_file(FILE.replace("redact", "redcat"))
        assert client.post("/v1/traces", json=spans()).status_code == 503
        config_file(FILE)
        assert client.post("/v1/traces", json=spans()).status_code == 200
        assert "heartbeat" not in client.get("/metrics").text
    check(stored(store))
