"""Moves what a docstring says about parameters from the description to the schema.

Only the lines that were understood are removed, so whatever else it tells the model is kept.
"""

import inspect
import re
from collections.abc import Collection

_HEADING = re.compile(
    r"(?i)((keyword |other )?(args|arguments|parameters|params)|参数(说明)?)[:：]?"
)
_RULE = re.compile(r"-{3,}")
_SPHINX = re.compile(r":(?P<field>param|type) (?:[^:]* )?(?P<name>\w+):(?P<text>.*)")
_GOOGLE = re.compile(r"(?:[-*] )?`?(?P<name>\w+)`? ?(?:[(（].*?[)）])? ?(?:[:：]| - )(?P<text>.*)")
_NUMPY = re.compile(r"(?P<name>\w+)(?: ?:.*)?(?P<text>)")


def split_docstring(docstring: str | None, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Return the description, and the text for each of the parameters in `names`."""
    lines = inspect.cleandoc(docstring or "").splitlines()
    kept: list[str] = []
    described: dict[str, str] = {}
    style: re.Pattern[str] | None = None
    heading: list[str] = []
    at = 0
    while at < len(lines):
        line, text = lines[at], lines[at].strip()
        at += 1
        if _HEADING.fullmatch(text):
            style, heading = _GOOGLE, [line]
            continue
        if heading and _RULE.fullmatch(text):
            style, heading = _NUMPY, [*heading, line]
            continue
        entry = _SPHINX.fullmatch(text) or (style.fullmatch(text) if style else None)
        if entry is None or entry["name"] not in names:
            if text:
                kept += heading
                style, heading = style if entry and entry["text"] else None, []
            kept.append(line)
            continue
        heading = []
        parts = [entry["text"].strip()]
        while (
            at < len(lines) and lines[at].strip() and _indent_width(lines[at]) > _indent_width(line)
        ):
            parts.append(lines[at].strip())
            at += 1
        if entry.groupdict().get("field") != "type":
            described[entry["name"]] = " ".join(parts).strip()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), described


def _indent_width(line: str) -> int:
    return len(line) - len(line.lstrip())
