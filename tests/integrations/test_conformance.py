"""Every framework in every situation gives what the table in docs/frameworks.md says."""

import itertools
import socket

import pytest

import tooltrace
from support.frameworks import DRIVERS, OverMCP
from support.situations import (
    ORDER,
    SITUATIONS,
    bad_arguments,
    cell_for,
    finder,
    own_side,
    raised,
    read_table,
    success,
    unknown_tool,
)


@pytest.fixture(params=["instrument", "explicit", "both"])
def form(request):
    return request.param


@pytest.fixture(params=DRIVERS)
def name(request):
    return request.param


@pytest.fixture
def driver(name, form, outputs, request):
    """The frameworks' own spans are on in the last form."""
    if form != "explicit":
        tooltrace.instrument()
    provider = request.getfixturevalue("host_traces") if form == "both" else None
    return DRIVERS[name](explicit=form != "instrument", provider=provider)


def test_the_table_has_a_cell_for_each_case_of_the_suite_and_no_other():
    assert set(read_table()) == set(itertools.product(SITUATIONS, DRIVERS))


@pytest.mark.parametrize("row", SITUATIONS, ids=[f.__name__ for f in SITUATIONS.values()])
def test_the_records_are_those_in_the_table(row, name, driver, outputs):
    assert cell_for(row, driver, outputs) == read_table()[row, name].removesuffix(" †")


@pytest.mark.parametrize("play", [success, raised, bad_arguments, unknown_tool])
def test_the_model_reads_the_same_and_uninstrument_stops_recording(play, name, outputs):
    tooltrace.instrument()
    recorded = play(DRIVERS[name]())
    records = outputs.records()
    tooltrace.uninstrument()
    assert play(DRIVERS[name]()) == recorded != []
    assert outputs.records() == records != []


def test_a_record_says_what_was_asked_and_answered_and_by_whom(driver, outputs):
    success(driver)
    (record,) = own_side(outputs)
    assert (record.tool, record.arguments) == ("find", '{"order":7}')
    assert (record.output_preview, record.output_chars) == ("shipped", 7)
    assert (record.schema_hash is None) == (type(driver).__name__ == "MCPClient")
    if not isinstance(driver, OverMCP):
        assert (record.conversation_id, record.agent) == ("chat", "clerk")
        assert record.run_id
        assert record.tool_call_id
        assert record.model == "scripted-1"
    else:
        assert record.mcp_server == "shop"
        assert record.mcp_client == ("fastmcp" if "Fast" in type(driver).__name__ else "mcp")
    assert (record.host, record.duration_inferred) == (socket.gethostname(), False)
    assert record.output_tokens == 1


@pytest.mark.parametrize("options", [{"capture_content": False}, {"redact": ["pin"]}])
@pytest.mark.parametrize("count", [1, "many"])
def test_privacy_options_hold_from_the_first_line(options, count, driver, outputs):
    @tooltrace.traced(**options)
    async def unlock(pin: str, count: int):
        """Unlock a door."""
        return f"opened with {pin}"

    driver.run([unlock], ("unlock", {"pin": "tulip-4821", "count": count}))
    assert [r.outcome for r in own_side(outputs)] == ["ok" if count == 1 else "invalid_args"]
    journal = "".join(path.read_text("utf-8") for path in outputs.store.glob("journal/*"))
    # A framework's own spans quote what it likes.
    assert "tulip-4821" not in (journal if driver.provider else outputs.everything())


@pytest.mark.parametrize(("answer", "error_type"), [("Error: fine", None), ("none", "empty")])
def test_error_if_gets_the_functions_own_result(answer, error_type, driver, outputs):
    find = tooltrace.traced(finder(answer), error_if=lambda text: text == "none" and "empty")
    driver.run([find], ORDER)
    assert outputs.records()[-1].error_type == error_type


def test_the_body_runs_inside_the_call_and_its_span(driver, outputs):
    async def find(order: int):
        """Find an order."""
        tooltrace.current_call().cache_hit()
        outputs.tracer.start_span("query").end()
        return "shipped"

    driver.run([find], ORDER)
    record = outputs.records()[-1]
    (query,) = [span for span in outputs.spans() if span.name == "query"]
    assert record.cache_hit
    assert f"{query.context.trace_id:032x}" == record.trace_id
    if not driver.provider:
        assert f"{query.parent.span_id:016x}" == record.span_id


@pytest.mark.parametrize("play", [success, raised, bad_arguments])
@pytest.mark.parametrize("name", ["Pydantic AI", "MCP SDK server", "FastMCP server"])
def test_a_frameworks_own_span_is_added_to_and_lasts_as_long(
    play, name, form, outputs, host_traces
):
    if form != "explicit":
        tooltrace.instrument()
    play(DRIVERS[name](explicit=form != "instrument", provider=host_traces))
    record = outputs.one()
    (span,) = [
        s for s in outputs.spans() if s.attributes.get("gen_ai.operation.name") == "execute_tool"
    ]
    assert span.instrumentation_scope.name != "tooltrace"
    assert span.end_time - span.start_time == round(record.duration_seconds * 1e9)
