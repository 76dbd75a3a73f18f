"""Input that is small as text and huge once decoded is refused, in little memory."""

import gzip
import json
import sys
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.otlp import export, serving, tool_span
from support.processes import run_python
from tooltrace._errors import InputError
from tooltrace._intake import density
from tooltrace._intake.formats.otlp.decoding import spans_in_protobuf

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux does")


def many():
    return b"{}," * 21_000_000 + b"{}"


def empty_spans_in_json():
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":[%b]}]}]}' % many()


def field(number, content):
    """A protobuf field, with its length in four bytes."""
    length = bytes(len(content) >> shift & 0x7F | 0x80 * (shift < 21) for shift in (0, 7, 14, 21))
    return bytes([number << 3 | 2]) + length + content


@linux_only
def test_serve_refuses_millions_of_empty_spans(store):
    with serving(store) as server:
        for body, kind in (
            (field(1, field(2, b"\x12\0" * 25_000_000)), "x-protobuf"),
            (empty_spans_in_json(), "json"),
        ):
            headers = {"content-type": f"application/{kind}", "content-encoding": "gzip"}
            reply = server.post("/v1/traces", content=gzip.compress(body, 1), headers=headers)
            assert (reply.status_code, b"at most" in reply.content) == (400, True)
        assert server.post("/v1/traces", json=export(tool_span())).status_code == 200
        status = Path(f"/proc/{server.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 500 * 1024


@linux_only
@pytest.mark.parametrize("layout", ["a line", "many lines", "arguments"])
def test_import_refuses_them_under_a_cap_of_1_gb(tmp_path, layout):
    text = {
        "a line": empty_spans_in_json,
        "many lines": lambda: empty_spans_in_json().replace(b"[", b"[\n"),
        "arguments": lambda: json.dumps(
            export(tool_span(arguments=f"[{many().decode()}]"))
        ).encode(),
    }[layout]()
    (path := tmp_path / "spans.json.gz").write_bytes(gzip.compress(text, 1))
    capped = """
        import resource, tooltrace._cli
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        tooltrace._cli.main()
    """
    [line] = run_python(capped, "import", path, expect=2).stderr.splitlines()
    assert "line 1: one export may hold at most" in line


_TEXT = st.text('{}[],:"\\ é', max_size=8)
_JSON = st.recursive(
    _TEXT, lambda inner: st.lists(inner) | st.dictionaries(_TEXT, inner), max_leaves=8
)


def containers(value):
    inner = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + sum(map(containers, inner))


@given(st.lists(_JSON, min_size=1, max_size=3))
def test_only_punctuation_outside_strings_counts(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(density, "_CHUNK_CHARS", 7)
        patch.setattr(density, "MAX_JSON_CONTAINERS", containers(value))
        density.check_json(json.dumps(value))
        with pytest.raises(InputError):
            density.check_json(json.dumps([value]))


def test_protobuf_is_counted_exactly_and_a_cut_one_is_refused(monkeypatch):
    one = tool_span(extra={"n": -1, "x": 0.5}, traceId="", spanId="", flags=1)
    data = ParseDict(export(one, one), ExportTraceServiceRequest()).SerializeToString()
    # The batch, resource, scope's spans and scope; two spans; nine attributes and their values.
    monkeypatch.setattr(density, "MAX_MESSAGES", 4 + 2 + 9 * 2)
    assert len(list(spans_in_protobuf(data))) == 2
    for length in range(30, len(data)):
        with pytest.raises(InputError, match="not an OTLP trace export"):
            list(spans_in_protobuf(data[:length]))
    monkeypatch.setattr(density, "MAX_MESSAGES", density.MAX_MESSAGES - 1)
    with pytest.raises(InputError, match="at most 23 messages"):
        list(spans_in_protobuf(data))
