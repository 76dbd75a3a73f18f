"""`traced` records every kind of function, and changes nothing about it."""

import asyncio
import functools
import gc
import inspect
import pickle
import time
import typing

import cachetools
import pydantic
import pytest

import tooltrace
from tooltrace import current_call, traced


def add(a: int, b: int = 2, *rest, **more) -> int:
    """Add them."""
    return a + b


async def add_later(a: int, b: int = 2) -> int:
    await asyncio.sleep(0.01)
    return a + b


@traced
def decorated():
    return 1


class Adder:
    uses = 0

    def __call__(self, a: int, b: int = 2) -> int:
        self.uses += 1
        return a + b


class LateAdder:
    async def __call__(self, a: int, b: int = 2) -> int:
        return await add_later(a, b)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (add, "add"),
        (add_later, "add_later"),
        (functools.partial(add, b=2), "add"),
        (functools.partial(add_later, b=2), "add_later"),
        (Adder(), "Adder"),
        (LateAdder(), "LateAdder"),
        (Adder().__call__, "__call__"),
        (lambda a: add_later(a), "<lambda>"),
    ],
)
def test_each_kind_keeps_its_signature_and_result(outputs, function, name):
    wrapped = traced(function)
    assert inspect.signature(wrapped) == inspect.signature(function)
    assert inspect.iscoroutinefunction(wrapped) == inspect.iscoroutinefunction(function)
    result = wrapped(1)
    is_async = inspect.iscoroutine(result)
    assert (asyncio.run(result) if is_async else result) == 3
    record = outputs.one()
    assert (record.tool, record.arguments, record.output_preview) == (name, '{"a":1}', "3")
    assert record.duration_seconds >= 0.009 * is_async


def test_a_function_keeps_its_identity():
    wrapped = traced(category="maths")(add)
    assert (wrapped.__name__, wrapped.__doc__) == ("add", "Add them.")
    assert typing.get_type_hints(wrapped) == typing.get_type_hints(add)
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_a_callable_object_keeps_its_state():
    adder = Adder()
    wrapped = traced(adder)
    wrapped(1)
    wrapped.uses += 10
    assert isinstance(wrapped, Adder)
    assert wrapped.uses == adder.uses == 11


def test_methods_leave_out_their_receiver(outputs):
    class Shop:
        @traced
        def price(self, item):
            return 1

        @traced
        @classmethod
        def kind(cls, item):
            return cls

        @traced
        @staticmethod
        def tax(item):
            return 2

    assert [Shop().price("a"), Shop.kind("a"), Shop().tax("a")] == [1, Shop, 2]
    assert [record.arguments for record in outputs.records()] == ['{"item":"a"}'] * 3


def test_extra_arguments_are_kept(outputs):
    traced(add)(1, 2, 3, 4, unit="m")
    assert outputs.one().arguments == '{"a":1,"b":2,"rest":[3,4],"unit":"m"}'


def test_collections_come_back_as_the_same_kind(outputs):
    assert traced([add])[0](1) == traced({"plus": add}, risk="read")["plus"](1) == 3
    assert [(r.tool, r.risk) for r in outputs.records()] == [("add", None), ("plus", "read")]


def test_wrapping_twice_is_one_record_with_the_stricter_privacy(outputs):
    traced(traced(add, capture_content=False, cost=1), name="plus")(1)
    assert (outputs.one().tool, outputs.one().arguments, outputs.one().cost) == ("plus", None, 1)


def test_recursion_and_namesakes_have_a_record_each(outputs):
    inner = traced(lambda: 0, name="count")

    @traced
    def count(down):
        return count(down - 1) if down else inner()

    count(1)
    first, second, third = outputs.records()
    assert [first.parent_id, second.parent_id, third.parent_id] == [None, first.id, second.id]


def test_a_call_that_misses_the_signature_names_the_fields(outputs):
    with pytest.raises(TypeError):
        traced(lambda user_id: 1)(id=1)
    record = outputs.one()
    assert (record.outcome, record.invalid_fields) == ("invalid_args", ("user_id", "id"))


def test_validation_before_the_body_is_told_from_errors_inside_it(outputs):
    @traced
    @pydantic.validate_call
    def parse(count: int):
        return pydantic.TypeAdapter(int).validate_python("x") if count else len(count)

    for count in ("many", 1, 0):
        with pytest.raises((ValueError, TypeError)):
            parse(count=count)
    seen = [(record.outcome, record.invalid_fields) for record in outputs.records()]
    assert seen == [("invalid_args", ("count",)), ("error", ()), ("error", ())]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(False, ("ok", None)), (True, ("error", "returned_error")), ("stale", ("error", "stale"))],
)
def test_error_if_replaces_the_rules(outputs, answer, expected):
    traced(lambda: "Error: no", error_if=lambda result: answer)()
    record = outputs.one()
    assert (record.outcome, record.error_type, record.outcome_rule) == (*expected, "error_if")


def test_a_broken_error_if_is_one_warning(outputs, warnings_logged):
    wrapped = traced(lambda: "Error: no", error_if=lambda result: result["ok"])
    assert [wrapped(), wrapped()] == ["Error: no"] * 2
    assert [record.outcome for record in outputs.records()] == ["error"] * 2
    assert len(warnings_logged) == 1


def test_a_tool_can_describe_its_own_call(outputs):
    @traced(error_if=lambda result: False)
    def work():
        call = current_call()
        call.cache_hit()
        call.set("rows", 3)
        for step in range(100):
            call.progress(f"step {step}")
        call.fail("partial", "3 of 5")

    work()
    record = outputs.one()
    assert (record.outcome, record.error_type, record.error_message) == (
        "error",
        "partial",
        "3 of 5",
    )
    assert (record.cache_hit, record.attributes) == (True, {"rows": 3})
    assert (len(record.events), record.events[-1].message) == (20, "step 99")
    assert outputs.everything().count('"line":"event"') == 1


def test_current_call_is_harmless_outside_a_tool(outputs):
    call = current_call()
    call.cache_hit(), call.cache_miss(), call.retry(KeyError()), call.fail("x", "y")
    call.progress("z"), call.set("k", 1)
    assert outputs.records() == []


def test_conversations_stay_apart_across_tasks_and_masking(outputs):
    async def talk(name):
        with tooltrace.conversation(name):
            await traced(add_later)(1)

    async def main():
        await asyncio.gather(talk(7), talk("a@example.com"), talk("b@example.com"))

    asyncio.run(main())
    decorated()
    names = [record.conversation_id for record in outputs.records()]
    assert (names[0], names[3], len(set(names))) == ("7", None, 4)
    assert "example.com" not in outputs.everything()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_call_that_is_never_awaited_does_not_stay_in_flight(outputs):
    traced(lambda: add_later(1))()
    gc.collect()
    assert outputs.one().outcome == "cancelled"


def test_duration_ignores_the_wall_clock(outputs, monkeypatch):
    traced(lambda: monkeypatch.setattr(time, "time", lambda: 0.0))()
    assert outputs.one().duration_seconds >= 0


def test_captured_calls_go_nowhere_else(outputs, store):
    with tooltrace.testing.capture() as records:
        decorated()
    assert [record.tool for record in records] == ["decorated"]
    assert outputs.records() == []
    assert not store.exists()


@pytest.mark.parametrize(
    "options",
    [{"risk": "high"}, {"objective": 95}, {"cost": -1}, {"error_if": 1}, {"name": ""}, {"riks": 1}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        traced(**options)


@pytest.mark.parametrize("target", ["name", Adder, None])
def test_what_is_no_tool_is_refused(target):
    with pytest.raises(TypeError, match="traced takes"):
        traced(target)


def test_privacy_holds_behind_partials_and_objects_and_in_nested_calls(outputs):
    class Lookup:
        @traced(capture_content=False)
        def __call__(self, who):
            return traced(str.upper, name="nested")(who)

    private = traced(lambda who: who, capture_content=False)
    assert [traced(functools.partial(private))("alice"), traced(Lookup())("alice")] == [
        "alice",
        "ALICE",
    ]
    assert len(outputs.records()) == 3
    assert "alice" not in outputs.everything().lower()


def test_two_objects_of_one_class_are_two_tools(outputs):
    class Link:
        def __init__(self, following):
            self.following = following

        def search(self):
            return self.following()

    traced(Link(traced(Link(int).search)).search)()
    assert len(outputs.records()) == 2


class Closing(Adder):
    def __enter__(self):
        return "entered"

    def __exit__(self, *_):
        pass


def test_a_callable_object_can_still_be_pickled_and_entered(outputs):
    copy = pickle.loads(pickle.dumps(traced(Closing(), category="maths")))
    with copy as entered:
        assert (entered, copy(1)) == ("entered", 3)
    assert outputs.one().category == "maths"


@pytest.mark.skipif(
    inspect.isfunction(cachetools.cachedmethod(dict)(add)), reason="this cachetools can be wrapped"
)
def test_a_decorator_that_must_be_outermost_is_refused_at_once():
    with pytest.raises(TypeError, match="put traced below it"):
        traced(cachetools.cachedmethod(lambda self: {})(add))
