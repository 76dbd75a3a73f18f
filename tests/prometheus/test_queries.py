"""Every dashboard query and recording rule, against a Prometheus that scraped known traffic."""

import json
import re
import sys
import time
from bisect import bisect_left
from collections import Counter

import pytest
from prometheus.servers import Stack, agent_program, get

from support.processes import ROOT, free_port, run_cli, running, wait_for
from tooltrace import configure, traced
from tooltrace._sinks.metrics import DURATION_BUCKETS

DASHBOARDS = {
    path.stem: json.loads(path.read_text()) for path in (ROOT / "grafana/dashboards").iterdir()
}
CHOSEN = {
    "overview": {"service": ".+", "tool": ".+"},
    "tool": {"service": "shop", "tool": "search"},
}
TIME = {"__range": "1h", "__range_ms": "3600000", "__rate_interval": "5m"}
TIME |= {"__interval": "5m", "__interval_ms": "300000"}
# Each title on the dashboards, with its field in `tooltrace report --json`.
FIELDS = {
    "Calls": "calls",
    "Success rate": "success_rate",
    "Cancelled": "cancelled_share",
    "Retry rate": "retry_rate",
    "Cache hits": "cache_hit_rate",
    "Output chars": "mean_output_chars",
    "Tokens": "output_tokens",
    "Cost": "cost",
}
RETRY_PARTS = {"Automatic": "automatic_retry_rate", "By the model": "model_retry_rate"}
CALLS = 2 * 40


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("known")


@pytest.fixture(scope="module")
def stack(folder):
    """Half of the calls come before the first scrape, so every series first shows above zero."""
    port = free_port()
    stack = Stack(folder / "grafana", port)
    stack.edit("rules/alerts.yml", r"for: \w+", "for: 0s")
    with agent_program(port, folder / "store") as play:
        play("known")
        with stack.prometheus():
            wait_for(lambda: stack.query("count_over_time(tooltrace_cost_total[1m]) > 1"))
            play("known")
            wait_for(lambda: stack.query(f"sum(tooltrace_calls_total) == {CALLS}"))
            # Once the last rule has run again, all of them have seen every call.
            scraped = time.time()
            last_rule = stack.rules("recording.yml")[-1]["record"]
            wait_for(lambda: stack.query(f"timestamp({last_rule}) > {scraped}"))
            wait_for(lambda: stack.query('ALERTS{alertstate="firing"}'))
            stack.stop_the_clock()
            yield stack


@pytest.fixture(scope="module")
def report(stack, folder):
    tools = json.loads(run_cli("report", "--json", "--store", folder / "store").stdout)["tools"]
    return {(row["service"], row["tool"]): row for row in tools}


def filled(text, dashboard, **chosen):
    values = TIME | CHOSEN[dashboard] | chosen
    return re.sub(r"\$(\w+)", lambda variable: values[variable[1]], text)


def queries(dashboard, kind, title, **chosen):
    """Return a panel's queries, keyed by column or legend."""
    (panel,) = [
        p for p in DASHBOARDS[dashboard]["panels"] if (p["type"], p["title"]) == (kind, title)
    ]
    columns = panel["transformations"][-1]["options"]["renameByName"] if kind == "table" else {}
    return {
        columns.get(f"Value #{target['refId']}", target.get("legendFormat")): filled(
            target["expr"], dashboard, **chosen
        )
        for target in panel["targets"]
    }


def first_query(*panel, **chosen):
    return next(iter(queries(*panel, **chosen).values()))


def reported(report, field, *, ranked=False):
    values = {key: row[field] for key, row in report.items() if row[field] is not None}
    if field == "output_tokens":
        # Whatever used tokens is shown, invented names too, and nothing else.
        return pytest.approx({key: tokens for key, tokens in values.items() if tokens})
    return pytest.approx({k: v for k, v in values.items() if not (ranked and "_unknown" in k)})


def buckets(seconds):
    return {key: bisect_left(DURATION_BUCKETS, s) for key, s in seconds.items() if s is not None}


def test_the_report_holds_the_traffic_that_was_played(report):
    search = report["shop", "search"]
    assert sum(row["calls"] for row in report.values()) == CALLS
    assert search["success_rate"] == 13 / 15
    assert [search[field] * 15 for field in RETRY_PARTS.values()] == pytest.approx([4, 2])
    assert search["retry_rate"] == 5 / 15
    assert report["shop", "fetch"]["cancelled_share"] == 0.4
    assert report["shop", "pay"]["success_rate"] is None
    assert report["shop", "_unknown"]["calls"] == 6


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_every_query_of_every_panel_returns_numbers(stack, dashboard):
    for panel in DASHBOARDS[dashboard]["panels"]:
        for target in panel["targets"]:
            query, now = filled(target["expr"], dashboard), stack.moment
            if target["range"]:
                found = stack.api("query_range", query=query, start=now - 60, end=now, step=1)
                values = [value for series in found["result"] for _, value in series["values"]]
            else:
                found = stack.api("query", query=query, time=now)
                values = [series["value"][1] for series in found["result"]]
            assert values, (panel["title"], query)
            assert not {"NaN", "+Inf"} & set(values), (panel["title"], query)


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_the_variables_offer_every_service_and_tool(stack, report, dashboard):
    offered = {}
    for variable in DASHBOARDS[dashboard]["templating"]["list"][1:]:
        query = filled(variable["query"], dashboard)
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        offered[variable["name"]] = {value for (value,) in stack.query(series, label)}
    assert offered["service"] >= {service for service, _ in report}
    assert offered["tool"] == {tool for _, tool in report}


@pytest.mark.parametrize(("title", "field"), (FIELDS | RETRY_PARTS).items())
def test_the_health_table_matches_the_report(stack, report, title, field):
    column = queries("overview", "table", "Tool health")[title]
    assert stack.query(column, "service", "tool") == reported(report, field)


def test_the_table_ranks_by_each_tools_own_limits_and_leaves_out_invented_names(stack, report):
    columns = queries("overview", "table", "Tool health")
    objectives = stack.query(columns["Objective"], "service", "tool")
    assert objectives == reported(report, "objective", ranked=True)
    assert stack.query(columns["Shortfall"], "service", "tool") == pytest.approx(
        {
            ("shop", "weather"): 0.95 - 1 / 2,
            ("shop", "fetch"): 0.4 - 0.1,
            ("shop", "search"): 0.99 - 13 / 15,
            ("lab.eu", "search"): 0.99 - 1,
            ("shop", "查询"): 0.5 - 7 / 8,
        }
    )


@pytest.mark.parametrize("title", list(FIELDS)[1:])
def test_the_overviews_graphs_match_the_report(stack, report, title):
    lines = stack.query(first_query("overview", "timeseries", title), "service", "tool")
    assert lines == reported(report, FIELDS[title], ranked=True)


def test_the_overviews_totals_weigh_each_call_alike(stack, report):
    def shown(title, **chosen):
        return stack.query(first_query("overview", "stat", title, **chosen))[()]

    outcomes = sum((Counter(row["outcomes"]) for row in report.values()), Counter())
    judged = CALLS - outcomes["denied"] - outcomes["cancelled"]
    retried = sum(row["retry_rate"] * row["calls"] for row in report.values())
    assert shown("Calls") == CALLS
    assert shown("Calls", service="lab.eu") == 2
    assert shown("Calls", tool="(pay|fetch)") == 22
    assert shown("Success rate") == pytest.approx(outcomes["ok"] / judged)
    assert shown("Cancelled") == pytest.approx(outcomes["cancelled"] / CALLS)
    assert shown("Retry rate") == pytest.approx(retried / CALLS)
    assert shown("Cost") == sum(row["cost"] or 0 for row in report.values())
    assert (shown("Invented names"), shown("Invented names", service="lab.eu")) == (6, 0)
    assert shown("Dropped records") == 0


@pytest.mark.parametrize(("title", "field"), FIELDS.items())
def test_each_tools_own_dashboard_matches_the_report(stack, report, title, field):
    shown = {}
    for service, tool in report:
        for value in stack.query(
            first_query("tool", "stat", title, service=service, tool=tool)
        ).values():
            shown[service, tool] = value
    assert shown == reported(report, field)


def test_a_tools_graphs_show_both_parts_of_the_retry_rate(stack, report):
    lines = queries("tool", "timeseries", "Retry rate")
    row = report["shop", "search"]
    assert {name: stack.query(query)[()] for name, query in lines.items()} == pytest.approx(
        {
            "all": row["retry_rate"],
            "automatic": row["automatic_retry_rate"],
            "by the model": row["model_retry_rate"],
        }
    )


def test_error_types_count_from_their_first_occurrence(stack, report):
    expected = {("KeyError",): 2, ("TimeoutError",): 2}
    assert stack.query(first_query("tool", "table", "Error types"), "error_type") == expected
    assert (
        stack.query(first_query("tool", "timeseries", "Errors over time"), "error_type") == expected
    )
    everywhere = stack.query(first_query("overview", "table", "Error types"), "tool", "error_type")
    failed = sum(
        row["tool_faults"] + row["expected_errors"] + row["model_mistakes"]
        for row in report.values()
    )
    assert sum(everywhere.values()) == failed


def test_p95_lies_in_the_bucket_of_the_exact_one(stack, report):
    exact = buckets({key: row["p95_seconds"] for key, row in report.items()})
    assert exact["shop", "fetch"] >= DURATION_BUCKETS.index(0.25)
    for query in (
        queries("overview", "table", "Tool health")["P95"],
        "service_tool:tooltrace_call_duration_seconds:p95_30m",
    ):
        assert buckets(stack.query(query, "service", "tool")) == exact
    one = stack.query(first_query("tool", "stat", "P95", tool="fetch"))
    assert buckets(one) == {(): exact["shop", "fetch"]}


def test_every_recording_rule_returns_data(stack):
    p95 = "service_tool:tooltrace_call_duration_seconds:p95_baseline"
    baselines = {}
    for rule in stack.rules("recording.yml"):
        if rule["record"].endswith("baseline"):
            # Its window ends an hour back, so it reaches these calls an hour from now.
            query = rule["expr"].replace(">= 20", ">= 10").replace(p95, f"({baselines.get(p95)})")
            baselines[rule["record"]] = query
            assert stack.query(query, later=3600)
        else:
            assert stack.query(rule["record"]), rule["record"]
    states = [rule["health"] for group in stack.api("rules")["groups"] for rule in group["rules"]]
    assert set(states) == {"ok"}


def test_the_recorded_figures_match_the_report(stack, report):
    def recorded(expression):
        return stack.query(expression, "service", "tool")

    for window in ("5m", "30m", "1h", "6h", "1d"):
        success = recorded(f"1 - service_tool:tooltrace_failures:ratio{window}")
        assert success == reported(report, "success_rate")
    for expression, field in {
        "service_tool:tooltrace_calls:increase30m > 0": "calls",
        "service_tool:tooltrace_cancelled:ratio30m": "cancelled_share",
        "service_tool:tooltrace_retried_calls:ratio30m": "retry_rate",
    }.items():
        assert recorded(expression) == reported(report, field)


def test_behind_serve_new_calls_count_and_the_stores_history_does_not(tmp_path):
    configure(service="shop")
    for _ in range(30):
        traced(str.strip, name="old")("Error: long ago")
    port = free_port()
    stack = Stack(tmp_path / "grafana", port)
    # The interval is also the timeout, and each of these scrapes opens the store.
    stack.edit("prometheus.yml", "500ms", "2s")
    calls = queries("overview", "table", "Tool health")["Calls"]
    recorded = "service_tool:tooltrace_judged_calls:increase1h"
    with running(sys.executable, "-m", "tooltrace", "serve", "--port", port):
        wait_for(lambda: get(f"http://127.0.0.1:{port}/metrics"))
        with stack.prometheus():
            assert wait_for(lambda: stack.query(recorded, "tool")) == {("old",): 0}
            traced(str.strip, name="new")("fine")
            assert wait_for(lambda: stack.query(calls, "tool")).keys() == {("new",)}
            assert stack.query(first_query("overview", "stat", "Dropped records", service="shop"))
