"""`tooltrace.toml` governs the calls that a program makes."""

import json
from contextlib import suppress

import pytest
from langchain_core.tools import ToolException, tool

import tooltrace
from support.processes import run_python
from tooltrace import Outcome
from tooltrace.integrations import start_call

LISTS = """
    [tools."sql_*"]
    ok = ["no rows"]
    invalid_args = ["No Such  Column"]
    denied = ["read-only mode"]
    timeout = ["gave up"]
    error = ["try later", "gave up", "服务繁忙", "fermé", 'table "users" is locked']
"""
FILLER = "a row\n" * 5000


def call(answer, name="sql_query", **options):
    @tooltrace.traced(name=name, **options)
    def run(query="q", note="n"):
        if isinstance(answer, Exception):
            raise answer
        return answer

    with suppress(Exception):
        assert run() is answer


@pytest.mark.parametrize(
    ("answer", "outcome", "rule"),
    [
        ("Please TRY\n later", "error", "config"),
        (FILLER + "try later", "error", "config"),
        (FILLER + "try later" + FILLER, "ok", None),
        (b"\xff try later", "error", "config"),
        ({"note": ["try later"]}, "error", "config"),
        ({"note": 'table "users" is locked'}, "error", "config"),
        (json.dumps({"note": "服务繁忙"}), "error", "config"),
        ("Error: no rows, try later", "ok", "config"),
        (LookupError("no rows"), "ok", "config"),
        (TimeoutError("no such column: timeout"), "invalid_args", "config"),
        ("FERME\u0301", "error", "config"),
        ("we gave up", "timeout", "config"),
        ("in read-only mode", "denied", "config"),
        ("Error: disk full", "error", "error_label"),
        ("3 rows", "ok", None),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_the_lists_outrank_the_rules_in_every_output(config_file, outputs, answer, outcome, rule):
    config_file(LISTS)
    call(answer)
    record = outputs.one()
    assert (record.outcome, record.outcome_rule) == (outcome, rule)
    assert (record.error_message is None) == (outcome == "ok")


def test_a_listed_failure_says_why_and_keeps_its_class(config_file, outputs):
    config_file(LISTS)
    for answer in (FILLER + "try later", "try later, a@example.com", OSError("we gave up")):
        call(answer)
    assert [(r.error_type, r.error_message) for r in outputs.records()] == [
        ("returned_error", "try later"),
        ("returned_error", "try later, [REDACTED]"),
        ("OSError", "we gave up"),
    ]


def test_the_lists_work_without_content_and_only_for_their_tools(config_file, outputs):
    config_file("capture_content = false\n" + LISTS)
    call("try later")
    call("try later", "search")
    assert outputs.outcomes() == [("sql_query", "error"), ("search", "ok")]
    assert "try later" not in outputs.everything()


def test_retries_are_linked_by_the_corrected_verdict(config_file, outputs):
    config_file(LISTS)
    with tooltrace.conversation("c"):
        for answer in ("try later", "Error: no rows", "3 rows"):
            call(answer)
    first, second, third = outputs.records()
    assert (second.retry_of, third.retry_of) == (first.id, None)


def test_a_generators_first_and_last_items_are_looked_at(config_file, outputs):
    config_file(LISTS)
    stream = tooltrace.traced(name="sql_rows")(lambda items: (yield from items))
    for items in ([FILLER, "try later"], ["try later", FILLER], [FILLER, "try later", FILLER]):
        list(stream(items))
    assert [outcome for _, outcome in outputs.outcomes()] == ["error", "error", "ok"]


def test_code_outranks_the_file(config_file, outputs):
    config_file(LISTS + 'risk = "write"\ncategory = "db"\ncost = 2\nobjective = 0.5')
    call("try later", error_if=lambda _: False, risk="read", cost=0, objective=0.95)
    call("no rows", error_if=lambda _: True)
    with suppress(LookupError), start_call("sql_query"):
        tooltrace.current_call().fail("empty")
        raise LookupError("no rows")
    with start_call("sql_query") as refused:
        refused.rejected(Outcome.DENIED, "no rows for you")
    records = outputs.records()
    assert [record.outcome for record in records] == ["ok", "error", "error", "denied"]
    assert [(r.risk, r.category, r.cost, r.objective) for r in records[:2]] == [
        ("read", "db", 0, 0.95),
        ("write", "db", 2, 0.5),
    ]


def test_without_text_rules_only_exceptions_flags_and_lists_decide(config_file, outputs):
    config_file('[tools."*"]\ntext_rules = false\nerror = ["try later"]')
    flagged = {"isError": True, "content": [{"type": "text", "text": "Request timed out"}]}
    guesses = ["Error: a file's first line", "Tool call timed out.", {"ok": False}]
    for answer in (*guesses, json.dumps(flagged), flagged, KeyError("k"), "try later"):
        call(answer)
    with start_call("read") as outer:
        call("Error: no such file", "read")
        outer.returned("Error: no such file", is_error=True)
    outcomes = [outcome for _, outcome in outputs.outcomes()]
    assert outcomes == ["ok"] * 4 + ["timeout", "error", "error", "error"]


def test_a_frameworks_tool_is_corrected_and_answers_as_before(config_file, outputs):
    config_file(LISTS)
    tooltrace.instrument()

    @tool
    @tooltrace.traced
    def sql_query(text: str) -> str:
        """Query."""
        raise ToolException(text)

    sql_query.handle_tool_error = "It went wrong"
    for text in ("no rows", "no such column"):
        request = {"type": "tool_call", "id": "c", "name": "sql_query", "args": {"text": text}}
        assert sql_query.invoke(request).status == "error"
    assert outputs.outcomes() == [("sql_query", "ok"), ("sql_query", "invalid_args")]


def test_a_tool_that_is_not_recorded_leaves_no_trace_but_its_inner_calls_do(config_file, outputs):
    config_file("[tools.heartbeat]\nrecord = false")

    @tooltrace.traced
    def heartbeat():
        tooltrace.current_call().progress("beating")
        call("pong", "ping")
        return "alive"

    with start_call("agent"), start_call("heartbeat"):
        assert heartbeat() == "alive"
    agent, ping = outputs.records()
    assert (ping.tool, ping.parent_id) == ("ping", agent.id)
    assert "heartbeat" not in outputs.everything()


def test_the_objective_is_exported_before_the_first_call(config_file, outputs):
    config_file("[tools.idle]\nobjective = 0.8")
    tooltrace.traced(name="idle")(lambda: None)
    assert outputs.total("tooltrace_success_objective", tool="idle") == 0.8


def test_the_strictest_privacy_wins(config_file, outputs):
    config_file("""
        redact = ["a"]
        [tools."*"]
        redact = ["b"]
        [tools.private]
        capture_content = false
    """)
    tooltrace.configure(redact=["c"], capture_content=True)
    for name in ("open", "private"):
        traced = tooltrace.traced(name=name, redact=["d"], capture_content=True)
        traced(lambda **_: None)(a="1111", b="2222", c="3333", d="4444", e="5555")
    shown, private = outputs.records()
    assert json.loads(shown.arguments) == dict.fromkeys("abcd", "[REDACTED]") | {"e": "5555"}
    assert private.arguments is None


def test_code_and_variables_outrank_the_files_settings(config_file, outputs, monkeypatch):
    monkeypatch.setenv("TOOLTRACE_RELEASE", "2")
    config_file('service = "shop"\nrelease = "1"\nenvironment = "dev"')
    call("ok")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=prod")
    tooltrace.configure()
    call("ok")
    assert [(r.service, r.release, r.environment) for r in outputs.records()] == [
        ("test", "2", "dev"),
        ("test", "2", "prod"),
    ]


def test_a_mistake_is_one_warning_and_no_content(config_file, outputs, warnings_logged):
    config_file('redcat = ["query"]\nenvironment = "dev"\n' + LISTS)
    tooltrace.configure(capture_content=True)
    call("try later")
    record = outputs.one()
    assert (record.arguments, record.output_preview, record.error_message) == (None, None, None)
    assert (record.outcome, record.environment) == ("error", "dev")
    (warning,) = warnings_logged
    assert "redcat is not a key. Did you mean redact?" in warning


def test_a_program_that_moves_away_keeps_its_file(tmp_path):
    (tmp_path / "app/src").mkdir(parents=True)
    (tmp_path / "app/tooltrace.toml").write_text('service = "shop"\nredact = ["pin"]')
    program = "import os, tooltrace; os.chdir('/'); tooltrace.traced(lambda pin: 0)('1234')"
    run_python(program, cwd=tmp_path / "app/src", env={"TOOLTRACE_CONFIG": ""})
    (record,) = tooltrace.read().calls()
    assert (record.service, json.loads(record.arguments)) == ("shop", {"pin": "[REDACTED]"})
