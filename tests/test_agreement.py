"""One instrumented program, seen by Prometheus, an OTLP collector and the board in Chromium."""

import json
import subprocess
import sys
import urllib.parse
import urllib.request
from collections import Counter

from support.board import board_of, chromium, health_table, new_tab, wait_until_drawn
from support.collector import http_collector, spans_in
from support.processes import ROOT, free_port, require_program, running, wait_for

PROGRAM = """
import tooltrace.auto
from support.agents import HELLO, agent, ask
from support.tools import echo

turns = [ask("echo", text=text) for text in ["a", "Error: no", "b", "c"]]
agent([echo], *turns, ask("echo", txt="d"), ask("shout")).invoke(HELLO)
print(tooltrace.flush(30), flush=True)
input()
"""
MADE = {"ok": 3, "error": 1, "invalid_args": 1, "unknown_tool": 1}


def scraped_by_prometheus(target_port, folder):
    port = free_port()
    job = {"job_name": "app", "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    query = urllib.parse.urlencode({"query": "sum by (outcome) (tooltrace_calls_total) > 0"})
    url = f"http://127.0.0.1:{port}/api/v1/query?{query}"
    command = require_program("prometheus"), "--config.file=prometheus.yml", "--log.level=warn"
    flags = "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"
    with running(*command, *flags, "--scrape.discovery-reload-interval=100ms", cwd=folder):
        series = wait_for(lambda: json.load(urllib.request.urlopen(url))["data"]["result"])
    return {each["metric"]["outcome"]: int(each["value"][1]) for each in series}


def test_all_three_outputs_agree_with_the_calls_made(store, tmp_path):
    metrics_port = free_port()
    with http_collector() as (endpoint, requests):
        env = {
            "TOOLTRACE_METRICS_PORT": str(metrics_port),
            "TOOLTRACE_OTLP_ENDPOINT": endpoint,
            "PYTHONPATH": str(ROOT / "tests"),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with running(sys.executable, "-c", PROGRAM, env=env, **pipes) as program:
            assert program.stdout.readline() == "True\n"
            calls = [span for span in spans_in(requests) if "tooltrace.id" in span]
            assert Counter(span["tooltrace.outcome"] for span in calls) == MADE
            assert scraped_by_prometheus(metrics_port, tmp_path) == MADE
    with chromium() as browser, board_of(store) as (url, _):
        page = new_tab(browser)
        page.goto(url)
        wait_until_drawn(page)
        rows = health_table(page)
    assert [(row["tool"], row["calls"]) for row in rows] == [("echo", "5"), ("_unknown", "1")]
    assert rows[0]["success"] == "60.0%"
