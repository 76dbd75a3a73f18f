"""Readers that are given a server's URL, against the real server in a thread of this process."""

import json
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from inspect import signature

import msgspec
import pytest
import requests
import uvicorn

from support.catalogue import Agent, call, definition
from support.processes import ROOT, free_port, require_program, run, run_python, wait_for
from support.stores import fill_store, make_record, write_segment
from support.traffic import calls
from tooltrace import read
from tooltrace._analysis import calls as calls_module
from tooltrace._analysis.calls import extent
from tooltrace._analysis.scope import Scope
from tooltrace._config import Server
from tooltrace._errors import InputError
from tooltrace._model import journal_format
from tooltrace._rules.masking.hasher import Hasher
from tooltrace._services.mcp.tools import AssistantTools
from tooltrace._services.serve import query_route, query_worker, server
from tooltrace._services.serve.queries import QUERIES
from tooltrace._services.serve.service import StoreService
from tooltrace._services.watch import watcher
from tooltrace._services.watch.destinations import Printer
from tooltrace._store import Session, open_source, open_store, queries
from tooltrace._store.local import database

READ, WRITE = "dummy-read", "dummy-write"


@pytest.fixture(autouse=True)
def reader_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLTRACE_READ_TOKEN", READ)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # A thread starts sooner and sees what a test changes. test_one_command.py has the process.
    monkeypatch.setattr(query_worker, "start", lambda: ThreadPoolExecutor(1))


@contextmanager
def served(folder, read_token=READ, **options):
    store = open_store(folder)
    application = server._application(
        StoreService(store), WRITE, [query_route.route(store, read_token)]
    )
    running = uvicorn.Server(uvicorn.Config(application, log_config=None, ws="none", **options))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        threads.submit(running.run, [listener])
        try:
            yield f"http{'s' * bool(options)}://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            running.should_exit = True


@pytest.fixture
def url(store):
    with served(store) as address:
        yield address


def post(url, name, body, token=READ):
    headers = {"authorization": f"Bearer {token}"}
    return requests.post(f"{url}/v1/query/{name}", body, headers=headers)


def shop_calls():
    down = {"outcome": "error", "error_message": "the gateway is down for Zebulon"}
    return [
        *calls("pay", 60, between=(0, 0.9), release="1.0", attributes={"plan": "free"}),
        *calls("pay", 30, between=(0.9, 1), seed=1, release="1.1", **down),
        *calls("查询", 20, output_chars=50_000, cost=0.25, conversation_id="ticket-7"),
        *calls("serch", 8, outcome="unknown_tool"),
    ]


def test_each_command_prints_what_it_does_for_the_folder(store, url, cli, config_file):
    config_file('[tools.pay]\nok = ["gateway"]\nredact = ["iban"]\n[tools.serch]\nok = ["no"]')
    fill_store(store, records := shop_calls())
    write_segment(store, journal_format.encode_line(journal_format.DroppedLine(3)))
    for command in (
        "report --since all --json",
        "report --since all --by plan --fail-under 99% --tool 查询",
        *("calls --since 1s", "calls --where release=2"),
        *("calls --limit 3 --json --search zebulon", f"calls --id {records[0].id}"),
    ):
        code, out, err = cli(*command.split(), "--store", url)
        expected = cli(*command.split(), "--store", str(store))
        assert "lost at least 3 calls" in err
        assert (code, out.replace(url, str(store)), err) == expected, command
    there, here = (cli("doctor", "--store", place)[1] for place in (url, str(store)))
    assert there.partition("\nStore")[0] == here.partition("\nStore")[0]
    assert "shop: 118 calls" in there
    assert "Reports follow the server's" in there


def test_read_and_mcp_give_what_they_do_for_the_folder(store, url):
    fill_store(store, records := shop_calls())
    there, here = read(url), read(store)
    assert there.findings(since="all") == here.findings(since="all") != []
    with pytest.raises(InputError, match="by must be a field"):
        there.health(by=" ")
    there, here = AssistantTools(open_source(Server(url))), AssistantTools(open_store(store))
    assert there.list_errors() == here.list_errors()
    assert there.list_calls(outcome="error") == here.list_calls(outcome="error")
    assert there.get_call(records[0].id) == here.get_call(records[0].id)


def test_the_catalogue_is_the_same_as_for_the_folder(store, url, cli):
    agent = Agent(store)
    for release in "12":
        agent.tools = [definition("find", f"Version {release}"), definition("search")]
        agent.converse(call("find", "[]", id=7), call("search", q=7), release=release)
    assert agent.save().tools() == read(url).tools() != []
    for command in ("tools --tool find", "compare 1 2 --json"):
        there, here = (cli(*command.split(), "--store", place) for place in (url, str(store)))
        assert there == here
    there, here = AssistantTools(open_source(Server(url))), AssistantTools(open_store(store))
    assert there.compare_releases("1", "2") == here.compare_releases("1", "2")


@pytest.mark.parametrize("page", [{"_PAGE_CALLS": 4}, {"_PAGE_BYTES": 500}])
def test_calls_come_in_pages_and_each_comes_once(page, store, url, cli, monkeypatch):
    monkeypatch.setattr(calls_module, *page.popitem())
    start = datetime.now(UTC) - timedelta(minutes=5)
    records = [make_record(started_at=start + timedelta(seconds=n // 5)) for n in range(12)]
    fill_store(store, records)
    assert read(url).calls() == records
    assert read(url).calls(limit=8, offset=1) == records[3:11]
    lines = cli("calls", "--store", url, "--json", "--limit", "9")[1].splitlines()
    assert [json.loads(line)["id"] for line in lines] == [call.id for call in records[3:]]


def test_a_masked_id_is_found_by_its_value_with_a_key_that_stays_on_the_server(store, url):
    journal_format.create_store(store)
    mark = Hasher(journal_format.read_manifest(store).hash_key).fingerprint("ann@example.com")
    fill_store(store, [masked := make_record(conversation_id=f"[REDACTED]{mark}"), make_record()])
    assert read(url).calls(conversation="ann@example.com") == [masked]


def test_an_age_counts_back_from_the_servers_clock(store, url, cli, monkeypatch):
    class Ahead(datetime):
        @staticmethod
        def now(zone):
            return datetime.now(zone) + timedelta(hours=2)

    monkeypatch.setattr(query_route, "datetime", Ahead)
    recent = make_record(started_at=Ahead.now(UTC))
    fill_store(store, [make_record(), recent])
    assert read(url).calls(since="15m") == [recent]
    assert "behind the server's" in cli("doctor", "--store", url)[1]


def test_a_watcher_tells_once_and_catches_up_in_steps(store, url, monkeypatch):
    monkeypatch.setattr(watcher, "_CATCH_UP_SECONDS", 0)
    monkeypatch.setattr("tooltrace._services.watch.evaluation._MAX_STEPS", 2)
    fill_store(store, records := shop_calls())
    heard = {}
    for location in (Server(url), store):
        lines = heard.setdefault(location, [])
        own = watcher.Watcher(
            open_source(location), [Printer(lines.extend)], filters=Scope(), log=print
        )
        for moment in (records[0].started_at, *[records[89].started_at] * 2):
            assert own.run_once(moment) == (None, 0)
    assert heard[Server(url)] == heard[store]
    assert sum("pay (shop)" in line for line in heard[store]) == 1


def test_a_reader_loads_no_database_and_no_server(store, url):
    fill_store(store, shop_calls())
    source = """
        import contextlib, sys, tooltrace._cli
        sys.modules.update(duckdb=None, starlette=None, uvicorn=None)
        for command in ("report --tool serch", "calls", "doctor", "watch --once --tool serch"):
            sys.argv[1:] = command.split()
            try:
                tooltrace._cli.main()
            except SystemExit as ended:
                assert not ended.code, command
    """
    assert "Zebulon" in run_python(source, env={"TOOLTRACE_STORE": url}).stdout


def test_every_query_that_a_reader_asks_is_offered_and_has_types_that_can_travel():
    source = "".join(path.read_text() for path in (ROOT / "tooltrace").rglob("*.py"))
    asked = re.findall(
        r"(?:(?:source|store)\.ask\(|\bask_with_notices\(\s*source,)\s*(\w+)", source
    )
    assert set(asked) == {query.__name__ for query in QUERIES}
    for query in QUERIES:
        types = queries._types(query)
        for name in ("return", *list(signature(query).parameters)[1:]):
            msgspec.msgpack.Decoder(types[name])


@pytest.mark.parametrize("command", ["forget --service shop --yes", "board", "import -", "serve"])
def test_what_needs_the_files_says_so(command, cli):
    code, _, err = cli(*command.split(), "--store", f"http://127.0.0.1:{free_port()}")
    assert (code, "runs beside the store" in err) == (2, True)


def test_neither_token_does_the_others_job(store, url, cli, monkeypatch):
    assert post(url, "clock", b"", WRITE).status_code == 401
    as_reader = {"authorization": f"Bearer {READ}"}
    assert requests.post(f"{url}/v1/traces", json={}, headers=as_reader).status_code == 401
    with served(store, read_token=None) as closed, pytest.raises(InputError, match="no queries"):
        read(closed).calls()
    monkeypatch.setenv("TOOLTRACE_SERVE_TOKEN", READ)
    assert "must differ" in cli("serve", "--port", "0")[2]
    monkeypatch.delenv("TOOLTRACE_READ_TOKEN")
    assert "set TOOLTRACE_READ_TOKEN" in cli("report", "--store", url)[2]
    assert "Set TOOLTRACE_READ_TOKEN to see" in cli("doctor", "--store", url)[1]


def test_bad_queries_are_refused_and_the_next_is_answered(store, url):
    fill_store(store, [make_record()])
    pack = msgspec.msgpack.encode
    for name, body, status, cause in (
        ("query", pack({"sql": "SELECT 1"}), 400, "no query 'query'"),
        ("extent", pack({"scope": {}})[:-1], 400, "truncated"),
        ("extent", pack({}), 400, "missing"),
        ("extent", pack({"scope": {}, "session": 1}), 400, "multiple values"),
        ("extent", pack({"scope": {"newer_filter": 1}}), 400, "upgrade the server"),
        ("extent", pack({"scope": {}})[:-1] + b"\x91" * 500_000, 400, "does not take"),
        ("page_of_calls", pack({"scope": {}, "matching": {}, "limit": -1}), 400, ">= 0"),
        ("extent", b"x" * (2**20 + 1), 413, "over 1 MiB"),
    ):
        reply = post(url, name, body)
        assert (reply.status_code, cause in reply.json()["message"]) == (status, True), reply.text
    source = open_source(Server(url))
    for text in ("id IS NULL) OR (nonsense", "'; DROP TABLE calls --", '"$since\\'):
        assert source.ask(extent, Scope(without=((text, (text,)),))).calls == 1


def test_a_query_is_stopped_at_its_limits(store, monkeypatch):
    def endless(session: Session) -> None:
        session.query("SELECT max(hash(range)) FROM range(1000000000000000)")

    def many(session: Session) -> None:
        session.query("SELECT * FROM range(5001)")

    def large(session: Session) -> str:
        return "x" * 2000

    fill_store(store, [make_record()])
    monkeypatch.setattr(query_route, "QUERIES", (endless, large, many, extent))
    monkeypatch.setattr(query_worker, "_MAX_ROWS", 5000)
    monkeypatch.setattr(queries, "MAX_ANSWER_BYTES", 1000)
    with served(store) as url:
        source = open_source(Server(url))
        with monkeypatch.context() as briefly:
            briefly.setattr(queries, "MAX_SECONDS", 0.3)
            with pytest.raises(InputError, match="no answer within"):
                source.ask(endless)
        for query in (large, many):
            with pytest.raises(InputError, match="narrow the filters"):
                source.ask(query)
        assert source.ask(extent, Scope()).calls == 1
    with open_store(store).session() as session, pytest.raises(TimeoutError):  # noqa: SIM117
        with session.limits.enforce(time.monotonic(), 1):
            endless(session)


def test_queries_wait_for_a_busy_store_and_too_many_are_refused(store, monkeypatch):
    monkeypatch.setattr(query_route, "MAX_WAITING", 2)
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.01)
    fill_store(store, [make_record()])
    body = msgspec.msgpack.encode({"scope": {}})
    with served(store) as url, ThreadPoolExecutor(3) as threads:
        with open_store(store).session():
            replies = [threads.submit(post, url, "extent", body) for _ in range(3)]
            wait_for(lambda: any(reply.done() for reply in replies))
            as_writer = {"authorization": f"Bearer {WRITE}"}
            assert requests.post(f"{url}/v1/traces", json={}, headers=as_writer).status_code == 200
        assert sorted(reply.result().status_code for reply in replies) == [200, 200, 503]


def test_a_certificate_is_verified(store, url, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="cannot read https"):
        read(url.replace("http", "https")).calls()
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=server -keyout key.pem -out cert.pem"
    names = ("-addext", "subjectAltName=IP:127.0.0.1")
    run(require_program("openssl"), *request.split(), *names, cwd=tmp_path)
    files = {"ssl_keyfile": tmp_path / "key.pem", "ssl_certfile": tmp_path / "cert.pem"}
    with served(store, **files) as url:
        with pytest.raises(InputError, match="certificate is not trusted"):
            read(url).calls()
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert.pem"))
        assert read(url).calls() == []


@pytest.mark.parametrize(
    ("status", "media_type", "cause"),
    [
        (302, "text/html", "it redirects"),
        (307, queries.MEDIA_TYPE, "it redirects"),
        (200, "text/html", "not from `tooltrace serve`"),
        (200, queries.MEDIA_TYPE, "cut short"),
    ],
)
def test_a_redirect_or_a_strangers_page_is_no_answer(status, media_type, cause):
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.send_response_only(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", "10")
            self.end_headers()

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stranger:
        threading.Thread(target=stranger.serve_forever, args=[0.01]).start()
        try:
            with pytest.raises(InputError, match=cause):
                read(f"http://127.0.0.1:{stranger.server_port}").health()
        finally:
            stranger.shutdown()
    assert paths == ["/v1/query/clock"]
