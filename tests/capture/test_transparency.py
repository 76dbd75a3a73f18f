"""Whatever goes in or comes out, a traced tool behaves as the bare one, and no secret gets out."""

import array
import asyncio
import copy
import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import tooltrace
from support.outputs import Outputs
from support.processes import run_python
from tooltrace import current_call, traced


class Hostile:
    def refuse(self, *_):
        raise RuntimeError("leave me alone")

    __repr__ = __str__ = __bool__ = __len__ = __iter__ = __getattr__ = refuse


class HostileError(Exception):
    __repr__ = __str__ = Hostile.refuse


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def cyclic():
    value = {}
    value["self"] = value
    return value


AWKWARD = {
    "cyclic": cyclic,
    "deep": lambda: nested(2000),
    "50 MB": lambda: "x" * 50_000_000,
    "bytes": lambda: b"\xff\x00",
    "nan": lambda: float("nan"),
    "huge integer": lambda: 10**5000,
    "array": lambda: array.array("d", range(1000)),
    "surrogate": lambda: "Error: \ud800",
    "hostile": Hostile,
}
ANY_TEXT = st.text(st.characters(exclude_categories=()))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | ANY_TEXT | st.binary(),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner)
        | st.dictionaries(ANY_TEXT | st.integers() | st.sampled_from(["error", "ok"]), inner)
    ),
    max_leaves=8,
)


def check_outputs_are_whole(outputs, calls):
    records = outputs.records()
    assert len(records) == calls
    for record in records:
        assert isinstance(json.loads(record.arguments), dict)
        assert len(record.arguments) <= 2000
        assert len(record.output_preview or "") <= 500
    assert encode_spans(outputs.spans()).SerializeToString()
    assert outputs.everything()


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_values_pass_through_and_leave_a_bounded_record(outputs, kind, caplog):
    value = AWKWARD[kind]()

    @traced
    def identity(value, fail):
        call = current_call()
        call.set(value, value), call.progress(value), call.retry(value)
        if fail:
            call.fail(value, value)
            raise ValueError(value)
        return value

    assert identity(value, False) is value
    with pytest.raises(ValueError) as raised:  # noqa: PT011 - its text cannot be read
        identity(value, True)
    assert raised.value.args[0] is value
    check_outputs_are_whole(outputs, 2)
    assert caplog.records == []


def test_an_unreadable_exception_and_awkward_names_harm_nothing(outputs):
    def fail(**arguments):
        raise HostileError

    fail.__name__ = "tool\u202e"
    with tooltrace.conversation("\ud800"), pytest.raises(HostileError):
        traced({"\ud800": fail})["\ud800"](**{"\ud800": 1})
    check_outputs_are_whole(outputs, 1)


def test_iterators_are_not_consumed_and_arguments_are_kept_as_on_entry(outputs):
    @traced
    def drain(items, log):
        log.extend(items)
        return iter(log)

    assert list(drain(iter([1, 2]), [0])) == [0, 1, 2]
    assert json.loads(outputs.one().arguments)["log"] == [0]


def test_a_traced_tool_behaves_as_the_bare_one(outputs):
    calls = 0
    errors = st.sampled_from([None, KeyError, TypeError, KeyboardInterrupt, SystemExit, OSError])

    @settings(max_examples=150)
    @given(VALUES, VALUES, errors, st.booleans())
    def check(argument, result, error_class, is_async):
        nonlocal calls
        calls += 1
        before = copy.deepcopy((argument, result))
        error = error_class and error_class(result)

        def body(value):
            assert value is argument
            if error:
                raise error
            return result

        async def async_body(value):
            return body(value)

        async def outcome():
            try:
                return await traced(async_body)(argument) if is_async else traced(body)(argument)
            except BaseException as raised:
                return raised

        assert asyncio.run(outcome()) is (error or result)
        assert (argument, result) == before
        assert not error or (error.__context__, error.__cause__) == (None, None)

    check()
    check_outputs_are_whole(outputs, calls)


SECRET = "Zq7" + "Xv9Lm2Kd8Rt4Wn6Yb3Hc5Jf1Ps0Ga"
SHAPES = ["sk-{}", "Bearer {}", "db://user:{}@host", "https://h/?token={}", "{}@example.com"]


def test_a_planted_secret_reaches_no_output(store, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
    outputs = Outputs(store)

    @traced
    def leak(value, fail):
        call = current_call()
        text = json.dumps(value, ensure_ascii=False)
        call.progress(text), call.set("note", value), call.retry(OSError(text))
        if fail:
            raise ValueError(text)
        return value

    @settings(max_examples=150)
    @given(
        st.sampled_from([*SHAPES, "password", "api_key", "Authorization", "accessToken", "密码"]),
        st.sampled_from([0, 460, 1960]),
        st.integers(0, 40),
        st.integers(0, 4),
        st.booleans(),
    )
    def plant(shape, near, offset, depth, fail):
        padding = "lorem " * ((near + offset) // 6) + " " * (offset % 6)
        value = padding + shape.format(SECRET) if "{" in shape else {"a": padding, shape: SECRET}
        for level in range(depth):
            value = [value] if level % 2 else {"inner": value}
        with pytest.raises((ValueError, StopIteration)):  # noqa: PT012
            leak(value, fail)
            raise StopIteration

    plant()
    written = outputs.everything() + caplog.text
    assert "lorem" in written
    assert not any(SECRET[at : at + 5] in written for at in range(len(SECRET) - 4))


def test_a_password_is_masked_where_a_nested_tool_repeats_it(outputs):
    check = traced(lambda: "Error: hunter22 is wrong", name="check")
    traced(lambda password: check())("hunter22")
    assert outputs.records()[1].error_message == "Error: [REDACTED] is wrong"
    assert "hunter22" not in outputs.everything()


def test_users_add_names_and_patterns(outputs):
    tooltrace.configure(redact=[re.compile(r"ACC-\d+")])
    traced(lambda iban, note: note, redact=["iban"])("DE89370400", "pay ACC-123 now")
    assert outputs.one().arguments == '{"iban":"[REDACTED]","note":"pay [REDACTED] now"}'


def test_with_content_off_no_text_of_the_call_is_kept(outputs):
    tooltrace.configure(capture_content=False)

    @traced(capture_content=True)
    def work(text):
        current_call().progress(text), current_call().retry(OSError(text))
        return f"Error: {text}"

    work("private words")
    record = outputs.one()
    assert (record.outcome, record.output_chars) == ("error", 20)
    assert record.arguments_hash is record.output_hash is None
    assert "private" not in outputs.everything()


def test_the_hosts_random_sequence_is_undisturbed():
    random.seed(1)
    state = random.getstate()
    traced(lambda: 1)()
    assert random.getstate() == state


def test_a_scripts_traced_functions_travel_by_cloudpickle(tmp_path):
    source = """
        import subprocess, sys, cloudpickle, tooltrace

        @tooltrace.traced(error_if=lambda result: result == 0, redact=["pin"])
        def count(n, pin="tulip"):
            return n and count(n - 1, pin=pin) + 1

        @tooltrace.traced
        async def later():
            return "done"

        @tooltrace.traced
        def items():
            yield "a"

        count(0)
        worker = (
            "import asyncio, pickle, sys; count, later, items = pickle.load(sys.stdin.buffer);"
            "print(count(1), asyncio.run(later()), list(items()))"
        )
        sent = cloudpickle.dumps([count, later, items])
        subprocess.run([sys.executable, "-c", worker], input=sent)
    """
    assert run_python(source).stdout == "1 done ['a']\n"
    calls = tooltrace.read().calls()
    assert [(call.tool, call.outcome) for call in calls] == [
        *(("count", "error"), ("count", "ok"), ("count", "error")),
        *(("later", "ok"), ("items", "ok")),
    ]
    assert "tulip" not in calls[2].arguments
