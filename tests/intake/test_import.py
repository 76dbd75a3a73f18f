"""`tooltrace import`."""

import gzip
import json
import shlex
import tracemalloc
from contextlib import nullcontext
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tooltrace
from support.otlp import export, span, stored, tool_span
from support.processes import outside_data, run_cli
from support.stores import fill_store, make_record
from tooltrace._errors import InputError
from tooltrace._intake import json_files, staging, workers
from tooltrace._intake.destination import local_store
from tooltrace._intake.file_reader import FileReader
from tooltrace._intake.formats.otlp import conversion
from tooltrace._intake.importing import import_files
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model.record import FIELDS, CallEvent, CallRecord
from tooltrace.testing import capture

EXPORTS = [export(tool_span("天气", result="Error: no"), span({})), export(tool_span(start=1))]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in EXPORTS)
BATCHES = [batch for each in EXPORTS for batch in each["resourceSpans"]]
DOCUMENT = json.dumps({"resourceSpans": BATCHES}, indent=2, ensure_ascii=False)
OLD_TEMPO = json.dumps({"batches": BATCHES}).replace("scopeSpans", "instrumentationLibrarySpans")
FORMS = {
    "document": DOCUMENT.encode(),
    "document from Windows": ("\n" + DOCUMENT).replace("\n", "\r\n").encode("utf-8-sig"),
    "documents": "\n".join(json.dumps(each, indent=1) for each in EXPORTS).encode(),
    "array": json.dumps(EXPORTS).encode(),
    "old tempo": OLD_TEMPO.encode(),
    "tempo": json.dumps({"trace": {"resourceSpans": BATCHES}}).encode(),
    "blank lines": ("\n" + LINES).replace("\n", "\r\n \r\n").encode("utf-8-sig"),
    "powershell": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode("utf-8-sig")),
    "joined": b"".join(line.encode("utf-8-sig") for line in LINES.splitlines(True)),
    "with other signals": ('{"resourceLogs": []}\n' + LINES.rstrip()).encode(),
}


def import_bytes(folder, data):
    path = folder.with_suffix(".json")
    path.write_bytes(data)
    return import_files(local_store(folder), [str(path)])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_calls(store, tmp_path, form):
    def calls_in(data):
        (path := tmp_path / "form.json").write_bytes(data)
        return list(
            FileReader(str(path), json_files.read_json_values(str(path)), Sanitizer(store)).calls()
        )

    assert len(calls := calls_in(FORMS[form])) == 2
    assert calls == calls_in(LINES.encode())


def test_real_exports_import_and_the_printed_command_shows_them(store):
    names = ("adk_tempo_export.json", "openinference_langchain_tavily.json")
    paths = [outside_data(f"otlp/{name}") for name in names]
    said = run_cli("import", *paths, paths[0], env={"TZ": "UTC"}).stdout
    assert "2 new calls, and skipped 1" in said
    assert "from 2025-07-02 16:31:21 UTC to 2026-04-30 13:17:35 UTC" in said
    command = shlex.split(said.rpartition("tooltrace ")[2])
    report = json.loads(run_cli(*command, "--json", env={"TZ": "UTC"}).stdout)
    assert {row["tool"] for row in report["tools"]} == {"tavily_search", "helm_list_releases"}
    assert json.loads(stored(store)[0].arguments)["time_range"] == "year"


def test_calls_json_then_import_loses_no_field(store, tmp_path, cli):
    at = datetime(2026, 3, 1, 12, 0, 0, 123456, UTC)
    texts = {
        name: f"{name} 北京\u2028"
        for name, field in FIELDS.items()
        if field.type is str and not field.choices
    }
    full = make_record(
        **texts | {"arguments": '{"city": "北京", "password": "[REDACTED]"}'},
        started_at=at,
        duration_seconds=0.123456789,
        outcome="error",
        expected=True,
        invalid_fields=("city", "a.b"),
        attempts=3,
        cache_hit=False,
        idempotent=True,
        arguments_complete=False,
        output_chars=0,
        output_tokens=0,
        duration_inferred=True,
        risk="write",
        cost=0.003,
        objective=0.999,
        authorization="allowed",
        attributes={"a": "1", "b": 1, "c": 1.0, "d": True, "e": None, "f": "null"},
        events=(CallEvent("failed_attempt", at, "no", "KeyError"), CallEvent("progress", at)),
    )
    assert msgspec.to_builtins(full).keys() == set(CallRecord.__struct_fields__)
    records = [full, make_record(duration_seconds=None)]
    fill_store(store, records)
    dumped = cli("calls", "--json", "--since", "all")[1]
    run_cli("import", "-", "--store", tmp_path / "copy", input=dumped)
    # As text, where 1, 1.0 and True differ.
    assert repr(stored(tmp_path / "copy")) == repr(records)


SECRETS = [
    *("(see /reset/token=abc123def)", "password=hunter22", "db://u:pw@h/x?token=abc123def&x=1"),
    *('{"api_key": "abc123xyz", "token": 5}', "密码：abc123", "Bearer abcdefghijklmnop1234567890"),
]


@settings(max_examples=80)
@given(
    secret=st.sampled_from(SECRETS) | st.text(),
    padding=st.integers(0, 3)
    | st.integers(170, 200)
    | st.integers(460, 500)
    | st.integers(1950, 2000),
)
def test_what_the_recorder_masked_or_cut_is_not_changed_again(store, secret, padding):
    text = f"{('x ' * 1000)[:padding]} {secret}"

    @tooltrace.traced
    def echo(text):
        tooltrace.current_call().set("note", text)
        tooltrace.current_call().progress(text)
        return f"Error: {text}"

    with capture() as records, tooltrace.conversation(text):
        echo(text)
    assert [Sanitizer(store).parse_record(msgspec.to_builtins(records[0]))] == records


CALL = msgspec.to_builtins(make_record())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LINES + '\n{"resourceSpans": [\n' + LINES, "line 4: not valid JSON"),
        (DOCUMENT.replace('"scopeSpans"', "scopeSpans"), "line 14: not valid JSON"),
        (LINES + '{"tools": []}', "line 3: not in a format .* OTLP JSON, .* Claude Code"),
        (LINES + '{"resourceSpans": 1}', "line 3: .*resourceSpans"),
        (LINES + '{"resource_spans": []}', "line 3: .*lowerCamelCase"),
        (LINES + json.dumps(export(tool_span(traceId="12"))), "line 3: span .*trace id"),
        (json.dumps(export(tool_span(startTimeUnixNano=1767225600000))), "line 1: .*nanoseconds"),
        (LINES + json.dumps(CALL | {"outcome": "fine"}), "line 3: .*outcome"),
        (LINES + json.dumps(CALL | {"duration_seconds": -1}), "line 3: .*out of range"),
        (json.dumps(CALL | {"started_at": "2026-03-01T12:00:00"}), "line 1: .*no zone"),
        ("[" * 100_000, "line 1: .*nested too deeply"),
        (gzip.compress(LINES.encode())[:-20], "ended before"),
        (LINES.encode("gbk"), "not JSON in UTF-8"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_bad_input_is_named_and_nothing_is_imported(store, data, cause):
    with pytest.raises(InputError, match=rf"store\.json.*{cause}.*Nothing was imported"):
        import_bytes(store, data if isinstance(data, bytes) else data.encode())
    assert stored(store) == []


def test_a_missing_file_is_one_line_and_stops_the_others(store, tmp_path, cli, monkeypatch):
    (tmp_path / "good.json").write_text(LINES, "utf-8")
    monkeypatch.chdir(tmp_path)
    code, _, err = cli("import", "good.json", "gone.json")
    [line] = err.splitlines()
    assert (code, "cannot read gone.json" in line) == (2, True)
    assert stored(store) == []


@pytest.mark.parametrize("text", [LINES, DOCUMENT], ids=["line", "document"])
def test_a_value_past_the_limit_is_refused(store, monkeypatch, text):
    monkeypatch.setattr(json_files, "MAX_EXPORT_BYTES", 100)
    with pytest.raises(InputError, match=r"line 1: .* over 64 MiB"):
        import_bytes(store, text.encode())


def test_an_export_of_too_many_spans_is_refused(store, monkeypatch):
    monkeypatch.setattr(conversion, "MAX_SPANS", 1)
    with pytest.raises(InputError, match=r"line 1: .*at most 1 spans"):
        import_bytes(store, LINES.encode())


def test_a_file_of_lines_is_never_held_whole(store):
    line = json.dumps(export(tool_span(), span({"prompt": "x" * 2**18}))).encode() + b"\n"
    data = gzip.compress(line * 200, 1)
    tracemalloc.start()
    try:
        assert import_bytes(store, data).calls == 200
        assert tracemalloc.get_traced_memory()[1] < len(line) * 200 / 5
    finally:
        tracemalloc.stop()


MANY = "".join(
    msgspec.json.encode(make_record(id=f"call{n}", tool=f"tool{n}")).decode() + "\n"
    for n in range(30)
)


@pytest.fixture(scope="module")
def pool():
    """Worker processes for several tests. They keep the environment of the first that uses them."""
    with workers.pool() as pool:
        yield pool


@pytest.mark.parametrize(
    "data",
    [
        (MANY + LINES).encode(),
        (MANY + LINES).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        MANY.encode("utf-16"),
        (MANY + '{"tool": "late", "outcome": "fine"}\n' + LINES).encode(),
        (MANY + LINES)[:-9].encode(),
        MANY.encode() + b"\xff\n",
        DOCUMENT.encode(),
    ],
    ids=["clean", "windows", "utf-16", "bad call", "cut", "bad byte", "document"],
)
def test_a_file_shared_among_processes_gives_what_one_process_gives(
    tmp_path, monkeypatch, pool, data
):
    def outcome(store):
        (tmp_path / "in.json").write_bytes(data)
        try:
            return import_files(local_store(store), [str(tmp_path / "in.json")]), stored(store)
        except InputError as error:
            return str(error), stored(store)

    monkeypatch.setenv("TOOLTRACE_HASH_KEY", "shared")
    alone = outcome(tmp_path / "alone")
    monkeypatch.setattr(staging, "_SHARED_FROM_BYTES", 0)
    monkeypatch.setattr(staging, "_PART_BYTES", 1000)
    monkeypatch.setattr(workers, "pool", lambda: nullcontext(pool))
    assert outcome(tmp_path / "shared") == alone
