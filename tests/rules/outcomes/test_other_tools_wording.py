"""Tools that nobody can decorate fail in words of their own, beside successes that look alike."""

import json
import sqlite3

import duckdb
import pytest
from langchain_core.tools import ToolException

from tooltrace._rules.outcomes import SUCCESS, judge_exception, judge_flagged, judge_result

OUTPUT = "collected another line of output\n" * 3000
COMMAND = "pytest " + "tests/test_orders.py " * 20
CHOICES = ", ".join(f"agent-{number}" for number in range(200))
FAILED = "[Command failed with exit code 3]"

TEXTS = {
    ("error", "exit_code"): [
        f"{OUTPUT}{FAILED}\n[Output was truncated due to size limits]",
        f"{OUTPUT}Exit code: 2\n\n... 900 lines omitted ...",
        f"{OUTPUT}Exit code: 2\n(Full output saved to /tmp/out.txt)",
        f"Command: {COMMAND}\nWall time: 1 seconds\nProcess exited with code 1\nOutput:\n{OUTPUT}",
        f"Command: cat <<E\n{OUTPUT[:990]}E\nProcess exited with code 1\nOutput:\n{OUTPUT}",
        f"$ {COMMAND * 10}\nExit code: 1\n{OUTPUT}",
        f"Command '{COMMAND}' returned non-zero exit status 2.",
        f"Tool result too large, it was saved.\n\n{'Read it. ' * 50}\n\n{FAILED}\n{OUTPUT}",
    ],
    ("timeout", "timed_out"): [f"Command '{COMMAND}' timed out after 5 seconds"],
    ("cancelled", "interrupted"): [
        "<tool_use_error>Sibling tool call errored</tool_use_error>",
        "<tool_use_error>Cancelled: parallel tool call Bash(ls) errored</tool_use_error>",
        "Exit code 137\n[Request interrupted by user for tool use]",
        f"Error: Exit code 137\n{OUTPUT}[Request interrupted by user for tool use]",
        "[Operation Cancelled] User cancelled tool execution.",
        "[Operation Cancelled] Reason: User cancelled the operation.",
        "Command was cancelled by user before it could complete.",
        "Wall time: 3.1 seconds\naborted by user",
        f"{OUTPUT}<error>Command was aborted before completion</error>",
    ],
    ("denied", "refusal"): ["[Operation Cancelled] Reason: User denied execution."],
    ("invalid_args", "bad_call"): [
        "Argument Validation Error",
        "Parameter validation failed:\nUnknown parameter in input",
        "Received tool input did not match expected schema",
    ],
    ("invalid_args", "error_label"): [
        "Error: (sqlite3.OperationalError) no such column: timeout",
        'Error: (psycopg2.errors.SyntaxError) syntax error at or near "FORM"',
        'ERROR:  relation "request_timeout" does not exist',
        "Error: (1054, \"Unknown column 'x' in 'field list'\")",
        "Error: Incorrect syntax near 'FORM'.",
    ],
    ("error", "error_label"): [
        "Error: (sqlite3.OperationalError) database is locked",
        "Error: unknown option: timeout",
        "Error: ENOENT: no such file, open 'request_timeout'",
        "Error: syntax error in settings.py",
    ],
    ("timeout", "error_label"): ["Error: table 'orders': query timed out"],
    ("unknown_tool", "unknown_tool"): ['unknown tool "foo"'],
    ("paused", "error_label"): ["MCP error -32042: Sign in to continue"],
    ("error", "not_found"): [
        f"Agent type 'x' not found. Available agents: {CHOICES}",
        f"Skill x does not exist.\nValid skills are {CHOICES}",
    ],
    ("error", "shell_error"): [
        "spawn /opt/rg ENOENT",
        "gzip: a.gz: not in gzip format",
        "mkdir: cannot create directory ‘a’: File exists",
        "sort: unrecognized option '--frob'",
        "jq: error: x/0 is not defined at <top-level>, line 1:\nx\njq: 1 compile error",
        "make: *** [Makefile:2: all] Error 1",
    ],
    ("invalid_args", "sql_error"): [
        "(sqlite3.OperationalError) no such column: x\n[SQL: select x]",
        "(1064, 'You have an error in your SQL syntax')",
    ],
    ("error", "crash"): ["/app/a.js:3\n  rows.flat()\n       ^\n\nTypeError: no\n" + OUTPUT],
    ("error", "could_not"): ["The service is busy. Please try again later."],
    ("error", "usage_error"): [
        "usage: ship [-h] order\nship: error: the following arguments are required: order",
        "cut: give a list of fields\nTry 'cut --help' for more information.",
    ],
    ("error", "exception_message"): [
        "x.y is not a function",
        "rows.map(...).flat is not a function\n" + "    at run (/app/index.js:1:1)\n" * 30,
        "name 'rows' is not defined",
        "list index out of range",
        "Expecting value: line 1 column 1 (char 0)",
        "dial tcp 127.0.0.1:5432: connect: connection refused",
    ],
    ("error", "missing_input"): [
        "No URL provided",
        "Email subject cannot be empty.",
        "API key not set",
        "Image path is required.",
        "Please provide a valid query",
    ],
}

HARMLESS = [
    "Error: disk full\n\n[Command succeeded with exit code 0]",
    f"Error: x\n{OUTPUT}[Command succeeded with exit code 0]\n[Output was truncated]",
    f"Command: {COMMAND}\nProcess exited with code 0\nOutput:\nError: x\n{FAILED}",
    f"Command: cat a.log\nOutput:\n{FAILED}\n{OUTPUT}",
    f"{OUTPUT}{FAILED}\n{OUTPUT}[Output was truncated]",
    "$ make\nall done\nexit code 1\nwas yesterday's",
    "Exit code: 0\nOutput:\n[Request interrupted by user]",
    "Order cancelled by user",
    "Request cancelled by user",
    "User cancelled the subscription",
    "Argument validation errors are reported by field",
    "fix: cannot open 'a' twice",
    "warning: unable to access 'a': using the default",
    "app.log: write failed: No space left on device",
    "ann: cannot make it today",
    "a.py:3: error: Incompatible types in assignment",
    "tar: a: Cannot stat: File exists\nb.txt\nc.txt",
    "A relation is not a function when one input has two outputs",
    "Division by zero is undefined",
    "Directory already exists",
    "Directory already exists: out, skipping",
    "mkdir: created directory 'out'",
    "No flights found. Please try again with other dates.",
    "Invalid rows: 0",
    "A reservation is required.",
    "No description provided.",
    "Please provide the receipt when you collect the parcel",
    "usage: ship [-h] order\n\nShips an order.",
    "Page not found errors fell by half. " * 30,
    b"\x89PNG\r\n\x1a\n\x00error",
    {"status": "success", "content": [{"text": '{"ok": true}'}]},
    {"status": "open", "content": [{"text": "Error: the printer is jammed"}]},
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [(text, expected) for expected, texts in TEXTS.items() for text in texts],
    ids=lambda value: str(value)[:40],
)
def test_a_failure_has_one_outcome_as_text_as_bytes_and_with_a_flag(text, expected):
    assert judge_result(text)[:2] == expected
    assert judge_result(text.encode())[:2] == expected
    assert judge_flagged(text).outcome == expected[0]


@pytest.mark.parametrize("result", HARMLESS, ids=lambda value: repr(value)[:40])
def test_a_look_alike_is_a_success(result):
    assert judge_result(result) is SUCCESS


@pytest.mark.parametrize("block", [{"text": '{"ok": false}'}, {"json": {"error": "no room"}}])
def test_a_failure_inside_a_successful_envelope_is_found(block):
    result = {"toolUseId": "t1", "status": "success", "content": [block]}
    assert judge_result(result).outcome == judge_result(json.dumps(result)).outcome == "error"


@pytest.mark.parametrize("database", [sqlite3, duckdb])
@pytest.mark.parametrize(
    "query", ["selec ('tulip')", "select timeout", "select * from timeout", "select f('tulip')"]
)
def test_a_wrong_query_is_the_models_mistake_only_when_it_is_reported_back(database, query):
    with pytest.raises(database.Error) as caught:
        database.connect(":memory:").execute(query)
    for text in (str(caught.value), f"Error: {caught.value}\n[SQL: {query}]"):
        verdict = judge_result(text)
        assert (verdict.outcome, verdict.invalid_fields) == ("invalid_args", ())
    assert judge_exception(caught.value).outcome == "error"
    assert judge_exception(ToolException(str(caught.value))).outcome == "error"


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ("Invalid arguments for tool f: expected string, received undefined at path", ("path",)),
        (
            "Invalid arguments for tool f: Required at edits[0].old\nToo small at head",
            ("edits.old", "head"),
        ),
        (
            "Invalid arguments for tool f: "
            + json.dumps([{"path": ["edits", 0, "old"]}], indent=2),
            ("edits.old",),
        ),
        ("Invalid arguments for tool f: expected at least one", ()),
        ('validating "arguments": required: missing properties: ["a" "b"]', ("a", "b")),
        ("failed to deserialize parameters: missing field `path`", ("path",)),
    ],
)
def test_each_mcp_sdks_validation_error_names_its_fields(message, fields):
    verdict = judge_flagged(f"MCP error -32602: {message}")
    assert (verdict.outcome, verdict.invalid_fields) == ("invalid_args", fields)
