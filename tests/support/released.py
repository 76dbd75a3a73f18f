"""The earlier releases, taken from git history, to run beside today's code."""

import io
import os
import subprocess
import tarfile

import pytest

from support.processes import ROOT

FIRST, SECOND = "86d617f", "fd8dccf"


def unpack(folder, commit=FIRST):
    """Put a release's files in `folder`. Python runs it when given that as its PYTHONPATH."""
    done = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if done.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git history lacks {commit}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder
