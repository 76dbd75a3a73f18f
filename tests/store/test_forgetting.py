"""`forget` finds every matching call or says that it cannot, and erased calls stay erased."""

import json
import shutil

import pytest
from click.testing import CliRunner

import tooltrace
from support.otlp import export, stored, tool_span
from support.processes import ROOT
from support.stores import fill_store, make_record, start_line, write_segment
from tooltrace._cli import forget as forget_command
from tooltrace._cli import import_files
from tooltrace._model import journal_format
from tooltrace._model.journal_format import encode_end
from tooltrace._rules.masking import Hasher
from tooltrace._sinks import journal
from tooltrace._store import DroppedCounts, open_store
from tooltrace._store.local import tombstones


def forget(*options):
    return CliRunner().invoke(forget_command.command, [*options, "--yes"], catch_exceptions=False)


def import_lines(tmp_path, *values):
    path = tmp_path / "input.jsonl"
    path.write_text("".join(f"{json.dumps(value)}\n" for value in values))
    return CliRunner().invoke(import_files.command, [str(path)], catch_exceptions=False).output


def exported(*records):
    return [json.loads(b"{" + encode_end(r)[len(journal_format.END_PREFIX) :]) for r in records]


def journal_text(store):
    return "".join(path.read_text() for path in journal_format.list_segments(store))


def running_ids(store):
    with open_store(store).session() as session:
        return [call.started.id for call in session.running()]


def test_an_import_brings_nothing_back_and_new_calls_of_the_conversation_are_stored(
    store, tmp_path
):
    erased, kept, new = (make_record(conversation_id=name) for name in ("zeb", "ann", "zeb"))
    import_lines(tmp_path, *exported(erased, kept))
    forget("--conversation", "zeb")
    late_child = make_record(parent_id=erased.id)
    said = import_lines(tmp_path, *exported(erased, kept, late_child, new))
    assert "Imported 1 new call, and skipped 1 already counted. Left out 2 calls" in said
    assert stored(store) == [kept, new]
    assert erased.id.encode() not in (store / tombstones.FILE).read_bytes()


def test_neither_a_lost_database_nor_a_restored_journal_undoes_it(store):
    calls = [make_record(conversation_id="zeb"), make_record()]
    fill_store(store, calls)
    forget("--conversation", "zeb")
    shutil.rmtree(store / "database")
    write_segment(store, *map(start_line, calls), *map(encode_end, calls))
    assert stored(store) == calls[1:]


def test_tombstones_that_were_saved_earlier_still_hold(store):
    journal_format.create_store(store)
    (store / tombstones.FILE).write_bytes(bytes(32) + bytes.fromhex("23a52eefe948d495"))
    fill_store(store, [make_record(id="erased"), kept := make_record()])
    assert stored(store) == [kept]


def test_spans_of_an_erased_call_stay_out_whichever_tracer_sends_them(store, tmp_path):
    zeb = {"gen_ai.conversation.id": "zeb"}
    first, copy = tool_span(extra=zeb), tool_span(start=0.001, seconds=0.4)
    import_lines(tmp_path, export(first), export(copy, scope="second"))
    assert "Erased 1 call " in forget("--conversation", "zeb").output
    nested = tool_span("fetch", start=0.2, seconds=0.1, parent=first)
    import_lines(tmp_path, export(first, nested))
    import_lines(tmp_path, export(copy, scope="second"))
    assert stored(store) == []
    import_lines(tmp_path, export(parallel := tool_span(extra=zeb)))
    assert [call.span_id for call in stored(store)] == [parallel["spanId"]]


def test_calls_nested_at_any_depth_go_too_also_under_a_killed_one(store):
    killed = make_record(tool="agent")
    child = make_record(parent_id=killed.id)
    other = make_record()
    kept = [other, make_record(parent_id=other.id)]
    write_segment(store, start_line(killed))
    fill_store(store, [make_record(parent_id=child.id), child, *kept])
    assert "Erased 3 calls" in forget("--tool", "agent").output
    assert stored(store) == kept


def test_a_running_call_is_found_by_a_tag_with_what_it_has_called_and_will_call(store):
    inner = tooltrace.traced(lambda note: note, name="inner")
    middle = tooltrace.traced(lambda note: inner(note), name="middle")

    @tooltrace.traced
    def outer():
        tooltrace.current_call().set("customer", "Zeb@Example.com")
        inner("Zebediah before")
        said = forget("--where", "customer=zeb@example.com").output
        middle("Zebediah after")
        return said

    assert "Erased 2 calls" in outer()
    inner("kept")
    assert [call.output_preview for call in stored(store)] == ["kept"]
    assert "Zebediah" not in journal_text(store)
    with open_store(store).session() as session:
        assert (session.running(), session.dropped()) == ([], DroppedCounts())


def test_a_killed_call_keeps_its_latest_tags(store, tmp_path):
    @tooltrace.traced
    def job():
        for customer in ("c-1", "c-42"):
            tooltrace.current_call().set("customer", customer)
        # A copy is not locked, so it is what a kill at this moment would leave.
        shutil.copytree(store, tmp_path / "killed")

    job()
    (call,) = stored(tmp_path / "killed")
    assert (call.error_type, call.attributes) == ("process_died", {"customer": "c-42"})


def test_a_call_that_is_tagged_in_a_later_segment_is_not_taken_for_dead(store, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1)
    other = tooltrace.traced(lambda: None, name="other")

    @tooltrace.traced
    def job():
        tooltrace.current_call().set("customer", "c-42")
        other()
        return len(running_ids(store))

    assert job() == 1
    assert {call.outcome for call in stored(store)} == {"ok"}


def test_many_changes_write_few_lines_and_do_not_hold_up_another_key(store, monkeypatch):
    monkeypatch.setattr("tooltrace._capture.call._PROGRESS_EVERY_NS", 10**18)

    @tooltrace.traced
    def job():
        tooltrace.current_call().set("customer", "c-1")
        for number in range(2000):
            tooltrace.current_call().set("row", number)
        tooltrace.current_call().set("customer", "c-42")
        return journal_text(store)

    written = job()
    assert (written.count("\n") < 25, "c-42" in written) == (True, True)


def test_an_address_is_found_in_any_case_and_other_text_is_not(store):
    find = tooltrace.traced(lambda: None, name="find")
    for name in ("aNn@eXample.COM", "Ann@Example.com", "A:ann@example.com", "a:ann@example.com"):
        with tooltrace.conversation(name):
            find()
    assert len(tooltrace.read().calls(search="ANN@example.com")) == 2
    assert "Erased 2 calls" in forget("--conversation", "ann@example.com").output
    assert "Erased 1 call " in forget("--conversation", "A:Ann@example.com").output


def as_released(key, address, **fields):
    """A call as earlier releases wrote it: the fingerprint is of the exact text, with no key id."""
    hasher = Hasher(key)
    content = {"arguments": '{"n":1}', "arguments_hash": hasher.digest(b'{"n":1}')}
    masked = f"[REDACTED]{hasher.fingerprint(address)}"
    return make_record(attributes={"customer": masked}, **content | fields)


def test_the_usual_spellings_that_a_release_stored_are_found(store):
    key = journal_format.create_store(store).hash_key
    written = ("Ann.McLee@Example.com", "ANN.MCLEE@EXAMPLE.COM", "ann.MCLEE@example.com")
    kept = as_released(key, "bob@example.com")
    fill_store(store, [kept, *(as_released(key, address) for address in written)])
    done = forget("--where", "customer=ann.mclee@example.com")
    assert (done.exit_code, stored(store)) == (0, [kept])


def test_a_released_store_s_own_fingerprints_can_be_checked(store):
    shutil.unpack_archive(ROOT / "tests/fixtures/store-v2.zip", store)
    done = forget("--conversation", "nobody@example.com")
    assert (done.exit_code, "No calls match" in done.output) == (0, True)


@pytest.mark.parametrize("is_released", [False, True])
def test_fingerprints_of_another_key_are_not_called_no_match(
    store, tmp_path, monkeypatch, is_released
):
    address = "ann@example.com"
    masked = {"customer": f"[REDACTED]{Hasher('other').suffix(address)}"}
    foreign = as_released("other", address) if is_released else make_record(attributes=masked)
    plain = make_record(attributes={"customer": "c-7"}, service="desk")
    import_lines(tmp_path, *exported(foreign, plain))
    assert foreign in stored(store)

    done = forget("--where", f"customer={address}")
    assert (done.exit_code, "No calls match" in done.output) == (1, False)
    assert "1 call cannot be checked" in done.output
    assert forget("--where", f"customer={address}", "--service", "desk").exit_code == 0
    assert forget("--where", "customer=c-7").exit_code == 0
    monkeypatch.setenv("TOOLTRACE_HASH_KEY", "other")
    assert forget("--where", "customer=bob@example.com").exit_code == 0
    assert (forget("--where", f"customer={address}").exit_code, stored(store)) == (0, [])


def test_a_value_that_was_masked_with_no_fingerprint_cannot_be_checked(store):
    with tooltrace.conversation("chat", token="abc123"):
        tooltrace.traced(lambda: None, name="find")()
    assert forget("--where", "token=abc123").exit_code == 1
