from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import jsonschema
import pytest
from pydantic import BaseModel, Field

from support.processes import run_python
from tooltrace import ToolRegistry
from tooltrace._errors import InputError

if TYPE_CHECKING:
    from sqlite3 import Connection


class Address(BaseModel):
    city: str


def ship(
    to: Address,
    title: Annotated[str, "What is on the label"],
    boxes: Annotated[int, Field(ge=1, description="How many")] = 1,
    note: Annotated[str, "For the driver"] | None = None,
) -> Connection:
    """Send a parcel."""


def test_schemas_come_in_both_formats_and_are_copies():
    registry = ToolRegistry([ship])
    (openai,), (anthropic,) = registry.to_openai(), registry.to_anthropic()
    schema = anthropic["input_schema"]
    common = {"name": "ship", "description": "Send a parcel."}
    assert openai == {"type": "function", "function": common | {"parameters": schema}}
    assert anthropic == common | {"input_schema": schema}
    assert schema["required"] == ["to", "title"]
    descriptions = [part.get("description") for part in schema["properties"].values()]
    assert descriptions == [None, "What is on the label", "How many", "For the driver"]
    jsonschema.validate({"to": {"city": "Oslo"}, "title": "Books"}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"to": {}, "title": "Books"}, schema)
    schema["properties"].clear()
    assert registry.to_openai() == [openai]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    query (str): Words to\n        find: any.\n    limit: At most.",
        "Arguments:\n- query: Words to find: any.\n- limit - At most.",
        "参数：\n    query（字符串）：Words to find: any.\n    limit：At most.",
        ":param str query: Words to\n    find: any.\n:param limit: At most.\n:type limit: int",
        "Parameters\n----------\nquery : str\n    Words to\n    find: any.\nlimit\n    At most.",
    ],
)
def test_parameter_descriptions_move_from_the_docstring_and_the_rest_stays(section):
    def search(query: str, limit: int = 5): ...

    search.__doc__ = f"Find pages.\n\n{section}\n\nReturns:\n    limit: as it was applied."
    (tool,) = ToolRegistry([search]).to_anthropic()
    assert tool["description"] == "Find pages.\n\nReturns:\n    limit: as it was applied."
    descriptions = [part["description"] for part in tool["input_schema"]["properties"].values()]
    assert descriptions == ["Words to find: any.", "At most."]


def test_register_is_a_decorator_that_changes_nothing():
    registry = ToolRegistry({"send_parcel": ship})
    assert registry.register(ship) is ship
    assert registry.register(name="post", description="By mail.")(ship) is ship
    assert [tool.name for tool in registry] == ["send_parcel", "ship", "post"]
    assert list(registry)[-1].description == "By mail."


def test_methods_and_callable_objects_are_tools():
    class Counter:
        """Counts."""

        def __call__(self, step: int):
            return step

        def double(self, step: int):
            return 2 * step

    registry = ToolRegistry([Counter(), Counter().double])
    assert [registry.dispatch(tool.name, {"step": 2})["data"] for tool in registry] == [2, 4]
    with pytest.raises(InputError, match="from an instance"):
        registry.register(Counter.double)


def query(sql: str, db: Connection): ...


@pytest.mark.parametrize(
    ("tool", "options", "cause"),
    [
        (ship, {}, "already registered"),
        (ship, {"name": "post", "risk": "high"}, "risk must be one of"),
        (ship, {"name": "post", "from_context": ["user"]}, "post does not take"),
        (query, {}, "type of query's db is unknown"),
        ("ship", {}, "not str"),
        (Address, {}, "not a class"),
    ],
)
def test_a_bad_registration_is_refused_and_changes_nothing(tool, options, cause):
    registry = ToolRegistry([ship])
    with pytest.raises(InputError, match=cause):
        registry.register(tool, **options)
    assert len(registry) == 1


def test_a_parameter_from_the_context_needs_no_schema():
    registry = ToolRegistry()
    registry.register(query, from_context="db")
    assert registry.dispatch("query", {"sql": "SELECT 1"}, context={"db": object()})["ok"]


def test_select_narrows_and_keeps_the_hook(outputs):
    registry = ToolRegistry(authorize=lambda tool, arguments, role: role == "admin")
    for name, category, risk in [
        ("find", "orders", "read"),
        ("edit", "orders", "write"),
        ("pay", "billing", "irreversible"),
        ("undeclared", "orders", None),
    ]:
        registry.register(lambda: 1, name=name, category=category, risk=risk)

    def names(**options):
        return [tool.name for tool in registry.select(**options)]

    assert names(max_risk="write") == ["find", "edit"]
    assert names(max_risk="irreversible") == ["find", "edit", "pay"]
    assert names(category="orders") == ["find", "edit", "undeclared"]
    assert names(category=["billing", "orders"], max_risk="read") == ["find"]
    assert names(category=[]) == []
    with pytest.raises(InputError, match="max_risk"):
        names(max_risk="low")

    reader = registry.select(max_risk="read")
    assert not reader.dispatch("find", context="guest")["ok"]
    assert "'pay'" not in reader.dispatch("pays", context="admin")["error"]
    assert not reader.dispatch("pay", context="admin")["ok"]
    assert [r.outcome for r in outputs.records()] == ["denied", "unknown_tool", "unknown_tool"]


def test_pydantic_is_needed_only_once_a_registry_is_made():
    done = run_python("""
        import sys, tooltrace
        assert not {"pydantic", "asyncio", "langchain_core"} & sys.modules.keys()
        sys.modules["pydantic"] = None
        for use in (tooltrace.ToolRegistry, lambda: tooltrace.testing.check([print])):
            try:
                use()
            except ValueError as error:
                print(error)
    """)
    line = "pydantic is not installed: add the extra agent-tooltrace[registry]"
    assert done.stdout.splitlines() == [line, line]
