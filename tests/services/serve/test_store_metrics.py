"""The metrics that `serve` derives from a store."""

import random
import shutil
import threading
from contextlib import suppress
from datetime import timedelta

import httpx
import pytest
from prometheus_client import CollectorRegistry, generate_latest

import tooltrace
from support.otlp import samples, serving, stored, total
from support.processes import free_port, require_program, run_python, running, wait_for
from support.stores import fill_store, make_record, write_segment
from tooltrace._clock import utc_now
from tooltrace._intake.destination import local_store
from tooltrace._model import journal_format
from tooltrace._model.record import Outcome
from tooltrace._services.serve import service as services
from tooltrace._services.serve import totals
from tooltrace._services.serve.service import StoreService, UnavailableError
from tooltrace._sinks.metrics import MAX_ERROR_TYPES_PER_TOOL, MAX_TOOLS, Metrics
from tooltrace._store import open_store
from tooltrace._store.local import inbox, schema


def scrape(service, for_prometheus=False):
    return samples(generate_latest(service.metrics(for_prometheus=for_prometheus)).decode())


def calls(number, **fields):
    return [make_record(**fields) for _ in range(number)]


def test_a_scrape_does_not_wait_for_a_long_load(store, monkeypatch):
    fill_store(store, calls(2))
    service, released, take = StoreService(local_store(store)), threading.Event(), inbox.take
    fill_store(store, calls(3))
    monkeypatch.setattr(services, "STORE_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(inbox, "take", lambda *given: released.wait(30) and take(*given))
    assert total(scrape(service)) == 2
    released.set()
    wait_for(lambda: total(scrape(service)) == 5)


def test_every_series_equals_a_recording_process_s(store):
    choose = random.Random(1).choice
    records = [
        make_record(
            service=choose(["shop", "desk"]),
            tool=choose(["search", '天气 "x"\n']),
            outcome=choose(list(Outcome)),
            duration_seconds=choose([None, 0, 0.001, 0.0025, 0.1, 0.3, 1, 600, 601]),
            error_type=choose([None, "KeyError"]),
            attempts=choose([1, 2]),
            retry_of=choose([None, "a"]),
            cache_hit=choose([None, True, False]),
            output_chars=choose([None, 0, 10, 11, 10**7]),
            output_tokens=choose([None, 0, 7]),
            cost=choose([None, 0.25]),
            objective=0.9,
        )
        for _ in range(600)
    ]
    registry = CollectorRegistry()
    for record in records:
        Metrics.for_registry(registry).count(record)
    fill_store(store, records[:300])
    service = StoreService(local_store(store))
    fill_store(store, records[300:])
    found = {key: value for key, value in scrape(service).items() if "dropped" not in key[0]}
    assert found == pytest.approx(samples(generate_latest(registry).decode()))


def test_short_scripts_and_running_calls_are_served(store):
    @tooltrace.traced
    def watch():
        return samples(server.get("/metrics").text)

    with serving(store) as server:
        for _ in range(2):
            run_python("import tooltrace; tooltrace.traced(lambda: 'Error: no', name='job')()")
        during, after = watch(), samples(server.get("/metrics").text)
    assert total(during, tool="job", outcome="error") == 2
    assert total(during, "tooltrace_calls_in_flight", tool="watch") == 1
    assert (total(after, "tooltrace_calls_in_flight"), total(after)) == (0, 3)


def test_counters_outlast_other_readers_expiry_deletion_and_restarts(store, monkeypatch):
    def lose(count):
        write_segment(store, journal_format.encode_line(journal_format.DroppedLine(count)))

    def counts():
        found = scrape(service)
        return total(found), total(found, "tooltrace_dropped_records_total")

    fill_store(store, calls(5))
    service = StoreService(local_store(store))
    fill_store(store, calls(2))
    lose(3)
    assert len(stored(store)) == 7
    assert counts() == counts() == (7, 3)

    with monkeypatch.context() as patched:
        for days in (40, 80):
            later = utc_now().replace(tzinfo=None) + timedelta(days=days)
            patched.setattr(schema, "now", lambda later=later: later)
            left = stored(store)
        assert left == []
    assert counts() == (7, 3)

    shutil.rmtree(store)
    assert counts() == (7, 3)
    fill_store(store, calls(1))
    lose(1)
    assert counts() == (8, 4)

    fill_store(store, calls(2))
    service = StoreService(local_store(store))
    assert counts() == (10, 4)


def test_prometheus_sees_a_new_series_at_zero_first(store):
    fill_store(store, calls(5))
    service = StoreService(local_store(store))
    fill_store(store, calls(1) + calls(20, tool="nightly", outcome="error"))
    assert total(scrape(service), tool="nightly") == 20
    first, second = scrape(service, True), scrape(service, True)
    assert first.keys() == second.keys()
    assert (total(first, tool="search"), total(first, tool="nightly")) == (6, 0)
    assert total(second, tool="nightly") == 20


def test_prometheus_counts_each_new_call_once_across_a_restart(store, tmp_path):
    port, address = free_port(), f"127.0.0.1:{free_port()}"
    target = f"{{job_name: serve, static_configs: [{{targets: ['127.0.0.1:{port}']}}]}}"
    config = tmp_path / "prometheus.yml"
    config.write_text(f"global: {{scrape_interval: 1s}}\nscrape_configs: [{target}]")

    def ask(query):
        with suppress(httpx.TransportError):
            url = f"http://{address}/api/v1/query"
            reply = httpx.get(url, params={"query": query}, trust_env=False)
            found = reply.json()["data"]["result"] if reply.is_success else []
            return float(found[0]["value"][1]) if found else None

    fill_store(store, calls(100))
    options = (f"--config.file={config}", f"--web.listen-address={address}", "--log.level=error")
    options += ("--scrape.discovery-reload-interval=100ms",)
    with running(require_program("prometheus"), "--storage.tsdb.path=data", *options, cwd=tmp_path):
        with serving(store, port=port):
            wait_for(lambda: ask("sum(tooltrace_calls_total)") == 100)
            fill_store(store, calls(20, tool="nightly", outcome="error"))
            wait_for(lambda: ask("sum(tooltrace_calls_total)") == 120)
        fill_store(store, calls(3))
        with open_store(store).session() as session:
            # As if the calls that have been counted had expired.
            counted = f"load_sequence <= {totals.load(store).cursor}"
            session._database.execute(f"DELETE FROM calls WHERE {counted}")
        with serving(store, port=port):
            wait_for(lambda: ask("sum(tooltrace_calls_total)") == 123)
        history = "tooltrace_calls_total[10m]"
        assert ask(f"sum(max_over_time({history}) - min_over_time({history}))") == 23
        assert ask(f"sum(resets({history}))") == 0


def test_labels_are_capped_and_totals_stay_right(store):
    records = [make_record(tool=f"tool{n}") for n in range(MAX_TOOLS + 50)]
    records += [make_record(outcome="error", error_type=f"E{n // 2}") for n in range(100)]
    fill_store(store, records)
    found = scrape(StoreService(local_store(store)))
    assert (total(found), total(found, tool="_other")) == (len(records), 51)
    errors = [value for (name, _), value in found.items() if name == "tooltrace_errors_total"]
    assert (len(errors), sum(errors)) == (MAX_ERROR_TYPES_PER_TOOL + 1, 100)


def test_trouble_that_comes_and_goes_is_logged_once_in_a_while(store, monkeypatch, warnings_logged):
    def break_and_mend():
        sound = database.read_bytes()
        database.write_text("damaged")
        service.refresh()
        database.write_bytes(sound)
        service.refresh()

    fill_store(store, calls(2))
    service, database = StoreService(local_store(store)), store / "database/calls.v1.duckdb"
    for _ in range(3):
        break_and_mend()
    assert ["damaged" in message for message in warnings_logged] == [True]
    monkeypatch.setattr(services, "_LOG_EVERY_SECONDS", 0)
    break_and_mend()
    assert len(warnings_logged) == 2


def test_a_broken_store_gives_the_last_totals_and_then_fails_the_scrape(store, monkeypatch):
    fill_store(store, calls(2))
    service = StoreService(local_store(store))
    (store / "database/calls.v1.duckdb").write_text("damaged")
    assert total(scrape(service)) == 2
    monkeypatch.setattr(services, "STALE_SECONDS", 0)
    with pytest.raises(UnavailableError, match="damaged"):
        scrape(service)
