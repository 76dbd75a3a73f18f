import json
from typing import Annotated, Any, Literal

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from pydantic import BaseModel

from support.agents import ScriptedModel, ask
from support.processes import ROOT
from tooltrace import ToolRegistry, testing
from tooltrace._errors import InputError
from tooltrace._registry.review import check_definitions
from tooltrace._registry.targets import definitions_of
from tooltrace._rules.checks.problems import RULES

TEXT = {"type": "string", "description": "As the customer gave it"}
GOOD = "Look up the delivery status and total of one order."


def schema(name="get_order", description=GOOD, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"name": name, "description": description, "input_schema": parameters}


def nested(levels):
    inner = nested(levels - 1) if levels > 1 else TEXT
    return {"type": "object", "description": "A filter", "properties": {"inner": inner}}


def codes(tools):
    return [problem.code for problem in check_definitions(definitions_of(tools), (), None, False)]


def many(count):
    return [schema(f"tool_{n}", f"Reads table{n} of database{n}.") for n in range(count)]


USER = "Changes whether a person can log in to the shop, its mobile app and the partner portal: "
# For each code, sets of tools that have just that fault, and near misses that have none.
CASES = {
    "invalid-name": ([[schema("get order")], [schema("查订单")], [schema("a" * 65)]], [[schema()]]),
    "name-not-snake-case": ([[schema("getOrder")], [schema("get-order")]], [[schema("s3_get_v2")]]),
    "duplicate-name": ([[schema(), schema()]], [many(2)]),
    "missing-description": (
        [[schema(description=text)] for text in (None, "", " \n", "TODO", "...", "待补充")],
        [[schema(description="查订单")]],
    ),
    "description-repeats-name": (
        [
            [schema(description=text)]
            for text in (
                "get_order",
                "Gets the orders.",
                "A tool to fetch an order",
                "get_order 工具",
            )
        ],
        [
            [schema(description=text)]
            for text in (
                "Get an order's tracking number.",
                "查询订单状态",
                "注文を検索",
                "Найти заказ",
            )
        ],
    ),
    "untyped-parameter": (
        [[schema(id={"description": "Its number"})]],
        [
            [
                schema(
                    id={
                        "anyOf": [{"type": "string"}, {"type": "null"}],
                        "description": "Its number",
                    }
                )
            ]
        ],
    ),
    "undescribed-parameter": (
        [[schema(id={"type": "string"})], [schema(status={"type": "string", "description": " "})]],
        [
            [schema(id={"type": "string", "description": "单号"})],
            [schema(status={"enum": ["open", "closed"]})],
            [schema(description="查询订单。参数id：订单号", id={"type": "string"})],
        ],
    ),
    "nested-parameter": (
        [[schema(where=nested(3))], [schema(where=TEXT | {"type": "array", "items": nested(3)})]],
        [[schema(where=nested(2))]],
    ),
    "catch-all-parameter": (
        [
            [schema(action=TEXT)],
            [schema(action={"enum": ["open", "close"]})],
            [schema(mode=TEXT)],
            [schema(mode={"enum": ["read", "delete"]})],
        ],
        [
            [schema(mode={"enum": ["driving", "walking"]})],
            [schema(transaction=TEXT, action_id=TEXT)],
        ],
    ),
    "identity-parameter": (
        [[schema(**{name: TEXT})] for name in ("user_id", "userId", "tenant_id", "role")],
        [[schema(order_id=TEXT, target_user_id=TEXT, role_name=TEXT)]],
    ),
    "confirmation-parameter": (
        [[schema(**{name: TEXT})] for name in ("confirm", "userConfirmed")],
        [[schema(confirmation_number=TEXT)]],
    ),
    "similar-tools": (
        [
            [schema(), schema("find_purchase")],
            [schema(), schema("fetch_orders", "Look up the delivery status of an order.")],
            [
                schema(description="根据订单号查询物流状态"),
                schema("track", "用于根据订单号查询物流状态。"),
            ],
        ],
        [
            [schema("enable_user", f"{USER}enables."), schema("disable_user", f"{USER}disables.")],
            [schema(description="根据编号查询订单"), schema("get_invoice", "根据编号查询发票")],
        ],
    ),
    "too-many-tools": ([many(11)], [many(10)]),
    "no-idempotency-key": (
        [[schema("send_invoice")], [schema("send_invoice", f"{GOOD} It is not idempotent.")]],
        [
            [schema("send_invoice", idempotencyKey=TEXT)],
            [schema("send_invoice", "寄出发票。该操作是幂等的。")],
        ],
    ),
}


@pytest.mark.parametrize("code", CASES)
def test_each_check_fails_on_its_fault_and_passes_a_near_miss(code):
    faulty, sound = CASES[code]
    assert [codes(tools) for tools in faulty] == [[code]] * len(faulty)
    assert [codes(tools) for tools in sound] == [[]] * len(sound)


def test_every_code_is_tested_and_documented():
    assert RULES.keys() == {*CASES, "definition-changed"}
    page = (ROOT / "docs" / "check.md").read_text("utf-8")
    errors, warnings = page.split("These are warnings")
    for code, (severity, _) in RULES.items():
        assert f"- `{code}`: " in (errors if severity == "error" else warnings)


class Node(BaseModel):
    children: list["Node"]


@pytest.mark.parametrize("convert", [lambda function: function, tool])
def test_functions_and_langchain_tools_are_judged_alike(convert):
    def store_value(key, value: Any, fallback: Any | None, unit: Literal["m", "ft"], note: str):
        """Keep a measurement for later turns.

        Args:
            key: What to call it.
            value: Anything.
            fallback: Anything too.
        """

    found = check_definitions(definitions_of([convert(store_value)]), (), None, False)
    assert [p.message for p in found] == ["`key` has no type", "`note` has no description"]


def test_a_recursive_type_is_too_deep():
    def draw(tree: Annotated[Node, "The root"]):
        """Render a tree as an image."""

    assert codes({"draw": draw}) == ["nested-parameter"]


def test_a_registrys_risks_and_context_count():
    def log_visit(user_id: Annotated[str, "Who"]):
        """Append a line to the customer's history."""

    def registered(**options):
        registry = ToolRegistry()
        registry.register(log_visit, **options)
        return codes(registry)

    assert registered(risk="write") == ["identity-parameter", "no-idempotency-key"]
    assert registered(risk="read", from_context="user_id") == []


def test_only_errors_fail_and_any_code_can_be_ignored():
    tools = [schema("getOrder"), schema("ping", "")]
    with pytest.raises(AssertionError, match=r"\[missing-description\] ping: .*\n  Fix: "):
        testing.check(tools, ignore="missing-description:getOrder")
    (warning,) = testing.check(tools, ignore="missing-description:ping")
    assert (warning.code, warning.tool) == ("name-not-snake-case", "getOrder")
    with pytest.raises(AssertionError, match="name-not-snake-case"):
        testing.check(tools, ignore=["missing-description"], strict=True)
    assert testing.check(tools, ignore="missing-description, name-not-snake-case") == []
    with pytest.raises(InputError, match="no check 'missing'"):
        testing.check(tools, ignore="missing")


def test_ignoring_a_tool_that_does_not_exist_is_a_mistake(tmp_path):
    path = tmp_path / "tools.json"
    with pytest.raises(InputError, match="no tool 'pign' to ignore; did you mean 'ping'"):
        testing.check([schema("ping")], ignore="invalid-name:pign", snapshot=path, update=True)
    assert not path.exists()


def test_a_tool_that_is_gone_since_the_snapshot_can_be_ignored(snapshot):
    ignored = f"definition-changed:ping,definition-changed:{schema()['name']}"
    assert testing.check([schema("ping")], ignore=ignored, snapshot=snapshot) == []


@pytest.fixture
def snapshot(tmp_path):
    path = tmp_path / "new" / "tools.json"
    testing.check([schema(description="查询订单\n状态", id=TEXT)], snapshot=path, update=True)
    return path


@pytest.mark.parametrize(
    ("tools", "shown"),
    [
        ([schema(description="查询订单\n金额", id=TEXT)], ["has changed", "-  状态", "+  金额"]),
        ([schema(description="查询订单\n状态", id=TEXT | {"type": "integer"})], ['"integer"']),
        ([schema("find_order")], ["get_order: it is gone", "find_order: it is new"]),
    ],
)
def test_a_changed_definition_fails_with_a_diff_until_it_is_accepted(snapshot, tools, shown):
    with pytest.raises(AssertionError, match="definition-changed") as failure:
        testing.check(tools, snapshot=snapshot)
    for text in shown:
        assert text in str(failure.value)
    testing.check(tools, snapshot=snapshot, update=True)
    assert testing.check(tools, snapshot=snapshot) == []


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text)).encode(),
    ],
)
def test_a_snapshot_still_matches_however_it_was_saved(snapshot, resave):
    snapshot.write_bytes(resave(snapshot.read_text("utf-8")))
    assert testing.check([schema(description="查询订单\n状态", id=TEXT)], snapshot=snapshot) == []


def test_a_number_that_a_formatter_respelled_is_no_change(snapshot):
    tools = [schema(ratio=TEXT | {"type": "number", "default": 1.0})]
    testing.check(tools, snapshot=snapshot, update=True)
    snapshot.write_text(snapshot.read_text().replace("1.0", "1"))
    assert testing.check(tools, snapshot=snapshot) == []


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize("content", ['{"name": "app"}', "<<<<<<< HEAD", '{"format":2,"tools":{}}'])
def test_another_file_is_refused_and_not_overwritten(snapshot, content, update):
    snapshot.write_text(content)
    with pytest.raises(InputError, match=r"tools\.json"):
        testing.check([schema()], snapshot=snapshot, update=update)
    assert snapshot.read_text() == content


MODULE = '''
print("loading")

def getOrder(id: str):
    """{description}"""

TOOLS, NONE, NUMBER = [getOrder], {{}}, 7
'''


def test_the_command_reports_pins_and_fails(tmp_path, in_project):
    module = tmp_path / "shop" / "tools.py"
    module.parent.mkdir()
    module.write_text(MODULE.format(description=GOOD))
    pinned = ["--snapshot", "tools.json"]
    out, _ = in_project("check", "shop.tools:TOOLS", *pinned, "--update", "--json")
    report = json.loads(out)
    assert (report["passed"], report["tools"]) == (True, ["getOrder"])
    assert [f["code"] for f in report["findings"]] == [
        "name-not-snake-case",
        "undescribed-parameter",
    ]

    module.write_text(MODULE.format(description=r"[red]Status\x1b[2J of a parcel"))
    ignored = ["--ignore", "undescribed-parameter"]
    out, _ = in_project("check", "shop/tools.py:TOOLS", *pinned, *ignored, expect=1)
    assert r"+  [red]Status\x1b[2J of a parcel" in out
    assert out.endswith("Checked 1 tool: 1 error, 1 warning.\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("check shop", "must be MODULE:NAME"),
        ("check absent:TOOLS", "No module named 'absent'"),
        ("replay quits:TOOLS", "cannot import quits: SystemExit: no settings"),
        ("check shop:ABSENT", "shop has nothing named ABSENT"),
        ("replay shop:NONE", "shop:NONE: there are no tools"),
        ("check shop:NUMBER", "not int"),
        ("check shop:TOOLS --snapshot absent.json", "write it with --update"),
    ],
)
def test_a_bad_target_exits_2_with_the_cause(tmp_path, in_project, arguments, cause):
    (tmp_path / "shop.py").write_text(MODULE.format(description=GOOD))
    (tmp_path / "quits.py").write_text("raise SystemExit('no settings')")
    _, err = in_project(*arguments.split(), expect=2)
    (line,) = err.removeprefix("loading\n").splitlines()
    assert cause in line


def test_selection_gives_the_accuracy_and_the_confused_pairs():
    cases = {"a": "tool_0", "b": "tool_1", "c": "tool_0", "d": "tool_0", "e": None}
    turns = [ask("tool_0"), AIMessage("Hello"), ask("tool_1"), ask("tool_1"), AIMessage("Hello")]
    score = testing.score_selection(many(2), cases, ScriptedModel(turns=turns))
    assert (score.accuracy, score.cases) == (0.4, 5)
    assert score.confused == (("tool_0", "tool_1", ("c", "d")), ("tool_1", None, ("b",)))
    assert "tool_0 -> tool_1: 2" in str(score)


def test_selection_takes_any_function_as_the_model_and_runs_no_tool():
    async def first_tool(prompt, tools):
        return tools[0]["function"]["name"]

    tools = {"fail": lambda: pytest.fail("a tool ran")}
    assert testing.score_selection(tools, [("a", "fail")], first_tool).accuracy == 1
    for cases, cause in [({}, "no cases"), ({"a": "typo"}, "expects 'typo'")]:
        with pytest.raises(InputError, match=cause):
            testing.score_selection(tools, cases, first_tool)
