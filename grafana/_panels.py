"""Grafana's JSON for each kind of panel that the dashboards use."""

from string import ascii_uppercase
from typing import Any, NamedTuple

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
SHARE, SECONDS, COUNT, PER_SECOND = "percentunit", "s", "short", "cps"


class Column(NamedTuple):
    """A figure's query and formatting, for a table column or a stat panel."""

    title: str
    query: str
    unit: str = COUNT
    red_over: float | None = None
    decimals: int | None = None


def stat(column: Column, description: str) -> Json:
    """Return a panel that shows one number."""
    return _panel(
        "stat", column.title, description, [_instant_target(column.query)], _field_style(column)
    ) | {
        "options": {
            "colorMode": "value",
            "graphMode": "none",
            "justifyMode": "auto",
            "orientation": "auto",
            "percentChangeColorMode": "standard",
            "reduceOptions": {"calcs": ["lastNotNull"], "values": False},
            "showPercentChange": False,
            "textMode": "value",
            "wideLayout": True,
        }
    }


def graph(
    title: str,
    description: str,
    unit: str,
    lines: dict[str, str],
    *,
    link: str | None = None,
    stacked: bool = False,
    colors: dict[str, str] | None = None,
) -> Json:
    """Return a time series panel. `lines` maps each legend to its query."""
    targets = [
        {"expr": query, "legendFormat": name, "range": True} for name, query in lines.items()
    ]
    defaults = {
        "unit": unit,
        "min": 0,
        "color": {"mode": "palette-classic"},
        # Points show, because the figures of a rarely used tool have gaps between them.
        "custom": {
            "drawStyle": "line",
            "fillOpacity": 40 if stacked else 0,
            "pointSize": 3,
            "showPoints": "never" if stacked else "always",
            "stacking": {"mode": "normal" if stacked else "none"},
        },
        "links": _links(link),
    } | ({"max": 1} if unit == SHARE else {})
    overrides = [
        _override(name, {"color": {"mode": "fixed", "fixedColor": color}})
        for name, color in (colors or {}).items()
    ]
    return _panel("timeseries", title, description, targets, defaults, overrides) | {
        "options": {
            "legend": {
                "calcs": [],
                "displayMode": "list",
                "placement": "bottom",
                "showLegend": True,
            },
            "tooltip": {"mode": "multi", "sort": "desc"},
        }
    }


def bars(title: str, description: str, lines: dict[str, str], link: str | None = None) -> Json:
    """Return a graph of counts, with one stacked bar for each `$__interval`."""
    panel = graph(title, description, COUNT, lines, link=link, stacked=True)
    panel["fieldConfig"]["defaults"]["custom"] |= {"drawStyle": "bars", "fillOpacity": 80}
    return panel | {"interval": "2m", "maxDataPoints": 100}


def heatmap(title: str, description: str, query: str) -> Json:
    """Return a heatmap of a duration histogram's buckets over time."""
    target = {"expr": query, "format": "heatmap", "legendFormat": "{{le}}", "range": True}
    return _panel("heatmap", title, description, [target], {"unit": PER_SECOND}) | {
        "maxDataPoints": 100,
        "options": {
            "calculate": False,
            "cellValues": {"unit": PER_SECOND},
            "color": {
                "exponent": 0.5,
                "fill": "dark-orange",
                "mode": "scheme",
                "reverse": False,
                "scheme": "Oranges",
                "steps": 64,
            },
            "exemplars": {"color": "purple"},
            "filterValues": {"le": 1e-9},
            "legend": {"show": True},
            "showValue": "never",
            "tooltip": {"mode": "single"},
            "yAxis": {"unit": SECONDS},
        },
    }


def table(title: str, description: str, columns: list[Column], link: str | None = None) -> Json:
    """Return a table with a row for each set of labels, sorted by its first column, descending."""
    targets = [_instant_target(column.query) | {"format": "table"} for column in columns]
    # Grafana numbers the value fields only when there are several.
    fields = [f"Value #{ref}" for ref in ascii_uppercase] if len(columns) > 1 else ["Value"]
    names = {field: column.title for field, column in zip(fields, columns, strict=False)}
    overrides = [_override(column.title, _field_style(column)) for column in columns]
    if link:
        overrides.append(_override("tool", {"links": _links(link)}))
    defaults = {
        "color": {"mode": "thresholds"},
        "thresholds": _thresholds(None),
        "custom": {
            "align": "auto",
            "cellOptions": {"type": "color-text"},
            "inspect": False,
            "minWidth": 90,
        },
    }
    return _panel("table", title, description, targets, defaults, overrides) | {
        "options": {
            "frameIndex": 0,
            "showHeader": True,
            "sortBy": [{"displayName": columns[0].title, "desc": True}],
        },
        "transformations": [
            {"id": "merge", "options": {}},
            {"id": "organize", "options": {"excludeByName": {"Time": True}, "renameByName": names}},
        ],
    }


def lay_out(rows: list[list[Json]]) -> list[Json]:
    """Number and position the panels. The panels of a row share its width equally."""
    placed: list[Json] = []
    top = 0
    for row in rows:
        width, height = 24 // len(row), {"stat": 4, "table": 9}.get(row[0]["type"], 8)
        for place, panel in enumerate(row):
            position = {"x": place * width, "y": top, "w": width, "h": height}
            placed.append({"id": len(placed) + 1, "gridPos": position} | panel)
        top += height
    return placed


def _panel(
    kind: str,
    title: str,
    description: str,
    targets: list[Json],
    defaults: Json,
    overrides: list[Json] | None = None,
) -> Json:
    """Return the JSON that panels of every kind have in common."""
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": DATASOURCE,
        "targets": [
            {"refId": ref, "editorMode": "code"} | target
            for ref, target in zip(ascii_uppercase, targets, strict=False)
        ],
        "fieldConfig": {"defaults": defaults, "overrides": overrides or []},
    }


def _instant_target(query: str) -> Json:
    return {"expr": query, "instant": True, "range": False}


def _field_style(column: Column) -> Json:
    style = {"unit": column.unit, "noValue": "-", "thresholds": _thresholds(column.red_over)}
    return style if column.decimals is None else style | {"decimals": column.decimals}


def _thresholds(red_over: float | None) -> Json:
    steps: list[Json] = [{"color": "text", "value": None}]
    if red_over is not None:
        # Grafana's threshold includes its own value, but a figure exactly on the limit is fine.
        steps.append({"color": "red", "value": round(red_over + 1e-6, 6)})
    return {"mode": "absolute", "steps": steps}


def _override(field: str, properties: Json) -> Json:
    """Return settings that apply to only one named field of a panel."""
    return {
        "matcher": {"id": "byName", "options": field},
        "properties": [{"id": name, "value": value} for name, value in properties.items()],
    }


def _links(url: str | None) -> list[Json]:
    return [{"title": "Open this tool", "url": url}] if url else []
