"""The frozen stores open whole: their calls, and what `serve` and `watch` keep beside them."""

import shutil
from datetime import timedelta

import msgspec
import pytest
from prometheus_client import generate_latest

from support.otlp import samples, total
from support.processes import ROOT
from support.stores import fill_store, make_record, with_expected
from tooltrace import CallRecord, read
from tooltrace._analysis.scope import Scope
from tooltrace._intake.destination import local_store
from tooltrace._services.serve.service import StoreService
from tooltrace._services.watch.destinations import Printer
from tooltrace._services.watch.watcher import Watcher
from tooltrace._store import DroppedCounts, open_store
from tooltrace._store.local import schema

FIXTURES = ROOT / "tests/fixtures"
ONLY_3 = pytest.mark.parametrize("calls", [3], indirect=True)


@pytest.fixture(autouse=True, params=[2, 3])
def calls(request, store):
    """Unpack the store of one version, and return the calls that it must show."""
    shutil.unpack_archive(FIXTURES / f"store-v{request.param}.zip", store)
    listed = (FIXTURES / f"store-v{request.param}.calls.jsonl").read_bytes()
    calls = msgspec.json.Decoder(CallRecord).decode_lines(listed)
    return list(map(with_expected, calls)) if request.param < 3 else calls


def test_every_call_is_there_after_years(calls, store, monkeypatch):
    later = schema.now() + timedelta(days=1000)
    monkeypatch.setattr(schema, "now", lambda: later)
    assert read().calls(since="all") == calls
    with open_store(store).session() as session:
        assert (session.running(), session.dropped()) == ([], DroppedCounts())


def test_masked_ids_and_attributes_are_found_by_their_original_values():
    assert len(read().calls(since="all", conversation="ann@example.com")) == 2
    assert len(read().calls(since="all", where={"customer": "bo@example.com"})) == 2


def test_serve_goes_on_from_its_totals(calls, store):
    saved = msgspec.json.decode((store / "totals.json").read_bytes())
    # A recount would not know of this one.
    saved["services"]["shop"]["pay"]["outcomes"]["error"] += 1
    (store / "totals.json").write_bytes(msgspec.json.encode(saved))
    page = generate_latest(StoreService(local_store(store)).metrics(for_prometheus=False))
    assert total(samples(page.decode())) == len(calls) + 1


def test_watch_remembers_what_it_has_told(calls, store):
    def look():
        told = []
        watcher = Watcher(open_store(store), [Printer(told.extend)], filters=Scope(), log=print)
        watcher.run_once(calls[-1].started_at + timedelta(minutes=1))
        return told[:1]

    assert look() == []
    shutil.rmtree(store / "watch")
    assert look() == ["HIGH: failing in pay (shop)"]


@ONLY_3
def test_what_models_were_offered_is_there():
    offered = {row.tool: row.offered for row in read().tools(since="all") if row.offered}
    assert offered == {"find": 4, "pay": 3, "track": 1}


@ONLY_3
def test_a_stored_correction_can_be_undone(config_file):
    config_file("[tools.find]\nerror = []")
    assert [call.outcome for call in read().calls(since="all", conversation="lost")] == ["ok"]


@ONLY_3
def test_a_withheld_call_shows_once_its_tool_is_answered(store):
    fill_store(store, [make_record(service="shop", tool="refund", duration_inferred=True)])
    outcomes = {call.outcome for call in read().calls(since="all", tool="refund")}
    assert outcomes == {"cancelled", "ok"}
