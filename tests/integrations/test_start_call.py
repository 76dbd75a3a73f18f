"""`start_call` is all that an integration from outside needs."""

import json
import threading
from dataclasses import dataclass

import pytest
from pydantic import TypeAdapter, ValidationError

import tooltrace
from support.frameworks import DRIVERS
from support.processes import ROOT, run_python
from tooltrace import Outcome, traced
from tooltrace.integrations import start_call
from tooltrace.integrations._frameworks import FRAMEWORKS


def test_a_block_records_what_it_is_told(outputs):
    known = {"tool_call_id": "c1", "model": "m", "conversation_id": "t", "run_id": "r"}
    known |= {"agent": "a", "mcp_server": "s", "mcp_client": "c"}
    with start_call("search", '{"q": "x"}', description="Search.", schema={}, **known) as call:
        outputs.tracer.start_span("query").end()
        call.returned("3 results")
    record = outputs.one()
    assert {name: getattr(record, name) for name in known} == known
    assert (record.outcome, record.arguments, record.output_chars) == ("ok", '{"q":"x"}', 9)
    assert record.schema_hash
    query, span = outputs.spans()
    assert query.parent.span_id == span.context.span_id
    assert span.attributes["gen_ai.request.model"] == "m"


def test_an_id_of_any_type_is_recorded_as_its_text(outputs):
    @dataclass
    class Session:
        user: str

        def __str__(self):
            return "s1"

    start_call("find", conversation_id=Session("Ann"), run_id=b"7").end()
    assert (outputs.one().conversation_id, outputs.one().run_id) == ("s1", "b'7'")


def test_an_exception_is_recorded_and_goes_on(outputs):
    with pytest.raises(KeyError), start_call("find", {}):
        raise KeyError("gone")
    assert (outputs.one().outcome, outputs.one().error_type) == ("error", "KeyError")


def bad_value():
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(dict[str, int]).validate_python({"order": "seven"})
    return caught.value


@pytest.mark.parametrize(
    ("arguments", "steps", "outcome", "error_type"),
    [
        ({}, [], "ok", None),
        ({}, [("returned", "fine", True)], "error", "returned_error"),
        ({}, [("returned", "Error: no")], "error", "returned_error"),
        ({}, [("raised", TimeoutError()), ("returned", "Try later.")], "timeout", "TimeoutError"),
        ({}, [("rejected", Outcome.DENIED, "why")], "denied", None),
        ({}, [("rejected", "unknown_tool")], "unknown_tool", "unknown_tool"),
        ({}, [("rejected", "invalid_args", bad_value())], "invalid_args", "ValidationError"),
        (
            '{"a": ',
            [("raised", json.JSONDecodeError("", "", 0))],
            "invalid_args",
            "JSONDecodeError",
        ),
        ("free text", [("raised", OSError())], "error", "OSError"),
    ],
)
def test_callbacks_may_end_it_in_another_thread(outputs, arguments, steps, outcome, error_type):
    call = start_call("find", arguments)

    def finish():
        for method, *given in steps:
            getattr(call, method)(*given)
        call.end()
        call.end()

    (thread := threading.Thread(target=finish)).start()
    thread.join()
    record = outputs.one()
    assert (record.outcome, record.error_type) == (outcome, error_type)
    assert record.arguments_complete == (arguments == {})


def test_nonsense_is_no_exception(outputs, warnings_logged):
    with start_call(None, object(), schema={1: 2, "a": 3}, model=5, function=3) as call:
        call.rejected("nonsense")
    assert (outputs.one().tool, outputs.one().outcome) == ("_unnamed", "error")
    assert "nonsense" in warnings_logged[0]


@pytest.mark.parametrize("as_block", [True, False])
def test_a_traced_function_inside_is_the_same_call(outputs, as_block):
    find = traced(lambda pin: "Error: fine", name="find", error_if=lambda _: False, redact=["pin"])
    calls = [start_call("find", {"pin": f"tulip-{n}"}, tool_call_id=str(n)) for n in range(2)]
    for call in calls:
        if as_block:
            with call:
                call.returned(find("tulip"))
        else:
            call.returned(find("tulip"))
            call.end()
    find("tulip")
    assert [(r.tool_call_id, r.outcome, r.parent_id) for r in outputs.records()] == [
        ("0", "ok", None),
        ("1", "ok", None),
        (None, "ok", None),
    ]
    assert "tulip" not in outputs.everything()


def test_a_frameworks_span_for_the_same_tool_is_shared(outputs):
    for name in ("find", "another"):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        with outputs.tracer.start_as_current_span(name, attributes=attributes), start_call("find"):
            pass
    assert len(outputs.records()) == 2
    assert [span.name for span in outputs.spans()] == ["find", "execute_tool find", "another"]


def test_names_that_were_only_ever_refused_cannot_crowd_out_a_real_tool(outputs):
    for number in range(600):
        with start_call(f"invented_{number}") as call:
            call.rejected("denied")
    traced(lambda: 1, name="real")()
    assert outputs.total("tooltrace_calls_total", tool="real") == 1
    assert outputs.total("tooltrace_calls_total", tool="_unknown") == 580


def test_skipped_frameworks_are_left_alone_and_can_come_back(outputs):
    def find(order: int):
        """Find an order."""
        return "shipped"

    def recorded(name):
        before = len(outputs.records())
        DRIVERS[name]().run([find], ("find", {"order": 7}))
        return len(outputs.records()) - before

    tooltrace.instrument()
    tooltrace.configure(skip_integrations=["langchain", "openai-agents"])
    assert [*map(recorded, ("LangChain", "OpenAI Agents", "Pydantic AI"))] == [0, 0, 1]
    tooltrace.configure(skip_integrations=None)
    assert [*map(recorded, ("LangChain", "OpenAI Agents"))] == [1, 1]
    with pytest.raises(ValueError, match=r"takes .*langchain.*, not 'langchian'"):
        tooltrace.configure(skip_integrations=["langchian"])


def test_a_framework_skipped_by_variable_is_never_patched():
    source = """
        import tooltrace.auto
        from langchain_core.tools import BaseTool
        print(hasattr(BaseTool.run, "__wrapped__"))
    """
    done = run_python(source, env={"TOOLTRACE_SKIP_INTEGRATIONS": "langchain, typo"})
    assert done.stdout == "False\n"
    assert "'typo'" in done.stderr


def test_the_docs_name_the_tested_versions():
    page = "".join((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("frameworks", "sdks"))
    assert [f for f in FRAMEWORKS if f"{f.distribution} {f.tested_range()} " not in page] == []
