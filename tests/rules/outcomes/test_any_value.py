"""The rules run inside the host: whatever the value, they answer, and leave it as it was."""

import copy
import json
import re
from itertools import chain
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import cue_words
from tooltrace._model.record import FAILURES
from tooltrace._rules import outcomes
from tooltrace._rules.outcomes import SUCCESS, judge_result, results, text_rules
from tooltrace._rules.outcomes.field_rules import BODY_KEYS, RULE_KEYS
from tooltrace._rules.outcomes.text_rules import Cues

PIECES = st.sampled_from(
    [
        *("Error", "error", "failed", "Failed to x", "timed out", "not found", "KeyError", "File"),
        *("Exit code", "exited with code", "command", "The", "0", "1", "Wall time", "Unable to x"),
        *("错误", "失败", "超时", "请求", "❌", "\ud800", "\x1b[0m", '"ok"', "'error'", "False"),
        *("Command: ", "$ ", "<title>", "</title>", "502", "Bad Gateway", "Output:", "truncated"),
        *" \n:.,{}[]()<>\"'\\",
        *(": ", " ", " "),
    ]
)
TEXT = st.lists(PIECES, max_size=10).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 600) | st.just(10**30) | st.just(0.5) | TEXT,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*sorted(RULE_KEYS | BODY_KEYS), "content"]), inner)
    ),
    max_leaves=6,
)


@given(VALUES)
def test_any_value_gets_a_well_formed_verdict_and_is_left_alone(value):
    before = copy.deepcopy(value)
    for form in (value, json.dumps(value), repr(value), repr(value)[:-3]):
        # Past the guard, so that a fault of ours shows.
        verdict = results._judge_value(form, 0)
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
def test_the_cues_change_no_verdict(texts):
    quick = list(map(text_rules.judge_text, texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cues, "found_in", lambda self, text: True)
        assert list(map(text_rules.judge_text, texts)) == quick


def cues_of(pattern):
    found = cue_words.CueFinder([pattern])
    return Cues(found.words, found.parts)


def test_the_list_of_cues_is_up_to_date():
    assert "" not in cue_words.CueFinder(cue_words.PATTERNS).parts, "a rule has no word in it"
    assert cue_words.LIST.read_text("utf-8") == cue_words.module_text(), cue_words.__doc__


@pytest.mark.parametrize(
    ("pattern", "matching", "spared"),
    [
        (r"kaputt(?:gegangen)?: ", ["kaputt: x", "kaputtgegangen: x"], "all is well"),
        (r"e(?:noent|acces)\b", ["enoent", "eacces: a"], "access granted"),
        (r"(?:very ){0,3}\w{1,9}oops\d", ["very bigoops1"], "very good"),
        (r"[^\n]{0,200}\ngave up", ["x" * 150 + "\ngave up"], "carried on"),
        (r"(?:订单)?已?作废了?(?: ?：|$)", ["已作废", "订单作废了："], "订单已发货"),
    ],
)
def test_a_new_rule_brings_its_own_cues(pattern, matching, spared):
    cues = cues_of(pattern)
    assert all(re.match(pattern, text) and cues.found_in(text) for text in matching)
    assert not cues.found_in(spared)


def test_a_rule_with_no_word_is_always_tried():
    assert cues_of(r"\d{3}!").found_in("500!")


def test_whatever_a_rule_matches_has_a_cue():
    random, matched = Random(1), 0
    for pattern in chain(*text_rules.OPENINGS.values(), *text_rules.SHORT_REPLIES.values()):
        parsed = re._parser.parse(pattern)
        examples = (cue_words.an_example(parsed, random) for _ in range(150))
        for text in filter(re.compile(pattern).match, examples):
            matched += 1
            assert text_rules._CUES.found_in(text), text
    assert matched > 5_000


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
            assert not outcomes.unwrap(result).is_flagged
            assert outcomes.unwrap(result).content is result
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
