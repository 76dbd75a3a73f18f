"""Pins what the model is told, so that a change to it is reviewed like one to a prompt."""

import difflib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tooltrace._errors import InputError
from tooltrace._rules.checks.definition import Definition
from tooltrace._rules.checks.problems import Problem, problem

FORMAT = 1


class _Pinned(msgspec.Struct):
    description: str
    parameters: dict[str, Any]


class _Snapshot(msgspec.Struct):
    format: int
    tools: dict[str, _Pinned]


def compare(tools: Sequence[Definition], path: Path) -> Iterator[Problem]:
    saved, current = _read(path), _pin(tools)
    if saved is None:
        raise InputError(f"there is no snapshot at {path}: write it with --update")
    for name in sorted(saved.keys() | current.keys()):
        before, after = _lines(saved.get(name)), _lines(current.get(name))
        # By value too, since formatters write 1.0 as 1.
        if before != after and saved.get(name) != current.get(name):
            change = "is new" if not before else "is gone" if not after else "has changed"
            diff = difflib.unified_diff(before, after, path.name, "now", lineterm="")
            yield problem(
                "definition-changed", name, f"it {change} since the snapshot", "\n".join(diff)
            )


def update(tools: Sequence[Definition], path: Path) -> None:
    """Write the snapshot. A file that is something else is refused, and not overwritten."""
    current = _pin(tools)
    if _read(path) == current:
        return
    content = msgspec.to_builtins(_Snapshot(FORMAT, current))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(f"{_dumped(content)}\n".encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _pin(tools: Sequence[Definition]) -> dict[str, _Pinned]:
    return {t.name: _Pinned(t.description, json.loads(_dumped(t.schema))) for t in tools}


def _read(path: Path) -> dict[str, _Pinned] | None:
    try:
        data = path.read_bytes()
        # Given bytes, json takes UTF-8, -16 and -32, with or without a BOM.
        snapshot = msgspec.convert(json.loads(data), _Snapshot) if data.strip() else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path} is not a snapshot ({error}): repair or delete it") from None
    if snapshot is not None and snapshot.format > FORMAT:
        raise InputError(f"{path} has format {snapshot.format}: upgrade agent-tooltrace")
    return None if snapshot is None else snapshot.tools


def _lines(tool: _Pinned | None) -> list[str]:
    if tool is None:
        return []
    sections = {"description:": tool.description, "parameters:": _dumped(tool.parameters)}
    return [
        line
        for heading, text in sections.items()
        for line in (heading, *(f"  {line}" for line in text.split("\n")))
    ]


def _dumped(value: object) -> str:
    return json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False, default=str)
