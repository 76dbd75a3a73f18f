"""The built wheel is whole, and works outside the checkout with no extras."""

import json
import shutil
import sys
import zipfile

import pytest

from support.processes import ROOT, run

UV = (sys.executable, "-m", "uv", "--quiet")
FOLDERS = {
    "tooltrace": "tooltrace",
    "dashboard": "tooltrace/dashboard",
    "grafana": "tooltrace/grafana",
}
SCRIPT = """
import tooltrace

@tooltrace.traced
def get_order(number):
    return "shipped" if number else "Error: no such order"

for number in range(4):
    get_order(number)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, so that building leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    run(*UV, "build", "--wheel", "--no-build-isolation", "--python", sys.executable, cwd=source)
    return next(source.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "venv"
    run(*UV, "venv", "--python", sys.executable, folder)
    run(*UV, "pip", "install", "--python", folder, wheel)
    return folder / ("Scripts" if sys.platform == "win32" else "bin")


def test_the_wheel_holds_every_file(source, wheel):
    expected = {
        f"{installed}/{path.relative_to(source / name).as_posix()}"
        for name, installed in FOLDERS.items()
        for path in (source / name).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info" not in name} == expected


def test_a_traced_script_and_its_report(programs, tmp_path):
    run(programs / "python", "-c", SCRIPT, cwd=tmp_path)
    report = json.loads(run(programs / "tooltrace", "report", "--json", cwd=tmp_path).stdout)
    assert [(t["tool"], t["success_rate"]) for t in report["tools"]] == [("get_order", 0.75)]
    assert "75.0%" in run(programs / "tooltrace", "report", cwd=tmp_path).stdout
    assert "replay" in run(programs / "tooltrace", "--help", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["demo"], "all"),
        (["board"], "dashboard"),
        (["serve"], "serve"),
        (["check", "json:loads"], "registry"),
        (["report", "--store", "clickhouse://127.0.0.1:1/otel"], "clickhouse"),
    ],
)
def test_a_missing_extra_is_one_line(programs, tmp_path, arguments, extra):
    (line,) = run(programs / "tooltrace", *arguments, expect=2, cwd=tmp_path).stderr.splitlines()
    assert f"agent-tooltrace[{extra}]" in line
