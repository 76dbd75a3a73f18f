"""OTLP receivers on loopback."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service


def spans_in(requests):
    """Return each span's name, status code and attributes, its resource's among them."""

    def plain(attributes):
        return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}

    return [
        {"name": span.name, "status": span.status.code}
        | plain(group.resource.attributes)
        | plain(span.attributes)
        for request in requests
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


class Requests(list):
    """What a collector was sent, and the headers that came with it."""

    def __init__(self):
        self.headers = {}


def reply(rejected):
    return messages.ExportTraceServiceResponse(partial_success={"rejected_spans": rejected})


@contextmanager
def http_collector(status=200, delay=0, rejected=0, path="/v1/traces", port=0, location=None):
    """`status` may be a list of those of the first requests, after which it is 200."""
    requests = Requests()
    statuses = chain(status, repeat(200)) if isinstance(status, list) else repeat(status)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == path:
                requests.headers |= {name.lower(): text for name, text in self.headers.items()}
                requests.append(messages.ExportTraceServiceRequest.FromString(body))
            time.sleep(delay)
            self.send_response(next(statuses))
            if location:
                self.send_header("Location", location)
            answer = reply(rejected).SerializeToString()
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@contextmanager
def grpc_collector(rejected=0, port=0):
    requests = Requests()

    class Servicer(service.TraceServiceServicer):
        def Export(self, request, context):
            requests.append(request)
            requests.headers |= dict(context.invocation_metadata())
            return reply(rejected)

    server = grpc.server(ThreadPoolExecutor(1))
    service.add_TraceServiceServicer_to_server(Servicer(), server)
    port = server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    yield f"grpc://127.0.0.1:{port}", requests
    server.stop(0).wait()
