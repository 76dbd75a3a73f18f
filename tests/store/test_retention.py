"""Retention belongs to the store, and no single wrong clock or setting erases a call."""

import shlex
import shutil
from datetime import UTC, timedelta

import duckdb
import pytest

from support.otlp import stored
from support.processes import ROOT
from support.stores import fill_store, make_record, write_segment
from tooltrace._errors import InputError
from tooltrace._model import journal_format
from tooltrace._store.local import clock_history, schema

BEGAN = schema.now()


def call_of(day):
    return make_record(started_at=(BEGAN + timedelta(days=day)).replace(tzinfo=UTC))


@pytest.fixture
def count_on(store, monkeypatch):
    """Count the calls when the clock shows that day, as a new process or as the same one."""

    def count_on(day, retention="", is_new_process=True):
        if is_new_process:
            clock_history._first_reads.clear()
        monkeypatch.setattr(schema, "now", lambda: BEGAN + timedelta(days=day))
        monkeypatch.setenv("TOOLTRACE_RETENTION", retention)
        return len(stored(store))

    return count_on


def test_a_reader_with_no_retention_follows_the_last_one_set(store, count_on, warnings_logged):
    fill_store(store, [call_of(0)])
    assert [count_on(0, "365d"), *map(count_on, (31, 364, 366, 368))] == [1, 1, 1, 1, 0]
    assert warnings_logged == []


@pytest.mark.parametrize("ahead", [15, 40, 4000])
def test_a_clock_that_is_ahead_erases_nothing_and_calls_still_expire(store, count_on, ahead):
    fill_store(store, [call_of(0)])
    days = (0, 20, 20 + ahead, 20.5 + ahead, 21, 21 + ahead, 22, 29.9)
    assert [count_on(day) for day in days] == [1] * len(days)
    assert [count_on(31), count_on(32.5)] == [1, 0]


@pytest.mark.parametrize(
    ("has_earlier_look", "started"),
    [(False, 0), (False, -900), (True, 0), (True, -900), (True, -40)],
    ids=["first", "first import", "later", "later import", "writer behind too"],
)
def test_a_load_by_a_clock_that_is_behind_keeps_its_period(
    store, count_on, has_earlier_look, started
):
    write_segment(store)
    if has_earlier_look:
        count_on(-0.5)
    fill_store(store, [call_of(started)])
    assert [count_on(day) for day in (-40, -39.9, 0, 1.5, 3, 29.9, 31, 32.5)] == [1] * 7 + [0]


def test_a_load_by_a_clock_that_is_ahead_still_expires(store, count_on):
    fill_store(store, [call_of(0)])
    assert [count_on(day) for day in (4000, 0, 29, 31, 60, 62, 64)] == [1] * 6 + [0]


def test_a_process_that_keeps_running_never_relies_on_a_step_that_it_saw(store, count_on):
    fill_store(store, [call_of(0)])
    count_on(0)
    days = (40, 40.5, 41, 42, 45, 69, 69.9, 71.5)
    assert [count_on(day, is_new_process=day == 40) for day in days] == [1] * 7 + [0]


def test_after_a_long_pause_calls_expire_once_another_day_bears_it_out(store, count_on):
    fill_store(store, [call_of(0)])
    assert [count_on(day) for day in (0, 40, 40.9, 41.1)] == [1, 1, 1, 0]


def test_a_damaged_history_of_the_clock_erases_nothing(store, count_on):
    fill_store(store, [call_of(0)])
    count_on(0)
    (store / clock_history.FILE).write_bytes(b"\0\xff")
    assert [count_on(40), count_on(1), count_on(31), count_on(33)] == [1, 1, 1, 0]


def test_it_is_remembered_before_the_first_call_and_without_the_database(store, count_on):
    journal_format.create_store(store)
    count_on(0, "365d")
    for _ in range(2):
        shutil.rmtree(store / "database", ignore_errors=True)
        fill_store(store, [make_record()])
        assert [count_on(0), count_on(100)] == [1, 1]


def test_shortening_is_refused_until_the_command_that_it_names_has_run(store, count_on, cli):
    for day, calls in ((-50, 3), (-2, 1)):
        fill_store(store, [call_of(day) for _ in range(calls)])
        count_on(day, "365d")
    assert count_on(0, "52 days") == 4
    with pytest.raises(InputError, match=r"would erase 3 calls.*forget --until 7d") as refusal:
        count_on(0, "7d")
    assert (store / "retention").read_text() == "52 days\n"
    command = shlex.split(str(refusal.value).partition("tooltrace forget")[2])
    # TOOLTRACE_RETENTION is still the period that was refused.
    assert cli("forget", *command, "--yes")[1].startswith("Erased 3 calls")
    assert [count_on(0, "7d"), count_on(4), count_on(6), count_on(8)] == [1, 1, 1, 0]


@pytest.mark.parametrize("saved", ["6m", "30s"])
def test_minutes_that_a_release_saved_keep_everything(store, count_on, warnings_logged, saved):
    fill_store(store, [call_of(0)])
    (store / "retention").write_text(f"{saved}\n")
    assert [count_on(day) for day in (0, 100, 102, 104)] == [1] * 4
    assert f"{saved}, which is ambiguous" in warnings_logged[0]
    assert [count_on(104, "26w"), count_on(190), count_on(192)] == [1, 1, 0]


def test_a_damaged_record_of_it_erases_nothing(store, count_on):
    fill_store(store, [make_record()])
    count_on(0, "365d")
    (store / "retention").write_bytes(b"\0\xff")
    with pytest.raises(InputError, match="set TOOLTRACE_RETENTION once"):
        count_on(100)
    assert [count_on(100, "365d"), count_on(200)] == [1, 1]


@pytest.mark.skipif(duckdb.__version__.startswith("1."), reason="DuckDB 2 wrote the fixture")
def test_a_store_that_the_last_release_kept_for_longer_is_not_cut(store, count_on, warnings_logged):
    shutil.unpack_archive(ROOT / "tests/fixtures/store-v1.zip", store)
    with duckdb.connect(str(store / "database/calls.v1.duckdb")) as database:
        database.execute(
            "UPDATE calls SET loaded_at = $1 - to_days(90 * (rowid = 0)::INT), "
            "started_at = $1 - to_days(90 * (rowid = 0)::INT)",
            [BEGAN],
        )
    everything = (ROOT / "tests/fixtures/store-v1.calls.jsonl").read_bytes().count(b"\n")
    assert count_on(0) == everything
    assert "set TOOLTRACE_RETENTION once" in warnings_logged[0]
    with pytest.raises(InputError, match="would erase 1 call,"):
        count_on(0, "60d")
    assert count_on(0, "100d") == everything
