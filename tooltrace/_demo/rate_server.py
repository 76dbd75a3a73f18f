"""Serves exchange rates on loopback, and fails now and then."""

import itertools
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Units for one US dollar. The currencies are real, and the rates are round examples.
RATES = {"EUR": 0.9, "GBP": 0.8, "JPY": 150.0, "CNY": 7.2, "CHF": 0.85, "BRL": 5.5, "INR": 85.0}
# Requests for this one hang for longer than the client waits.
HANGING_CURRENCY = "ARS"
CLIENT_TIMEOUT_SECONDS = 0.15
_FAILS_ONE_IN = 3


@contextmanager
def rate_server() -> Iterator[int]:
    """Serve `/CURRENCY` for the length of the block, and yield the port."""
    requests = itertools.count()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            currency = self.path.lstrip("/")
            if currency == HANGING_CURRENCY:
                time.sleep(2 * CLIENT_TIMEOUT_SECONDS)
                return
            time.sleep(0.015)
            self.send_response(503 if next(requests) % _FAILS_ONE_IN == 0 else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"rate": RATES.get(currency)}).encode())

        def log_message(self, format: str, *args: object) -> None:
            """Log nothing, since that would break up the progress bar."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
