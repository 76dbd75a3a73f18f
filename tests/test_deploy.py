"""The files in deploy/ are valid, and agree with the command that they run."""

import json
import re
import sys
from pathlib import Path

import yaml

from support.processes import ROOT, run
from tooltrace._cli import serve

DEPLOY = ROOT / "deploy"
MANIFESTS = sorted((DEPLOY / "kubernetes").glob("*.yaml"))


def test_the_manifests_fit_the_schemas_of_kubernetes():
    done = run(Path(sys.executable).with_name("kubernetes-validate"), "--strict", *MANIFESTS)
    assert done.stdout.count(" passed ") == 4


def test_the_image_and_the_manifest_run_a_command_that_serve_takes():
    [in_image] = re.findall(r"(?m)^CMD (.*)", (DEPLOY / "Dockerfile").read_text())
    _, deployment, _ = yaml.safe_load_all((DEPLOY / "kubernetes/server.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert container["args"] == json.loads(in_image)
    options = serve.command.make_context("serve", container["args"][1:]).params
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert (ports["http"], ports["board"]) == (options["port"], options["board_port"])
