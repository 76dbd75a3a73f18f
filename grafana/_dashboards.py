"""The source of dashboards/*.json. `python -m tooltrace.grafana._dashboards` rewrites them."""

import json
from pathlib import Path

from ._panels import (
    COUNT,
    DATASOURCE,
    PER_SECOND,
    SECONDS,
    SHARE,
    Column,
    Json,
    bars,
    graph,
    heatmap,
    lay_out,
    stat,
    table,
)
from ._queries import REAL_TOOL, QueryBuilder

_SERVICES = 'service=~"$service"'
_EACH_TOOL = "{{tool}} ({{service}})"
_OUTCOME_COLORS = {
    "ok": "green",
    "error": "red",
    "timeout": "orange",
    "invalid_args": "yellow",
    "unknown_tool": "purple",
    "denied": "blue",
    "cancelled": "semi-dark-orange",
    "paused": "super-light-blue",
}
_MEANING = {
    "Calls": "Calls as the agent saw them. Automatic retries are attempts inside one call.",
    "Success rate": "ok calls over ok, error, timeout, invalid_args and unknown_tool. "
    "Denied, cancelled and paused calls are left out.",
    "Cancelled": "The share of all calls that the caller stopped waiting for. "
    "Over 10%, the tool is taken to hang, whatever its success rate.",
    "P95": "95th percentile duration of ok, error, timeout and cancelled calls, automatic retries "
    "included. It is estimated within a bucket; `tooltrace report` has the exact value.",
    "Retry rate": "The share of all calls that were retried automatically, or were the model "
    "calling again after a failure. A call that was both counts once, and in each part.",
    "Cache hits": "Hits over the calls that consulted a cache.",
    "Output chars": "Mean length of the result as text, over the calls that returned.",
    "Tokens": "An estimate of the tokens in the results, as the model received them.",
    "Cost": "The declared `cost` of each attempt that ran, in the unit it was declared in.",
    "In flight": "Calls that were running at the moment of each scrape.",
    "Error types": "Failed calls by exception class, or by the code in a returned failure. "
    "A tool's types past the 20th are `_other`.",
}


def dashboards() -> dict[str, Json]:
    """Return each dashboard's JSON, by its file name."""
    return {"overview.json": _overview(), "tool.json": _tool()}


def _overview() -> Json:
    """Return the dashboard that compares all tools."""
    labels = f'{_SERVICES}, tool=~"$tool"'
    total, now = QueryBuilder(labels, window="$__range"), QueryBuilder(labels)
    each = now.where(REAL_TOOL).per("service", "tool")
    step = QueryBuilder(labels, each.by, "$__interval")
    services = QueryBuilder(_SERVICES, window="$__range")
    from_row, from_line = _tool_link("__data.fields"), _tool_link("__field.labels")
    totals = _totals(total)
    invented = services.where('outcome="unknown_tool"').calls()
    # `tooltrace serve` cannot tell whose records were lost.
    any_owner = QueryBuilder('service=~"$service|_unknown"', window="$__range")
    dropped = any_owner.counter("dropped_records_total")
    alerts = f'ALERTS{{alertname=~"ToolTrace.+", alertstate="firing", {_SERVICES}}}'

    def by_tool(title: str, unit: str, query: str) -> Json:
        return graph(title, _MEANING[title], unit, {_EACH_TOOL: query}, link=from_line)

    rows = [
        [
            *(_stat(totals[name]) for name in list(totals)[:5]),
            _stat(totals["Cost"]),
            stat(
                Column("Invented names", f"({invented}) or vector(0)", red_over=0, decimals=0),
                "Calls to tools that do not exist, in the chosen services.",
            ),
            stat(
                Column("Dropped records", dropped, red_over=0, decimals=0),
                "Records that the store or the span exporter lost. These metrics still count them.",
            ),
        ],
        [_health_table(total.per("service", "tool"), from_row)],
        [
            _outcomes(now),
            by_tool("Success rate", SHARE, each.success_rate()),
            by_tool("P95", SECONDS, each.quantile(0.95)),
        ],
        [
            by_tool("Cancelled", SHARE, each.cancelled_share()),
            by_tool("Retry rate", SHARE, each.retry_rate()),
            by_tool("In flight", COUNT, each.in_flight()),
        ],
        [
            by_tool("Output chars", COUNT, each.mean_output()),
            by_tool("Cache hits", SHARE, each.cache_hit_rate()),
            bars("Tokens", _MEANING["Tokens"], {_EACH_TOOL: step.tokens()}, from_line),
            bars("Cost", _MEANING["Cost"], {_EACH_TOOL: step.cost()}, from_line),
        ],
        [
            _error_table(total.per("service", "tool"), from_row),
            table(
                "Alerts firing",
                "tooltrace's alerts in the chosen services. Empty unless its rules are loaded.",
                [Column("Firing", f"count by (alertname, severity, service, tool) ({alerts})")],
                from_row,
            ),
        ],
    ]
    return _dashboard("overview", "Which of the agent's tools is unhealthy.", rows, many_tools=True)


def _tool() -> Json:
    """Return the dashboard for a single tool."""
    labels = f'{_SERVICES}, tool="$tool"'
    total, now = QueryBuilder(labels, window="$__range"), QueryBuilder(labels)
    step = QueryBuilder(labels, window="$__interval")
    success = {
        "success rate": now.success_rate(),
        "objective": now.objective(),
        "cancelled": now.cancelled_share(),
    }
    durations = {f"P{rank}": now.quantile(rank / 100) for rank in (95, 50, 99)}
    duration = graph("Duration", _MEANING["P95"], SECONDS, durations)
    duration["targets"][0]["exemplar"] = True
    retries = {
        "all": now.retry_rate(),
        "automatic": now.retry_rate("automatic|both"),
        "by the model": now.retry_rate("model|both"),
    }
    stats = [_stat(column) for column in _totals(total).values()]
    output = {"mean": now.mean_output(), "P95": now.quantile(0.95, "output_chars")}
    rows = [
        stats[:5],
        stats[5:],
        [
            _outcomes(now),
            graph(
                "Success rate",
                _MEANING["Success rate"],
                SHARE,
                success,
                colors={"success rate": "green", "objective": "text", "cancelled": "orange"},
            ),
            duration,
        ],
        [
            _error_table(total),
            bars("Errors over time", _MEANING["Error types"], {"{{error_type}}": step.errors()}),
            heatmap(
                "Duration spread",
                "Calls per second in each bucket. Two bands often mean a cache or a timeout.",
                now.per("le").counter("call_duration_seconds_bucket"),
            ),
        ],
        [
            graph("Retry rate", _MEANING["Retry rate"], SHARE, retries),
            graph("Output chars", _MEANING["Output chars"], COUNT, output),
            graph("Cache hits", _MEANING["Cache hits"], SHARE, {"hits": now.cache_hit_rate()}),
        ],
        [
            graph("In flight", _MEANING["In flight"], COUNT, {"running": now.in_flight()}),
            bars("Tokens", _MEANING["Tokens"], {"tokens": step.tokens()}),
            bars("Cost", _MEANING["Cost"], {"cost": step.cost()}),
        ],
    ]
    return _dashboard("tool", "How one tool fails, and since when.", rows, many_tools=False)


def _totals(queries: QueryBuilder) -> dict[str, Column]:
    """Return the figures that both dashboards show for the whole time range, by title."""
    columns = [
        Column("Calls", queries.calls(), decimals=0),
        Column("Success rate", queries.success_rate(), SHARE),
        Column("Cancelled", queries.cancelled_share(), SHARE, red_over=0.1),
        Column("P95", queries.quantile(0.95), SECONDS),
        Column("Retry rate", queries.retry_rate(), SHARE),
        Column("Cache hits", queries.cache_hit_rate(), SHARE),
        Column("Output chars", queries.mean_output()),
        Column("Tokens", queries.tokens(), decimals=0),
        Column("Cost", queries.cost()),
    ]
    return {column.title: column for column in columns}


def _stat(column: Column) -> Json:
    """Return a panel that shows one of the `_totals`, with its description."""
    return stat(column, f"{_MEANING[column.title]} Over the whole time range.")


def _health_table(queries: QueryBuilder, link: str) -> Json:
    """Return the table with a row of figures for each tool, the largest shortfall first."""
    calls, success, cancelled, p95, retries, *rest = _totals(queries).values()
    columns = [
        Column("Shortfall", queries.shortfall(), SHARE, red_over=0),
        calls._replace(query=f"{calls.query} > 0"),
        success,
        Column("Objective", f"({queries.objective()}) and {calls.query} > 0", SHARE),
        cancelled,
        p95,
        retries,
        Column("Automatic", queries.retry_rate("automatic|both"), SHARE),
        Column("By the model", queries.retry_rate("model|both"), SHARE),
        *rest,
    ]
    description = (
        "Worst first, over the whole time range. Shortfall is how far the success rate is under "
        "the tool's objective, or the cancelled share over 10%, whichever is more; read it beside "
        "the number of calls. Automatic and By the model are the two parts of the retry rate. "
        "`_unknown` holds the invented names and is not ranked. Click a tool to open it."
    )
    return table("Tool health", description, columns, link)


def _error_table(queries: QueryBuilder, link: str | None = None) -> Json:
    failed = Column("Failed calls", queries.errors(), decimals=0)
    return table("Error types", _MEANING["Error types"], [failed], link)


def _outcomes(queries: QueryBuilder) -> Json:
    """Return the stacked graph of calls per second, by outcome."""
    return graph(
        "Calls by outcome",
        _MEANING["Calls"],
        PER_SECOND,
        {"{{outcome}}": queries.per("outcome").calls()},
        stacked=True,
        colors=_OUTCOME_COLORS,
    )


def _tool_link(source: str) -> str:
    """Return a link to the tool's dashboard. `source` is the Grafana variable with its labels."""
    chosen = "&".join(f"var-{n}=${{{source}.{n}:percentencode}}" for n in ("service", "tool"))
    return f"/d/tooltrace-tool?{chosen}&${{datasource:queryparam}}&${{__url_time_range}}"


def _dashboard(name: str, description: str, rows: list[list[Json]], *, many_tools: bool) -> Json:
    """Return a dashboard with these rows of panels, and the variables that filter them."""
    datasource = {"name": "datasource", "label": "Data source", "type": "datasource"}
    return {
        "uid": f"tooltrace-{name}",
        "title": f"tooltrace: {name}",
        "description": description,
        "tags": ["tooltrace"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "links": [] if many_tools else [_overview_link()],
        "templating": {
            "list": [
                datasource | {"query": "prometheus", "refresh": 1},
                _variable("service", "tooltrace_calls_total", many=True),
                _variable("tool", f"tooltrace_calls_total{{{_SERVICES}}}", many=many_tools),
            ]
        },
        "panels": lay_out(rows),
    }


def _overview_link() -> Json:
    """Return the link from a tool's dashboard back to the overview, for the same services."""
    return {
        "type": "link",
        "title": "All tools",
        "tooltip": "",
        "url": "/d/tooltrace-overview?${datasource:queryparam}&${service:queryparam}",
        "icon": "dashboard",
        "tags": [],
        "asDropdown": False,
        "includeVars": False,
        "keepTime": True,
        "targetBlank": False,
    }


def _variable(label: str, series: str, *, many: bool) -> Json:
    """Return a drop-down variable that lists the values of a label."""
    everything = {"allValue": ".+", "current": {"text": ["All"], "value": ["$__all"]}}
    return {
        "name": label,
        "label": label.title(),
        "type": "query",
        "datasource": DATASOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": 2,
        "sort": 5,
        "multi": many,
        "includeAll": many,
    } | (everything if many else {})


if __name__ == "__main__":
    for file_name, dashboard in dashboards().items():
        text = json.dumps(dashboard, indent=2)
        (Path(__file__).parent / "dashboards" / file_name).write_text(f"{text}\n", "utf-8")
