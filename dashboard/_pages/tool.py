"""One tool: what is wrong, since when, and with which arguments."""

from functools import partial

import streamlit as st

from tooltrace._analysis import wording
from tooltrace._analysis.arguments import SAMPLE_CALLS
from tooltrace._analysis.views.names import tool_names
from tooltrace._analysis.views.tool import ToolDetail, tool_detail
from tooltrace._model.record import UNKNOWN_TOOL

from .. import _charts, _controls
from .._html import draw
from .._visit import Visit

_CHARTS_ACROSS = 3
_GROUPS_SHOWN = 6


def show(visit: Visit) -> None:
    scope = visit.scope
    with visit.session() as session:
        view = tool_detail(session, scope)
        names = tool_names(session, scope.replace(service=st.query_params.get("service") or None))
    with st.container(horizontal=True, vertical_alignment="center"):
        draw("tool.title", view=view, name=scope.tool)
        shown = view.health.tool if view else names[0]
        _controls.choice("Tool", "tool", names, default=shown, clears=["in"], width=280)
    if view is None:
        visit.explain_emptiness()
        return
    draw("tool.figures", view=view, approximate=visit.approximate)
    draw("tool.findings", view=view)
    limit = None if st.query_params.get("errors") == "all" else _GROUPS_SHOWN
    draw("tool.errors", view=view, limit=limit)
    draw("tool.arguments", view=view, sample_calls=SAMPLE_CALLS)
    draw("tool.over_time", changes=view.changes)
    charts = _charts_for(view, ", approximate" if visit.approximate else "")
    for start in range(0, len(charts), _CHARTS_ACROSS):
        for column, chart in zip(st.columns(_CHARTS_ACROSS), charts[start:], strict=False):
            with column:
                chart(changes=view.changes)


def _charts_for(view: ToolDetail, roughly: str) -> list[partial[None]]:
    row, series, buckets = view.health, view.series, view.buckets

    def lines(title: str, values: _charts.Series, unit: _charts.Unit) -> partial[None]:
        return partial(_charts.lines, title, buckets, values, unit)

    charts = [partial(_charts.bars, "Calls by outcome", buckets, series.outcomes, "count")]
    if row.tool == UNKNOWN_TOOL:
        return charts
    title = f"Success against {wording.objective(row.objective)}"
    success = lines(title, {"success": series.success_rate}, "rate")
    latency = {"P50": series.p50_seconds, "P95": series.p95_seconds, "P99": series.p99_seconds}
    retries = {"automatic": series.automatic_retry_rate, "by the model": series.model_retry_rate}
    output = {"mean": series.mean_output_chars, "P95": series.p95_output_chars}
    charts += [
        partial(success, objective=row.objective),
        lines(f"Latency{roughly}", latency, "seconds"),
        lines(f"Output characters{roughly}", output, "count"),
    ]
    if row.retry_rate:
        charts.append(lines("Retry rate", retries, "rate"))
    if row.cache_hit_rate is not None:
        cached = {"cache hit": series.hit_p50_seconds, "cache miss": series.miss_p50_seconds}
        charts.append(lines("Cache hit rate", {"hits": series.cache_hit_rate}, "rate"))
        charts.append(lines(f"P50 by cache result{roughly}", cached, "seconds"))
    if row.cost:
        charts.append(partial(_charts.bars, "Cost", buckets, {"cost": series.cost}, "amount"))
    return charts
