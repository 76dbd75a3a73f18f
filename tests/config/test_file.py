"""What `tooltrace.toml` is taken to say, and how its mistakes are named."""

import os
import tomllib
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooltrace._config import NO_FILE, load_file, mute_lines
from tooltrace._config.file import NO_RULES, Mute, ToolRules
from tooltrace._config.file_lines import literal_glob, table_lines
from tooltrace._config.file_parsing import MUTE_KEYS, TOOL_KEYS, parse
from tooltrace._errors import InputError

SAMPLE = """
service = "shop"

[tools."read_*"]
text_rules = false
risk = "read"
redact = ["path"]
capture_content = false

[tools.read_sql]
invalid_args = ["no such column", "syntax error"]
risk = "write"
objective = 0.9
p95_objective = "250ms"
redact = ["query"]
capture_content = true

[[mute]]
tool = "exec*"
kind = "failing"
until = 2027-01-31
reason = "Red test runs are expected"
"""


def parsed(text):
    return parse(Path("tooltrace.toml"), text.encode())


def test_the_last_match_wins_for_each_key_and_the_strictest_for_privacy():
    assert parsed(SAMPLE).rules_for("read_sql") == ToolRules(
        text_rules=False,
        invalid_args=("no such column", "syntax error"),
        risk="write",
        objective=0.9,
        p95_objective=0.25,
        redact=("path", "query"),
        capture_content=False,
    )
    assert parsed(SAMPLE).rules_for("read_file").risk == "read"
    assert parsed(SAMPLE).rules_for("reader") is NO_RULES


def test_a_reason_may_have_several_lines_and_any_emoji():
    text = '[[mute]]\nkind = "loop"\nreason = """\nIt polls\n  👩\u200d💻\n"""'
    assert parsed(text).mutes[0].reason == "It polls 👩\u200d💻"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_file_that_windows_saved_says_the_same(encoding, mark):
    content = (mark + SAMPLE.replace("\n", "\r\n")).encode(encoding)
    assert parse(Path("tooltrace.toml"), content) == parsed(SAMPLE)


def test_dates_and_durations_are_read_as_on_the_command_line():
    text = SAMPLE.replace("2027-01-31", '"31 Jan 2027"').replace("250ms", "0.25 seconds")
    assert parsed(text) == parsed(SAMPLE)
    [mistake] = parsed(SAMPLE.replace("2027-01-31", '"01/02/2027"')).mistakes
    assert "could be 2027-01-02 or 2027-02-01" in mistake
    # Such a mute would never end.
    assert parsed(SAMPLE.replace("2027-01-31", '"today"')).mistakes


def test_every_key_has_a_parser():
    assert set(TOOL_KEYS) == set(ToolRules._fields)
    assert set(MUTE_KEYS) == set(Mute._fields)


def test_a_mute_holds_for_what_it_names_until_its_last_day():
    finding = {"tool": "execute", "service": "s", "kind": "failing", "key": "k"}
    finding["on"] = date(2027, 1, 31)
    assert parsed(SAMPLE).mute_reason(**finding) == "Red test runs are expected"
    for other in ({"tool": "search"}, {"kind": "loop"}, {"on": date(2027, 2, 1)}):
        assert parsed(SAMPLE).mute_reason(**finding | other) is None
    narrow = parsed(mute_lines(service="s", key="k", reason="Known"))
    assert narrow.mute_reason(**finding) == "Known"
    for other in ({"service": "t"}, {"key": "l"}):
        assert narrow.mute_reason(**finding | other) is None


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("0.9", '"0.9"'),
        SAMPLE.replace("2027-01-31", '"2027-01-31"'),
        SAMPLE.replace("2027-01-31", "2027-01-31T18:00:00Z"),
        SAMPLE.replace('["path"]', '"path"').replace("= false", '= "no"'),
        SAMPLE.replace("250ms", "0.25 S").replace('"read"', '"Read"').replace("shop", "shop "),
    ],
)
def test_other_ways_to_save_or_type_it_mean_the_same(saved):
    assert parsed(saved) == parsed(SAMPLE)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('servce = "a"', "servce is not a key. Did you mean service?"),
        ("[tool.a]\nrecord = false", "tool is not a key. Did you mean tools?"),
        ('[tools.a]\nerrors = ["x"]', "errors in [tools.a] is not a key. Did you mean error?"),
        ("[tools.a]\nzzz = 1", "There are record, text_rules"),
        ('[tools.a]\nservice = "s"', "service in [tools.a] belongs above the first table"),
        ("record = false", "record belongs under [tools.NAME]"),
        ("[tools]\nrecord = false", "tools.record must be under a tool"),
        ('[[tools]]\nname = "a"', "written [tools.NAME]"),
        ("[tools.github.search]\nrecord = false", 'needs quotes: [tools."github.search"]'),
        ('store = "clickhouse://u:hunter2@h"', "store cannot be set in this file"),
        ("release = 1.10", "release must be non-empty, printable text, in quotes"),
        ("redact = {password = 'hunter2'}", "redact must be a list of names"),
        ('[tools."a*"]\nobjective = 90', 'objective in [tools."a*"] must be a number from 0 to 1'),
        ("[tools.a]\ncost = nan", "cost in [tools.a] must be a number"),
        ("[tools.a]\ncost = true", "cost in [tools.a] must be a number"),
        ("[tools.a]\np95_objective = 200", "p95_objective in [tools.a] must be a duration"),
        ('[tools.a]\nrisk = "reed"', "Did you mean read?"),
        ('[tools.a]\nok = [" "]', "ok in [tools.a] must be a list of texts, none of them empty"),
        ("[tools.a]\nerror = [502]", "error in [tools.a] must be a list of texts"),
        ('[mute]\ntool = "a"', "[[mute]]"),
        ('[[mute]]\ntool = "a"', "[[mute]] number 1 needs a reason"),
        ('[[mute]]\nreason = "a"', "needs at least one of tool, service, kind, key"),
        ('[[mute]]\nkind = "failng"\nreason = "a"', "Did you mean failing?"),
        ('[[mute]]\ntool = "a"\nuntil = "01/02/2027"\nreason = "a"', "until in [[mute]] number 1"),
        ("[tools.a]\n[tools.a]", "Put a tool's keys in one table"),
        ("\nservice = hunter2", "service is not valid TOML: Invalid value (at line 2"),
        ("[tools.a]\np95_objective = 2s", "p95_objective is not valid TOML"),
        ("[tools.a]\nerror = [closed]\n", "Put text in quotes"),
        ("[tools.a]\nrecord = False", "in lower case"),
        ("[tools.a]\nerror = [“closed”]", "Use straight quotes"),
        ('[tools.a]\nerror = ["C:\\Windows"]', "in single quotes"),
        ('[tools.a]\nok = ["a"]\nok = ["b"]', "Give each key once"),
        ("[tools.read_*]", 'in quotes: [tools."read_*"]'),
        ('service =\u00a0"a"', "special space"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_in_one_line_without_its_value(config_file, text, said):
    path = config_file(text)
    with pytest.raises(InputError) as refusal:
        load_file()
    message = str(refusal.value)
    assert said in message
    assert message.startswith(str(path))
    assert message.isprintable()
    assert "hunter2" not in message
    assert not parsed(text).mutes


def test_what_cannot_be_read_is_a_mistake(config_file, tmp_path, monkeypatch):
    path = config_file("")
    for content, said in [("# café".encode("cp1252"), "UTF-8"), (b"#" * 300_000, "over 256 KB")]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=said):
            load_file()
    os.mkfifo(tmp_path / "pipe")
    for name, said in [("pipe", "is not a file"), ("missing.toml", "No such file")]:
        monkeypatch.setenv("TOOLTRACE_CONFIG", str(tmp_path / name))
        with pytest.raises(InputError, match=said):
            load_file()


def test_the_nearest_file_is_found_and_followed(tmp_path, monkeypatch):
    deep = tmp_path / "a/b/c"
    deep.mkdir(parents=True)
    (tmp_path / "a/tooltrace.toml").write_text('service = "far"')
    monkeypatch.chdir(deep)
    assert load_file() is NO_FILE, "the tests must not pick up a file that lies around"
    monkeypatch.delenv("TOOLTRACE_CONFIG")
    assert load_file().settings == {"service": "far"}
    for service in ("near", "next"):
        (tmp_path / "a/b/tooltrace.toml").write_text(f'service = "{service}"')
        assert load_file().settings == {"service": service}


_TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from("\"\\'\n\x1b\x7f*?[]."), min_size=1)


@given(tool=_TEXT, text=_TEXT.filter(str.strip))
def test_written_lines_read_back_as_that_text_for_that_tool_alone(tool, text):
    lines = table_lines(literal_glob(tool), error=[text], text_rules=False)
    assert [line.isprintable() for line in lines.split("\n")] == [True] * 3
    file = parsed(lines)
    assert file.rules_for(tool) == ToolRules(error=(text,), text_rules=False)
    assert file.rules_for(tool + "x") is NO_RULES


def test_a_mute_and_half_a_surrogate_pair_are_written_as_valid_toml():
    lines = mute_lines(tool="a*", kind="loop", until=date(2027, 1, 31), reason='"\ud800"')
    assert tomllib.loads(lines)["mute"] == [
        {"tool": "a[*]", "kind": "loop", "until": date(2027, 1, 31), "reason": '"\ufffd"'}
    ]
