"""Errors' types and messages, and whether each is expected."""

from support.stores import make_record

EXPECTED = [
    ("returned_error", "Error: order 17 not found"),
    ("returned_error", "No such file: src/main.go"),
    ("returned_error", "File does not exist. Did you mean config.yaml?"),
    ("returned_error", "Path does not exist: /src/server/session.go"),
    ("returned_error", "Error: payment method card_17 not found"),
    ("returned_error", "No matches found"),
    ("returned_error", "Couldn't find a flight from OSL"),
    ("returned_error", "No customer with id 17"),
    ("returned_error", "No customer with email ann"),
    ("returned_error", "No available seats found"),
    ("returned_error", "Unknown order id 7"),
    ("ValueError", "unknown customer_id: 'c-17'"),
    ("LookupError", "Unknown ID 7"),
    ("returned_error", "src/server.py does not exist"),
    ("returned_error", "3 failed, 40 passed in 2.1s"),
    ("returned_error", "订单不存在"),
    ("ValueError", "No emails found. Try with a different query."),
    ("OrderNotFound", None),
    ("user_not_found", None),
    ("DoesNotExist", "Order matching query does not exist."),
    ("NoSuchKey", "The specified key does not exist."),
    ("http_404", None),
    ("HTTPError", "404 Client Error: Not Found for url: https://shop.example/orders/17"),
    ("FileNotFoundError", "[Errno 2] No such file or directory: 'notes/a.txt'"),
    ("ENOENT", "ENOENT: no such file or directory, open '/tmp/a.txt'"),
    ("EISDIR", "EISDIR: illegal operation on a directory, read"),
    ("exit_code_1", None),
    ("exit_code_1", "Exit code 1: E   ModuleNotFoundError: No module named 'shop'"),
    ("exit_code_2", "Exit code 2: make: *** [test] Error 1"),
    ("exit_code_101", "Exit code 101: error: test failed"),
    ("exit_code_128", "Exit code 128: fatal: not a git repository"),
    ("CalledProcessError", "Command '['pytest']' returned non-zero exit status 1."),
]
FAULTS = [
    (None, None),
    ("returned_error", "Error: payment gateway is down"),
    ("returned_error", "spawn /opt/agent/rg ENOENT"),
    ("ENOENT", "spawn rg ENOENT"),
    ("returned_error", "bash: rg: command not found"),
    ("returned_error", "/bin/sh: 1: rg: not found"),
    ("returned_error", 'exec: "rg": executable file not found in $PATH'),
    ("returned_error", "API key not found"),
    ("returned_error", "Session not found"),
    ("returned_error", "Unknown session id 7"),
    ("returned_error", "Unknown OAuth client_id"),
    ("returned_error", "Unknown error request id 7"),
    ("returned_error", "Unknown error 7"),
    ("returned_error", "no healthy backends found"),
    ("returned_error", "No active database connection found"),
    ("returned_error", "Could not find a suitable TLS CA certificate bundle"),
    ("returned_error", "502 Bad Gateway: route not found"),
    ("returned_error", "connect ENOENT /var/run/docker"),
    ("returned_error", "ffmpeg not found"),
    ("returned_error", "qpdf not found. Install it and try again."),
    ("returned_error", "no such index [orders]"),
    ("returned_error", "错误：找不到模块 pandas"),
    ("exit_code_1", "Exit code 1: 'rg' 不是内部或外部命令"),
    ("returned_error", "dial tcp: lookup db: no such host"),
    ("returned_error", "getaddrinfo ENOTFOUND api.example"),
    ("returned_error", "Error: Cannot find module 'sharp'"),
    ("returned_error", "Error: " + "x" * 300 + " not found"),
    ("FileNotFoundError", "[Errno 2] No such file or directory: 'rg'"),
    ("FileNotFoundError", "[Errno 2] No such file or directory: '/usr/bin/python3.9'"),
    ("ModuleNotFoundError", "No module named 'pandas'"),
    ("NoCredentialsError", "Unable to locate credentials"),
    ("UndefinedTable", 'relation "orders" does not exist'),
    ("OperationalError", "no such table: orders"),
    ("KeyError", "'id'"),
    ("http_503", "HTTP 503: route not found"),
    ("code_-32601", "Method not found"),
    ("process_died", "The process ended during this call."),
    ("exit_code_1", "Exit code 1: 'rg' is not recognized as an internal or external command"),
    ("exit_code_126", "Exit code 126"),
    ("exit_code_127", "Exit code 127: ./run: No such file or directory"),
    ("exit_code_137", "Exit code 137"),
    ("exit_code_-9", "Exit code -9"),
    ("exit_code_other", "Exit code 3221225477"),
    ("CalledProcessError", "Command 'rg' returned non-zero exit status 127."),
    ("CalledProcessError", "Command '['rg']' died with <Signals.SIGKILL: 9>."),
]


def unstated_errors():
    """Return records as a release without `expected` wrote them, and its right value by id."""
    cases = [
        ({"outcome": "error", "error_type": kind, "error_message": message}, right)
        for errors, right in ((EXPECTED, True), (FAULTS, False))
        for kind, message in errors
    ]
    cases += [
        ({"outcome": "error", "error_message": "not found", "outcome_rule": "config"}, False),
        ({"outcome": "invalid_args", "error_message": "not found"}, None),
        ({"outcome": "ok"}, None),
    ]
    records = [make_record(**fields, expected=None) for fields, _ in cases]
    return records, {record.id: right for record, (_, right) in zip(records, cases, strict=True)}
