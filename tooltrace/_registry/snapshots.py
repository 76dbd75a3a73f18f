"""Saves tool definitions to a file and compares them with it, so that changes get reviewed."""

import difflib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tooltrace._errors import InputError
from tooltrace._rules.checks.definition import CheckedTool
from tooltrace._rules.checks.problems import DefinitionProblem, make_problem

FORMAT = 1


class _SavedTool(msgspec.Struct):
    description: str
    parameters: dict[str, Any]


class _SnapshotFile(msgspec.Struct):
    format: int
    tools: dict[str, _SavedTool]


def compare(tools: Sequence[CheckedTool], path: Path) -> Iterator[DefinitionProblem]:
    """Yield a problem, with a diff, for each tool that is new, gone or changed since the file."""
    saved, current = _read_snapshot(path), _to_saved_tools(tools)
    if saved is None:
        raise InputError(f"there is no snapshot at {path}: write it with --update")
    for name in sorted(saved.keys() | current.keys()):
        before, after = _lines_for_diff(saved.get(name)), _lines_for_diff(current.get(name))
        # By value too, since formatters write 1.0 as 1.
        if before != after and saved.get(name) != current.get(name):
            change = "is new" if not before else "is gone" if not after else "has changed"
            diff = difflib.unified_diff(before, after, path.name, "now", lineterm="")
            yield make_problem(
                "definition-changed", name, f"it {change} since the snapshot", "\n".join(diff)
            )


def update(tools: Sequence[CheckedTool], path: Path) -> None:
    """Write the snapshot. A file that is something else is refused, and not overwritten."""
    current = _to_saved_tools(tools)
    if _read_snapshot(path) == current:
        return
    content = msgspec.to_builtins(_SnapshotFile(FORMAT, current))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(f"{_format_json(content)}\n".encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _to_saved_tools(tools: Sequence[CheckedTool]) -> dict[str, _SavedTool]:
    """Return the tools by name, as they would read back from a snapshot."""
    return {t.name: _SavedTool(t.description, json.loads(_format_json(t.schema))) for t in tools}


def _read_snapshot(path: Path) -> dict[str, _SavedTool] | None:
    """Return a snapshot's tools, or None if the file is missing or empty."""
    try:
        data = path.read_bytes()
        # Given bytes, json takes UTF-8, -16 and -32, with or without a BOM.
        snapshot = msgspec.convert(json.loads(data), _SnapshotFile) if data.strip() else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path} is not a snapshot ({error}): repair or delete it") from None
    if snapshot is not None and snapshot.format > FORMAT:
        raise InputError(f"{path} has format {snapshot.format}: upgrade agent-tooltrace")
    return None if snapshot is None else snapshot.tools


def _lines_for_diff(tool: _SavedTool | None) -> list[str]:
    """Return a tool's description and parameters as lines, or none if there is no tool."""
    if tool is None:
        return []
    sections = {"description:": tool.description, "parameters:": _format_json(tool.parameters)}
    return [
        line
        for heading, text in sections.items()
        for line in (heading, *(f"  {line}" for line in text.split("\n")))
    ]


def _format_json(value: object) -> str:
    return json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False, default=str)
