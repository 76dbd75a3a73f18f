"""Totals are right on an app's own `/metrics`, and across gunicorn's workers."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from urllib.request import urlopen

import pytest
from prometheus.servers import HERE, get, scraped_total

from support.processes import free_port, running, wait_for

# As docs/metrics.md gives it.
GUNICORN_CONF = """
from prometheus_client import multiprocess

def child_exit(server, worker):
    multiprocess.mark_process_dead(worker.pid)
"""


@contextmanager
def gunicorn(folder, *flags, env=None):
    port = free_port()
    command = (sys.executable, "-m", "gunicorn", "--pythonpath", HERE, "-b", f"127.0.0.1:{port}")
    # Its control socket goes in the home or runtime folder.
    env = {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)} | (env or {})
    with running(*command, "--graceful-timeout=1", *flags, "web_app:app", env=env, cwd=folder):
        wait_for(lambda: get(f"http://127.0.0.1:{port}/metrics"))
        yield port


def send(port, paths):
    """Return the workers that answered."""
    with ThreadPoolExecutor(4) as pool:
        return set(pool.map(lambda path: int(get(f"http://127.0.0.1:{port}/{path}")), paths))


def totals(port):
    total = partial(scraped_total, port, service="web", tool="lookup")
    return {
        "ok": total("tooltrace_calls_total", outcome="ok"),
        "failed": total("tooltrace_errors_total"),
        "timed": total("tooltrace_call_duration_seconds_count"),
        "cost": total("tooltrace_cost_total"),
        "running": total("tooltrace_calls_in_flight"),
        "objective": total("tooltrace_success_objective"),
    }


def expected(ok, failed, running=0):
    calls = ok + failed
    counts = {"ok": ok, "failed": failed, "timed": calls, "cost": 2 * calls}
    return counts | {"running": running, "objective": 0.9}


def test_an_apps_existing_metrics_page_shows_calls_beside_its_own(tmp_path):
    with gunicorn(tmp_path) as port:
        assert "tooltrace_calls_total" in get(f"http://127.0.0.1:{port}/metrics")
        assert totals(port) == expected(0, 0)
        send(port, ["ok"] * 7 + ["fail"] * 3)
        assert totals(port) == expected(7, 3)
        assert scraped_total(port, "app_requests_total") == 10


@pytest.mark.parametrize("flags", [[], ["--preload"]], ids=["each_imports", "preloaded"])
def test_totals_cover_all_workers_and_outlast_a_killed_one(tmp_path, flags):
    (tmp_path / "gunicorn.conf.py").write_text(GUNICORN_CONF)
    (tmp_path / "counts").mkdir()
    own_port = free_port()
    env = {
        "PROMETHEUS_MULTIPROC_DIR": str(tmp_path / "counts"),
        "TOOLTRACE_METRICS_PORT": str(own_port),
    }
    rounds = 0

    def use_workers(port, enough):
        nonlocal rounds
        workers = set()
        while not enough(workers):
            workers |= send(port, ["ok"] * 7 + ["fail"] * 3)
            rounds += 1
        return workers

    with gunicorn(tmp_path, "--workers=2", *flags, env=env) as port:
        first = use_workers(port, lambda workers: len(workers) == 2)
        assert totals(port) == totals(own_port) == expected(7 * rounds, 3 * rounds)

        with urlopen(f"http://127.0.0.1:{port}/hang") as hanging:
            worker = int(hanging.readline())
            wait_for(lambda: totals(port) == expected(7 * rounds, 3 * rounds, running=1))
            os.kill(worker, signal.SIGKILL)
        wait_for(lambda: totals(port) == expected(7 * rounds, 3 * rounds))

        use_workers(port, lambda workers: workers - first)
        assert totals(port) == totals(own_port) == expected(7 * rounds, 3 * rounds)
