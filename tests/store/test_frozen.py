"""The store of version 2 opens whole: its calls, and what `serve` and `watch` keep beside them."""

import shutil
from datetime import timedelta

import msgspec
import pytest
from prometheus_client import generate_latest

from support.otlp import samples, total
from support.processes import ROOT
from support.stores import with_expected
from tooltrace import CallRecord, read
from tooltrace._analysis.scope import Scope
from tooltrace._intake.destination import local_store
from tooltrace._services.serve.service import Service
from tooltrace._services.watch.destinations import Printer
from tooltrace._services.watch.watcher import Watcher
from tooltrace._store import Dropped, open_store
from tooltrace._store.local import schema

FIXTURES = ROOT / "tests/fixtures"
CALLS = msgspec.json.Decoder(CallRecord).decode_lines(
    (FIXTURES / "store-v2.calls.jsonl").read_bytes()
)


@pytest.fixture(autouse=True)
def unpacked(store):
    shutil.unpack_archive(FIXTURES / "store-v2.zip", store)


def test_every_call_is_there_after_years(store, monkeypatch):
    later = schema.now() + timedelta(days=1000)
    monkeypatch.setattr(schema, "now", lambda: later)
    assert read().calls(since="all") == list(map(with_expected, CALLS))
    with open_store(store).session() as session:
        assert (session.running(), session.dropped()) == ([], Dropped())


def test_masked_ids_and_attributes_are_found_by_their_original_values():
    assert len(read().calls(since="all", conversation="ann@example.com")) == 2
    assert len(read().calls(since="all", where={"customer": "bo@example.com"})) == 2


def test_serve_goes_on_from_its_totals(store):
    saved = msgspec.json.decode((store / "totals.json").read_bytes())
    # A recount would not know of this one.
    saved["services"]["shop"]["pay"]["outcomes"]["error"] += 1
    (store / "totals.json").write_bytes(msgspec.json.encode(saved))
    page = generate_latest(Service(local_store(store)).metrics(for_prometheus=False))
    assert total(samples(page.decode())) == len(CALLS) + 1


def test_watch_remembers_what_it_has_told(store):
    def look():
        told = []
        watcher = Watcher(open_store(store), [Printer(told.extend)], filters=Scope(), log=print)
        watcher.run_once(CALLS[-1].started_at + timedelta(minutes=1))
        return told[:1]

    assert look() == []
    shutil.rmtree(store / "watch")
    assert look() == ["HIGH: failing in pay (shop)"]
