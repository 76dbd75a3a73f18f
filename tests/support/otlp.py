"""OTLP exports as other tracers send them, and a real `tooltrace serve` to send them to."""

import base64
import itertools
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from support.processes import running
from tooltrace._store import open_store

TRACE = "5b8efff798038103d269b633813fc60c"
_EPOCH_NS = (int(time.time()) - 600) * 10**9
_numbers = itertools.count(1)


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    kind = {str: "string", bool: "bool", int: "int", float: "double"}[type(value)]
    return {f"{kind}Value": str(value) if kind == "int" else value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(attributes, *, start=0, seconds=0.5, parent=None, error=None, raised=None, **fields):
    """`start` is in seconds from a moment ten minutes ago, and `raised` a class and a message."""
    begins = _EPOCH_NS + round(start * 1e9)
    made = {
        "traceId": TRACE,
        "spanId": f"{next(_numbers):016x}",
        "parentSpanId": parent["spanId"] if parent else "",
        "name": "span",
        "startTimeUnixNano": str(begins),
        "endTimeUnixNano": str(begins + round(seconds * 1e9)),
        "attributes": pairs(attributes),
    }
    if error is not None or raised:
        made["status"] = {"code": 2, "message": error or ""}
    if raised:
        details = dict(zip(("exception.type", "exception.message"), raised, strict=True))
        made["events"] = [{"name": "exception", "attributes": pairs(details)}]
    return made | fields


def tool_span(tool="search", *, arguments=None, result=None, extra=None, **options):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }
    return span({k: v for k, v in attributes.items() if v is not None} | (extra or {}), **options)


def export(*spans, service="shop", scope="tracer"):
    resource = {"attributes": pairs({"service.name": service})}
    scoped = {"scope": {"name": scope}, "spans": list(spans)}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scoped]}]}


def in_protobuf(*spans, **options):
    def encoded(made):
        ids = ("traceId", "spanId", "parentSpanId")
        return made | {key: base64.b64encode(bytes.fromhex(made[key])).decode() for key in ids}

    document = export(*map(encoded, spans), **options)
    return ParseDict(document, ExportTraceServiceRequest()).SerializeToString()


def stored(folder, where="true", **values):
    with open_store(folder).session() as session:
        return list(session.records(where, values))


def samples(page):
    """Return a metrics page as {(name, sorted labels): value}."""
    return {
        (sample.name, tuple(sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if not sample.name.endswith("_created")
    }


def total(found, name="tooltrace_calls_total", **labels):
    return sum(v for (n, held), v in found.items() if n == name and labels.items() <= set(held))


@contextmanager
def serving(folder, env=None, port=0, *, with_grpc=False):
    """Yield an HTTP client of a server on this store. `client.pid` is the server's."""
    command = (sys.executable, "-m", "tooltrace", "serve", "--store", folder, "--port", port)
    command += ("--grpc-port", 0) * with_grpc
    with running(*command, env=env, stdout=subprocess.PIPE, text=True) as server:
        address = server.stdout.readline().split()[1].removesuffix("/metrics")
        with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
            client.pid, client.process = server.pid, server
            if with_grpc:
                client.grpc = [server.stdout.readline() for _ in range(3)][-1].split()[1]
            yield client
