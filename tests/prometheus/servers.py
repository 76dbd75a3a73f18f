"""Prometheus and Alertmanager, run from the files that `tooltrace grafana` writes."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import yaml
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from support.processes import ROOT, free_port, require_program, running, wait_for
from tooltrace._cli import grafana

HERE = Path(__file__).parent


def get(url, data=None, **headers):
    with urlopen(Request(url, data, headers), timeout=30) as answer:
        return answer.read().decode()


def scraped_total(port, name, **labels):
    families = text_string_to_metric_families(get(f"http://127.0.0.1:{port}/metrics"))
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextmanager
def agent_program(port, store):
    """Run traffic.py. The function given back makes it play one of its scenes."""
    env = {
        "TOOLTRACE_METRICS_PORT": str(port),
        "TOOLTRACE_STORE": str(store),
        "PYTHONPATH": str(ROOT / "tests"),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running(sys.executable, HERE / "traffic.py", env=env, **pipes) as process:

        def play(scene):
            print(scene, file=process.stdin, flush=True)
            assert process.stdout.readline() == "done\n"

        yield play


class Stack:
    """The shipped files, moved to free ports, scraping and evaluating several times a second."""

    def __init__(self, folder, target_port, *, alerting=False):
        assert CliRunner().invoke(grafana.command, [str(folder)]).exit_code == 0
        self.folder = folder
        self.moment = None
        self.port, self.alertmanager_port = free_port(), free_port()
        ports = {"9090": self.port, "9093": self.alertmanager_port, "9464": target_port}
        for name in ("compose.yaml", "prometheus.yml"):
            self.edit(name, r"(?<=127\.0\.0\.1:)(9090|9093|9464)", lambda m: str(ports[m[0]]))
        self.edit("prometheus.yml", "scrape_interval: 15s", "scrape_interval: 500ms")
        if not alerting:
            self.edit("prometheus.yml", r"(?s)\nalerting:.*", "")
        for name in ("rules/recording.yml", "rules/alerts.yml"):
            self.edit(name, "interval: 1m", "interval: 500ms")

    def edit(self, name, pattern, replacement):
        path = self.folder / name
        text, count = re.subn(pattern, replacement, path.read_text())
        assert count, f"{name} has no {pattern}"
        path.write_text(text)

    def rules(self, name):
        (group,) = yaml.safe_load((self.folder / "rules" / name).read_text())["groups"]
        return group["rules"]

    def prometheus(self):
        quick = ("--rules.alert.resend-delay=1s", "--scrape.discovery-reload-interval=100ms")
        return self._service("prometheus", "prometheus", self.port, *quick)

    def alertmanager(self):
        return self._service("alertmanager", "prometheus-alertmanager", self.alertmanager_port)

    def api(self, path, **form):
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}"
        return json.loads(get(url, urlencode(form).encode() if form else None))["data"]

    def stop_the_clock(self):
        """Ask about one good scrape from now on, since on a busy machine a later one may fail."""
        scraped = f"timestamp(up) > {time.time()} and up == 1"
        self.moment = wait_for(lambda: self.query(scraped))[()]

    def query(self, expression, *labels, later=0):
        """Return each series' value, keyed by its `labels`."""
        moment = (self.moment or time.time()) + later
        result = self.api("query", query=expression, time=moment)["result"]
        return {
            tuple(series["metric"].get(label) for label in labels): float(series["value"][1])
            for series in result
        }

    @contextmanager
    def _service(self, name, program, port, *more):
        """Run the program with the compose file's own flags, its mounts swapped for our folder."""
        service = yaml.safe_load((self.folder / "compose.yaml").read_text())["services"][name]
        flags = [re.sub(f"=/(etc/{name}/)?", "=./", flag) for flag in service["command"]]
        with running(require_program(program), *flags, *more, "--log.level=warn", cwd=self.folder):
            wait_for(lambda: get(f"http://127.0.0.1:{port}/-/ready"))
            yield
