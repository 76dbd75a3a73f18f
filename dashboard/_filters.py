"""Draws the menus that narrow a page to a service, a tool, or a value of any key."""

from collections import Counter

import streamlit as st

from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.scope import Scope

from . import _controls
from ._address import WHERE, QueryChanges

_EVERY_SERVICE = "All services"
_EVERY_TOOL = "All tools"


def draw_service_menu(names: list[str]) -> None:
    options = {name: {"service": name, "in": None} for name in names}
    every = {_EVERY_SERVICE: {"service": None, "in": None}}
    current = st.query_params.get("service") or _EVERY_SERVICE
    _controls.draw_menu("Service", every | options, current, width=165)


def draw_value_menu(values: dict[str, list[str]]) -> None:
    """Draw the menu that adds a `where` filter, given each key's values."""
    options = {f"{key} = {v}": {WHERE + key: v} for key in values for v in values[key]}
    _controls.draw_menu(
        "Choose, or type key=value", options, None, parse_typed=_parse_typed_value, width=300
    )


def draw_tool_switcher(keys: list[ToolKey], service: str | None, tool: str | None) -> None:
    """Draw the Tool page's menu, which lists a name once for each service that has it."""
    uses = Counter(name for _, name in keys)
    labels = {key: f"{key[1]} · {key[0]}" if uses[key[1]] > 1 else key[1] for key in keys}
    options = {label: {"tool": key[1], "in": key[0]} for key, label in labels.items()}
    _controls.draw_menu("Tool", options, labels.get((service or "", tool or ""), tool), width=340)


def draw_tool_filter(keys: list[ToolKey]) -> None:
    """Draw the menu that narrows a list to one tool name, in any service."""
    options = {_EVERY_TOOL: {"tool": None}} | {name: {"tool": name} for _, name in keys}
    _controls.draw_menu("Tool", options, st.query_params.get("tool") or _EVERY_TOOL, width=300)


def _parse_typed_value(text: str) -> QueryChanges:
    """Return the change to the address for a typed `key=value`."""
    [(key, [value])] = Scope.parse(where=text).where
    return {WHERE + key: value}
