"""Advice fits the cause that an error shows, and names none where it shows none."""

import pytest

from support.traffic import calls
from tooltrace._analysis.advice import UNKNOWN_CAUSE, Diagnosis, diagnose

# Model-labelled. An error is its message, or its type and message.
ERRORS = {
    Diagnosis.DOWN: [
        "payment gateway is down",
        "The inventory service is temporarily unavailable",
        "upstream connect error or disconnect/reset before headers",
        "connect ECONNREFUSED 127.0.0.1:5432",
        "(2006, 'MySQL server has gone away')",
        "503 Server Error: for url: https://example.com/login",
        ("APIConnectionError", None),
        ("http_502", None),
        "支付网关暂时不可用",
        "连接数据库失败",
    ],
    Diagnosis.CAPACITY: [
        "connection to server failed: FATAL: sorry, too many clients already",
        "ERR max number of clients reached",
        "[Errno 28] No space left on device: '/tmp/a'",
        "Error code: 529 - {'type': 'overloaded_error'}",
        ("MemoryError", None),
        "数据库连接池已耗尽",
        "系统繁忙，请稍后再试",
    ],
    Diagnosis.RATE_LIMIT: [("http_429", "Slow"), '{"error":"ratelimited"}', "请求过于频繁"],
    Diagnosis.QUOTA: ["Error code: 429 - {'code': 'insufficient_quota'}", "账户已欠费"],
    Diagnosis.CREDENTIALS: [
        "token expired",
        '{"message":"Bad credentials"}',
        "An error occurred (ExpiredToken) when calling the GetObject operation",
        'connection to server failed: password authentication failed for user "app"',
        "TAVILY_API_KEY environment variable is not set",
        ("NoCredentialsError", "Unable to locate credentials"),
        "访问令牌已过期",
    ],
    Diagnosis.PERMISSION: [("PermissionError", "[Errno 13]"), "HTTP 403", "没有权限"],
    Diagnosis.CERTIFICATE: ["[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed"],
    Diagnosis.BAD_REQUEST: ["400 Client Error: Bad Request", "Invalid date: 31/31", "参数 id 无效"],
    Diagnosis.COMMAND: [
        ("exit_code_1", "Exit code 1: FAILED test_db.py - connection refused"),
        ("CalledProcessError", "Command 'make' returned non-zero exit status 2."),
        "命令失败，退出码：1",
    ],
    Diagnosis.KILLED: [("exit_code_137", "Exit code 137")],
    Diagnosis.NOT_INSTALLED: [("exit_code_127", "Exit code 127"), "spawn /opt/rg ENOENT"],
    Diagnosis.NO_SUCH_THING: [
        "File 'rate limit.txt' not found",
        "Error: src/forbidden.py does not exist",
        "404 for url https://example.com/quota",
        "Connection LH123 not found",
        "错误：订单不存在",
    ],
    Diagnosis.RULE: [
        "Error: payment amount does not add up, total price is 503, but paid 401",
        "Error: not enough seats on flight HAT290",
        "退款金额不能超过订单金额",
    ],
    Diagnosis.BUG: [("KeyError", "'api_key'"), "x.y is not a function"],
    None: [
        "Something went wrong",
        "Error: total is 429, but paid 401",
        "Unexpected token < in JSON at position 0",
        "Could not scroll down",
        ("RuntimeError", "boom"),
        ("returned_error", None),
        "操作失败",
    ],
}


@pytest.mark.parametrize(
    ("cause", "error"), [(cause, error) for cause, errors in ERRORS.items() for error in errors]
)
def test_an_error_shows_its_cause(cause, error):
    error_type, message = error if isinstance(error, tuple) else ("returned_error", error)
    assert diagnose("error", error_type, message) is cause


def test_the_outcome_outranks_words_but_a_full_pool_is_no_slow_service():
    assert diagnose("invalid_args", None, "no such column: quota") is Diagnosis.BAD_REQUEST
    assert diagnose("timeout", "ReadTimeout", "connection timed out") is Diagnosis.TIMEOUT
    full = "QueuePool limit of size 5 overflow 10 reached, connection timed out"
    assert diagnose("timeout", "TimeoutError", full) is Diagnosis.CAPACITY


def test_a_finding_gives_the_cure_or_says_that_the_cause_is_not_known(reader_of):
    found = reader_of(
        calls("pay", 9, outcome="error", error_message="payment gateway is down"),
        calls("odd", 9, outcome="error", error_message="E17"),
    ).findings()
    advice = {finding.tool: finding.advice for finding in found}
    assert advice == {"pay": Diagnosis.DOWN.value, "odd": UNKNOWN_CAUSE}
