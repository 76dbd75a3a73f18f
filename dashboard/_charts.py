"""Draws charts over time with Vega-Lite.

Recorded text goes into a chart only as data, and never into an expression.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

import streamlit as st

from tooltrace._analysis import wording
from tooltrace._analysis.changes import Change
from tooltrace._analysis.views.buckets import TimeBuckets
from tooltrace._analysis.views.series import EXPECTED_SERIES

from . import _zone
from ._html import draw

Spec = dict[str, Any]
Series = Mapping[str, Sequence[float | None]]
Unit = Literal["count", "rate", "seconds", "amount"]

# These colours are legible in both themes, and people who are colour-blind can tell them apart.
_BLUE, _RED, _AMBER, _PURPLE, _GREY = "#5b8def", "#e0483e", "#e5a021", "#a56de2", "#8a93a3"
_COLOURS = {
    "ok": "#8fb0ea",
    "error": _RED,
    EXPECTED_SERIES: "#c9ab8b",
    "timeout": _AMBER,
    "invalid_args": _PURPLE,
    "unknown_tool": "#d96ba8",
    "denied": "#5c6675",
    "cancelled": _GREY,
    "paused": "#3fb6b2",
}
_LINE_COLOURS = (_BLUE, _AMBER, _PURPLE)
_SHAPES = ("circle", "square", "triangle-up")
_UNITS: dict[Unit, tuple[Spec, Callable[[float], str]]] = {
    "count": ({"format": ",~f", "tickMinStep": 1}, lambda value: f"{value:,.0f}"),
    "rate": ({"format": ".1~%"}, wording.percent),
    "amount": ({"format": ",.3~r"}, lambda value: f"{value:,.4g}"),
    "seconds": (
        {
            "labelExpr": "datum.value >= 1 ? format(datum.value, ',~f') + ' s'"
            " : format(datum.value * 1000, '~f') + ' ms'"
        },
        wording.duration,
    ),
}
_TIME_LABELS = {"milliseconds": "%H:%M:%S.%L", "seconds": "%H:%M:%S", "minutes": "%H:%M"}
_TIME_LABELS |= {"hours": "%H:%M", "date": "%b %d", "week": "%b %d", "month": "%b %d"}
_TOOLTIP = [{"field": name, "type": "nominal"} for name in ("From", "Series", "Value")]
_LEGEND = {"orient": "bottom", "title": None, "offset": 4, "columnPadding": 10, "columns": 3}
_MAX_MARKS = 12
# A bar fills this share of its bucket's width.
_BAR_SHARE = 0.86
# On the narrowest chart, a label takes this share of the time axis.
_LABEL_SHARE = 0.2


def draw_bars(
    title: str, buckets: TimeBuckets, series: Series, unit: Unit, changes: Sequence[Change] = ()
) -> None:
    """Draw stacked bars, with failures at the bottom so that not only colour tells them apart."""
    names = sorted((name for name in series if any(series[name])), key=lambda name: name == "ok")
    floor = [0.0] * buckets.count
    rows = []
    for name in names:
        for index, value in enumerate(series[name]):
            if value:
                row = _data_row(buckets, index, name, value, unit)
                margin = buckets.seconds * 1000 * _BAR_SHARE / 2
                row |= {"left": row["at"] - margin, "right": row["at"] + margin}
                rows.append(row | {"bottom": floor[index], "y": floor[index] + value})
                floor[index] += value
    colours = [_COLOURS.get(name, _BLUE) for name in names]
    encoding = {
        "x": _time_axis("left"),
        "x2": {"field": "right"},
        "y": _value_axis(unit),
        "y2": {"field": "bottom"},
        "color": _series_encoding(names, colours),
        "tooltip": _TOOLTIP,
    }
    _draw_chart(title, buckets, rows, [{"mark": "rect", "encoding": encoding}], changes)


def draw_lines(
    title: str,
    buckets: TimeBuckets,
    series: Series,
    unit: Unit,
    changes: Sequence[Change] = (),
    *,
    objective: float | None = None,
) -> None:
    """Draw up to three lines, each with its own colour and shape of point."""
    rows = [
        _data_row(buckets, index, name, value, unit)
        for name, values in series.items()
        for index, value in enumerate(values)
        if value is not None
    ]
    names = list(series)
    shared = {
        "x": _time_axis("at"),
        "y": _value_axis(unit),
        "color": _series_encoding(names, _LINE_COLOURS),
    }
    layers: list[Spec] = [
        {"mark": {"type": "line", "strokeWidth": 1.6}, "encoding": shared},
        {
            "mark": {"type": "point", "filled": True, "size": 34, "opacity": 1},
            "encoding": shared | {"shape": _series_encoding(names, _SHAPES), "tooltip": _TOOLTIP},
        },
    ]
    if objective is not None:
        layers.append(
            {
                "data": {"values": [{"y": objective}]},
                "mark": {"type": "rule", "color": _RED, "strokeDash": [4, 4]},
                "encoding": {"y": _value_axis(unit)},
            }
        )
    _draw_chart(title, buckets, rows, layers, changes)


def _draw_chart(
    title: str,
    buckets: TimeBuckets,
    rows: list[Spec],
    layers: list[Spec],
    changes: Sequence[Change],
) -> None:
    """Draw a titled box with the layers over `rows`, and a line at each change."""
    with st.container(border=True, gap=None, height="stretch"):
        draw("parts.chart_title", title=title, buckets=buckets, is_empty=not rows)
        if rows:
            layers = [{"data": {"values": rows}} | layer for layer in layers]
            layers += [_period_layer(buckets), *_change_layers(buckets, changes)]
            padding = {"top": 12, "right": 12, "bottom": 2, "left": 2}
            st.vega_lite_chart({"layer": layers, "padding": padding}, height=205, alt=title)


def _period_layer(buckets: TimeBuckets) -> Spec:
    """Return an invisible layer with a line at each end of the period.

    The layer gives every chart the same time axis, and `zoom.js` uses the two lines to turn a drag
    into times.
    """
    ends = [{"at": _milliseconds(buckets.start_of(index))} for index in (0, buckets.count)]
    mark = {"type": "rule", "opacity": 0, "aria": False}
    encoding = {"x": _time_axis("at")}
    return {"name": "period", "data": {"values": ends}, "mark": mark, "encoding": encoding}


def _change_layers(buckets: TimeBuckets, changes: Sequence[Change]) -> list[Spec]:
    """Return the layers that mark each change with a line and its number in the page's list.

    Changes that are close together share a label, such as `#1–3`.
    """
    numbered = list(enumerate(changes, 1))[-_MAX_MARKS:]
    room = timedelta(seconds=(buckets.edges[-1] - buckets.edges[0]) * _LABEL_SHARE)
    groups: list[list[tuple[int, Change]]] = []
    for number, change in numbered:
        if not groups or change.at - groups[-1][0][1].at >= room:
            groups.append([])
        groups[-1].append((number, change))
    encoding = {"x": _time_axis("at"), "tooltip": _TOOLTIP}
    rules = {
        "data": {"values": [_change_row([one]) for one in numbered]},
        "mark": {"type": "rule", "color": _GREY, "strokeWidth": 1.5},
        "encoding": encoding,
    }
    labels = {
        "data": {"values": [_change_row(group) for group in groups]},
        "mark": {"type": "text", "color": _GREY, "y": -10, "fontWeight": "bold"},
        "encoding": encoding | {"text": {"field": "label"}},
    }
    return [rules, labels] if changes else []


def _change_row(group: Sequence[tuple[int, Change]]) -> Spec:
    """Return the position, label and tooltip for one or more numbered changes."""
    numbers, changes = zip(*group, strict=True)
    kinds = ("rollback" if change.is_rollback else change.kind for change in changes)
    return {
        "at": _milliseconds(changes[0].at),
        "label": f"#{numbers[0]}–{numbers[-1]}" if numbers[1:] else f"#{numbers[0]}",
        "From": _zone.format_moment(changes[0].at),
        "Series": ", ".join(dict.fromkeys(kinds)),
        "Value": ", ".join(f"{change.before} → {change.after}" for change in changes),
    }


def _data_row(buckets: TimeBuckets, index: int, name: str, value: float, unit: Unit) -> Spec:
    """Return the position and tooltip for one value, in the middle of its bucket."""
    start = buckets.start_of(index)
    return {
        "at": _milliseconds(start) + buckets.seconds * 500,
        "y": value,
        "From": _zone.format_moment(start),
        "Series": name,
        "Value": _UNITS[unit][1](value),
    }


def _time_axis(field: str) -> Spec:
    return {
        "field": field,
        "type": "temporal",
        # Vega knows two zones: UTC, and the browser's.
        "scale": {"type": "utc" if _zone.is_utc() else "time"},
        "axis": {"title": None, "tickCount": 4, "format": _TIME_LABELS, "grid": False},
    }


def _value_axis(unit: Unit) -> Spec:
    axis = _UNITS[unit][0] | {"title": None, "tickCount": 4}
    return {"field": "y", "type": "quantitative", "axis": axis, "stack": None}


def _series_encoding(names: Sequence[str], styles: Sequence[object]) -> Spec:
    """Return the encoding that gives each series one of `styles`, which are colours or shapes."""
    scale = {"domain": names, "range": list(styles[: len(names)])}
    # The title names a lone series, unless it is an outcome.
    legend = _LEGEND if len(names) > 1 or _COLOURS.keys() & names else None
    return {"field": "Series", "type": "nominal", "scale": scale, "legend": legend}


def _milliseconds(at: datetime) -> float:
    return at.timestamp() * 1000
