"""However a tool is traced, the model sees the same tool and each call is one record."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from langchain.tools import ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from opentelemetry import context, trace

import tooltrace
from support.agents import HELLO, agent, ask, invoke_async, invoke_sync
from support.processes import run_python
from support.tools import THREAD, both_ways, echo
from tooltrace import traced
from tooltrace.integrations.langchain import ToolTraceHandler, _runs


def search(
    query: str,
    runtime: ToolRuntime,
    config: RunnableConfig,
    call_id: Annotated[str, InjectedToolCallId],
    limit: int = 3,
) -> dict:
    """Search the catalogue."""
    assert runtime.tool_call_id == call_id
    return {"found": 0}


def below(**options):
    return tool(traced(search, **options))


def above(**options):
    return traced(tool(search), **options)


def all_at_once(**options):
    return traced(traced(tool(traced(traced(search, **options)))))


@pytest.mark.parametrize("invoke", [invoke_sync, invoke_async])
@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize("make", [below, above, all_at_once])
def test_every_placement_gives_one_record_and_the_same_schema(outputs, make, instrumented, invoke):
    made = make(category="shop", error_if=lambda result: result["found"] == 0 and "nothing")
    assert convert_to_openai_tool(made) == convert_to_openai_tool(tool(search))
    config = dict(THREAD)
    if instrumented:
        tooltrace.instrument()
        tooltrace.instrument()
        config["callbacks"] = [ToolTraceHandler(), ToolTraceHandler()]
    invoke(agent([made], ask("search", query="北京")), HELLO, config)
    record = outputs.one()
    assert (record.tool, record.category, record.conversation_id) == ("search", "shop", "thread-1")
    assert (record.outcome, record.error_type, record.attempts) == ("error", "nothing", 1)
    assert '"query":"北京"' in record.arguments
    assert "runtime" not in record.arguments
    assert "call_id" not in record.arguments
    assert not _runs.open_runs


@pytest.mark.parametrize("make", [below, above, lambda **o: tool("find")(traced(search, **o))])
def test_a_tools_privacy_holds_from_the_first_line(invoke, outputs, make):
    made = make(capture_content=False)
    invoke(agent([made], ask(made.name, query="private words")))
    assert outputs.one().output_chars == len('{"found": 0}')
    assert "private words" not in outputs.everything()


def test_the_handler_alone_sees_the_whole_run(outputs):
    graph = agent([echo], ask("echo", id="1", text="a"), ask("shout"), name="helper")
    graph.invoke(HELLO, THREAD | {"callbacks": [ToolTraceHandler()]})
    ran, invented = outputs.records()
    assert (ran.tool_call_id, invented.outcome) == ("1", "unknown_tool")
    # Early versions of create_agent do not pass their name on.
    assert ran.agent == graph.config.get("metadata", {}).get("lc_agent_name")
    assert ran.run_id == invented.run_id is not None


def test_tracing_a_tool_leaves_the_original_alone(outputs):
    tools = traced({"a": echo})
    echo.invoke("unseen")
    tools["a"].invoke("seen")
    assert (outputs.one().tool, outputs.one().arguments) == ("echo", '{"text":"seen"}')


def test_instrument_covers_earlier_agents_and_other_threads_until_undone(outputs):
    graph = agent([echo], ask("echo", text="a"))
    tooltrace.instrument()
    with ThreadPoolExecutor() as pool:
        pool.submit(graph.invoke, HELLO).result()
    tooltrace.uninstrument()
    echo.invoke("unseen")
    assert outputs.one().arguments == '{"text":"a"}'


@pytest.mark.parametrize(
    "imports",
    [
        "import tooltrace.auto; import langchain_core.language_models.chat_models",
        "import tooltrace.auto; import tooltrace.integrations.langchain",
        "import langgraph.prebuilt; import tooltrace.auto",
    ],
)
def test_one_import_works_in_any_order(imports):
    done = run_python(
        f"""
        {imports}
        from langchain_core.tools import tool
        with tooltrace.testing.capture() as records:
            tool("echo", description="Echo.")(lambda text: text).invoke("a")
        print(len(records))
        """
    )
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_a_tool_that_calls_itself_has_a_record_each(invoke, outputs):
    @tool
    @traced
    def count(down: int) -> int:
        """Count down."""
        return count.invoke({"down": down - 1}) if down else 0

    invoke(agent([count], ask("count", down=2)), HELLO, THREAD)
    first, second, third = outputs.records()
    assert [first.parent_id, second.parent_id, third.parent_id] == [None, first.id, second.id]
    assert (third.conversation_id, third.run_id) == ("thread-1", first.run_id)


def test_a_subclassed_tool_keeps_its_state(invoke, outputs):
    class Counter(BaseTool):
        name: str = "counter"
        description: str = "Count."
        count: int = 0

        @traced(risk="write")
        def _run(self, by: int):
            self.count += by
            return self.count

    counter = Counter()
    assert [invoke(counter, {"by": 2}), counter.count] == [2, 2]
    assert (outputs.one().tool, outputs.one().risk) == ("counter", "write")


def test_parallel_calls_that_end_in_reverse_order_keep_their_own_data(invoke, outputs):
    second_done = threading.Event()

    @tool
    def wait(first: bool) -> str:
        """Wait."""
        if first:
            assert second_done.wait(30)
            return "slow"
        second_done.set()
        return "Error: quick"

    invoke(agent([wait], [ask("wait", id="1", first=True), ask("wait", id="2", first=False)]))
    seen = sorted((r.tool_call_id, r.arguments, r.outcome, r.retry_of) for r in outputs.records())
    assert seen == [("1", '{"first":true}', "ok", None), ("2", '{"first":false}', "error", None)]


def test_a_span_in_the_body_is_a_child_of_the_tools(invoke, outputs):
    def work():
        outputs.tracer.start_span("inside").end()

    with outputs.tracer.start_as_current_span("outside") as outside:
        invoke(agent([both_ways(work)], ask("work")))
        invoke(both_ways(work), {})
        assert trace.get_current_span() is outside
    inside, ours, inside_bare, ours_bare, _ = outputs.spans()
    assert (inside.parent, inside_bare.parent) == (ours.context, ours_bare.context)
    assert ours.parent == ours_bare.parent == outside.get_span_context()


class Attaching(BaseCallbackHandler):
    run_inline = True

    def on_tool_start(self, *args, **kwargs):
        span = trace.NonRecordingSpan(trace.SpanContext(1, 1, False, trace.TraceFlags(1)))
        self.token = context.attach(trace.set_span_in_context(span))

    def on_tool_end(self, *args, **kwargs):
        context.detach(self.token)


class Refusing(BaseCallbackHandler):
    raise_error = True

    def on_tool_start(self, *args, **kwargs):
        raise PermissionError("no")


@pytest.mark.parametrize("order", [1, -1])
def test_another_tracers_handler_leaves_no_span_behind(outputs, order):
    echo.invoke("a", {"callbacks": [Attaching(), ToolTraceHandler()][::order]})
    assert trace.get_current_span() is trace.INVALID_SPAN
    assert outputs.one().outcome == "ok"


def test_a_run_that_gets_no_end_callback_is_still_ended(outputs):
    with pytest.raises(PermissionError):
        echo.invoke("a", {"callbacks": [ToolTraceHandler(), Refusing()]})
    assert trace.get_current_span() is trace.INVALID_SPAN
    assert outputs.one().error_type == "PermissionError"


def test_progress_reaches_the_graphs_custom_stream(outputs):
    tooltrace.instrument()

    def work():
        tooltrace.current_call().progress("half way")

    async def collect(graph):
        return [chunk async for chunk in graph.astream(HELLO, stream_mode="custom")]

    graphs = [agent([both_ways(work)], ask("work", id="1")) for _ in range(2)]
    chunk = {"type": "tool_progress", "tool": "work", "tool_call_id": "1", "message": "half way"}
    assert list(graphs[0].stream(HELLO, stream_mode="custom")) == [chunk]
    assert asyncio.run(collect(graphs[1])) == [chunk]


def test_the_schema_hash_follows_the_definition(invoke, outputs):
    made = both_ways(lambda: 1, name="one")
    for description in ("First.", "First.", "Second."):
        made.description = description
        invoke(made, {})
    first, same, changed = (record.schema_hash for record in outputs.records())
    assert first == same != changed


def test_a_private_name_that_moves_is_one_warning():
    done = run_python(
        """
        from langchain_core.tools import base, tool
        del base._handle_validation_error
        import tooltrace.auto
        tool("echo", description="Echo.")(lambda text: text).invoke("a")
        print(tooltrace.read().calls()[0].outcome)
        """
    )
    (warning,) = done.stderr.splitlines()
    assert "Install langchain-core 0.3 to 1.9," in warning
    assert "is not fully covered" in warning
    assert done.stdout == "ok\n"


def test_a_tool_made_for_one_session_goes_with_the_session(outputs):
    class Session:
        def __init__(self):
            self.tool = tool("whoami", description="Say.")(lambda: id(self))

    tooltrace.instrument()
    session = Session()
    session.tool.invoke({})
    watched = weakref.ref(session)
    del session
    gc.collect()
    assert watched() is None
