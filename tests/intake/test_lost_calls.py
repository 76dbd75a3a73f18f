"""No call is lost to a damaged line, to the order of lines or files, or to another run's ids."""

import json
import os
import random
from collections import Counter
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from support.otlp import stored
from support.transcripts import DONE, answer, ask, chat, claude, codex, flagged, write
from tooltrace._cli.import_files import command
from tooltrace._errors import InputError
from tooltrace._intake.destination import local_store
from tooltrace._intake.file_reader import FileReader
from tooltrace._intake.importing import import_files
from tooltrace._intake.json_files import read_json_values, zstd
from tooltrace._intake.sanitizer import Sanitizer


def said_by_import(*paths):
    return CliRunner().invoke(command, list(map(str, paths)), catch_exceptions=False).output


def test_a_torn_line_loses_its_own_call_and_no_other(store, tmp_path):
    lines = claude(*((n, "Read", {"content": '北京 {"a": {"b": 1}}'}) for n in range(3)))[2:]
    lines = [json.dumps(line, ensure_ascii=False).encode() + b"\n" for line in lines]
    chance, path, sanitizer = random.Random(0), tmp_path / "a.jsonl", Sanitizer(store)
    for _ in range(200):
        torn = chance.randrange(len(lines))
        line, cut = lines[torn], chance.randrange(1, len(lines[torn]) - 1)
        left = chance.choice([line[:cut], line[:cut] + b"\n", line[cut:], line[:cut] + b"\0" * 9])
        path.write_bytes(b"".join([*lines[:torn], left, *lines[torn + 1 :]]))
        reader = FileReader(str(path), read_json_values(str(path)), sanitizer)
        ids = {call.record.tool_call_id for call in reader.calls()}
        assert ids == {f"toolu_{n}" for n in range(3) if n != torn // 2}, left
        assert reader.damage().lines == 1
        assert f"line {torn + 1}:" in reader.damage().first


def test_glued_lines_are_whole_and_a_damaged_last_line_is_told(store, tmp_path):
    lines = [json.dumps(line) for line in claude(("a", "Read", DONE), ("b", "Read", DONE))]
    (path := tmp_path / "a.jsonl").write_text(f"{lines[0]}\n{''.join(lines[1:])}\n")
    assert said_by_import(path).startswith("Imported 2 new calls.")
    path.write_text(path.read_text() + "{broken\n")
    assert f"1 damaged line, and read the rest: {path}, line 3" in said_by_import(path)


def test_a_rollout_that_codex_has_compressed_is_the_same_rollout(store, tmp_path):
    path = write(tmp_path / "sessions/a.jsonl", codex(ask("a"), answer("a", "done")))
    said_by_import(path.parent)
    path.with_suffix(".jsonl.zst").write_bytes(packed := zstd.compress(path.read_bytes()))
    path.unlink()
    assert "Imported 0 new calls, and skipped 1" in said_by_import(path.parent)
    path.with_suffix(".jsonl.zst").write_bytes(packed[:9] + b"x" * 99)
    with pytest.raises(InputError, match="cannot read"):
        said_by_import(path.with_suffix(".jsonl.zst"))


def test_a_result_may_come_before_its_call(load):
    lines = claude(("a", "Edit", flagged("No room")), ("b", "Edit", DONE))
    lines[2:4] = lines[3], lines[2]
    first, second = load(*lines)
    assert (first.outcome, first.duration_seconds, second.retry_of) == ("error", 3, first.id)
    assert len(load(*codex(answer("call_0", "done"), ask("call_0")))) == 3


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_result_may_be_in_a_file_that_comes_later_or_earlier(order, store, tmp_path):
    *asking, result = claude(("kept", "Read", DONE), ("a", "Bash", flagged("Exit code 1")))
    halves = [asking, [*claude(("other", "Read", DONE), session="s2"), result]]
    for half in order:
        write(tmp_path / f"in/{half}.jsonl", halves[half])
        imported = import_files(local_store(store), [str(tmp_path / "in")])
        is_first = half == order[0]
        assert imported.unanswered + len(imported.lone_results) == is_first
    assert Counter(call.outcome for call in stored(store)) == {"ok": 2, "error": 1}


def test_a_request_may_answer_the_previous_response(load):
    id = f"call_{'a' * 24}"
    first = {"request": {"input": chat()}, "response": {"output": [ask(id, "find")]}}
    [call] = load(first, {"request": {"input": [answer(id, "Error: down")]}})
    assert (call.tool, call.outcome) == ("find", "error")


@pytest.mark.parametrize("key", ["id", "tool_call_id"])
def test_where_one_side_has_no_ids_results_come_in_the_order_of_their_calls(key, load):
    calls = [{"id": name, "function": {"name": name}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": name, "content": name} for name in "ab"]
    for each in (*calls, *results):
        each.pop(key, None)
    found = load([{"role": "assistant", "tool_calls": calls}, *results])
    assert [(call.tool, call.output_preview) for call in found] == [("a", "a"), ("b", "b")]


def test_results_without_calls_are_never_taken_for_an_empty_file(store, tmp_path):
    messages = chat("a", "b")
    some = write(tmp_path / "some.json", [messages[2:]])
    assert f"Left out 1 tool result in {some}" in said_by_import(some)
    none = write(tmp_path / "none.json", [[messages[0], messages[2]]])
    for _ in range(2):
        with pytest.raises(InputError, match="no call could be read together with its result"):
            said_by_import(none)


@pytest.mark.parametrize("seed", range(2))
def test_runs_that_share_a_prompt_and_ids_each_count_once(seed, store, tmp_path):
    """A run is saved whole or as a log of its requests, in files that come one at a time."""
    chance, lists, expected = random.Random(seed), [], Counter()
    for _ in range(10):
        results = chance.choices(["shipped", "Error: down"], k=chance.randint(1, 3))
        expected.update(results)
        run = [*chat(*results, id="call_0"), {"role": "assistant", "content": "Done"}]
        lists += [run[:end] for end in range(1, len(run), 2)] * chance.randint(0, 1) + [run]
    chance.shuffle(lists)
    for number in range(2):
        write(tmp_path / f"in/{number}.jsonl", [{"messages": each} for each in lists[number::2]])
        import_files(local_store(store), [str(tmp_path / "in")])
    calls = stored(store)
    assert Counter(call.output_preview for call in calls) == expected
    assert {call.retry_of for call in calls} - {None} <= {call.id for call in calls}


def test_runs_that_share_a_random_id_stay_apart_by_their_results(load):
    runs = [chat(result) for result in ("shipped", "Error: down", "shipped")]
    assert [call.outcome for call in load(*runs)] == ["ok", "error"]


def test_a_loop_may_shorten_the_old_results_in_its_requests(load):
    requests = [chat(*results, id="call_0") for results in ("a", "ab", "-bc", "--cd")]
    calls = load(*({"model": "m", "messages": messages} for messages in requests))
    assert [call.output_preview for call in calls] == list("abcd")


def test_a_log_that_grows_keeps_the_times_of_its_calls(store, tmp_path):
    path = write(tmp_path / "log.jsonl", [chat("a", id="call_0")])
    os.utime(path, (1e9, 1e9))
    said_by_import(path)
    said_by_import(write(path, [chat("a", id="call_0"), chat("a", "b", id="call_0")]))
    first, second = stored(store)
    assert first.started_at < datetime(2002, 1, 1, tzinfo=UTC) < second.started_at
    assert first.conversation_id == second.conversation_id
