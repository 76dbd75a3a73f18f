"""A `tooltrace.toml` of the test's own."""

import os
from pathlib import Path
from textwrap import dedent

import pytest

from tooltrace._capture import runtime


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    """A function that puts a file with this text in force, here and in processes started later."""

    def write(text: str) -> Path:
        path = tmp_path / "tooltrace.toml"
        path.write_text(dedent(text), encoding="utf-8")
        monkeypatch.setenv("TOOLTRACE_CONFIG", os.fspath(path))
        if runtime.active is not None:
            runtime.rebuild()
        return path

    return write
