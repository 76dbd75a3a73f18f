"""A store that cannot be read says why in one line, and can be put right."""

import os
import re
import sys
from pathlib import Path

import pytest
from prometheus_client import generate_latest

import tooltrace
from support.otlp import samples, stored, total
from support.processes import run_cli, run_python, wait_for
from support.stores import fill_store, make_record
from tooltrace._errors import InputError
from tooltrace._intake.destination import local_store
from tooltrace._services.serve.service import StoreService

DATABASE = "database/calls.v1.duckdb"
work = tooltrace.traced(lambda key: key, name="work")


def overwrite(path, at, data=b"\xa5" * 64):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def test_overwritten_bytes_anywhere_are_harmless_or_named_as_damage(store):
    calls = [make_record() for _ in range(100)]
    fill_store(store, calls)
    expected, intact, refusals = stored(store), (store / DATABASE).read_bytes(), set()
    for at in (0, 100, 4096, 8192, *range(12_400, len(intact), 2**18)):
        (store / DATABASE).write_bytes(intact)
        overwrite(store / DATABASE, at)
        try:
            found = stored(store)
        except InputError as error:
            refusals.add(str(error))
        else:
            assert found == expected
    [refusal] = refusals
    assert f"damaged. Move {store / DATABASE} aside" in refusal


def test_serve_recovers_once_the_file_is_moved_aside_and_counts_no_call_twice(store, tmp_path, cli):
    def counted():
        return total(samples(generate_latest(service.metrics(for_prometheus=False)).decode()))

    for key in range(100):
        work(key)
    service = StoreService(local_store(store))
    overwrite(store / DATABASE, 100)
    code, _, err = cli("report")
    [line] = err.splitlines()
    assert code == 2
    work(100)
    assert counted() == 100
    Path(re.search("Move (.*) aside", line)[1]).rename(tmp_path / "damaged")
    assert (counted(), len(stored(store))) == (101, 101)
    work(101)
    assert counted() == 102
    (store / "totals.json").unlink()
    service = StoreService(local_store(store))
    assert counted() == 102


def test_no_fault_ends_serve_s_refreshing(store, monkeypatch, warnings_logged):
    tries = []

    def fail():
        tries.append(1)
        raise RuntimeError

    service = StoreService(local_store(store))
    monkeypatch.setattr(service, "refresh", fail)
    monkeypatch.setattr("tooltrace._services.serve.service._REFRESH_SECONDS", 0.01)
    with service.run_in_background():
        wait_for(lambda: len(tries) >= 3)
    assert "RuntimeError" in warnings_logged.pop()


def test_a_newer_duckdb_s_database_is_named_and_left_untouched(store, cli):
    fill_store(store, [make_record()])
    stored(store)
    overwrite(store / DATABASE, 12, (5000).to_bytes(8, "little"))
    # The header's checksum, as DuckDB makes it, so that the file is sound but for its version.
    header, checksum = (store / DATABASE).read_bytes()[8:4096], 5381
    for at in range(0, len(header), 8):
        checksum ^= int.from_bytes(header[at : at + 8], "little") * 0xBF58476D1CE4E5B9 % 2**64
    overwrite(store / DATABASE, 0, checksum.to_bytes(8, "little"))
    work(1)
    before = {path: path.read_bytes() for path in store.rglob("*.*")}
    code, _, err = cli("report")
    [line] = err.splitlines()
    assert code == 2
    assert "a newer DuckDB" in line
    assert {path: path.read_bytes() for path in store.rglob("*.*")} == before


@pytest.mark.parametrize("text", [b"", b"\0" * 90, b'{"format": 1, "hash_k', b"\xff", b"[]"])
def test_a_damaged_manifest_stops_no_writer_and_no_reader(store, text, warnings_logged):
    fill_store(store, [make_record()])
    (store / "store.json").write_bytes(text)
    assert len(stored(store)) == 1
    with tooltrace.conversation("bob@example.com"):
        work(1)
    assert len(tooltrace.read().calls(conversation="bob@example.com")) == 1
    assert (store / "store.json.damaged").read_bytes() == text
    assert ["damaged" in message for message in warnings_logged] == [True]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes")
@pytest.mark.parametrize(
    ("name", "cause"), [(b"caf\xe9", "caf\\xe9, whose path is not UTF-8"), (b"why?", 'has a "?"')]
)
def test_a_path_that_duckdb_cannot_open_is_one_line_and_its_calls_are_kept(tmp_path, name, cause):
    env = {"TOOLTRACE_STORE": os.fsdecode(bytes(tmp_path) + b"/" + name)}
    run_python("import tooltrace; tooltrace.traced(lambda: 1, name='job')()", env=env)
    for command in (["report"], ["serve", "--port", "0"], ["import", "-"]):
        [line] = run_cli(*command, env=env, expect=2, input="").stderr.splitlines()
        assert cause in line
    assert len(stored(Path(env["TOOLTRACE_STORE"]).rename(tmp_path / "renamed"))) == 1
