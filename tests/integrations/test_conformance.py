"""Every framework in every situation gives what the table in docs/frameworks.md says."""

import asyncio
import itertools
import re
import socket

import pytest
from mcp.types import InputRequiredResult
from pydantic import TypeAdapter

import tooltrace
from support.frameworks import DRIVERS, NotOffered, OverMCP
from support.processes import ROOT
from tooltrace._model.record import FAILURES

ORDER = ("find", {"order": 7})
SITUATIONS = {}


def situation(row):
    return lambda function: SITUATIONS.setdefault(row, function)


def finder(*answers):
    """A tool that gives these answers in turn, raising those that are exceptions."""
    left = list(answers)

    async def find(order: int):
        """Find an order."""
        answer = left.pop(0)
        if isinstance(answer, Exception):
            raise answer
        return answer

    return find


@situation("Returns a result")
def success(driver):
    return driver.run([finder("shipped")], ORDER)


@situation("Raises `KeyError`")
def raised(driver):
    return driver.run([finder(KeyError("gone"))], ORDER)


@situation("Raises `TimeoutError`")
def timed_out(driver):
    return driver.run([finder(TimeoutError())], ORDER)


@situation("Fails a validation of its own")
def fails_inside(driver):
    with pytest.raises(ValueError, match="validation error") as caught:
        TypeAdapter(int).validate_python("seven")
    find = finder(caught.value)
    return driver.run([find], ORDER)


@situation('Returns `"Error: ..."`')
def returned_failure(driver):
    return driver.run([finder("Error: no such order")], ORDER)


@situation("Bad arguments")
def bad_arguments(driver):
    return driver.run([finder()], ("find", {"order": "seven"}))


@situation("Arguments are not JSON")
def malformed(driver):
    return driver.run([finder()], ("find", '{"order": '))


@situation("Invented name")
def unknown_tool(driver):
    return driver.run([finder()], ("locate", {"order": 7}))


@situation("The caller cancels")
def cancellation(driver):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def find(order: int):
        """Find an order."""
        started.set()
        try:
            await asyncio.sleep(60)
        finally:
            stopped.set()

    async def cancel():
        task = asyncio.create_task(driver.arun([find], ORDER))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await stopped.wait()

    asyncio.run(cancel())


@situation("Fails, and is called again")
def model_retry(driver):
    return driver.run([finder("Error: busy", "shipped")], ORDER, ORDER)


@situation("Middleware retries twice")
def automatic_retry(driver):
    return driver.run([finder(OSError("busy"), OSError("busy"), "shipped")], ORDER, retry=True)


@situation("A person approves")
def approved(driver):
    return driver.run([finder("shipped")], ORDER, approve=True)


@situation("A person rejects")
def rejected(driver):
    driver.run([finder()], ORDER, approve=False)


@situation("Asks its client for input")
def asks_for_input(driver):
    if not isinstance(driver, OverMCP):
        raise NotOffered
    return driver.run([finder(InputRequiredResult(request_state="asked"), "shipped")], ORDER)


@situation("`@traced` inside")
def traced_inside(driver):
    return driver.run([tooltrace.traced(finder("shipped"))], ORDER)


def read_table():
    section = (ROOT / "docs/frameworks.md").read_text("utf-8").partition("## What is recorded")[2]
    lines = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()
    head, _, *rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return {
        (row[0], name): cell for row in rows for name, cell in zip(head[1:], row[1:], strict=True)
    }


def as_cell(records):
    cells = []
    for before, record in itertools.pairwise([None, *records]):
        notes = list(record.invalid_fields)
        if record.outcome in {"error", "timeout"}:
            notes.append(record.error_type)
        if record.attempts > 1:
            notes.append(f"{record.attempts} attempts")
        if record.retry_of:
            assert record.retry_of == before.id
            notes.append("retry")
        assert (record.error_type is not None) == (record.outcome in FAILURES)
        cells.append(f"`{record.outcome}`" + (f" ({', '.join(notes)})" if notes else ""))
    return ", ".join(cells)


def own_side(outputs):
    return [record for record in outputs.records() if record.service == "test"]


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
    try:
        SITUATIONS[row](driver)
    except NotOffered:
        cell = "n/a"
    else:
        cell = as_cell(own_side(outputs))
    assert cell == read_table()[row, name].removesuffix(" †")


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
