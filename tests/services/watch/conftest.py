import io
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest
import requests
from click.testing import CliRunner

from tooltrace._cli import watch as watch_command


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict


class Hook:
    """A real HTTP server on loopback, which keeps the POSTs that it accepts."""

    def __init__(self):
        self.status, self.requests, hook = 200, [], self
        self.reply, self.gets, self.get_status = b"{}", [], 200

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if hook.status == 200:
                    hook.requests.append(Request(self.path, dict(self.headers), body))
                self.answer(hook.status)

            def do_GET(self):
                hook.gets.append(self.path)
                self.answer(hook.get_status)

            def answer(self, status):
                self.send_response(status)
                self.send_header("Location", "/login")
                self.send_header("Content-Length", str(len(hook.reply)))
                self.end_headers()
                self.wfile.write(hook.reply)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.host}/hook/s3cret"

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    @property
    def events(self):
        return [body["event"] for body in self.bodies]


@pytest.fixture
def make_hook():
    hooks = []

    def make():
        hooks.append(Hook())
        threading.Thread(target=hooks[-1].server.serve_forever, args=(0.01,)).start()
        return hooks[-1]

    yield make
    for hook in hooks:
        hook.server.shutdown()
        hook.server.server_close()


@pytest.fixture
def hook(make_hook):
    return make_hook()


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "state"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Fails a test that looks up any other host, even if the code under test swallows the error."""
    others, look_up = [], socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise OSError("only loopback may be reached")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert others == []


class Vendor:
    """Answers in place of the network, since Apprise has most services' hosts built in."""

    def __init__(self):
        self.requests = []
        self.answer = lambda request: (200, b"ok")

    def send(self, request, **_):
        self.requests.append(request)
        response = requests.Response()
        response.status_code, body = self.answer(request)
        response.raw, response.request, response.url = io.BytesIO(body), request, request.url
        response.headers["Location"] = "/login"
        return response


@pytest.fixture
def vendor(monkeypatch):
    vendor = Vendor()
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", vendor.send)
    return vendor


@pytest.fixture
def send_test():
    """Runs `watch --test` in this process."""

    def run(url):
        arguments = ["--test", "--notify", url]
        return CliRunner().invoke(watch_command.command, arguments, catch_exceptions=False)

    return run
