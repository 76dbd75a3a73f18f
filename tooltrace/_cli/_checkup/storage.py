"""Checks whether calls can reach the store, and reports what it holds."""

import os
from collections.abc import Iterator
from pathlib import Path

from tooltrace._analysis.contents import Contents
from tooltrace._analysis.wording import counted
from tooltrace._cli._checkup.line import Line
from tooltrace._cli._terminal import local_time
from tooltrace._config import Server

_SERVICES_SHOWN = 8


def writing_lines(location: Path | Server | str) -> Iterator[Line]:
    """Yield what would keep a program from writing to a folder or to ClickHouse."""
    if isinstance(location, Server):
        return
    if isinstance(location, str):
        yield Line("Programs do not write to ClickHouse: a Collector fills it from their spans.")
        return
    if obstacle := write_obstacle(location):
        yield Line(f"no call can be stored: {obstacle} is not a writable folder", "mistake")
    elif not os.path.lexists(location):
        yield Line("It does not exist yet. The first call will create it.")


def write_obstacle(folder: Path) -> Path | None:
    """Return the path that keeps `folder` from being made or written to, if there is one."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    is_writable = os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)  # noqa: PTH112
    return None if is_writable else nearest


def content_lines(contents: Contents) -> Iterator[Line]:
    """Yield each service's count and latest call, or what to try if the store is empty."""
    services = contents.services
    for service, calls, latest in services[:_SERVICES_SHOWN]:
        yield Line(f"{service}: {counted(calls, 'call')}, the latest at {local_time(latest)}")
    if others := services[_SERVICES_SHOWN:]:
        yield Line(f"And {counted(len(others), 'other service')}.")
    if running := contents.running_calls:
        yield Line(f"{counted(running, 'call')} started and will show on ending.")
    elif not services:
        yield Line("It holds no calls.", "warning")
        yield Line(
            "Start the program with `tooltrace run`, or add `import tooltrace.auto`.", depth=1
        )
        yield Line("If it has that, check that it has the same user and TOOLTRACE_STORE.", depth=1)
