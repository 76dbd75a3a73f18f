"""One tracer in a process of its own, timing whichever case `overhead.py` names on stdin.

Every exporter encodes its spans as OTLP and then discards them: nothing leaves the process. Only
shipped calls really go to a server, on loopback, and the cost of sending them is counted.
"""

import asyncio
import atexit
import contextlib
import functools
import inspect
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

PROSE = ("The quick brown fox jumps over the lazy dog, and then takes a rest. " * 1500)[:100_000]
ROWS = {
    "rows": [
        {"id": 1000 + n, "name": f"Desk lamp {n}", "price": 19.5 + n, "in_stock": n % 3 > 0}
        for n in range(10)
    ],
    "total": 10,
}
# Few enough that no exporter's queue overflows before the flush.
CALLS_A_BATCH = 200


class EncodingExporter(SpanExporter):
    exported = 0

    def export(self, spans):
        encode_spans(spans).SerializeToString()
        EncodingExporter.exported += len(spans)
        return SpanExportResult.SUCCESS


def exporting_provider():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(EncodingExporter()))
    trace.set_tracer_provider(provider)
    return provider


def around(enter):
    """Make a decorator of a context manager that is given the call and yields a result taker."""

    def decorate(function):
        @functools.wraps(function)
        def wrapper(**arguments):
            with enter(function.__name__, arguments) as take:
                take(result := function(**arguments))
            return result

        @functools.wraps(function)
        async def async_wrapper(**arguments):
            with enter(function.__name__, arguments) as take:
                take(result := await function(**arguments))
            return result

        return async_wrapper if inspect.iscoroutinefunction(function) else wrapper

    return decorate


# Each contender gives its decorator, and a function that sets up LangChain and gives its callbacks.


def bare():
    return (lambda function: function), list


def baseline():
    """What a user writes by hand: a span, a counter and a histogram."""
    from langchain_core.callbacks import BaseCallbackHandler
    from prometheus_client import Counter, Histogram

    tracer = exporting_provider().get_tracer("baseline")
    calls = Counter("calls", "Calls.", ["tool", "status"])
    latency = Histogram("latency", "Latency.", ["tool"])

    def count(span, name, result, began):
        span.set_attribute("output.length", len(str(result)))
        calls.labels(name, "ok").inc()
        latency.labels(name).observe(time.perf_counter() - began)

    def decorate(function):
        name = function.__name__

        def wrapper(**arguments):
            with tracer.start_as_current_span(name) as span:
                span.set_attribute("arguments", json.dumps(arguments))
                began = time.perf_counter()
                count(span, name, result := function(**arguments), began)
                return result

        async def async_wrapper(**arguments):
            with tracer.start_as_current_span(name) as span:
                span.set_attribute("arguments", json.dumps(arguments))
                began = time.perf_counter()
                count(span, name, result := await function(**arguments), began)
                return result

        return async_wrapper if inspect.iscoroutinefunction(function) else wrapper

    running = {}

    class Handler(BaseCallbackHandler):
        run_inline = True

        def on_tool_start(self, serialized, text, *, run_id, inputs, **_):
            span = tracer.start_span(serialized["name"])
            span.set_attribute("arguments", json.dumps(inputs))
            token = context.attach(trace.set_span_in_context(span))
            running[run_id] = span, token, serialized["name"], time.perf_counter()

        def on_tool_end(self, output, *, run_id, **_):
            span, token, name, began = running.pop(run_id)
            count(span, name, output, began)
            context.detach(token)
            span.end()

    return decorate, lambda: [Handler()]


def tooltrace_default():
    import tooltrace

    return tooltrace.traced, lambda: tooltrace.instrument() or []


def tooltrace_shipped():
    command = (sys.executable, "-m", "tooltrace", "serve", "--port", "0")
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    atexit.register(lambda: server.terminate() or server.wait())
    os.environ["TOOLTRACE_SPOOL"] = os.environ["TOOLTRACE_STORE"] + "-spool"
    os.environ["TOOLTRACE_STORE"] = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
    return tooltrace_default()


def tooltrace_exporter():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    OTLPSpanExporter.export = EncodingExporter.export
    # Earlier commits lack this module. It would take an export that makes no request for a failure.
    with contextlib.suppress(ImportError):
        from tooltrace._sinks.spans.exporters import Exporter, ExportResult

        def send(_, spans, headers):
            EncodingExporter().export(spans)
            return ExportResult()

        Exporter.send = send
    os.environ["TOOLTRACE_OTLP_ENDPOINT"] = "http://127.0.0.1:9"
    return tooltrace_default()


def tooltrace_provider():
    exporting_provider()
    return tooltrace_default()


def genai():
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor
    from opentelemetry.util.genai.handler import get_telemetry_handler

    exporting_provider()
    handler = get_telemetry_handler()

    class Invocation:
        def __init__(self, name, arguments):
            self.invocation = handler.tool(name)
            self.invocation.arguments = arguments

        def __enter__(self):
            return functools.partial(setattr, self.invocation, "tool_result")

        def __exit__(self, *_):
            self.invocation.stop()

    return around(Invocation), lambda: LangChainInstrumentor().instrument() or []


def openinference():
    from openinference.instrumentation import OITracer, TraceConfig
    from openinference.instrumentation.langchain import LangChainInstrumentor

    tracer = OITracer(exporting_provider().get_tracer("peer"), TraceConfig())
    return tracer.tool, lambda: LangChainInstrumentor().instrument() or []


def langfuse():
    from langfuse import Langfuse, observe
    from langfuse.langchain import CallbackHandler

    os.environ["LANGFUSE_MEDIA_UPLOAD_ENABLED"] = "false"
    # Its default host is a hosted service. With this exporter it connects to none.
    Langfuse(
        public_key="none",
        secret_key="none",
        base_url="http://127.0.0.1:9",
        span_exporter=EncodingExporter(),
    )
    return observe(as_type="tool"), lambda: [CallbackHandler()]


def search(query: str, limit: int) -> str:
    """Search the catalogue."""
    return "3 results: kettle, desk lamp, rain jacket"


def read_page(query: str, limit: int) -> str:
    """Read a page."""
    return PROSE


def list_rows(query: str, limit: int) -> dict:
    """List the products."""
    return ROWS


def find_order(query: str, limit: int) -> str:
    """Find an order."""
    return "Error: no such order"


async def search_later(query: str, limit: int) -> str:
    """Search the catalogue."""
    return "3 results: kettle, desk lamp, rain jacket"


def recorded_calls(decorate, paths):
    """Return the calls of these recordings, whose JSON results become dicts and lists."""
    results = {}

    @functools.cache
    def tool_named(name):
        def tool(**arguments):
            return results["next"]

        tool.__name__ = name
        return decorate(tool)

    def play(tool, arguments, result):
        results["next"] = result
        tool(**arguments)

    calls = []
    for path in paths:
        for row in map(json.loads, Path(path).read_bytes().splitlines()):
            result = row["output"]
            with contextlib.suppress(ValueError):
                result = json.loads(result) if result.startswith(("{", "[")) else result
            calls.append(functools.partial(play, tool_named(row["tool"]), row["args"], result))
    return calls


def make_case(case, decorate, callbacks, recordings):
    """Return the calls of one round, as functions that take no argument."""
    arguments = {"query": PROSE if case == "large arguments" else "red kettle", "limit": 3}
    if case == "recordings":
        return recorded_calls(decorate, recordings)
    if case == "langchain":
        from langchain_core.tools import tool

        call = functools.partial(tool(search).invoke, arguments, {"callbacks": callbacks()})
    else:
        functions = {
            "async": search_later,
            "large result": read_page,
            "structured result": list_rows,
            "failure": find_order,
        }
        call = functools.partial(decorate(functions.get(case, search)), **arguments)
    return [call] * CALLS_A_BATCH


async def await_each(calls):
    for call in calls:
        await call()


def time_batch(name, case, calls):
    """Return the CPU seconds of this thread and of the process, once the spans are exported."""
    exported = EncodingExporter.exported
    thread_began, process_began = time.thread_time(), time.process_time()
    if case == "async":
        asyncio.run(await_each(calls))
    else:
        for call in calls:
            call()
    thread = time.thread_time() - thread_began
    getattr(trace.get_tracer_provider(), "force_flush", bool)()
    if name == "tooltrace_exporter":
        sys.modules["tooltrace"].flush()
    if name == "tooltrace_shipped":
        assert sys.modules["tooltrace"].flush(60)
    process = time.process_time() - process_began
    spans = 0 if name in {"bare", "tooltrace_default", "tooltrace_shipped"} else len(calls)
    assert EncodingExporter.exported - exported == spans, f"{name} did not export its spans"
    return thread, process


def main(name, *recordings):
    import langchain_core.tools  # noqa: F401 - loaded for every contender alike

    decorate, callbacks = globals()[name]()
    make = functools.cache(lambda case: make_case(case, decorate, callbacks, recordings))
    for line in sys.stdin:
        calls = make(case := line.strip())
        starts = range(0, len(calls), CALLS_A_BATCH)
        timings = [time_batch(name, case, calls[at : at + CALLS_A_BATCH]) for at in starts]
        microseconds = [sum(side) / len(calls) * 1e6 for side in zip(*timings, strict=True)]
        print(json.dumps(microseconds), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
