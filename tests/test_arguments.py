"""A byte that is not UTF-8 is refused in text, and kept in the name of a file."""

import json
import sys

import click
import pytest

import tooltrace
from support.otlp import export, tool_span
from tooltrace import _cli

BAD = "caf\udce9"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["tooltrace", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        _cli.main()
    return ended.value.code or 0


@pytest.mark.parametrize("name", _cli._MODULES)
def test_every_text_option_refuses_it(monkeypatch, capsys, name):
    for option in _cli._group.get_command(None, name).params:
        if isinstance(option, click.Option) and option.type.name == "text":
            assert run(monkeypatch, name, option.opts[-1], BAD) == 2
            assert "not UTF-8" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
@pytest.mark.parametrize(
    "content",
    [
        export(tool_span()),
        [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "search"}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]},
        ],
    ],
)
def test_a_file_with_such_a_name_is_imported(monkeypatch, tmp_path, content):
    (path := tmp_path / f"{BAD}.json").write_text(json.dumps(content))
    assert run(monkeypatch, "import", path) == 0
    assert [call.tool for call in tooltrace.read().calls(since="all")] == ["search"]
