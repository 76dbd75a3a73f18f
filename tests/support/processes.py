"""Real processes, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def _skip_unless_in_ci(why):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def require_program(name):
    """Return the program's path. A missing one skips the test, or fails it in CI."""
    path = shutil.which(name)
    if path is None:
        _skip_unless_in_ci(f"{name} is not installed")
    return path


def outside_data(relative):
    """Return a file of the public data kept beside the checkout. Missing, it is as above."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        _skip_unless_in_ci(f"{relative} is outside data, and is not beside this checkout")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, timeout=60):
    """Return the first true result of `condition`. A refused connection counts as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
        except OSError:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)


def _environment(changes):
    """Return ours with these changes. A PYTHONPATH goes before ours, and does not replace it."""
    paths = [each["PYTHONPATH"] for each in (changes, os.environ) if each.get("PYTHONPATH")]
    return os.environ | changes | ({"PYTHONPATH": os.pathsep.join(paths)} if paths else {})


def run(*command, env=None, expect=0, **options):
    """Run a command to its end, and check its exit code and that no guard caught anything."""
    done = subprocess.run(
        [str(part) for part in command],
        env=_environment(env or {}),
        capture_output=True,
        encoding="utf-8",
        **options,
    )
    assert "the tool is unaffected" not in done.stderr, done.stderr
    assert expect is None or done.returncode == expect, done.stdout + done.stderr
    return done


def run_python(source, *arguments, **options):
    return run(sys.executable, "-c", textwrap.dedent(source), *arguments, **options)


def run_cli(*arguments, **options):
    return run(sys.executable, "-m", "tooltrace", *arguments, **options)


@contextmanager
def running(*command, env=None, **options):
    """Keep a process running for the length of the block."""
    with subprocess.Popen(
        [str(part) for part in command], env=_environment(env or {}), **options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
