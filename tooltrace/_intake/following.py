"""Waits for files to change, for `import --follow`."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Event

from tooltrace._intake.folders import list_files

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
# Pausing this much longer than the last look took keeps a large, busy file from taking a core.
_PAUSE_PER_SECOND_SPENT = 4


def poll_for_changes(names: Sequence[str], store: Path, stop: Event) -> Iterator[None]:
    """Yield at once, and then whenever a file has come or changed, until `stop` is set.

    The store is not opened in between, so its other readers never wait.
    """
    known = None
    while not stop.is_set():
        began, is_first = time.monotonic(), known is None
        if (files := list_files(names, store).files) != known:
            known = files
            yield
        # The first look may read years of files.
        spent = 0 if is_first else time.monotonic() - began
        stop.wait(min(max(_PAUSE_PER_SECOND_SPENT * spent, _SHORTEST_PAUSE), _LONGEST_PAUSE))
