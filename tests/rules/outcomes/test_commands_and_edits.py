"""A failed command says why, a stopped one is cancelled, and a bad edit is the model's mistake."""

import subprocess
import sys

import pytest

from tooltrace._rules.outcomes import SUCCESS, judge_exception, judge_flagged, judge_result

PASSED = "ok  \tshop/errors\t(cached)\n" * 60
SHELL_TOOLS = [
    lambda output, code: f"Exit code {code}\n{output}",
    lambda output, code: f"{output}\n[Command finished with exit code {code}]",
    lambda output, code: (
        f"Wall time: 1 seconds\nProcess exited with code {code}\nOutput:\n{output}"
    ),
    lambda output, code: f"Output: {output}\nExit Code: {code}\nProcess Group PGID: 7",
    lambda output, code: f"=== OUT ===\n{output}\n=== RUN ===\nReturn code: {code}\nHost: a",
    lambda output, code: f"=== STDOUT ===\n{output}\n=== RETURN CODE ===\n{code}",
    lambda output, code: f"{output}\nReturn code: {code}\nTook: 0.3 seconds\nLimit: 30 s",
    lambda output, code: {"stdout": output, "stderr": "", "exit_code": code},
]


@pytest.mark.parametrize(
    ("before", "cause", "after"),
    [
        (PASSED, "--- FAIL: TestCart (0.00s)", "FAIL\tshop/cart\t0.1s\n" + PASSED + "FAIL"),
        ("# shop/cart", "cart.go:7:2: undefined: total", "FAIL\tshop/cart [build failed]"),
        ("Compiling shop", "error[E0425]: cannot find `x`", "error: could not compile `shop`"),
        ("a.c:1:1: warning: unused", "a.c:3:5: error: expected ';'", "make: *** [all] Error 1"),
        ("> tsc", "src/a.ts(3,1): error TS2304: No name 'x'.", "Found 1 error."),
        ("PASS a.test.js", "● cart › adds an item", "Tests: 1 failed, 9 passed\nTime: 1.2 s"),
        ("KeyError: 'id'\nDuring handling of it", "ValueError: no id", ""),
        ("Checked 9 files, 0 errors", "Upload failed for a.txt", "Cleaning up now"),
        ("Using the cache", "nothing to commit", "warning: the cache is old"),
        ("", "bash: line 1: rg: command not found", "one more line\n" * 5000),
    ],
    ids=lambda text: text[:20],
)
def test_the_message_quotes_the_line_that_says_why(before, cause, after):
    for tool in SHELL_TOOLS:
        assert judge_result(tool(f"{before}\n{cause}\n{after}", 1)).message == (
            f"Exit code 1: {cause}"
        )
        assert judge_result(tool(f"{before}\n{cause}\n{after}", 0)) is SUCCESS


def test_a_real_test_run_is_quoted_by_its_failure(tmp_path):
    (tmp_path / "test_a.py").write_text(
        "import unittest\nclass T(unittest.TestCase):\n"
        "    def test_total(self): self.assertEqual(1, 2)\n    def test_fine(self): pass\n"
    )
    command = [sys.executable, "-m", "unittest", "-v"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert judge_result(run).message.startswith("Exit code 1: FAIL: test_total")


@pytest.mark.parametrize(
    ("output", "code", "outcome"),
    [
        ("[Request interrupted by user for tool use]\n" + PASSED + "FAIL one", 137, "cancelled"),
        (PASSED + "Process was killed by the user", 1, "cancelled"),
        (PASSED + "Command aborted", 143, "cancelled"),
        ("The command was manually stopped\n" + PASSED, -15, "cancelled"),
        (PASSED + "^C", 130, "cancelled"),
        ("Command timed out after 2m 0s\n" + PASSED + "still running", 143, "timeout"),
        (PASSED + "Killed", 137, "error"),
        (PASSED + "Aborted (core dumped)", 134, "error"),
        (PASSED + "Job cancelled", 1, "error"),
        (PASSED + "Command cancelled by user\n" + PASSED, 1, "error"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_command_that_was_stopped_on_purpose_is_cancelled(output, code, outcome):
    for tool in SHELL_TOOLS:
        verdict = judge_result(tool(output, code))
        assert verdict.outcome == outcome
        assert (verdict.rule == "interrupted") == (outcome == "cancelled")


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("=== EXECUTION TIMEOUT ===\nStopped after 30 seconds", "timeout"),
        (PASSED + "--- timed out ---\nAsk for longer next time.", "timeout"),
        ("=== Execution Failed ===\nSession: 7", "error"),
        (
            "<untrusted_context>\nCommand was automatically cancelled because it exceeded the "
            "timeout of 5.0 minutes without output. Below is the output before it was cancelled:\n"
            f"{PASSED}\n</untrusted_context>",
            "timeout",
        ),
        ("## Timeout\nHow long to wait.", "ok"),
        ("Job 7\n--- stdout ---\nExit code: 1\nHost: a", "ok"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_shell_tools_banner_decides(text, outcome):
    assert judge_result(text).outcome == outcome


@pytest.mark.parametrize(
    "text",
    [
        "File has not been read yet. Read it first before writing to it.",
        "File has been modified since read, either by the user or by a linter.",
        "String to replace not found in file.\nString: timeout = 3",
        "String not found in file: 'x = 1'",
        "Could not find exact match for edit:\nx = 1",
        "Could not find an exact match for 'old_string' in 'a.py'.",
        "Failed to edit, Expected 1 occurrence but found 2 for old_string in file: a.py",
        "apply_patch verification failed: Failed to find expected lines in a.py:",
        "File content (31000 tokens) exceeds maximum allowed tokens (25000).",
    ],
)
def test_a_request_that_a_file_tool_refuses_is_the_models_mistake(text):
    for verdict in (
        judge_result(text),
        judge_result(f"Error: {text}"),
        judge_result({"success": False, "error": text}),
        judge_result(f"Exit code: 1\nWall time: 0 seconds\nOutput:\n{text}"),
        judge_flagged(f"<tool_use_error>{text}</tool_use_error>"),
        judge_exception(ValueError(text)),
    ):
        assert (verdict.outcome, verdict.invalid_fields) == ("invalid_args", ())
