"""What differs when the store is read from a server: its clock and its file apply."""

from collections.abc import Iterator
from datetime import UTC, datetime

from tooltrace._analysis.contents import Contents
from tooltrace._analysis.wording import duration
from tooltrace._cli._checkup.line import Line
from tooltrace._config.file_finding import FILE_NAME
from tooltrace._store import Source

_NOTABLE_SECONDS = 60


def server_lines(server: Source, contents: Contents) -> Iterator[Line]:
    if contents.file:
        yield Line(f"Reports follow the server's {contents.file}, and no {FILE_NAME} here.")
    else:
        yield Line(f"The server has no {FILE_NAME}. Reports follow none, not even one here.")
    behind = (server.now() - datetime.now(UTC)).total_seconds()
    if abs(behind) >= _NOTABLE_SECONDS:
        difference = f"{duration(abs(behind))} {'behind' if behind > 0 else 'ahead of'}"
        yield Line(f"This machine's clock is {difference} the server's.", "warning")
