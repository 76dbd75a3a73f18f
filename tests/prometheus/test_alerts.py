"""The alerts: promtool's cases, and delivery through real Prometheus and Alertmanager."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from prometheus.servers import HERE, Stack, agent_program

from support.processes import ROOT, free_port, require_program, run, wait_for

(GROUP,) = yaml.safe_load((ROOT / "grafana/rules/alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule for rule in GROUP["rules"]}
OF_THE_SERVER = {"ToolTraceServerDown", "ToolTraceCallsLost"}
CASES = sorted(HERE.glob("*_cases.yml"))
# These need more history, or worse trouble, than a short run has.
ONLY_IN_CASES = {
    "ToolTraceSilence",
    "ToolTraceExpectedErrorsJump",
    "ToolTraceSevereSlowdown",
    "ToolTraceMissingTool",
}
SHORTENED = {"5m": 4, "30m": 5, "1h": 6, "6h": 60, "1d": 120}


def test_each_alert_fires_and_stays_quiet_in_promtools_cases():
    run(require_program("promtool"), "test", "rules", *CASES)


@pytest.mark.parametrize("name", ALERTS)
def test_each_alert_has_a_severity_a_summary_a_runbook_entry_and_cases(name):
    rule = ALERTS[name]
    page, _, anchor = rule["annotations"]["runbook"].partition("#")
    assert rule["labels"]["severity"] in {"critical", "warning", "info"}
    assert name in OF_THE_SERVER or "$labels.service" in rule["annotations"]["summary"]
    assert anchor == name.lower()
    assert f"\n## {name}\n" in (ROOT / "grafana" / page).read_text()
    assert name in "".join(path.read_text() for path in CASES)


@pytest.fixture
def webhook():
    """A loopback address, and the list of the alerts that were posted to it."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.extend(json.loads(body)["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", received
        server.shutdown()


def test_real_trouble_fires_every_alert_and_reaches_a_webhook(tmp_path, webhook):
    url, received = webhook
    port = free_port()
    stack = Stack(tmp_path / "grafana", port, alerting=True)
    windows = r"(?:(?<=\[)|(?<=offset ))\d+[mhd]"
    stack.edit("rules/recording.yml", windows, lambda window: f"{SHORTENED[window[0]]}s")
    stack.edit("rules/alerts.yml", r"for: \w+", "for: 1s")
    stack.edit("alertmanager.yml", r"# (webhook_configs:\n *)# ( *- url:) .*", rf"\1\2 {url}")
    stack.edit("alertmanager.yml", r"(group_wait|group_interval): \w+", r"\1: 1s")
    # A file where the store's folder should be, so that every record is dropped.
    (tmp_path / "blocked").touch()

    def delivered():
        return {(a["labels"]["alertname"], a["labels"].get("tool")) for a in list(received)}

    with agent_program(port, tmp_path / "blocked") as play, stack.alertmanager():
        play("trouble")
        with stack.prometheus():
            baseline = 'service_tool:tooltrace_call_duration_seconds:p95_baseline{tool="fetch"}'
            wait_for(lambda: stack.query(baseline))
            play("slow_down")
            expected = {
                ("ToolTraceFastBurn", "search"),
                ("ToolTraceRetryStorm", "search"),
                ("ToolTraceLatencyJump", "fetch"),
                ("ToolTraceCallsCancelled", "hang"),
                ("ToolTraceInventedTools", "_unknown"),
                ("ToolTraceRecordsDropped", None),
            }
            wait_for(lambda: delivered() >= expected)
            fired = stack.query('last_over_time(ALERTS{alertstate="firing"}[5m])', "alertname")

    assert {
        name for (name,) in fired
    } - ONLY_IN_CASES == ALERTS.keys() - OF_THE_SERVER - ONLY_IN_CASES
    assert "查询" not in {tool for _, tool in delivered()}
    summaries = {alert["annotations"]["summary"] for alert in received}
    assert "search (shop) failed 100% of its calls in the last hour." in summaries
    assert not [summary for summary in summaries if re.search(r"[{<]|NaN", summary)]
