"""Shows one tool: what is wrong, since when, and with which arguments."""

from functools import partial

import streamlit as st

from tooltrace._analysis import wording
from tooltrace._analysis.arguments import SAMPLE_CALLS
from tooltrace._analysis.calls import running_calls
from tooltrace._analysis.views.definition import definition_history
from tooltrace._analysis.views.filter_options import tool_keys
from tooltrace._analysis.views.silence import silent_services
from tooltrace._analysis.views.tool import ToolPage, tool_page
from tooltrace._model.record import UNKNOWN_TOOL

from .. import _charts, _controls, _filters, _zone
from .._html import draw
from .._page_context import PageContext

_CHARTS_ACROSS = 3
_GROUPS_SHOWN = 6
_VALUES_SHOWN = 25
_REVISIONS_SHOWN = 2


def show(context: PageContext) -> None:
    """Draw one tool's figures, findings, errors, definition and charts.

    A tool that was offered and never called has only its definition.
    """
    scope = context.scope
    with context.session() as session:
        by = st.query_params.get("by", "").strip() or None
        view = tool_page(session, scope, by, zone=_zone.display_zone())
        keys = tool_keys(session, scope.replace(service=st.query_params.get("service") or None))
        tool_scope = (
            scope.replace(service=view.health.service, tool=view.health.tool) if view else scope
        )
        running = running_calls(session, tool_scope)
        context.silences = silent_services(session, tool_scope)
        revisions = None if st.query_params.get("changes") == "all" else _REVISIONS_SHOWN
        definition = definition_history(session, tool_scope, revisions)
    draw_definition = partial(
        draw, "definition.section", view=definition, scope=scope, approximate=context.approximate
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        draw("tool.title", view=view, scope=scope, silences=context.silences)
        _filters.draw_tool_switcher(keys, tool_scope.service, tool_scope.tool)
    if view is None and definition:
        draw("definition.never_called", use=definition.use)
        draw("tool.running", running=running)
        draw_definition()
        return
    if view is None:
        context.explain_emptiness()
        return
    draw("tool.figures", view=view, scope=scope, approximate=context.approximate)
    if view.findings:
        draw("parts.findings", found=view.findings, in_full=True)
    draw("tool.running", running=running)
    _draw_breakdown(view, context.approximate)
    limit = None if st.query_params.get("errors") == "all" else _GROUPS_SHOWN
    draw("tool.errors", view=view, limit=limit)
    draw("tool.arguments", view=view, sample_calls=SAMPLE_CALLS)
    if definition:
        draw_definition()
    draw("tool.over_time", changes=view.changes)
    charts = _charts_for(view, ", approximate" if context.approximate else "")
    for start in range(0, len(charts), _CHARTS_ACROSS):
        for column, chart in zip(st.columns(_CHARTS_ACROSS), charts[start:], strict=False):
            with column:
                chart(changes=view.changes)


def _draw_breakdown(view: ToolPage, approximate: bool) -> None:
    """Draw the "Side by side" table, with the menu that chooses its key."""
    keys, by, rows = view.breakdown
    with st.container(key="compare-title", horizontal=True, vertical_alignment="center"):
        draw("tool.breakdown_title")
        options = {key: {"by": key} for key in keys}
        _controls.draw_menu(
            "Compare by", options, by, parse_typed=lambda key: {"by": key}, width=240
        )
    draw("tool.breakdown", by=by, rows=rows, limit=_VALUES_SHOWN, approximate=approximate)


def _charts_for(view: ToolPage, title_suffix: str) -> list[partial[None]]:
    """Return a function to draw each chart that the tool has data for."""
    row, series, buckets = view.health, view.series, view.buckets

    def line_chart(title: str, values: _charts.Series, unit: _charts.Unit) -> partial[None]:
        return partial(_charts.draw_lines, title, buckets, values, unit)

    charts = [partial(_charts.draw_bars, "Calls by outcome", buckets, series.outcomes, "count")]
    if row.tool == UNKNOWN_TOOL:
        return charts
    title = f"Success against {wording.objective(row.objective)}"
    success = line_chart(title, {"success": series.success_rate}, "rate")
    latency = {"P50": series.p50_seconds, "P95": series.p95_seconds, "P99": series.p99_seconds}
    retries = {"automatic": series.automatic_retry_rate, "by the model": series.model_retry_rate}
    output = {"mean": series.mean_output_chars, "P95": series.p95_output_chars}
    charts += [
        partial(success, objective=row.objective),
        line_chart(
            f"Latency{', at most' * row.duration_inferred}{title_suffix}", latency, "seconds"
        ),
        line_chart(f"Output characters{title_suffix}", output, "count"),
    ]
    if row.retry_rate:
        charts.append(line_chart("Retry rate", retries, "rate"))
    if row.cache_hit_rate is not None:
        cached = {"cache hit": series.hit_p50_seconds, "cache miss": series.miss_p50_seconds}
        charts.append(line_chart("Cache hit rate", {"hits": series.cache_hit_rate}, "rate"))
        charts.append(line_chart(f"P50 by cache result{title_suffix}", cached, "seconds"))
    if row.cost:
        charts.append(partial(_charts.draw_bars, "Cost", buckets, {"cost": series.cost}, "amount"))
    return charts
