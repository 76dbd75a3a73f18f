"""Runs tooltrace as it is now, or as it was at an earlier commit, with none of your settings."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
_SETTINGS = ("OTEL_", "TOOLTRACE_", "LANGSMITH_", "LANGCHAIN_", "LANGFUSE_")


def environment(scratch, commit=None):
    """Without the caller's settings, nothing can export to a real service."""
    env = {key: value for key, value in os.environ.items() if not key.startswith(_SETTINGS)}
    env |= {"TOOLTRACE_CONFIG": "off", "PYTHONSAFEPATH": "1"}
    if commit:
        env["PYTHONPATH"] = str(Path(scratch, commit))
    # An earlier contender may be importing from the folder, so it is written only once.
    if commit and not Path(scratch, commit).exists():
        archive = subprocess.check_output(["git", "archive", commit, "tooltrace"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(env["PYTHONPATH"], filter="data")
    return env
