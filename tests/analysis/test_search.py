"""A search finds whatever a person may have in hand, in either store."""

from store.fleet_server import export, fleet_in

import tooltrace
from support.stores import fill_store, make_record
from support.traffic import at
from tooltrace._model.record import CallEvent

AWKWARD = 'C:\\tmp/"北京",'
FAILED = CallEvent("failed_attempt", at(1), f"reset at {AWKWARD} by peer", "BrokenPipe")
RECORDS = [
    make_record(tool="plain"),
    make_record(tool="a", run_id="RUN-77", tool_call_id="toolu_88"),
    make_record(tool="b", attributes={"customer": f"c-42 {AWKWARD}", "seats": 31337.5}),
    make_record(tool="c", events=(FAILED,), attempts=2),
]
FINDS = {
    "run-77": "a",
    "toolu_88": "a",
    "C-42": "b",
    "31337.5": "b",
    "by PEER": "c",
    "brokenpipe": "c",
    AWKWARD: "bc",
    # How a call is stored is not part of its text.
    "customer": "",
    "failed_attempt": "",
    "message": "",
    "{}": "",
}


def test_ids_attributes_and_failed_attempts_are_searched(store, tmp_path):
    fill_store(store, RECORDS)
    with fleet_in(tmp_path / "fleet") as fleet:
        fleet.create("search")
        fleet.add_view("search")
        export(RECORDS, fleet.otlp_endpoint("search"))
        for reader in map(tooltrace.read, (store, fleet.url("search"))):
            found = {text: "".join(c.tool for c in reader.calls(search=text)) for text in FINDS}
            assert found == FINDS
