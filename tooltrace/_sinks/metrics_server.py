"""Serves `/metrics` on a port, for programs that have none of their own."""

import os
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, multiprocess, start_http_server

from tooltrace._guard import reraise_interrupt, warn_once
from tooltrace._sinks.forking import register_after_fork

_Address = tuple[str, int, CollectorRegistry]
_serving: tuple[_Address, WSGIServer | None] | None = None


def serve_metrics(host: str, port: int | None, registry: CollectorRegistry) -> None:
    """Serve `registry` at this address, and stop any earlier server. A busy port is a warning."""
    global _serving
    if _serving is not None:
        address, server = _serving
        if address == (host, port, registry):
            return
        _serving = None
        if server is not None:
            server.shutdown()
            server.server_close()
    if port is None:
        return
    try:
        server, _ = start_http_server(port, host, _with_other_workers(registry))
    except (OSError, ValueError) as error:
        reraise_interrupt(error)
        warn_once(f"metrics port {port}", f"cannot serve metrics on {host}:{port}: {error}")
    else:
        _serving = (host, port, registry), server


def _with_other_workers(registry: CollectorRegistry) -> CollectorRegistry:
    """Return a registry of all workers' counts in multiprocess mode, and otherwise `registry`."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return registry
    combined = CollectorRegistry()
    multiprocess.MultiProcessCollector(combined)  # type: ignore[no-untyped-call]
    return combined


def _reset_after_fork() -> None:
    """Close the socket in a forked child, which would hold the port with no thread to answer."""
    global _serving
    if _serving is not None and _serving[1] is not None:
        _serving[1].socket.close()
        _serving = _serving[0], None


register_after_fork(_reset_after_fork)
