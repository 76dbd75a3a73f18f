"""The scoring command holds the rules to their bars, and the docs list every rule."""

import json
import re
import sys

import pytest

from support.processes import ROOT, outside_data, run
from tooltrace._rules.outcomes import exceptions, text_rules


def score(*recordings, files=ROOT / "tooltrace", expect=0):
    script = ROOT / "benchmarks" / "score_rules.py"
    return run(sys.executable, script, *recordings, "--files", files, expect=expect).stdout


def test_the_public_recordings_meet_the_bars():
    names = ("taubench", "agentdojo", "livemcpbench")
    report = score(*(outside_data(f"recordings/{name}.jsonl") for name in names))
    assert "taubench.jsonl: 1164 calls, 73 against the success rate" in report


@pytest.mark.parametrize(
    ("output", "failed", "bar"),
    [("all good", True, "95% found"), ("Failed to mention", False, "0.5% false alarms")],
)
def test_a_missed_bar_fails_the_command(tmp_path, output, failed, bar):
    recording = tmp_path / "calls.jsonl"
    recording.write_text(json.dumps({"output": output, "failed": failed}))
    report = score(recording, expect=1)
    assert f"MISSED: {bar}" in report
    assert output in report


def test_a_false_alarm_on_a_file_fails_the_command(tmp_path):
    (tmp_path / "a.log").write_text("Error: the only line")
    assert "MISSED: 0.2%" in score(files=tmp_path, expect=1)


def test_the_docs_list_every_rule():
    rules = {*text_rules.OPENINGS, *text_rules.SHORT_REPLIES}
    rules |= {rule for _, rule in exceptions._CLASSES.values()}
    for path in (ROOT / "tooltrace" / "_rules" / "outcomes").glob("*.py"):
        rules.update(
            re.findall(r'(?:explain\(\s*|_failure\(|rule=)"(\w+)"', path.read_text("utf-8"))
        )
    page = (ROOT / "docs" / "rules.md").read_text("utf-8")
    assert {rule for rule in rules if f"`{rule}`" not in page} == set()
