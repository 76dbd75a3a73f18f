"""Retention belongs to the store."""

import shutil
from datetime import timedelta

import duckdb
import pytest

from support.otlp import stored
from support.processes import ROOT, run_cli
from support.stores import fill_store, make_record
from tooltrace._errors import InputError
from tooltrace._model import journal_format
from tooltrace._store.local import schema


@pytest.fixture
def count_on(store, monkeypatch):
    """Count the calls on a later day, as a reader with this retention or with none."""
    began = schema.now()

    def count_on(day, retention=""):
        monkeypatch.setattr(schema, "now", lambda: began + timedelta(days=day))
        monkeypatch.setenv("TOOLTRACE_RETENTION", retention)
        return len(stored(store))

    return count_on


def test_a_reader_with_no_retention_follows_the_last_one_set(store, count_on, warnings_logged):
    fill_store(store, [make_record()])
    assert [count_on(0, "365d"), count_on(31), count_on(364), count_on(366)] == [1, 1, 1, 0]
    assert warnings_logged == []


def test_it_is_remembered_before_the_first_call_and_without_the_database(store, count_on):
    journal_format.create_store(store)
    count_on(0, "365d")
    for _ in range(2):
        shutil.rmtree(store / "database", ignore_errors=True)
        fill_store(store, [make_record()])
        assert [count_on(0), count_on(100)] == [1, 1]


def test_shortening_it_says_how_many_calls_go(store, count_on):
    for day, calls in ((-50, 3), (-2, 1)):
        fill_store(store, [make_record() for _ in range(calls)])
        count_on(day, "365d")
    shortened = run_cli("calls", "--json", env={"TOOLTRACE_RETENTION": "7d"})
    assert "for 7d instead of 365d, which erases 3 calls" in shortened.stderr
    assert [count_on(0), count_on(6)] == [1, 0]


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
            "UPDATE calls SET loaded_at = ? - to_days(90 * (rowid = 0)::INT)", [schema.now()]
        )
    everything = (ROOT / "tests/fixtures/store-v1.calls.jsonl").read_bytes().count(b"\n")
    assert count_on(0) == everything
    assert "set TOOLTRACE_RETENTION once" in warnings_logged[0]
    assert count_on(0, "60d") == everything - 1
