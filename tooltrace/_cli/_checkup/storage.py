"""Checks whether calls can reach the store, and reports what it holds."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from tooltrace._analysis.contents import StoreContents
from tooltrace._analysis.wording import duration, plural
from tooltrace._cli._checkup.line import Line
from tooltrace._cli._terminal import local_time
from tooltrace._config import Server
from tooltrace._config.file_finding import FILE_NAME
from tooltrace._store import Source

_SERVICES_SHOWN = 8
_NOTABLE_SECONDS = 60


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


def content_lines(contents: StoreContents) -> Iterator[Line]:
    """Yield each service's count and latest call, or what to try if the store is empty."""
    services = contents.services
    for service, calls, latest in services[:_SERVICES_SHOWN]:
        yield Line(f"{service}: {plural(calls, 'call')}, the latest at {local_time(latest)}")
    if others := services[_SERVICES_SHOWN:]:
        yield Line(f"And {plural(len(others), 'other service')}.")
    if running := contents.running_calls:
        yield Line(f"{plural(running, 'call')} started and will show on ending.")
    elif not services:
        yield Line("It holds no calls.", "warning")
        yield Line(
            "Start the program with `tooltrace run`, or add `import tooltrace.auto`.", depth=1
        )
        yield Line("If it has that, check that it has the same user and TOOLTRACE_STORE.", depth=1)


def server_lines(server: Source, contents: StoreContents) -> Iterator[Line]:
    """Yield whose `tooltrace.toml` a server's reports follow, and any large clock offset."""
    if contents.file:
        yield Line(f"Reports follow the server's {contents.file}, and no {FILE_NAME} here.")
    else:
        yield Line(f"The server has no {FILE_NAME}. Reports follow none, not even one here.")
    behind = (server.now() - datetime.now(UTC)).total_seconds()
    if abs(behind) >= _NOTABLE_SECONDS:
        difference = f"{duration(abs(behind))} {'behind' if behind > 0 else 'ahead of'}"
        yield Line(f"This machine's clock is {difference} the server's.", "warning")
