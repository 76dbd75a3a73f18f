"""An error is expected when the tool worked and its answer is "no"."""

import re
import shutil
import subprocess
from contextlib import suppress
from random import Random

import duckdb
import msgspec
import pytest

import tooltrace
from support.cue_words import an_example
from support.errors import EXPECTED, FAULTS, unstated_errors
from support.processes import ROOT
from support.stores import fill_store, make_record
from tooltrace import Outcome, read, traced
from tooltrace._rules.outcomes import Verdict, expected, judge_result
from tooltrace._rules.outcomes.expected import is_expected


@pytest.mark.parametrize(("errors", "right"), [(EXPECTED, True), (FAULTS, False)])
def test_the_type_and_message_decide(errors, right):
    assert [e for e in errors if is_expected(Verdict(Outcome.ERROR, None, *e)) is not right] == []


def test_the_cues_hide_no_match():
    random = Random(1)
    for (sign, _), cues in zip(expected.CASES, expected._CUES, strict=True):
        parsed = re._parser.parse(sign)
        matches = list(
            filter(re.compile(sign).search, (an_example(parsed, random) for _ in range(2000)))
        )
        assert len(matches) > 500
        assert [text for text in matches if not any(cue in text for cue in cues)] == []


def test_it_is_decided_with_the_verdict_and_needs_no_content():
    @traced(capture_content=False)
    def echo(result):
        return result

    with tooltrace.testing.capture() as records:
        for result in ("Order 17 not found", "Error: the disk is full", "fine", "Timed out."):
            echo(result)
    assert [record.expected for record in records] == [True, False, None, None]


def test_an_unknown_id_that_a_tool_returns_is_an_expected_error():
    assert is_expected(judge_result("Unknown order id 7"))
    assert judge_result("Unknown order id handling").outcome == "ok"
    assert judge_result("Unknown caller id 555 left a message").outcome == "ok"


def test_a_missing_program_is_not_expected_and_a_missing_file_is(tmp_path):
    @traced
    def use(action):
        action(tmp_path / "absent.sh")

    with tooltrace.testing.capture() as records:
        for action in (subprocess.run, open):
            with suppress(FileNotFoundError):
                use(action)
    assert [record.expected for record in records] == [False, True]


def test_lines_that_a_released_writer_wrote_get_it(store):
    records, right = unstated_errors()
    stated = make_record(outcome="error", error_message="not found", expected=False)
    fill_store(store, [*records, stated])
    assert {call.id: call.expected for call in read().calls()} == right | {stated.id: False}


def test_calls_in_a_released_database_get_it(store):
    shutil.unpack_archive(ROOT / "tests/fixtures/store-v2.zip", store)
    with duckdb.connect(store / "database/calls.v1.duckdb") as database:
        [(changed,)] = database.execute(
            "UPDATE calls SET error_message = 'Order not found' WHERE outcome = 'error'"
        ).fetchall()
    assert sum(row.expected_errors for row in read().health(since="all")) == changed > 0


def test_imported_calls_get_it_before_their_content_is_left_out(tmp_path, cli, monkeypatch):
    records, right = unstated_errors()
    (tmp_path / "calls.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    monkeypatch.setenv("TOOLTRACE_CAPTURE_CONTENT", "0")
    assert cli("import", str(tmp_path / "calls.jsonl"))[0] == 0
    assert {call.error_message for call in read().calls()} == {None}
    assert {call.id: call.expected for call in read().calls()} == right


def test_a_row_counts_them_apart_from_faults(store):
    messages = ["not found", "not found", "the disk is full"]
    failed = [make_record(outcome="error", error_message=message) for message in messages]
    fill_store(store, [*failed, make_record(outcome="timeout"), make_record()])
    [row] = read().health()
    assert (row.expected_errors, row.tool_faults, row.success_rate) == (2, 2, 0.2)
