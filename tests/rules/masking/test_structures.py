"""Secrets that only their neighbours in a list or a dict give away."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tooltrace import traced
from tooltrace.testing import capture

SECRET = "tulip 48$21"
HIDING = [
    ["mysql", "-u", "ann", f"-p{SECRET}", "shop"],
    (Path("/usr/bin/mysqldump"), "--port", 3306, f"-p{SECRET}"),
    ["curl", "-u", f"bob:{SECRET}", "https://example.com"],
    ["sudo", "docker", "login", "-u", "ann", "-p", SECRET],
    ["openssl", "rsa", "-passin", f"pass:{SECRET}"],
    {"command": "redis-cli", "args": ["-a", SECRET, "ping"]},
    (b"authorization", SECRET),
    [(b"accept", "*/*"), (b"x-api-key", SECRET)],
    ("Authorization", SECRET),
    {"selector": "#password", "value": SECRET},
    {"selector": "#login > input[type=password]", "text": SECRET},
    {"locator": "#api-key-input", "value": SECRET},
    {"element": "Password field", "ref": "e7", "text": SECRET},
    [{"label": "Password", "value": SECRET}],
    {"grant_type": "authorization_code", "code": SECRET},
]
HARMLESS = [
    ["mkdir", "-p", "out"],
    ["docker", "run", "-p", "80:80", "-u", "root:root", "web"],
    ["mysql", "-u", "ann", "-p", "shop"],
    ["ssh", "-p", "2222", "db"],
    {"command": "mkdir", "args": ["-p", "out"]},
    ["password", "email"],
    {"selector": "#email", "value": "ann"},
    {"selector": "#password-form #user", "value": "ann"},
    {"selector": "#password-error", "text": "Too short"},
    {"type": "token", "value": "def", "text": "def"},
    {"label": "Cookies", "value": 12},
    {"code": "print(1)", "state": "new"},
]


def record_of(value):
    """Pass the value twice, since a dict whose keys are known takes a quicker way."""
    tool = traced(lambda **given: value, name="tool")
    with capture() as records:
        for _ in range(2):
            tool(**value) if isinstance(value, dict) else tool(value=value)
    assert records[0].arguments == records[1].arguments
    assert records[0].output_preview == records[1].output_preview
    return records[1]


@pytest.mark.parametrize("value", HIDING, ids=str)
def test_the_secret_alone_is_masked(value):
    record = record_of(value)
    for text in (record.arguments, record.output_preview):
        assert text.count("[REDACTED]") == 1
        assert not any(word in text for word in SECRET.split())
    assert not record.arguments_complete


@pytest.mark.parametrize("value", HARMLESS, ids=str)
def test_a_harmless_value_stays_readable(value):
    record = record_of(value)
    assert json.loads(record.output_preview) == value
    assert record.arguments_complete


@pytest.mark.parametrize("command", HIDING[:5], ids=str)
def test_a_failed_commands_error_does_not_show_its_password(outputs, command):
    @traced
    def run():
        raise subprocess.CalledProcessError(1, command)

    with suppress(subprocess.CalledProcessError):
        run()
    assert "tulip" not in outputs.everything()
    assert outputs.one().error_message.endswith("returned non-zero exit status 1.")
