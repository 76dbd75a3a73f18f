import sys

import pytest


@pytest.fixture
def in_project(cli, tmp_path, monkeypatch):
    """Run the command in this process from `tmp_path`, importing the modules there anew."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def invoke(*arguments, expect=0):
        _forget_shop()
        code, out, err = cli(*arguments)
        assert code == expect, err
        return out, err

    yield invoke
    _forget_shop()


def _forget_shop():
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]
