"""Checks whether a program started here could ship its calls to a server."""

import os
from collections.abc import Iterator
from contextlib import closing

from tooltrace._analysis.wording import duration, plural
from tooltrace._cli._checkup.line import Line
from tooltrace._cli._checkup.storage import write_obstacle
from tooltrace._config import SERVE_TOKEN_VARIABLE, SPOOL_VARIABLE, ResolvedSettings, Server
from tooltrace._model import journal_format
from tooltrace._sinks.shipping import spool
from tooltrace._sinks.shipping.client import Client, ShippingError
from tooltrace._sinks.spans.providers import wants_export


def shipping_lines(server: Server, *, is_reader: bool) -> Iterator[Line]:
    """Try an empty shipment, and check the spool. `is_reader` says that a read token is set."""
    if is_reader and not os.environ.get(SERVE_TOKEN_VARIABLE, "").strip():
        yield Line(f"Shipping was not tried, since {SERVE_TOKEN_VARIABLE} is not set.")
        return
    client = Client(server)
    try:
        with closing(client.connection):
            client.send(f"0-{os.urandom(6).hex()}-{os.getpid()}", b"")
    except ShippingError as error:
        yield Line(f"calls would wait in the spool: {error}", "mistake")
    else:
        yield Line("The server takes calls from here.")
    if client.clock_offset:
        yield Line(f"Their times are corrected by {duration(abs(client.clock_offset))}.")
    folder = spool.folder_for(server)
    if (obstacle := write_obstacle(folder)) is None:
        waiting = plural(len(journal_format.list_segments(folder)), "file")
        yield Line(f"Calls wait in {folder}, which holds {waiting} of them.")
    else:
        yield Line(f"{obstacle} is not a writable folder, so calls wait in memory.", "warning")
        yield Line(f"A killed program loses those. Set {SPOOL_VARIABLE} to a folder.", depth=1)


def spans_only_lines(settings: ResolvedSettings) -> Iterator[Line]:
    """Yield what is missed when the store is off and only spans are exported."""
    if wants_export(settings):
        yield Line(
            "Spans alone show no call that hangs or whose process is killed, and no results. "
            "Those that are queued are lost with the process.",
            depth=1,
        )
        yield Line(
            "If they go to `tooltrace serve`, set TOOLTRACE_STORE to its URL instead.", depth=1
        )
