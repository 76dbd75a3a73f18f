"""A framework that has changed costs one warning, and never the program."""

import asyncio
import importlib
import re
import sys
from types import ModuleType

import pytest

import tooltrace
from support.frameworks import DRIVERS
from tooltrace._rules import records
from tooltrace._rules.history import CallHistory
from tooltrace._sinks.journal import Journal
from tooltrace.integrations._frameworks import FRAMEWORKS, installed_version
from tooltrace.integrations._patcher import Hooks


@pytest.fixture
def library(monkeypatch):
    module = ModuleType("library")
    module.add = lambda left, right=1, *, scale=1: (left + right) * scale
    module.renamed = lambda other: other
    module.now_async = asyncio.sleep
    monkeypatch.setitem(sys.modules, "library", module)
    return module


def test_what_moved_is_left_alone_and_named_in_the_debug_log(library, warnings_logged, caplog):
    caplog.set_level("DEBUG", "tooltrace")
    hooks = Hooks("library")
    places = ["library:gone", "library:renamed", "library_gone:add", "library:add"]
    hooks.around(*places)(lambda proceed, left: proceed(left=left * 10))
    hooks.around("library:now_async")(lambda proceed: None)
    hooks.install()
    hooks.install()
    warning, detail = warnings_logged
    assert "this version of library is not fully covered" in warning
    assert detail.endswith("gone, renamed, add, now_async changed")
    assert (library.add(2, 3, scale=2), library.add(left=2)) == (46, 21)
    assert (library.renamed(2), library.now_async) == (2, asyncio.sleep)


@pytest.mark.parametrize("is_async", [False, True])
def test_the_warning_waits_until_the_missed_part_is_used(is_async, library, warnings_logged):
    hooks = Hooks("library", used_by="library:now_async" if is_async else "library:add")
    hooks.rely_on("library:gone")
    hooks.install()
    assert warnings_logged == []
    for _ in range(2):
        assert (asyncio.run(library.now_async(0, 3)) if is_async else library.add(2)) == 3
    assert len(warnings_logged) == 1


def test_the_warning_comes_at_once_if_use_cannot_be_seen(library, warnings_logged):
    hooks = Hooks("library", used_by="library:gone_too")
    hooks.rely_on("library:gone")
    hooks.install()
    assert len(warnings_logged) == 1


def test_a_hook_from_before_a_reload_is_replaced(library):
    for _ in range(2):
        hooks = Hooks("library")
        hooks.around("library:add")(lambda proceed: proceed() + 100)
        hooks.attach()
    assert library.add(1) == 102


@pytest.mark.parametrize("name", ["mcp", "fastmcp", "openai_agents", "pydantic_ai"])
def test_an_integration_that_cannot_load_is_one_warning(name, monkeypatch, warnings_logged):
    for framework in FRAMEWORKS:
        if framework.module == name:
            importlib.import_module(framework.trigger)
    module = importlib.import_module(f"tooltrace.integrations.{name}")
    monkeypatch.setattr(module._hooks, "install", lambda: importlib.import_module("moved_away"))
    tooltrace.instrument()
    (warning,) = warnings_logged
    remedy = r"Install \1 \d.*, upgrade tooltrace, or put @tooltrace.traced on your tools"
    assert re.search(
        rf"({name.replace('_', '-')}\S*) \d\S+ is not fully covered.* {remedy}", warning
    )


def test_a_missing_hook_is_blamed_on_the_distribution_whose_tested_versions_are_known():
    tested = [row for row in FRAMEWORKS if installed_version(row.distribution)]
    assert tested
    for row in tested:
        hooks = importlib.import_module(f"tooltrace.integrations.{row.module}")._hooks
        assert hooks.distribution == row.distribution


@pytest.mark.parametrize("name", [name for name in DRIVERS if name != "LangChain"])
@pytest.mark.parametrize(
    ("owner", "part"),
    [(CallHistory, "begin"), (Journal, "on_end"), (records, "make_start"), (records, "assess")],
)
def test_a_fault_of_ours_never_reaches_the_call(name, owner, part, monkeypatch, warnings_logged):
    def broken(*args, **kwargs):
        raise RuntimeError("ours")

    def find(order: int):
        return "shipped"

    monkeypatch.setattr(owner, part, broken)
    tooltrace.instrument()
    assert DRIVERS[name]().run([find], ("find", {"order": 7})) == ["shipped"]
    assert "the tool is unaffected" in warnings_logged.pop()
    assert not warnings_logged
