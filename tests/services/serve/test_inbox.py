"""A 200 means on disk, whatever happens next."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.otlp import export, in_protobuf, serving, stored, tool_span
from support.processes import wait_for
from tooltrace._intake.destination import local_store
from tooltrace._intake.formats.otlp.decoding import spans_in_protobuf
from tooltrace._services.serve.otlp_exports import UnavailableError
from tooltrace._services.serve.service import StoreService
from tooltrace._store.local import inbox, linking


def receive(service, *spans):
    service.receive(lambda: in_protobuf(*spans), spans_in_protobuf)


def tools_in(store):
    return sorted(call.tool for call in stored(store))


def is_running(pid):
    try:
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_exports_sent_at_once_outlive_the_server_and_its_workers_do_not(store, capfd, ending):
    bodies = [export(*(tool_span(start=50 * n + k) for k in range(50))) for n in range(40)]
    bad = export(tool_span(startTimeUnixNano="5"))
    with serving(store) as server, ThreadPoolExecutor(8) as senders:
        sent = [*bodies[:20], bad, bad, *bodies[20:], *bodies[:5]]
        replies = list(senders.map(lambda body: server.post("/v1/traces", json=body), sent))
        children = subprocess.run(["pgrep", "-P", str(server.pid)], capture_output=True, text=True)
        getattr(server.process, ending)()
        server.process.wait()
    assert [reply.status_code for reply in replies] == [200] * 20 + [400] * 2 + [200] * 25
    assert "nanoseconds" in replies[20].json()["message"]
    assert len(stored(store)) == 2000
    wait_for(lambda: not any(map(is_running, children.stdout.split())))
    assert ending == "kill" or capfd.readouterr().err == ""


def test_a_reader_that_dies_while_loading_loses_and_repeats_nothing(store, monkeypatch):
    service = StoreService(local_store(store))
    receive(service, tool_span("a"), tool_span("b", start=1))
    store_calls = linking.store_calls

    def store_and_die(*arguments):
        store_calls(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(linking, "GROUP_SIZE", 1)
        patch.setattr(linking, "store_calls", store_and_die)
        with pytest.raises(KeyboardInterrupt):
            stored(store)
    receive(service, tool_span("c", start=2))
    assert tools_in(store) == ["a", "b", "c"]


def test_a_torn_write_costs_no_other_export(store, cli):
    service = StoreService(local_store(store))
    receive(service, tool_span("a"))
    with (store / "inbox/new.v1.jsonl").open("ab") as file:
        file.write(b'{"record":{"id":"torn')
    receive(service, tool_span("b", start=1))
    assert tools_in(store) == ["a", "b"]
    assert json.loads(cli("report", "--json")[1])["skipped_lines"] == 1


def test_a_full_inbox_asks_for_a_resend(store, monkeypatch):
    service, later = StoreService(local_store(store)), tool_span("b", start=1)
    monkeypatch.setattr(inbox, "MAX_BYTES", 10)
    receive(service, tool_span("a"))
    with pytest.raises(UnavailableError, match="faster than the store"):
        receive(service, later)
    assert tools_in(store) == ["a"]
    receive(service, later)
    assert tools_in(store) == ["a", "b"]


def test_a_span_that_is_sent_again_does_not_bring_an_erased_call_back(store, cli):
    service, erased = StoreService(local_store(store)), tool_span("a")
    receive(service, erased)
    assert cli("forget", "--tool", "a", "--yes")[0] == 0
    receive(service, erased)
    receive(service, tool_span("b"))
    assert tools_in(store) == ["b"]


def test_what_waits_is_masked_and_can_be_erased(store, cli):
    service = StoreService(local_store(store))
    receive(service, tool_span("a", arguments='{"password": "hunter2", "who": "some-name"}'))
    assert b"hunter2" not in (store / "inbox/new.v1.jsonl").read_bytes()
    assert cli("forget", "--tool", "a", "--yes")[0] == 0
    assert tools_in(store) == []
    assert not [f for f in store.rglob("*") if f.is_file() and b"some-name" in f.read_bytes()]
