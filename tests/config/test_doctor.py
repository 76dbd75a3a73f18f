"""`tooltrace doctor` says what is in effect, what the rules do, and never a secret."""

import os
import re
import socket
from contextlib import closing

import pytest
from click.testing import CliRunner

from support.processes import run_cli
from support.shipping import ShippingServer
from support.stores import fill_store, make_record
from tooltrace._cli import doctor
from tooltrace._cli._checkup import frameworks
from tooltrace._errors import InputError
from tooltrace.integrations._frameworks import FRAMEWORKS, Framework


def said(*arguments, mistake=None):
    """Return the output, with each run of spaces as one."""
    result = CliRunner().invoke(doctor.command, arguments)
    if mistake is None:
        assert result.exception is None
    else:
        assert isinstance(result.exception, InputError)
        assert mistake in str(result.exception)
    return re.sub(" +", " ", result.output + str(result.exception or ""))


def failed(tool, text, rule="error_label", outcome="error", **fields):
    texts = {"error_message": text, "output_preview": None if rule == "exception" else text}
    return make_record(tool=tool, outcome=outcome, outcome_rule=rule, **texts | fields)


def test_it_says_where_each_setting_comes_from(config_file, monkeypatch):
    path = config_file('service = "shop"\nrelease = "1"\ncapture_content = false')
    monkeypatch.setenv("TOOLTRACE_RELEASE", "2")
    monkeypatch.setenv("TOOLTRACE_CAPTURE_CONTENT", "true")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment=qa")
    monkeypatch.setenv("TOOLTRACE_SERVCE", "typo")
    output = said()
    for line in (
        "service shop (tooltrace.toml)",
        "release 2 (TOOLTRACE_RELEASE, over tooltrace.toml)",
        "environment qa (OTEL_RESOURCE_ATTRIBUTES)",
        "capture_content false (the strictest of TOOLTRACE_CAPTURE_CONTENT and tooltrace.toml)",
        "metrics_port none (default)",
        "TOOLTRACE_SERVCE is not read. Did you mean TOOLTRACE_SERVICE?",
        f"{path} (TOOLTRACE_CONFIG)",
    ):
        assert line in output


def test_it_says_what_spans_alone_cannot_show(monkeypatch):
    assert "hangs" not in said("--store", "off")
    monkeypatch.setenv("TOOLTRACE_OTLP_ENDPOINT", "http://127.0.0.1:4318")
    assert "no call that hangs or whose process is killed" in said("--store", "off")


def test_it_tries_to_ship_and_says_where_calls_wait(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLTRACE_SPOOL", str(tmp_path / "spool"))
    with closing(ShippingServer(tmp_path / "server")) as server:
        server.start()
        said("--store", server.url, mistake="TOOLTRACE_SERVE_TOKEN")
        monkeypatch.setenv("TOOLTRACE_SERVE_TOKEN", server.token)
        assert f"takes calls from here.\n Calls wait in {tmp_path}" in said("--store", server.url)
        (tmp_path / "spool").touch()
        assert "calls wait in memory" in said("--store", server.url)
        server.stop()
        said("--store", server.url, mistake="calls would wait in the spool")


def test_it_says_why_nothing_is_recorded(store, tmp_path, monkeypatch):
    assert "It holds no calls" in said()
    assert not store.exists()
    assert "The store is off" in said("--store", "off")
    (tmp_path / "file").touch()
    said("--store", str(tmp_path / "file/store"), mistake="is not a writable folder")
    fill_store(store, [make_record(), make_record()])
    assert "shop: 2 calls, the latest at" in said()


@pytest.mark.parametrize(
    ("variables", "line"),
    [
        ({}, "no endpoint is set"),
        ({"TOOLTRACE_OTLP_ENDPOINT": "grpc://127.0.0.1:1"}, "Spans go to grpc://127.0.0.1:1,"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://[::1]:1"}, "none, to http://[::1]:1 (OTEL_"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_TRACES_EXPORTER": "none"}, "leaves out otlp"),
        ({"OTEL_SDK_DISABLED": "true"}, "No spans are exported"),
    ],
)
def test_it_says_where_spans_go(monkeypatch, variables, line):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert line in said()


def test_it_says_whether_each_frameworks_version_is_covered(monkeypatch):
    installed = {"a": "1.10.2", "b": "1.1.9", "c": "1.10.0rc1", "d": "1.2"}
    rows = [Framework(name, "", name, ("1.2", "1.10"), "") for name in installed]
    absent = Framework("e", "", "no-such-distribution", ("1", "1"), "")
    monkeypatch.setattr(frameworks, "installed_version", installed.get)
    monkeypatch.setattr(frameworks, "FRAMEWORKS", [*rows, absent])
    monkeypatch.setenv("TOOLTRACE_SKIP_INTEGRATIONS", "d")
    output = said(mistake="skip_integrations takes")
    assert "a 1.10.2, covered" in output
    assert "b 1.1.9 is older than the tested 1.2 to 1.10" in output
    assert "c 1.10.0rc1, covered" in output
    assert "d 1.2, left alone by skip_integrations" in output
    assert "Not installed: no-such-distribution" in output


@pytest.fixture
def newer_openai(monkeypatch):
    """Return a function that gives doctor's line about an openai that is newer than any tested."""
    rows = [row._replace(tested=("0.1", "0.2")) for row in FRAMEWORKS if row.name == "openai"]
    monkeypatch.setattr(frameworks, "FRAMEWORKS", rows)
    return lambda: next(line for line in said().splitlines() if "is newer than" in line)


def install_openai(folder, monkeypatch, files):
    (folder / "openai").mkdir()
    for name, source in ({"__init__.py": ""} | files).items():
        (folder / "openai" / name).write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_a_newer_framework_with_every_hook_is_no_warning(newer_openai, tmp_path, monkeypatch):
    (tmp_path / "openai.py").write_text("raise SystemExit('the program must not be run')")
    monkeypatch.chdir(tmp_path)
    line = newer_openai()
    assert line.endswith("and has every function that tooltrace hooks")
    assert "Warning" not in line


@pytest.mark.parametrize(
    ("files", "lacking"),
    [({"_base_client.py": ""}, "SyncAPIClient.request"), ({}, "openai._base_client")],
)
def test_a_newer_framework_that_lacks_a_hook_is_a_warning(
    files, lacking, newer_openai, tmp_path, monkeypatch
):
    install_openai(tmp_path, monkeypatch, files)
    assert re.match(f" Warning: openai .* and lacks {lacking}, ", newer_openai())


def test_a_framework_that_connects_on_import_reaches_nothing(newer_openai, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"import socket; socket.socket().connect({listener.getsockname()})"
        install_openai(tmp_path, monkeypatch, {"__init__.py": source})
        assert newer_openai().endswith("so its hooks were not checked")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_it_counts_what_each_rule_would_change(config_file, store):
    config_file("""
        [tools."read_*"]
        text_rules = false
        [tools."sql_*"]
        timeout = ["too slow"]
        [tools.sql_query]
        ok = ["no rows"]
        invalid_args = ["no such column", "never seen"]
        timeout = ["gave up"]
        error = ["closed"]
        [tools.SqlQuery]
        cost = 1
        [[mute]]
        kind = "loop"
        until = 2020-01-01
        reason = "Old"
        [[mute]]
        tool = "query"
        reason = "Known"
    """)
    calls = [failed("read_file", "Error: a log") for _ in range(3)]
    calls += [
        failed("read_file", "gone", "exception"),
        failed("read_file", "Tool call timed out.", "timed_out", "timeout"),
        failed("sql_query", "no such column: a\n\x1b[2J", "exception", id="c1"),
        failed("sql_query", "no such column: b", "error_if"),
        failed("sql_query", "we are closed", "config"),
        make_record(tool="sql_query", output_preview="we are CLOSED", id="c2"),
        make_record(tool="sql_query", output_preview="no rows, closed"),
        make_record(tool="sql_query"),
    ]
    fill_store(store, calls)
    output = said()
    for line in (
        '[tools."read_*"] matches read_file: 5 stored calls',
        "text_rules = false changes the verdict of 3 stored calls",
        "1 other call would be ok, unless a framework flagged the result",
        "timeout has no effect, since [tools.sql_query] sets it later",
        "The list ok changes the verdict of no stored call",
        "The list invalid_args changes the verdict of 1 stored call",
        "For example c1, from error to invalid_args: no such column: a",
        'No stored call is decided by "never seen"',
        "The list error changes the verdict of 2 stored calls",
        "For example c2, from ok to error: we are CLOSED",
        "[tools.SqlQuery] matches no stored tool. Did you mean sql_query?",
        "[[mute]] number 1 ended on 2020-01-01",
        '[[mute]] number 2, for "query", matches no stored tool. Did you mean sql_query?',
        "No list could be tried on 1 call without text",
    ):
        assert line in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    "variables",
    [
        {"TOOLTRACE_OTLP_ENDPOINT": "http://u:hunter2@127.0.0.1:1/hunter2?key=hunter2"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://hunter2:1/x@127.0.0.1:1"},
        {
            "TOOLTRACE_OTLP_ENDPOINT": "127.0.0.1:1/?key=hunter2",
            "TOOLTRACE_METRICS_PORT": "hunter2",
        },
        {"TOOLTRACE_STORE": "clickhouse://u:hunter2@127.0.0.1:1/db?password=hunter2"},
        {"OTEL_EXPORTER_OTLP_HEADERS": "k=hunter2", "TOOLTRACE_RELEASE": "password=hunter2"},
        {f"TOOLTRACE_{name}": "hunter2" for name in ("HASH_KEY", "NOTIFY", "REDACT", "HASHKEY")},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_it_prints_no_secret(config_file, store, monkeypatch, variables):
    config_file("""
        store = "hunter2"
        [tools.a]
        error = ["closed", "token=hunter2"]
        redact = ["door"]
    """)
    fill_store(store, [make_record(tool="a", output_preview="closed, door=hunter2")])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert "hunter2" not in said(mistake="")
    config_file('[tools.a]\nerror = ["closed"]\nredact = ["door"]')
    assert "hunter2" not in CliRunner().invoke(doctor.command).output


def test_it_shows_every_mistake_where_other_commands_refuse_the_first(config_file, store):
    path = config_file('servce = "a"\n[tools.a]\nobjective = 90')
    first = f"tooltrace: {path}: servce is not a key. Did you mean service?"
    done = run_cli("doctor", expect=2)
    assert "objective in [tools.a] must be" in done.stdout
    assert "Frameworks" in done.stdout
    assert done.stderr == f"{first} (and 1 other mistake)\n"
    assert run_cli("calls", "--store", store, expect=2).stderr == f"{first}\n"
