"""A file that is nearly all filler is refused early, and an ordinary one never is."""

import gzip
import json

import pytest

from support.otlp import export, tool_span
from tooltrace._errors import InputError
from tooltrace._intake import filler
from tooltrace._intake.json_files import read_json_values


@pytest.fixture(autouse=True)
def small_allowances(monkeypatch):
    monkeypatch.setattr(filler, "MAX_BLANK_CHARS", 1000)
    monkeypatch.setattr(filler, "FREE_UNPACKED_CHARS", 1000)
    monkeypatch.setattr(filler, "FREE_UNPACKED_VALUES", 10)


def read(tmp_path, content):
    (path := tmp_path / "calls.jsonl.gz").write_bytes(content)
    return list(read_json_values(str(path)))


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("\n", "blank space"),
        ("\ufeff\r\n", "blank space"),
        ("{}" + " " * 500 + "\n", "blank space"),
        ("{}\n", "more JSON values"),
        ("[[{},{},{}]]\n", "more JSON values"),
        (json.dumps({"a": "x" * 2000}) + "\n", "200 times its size"),
    ],
    ids=lambda text: text[:16],
)
def test_filler_is_refused_before_the_end_of_the_file(tmp_path, line, says):
    # Whoever reads to the end finds it cut off, and gives another message.
    with pytest.raises(InputError, match=says):
        read(tmp_path, gzip.compress(line.encode() * (2**20 // len(line)))[:-8])


def test_blank_lines_are_limited_in_a_plain_file_too(tmp_path):
    with pytest.raises(InputError, match="blank space"):
        read(tmp_path, b"\n" * 2000)


def test_many_like_spans_with_blank_lines_between_are_read(tmp_path):
    text = "".join(json.dumps(export(tool_span())) + "\r\n\r\n" for _ in range(3000))
    assert len(read(tmp_path, gzip.compress(text.encode()))) == 3000
