"""A stand-in for a fleet's servers, on loopback: `python fleet_server.py FOLDER PORT`.

The engine is real: chdb is ClickHouse in process. Before it stands as much of ClickHouse's HTTP
interface as clickhouse-connect uses, and at /DATABASE/v1/traces an OTLP receiver that lays spans
out as the Collector's ClickHouse exporter does.
"""

import base64
import email
import json
import sys
import urllib.request
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.processes import ROOT, free_port, running, wait_for
from tooltrace._sinks.spans.host import HostSpans
from tooltrace._sinks.spans.turns import TurnSpans
from tooltrace._store.clickhouse.script import SCRIPT

USER, PASSWORD = "reader", "s3cret/p@ss#word"
_AUTHORIZATION = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
_NOT_SETTINGS = {"database", "query_id", "wait_end_of_query", "client_protocol_version"}
_MAP = "Map(LowCardinality(String), String)"
# The columns, keys and codec of the Collector's table, without its skip indexes.
_SPAN_COLUMNS = {
    "Timestamp": "DateTime64(9)",
    **dict.fromkeys(("TraceId", "SpanId", "ParentSpanId", "TraceState"), "String"),
    **dict.fromkeys(("SpanName", "SpanKind", "ServiceName"), "LowCardinality(String)"),
    **dict.fromkeys(("ResourceAttributes", "SpanAttributes"), _MAP),
    **dict.fromkeys(("ScopeName", "ScopeVersion", "StatusMessage"), "String"),
    "Duration": "UInt64",
    "StatusCode": "LowCardinality(String)",
    "Events": f"Nested(Timestamp DateTime64(9), Name LowCardinality(String), Attributes {_MAP})",
    "Links": f"Nested(TraceId String, SpanId String, TraceState String, Attributes {_MAP})",
}
_CREATE_SPANS = f"""
CREATE TABLE otel_traces ({", ".join(f"{n} {t} CODEC(ZSTD(1))" for n, t in _SPAN_COLUMNS.items())})
ENGINE = MergeTree PARTITION BY toDate(Timestamp)
ORDER BY (ServiceName, SpanName, toDateTime(Timestamp))"""


class Fleet:
    """The running stand-in, as a test sees it."""

    def __init__(self, port):
        self.port = port

    def url(self, database, password=PASSWORD):
        return f"clickhouse://{USER}:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def otlp_endpoint(self, database):
        return f"http://127.0.0.1:{self.port}/{database}/v1/traces"

    def execute(self, sql, database="default"):
        address = f"http://127.0.0.1:{self.port}/?database={database}"
        request = urllib.request.Request(address, sql.encode(), {"Authorization": _AUTHORIZATION})
        with urllib.request.urlopen(request) as response:
            return response.read().decode()

    def cpu_seconds(self):
        events = "'UserTimeMicroseconds', 'SystemTimeMicroseconds'"
        return (
            int(self.execute(f"SELECT sum(value) FROM system.events WHERE name IN ({events})"))
            / 1e6
        )

    def create(self, database):
        self.execute(f"CREATE DATABASE {database}")
        self.execute(_CREATE_SPANS, database)

    def add_view(self, database, script=SCRIPT):
        self.execute(script, database)


@contextmanager
def fleet_in(folder):
    fleet = Fleet(free_port())
    # A zone that is not UTC, as many servers have.
    environment = {"PYTHONPATH": str(ROOT / "tests"), "TZ": "Asia/Shanghai"}
    with running(sys.executable, __file__, folder, fleet.port, env=environment):
        wait_for(lambda: fleet.execute("SELECT 1"))
        yield fleet


def export(records, endpoint, offers=()):
    """Send records and offers through the recorder's span output. Returns the bytes sent."""
    finished = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(finished))
    output = HostSpans(provider)
    turns = TurnSpans(output.write_turn, output.writer)
    for offer in offers:
        turns.on_offer(offer)
    records, sent = iter(records), 0
    while batch := list(islice(records, 2000)):
        for record in batch:
            output.open(record).on_end(record)
        body = encode_spans(finished.get_finished_spans()).SerializeToString()
        urllib.request.urlopen(endpoint, body).close()
        finished.clear()
        sent += len(body)
    return sent


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return getattr(value, kind)


def _texts(attributes):
    values = {pair.key: _value(pair.value) for pair in attributes}
    return {key: v if isinstance(v, str) else json.dumps(v) for key, v in values.items()}


def _time(nanoseconds):
    return f"{nanoseconds // 10**9}.{nanoseconds % 10**9:09d}"


def _rows(request):
    for batch in request.resource_spans:
        resource = _texts(batch.resource.attributes)
        for scoped in batch.scope_spans:
            for span in scoped.spans:
                yield {
                    "Timestamp": _time(span.start_time_unix_nano),
                    "TraceId": span.trace_id.hex(),
                    "SpanId": span.span_id.hex(),
                    "ParentSpanId": span.parent_span_id.hex(),
                    "SpanName": span.name,
                    "ServiceName": resource.get("service.name", ""),
                    "ResourceAttributes": resource,
                    "ScopeName": scoped.scope.name,
                    "SpanAttributes": _texts(span.attributes),
                    "Duration": span.end_time_unix_nano - span.start_time_unix_nano,
                    "StatusCode": ("Unset", "Ok", "Error")[span.status.code],
                    "StatusMessage": span.status.message,
                    "Events.Timestamp": [_time(event.time_unix_nano) for event in span.events],
                    "Events.Name": [event.name for event in span.events],
                    "Events.Attributes": [_texts(event.attributes) for event in span.events],
                }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        address = urlsplit(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            if address.path.endswith("/v1/traces"):
                rows = "\n".join(map(json.dumps, _rows(ExportTraceServiceRequest.FromString(body))))
                insert = f"INSERT INTO otel_traces FORMAT JSONEachRow {rows}"
                self._reply(200, self._run(insert, {"database": address.path.split("/")[1]}))
            elif self.headers["Authorization"] != _AUTHORIZATION:
                # It echoes the password, as a careless proxy might.
                given = base64.b64decode(self.headers.get("Authorization", "")[6:])
                self._reply(403, b"Code: 516. Authentication failed\nfor " + given)
            else:
                options = dict(parse_qsl(address.query, True)) | self._form(body)
                self._reply(200, self._run(options.pop("query", body.decode()), options))
        except RuntimeError as error:
            self._reply(500, str(error).encode())

    def _form(self, body):
        """The driver sends a form when the parameters are too long for an address."""
        form = email.message_from_bytes(f"{self.headers}".encode() + body)
        return {
            part.get_param("name", header="Content-Disposition"): part.get_payload(
                decode=True
            ).decode()
            for part in (form.get_payload() if form.is_multipart() else ())
        }

    def _run(self, sql, options):
        params = {name[6:]: text for name, text in options.items() if name.startswith("param_")}
        with closing(self.server.connect()) as engine:
            engine.query(f"USE `{options.get('database', 'default')}`")
            names = [n for n in sorted(options.keys() - _NOT_SETTINGS) if n[:6] != "param_"]
            if names:
                engine.query("SET " + ", ".join(f"{name} = '{options[name]}'" for name in names))
            output = "Native" if sql.rstrip().endswith("FORMAT Native") else "TabSeparated"
            return engine.query(sql, output, params=params).bytes()

    def _reply(self, status, body):
        self.send_response(status)
        if status != 200:
            self.send_header("X-ClickHouse-Exception-Code", "1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    import chdb

    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), _Handler)
    server.connect = lambda: chdb.connect(str(Path(sys.argv[1])))
    with closing(server.connect()):  # The engine stops with its last connection.
        server.serve_forever()
