"""The rules run inside the host: whatever the value, they answer, and leave it as it was."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooltrace._capture import outcomes
from tooltrace._capture.outcomes import SUCCESS, judge_result, results, shell, text_rules
from tooltrace._capture.outcomes.field_rules import RULE_KEYS
from tooltrace._record import FAILURES

PIECES = st.sampled_from(
    [
        *("Error", "error", "failed", "Failed to x", "timed out", "not found", "KeyError", "File"),
        *("Exit code", "exited with code", "command", "The", "0", "1", "Wall time", "Unable to x"),
        *("错误", "失败", "超时", "请求", "❌", "\ud800", "\x1b[0m", '"ok"', "'error'", "False"),
        *" \n:.,{}[]()<>\"'\\",
        *(": ", " ", " "),
    ]
)
TEXT = st.lists(PIECES, max_size=10).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 600) | st.just(10**30) | st.just(0.5) | TEXT,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*sorted(RULE_KEYS), "content", "message"]), inner)
    ),
    max_leaves=6,
)


@given(VALUES)
def test_any_value_gets_a_well_formed_verdict_and_is_left_alone(value):
    before = copy.deepcopy(value)
    for form in (value, json.dumps(value), repr(value), repr(value)[:-3]):
        # Past the guard, so that a fault of ours shows.
        verdict = results._judge(form, 0)
        assert (verdict.error_type is not None) == (verdict.outcome in FAILURES)
        assert len(verdict.error_type or "") <= 64
        assert outcomes.judge_flagged(form).outcome != "ok"
    assert value == before


@given(st.dictionaries(st.sampled_from(sorted(RULE_KEYS)), VALUES, max_size=3))
def test_a_structure_and_its_text_have_one_outcome(fields):
    expected = judge_result(fields).outcome
    assert judge_result(json.dumps(fields)).outcome == expected
    assert judge_result(repr(fields)).outcome == expected


@given(st.lists(TEXT, min_size=20, max_size=20))
def test_the_quick_checks_change_no_verdict(texts):
    quick = list(map(text_rules.judge_text, texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shell, "may_close", lambda line: True)
        assert list(map(text_rules._match, texts)) == quick


def test_an_objects_own_code_is_not_run():
    ran = []

    def trip(*arguments):
        ran.append(arguments)
        raise RuntimeError

    hooks = ("__repr__", "__str__", "__eq__", "__bool__", "__getattr__", "__iter__", "__len__")
    members = dict.fromkeys(hooks, trip) | dict.fromkeys(("error", "type"), property(trip))
    for base in (object, dict, list, str, tuple):
        value = type("Touchy", (base,), members)()
        for result in (value, [value], {"ok": value, "status": value, "error": value}):
            assert judge_result(result) is SUCCESS
            assert not outcomes.carries_error_flag(result)
            assert outcomes.result_content(result) is result
            assert outcomes.judge_flagged(result).outcome == "error"
    assert len(ran) == 0


def test_cyclic_deep_huge_and_one_shot_values_are_survived():
    cyclic, deep = {}, {}
    cyclic["result"] = cyclic
    for _ in range(5000):
        deep = {"result": [deep]}
    once = iter([{"ok": False}])
    for value in (cyclic, deep, once, '{"result":' * 800, "[" * 8000, "x " * 10_000_000):
        assert judge_result(value) is SUCCESS
    assert list(once) == [{"ok": False}]
    assert len(judge_result("Error: " + "x" * 10_000_000).message) <= 8000


def test_an_exception_that_cannot_be_printed_keeps_its_class():
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    assert outcomes.judge_exception(Mute())[:4] == ("error", "exception", "Mute", None)
    assert outcomes.judge_bad_arguments(Mute()).outcome == "invalid_args"
