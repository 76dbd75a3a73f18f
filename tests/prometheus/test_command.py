"""`tooltrace grafana DIR`."""

import shutil
import sys

import pytest

from support.processes import ROOT, run, run_cli
from tooltrace._store.clickhouse.script import SCRIPT


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix not in {".py", ".pyc", ".sha256"}
    }


@pytest.fixture
def installed(tmp_path):
    """A built copy of the package, away from the checkout, with a way to run its command."""
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("tooltrace", "dashboard", "grafana"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    # The step that chooses a wheel's files.
    build = "from setuptools import setup; setup()"
    run(sys.executable, "-c", build, "build_py", "--build-lib", site, cwd=source)
    return site / "tooltrace/grafana", lambda *given: run_cli("grafana", *given, cwd=site).stdout


def test_an_installed_package_writes_every_file_and_upgrades_only_untouched_ones(
    installed, tmp_path
):
    package, grafana = installed
    out = tmp_path / "new folder" / "监控"
    grafana(out)
    script = {"fleet/clickhouse.sql": SCRIPT.encode()}
    assert contents(out) == contents(ROOT / "grafana") | script
    assert not list(out.rglob("*.py*"))

    (out / "prometheus.yml").write_text("mine")
    (out / "compose.yaml").unlink()
    for name in ("prometheus.yml", "rules/alerts.yml"):
        (package / name).write_text("newer")
    said = grafana(out)
    assert contents(out) == contents(package) | script | {"prometheus.yml": b"mine"}
    assert "kept       prometheus.yml" in said
    assert "updated    rules/alerts.yml" in said
    assert "wrote      compose.yaml" in said
    assert "kept       prometheus.yml" in grafana(out)


def test_a_file_that_was_there_before_is_kept_and_named(tmp_path):
    (tmp_path / "prometheus.yml").write_text("mine")
    assert "kept       prometheus.yml" in run_cli("grafana", tmp_path).stdout
    assert (tmp_path / "prometheus.yml").read_text() == "mine"


@pytest.mark.parametrize("given", ["rules", "rules/below", "."])
def test_a_file_in_a_folders_place_is_refused_in_one_line(tmp_path, given):
    (tmp_path / "rules").write_text("mine")
    (line,) = run_cli("grafana", given, cwd=tmp_path, expect=2).stderr.splitlines()
    assert "rules" in line
    assert (tmp_path / "rules").read_text() == "mine"


def test_containers_can_read_the_files_whatever_the_umask_and_the_terminal(tmp_path):
    out = tmp_path / "监控"
    said = run_cli("grafana", out, umask=0o077, env={"PYTHONIOENCODING": "cp1252"}).stdout
    assert ".env" in said
    for path in (out, *out.rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644)
