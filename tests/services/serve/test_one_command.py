"""`serve` with the board and the watcher, and what `/healthz` says."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

from support.processes import free_port, running, wait_for
from support.stores import fill_store
from support.traffic import calls
from tooltrace import read
from tooltrace._intake.destination import local_store
from tooltrace._services.serve import health
from tooltrace._services.serve.service import StoreService
from tooltrace._store.local import database


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def serve(*options, env=None):
    """Yield the process and its address. Its pipes close only when its companions have ended."""
    command = (sys.executable, "-m", "tooltrace", "serve", "--port", 0, *options)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running(*command, env=env, **pipes) as process:
        yield process, process.stdout.readline().split()[1].removesuffix("/metrics")


def test_one_command_runs_everything_under_its_own_file_and_stops_as_one(
    store, tmp_path, monkeypatch
):
    fill_store(store, calls("pay", 30, outcome="error") + calls("mail", 30, outcome="error"))
    (tmp_path / "server.toml").write_text('[[mute]]\ntool = "mail"\nreason = "known"')
    monkeypatch.setenv("TOOLTRACE_READ_TOKEN", "dummy-read")
    env = {"TOOLTRACE_CONFIG": str(tmp_path / "server.toml"), "TOOLTRACE_SERVE_TOKEN": "dummy"}
    board = free_port()
    with serve("--board-port", board, "--watch", "--tool", "pay", env=env) as (process, url):
        assert requests.get(f"{url}/healthz").text == "ok\n"
        assert requests.get(f"http://127.0.0.1:{board}/").ok
        assert {own.tool: own.muted for own in read(url).findings()} == {
            "pay": None,
            "mail": "known",
        }
        assert any("pay (shop)" in line for line in process.stdout)
        process.terminate()
        assert (process.communicate()[1], process.returncode) == ("", 0)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", board))


def child_of(process):
    """Return the id of the one process that multiprocessing has started for a job."""
    if sys.platform != "linux":
        pytest.skip("only Linux lists a process's children in /proc")
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    [child] = [n for n in children if "spawn_main" in Path(f"/proc/{n}/cmdline").read_text()]
    return int(child)


def test_queries_are_answered_again_after_their_process_is_killed(monkeypatch):
    monkeypatch.setenv("TOOLTRACE_READ_TOKEN", "dummy-read")
    with serve() as (process, url):
        assert read(url).calls() == []
        os.kill(worker := child_of(process), signal.SIGKILL)
        wait_for(lambda: not Path(f"/proc/{worker}").exists())
        assert read(url).calls() == []


@pytest.mark.parametrize("killed", ["server", "watcher"])
def test_neither_the_server_nor_the_watcher_outlives_the_other(killed):
    with serve("--watch") as (process, _):
        os.kill(child_of(process) if killed == "watcher" else process.pid, signal.SIGKILL)
        _, errors = process.communicate()
    if killed == "watcher":
        assert (process.returncode, "the watcher got signal 9" in errors) == (1, True)


def test_a_companions_refusal_is_the_commands(cli):
    code, out, err = cli("serve", "--port", "0", "--watch", "--every", "soon")
    assert (code, out, "--every must be a time" in err) == (2, "", True)
    assert "add --watch" in cli("serve", "--port", "0", "--min-severity", "low")[2]
    assert "s3cret" not in cli("serve", "--watch", "http://127.0.0.1/s3cret")[2]


def test_a_busy_store_is_healthy_and_a_broken_one_is_not(store, monkeypatch, config_file):
    fill_store(store, calls("pay", 3))
    service = StoreService(local_store(store))
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.01)
    with monkeypatch.context() as patch, database.locked(store):
        patch.setattr(health, "_BUSY_SECONDS", 0)
        service.refresh()
        is_healthy, text = service.health.state()
        assert (is_healthy, text[:4]) == (True, "busy")
    (store / database.FOLDER / database.FILE).write_bytes(b"damaged" * 5000)
    service.refresh()
    assert service.health.state() == (False, "the store cannot be read: the server's log says why")
    (store / database.FOLDER / database.FILE).unlink()
    service.refresh()
    assert service.health.state() == (True, "ok")
    monkeypatch.setattr(health, "_LEAST_FREE_BYTES", shutil.disk_usage(store).total + 1)
    assert service.health.state() == (False, "the store's disk is full")
    config_file("redact = [")
    assert "has a mistake" in service.health.state()[1]
