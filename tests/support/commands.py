"""The `tooltrace` command, run in the test's own process."""

import sys

import pytest

from tooltrace import _cli


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process, 80 columns wide, for its exit code, output and errors."""
    monkeypatch.setenv("COLUMNS", "80")

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["tooltrace", *arguments])
        with pytest.raises(SystemExit) as ended:
            _cli.main()
        return ended.value.code or 0, *capsys.readouterr()

    return invoke
