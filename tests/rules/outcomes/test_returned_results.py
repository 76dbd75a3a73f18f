"""What a tool returns decides its outcome, and merely mentioning an error does not."""

import collections
import dataclasses
import enum
import json
import subprocess
import sys

import httpx
import msgspec
import pydantic
import pytest

from tooltrace._rules.outcomes import SUCCESS, judge_result

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\n'
OUTPUT = "collected another line of output\n" * 3000
FOOTER = "\n[Current working directory: /repo]\n[Python interpreter: /usr/bin/python]"

TEXTS = {
    ("error", "error_label"): [
        "Error: no such order",
        "ERROR - the backend is down",
        "Error (code 2): nope",
        "failed",
        "\n\n   Error: late start",
        " " * 1000 + "Error: later still",
        "❌ Error: no",
        "⚠️ **Error:** no",
        "\x1b[31mError: red\x1b[0m",
        '"Error: quoted as JSON"',
        "OBSERVATION:\nERROR:\nThe path is a directory",
        "fatal: not a git repository",
        "Error: Permission denied",
        "Error: [Errno 22] Invalid argument",
        "Error: the timeout must be positive",
        "Error: request blocked by CORS policy",
        "Error: build broke\nnote: an earlier step timed out",
        "错误：文件不存在 a.txt",
        "错误: 超时时间必须为正数",
        "Billing API error: 422",
        "PreToolUse:Edit hook error: lint first",
        "### Result\nError: the button is gone",
    ],
    ("error", "error_tag"): [
        "<error>boom</error>",
        "<tool_use_error>The disk is full.</tool_use_error>",
        "[ERROR] boom",
        "【错误】没有库存",
        "### Error\nthe page closed",
        "<file><path>a.py</path><error>unreadable</error></file>",
    ],
    ("error", "error_sentence"): [
        "Error executing tool add: boom",
        "Error fetching page",
        "An error occurred while running the tool.",
        "[Errno 28] No space left on device",
        "Server error '502 Bad Gateway' for url 'https://example.com'",
        "Something went wrong while saving",
        "Tool 'f' raised an exception: no room",
        "Error executing tool 'f' with kwargs {'a': 1} with error:\n 1 validation error for Row",
    ],
    ("error", "http_error"): ["404 Not Found", "Not Found", "Too Many Requests"],
    ("error", "failed_to"): ["Failed to fetch https://example.com", "Failed to parse\n" + OUTPUT],
    ("error", "operation_failed"): [
        "Execution failed: no space",
        "apply_patch verification failed: no such lines",
        "Script failed\nWall time 0.0 seconds\nOutput:",
        "Request failed with status code 503",
        "Tool 'f' failed after 3 attempts with ValidationError: 1 validation error for Row",
        "创建工单失败：库存不足",
        "API调用失败，请稍后重试",
        "抱歉，下单失败",
        "上传失败\n原因：文件过大",
        "spawn failed for `ls`: no shell",
        "编译失败（退出码 2）\n" + OUTPUT,
        "[open for '" + "long/" * 20 + "a.py'] Result:\nThe edit failed: no room\n" + OUTPUT,
    ],
    ("error", "not_found"): [
        "File not found: a.txt",
        "File /repo/" + "long/" * 14 + "a.py not found",
        "File does not exist. Did you mean a.py?",
        "Order 17 not found.",
        "Ticket #A17 not found",
        "User ann@example.com does not exist",
        "No job found with ID 7",
        "文件不存在: a.txt",
    ],
    ("error", "could_not"): [
        "Unable to reach the server",
        "Permission denied",
        "Rate limit exceeded",
        "无法连接到数据库",
        "Sorry, we could not book that seat.",
        "Not connected",
        "The report could not be loaded.",
        "Shell 4 is not running",
        "操作被拒绝：只读模式",
        "'list' object has no attribute 'keys'",
    ],
    ("error", "wrong_input"): [
        "Invalid path: a//b",
        "Path must be inside the project",
        "The path a.py is not an absolute path",
        "Unsupported operation: merge",
        "不支持的格式：bmp",
    ],
    ("invalid_args", "wrong_input"): ["Parameter `city` is required", "params/n must be a number"],
    ("error", "crash"): [
        'Exception in thread "worker" java.io.IOException\n\tat A.run(A.java:9)',
        "thread 'main' panicked at src/main.rs:2:5:",
        "Segmentation fault (core dumped)",
    ],
    ("error", "shell_error"): [
        "bash: line 1: pytets: command not found",
        "sh: 1: pytets: not found",
        "(eval):2: command not found: pytets",
        "rm: a: Is a directory\nrm: b: Is a directory\n",
        "curl: (6) Could not resolve host: shop",
        "make: *** No targets specified and no makefile found.  Stop.",
        "connect ECONNRESET 127.0.0.1:80",
        "cat: a.txt: No such file or directory\n(Open file: n/a)\nbash-$",
        "python: can't open file 'a.py': [Errno 2] No such file or directory",
        "EISDIR: illegal operation on a directory, read",
    ],
    ("invalid_args", "editor_error"): [
        "No replacement was performed, old_str `x` did not appear verbatim in a.py.",
        "Your proposed edit has introduced new syntax error(s).\n" + OUTPUT,
        "String to replace not found in file.",
        "Found 2 matches of the string to replace, but replace_all is false.",
        "No file open. Use the open command first.",
        "Invalid `insert_line`: 90",
        "Invalid patch: no header",
        "You must read file a.py before changing it",
        "# 2 SEARCH/REPLACE blocks failed to match!",
    ],
    ("error", "robots_txt"): ["The sites robots.txt (u), specifies that fetching is not allowed"],
    ("error", "exception_name"): ["KeyError: 'id'", "ValueError('x')", "a.b.HTTPError: gone"],
    ("error", "traceback"): [
        TRACEBACK + "KeyError: 'id'",
        TRACEBACK + "ValidationError: 1 validation error for Row",
        OUTPUT + TRACEBACK + "json.decoder.JSONDecodeError: no\n(Open file: n/a)\nbash-$",
        '  File "a.py", line 1\n    f(\n     ^\nSyntaxError: never closed',
        "-" * 75 + "\nNameError    Traceback (most recent call last)\nCell In[1], line 1",
    ],
    ("error", "exit_code"): [
        "Exit code 1\n" + OUTPUT,
        "Exit code: 2\nWall time: 0.1 seconds\nOutput:\n" + OUTPUT,
        "Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 1\nOutput:\n" + OUTPUT,
        "<returncode>1</returncode>\n<output>\n" + OUTPUT + "</output>",
        OUTPUT + "exit status 1\n",
        OUTPUT + "[exit 1]",
        "exit=2\nstdout:\n" + OUTPUT,
        "Command executed in terminal at /repo.\nExit code: 2\nOutput:\n" + OUTPUT,
        OUTPUT + "exit code = 1",
        "Exit code: 1. Output: " + OUTPUT,
        "Command failed with exit code 1: no such target",
        OUTPUT + "Exit code: -9\r\n",
        OUTPUT + "[The command completed with exit code 1.]" + FOOTER,
        OUTPUT + FOOTER + "\n[Command finished with exit code 127]",
        OUTPUT + "Exit Code: 1\nSignal: (none)\nProcess Group PGID: 7",
        "x" * 100_000 + "\n(exit code 3)",
        json.dumps({"rows": OUTPUT}) + "\n[exit code: 1]",
        "test_timed_out FAILED\nExit code: 1",
        OUTPUT + "退出码：1",
    ],
    ("timeout", "error_label"): ["错误: 命令执行超时 (30秒)", "Error: Connection timeout to host"],
    ("timeout", "timed_out"): [
        "Tool call timed out.",
        "Tool 'f' timed out after 3 seconds.",
        "请求超时",
        "timeout of 500ms exceeded",
        OUTPUT + "[The command timed out after 120 seconds. You may wait longer]" + FOOTER,
    ],
    ("timeout", "exit_code"): ["Exit code 124", "Exit code 143\nCommand timed out after 2m"],
    ("timeout", "exception_name"): ["TimeoutError: ", "httpx.ReadTimeout: slow"],
    ("denied", "refusal"): [
        "安全拒绝: 路径不在允许的目录内",
        "Tool call limit exceeded. Do not call 'f' again.",
        "User rejected the tool call for `f` with id 1",
        "Tool execution was not approved.",
        "The user doesn't want to proceed with this tool use.",
        "exec command rejected by user",
        "Blocked by policy: no writes",
        "ls in '/etc' was blocked. For security, stay in the project",
        "Access to keys.txt is blocked by the .agentignore file",
    ],
    ("cancelled", "interrupted"): [
        "[Request interrupted by user for tool use]",
        "Tool call aborted",
    ],
    ("unknown_tool", "unknown_tool"): ["Unknown tool: excel_read"],
    ("unknown_tool", "error_label"): ["Error: f is not a valid tool, try one of [g]."],
    ("invalid_args", "error_label"): [
        "Input validation error: 'timeout' is required",
        "Tool input validation error",
        "参数错误：缺少城市",
    ],
}

HARMLESS = [
    "Error handling in Python: a guide",
    "Error correcting codes, explained",
    "Errors: 0",
    "Error: None",
    "Error: 0.023",
    "Failed: 0, passed: 12",
    "Tests failed: 0",
    "0 failed, 12 passed",
    "Why the project failed: a history",
    "Failed states and their borders",
    "No matches found",
    "Could not find any results",
    "错误处理的最佳实践",
    "失败是成功之母",
    "成功 3 个，失败 0 个",
    "安全拒绝策略的配置方法",
    "如何处理请求超时",
    "error = compute()\nprint(error)",
    "on_error: continue",
    "# Error: this comment explains one\nx = 1",
    "class ParseError(Exception):\n    pass",
    "ValueError is raised when a value is wrong",
    "a.py:12:    raise KeyError('id')",
    "a.py:    raise OSError('not a directory')",
    "run()\nexit_code = 1",
    "echo usage\nexit 1",
    "Exit code 1 means that the command failed",
    "Exit code: 0\nOutput:\nError: printed by the program",
    TRACEBACK + "KeyError: 'id'\n[Command finished with exit code 0]",
    OUTPUT + "Exit code: 1\n" + OUTPUT,
    "2026-01-02 10:00:00 ERROR crashed\n" + TRACEBACK + "KeyError: 'id'",
    "ERROR:root:first\nINFO:root:second",
    "[ERROR] 2026-01-02 10:00:00 a log line",
    '{"level": "error", "error": "x"}\n' * 2,
    '{"level": "info"}\n' * 1000 + '{"error": "x"}',
    "Cannot recommend this hotel enough. " * 30,
    "<error></error>",
    "du: /root: Permission denied\n4.0K\t/srv\n12M\t/var",
    "Cannot Buy My Soul (2007)",
    "Error: 3.5e-12",
    "Not found: 0",
    "✓ Upload failed: the banner shows",
    "Invalid path rejected as expected",
    "9fceb02 Retry when the upload failed",
    "Expected call failed: as it should",
    "修复上传失败",
    "Passwords must be changed yearly.",
    "Unknown command handling is described below",
    "No orders found with that status",
    "exit=1\nretries=3",
    "### Error\n\nThe base class of this library's exceptions.",
    "### Result\nClicked the button",
    "[open for 'a.py'] Result:\n1 | raise KeyError('id')",
    ["Error: a line that a search found"],
    None,
    "",
    " ",
    [],
    0,
    False,
]

FAILED_STRUCTURES = [
    ({"ok": False}, "success_field"),
    ({"success": 0}, "success_field"),
    ({"status": "error"}, "status_field"),
    ({"status": "FAILED", "message": "no"}, "status_field"),
    ({"isError": True}, "is_error_field"),
    ({"returncode": 1}, "exit_code"),
    ({"output": "x", "metadata": {"exit_code": 2, "duration_seconds": 0.1}}, "exit_code"),
    ({"error": 'it\'s "broken"'}, "error_field"),
    ({"error": {"code": 7, "message": "no"}}, "error_field"),
    ({"data": None, "errors": [{"message": "no"}]}, "error_field"),
    ({"errcode": 40001, "errmsg": "invalid credential"}, "error_field"),
    ({"status_code": 503}, "http_status"),
    ({"code": 404, "msg": "gone"}, "http_status"),
    ({"result": {"ok": False}}, "success_field"),
    ({"code": -1, "msg": "查询失败"}, "message_field"),
    ({"status": "404", "message": "Not Found"}, "message_field"),
]
FINE_STRUCTURES = [
    {"ok": True, "error": None},
    {"error": ""},
    {"errors": []},
    {"error": 0.02},
    {"results": [{"error": None}]},
    {"results": [{"error": "a hit in the logs"}]},
    {"errors": [{"line": 3}], "warnings": []},
    {"payment_id": "p1", "status": "failed"},
    {"status": "cancelled"},
    {"returncode": 0, "error": "a warning on stderr"},
    {"errcode": 0, "errmsg": "ok"},
    {"path": "a.log", "content": "Error: the first line"},
    {"text": 'it said, "error": "x"}'},
    {"code": 404},
    {"code": 1, "msg": "saved"},
    {"code": 0, "msg": "Not found"},
    {"id": 7, "status": 2, "message": "Error: the printer is jammed"},
    {"status": "open", "message": "Error: the printer is jammed"},
]


def forms(fields):
    yield fields
    yield collections.OrderedDict(fields)
    yield json.dumps(fields)
    yield json.dumps(fields, indent=2)
    yield repr(fields)
    yield dataclasses.make_dataclass("Reply", fields)(**fields)
    yield dataclasses.make_dataclass("Reply", fields, slots=True)(**fields)
    yield collections.namedtuple("Reply", fields)(**fields)
    yield msgspec.defstruct("Reply", list(fields))(**fields)
    yield pydantic.create_model("Reply", **dict.fromkeys(fields, (object, ...)))(**fields)


@pytest.mark.parametrize(
    ("text", "expected"),
    [(text, expected) for expected, texts in TEXTS.items() for text in texts],
    ids=lambda value: str(value)[:40],
)
def test_a_failure_in_text_gets_its_outcome_and_rule(text, expected):
    verdict = judge_result(text)
    assert (verdict.outcome, verdict.rule) == expected
    assert (verdict.error_type is None) == (verdict.outcome in ("denied", "cancelled"))


@pytest.mark.parametrize("result", HARMLESS, ids=lambda value: repr(value)[:40])
def test_mentioning_an_error_is_a_success(result):
    assert judge_result(result) is SUCCESS


@pytest.mark.parametrize(("fields", "rule"), FAILED_STRUCTURES, ids=str)
def test_a_failed_structure_is_found_in_every_form(fields, rule):
    for form in forms(fields):
        assert judge_result(form)[:2] == ("error", rule), form


@pytest.mark.parametrize("fields", FINE_STRUCTURES, ids=str)
def test_a_fine_structure_is_a_success_in_every_form(fields):
    for form in forms(fields):
        assert judge_result(form) is SUCCESS, form


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_long_or_cut_text_is_still_a_structure(write):
    assert judge_result(write({"ok": False, "log": OUTPUT})).outcome == "error"
    assert judge_result(write({"ok": False, "log": OUTPUT})[:4000]).outcome == "error"
    assert judge_result(write({"log": OUTPUT, "returncode": 1})).outcome == "error"
    assert judge_result(write({"log": OUTPUT, "metadata": {"exit_code": 1}})).outcome == "error"
    for cut in (4000, None):
        blocks = write([{"type": "text", "text": "Error: " + OUTPUT}])[:cut]
        assert judge_result(blocks).outcome == "error"
        assert judge_result(write([{"type": "text", "text": OUTPUT}])[:cut]) is SUCCESS
    assert judge_result(write({"log": OUTPUT, "last": {"error": "x"}})) is SUCCESS
    assert judge_result(write({"rows": [{"error": "x"}] * 5000})) is SUCCESS
    assert judge_result(write({"rows": [{"error": "x"}] * 5000})[:4000]) is SUCCESS


@pytest.mark.parametrize(
    ("result", "error_type"),
    [
        ("KeyError: 'id'", "KeyError"),
        ("错误：KeyError: 'id'", "KeyError"),
        (TRACEBACK + "shop.OutOfStock: none left", "OutOfStock"),
        ("Error: ENOENT: no such file", "ENOENT"),
        ("Error (code 2): nope", "code_2"),
        ("Request failed with status code 503", "http_503"),
        ("Exit code 2", "exit_code_2"),
        ({"error": "user_not_found"}, "user_not_found"),
        ({"error": {"type": "RateLimited", "message": "slow down"}}, "RateLimited"),
        ({"error": KeyError("id")}, "KeyError"),
        (KeyError("id"), "KeyError"),
        ("Error: no such order", "returned_error"),
        ({"error": "No such user"}, "returned_error"),
        ({"error": "order_81723"}, "returned_error"),
        ({"error": "aBcDeFgHiJkLmNoP"}, "returned_error"),
    ],
    ids=str,
)
def test_the_error_type_is_a_class_or_code_and_never_free_text(result, error_type):
    assert judge_result(result).error_type == error_type


def test_real_reply_objects_are_read():
    class Status(enum.Enum):
        ERROR = "error"

    crash = subprocess.run([sys.executable, "-c", "{}['id']"], capture_output=True, text=True)
    assert judge_result(crash).message == "Exit code 1: KeyError: 'id'"
    assert judge_result(crash.stderr)[2:4] == ("KeyError", "KeyError: 'id'")
    assert judge_result(httpx.Response(502)).error_type == "http_502"
    assert judge_result(httpx.Response(200)) is SUCCESS
    assert judge_result({"status": Status.ERROR}).outcome == "error"
    assert judge_result({"error": "timeout"}).outcome == "timeout"
    assert judge_result({"timed_out": True}).outcome == "timeout"


def test_a_message_holds_no_half_of_a_secret():
    """Masking knows a secret by how it starts."""
    line = "token sk-" + "a" * 5000 + " was refused"
    assert judge_result(f"{line}\nExit code 1").message == "Exit code 1"
    assert judge_result({"returncode": 1, "stderr": line}).message == "Exit code 1"
    assert judge_result('{"error": "refused key sk-aaaa').message == "refused key…"
