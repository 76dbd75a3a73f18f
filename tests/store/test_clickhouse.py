"""The same calls give the same answers from DuckDB and from ClickHouse.

The real recorder writes each call to a journal and exports it over OTLP. ClickHouse is read over
HTTP, both from the bare spans and through the shipped view.
"""

import json
import math
import random
import traceback
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import yaml
from store.fleet_server import PASSWORD, export, fleet_in

import tooltrace
from support import incidents
from support.errors import unstated_errors
from support.processes import ROOT, free_port, run_cli, run_python
from support.stores import fill_store, make_record
from tooltrace import read
from tooltrace._analysis.catalogue.comparison import compare
from tooltrace._analysis.catalogue.tools import catalogue
from tooltrace._analysis.detectors.context import wanted_calls_sql
from tooltrace._analysis.scope import Scope
from tooltrace._errors import InputError
from tooltrace._model.record import FAILURES, CallEvent
from tooltrace._rules.masking import Hasher
from tooltrace._store import DroppedCounts, open_store
from tooltrace._store.clickhouse.address import Address
from tooltrace.integrations import tools_offered

AGENT = """
    import asyncio, contextlib, functools, tooltrace
    from tooltrace import current_call, traced
    from tooltrace.integrations import tools_offered

    @traced(risk="read", category="lookup", cost=0.25, objective=0.99)
    def find_order(order_id, note=None):
        current_call().set("tenant", "北京")
        current_call().set("weight", 1.0)
        if order_id % 3 == 0:
            return f"Error: no such order {order_id}"
        if order_id % 10 == 1:
            current_call().retry(ConnectionError("reset"))
            current_call().progress('half "way" / there')
        return {"id": order_id}

    @traced(risk="read", category="lookup")
    @functools.cache
    def rate(currency):
        return "" if currency == "XXX" else 1.1

    @traced(risk="irreversible")
    def refund(order_id):
        find_order(order_id * 3 + 1)
        return "done"

    @traced(name="it's {a:String} %s $tool")
    def dump():
        return "x" * 20_000

    @traced
    async def wait(seconds):
        if not seconds:
            raise TimeoutError("no answer")
        await asyncio.sleep(seconds)

    @traced
    def list_rates(currency):
        return [1.1]

    def offer(number):
        tools_offered([
            {"name": "rate", "description": f"It's the rate, {number // 30}", "parameters": {}},
            {"name": "spare", "description": "北京", "defer_loading": True},
            "list_rates",
        ])

    for number in range(60):
        tooltrace.configure(service="shop" if number % 4 else "desk", release=f"1.{number // 30}")
        with tooltrace.conversation(f"chat-{number // 6}"):
            find_order(number, note="a\\\\b\\t'c'")
            offer(number)
            rate(("EUR", "XXX")[number % 2])
            offer(number)
            if number % 2:
                list_rates("XXX")
            refund(7)
            dump()
            with contextlib.suppress(TypeError):
                find_order(id=number)
            with contextlib.suppress(TimeoutError):
                asyncio.run(asyncio.wait_for(wait(number % 2 * 9), 0.005))
    assert tooltrace.flush(60)
"""
START = datetime.now(UTC).replace(microsecond=123456) - timedelta(days=3)
_chance = random.Random(0)
KNOWN = [
    make_record(
        tool=f"tool_{size}",
        started_at=START + timedelta(seconds=number),
        duration_seconds=round(_chance.lognormvariate(0, 3) + 1e-6, 9),
    )
    for size in (1, 2, 19, 20, 21, 100)
    for number in range(size)
]
CANARY = [
    make_record(
        tool="pay",
        started_at=START + timedelta(seconds=number),
        release="2.0" if is_canary else "1.0",
        arguments='{"currency":"JPY"}' if number % 3 == 0 else '{"currency":"EUR"}',
        **({"outcome": "error", "error_type": "OSError"} if is_canary and number % 3 else {}),
    )
    for number in range(400)
    for is_canary in [100 < number < 300 and number % 5 == 0]
]
ODD = make_record(
    tool="odd",
    started_at=START,
    duration_seconds=None,
    outcome="invalid_args",
    error_message="Ärger 100%_ 北京 '; DROP TABLE calls; --\\",
    invalid_fields=("a", '名"'),
    arguments='{"a.b":"北/京","c/~":[1,2],"*":null,"n":1.5}',
    authorization="refused",
    events=(CallEvent("failed_attempt", START, None, "OSError"),),
)
CUT = make_record(tool="odd", started_at=START, arguments='{"cut": "sh', arguments_complete=False)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with fleet_in(tmp_path_factory.mktemp("clickhouse")) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def stores(fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    fleet.create("spans")
    settings = {
        "TOOLTRACE_STORE": str(folder),
        "TOOLTRACE_OTLP_ENDPOINT": fleet.otlp_endpoint("spans"),
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
    }
    run_python(AGENT, env=settings)
    fill_store(folder, [*KNOWN, *CANARY, ODD, CUT])
    export([*KNOWN, *CANARY, ODD, CUT], fleet.otlp_endpoint("spans"))

    # Every span arrives again, beside a copy that is not ours. The view is added halfway.
    fleet.create("view")
    fleet.execute("SYSTEM STOP MERGES")
    copy = "INSERT INTO {}.otel_traces SELECT * {} FROM spans.otel_traces WHERE Duration % 2 {}"
    foreign = (
        "REPLACE (mapFilter((k, v) -> k NOT LIKE 'tooltrace.%', SpanAttributes) AS SpanAttributes)"
    )
    fleet.execute(copy.format("view", "", "= 0"))
    fleet.add_view("view")
    for database, change in (("view", ""), ("view", ""), ("view", foreign)):
        fleet.execute(copy.format(database, change, "= 1"))
    for change in ("", foreign):
        fleet.execute(copy.format("spans", change, ">= 0"))
    return {"duckdb": folder, "spans": fleet.url("spans"), "view": fleet.url("view")}


@pytest.fixture(scope="module")
def sessions(stores):
    """A session of each store. Commands must read the local one in this thread, which shares it."""
    with ExitStack() as opened:
        yield {name: opened.enter_context(open_store(at).session()) for name, at in stores.items()}


@pytest.fixture(params=["duckdb", "spans", "view"])
def session(request, sessions):
    return sessions[request.param]


@pytest.fixture(params=["spans", "view"])
def readers(request, stores):
    return read(stores["duckdb"]), read(stores[request.param])


def assert_alike(exact, approximate, path=""):
    """Equal, but for floats, which may differ by the 1% that the store admits to."""
    if isinstance(exact, dict | list):
        assert len(exact) == len(approximate), path
        for key in exact if isinstance(exact, dict) else range(len(exact)):
            assert_alike(exact[key], approximate[key], f"{path}/{key}")
    elif isinstance(exact, float):
        assert approximate == pytest.approx(exact, rel=1e-9 if "rate" in path else 0.01), path
    else:
        assert exact == approximate, path


def test_health_is_the_same(readers):
    for scope in ({"since": "all"}, {"since": "2d", "service": "shop", "by": "release"}):
        local, remote = (msgspec.to_builtins(reader.health(**scope)) for reader in readers)
        assert len(local) >= 5
        assert_alike(local, remote)


def test_calls_are_the_same_but_for_previews_of_failures(readers):
    for options in ({}, {"search": "NO SUCH", "limit": 5, "offset": 2}, {"conversation": "chat-3"}):
        local, remote = (reader.calls(since="2d", **options) for reader in readers)
        assert local
        assert remote == [
            msgspec.structs.replace(call, output_preview=None) if call.outcome in FAILURES else call
            for call in local
        ]


# Both give the same calls, and each query of the bare spans is slow to plan.
@pytest.mark.parametrize("readers", ["view"], indirect=True)
def test_findings_are_the_same(readers):
    local, remote = (msgspec.to_builtins(reader.findings(since="all")) for reader in readers)
    assert {"failing", "bad_argument", "repeated_write", "segment"} <= {f["kind"] for f in local}
    assert_alike(local, remote)


def test_the_catalogue_is_the_same(stores):
    def views(place):
        with open_store(stores[place]).session() as session:
            tools = catalogue(session, Scope.parse(since="2d"))
            details = catalogue(session, Scope(service="shop", tool="rate")).details
            return msgspec.to_builtins([tools, details, compare(session, Scope(), "1.0", "1.1")])

    local = views("duckdb")
    [rate] = [row for row in local[0]["tools"] if row["tool"] == "rate" and row["detours"]]
    assert (rate["offered"], rate["detours"], rate["versions"]) == (90, 30, 2)
    assert_alike(json.loads(json.dumps(local)), json.loads(json.dumps(views("view"))))


def test_incidents_are_told_alike(fleet, store):
    chance, now = random.Random(0), datetime.now(UTC).replace(microsecond=0)
    start, hour, minute = now - incidents.LASTS, incidents.HOUR, incidents.MINUTE
    asked = (CallEvent("progress", start, "Waiting for approval"),)

    def of(service, since, every, fields_at, until=now):
        return incidents.steady(chance, now - since, until, every, fields_at, service=service)

    def released(at):
        is_bad = now - hour < at < now - hour / 2
        return {"release": "2", **incidents.DOWN} if is_bad else {"release": "1"}

    def slowing(at):
        return {"duration_seconds": 0.8 ** ((now - at) / incidents.DAY)}

    def waiting(at):
        return {"duration_seconds": 30, "events": asked} if at > start else {}

    staged = {"killed": incidents.killed_workers(chance, start)[:300]}
    staged["removed"] = incidents.removed_tool(chance, start)[::10]
    records = [msgspec.structs.replace(c, service=name) for name in staged for c in staged[name]]
    records += of("released", 2 * hour, minute, released)
    records += of("slowing", 14 * incidents.DAY, 2 * hour, slowing)
    records += of("waiting", hour, minute / 2, waiting)
    records += of("silent", 8 * incidents.DAY, 4 * minute, lambda _: {}, now - 5 * hour)
    records += of("bursts", 5 * hour, minute, lambda _: {}) + [
        incidents.call(chance, now - n * hour, service="bursts", **fields)
        for n in (2, 3, 4)
        for fields in [incidents.NO_PROGRAM | {"conversation_id": str(n)}] * 2
    ]
    fleet.create("incidents")
    export(records, fleet.otlp_endpoint("incidents"))
    fleet.add_view("incidents")
    fill_store(store, records)
    local, remote = (
        msgspec.to_builtins(read(each).findings(until=now))
        for each in (store, fleet.url("incidents"))
    )
    told = {"killed", "removed", "released", "slowing", "silent", "bursts"}
    assert {finding["service"] for finding in local} == told
    for finding in local + remote:
        del finding["summary"]  # It quotes percentiles, which are approximate in one store.
    assert_alike(local, remote)


def test_one_query_serves_thousands_of_tools(session):
    wanted = {("shop", f"tool_{size}"): {"size": size, "first_at": START} for size in range(3000)}
    source, params = wanted_calls_sql(session, Scope(), wanted)
    sql = f"""SELECT size, count(*) FROM {source} AND started_at >= first_at
        GROUP BY size ORDER BY size"""
    assert session.query(sql, params) == [(size, size) for size in (1, 2, 19, 20, 21, 100)]


def test_the_report_labels_approximate_percentiles(stores, cli):
    for name, is_approximate in (("duckdb", False), ("view", True)):
        code, out, _ = cli("report", "--tool", "rate", "--store", str(stores[name]))
        assert (code, "approx" in out.lower()) == (0, is_approximate)


def test_unusual_records_come_back_as_written(session):
    records = session.records("tool = $tool", {"tool": "odd"})
    untraced = [msgspec.structs.replace(call, trace_id=None, span_id=None) for call in records]
    assert untraced == [ODD, CUT]


def test_quantiles_are_nearest_rank(session):
    percents = (7, 50, 95, 99, 100)
    columns = ", ".join(session.dialect.quantile("duration_seconds", p / 100) for p in percents)
    rows = session.query(f"SELECT tool, {columns} FROM calls WHERE tool LIKE 'tool%' GROUP BY tool")
    assert len(rows) == 6
    for tool, *values in rows:
        ranked = sorted(call.duration_seconds for call in KNOWN if call.tool == tool)
        expected = [ranked[math.ceil(len(ranked) * percent / 100) - 1] for percent in percents]
        assert values == (pytest.approx(expected, rel=0.002) if session.approximate else expected)


def test_aggregates_over_no_rows_are_null(session):
    sql = session.dialect
    assert session.query(
        f"""SELECT count(*) FILTER (WHERE false), sum(attempts) FILTER (WHERE false),
            {sql.quantile("attempts", 0.5, "false")}, {sql.arg_min("id", "started_at", "false")},
            {sql.arg_max("error_message", "id")}
        FROM calls WHERE tool IN $tools AND service NOT IN $none""",
        {"tools": {"odd"}, "none": []},
    ) == [(0, None, None, None, ODD.error_message)]


def test_times_are_utc_to_the_microsecond(session):
    sql = session.dialect
    rows = session.query(
        f"""WITH early AS (SELECT started_at FROM calls WHERE tool = 'tool_20' AND started_at > $at)
        SELECT {sql.bucket("started_at", 15, "$origin")} AS bucket, count(*), min(started_at),
            min({sql.epoch("started_at")})
        FROM early GROUP BY bucket ORDER BY bucket""",
        {"at": START, "origin": START.timestamp() - 0.5},
    )
    firsts = [START + timedelta(seconds=seconds) for seconds in (1, 15)]
    assert rows == [
        (0, 14, firsts[0], firsts[0].timestamp()),
        (1, 5, firsts[1], firsts[1].timestamp()),
    ]


def test_text_stays_text(session):
    sql = session.dialect
    for part, matches in {"äRGER": 1, "0%_ 北": 1, "1%0": 0, "'; DROP": 1, "-\\": 1}.items():
        where = "tool = 'odd' AND " + sql.contains("error_message", "$part")
        assert len(list(session.records(where, {"part": part}))) == matches, part
    assert session.query(
        f"""SELECT {sql.replace_all("error_message", "$from", "$to")}
        FROM calls WHERE id = $id""",
        {"id": ODD.id, "from": r"\d+|\s'.*", "to": "#"},
    ) == [("Ärger #%_ 北京#",)]


def test_arguments_can_be_taken_apart(session):
    sql = session.dialect
    rows = session.query(
        f"""SELECT name, {sql.json_value("arguments", "name")} FROM (
            SELECT arguments, {sql.each("$names")} AS name
            FROM calls WHERE id = $id)""",
        {"id": ODD.id, "names": list(json.loads(ODD.arguments))},
    )
    assert dict(rows) == {"a.b": '"北/京"', "c/~": "[1,2]", "*": "null", "n": "1.5"}
    assert {name: json.loads(text) for name, text in rows} == json.loads(ODD.arguments)


def test_a_malformed_span_breaks_neither_the_collectors_insert_nor_a_reader(fleet):
    fleet.create("junk")
    fleet.add_view("junk")
    fields = [
        "attempts",
        "cost",
        "objective",
        "output_chars",
        "risk",
        "attributes",
        "invalid_fields",
        "cache_hit",
    ]
    for number, junk in enumerate(("?", "nan", "[1]", '{"a":{"b":1}}', "")):
        pairs = ", ".join(f"'tooltrace.{field}', '{junk}'" for field in fields)
        fleet.execute(
            f"""INSERT INTO junk.otel_traces (Timestamp, SpanAttributes) SELECT now(),
            map('tooltrace.id', '{number}', 'tooltrace.outcome', arrayJoin(['ok', '?']), {pairs})"""
        )
    calls = read(fleet.url("junk")).calls()
    assert [(call.attempts, call.cost, call.risk) for call in calls] == [(1, None, None)] * 5


def test_a_fleet_is_only_read_and_knows_no_running_calls(stores):
    with open_store(stores["view"]).session() as session:
        assert (session.running(), session.dropped()) == ([], DroppedCounts())
        with pytest.raises(InputError, match="only read"):
            session.add([make_record()])
        with pytest.raises(InputError, match="local store"):
            session.cursor()


def test_a_failure_is_one_line_without_the_password(fleet):
    secret = PASSWORD[:6]
    signed_in = f"clickhouse://reader:{PASSWORD}@127.0.0.1"
    for url, cause in {
        f"{signed_in}:{free_port()}/otel": "refused",
        f"{signed_in}:{fleet.port}/default": "no table otel_traces",
        f"{signed_in}:{fleet.port}/nowhere": "nowhere does not exist",
        fleet.url("default", password=f"{secret}-wrong"): "Authentication failed",
        fleet.url("default").replace("://", "s://"): "SSL",
        f"{signed_in}:99999": "must be",
        f"clickhouse://reader:{secret}": "must be",
        f"clickhouse://127.0.0.1:{fleet.port}/otel?password=a@{secret}:x": "must be",
    }.items():
        with pytest.raises(InputError, match=cause) as refusal:
            read(url).health()
        assert "\n" not in str(refusal.value)
        assert secret not in "".join(traceback.format_exception(refusal.value))
    reader = read(fleet.url("default"))
    assert secret not in f"{reader!r} {vars(reader._source)}"

    done = run_cli("report", "--store", f"{signed_in}:{free_port()}/otel", expect=2)
    assert len(done.stderr.splitlines()) == 1
    assert secret not in done.stdout + done.stderr


def test_an_address_has_defaults_and_takes_no_options():
    assert Address.parse("clickhouse://db") == Address(False, "default", "", "db", 8123, "default")
    assert Address.parse("clickhouses://a%40b:p%2F@[::1]/otel/") == (
        Address(True, "a@b", "p/", "[::1]", 8443, "otel")
    )
    for url in ("clickhouse://db:8123/otel?password=a@b", "clickhouse://db/otel?password=a@b"):
        with pytest.raises(InputError):
            Address.parse(url)


def test_the_collector_config_names_only_components_that_it_defines():
    config = yaml.safe_load((ROOT / "grafana/fleet/collector.yaml").read_text())
    for kind, names in config["service"]["pipelines"]["traces"].items():
        assert set(names) == set(config[kind])


def test_released_views_are_read_and_the_script_upgrades_them(fleet):
    def send(**fields):
        export([make_record(**fields)], fleet.otlp_endpoint("released"))

    def found():
        return [(c.tool, c.model, c.output_tokens) for c in read(fleet.url("released")).calls()]

    fleet.create("released")
    fleet.add_view("released", (ROOT / "tests/fixtures/clickhouse-v1.sql").read_text())
    send(tool="expired_as_a_span")
    fleet.execute("TRUNCATE TABLE otel_traces", "released")
    send(tool="before", model="m-1", output_tokens=7)
    assert found() == [("expired_as_a_span", None, None), ("before", None, None)]
    assert len(read(fleet.url("released")).health()) == 2

    for _ in range(2):
        fleet.add_view("released")
    send(tool="after", model="m-2", output_tokens=0)
    assert found() == [("expired_as_a_span", None, None), ("before", "m-1", 7), ("after", "m-2", 0)]


def test_errors_that_came_without_expected_get_it(fleet):
    def found():
        return {call.id: call.expected for call in read(fleet.url("unstated")).calls()}

    records, right = unstated_errors()
    fleet.create("unstated")
    export(records, fleet.otlp_endpoint("unstated"))
    assert found() == right
    fleet.add_view("unstated", (ROOT / "tests/fixtures/clickhouse-v1.sql").read_text())
    fleet.execute("TRUNCATE TABLE otel_traces", "unstated")
    assert found() == right
    fleet.add_view("unstated")
    assert found() == right


def test_a_masked_value_is_found_with_the_fleet_s_key_and_unchecked_without(
    fleet, monkeypatch, cli
):
    fleet.create("keyed")
    hasher, address = Hasher("fleet"), "Ann@example.com"
    released = {"arguments": "{}", "arguments_hash": hasher.digest(b"{}")}
    calls = [
        make_record(conversation_id=f"[REDACTED]{hasher.suffix(address)}"),
        make_record(conversation_id=f"[REDACTED]{hasher.fingerprint(address)}", **released),
    ]
    export([*calls, make_record()], fleet.otlp_endpoint("keyed"))
    forget = ("forget", "--store", fleet.url("keyed"), "--conversation", "bob@example.com")
    code, _, err = cli(*forget)
    assert (code, "2 calls cannot be checked" in err) == (1, True)
    monkeypatch.setenv("TOOLTRACE_HASH_KEY", "fleet")
    code, _, err = cli(*forget)
    assert (code, "No calls match" in err) == (0, True)
    for option in ("conversation", "search"):
        assert len(read(fleet.url("keyed")).calls(**{option: address.lower()})) == 2


def test_forget_prints_the_statements_that_erase_from_every_table(fleet, cli):
    fleet.create("erased")
    fleet.add_view("erased")
    ids = ("plain", "x') OR 1 --\\", "北京")
    going = [make_record(id=name, attributes={"customer": "Zebediah"}) for name in ids]
    going += [child := make_record(parent_id="plain"), make_record(parent_id=child.id)]
    export([*going, kept := make_record()], fleet.otlp_endpoint("erased"))
    tooltrace.configure(otlp_endpoint=fleet.otlp_endpoint("erased"))
    with tooltrace.conversation("c", customer="Zebediah"):
        tools_offered(["find"])
    assert tooltrace.flush(60)
    # As when the rows have a shorter life than the spans.
    fleet.execute("DELETE FROM tooltrace_call_rows WHERE id = 'plain'", "erased")
    code, out, err = cli("forget", "--store", fleet.url("erased"), "--where", "customer=Zebediah")
    assert (code, "erase 5 calls and 1 model turn" in err) == (0, True)
    assert "definitions stay" in err
    assert "Zebediah" not in out
    assert len(read(fleet.url("erased")).calls()) == 5
    for statement in out.splitlines():
        fleet.execute(statement)
    assert [call.id for call in read(fleet.url("erased")).calls()] == [kept.id]
    assert fleet.execute("SELECT count() FROM otel_traces", "erased").strip() == "1"
