"""A reader by URL can tell a mistake of its own from a server that it cannot read."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tooltrace import read
from tooltrace._errors import InputError

REFUSAL = json.dumps({"code": 3, "message": "by must be a field"})


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (400, REFUSAL, "by must be a field"),
        (503, REFUSAL, "cannot read {}: by must be a field"),
        (400, "<html>", "cannot read {}: the answer, HTTP 400, is not from `tooltrace serve`"),
    ],
)
def test_only_a_failure_to_read_blames_the_server(status, body, expected, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body.encode())

    monkeypatch.setenv("TOOLTRACE_READ_TOKEN", "dummy-read")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(InputError) as raised:
            read(url).health()
    assert str(raised.value) == expected.format(url)
