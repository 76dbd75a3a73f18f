"""A program whose store is a URL, against a real server."""

import os
import signal
import stat
import subprocess
import sys
import textwrap
import threading
import time
import urllib.request
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import tooltrace
import tooltrace.integrations
from support.processes import run_python, running, wait_for
from support.shipping import TOKEN, ShippingServer
from support.tls import tls_proxy
from tooltrace._capture import call, runtime
from tooltrace._cli import forget
from tooltrace._config import Server
from tooltrace._model import journal_format, shipping_format
from tooltrace._model.record import PROCESS_DIED
from tooltrace._sinks import forking, journal, proxies, shipping
from tooltrace._sinks.shipping import client, spool

PROGRAM = """
import multiprocessing, os, signal, sys, time, tooltrace

@tooltrace.traced
def echo(number):
    return number

@tooltrace.traced
def hang():
    print("hanging", flush=True)
    sys.stdin.readline()

if __name__ == "__main__":
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    made = ShippingServer(tmp_path / "server")
    made.start()
    monkeypatch.setenv("TOOLTRACE_STORE", made.url)
    monkeypatch.setenv("TOOLTRACE_SERVE_TOKEN", TOKEN)
    monkeypatch.setenv("TOOLTRACE_SPOOL", str(tmp_path / "spool"))
    yield made
    runtime.close()
    made.close()


def make_calls(count, **arguments):
    echo = tooltrace.traced(name="echo")(lambda **given: "Back soon")
    for _ in range(count):
        echo(**arguments)


def program(tmp_path, body):
    path = tmp_path / "program.py"
    path.write_text(PROGRAM + textwrap.indent(textwrap.dedent(body), "    "))
    return sys.executable, path


def spooled(tmp_path):
    return list((tmp_path / "spool").glob("*/journal/*"))


@contextmanager
def hanging_call():
    may_end = threading.Event()

    @tooltrace.traced
    def hang():
        tooltrace.current_call().progress("waiting for the bank")
        may_end.wait()

    thread = threading.Thread(target=hang)
    thread.start()
    try:
        yield
    finally:
        may_end.set()
        thread.join()


def test_calls_arrive_unasked_with_their_results_and_leave_nothing_behind(
    server, tmp_path, monkeypatch
):
    monkeypatch.setattr(shipping, "EXIT_SECONDS", 60)
    make_calls(3)
    wait_for(lambda: len(server.calls()) == 3)
    assert {call.output_preview for call in server.calls()} == {"Back soon"}
    assert all(stat.S_IMODE(path.parent.stat().st_mode) == 0o700 for path in spooled(tmp_path))
    runtime.close()
    assert not spooled(tmp_path)


def test_a_fault_in_the_shipper_fails_the_flush_and_shipping_goes_on(
    server, monkeypatch, warnings_logged
):
    with monkeypatch.context() as broken:
        broken.setattr(client.Client, "send", lambda *given, **fields: 1 / 0)
        make_calls(1)
        assert not tooltrace.flush(60)
    assert "ZeroDivisionError" in warnings_logged.pop()
    wait_for(lambda: tooltrace.flush(60))
    assert len(server.calls()) == 1


def test_offered_tools_are_shipped_under_the_servers_privacy(server, config_file):
    definition = {"name": "find", "description": "Finds an order.", "parameters": {}}
    make_calls(1)
    config_file("capture_content = false")
    server.let_pass(0)
    tooltrace.integrations.tools_offered([definition])
    assert tooltrace.flush(60)
    stored = "SELECT tool, description, (SELECT count(*) FROM turns) FROM definitions"
    assert server.read(lambda session: session.query(stored)) == [("find", None, 1)]


def test_a_burst_across_segments_arrives_whole(server, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 2**19)
    make_calls(5000)
    assert tooltrace.flush(60)
    assert server.read(lambda session: session.query("SELECT count(*) FROM calls")) == [(5000,)]
    assert (server.running(), server.lost()) == ([], 0)


def test_a_running_call_shows_and_outlives_a_presumed_death(server):
    with hanging_call():
        wait_for(lambda: [call for call in server.running() if call.progress])
        server.let_pass(shipping_format.SILENT_SECONDS)
        [revived] = wait_for(server.running)
        assert (revived.progress.message, server.calls()) == ("waiting for the bank", [])
    assert tooltrace.flush(60)
    assert ([call.outcome for call in server.calls()], server.running()) == (["ok"], [])


def test_an_outage_loses_nothing_and_leaves_no_call_looking_stuck(server, warnings_logged):
    with hanging_call():
        wait_for(server.running)
        server.stop()
    stopped_at = datetime.now(UTC)
    make_calls(50)
    assert not tooltrace.flush(60)
    assert [call.seen_at < stopped_at for call in server.running()] == [True]
    server.start()
    wait_for(lambda: len(server.calls()) == 51)
    assert ({call.outcome for call in server.calls()}, server.running()) == ({"ok"}, [])
    assert [message for message in warnings_logged if "calls are kept until" in message]


def test_a_full_spool_loses_only_what_it_counts(server, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 2**14)
    monkeypatch.setattr(journal, "CAP_BYTES", 2**16)
    make_calls(5)
    assert tooltrace.flush(60)
    server.stop()
    make_calls(1)
    assert not tooltrace.flush(60)
    make_calls(494)
    server.start()
    assert tooltrace.flush(60)
    assert server.lost() > 100
    assert len(server.calls()) + server.lost() == 500


def test_without_a_disk_calls_wait_in_bounded_memory(server, tmp_path, monkeypatch):
    (tmp_path / "spool").write_text("No folder can be made here.")
    make_calls(10)
    assert tooltrace.flush(60)
    with hanging_call():
        wait_for(server.running)
        server.stop()
        monkeypatch.setattr(spool, "MEMORY_BYTES", 2**14)
        make_calls(100)
    server.start()
    assert tooltrace.flush(60)
    assert 10 < len(server.calls()) == 111 - server.lost() < 111
    assert (server.running(), {call.outcome for call in server.calls()}) == ([], {"ok"})


def test_a_disk_that_turns_read_only_holds_up_no_later_call(server, tmp_path, monkeypatch):
    def refused_in_spool(function):
        def refusing(path, *arguments, **options):
            if Path(path).is_relative_to(tmp_path / "spool"):
                raise OSError("Read-only file system")
            return function(path, *arguments, **options)

        return refusing

    make_calls(5)
    with monkeypatch.context() as disk:
        disk.setattr(journal, "SEGMENT_BYTES", 0)
        for name in ("open", "unlink"):
            disk.setattr(os, name, refused_in_spool(getattr(os, name)))
        make_calls(5)
        assert tooltrace.flush(60)
    assert (len(server.calls()), server.lost()) == (10, 0)


def test_a_wrong_clock_changes_no_time(server, monkeypatch):
    behind = timedelta(hours=3)
    monkeypatch.setattr(client, "time_ns", lambda: time.time_ns() - behind.seconds * 10**9)
    monkeypatch.setattr(call, "datetime", SimpleNamespace(now=lambda tz: datetime.now(tz) - behind))
    began = datetime.now(UTC)
    make_calls(1)
    wait_for(lambda: tooltrace.flush(60))
    [stored] = server.calls()
    assert (
        began - timedelta(seconds=3) < stored.started_at < datetime.now(UTC) + timedelta(seconds=3)
    )


def test_hashes_agree_between_programs_and_ids_are_found_after_a_new_token(
    server, tmp_path, monkeypatch
):
    for number, token in enumerate((TOKEN, TOKEN, "a-newer-token", "a-newer-token")):
        if token != server.token:
            server.stop()
            server.token = token
            server.start()
        monkeypatch.setenv("TOOLTRACE_SERVE_TOKEN", token)
        monkeypatch.setenv("TOOLTRACE_SPOOL", str(tmp_path / f"spool-{number}"))
        with tooltrace.conversation("ann@example.com"):
            make_calls(1, order=7)
        assert tooltrace.flush(60)
        runtime.close()
    first, second, third, fourth = (call.arguments_hash for call in server.calls())
    assert first == second != third == fourth
    assert len(list(tooltrace.read(server.folder).calls(conversation="ann@example.com"))) == 4
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]


def test_a_wrong_token_keeps_the_calls_for_the_right_one(server, monkeypatch, warnings_logged):
    monkeypatch.setenv("TOOLTRACE_SERVE_TOKEN", "mistyped")
    with tooltrace.conversation("ann@example.com"):
        make_calls(2)
    assert not tooltrace.flush(60)
    runtime.close()
    assert "TOOLTRACE_SERVE_TOKEN" in warnings_logged[0]
    monkeypatch.setenv("TOOLTRACE_SERVE_TOKEN", TOKEN)
    make_calls(1)
    wait_for(lambda: len(server.calls()) == 3)
    assert len(list(tooltrace.read(server.folder).calls(conversation="ann@example.com"))) == 2


@pytest.mark.parametrize("status", [200, 204, 302, 307])
def test_only_the_servers_own_receipt_is_success(server, tmp_path, monkeypatch, status):
    class Stranger(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", server.url + shipping_format.PATH)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Stranger) as stranger:
        threading.Thread(target=stranger.serve_forever, args=(0.01,)).start()
        try:
            monkeypatch.setenv("TOOLTRACE_STORE", f"http://127.0.0.1:{stranger.server_port}")
            make_calls(1)
            assert not tooltrace.flush(60)
            runtime.close()
        finally:
            stranger.shutdown()
    assert server.calls() == []
    assert [path for path in spooled(tmp_path) if journal_format.END_PREFIX in path.read_bytes()]


def test_tls_is_verified(server, tmp_path, monkeypatch, warnings_logged):
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    with tls_proxy(server.url, tmp_path) as url:
        monkeypatch.setenv("TOOLTRACE_STORE", url)
        make_calls(1)
        assert not tooltrace.flush(60)
        runtime.close()
        assert "SSLCertVerificationError" in warnings_logged[0]
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        make_calls(1)
        wait_for(lambda: len(server.calls()) == 2)


def test_a_proxy_gets_the_shipment_with_its_password(server, monkeypatch):
    seen = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_CONNECT()

        def do_CONNECT(self):
            seen.append((self.path, self.headers["Proxy-Authorization"]))
            self.send_error(502)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        for scheme in ("http", "https"):
            monkeypatch.setenv(f"{scheme}_proxy", f"http://a:b%40@127.0.0.1:{proxy.server_port}")
            with pytest.raises(client.ShippingError):
                client.Client(Server(f"{scheme}://127.0.0.1:{server.port}/x")).send("0-0-0", b"")
        proxy.shutdown()
    paths = (f"{server.url}/x{shipping_format.PATH}", f"127.0.0.1:{server.port}")
    assert seen == [(path, "Basic YTpiQA==") for path in paths]


def test_a_forked_child_never_asks_the_system_for_a_proxy(server, monkeypatch):
    import requests.utils

    make_calls(1)
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    monkeypatch.setattr(forking, "is_forked_child", True)
    for module in (requests.utils, urllib.request):
        monkeypatch.setattr(module, "getproxies", lambda: 1 / 0)
        monkeypatch.setattr(module, "proxy_bypass", lambda host: 1 / 0)
    runtime.close()
    proxies.proxy_for.cache_clear()
    monkeypatch.setenv("TOOLTRACE_OTLP_HEADERS", f"Authorization=Bearer%20{TOKEN}")
    tooltrace.configure(otlp_endpoint=server.url)
    make_calls(1)
    assert tooltrace.flush(60)
    wait_for(lambda: len(server.calls()) == 2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_parent_of_a_pool_ships_for_the_workers_that_it_kills(server, tmp_path, method):
    command = program(
        tmp_path,
        f"""
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            pool.map(echo, range(100))
        sys.stdin.readline()
        """,
    )
    with running(*command, stdin=subprocess.PIPE):
        wait_for(lambda: len(server.calls()) == 100)
    assert {call.outcome for call in server.calls()} == {"ok"}


@pytest.mark.parametrize("patches_in", ["parent", "child"])
def test_a_forked_gevent_worker_keeps_running_and_ships_every_call(server, tmp_path, patches_in):
    """gunicorn's gevent workers patch after the fork, and other hosts before anything else."""
    done = run_python(
        f"""
        from gevent import monkey
        if "{patches_in}" == "parent":
            monkey.patch_all(ssl=False)
        import os, sys, threading, time, tooltrace
        from tooltrace._sinks.shipping.shipper import Shipper

        echo = tooltrace.traced(name="echo")(lambda: time.sleep(0.01))
        echo()
        assert "urllib3" not in sys.modules, "a later patch would break its https"
        if worker := os.fork():
            os.waitpid(worker, 0)
        elif "{patches_in}" == "child":
            monkey.patch_all(ssl=False)
        if not worker:
            shippers, ship = set(), Shipper._try_to_ship
            Shipper._try_to_ship = lambda *own: shippers.add(threading.get_ident()) or ship(*own)
            for _ in range(30):
                echo()
            time.sleep(0.3)
            assert len(shippers) <= 1
        assert tooltrace.flush(60)
        """,
        timeout=100,
    )
    assert "Error" not in done.stderr
    assert "rejected" not in done.stderr
    assert len(server.calls()) == 31


def test_what_is_shipped_again_after_it_was_erased_stays_in_no_file(server, tmp_path):
    definition = {"name": "find", "description": "Finds the orders of Kim."}
    with tooltrace.conversation("t-7"):
        tooltrace.integrations.tools_offered([definition])
        make_calls(1, name="Kim")
    [segment] = [path for path in spooled(tmp_path) if path.suffix == ".jsonl"]
    lines = [line for line in segment.read_bytes().splitlines(True) if b'"start"' not in line]
    assert tooltrace.flush(60)
    options = ["--store", str(server.folder), "--conversation", "t-7", "--yes"]
    assert CliRunner().invoke(forget.command, options).exit_code == 0
    assert server.post(b"".join(lines)).status_code == 200
    assert server.calls() == []
    files = [path for path in server.folder.rglob("*") if path.is_file()]
    assert [path for path in files if b"Kim" in path.read_bytes()] == []


def test_the_next_program_ships_what_a_killed_one_left(server, tmp_path):
    server.stop()
    command = program(tmp_path, "[echo(n) for n in range(100)]\nhang()")
    with running(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait() == -signal.SIGTERM
    server.start()
    tooltrace.instrument()
    wait_for(lambda: len(server.calls()) == 101 and not spooled(tmp_path))
    assert [call.error_type for call in server.calls()] == [None] * 100 + [PROCESS_DIED]


def test_a_server_that_never_answers_holds_up_neither_a_call_nor_exit(server, tmp_path):
    server.stop()
    server._reserved.listen()
    done = run_python(
        """
        import tooltrace
        from tooltrace._sinks import shipping
        from tooltrace._sinks.shipping import connection
        connection._TIMEOUT_SECONDS, shipping.EXIT_SECONDS = None, 0.2
        tooltrace.traced(name="echo")(lambda: 1)()
        """,
        timeout=60,
    )
    assert "The next program that uses" in done.stderr
    assert spooled(tmp_path)
