import asyncio
import contextvars
import functools
import json
import threading
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

import tooltrace
from tooltrace import ToolRegistry, testing, traced

KEY = "sk-proj-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL"


@pytest.fixture(params=["dispatch", "adispatch"])
def send(request):
    if request.param == "dispatch":
        return lambda registry, *args, **options: registry.dispatch(*args, **options)
    return lambda registry, *args, **options: asyncio.run(registry.adispatch(*args, **options))


def get_weather(city: str, days: Annotated[int, Field(le=7)] = 1, unit: Literal["C", "F"] = "C"):
    return {"city": city, "days": days}


def only(function, authorize=None, **options):
    registry = ToolRegistry(authorize=authorize)
    registry.register(function, name="tool", **options)
    return registry


@pytest.mark.parametrize("arguments", [{"city": "北京", "days": "2"}, '{"city":"北京","days":"2"}'])
def test_a_call_is_validated_run_and_recorded(send, outputs, arguments):
    registry = only(get_weather, category="travel", risk="read", cost=0.5)
    answer = send(registry, "tool", arguments, call_id="call_1")
    assert answer == {"ok": True, "data": {"city": "北京", "days": 2}}
    record = outputs.one()
    assert (record.tool, record.outcome, record.tool_call_id) == ("tool", "ok", "call_1")
    assert (record.category, record.risk, record.cost) == ("travel", "read", 0.5)
    assert json.loads(record.arguments) == {"city": "北京", "days": "2"}
    assert record.schema_hash
    assert record.authorization is None


@pytest.mark.parametrize("arguments", [None, "", " \n", b"", "{}", {}])
def test_empty_arguments_are_no_arguments(arguments):
    assert only(lambda: 1).dispatch("tool", arguments) == {"ok": True, "data": 1}
    assert (
        "city: required, of type string" in only(get_weather).dispatch("tool", arguments)["error"]
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ('{"city": "Par', "not valid JSON"),
        ("{'city': 'Paris'}", "not valid JSON"),
        ('{"city": NaN}', "not valid JSON"),
        ('{"city": "\ud800"}', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ('["Paris"]', "an array"),
        ('"Paris"', "a string"),
        ("null", "null"),
        (7, "a number"),
    ],
)
def test_arguments_that_are_no_json_object_are_invalid(outputs, arguments, said):
    assert said in only(get_weather).dispatch("tool", arguments)["error"]
    assert (outputs.one().outcome, outputs.one().arguments_complete) == ("invalid_args", False)


def test_every_bad_argument_is_named_with_what_was_expected(send, outputs):
    answer = send(only(get_weather, cost=1), "tool", {"citty": "Oslo", "days": 30, "unit": "K"})
    for expected in (
        "city: required, of type string",
        "citty: no such parameter (Did you mean 'city'?)",
        "days: Input should be less than or equal to 7",
        "unit: Input should be 'C' or 'F'",
    ):
        assert expected in answer["error"]
    record = outputs.one()
    assert (record.outcome, record.cost) == ("invalid_args", 0)
    assert set(record.invalid_fields) == {"city", "citty", "days", "unit"}


def test_an_invented_name_gets_the_nearest_and_no_series_of_its_own(send, outputs):
    answer = send(ToolRegistry([get_weather]), "getWeather", "{broken")
    assert "Did you mean 'get_weather'?" in answer["error"]
    assert outputs.outcomes() == [("getWeather", "unknown_tool")]


_scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
_json = _scalars | st.lists(_scalars, max_size=2) | st.dictionaries(st.text(), _scalars, max_size=2)
_arguments = st.dictionaries(st.sampled_from(["city", "days", "unit", "p0", "", "self"]), _json)
_weather = ToolRegistry([get_weather])


@given(
    st.just("get_weather") | st.none() | st.text(),
    _arguments | _arguments.map(json.dumps) | _json | st.binary(),
)
def test_whatever_a_model_sends_there_is_one_record_that_agrees_with_the_answer(name, arguments):
    with testing.capture() as records:
        answer = _weather.dispatch(name, arguments)
    (record,) = records
    assert record.outcome in {"ok", "invalid_args", "unknown_tool"}
    assert answer["ok"] == (record.outcome == "ok")
    json.dumps(answer, ensure_ascii=False).encode()


class Color(Enum):
    RED = "red"


class Stay(BaseModel):
    model_config = ConfigDict(strict=True)
    start: date


def test_json_becomes_the_parameters_types():
    def book(stay: Stay, color: Color, seats: tuple[int, int], /, json: set[int] = Field({1})):  # noqa: B008
        return stay.start, color, seats, json

    answer = only(book).dispatch(
        "tool", '{"stay":{"start":"2026-03-01"},"color":"red","seats":[1,2]}'
    )
    assert answer["data"] == (date(2026, 3, 1), Color.RED, (1, 2), {1})


def test_a_validators_words_reach_the_model_and_a_broken_one_is_the_tools_fault(outputs):
    def even(number):
        if {1: True, 2: False}[number]:
            raise ValueError("must be even")
        return number

    def tool(number: Annotated[int, AfterValidator(even)]):
        return number

    assert "must be even" in only(tool).dispatch("tool", {"number": 1})["error"]
    assert only(tool).dispatch("tool", {"number": 3})["error"] == "KeyError: 3"
    assert [record.outcome for record in outputs.records()] == ["invalid_args", "error"]


@pytest.mark.parametrize(
    ("result", "options", "outcome", "said"),
    [
        ("Error: no such order", {}, "error", "Error: no such order"),
        ("错误: 命令执行超时 (30秒)", {}, "timeout", "命令执行超时"),
        ({"ok": False, "error": "sold_out", "hint": "try Monday"}, {}, "error", "try Monday"),
        ([], {"error_if": lambda rows: not rows and "no_rows"}, "error", "no_rows"),
    ],
)
def test_a_returned_failure_is_not_ok(send, outputs, result, options, outcome, said):
    answer = send(only(lambda: result, **options), "tool")
    assert answer.keys() == {"ok", "error"}
    assert said in answer["error"]
    assert (answer["ok"], outputs.one().outcome) == (False, outcome)


def test_the_tools_own_verdict_is_followed():
    def partial_export():
        tooltrace.current_call().fail("partial", "3 rows were left out")
        return "done"

    assert only(partial_export).dispatch("tool")["error"] == "partial: 3 rows were left out"
    assert only(lambda: "Error: quoted", error_if=lambda _: False).dispatch("tool")["ok"]


TRACEBACK = 'Traceback (most recent call last):\n  File "/srv/app.py", line 3\n    f()\nKeyError: 1'


@pytest.mark.parametrize("capture_content", [True, False])
@pytest.mark.parametrize("ending", ["raise", "text", "fields"])
def test_errors_for_the_model_hold_no_secret_or_stack_trace(outputs, capture_content, ending):
    def log_in(password: str, pin: str, api_key: str):
        text = f"Error: {password}, {pin}, {api_key} and {KEY} were refused\n{TRACEBACK}"
        if ending == "raise":
            raise RuntimeError(text)
        return text if ending == "text" else {"ok": False, "error": text}

    registry = only(log_in, capture_content=capture_content, redact=["pin"], from_context="api_key")
    arguments = {"password": "tulip-garden", "pin": "830471"}
    error = registry.dispatch("tool", arguments, context={"api_key": "walnut-grove"})["error"]
    assert "were refused" in error
    assert "app.py" not in error
    for secret in ("tulip-garden", "830471", "walnut-grove", KEY):
        assert secret not in error + outputs.everything()


def test_an_error_for_the_model_is_bounded():
    assert len(only(lambda: "Error: " + "no " * 10**6).dispatch("tool")["error"]) <= 2000


def test_an_exception_is_answered_with_its_class(send, outputs):
    def slow():
        raise TimeoutError("no answer in 3 s")

    assert send(only(slow), "tool") == {"ok": False, "error": "TimeoutError: no answer in 3 s"}
    assert outputs.one().outcome == "timeout"


def test_stop_iteration_does_not_hang_the_loop(send):
    assert "StopIteration" in send(only(lambda: next(iter([]))), "tool")["error"]


def test_keyboard_interrupt_propagates(outputs):
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        only(interrupted).dispatch("tool")
    assert outputs.one().outcome == "cancelled"


@pytest.mark.parametrize("waiting", ["tool", "hook"])
def test_cancellation_propagates(outputs, waiting):
    async def forever(*_):
        await asyncio.Event().wait()

    registry = only(forever, forever if waiting == "hook" else None)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(registry.adispatch("tool"), 0.01))
    assert outputs.one().outcome == "cancelled"


def test_a_sync_tool_does_not_block_the_loop(outputs):
    loop_ran = threading.Event()

    def blocking():
        tooltrace.current_call().cache_hit()
        return loop_ran.wait(20)

    async def main():
        asyncio.get_running_loop().call_later(0.01, loop_ran.set)
        return await only(blocking).adispatch("tool")

    assert asyncio.run(main()) == {"ok": True, "data": True}
    assert outputs.one().cache_hit


def test_dispatch_runs_an_async_tool_even_under_a_running_loop(outputs):
    request_id = contextvars.ContextVar("request_id")

    @traced
    async def tool():
        await asyncio.sleep(0)
        return request_id.get()

    async def notebook_cell():
        return only(tool).dispatch("tool")

    request_id.set("r1")
    assert only(tool).dispatch("tool") == asyncio.run(notebook_cell()) == {"ok": True, "data": "r1"}
    assert outputs.outcomes() == [("tool", "ok")] * 2


def test_generators_are_run_to_their_end(send):
    def pages():
        yield from "ab"

    async def async_pages():
        yield "a"
        raise OSError("page 2")

    assert send(only(pages), "tool")["data"] == ["a", "b"]
    assert send(only(async_pages), "tool")["error"] == "OSError: page 2"


def test_a_traced_function_is_one_record_with_both_layers_options(send, outputs):
    @traced(risk="read", redact=["city"])
    @functools.cache
    def lookup(city: str):
        return 1

    registry = only(lookup, category="travel").select(max_risk="read")
    for _ in range(2):
        send(registry, "tool", {"city": "Trondheim"})
    assert [(r.risk, r.category, r.cache_hit, r.attempts) for r in outputs.records()] == [
        ("read", "travel", False, 1),
        ("read", "travel", True, 1),
    ]
    assert "Trondheim" not in outputs.everything()


def test_a_tool_that_dispatches_itself_makes_linked_records(outputs):
    def countdown(n: int):
        return n and registry.dispatch("countdown", {"n": n - 1})["data"]

    registry = ToolRegistry([traced(countdown)])
    registry.dispatch("countdown", {"n": 1})
    outer, inner = outputs.records()
    assert inner.parent_id == outer.id


def test_a_corrected_call_is_a_retry(outputs):
    with tooltrace.conversation("c1"):
        _weather.dispatch("get_weather", {"town": "Oslo"})
        _weather.dispatch("get_weather", {"city": "Oslo"})
    first, second = outputs.records()
    assert second.retry_of == first.id


def test_the_hook_sees_the_tool_valid_arguments_and_the_context(send, outputs):
    seen = []
    registry = only(
        get_weather, lambda *question: seen.append(question) or True, risk="irreversible"
    )
    send(registry, "tool", {"days": 99})
    assert send(registry, "tool", {"city": "Oslo", "days": "2"}, context={"user": 7})["ok"]
    ((tool, arguments, context),) = seen
    assert (tool.name, tool.risk) == ("tool", "irreversible")
    assert (arguments, context) == ({"city": "Oslo", "days": 2, "unit": "C"}, {"user": 7})
    assert [record.authorization for record in outputs.records()] == [None, "allowed"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "answer", [True, False, None, 1, "over the limit", [True], KeyError("acl")]
)
def test_only_a_plain_true_allows(send, outputs, answer, is_async):
    def hook(*_):
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def async_hook(*_):
        return hook()

    ran = []
    result = send(
        only(lambda: ran.append(1), async_hook if is_async else hook, risk="read"), "tool"
    )
    assert result["ok"] == bool(ran) == (answer is True)
    expected = ("ok", "allowed") if answer is True else ("denied", "refused")
    assert (outputs.one().outcome, outputs.one().authorization) == expected
    assert ("over the limit" in str(result)) == isinstance(answer, str)
    assert "acl" not in str(result)


@pytest.mark.parametrize("risk", [None, "read", "write", "external_write", "irreversible"])
def test_without_a_hook_the_two_highest_risks_do_not_run(send, outputs, risk):
    ran = []
    send(only(traced(lambda: ran.append(1), risk=risk)), "tool")
    assert bool(ran) == (risk in {None, "read", "write"})
    assert outputs.one().authorization == (None if ran else "refused")


def test_identity_comes_from_the_context_and_never_from_the_model(send, outputs):
    class Login:
        user_id = "alice"

    def orders(user_id: str, **filters):
        return user_id, filters

    registry = only(orders, from_context=["user_id"])
    assert registry.to_anthropic()[0]["input_schema"]["properties"] == {}
    assert send(registry, "tool", {"year": 1}, context=Login())["data"] == ("alice", {"year": 1})
    assert not send(registry, "tool", {"user_id": "bob"}, context=Login())["ok"]
    assert "context has no user_id" in send(registry, "tool", {})["error"]
    assert [record.outcome for record in outputs.records()] == ["ok", "invalid_args", "denied"]


def test_the_model_cannot_override_a_partials_keywords():
    registry = only(traced(functools.partial(get_weather, city="Oslo")))
    assert registry.dispatch("tool", {"days": 2})["data"] == {"city": "Oslo", "days": 2}
    assert "city: no such parameter" in registry.dispatch("tool", {"city": "Rome"})["error"]


def test_a_secret_type_is_masked_whatever_its_name(outputs):
    class Vault(BaseModel):
        words: list[SecretStr] | None

    def unlock(phrase: SecretStr, vault: Vault):
        raise ValueError(f"{phrase.get_secret_value()} {vault.words[0].get_secret_value()}")

    arguments = {"phrase": "tulip-garden", "vault": {"words": ["walnut-grove"]}}
    assert only(unlock).dispatch("tool", arguments)["error"] == "ValueError: [REDACTED] [REDACTED]"
    assert "tulip" not in outputs.everything()
    assert "walnut" not in outputs.everything()


@pytest.mark.parametrize(
    "encode", [str, lambda text: {"error": text}, lambda text: json.dumps({"error": text})]
)
def test_a_returned_traceback_comes_down_to_its_last_line(encode):
    assert only(lambda: encode(TRACEBACK)).dispatch("tool")["error"] == "KeyError: 1"


def test_null_is_accepted_where_it_is_the_default():
    def search(city: str = None, limit: int = 5):  # noqa: RUF013
        return city

    assert only(search).dispatch("tool", '{"city": null}') == {"ok": True, "data": None}
    assert not only(search).dispatch("tool", '{"limit": null}')["ok"]
