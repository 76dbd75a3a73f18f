"""A web app with a `/metrics` of its own, served as prometheus-client's manual advises."""

import os
import time

from prometheus_client import REGISTRY, CollectorRegistry, Counter, make_wsgi_app, multiprocess

import tooltrace

requests = Counter("app_requests", "The app's own metric.")
registry = REGISTRY
if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
metrics = make_wsgi_app(registry)


@tooltrace.traced(objective=0.9, cost=2)
def lookup(path):
    time.sleep({"/hang": 600}.get(path, 0.01))
    return "Error: no such order" if path == "/fail" else "found"


tooltrace.configure(service="web")


def app(environ, start_response):
    if environ["PATH_INFO"] == "/metrics":
        return metrics(environ, start_response)
    requests.inc()
    start_response("200 OK", [])
    return answer(environ["PATH_INFO"])


def answer(path):
    # The worker's id goes first, so that a test can kill it during the call.
    yield f"{os.getpid()}\n".encode()
    lookup(path)
