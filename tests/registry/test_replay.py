import asyncio
import json
import sys
from contextlib import suppress
from datetime import date

import pytest
from langchain_core.tools import tool
from pydantic import BaseModel

import tooltrace
from support.processes import run_cli, run_python
from support.stores import fill_store, make_record
from tooltrace import ToolRegistry, testing, traced
from tooltrace._errors import InputError
from tooltrace._registry.replay import Replayer
from tooltrace._registry.targets import runnable_tools

SHOP = '''
import tooltrace

registry = tooltrace.ToolRegistry()
PRICES = {{"mug": 8, "cap": 12}}

@registry.register(risk="read")
def get_price(product: str) -> int:
    """Look up what a product costs, in euros."""
    print("looking up", product)
    return PRICES[{key}]
'''


def test_a_tool_fails_the_report_names_it_and_replay_shows_the_fix(tmp_path, in_project):
    (tmp_path / "shop.py").write_text(SHOP.format(key="product"))
    agent = """
        from shop import registry
        for product in ["mug", "Mug", "CAP", "Cap"] * 5:
            registry.dispatch("get_price", {"product": product})
    """
    run_python(agent, cwd=tmp_path)
    report = json.loads(in_project("report", "--json")[0])
    assert [(row["tool"], row["success_rate"]) for row in report["tools"]] == [("get_price", 0.25)]
    assert "get_price" in {finding["tool"] for finding in report["findings"]}

    unfixed, _ = in_project("replay", "shop:registry", "--json", expect=1)
    summary = json.loads(unfixed)["summary"]
    assert (summary["still_failing"], summary["still_ok"], summary["fixed"]) == (15, 5, 0)

    (tmp_path / "shop.py").write_text(SHOP.format(key="product.lower()"))
    fixed = run_cli("replay", "shop:registry", "--outcome", "error", cwd=tmp_path).stdout
    assert '  args  {"product":"Mug"}\n  was   error: KeyError: \'Mug\'\n  now   ok: 8\n' in fixed
    assert fixed.endswith("15 fixed, 0 still failing, 0 newly failing, 0 still ok, 0 skipped.\n")
    (row,) = tooltrace.read().health()
    assert (row.calls, row.success_rate) == (20, 0.25)


def test_the_command_filters_prints_text_as_text_and_fails_if_nothing_ran(
    store, tmp_path, in_project
):
    (tmp_path / "shop.py").write_text(SHOP.format(key="product"))
    arguments = json.dumps({"product": "[red]x[/]\x9b2J"}, ensure_ascii=False)
    fill_store(
        store,
        [
            make_record(tool="get_price", arguments=arguments, conversation_id="c1"),
            make_record(tool="\x1b[2Jgone", arguments="{}", conversation_id="c2"),
        ],
    )
    broken, _ = in_project("replay", "shop:registry", "--conversation", "c1", expect=1)
    assert broken.startswith("newly failing  get_price")
    assert r"[red]x[/]\x9b2J" in broken
    assert "gone" not in broken
    skipped, err = in_project("replay", "shop:registry", "--conversation", "c2", expect=1)
    assert r"1 call of \x1b[2Jgone: the target has no such tool" in skipped
    assert "no call was replayed" in err


def replay(tools, records, **options):
    replayed = Replayer(runnable_tools(tools), **options).replay(records)
    return [result.reason or result.status for result in replayed]


def call(name="work", arguments="{}", **fields):
    return make_record(tool=name, arguments=arguments, **fields)


def reading(function, **options):
    return {"work": traced(function, risk="read", **options)}


@pytest.mark.parametrize("risk", [None, "write", "external_write", "irreversible"])
def test_only_tools_that_are_read_today_run_unless_named(risk):
    ran = []
    tools = {"work": traced(lambda: ran.append(1), risk=risk)}
    (reason,) = replay(tools, [call(risk="read")])
    assert reason == f"its risk is {risk or 'undeclared'}: to run it, pass --allow work"
    assert not ran
    assert replay(tools, [call()], allowed=["work"]) == ["still_ok"]
    assert ran
    with pytest.raises(InputError, match="--allow names 'wrok'"):
        replay(tools, [], allowed=["wrok"])


def test_a_registrys_rules_still_hold():
    registry = ToolRegistry(authorize=lambda tool, arguments, login: login["user"] == "alice")
    registry.register(lambda user: user, name="work", risk="read", from_context="user")
    assert "context has no user (see --context)" in replay(registry, [call()])[0]
    assert "refused" in replay(registry, [call()], context={"user": "bob"})[0]
    assert replay(registry, [call()], context={"user": "alice"}) == ["still_ok"]
    unhooked = ToolRegistry({"work": traced(lambda: 1, risk="irreversible")})
    assert "no authorize hook" in replay(unhooked, [call()], allowed=["work"])[0]


def test_calls_whose_arguments_are_not_all_there_are_skipped_with_the_reason():
    def work(text: str = "", password: str = ""): ...

    with testing.capture() as records:
        registry = ToolRegistry(reading(work))
        registry.dispatch("work", {"password": "tulip-garden"})
        registry.dispatch("work", {"text": "word " * 1000})
        registry.dispatch("work", '{"text": ')
        ToolRegistry(reading(work, capture_content=False)).dispatch("work")
    assert replay(registry, records) == [
        "its arguments were masked",
        "its arguments were cut, or held what JSON cannot",
        "its arguments were not a JSON object",
        "its arguments were not recorded",
    ]


@pytest.mark.parametrize("outcome", ["denied", "paused", "cancelled"])
def test_a_call_that_was_stopped_runs_only_if_asked_for(outcome):
    tools, records = reading(lambda: 1), [call(outcome=outcome)]
    assert replay(tools, records) == [f"it was {outcome}: to run it, pass --outcome {outcome}"]
    assert replay(tools, records, outcomes=[outcome]) == ["fixed"]


class Stay(BaseModel):
    start: date


@pytest.mark.parametrize("convert", [lambda function: function, tool])
def test_recorded_json_becomes_the_parameters_types_again(outputs, convert):
    def nights(stay: Stay, end: date, rooms: set[int]) -> int:
        """Count nights."""
        return (end - stay.start).days * len(rooms | {1})

    with testing.capture() as records:
        traced(nights, name="hotel_nights")(Stay(start="2026-03-01"), date(2026, 3, 4), {1, 2})
    tooltrace.instrument()
    today = runnable_tools([traced(convert(nights), name="hotel_nights", risk="read")])
    (result,) = Replayer(today).replay(records)
    assert (result.status, result.after.output_preview) == ("still_ok", "6")
    assert outputs.records() == []


def test_a_changed_signature_a_returned_error_and_an_exit_are_failures():
    assert replay(reading(lambda id: 1), [call(arguments='{"number":1}')]) == ["newly_failing"]
    assert replay(reading(lambda: "Error: no"), [call(outcome="timeout")]) == ["still_failing"]
    assert replay(reading(lambda: sys.exit(3)), [call(), call()]) == ["newly_failing"] * 2


def test_a_nested_failure_that_the_tool_handles_is_not_the_calls_own():
    def work():
        with suppress(ZeroDivisionError):
            traced(lambda: 1 / 0)()

    assert replay(reading(work), [call(outcome="unknown_tool")]) == ["fixed"]


def test_async_tools_share_one_event_loop():
    loops = set()

    async def work():
        loops.add(asyncio.get_running_loop())

    assert replay(reading(work), [call(), call()]) == ["still_ok"] * 2
    assert len(loops) == 1


def test_a_registrys_langchain_tools_bring_their_rules_along():
    registry = ToolRegistry(
        reading(lambda n: n), authorize=lambda _, arguments, __: arguments["n"] == 1
    )
    records = [call(arguments=arguments) for arguments in ('{"n":1}', '{"n":2}', "{}")]
    allowed, refused, invalid = replay(registry.to_langchain(), records)
    assert (allowed, invalid) == ("still_ok", "newly_failing")
    assert refused.startswith("the registry refused it")


def test_what_a_bare_langchain_tool_accepted_is_not_newly_failing():
    @tool
    def work(city: str = None):  # noqa: RUF013
        """Work."""

    records = [call(arguments='{"city":null}'), call(arguments='{"ignored":1}')]
    assert replay([traced(work, risk="read")], records) == ["still_ok"] * 2


def test_an_exported_file_is_replayed_at_any_age_and_is_not_stored(store, tmp_path, in_project):
    (tmp_path / "shop.py").write_text(SHOP.format(key="product.lower()"))
    failed = {"id": "1", "service": "shop", "tool": "get_price", "outcome": "error"}
    failed |= {"started_at": "2020-01-01T00:00:00Z", "arguments": '{"product":"Mug"}'}
    (tmp_path / "calls.jsonl").write_text(json.dumps(failed))
    out, _ = in_project("replay", "shop:registry", "calls.jsonl")
    assert "1 call: 1 fixed" in out
    assert not store.exists()
