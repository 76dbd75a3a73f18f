"""The store's folder, its versions, retention, and adding calls to it."""

import os
import shutil
import stat
import sys
from datetime import UTC, datetime, timedelta

import duckdb
import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from support.processes import ROOT, run_python
from support.stores import fill_store, make_record, with_expected
from tooltrace._errors import InputError
from tooltrace._model.record import CallEvent, CallRecord, Outcome
from tooltrace._store import DroppedCounts, open_store
from tooltrace._store.local import batch, schema


def stored(folder):
    with open_store(folder).session() as session:
        return list(session.records(order="id"))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def clock(monkeypatch):
    """The store's clock, stopped at `clock.now`."""
    clock = type("Clock", (), {"now": schema.now()})
    monkeypatch.setattr(schema, "now", lambda: clock.now)
    return clock


def test_reading_where_there_is_no_store_gives_no_calls_and_creates_nothing(tmp_path):
    for folder in (tmp_path, tmp_path / "missing" / "store"):
        with open_store(folder).session() as session:
            assert session.query("SELECT count(*) FROM calls") == [(0,)]
            assert (session.running(), session.dropped(), session.cursor()) == (
                [],
                DroppedCounts(),
                0,
            )
            assert session.add([]) == 0
    assert list(tmp_path.iterdir()) == []


def test_a_store_that_is_off_or_a_file_is_refused(store):
    with pytest.raises(InputError, match="the store is off"):
        open_store(None)
    store.touch()
    with pytest.raises(InputError, match="is a file"):
        stored(store)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX names and permissions")
def test_any_folder_name_works_and_only_its_owner_can_read_the_database(tmp_path):
    folder = tmp_path / "it's [my] 数据 *$ids" / "id=1"
    folder.mkdir(mode=0o755, parents=True)
    record = make_record()
    fill_store(folder, [record])
    assert stored(folder) == [record]
    assert stat.S_IMODE((folder / "database").stat().st_mode) == 0o700


def test_duckdb_never_fetches_an_extension(store):
    with fill_store(store, [make_record()]).session() as session:
        setting = "SELECT current_setting('autoinstall_known_extensions')"
        assert session.query(setting) == [(False,)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("store.json", '{"format": 2}'),
        ("database/version.v99.duckdb", "?"),
        ("journal/1-a.v10.jsonl", "?"),
    ],
)
def test_a_newer_store_is_refused_untouched(store, name, text):
    fill_store(store, [make_record()])
    (store / name).parent.mkdir(exist_ok=True)
    (store / name).write_text(text)
    before = contents(store)
    with pytest.raises(InputError, match="upgrade agent-tooltrace"):
        stored(store)
    assert contents(store) == before


@pytest.mark.parametrize("kept_bytes", [0, 5000, 20_000])
def test_a_damaged_database_is_one_line_and_the_journal_is_kept(store, kept_bytes):
    fill_store(store, [make_record()])
    stored(store)
    os.truncate(store / "database/calls.v1.duckdb", kept_bytes)
    unloaded = make_record()
    fill_store(store, [unloaded])
    with pytest.raises(InputError, match=r"^cannot use the store [^\n]*$"):
        stored(store)
    shutil.rmtree(store / "database")
    assert stored(store) == [unloaded]


@pytest.mark.skipif(duckdb.__version__.startswith("1."), reason="DuckDB 2 wrote it")
def test_a_version_1_store_opens(store, clock):
    fixture = ROOT / "tests/fixtures"
    shutil.unpack_archive(fixture / "store-v1.zip", store)
    expected = msgspec.json.Decoder(CallRecord).decode_lines(
        (fixture / "store-v1.calls.jsonl").read_bytes()
    )
    clock.now = expected[0].started_at.replace(tzinfo=None) + timedelta(days=1)
    with open_store(store).session() as session:
        assert list(session.records()) == list(map(with_expected, expected))
        assert session.dropped() == DroppedCounts(lost_calls=2, bad_lines=1)


_TEXT = st.text(max_size=20)
_TIMES = st.datetimes(
    datetime.fromisoformat("1970-01-01"),
    datetime.fromisoformat("2999-01-01"),
    timezones=st.just(UTC),
).map(lambda moment: moment.replace(fold=0))
_VALUES = _TEXT | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans()
_RECORDS = st.builds(
    CallRecord,
    id=_TEXT,
    service=_TEXT,
    tool=_TEXT,
    started_at=_TIMES,
    outcome=st.sampled_from(Outcome),
    duration_seconds=st.none() | st.floats(0, 1e9),
    invalid_fields=st.lists(_TEXT, max_size=3).map(tuple),
    cache_hit=st.none() | st.booleans(),
    arguments=st.none() | _TEXT | st.sampled_from(['{"a": 1.50}', "null", "2026-01-01", "[1]"]),
    arguments_complete=st.booleans(),
    output_chars=st.none() | st.integers(0, 2**52),
    attributes=st.dictionaries(_TEXT, st.none() | _VALUES, max_size=4),
    events=st.lists(st.builds(CallEvent, at=_TIMES, message=_TEXT), max_size=2).map(tuple),
)


@settings(max_examples=8, phases=[Phase.generate])
@given(records=st.lists(_RECORDS, min_size=8, max_size=20, unique_by=lambda record: record.id))
def test_any_record_comes_back_exactly_as_written(tmp_path_factory, records):
    folder = tmp_path_factory.mktemp("store")
    fill_store(folder, records)
    # As text, where 1, 1.0 and true differ.
    expected = sorted(map(with_expected, records), key=lambda record: record.id)
    assert list(map(repr, stored(folder))) == list(map(repr, expected))


def test_adding_counts_each_id_once(store, monkeypatch):
    monkeypatch.setattr(batch, "MAX_CALLS", 2)
    records = [make_record() for _ in range(5)]
    again = make_record(id=records[0].id, started_at=datetime(2020, 1, 1, tzinfo=UTC))
    with open_store(store).session() as session:
        assert session.add(iter(records[:3] + records[:3])) == 3
        assert session.add([again]) == 0
    with fill_store(store, records[2:4]).session() as session:
        assert session.add(records) == 1
    assert stored(store) == records


def test_adding_is_all_or_nothing(store, monkeypatch):
    monkeypatch.setattr(batch, "MAX_CALLS", 2)
    good = [make_record() for _ in range(5)]
    with open_store(store).session() as session:
        for bad in ({"duration_seconds": -1.0}, {"tool": "\ud800"}, {"attempts": "two"}):
            with pytest.raises(InputError, match="the call 'bad' cannot be stored"):
                session.add([*good, make_record(id="bad", **bad)])
        assert session.add(good) == 5


def test_added_calls_outlive_a_process_that_dies_straight_after(store):
    program = """
        import os, sys, pathlib
        from support.stores import make_record, open_store
        with open_store(pathlib.Path(sys.argv[1])).session() as session:
            session.add([make_record(id="kept")])
            os._exit(0)
    """
    run_python(program, store, env={"PYTHONPATH": str(ROOT / "tests")})
    assert [record.id for record in stored(store)] == ["kept"]


def test_a_cursor_yields_each_call_once_through_expiry_and_a_clock_that_goes_back(store, clock):
    cursor = 0
    for days in (0, 40, -100, 0):
        clock.now += timedelta(days=days)
        loaded, added = make_record(), make_record()
        with fill_store(store, [loaded]).session() as session:
            session.add([added])
            new = session.records("load_sequence > $cursor", {"cursor": cursor}, order="id")
            assert list(new) == [loaded, added]
            cursor = session.cursor()


@pytest.mark.parametrize(
    "text", ["soon", "30", "-1d", "0d", "6M", "6m", "90s", "1.5 m", "\uff16\uff4d"]
)
def test_a_bad_retention_is_refused_before_anything_is_touched(store, monkeypatch, text):
    fill_store(store, [make_record()])
    before = contents(store)
    monkeypatch.setenv("TOOLTRACE_RETENTION", text)
    with pytest.raises(InputError, match=f"TOOLTRACE_RETENTION must be .*'{text}'"):
        stored(store)
    assert contents(store) == before


def test_disk_use_levels_off(store, clock, monkeypatch):
    monkeypatch.setenv("TOOLTRACE_RETENTION", "2.5h")
    sizes = []
    for _ in range(12):
        clock.now += timedelta(hours=1)
        calls = [
            make_record(started_at=clock.now.replace(tzinfo=UTC), output_hash=os.urandom(250).hex())
            for _ in range(2000)
        ]
        with fill_store(store, calls).session() as session:
            assert session.query("SELECT count(*) FROM calls") == [(min(len(sizes) + 1, 4) * 2000,)]
        sizes.append(sum(path.stat().st_size for path in store.rglob("*")))
    assert max(sizes[7:]) <= 1.1 * max(sizes[:7]), sizes
