"""The `/metrics` port, for programs that have none of their own."""

import os
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, multiprocess, start_http_server

from tooltrace._guard import reraise_interrupt, warn_once
from tooltrace._sinks.forking import register_after_fork

_Address = tuple[str, int, CollectorRegistry]
_serving: tuple[_Address, WSGIServer | None] | None = None


def serve_metrics(host: str, port: int | None, registry: CollectorRegistry) -> None:
    """Serve `registry` there and nowhere else. A port that cannot be had is one warning."""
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
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return registry
    combined = CollectorRegistry()
    multiprocess.MultiProcessCollector(combined)  # type: ignore[no-untyped-call]
    return combined


def _reset_after_fork() -> None:
    """A child has the socket but not the thread, and would hold the port without answering."""
    global _serving
    if _serving is not None and _serving[1] is not None:
        _serving[1].socket.close()
        _serving = _serving[0], None


register_after_fork(_reset_after_fork)
