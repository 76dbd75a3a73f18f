"""The lists hold for stored calls, and removing one undoes it, in DuckDB and in ClickHouse."""

from contextlib import suppress
from fnmatch import fnmatchcase
from random import Random

import duckdb
import pytest
from store.fleet_server import export, fleet_in

import tooltrace
from support.stores import fill_store, make_record
from tooltrace import read
from tooltrace._capture import runtime
from tooltrace._store import corrections, open_store
from tooltrace._store.dialect import DuckDBDialect

FILLER = "a row\n" * 500
ANSWERS = [
    "Shipment for order 1 is on its way",
    "Shipment for order 2 could NOT  be\nlocated",
    "Error: query returned no rows",
    "Error: query broke the disk",
    LookupError("no rows, it's {a:String} 100% $gone"),
    OSError("order not found"),
    {"note": 'table "users" is locked', "why": "服务繁忙"},
    '{"note": "ferm\\u00e9"}',
    "Tool call timed out.",
    {"isError": True, "content": [{"type": "text", "text": "Error: flagged"}]},
]
RIGHT = """
    [tools."*"]
    ok = ["shadowed", "Shipment"]
    denied = ["FERMÉ"]
    [tools."tr[a-c]c?"]
    ok = ["it's {a:String} 100% $gone"]
    expected = ["could not be located", "no rows"]
    invalid_args = ['table "users"']
    error = ["not found"]
"""
WRONG = (
    '[tools.track]\nerror = ["Shipment for order"]\nok = ["Error: query", "no rows", "order not"]'
)
NO_TEXT_RULES = "[tools.track]\ntext_rules = false"


def record(answers=ANSWERS):
    @tooltrace.traced
    def track(number):
        if isinstance(answers[number], Exception):
            raise answers[number]
        return answers[number]

    with tooltrace.testing.capture() as records:
        for number in range(len(answers)):
            with suppress(Exception):
                track(number)
    return records


def verdicts(calls):
    # A list may quote its phrase when a call is recorded, and the preview afterwards.
    messages = [
        bool(c.error_message) if c.outcome_rule == "config" else c.error_message for c in calls
    ]
    return [
        (c.outcome, c.expected, c.outcome_rule, c.error_type, message)
        for c, message in zip(calls, messages, strict=True)
    ]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with fleet_in(tmp_path_factory.mktemp("clickhouse")) as fleet:
        yield fleet


@pytest.mark.parametrize("kind", ["folder", "spans", "view"])
def test_stored_calls_are_as_if_recorded_under_the_file_in_force(
    config_file, store, request, monkeypatch, kind
):
    batches = {}
    for text in ("", RIGHT, WRONG, NO_TEXT_RULES):
        config_file(text)
        batches[text] = record()
    assert len({repr(verdicts(batch)) for batch in batches.values()}) == len(batches)
    everything = [call for batch in batches.values() for call in batch]
    location = store
    if kind == "folder":
        fill_store(store, everything)
    else:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        fleet = request.getfixturevalue("fleet")
        fleet.create(kind)
        export(everything, fleet.otlp_endpoint(kind))
        if kind == "view":
            fleet.add_view(kind)
        location = fleet.url(kind)
    for text, batch in batches.items():
        config_file(text)
        found, right = verdicts(read(location).calls()), verdicts(batch) * len(batches)
        if text == NO_TEXT_RULES:
            # Of a stored timeout, nothing shows whether its framework flagged it.
            found, right = ([v for n, v in enumerate(vs) if n % 10 != 8] for vs in (found, right))
        assert found == right
    config_file(WRONG)
    [row] = read(location).health()
    assert row.outcomes["error"] == 3 * len(batches)


def test_a_phrase_that_is_not_stored_holds_until_it_is_removed(config_file, store):
    config_file('capture_content = false\n[tools.track]\nerror = ["try later", "closed"]')
    fill_store(store, record([FILLER + "try later", "closed"]))
    for lists, outcomes in [
        ('error = ["Try  later", "closed"]', ["error", "error"]),
        ('error = ["closed"]', ["ok", "error"]),
        ('timeout = ["try later"]', ["timeout", "ok"]),
    ]:
        config_file(f"[tools.track]\n{lists}")
        assert [call.outcome for call in read().calls()] == outcomes


def test_only_a_reader_that_can_tell_undoes_a_correction(store, tmp_path, monkeypatch):
    def outcome_from(folder):
        monkeypatch.chdir(folder)
        return read().calls()[0].outcome

    project, elsewhere = tmp_path / "project", tmp_path / "elsewhere"
    project.mkdir(), elsewhere.mkdir()
    (file := project / "tooltrace.toml").write_text(WRONG)
    monkeypatch.setenv("TOOLTRACE_CONFIG", "")
    monkeypatch.chdir(project)
    if runtime.active is not None:
        runtime.rebuild()
    fill_store(store, record(ANSWERS[:1]))
    assert outcome_from(project) == outcome_from(elsewhere) == "error"
    file.write_text(WRONG + " this is no TOML")
    monkeypatch.chdir(project)
    with open_store(store).session() as session:
        assert session.query("SELECT outcome FROM calls") == [("error",)]
    file.unlink()
    assert (outcome_from(project), outcome_from(elsewhere)) == ("ok", "error")


def test_calls_that_a_release_corrected_are_judged_again(config_file, store):
    def corrected(outcome, text, chars=None):
        fields = {"output_preview": text, "output_chars": chars or (text and len(text))}
        message = None if outcome == "ok" else text
        return make_record(outcome=outcome, outcome_rule="config", error_message=message, **fields)

    calls = [corrected("error", text) for text in ANSWERS[:2]]
    calls += [
        corrected("ok", ANSWERS[3]),
        corrected("ok", "Error: cut", 900),
        corrected("ok", None),
    ]
    fill_store(store, calls)
    assert verdicts(read().calls()) == verdicts(calls)
    config_file('[tools.search]\nerror = ["not be located"]\nok = ["in the tail"]')
    assert [call.outcome for call in read().calls()] == ["ok", "error", "error", "ok", "ok"]
    config_file("")
    assert [call.outcome for call in read().calls()] == ["ok", "ok", "error", "error", "error"]


def test_deleting_the_file_undoes_what_a_release_corrected(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOOLTRACE_CONFIG", raising=False)
    file = tmp_path / "tooltrace.toml"
    file.write_text('[tools.search]\nerror = ["Shipment"]')
    texts = {"error_message": ANSWERS[0], "output_preview": ANSWERS[0]}
    fill_store(store, [make_record(outcome="error", outcome_rule="config", **texts)])
    assert [call.outcome for call in read().calls()] == ["error"]
    file.unlink()
    assert [call.outcome for call in read().calls()] == ["ok"]


def test_calls_that_come_later_or_replace_others_are_judged_too(config_file, store):
    config_file('[tools.search]\nerror = ["closed"]')
    first, second = make_record(output_preview="closed"), make_record(output_preview="closed")
    with fill_store(store, [first]).session() as session:
        session.add([second, make_record(id=first.id, output_preview="open")], replace=True)
        assert dict(session.query("SELECT id, outcome FROM calls")) == {
            first.id: "ok",
            second.id: "error",
        }


def test_the_programs_own_word_and_a_forged_note_change_nothing(config_file, store):
    config_file('[tools.search]\nok = ["no rows"]')
    failed = {"outcome": "error", "error_message": "no rows"}
    calls = [make_record(**failed, outcome_rule=rule) for rule in ("fail", "process_died")]
    calls += [make_record(outcome="unknown_tool", error_message="no rows")]
    calls += [make_record(uncorrected_verdict=note) for note in ("", "error", "x - - - - -")]
    fill_store(store, calls)
    assert read().calls() == calls


def test_a_glob_matches_the_same_names_in_sql():
    chance, database = Random(1), duckdb.connect()
    names = ["".join(chance.choices("ab-]![^.é\\", k=chance.randrange(4))) for _ in range(200)]
    database.execute("CREATE TABLE calls AS SELECT unnest(?) AS tool", [names])
    for _ in range(150):
        glob = "".join(chance.choices("ab*?[[]]!-^.é\\", k=chance.randrange(1, 6)))
        condition = corrections._is_tool(DuckDBDialect(), glob)
        found = {name for (name,) in database.execute(f"FROM calls WHERE {condition}").fetchall()}
        assert found == {name for name in names if name == glob or fnmatchcase(name, glob)}, glob
