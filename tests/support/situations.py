"""What can happen to a tool call, and what each framework then records.

This imports no framework, so every test environment can use it.
"""

import asyncio
import itertools
import re

import pytest
from pydantic import TypeAdapter

import tooltrace
from support.processes import ROOT
from tooltrace._model.record import FAILURES


class NotOffered(Exception):
    """The framework has no such thing."""


class Driver:
    """`run` makes the calls, each a name and arguments, in turn. It returns what the model read.

    `approve` puts the tools behind a person who answers that way. `retry` adds the framework's
    means of trying a failed call three times.
    """

    # Otherwise a tool is run with arguments of the wrong type.
    checks_types = True

    def __init__(self, explicit=False, provider=None):
        self.explicit = explicit
        self.provider = provider

    def run(self, functions, *calls, **options):
        return asyncio.run(self.arun(functions, *calls, **options))

    def request_for_input(self):
        """Return the result with which a tool asks its MCP client for input."""
        raise NotOffered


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
    return driver.run([finder(driver.request_for_input(), "shipped")], ORDER)


@situation("`@traced` inside")
def traced_inside(driver):
    return driver.run([tooltrace.traced(finder("shipped"))], ORDER)


def read_table():
    """Return the records that docs/frameworks.md promises, by situation."""
    text = (ROOT / "docs/frameworks.md").read_text("utf-8")
    table = re.search(r"(?m)^\| Situation \|.*\n.*\n((?:\|.*\n)+)", text)[1]
    return dict(re.findall(r"(?m)^\| (.*) \| (.*) \|$", table))


def expected_cell(row, name):
    """Return what the framework `name` records in a situation, as the table would write it."""
    return DIFFERENCES[name].get(row) or USUAL[row]


def lacking(*rows):
    return dict.fromkeys(rows, "n/a")


USUAL = read_table() | {"`@traced` inside": "`ok`"}
RAISES, TIMES_OUT = "Raises `KeyError`", "Raises `TimeoutError`"
VALIDATES, BAD, NOT_JSON = (
    "Fails a validation of its own",
    "Bad arguments",
    "Arguments are not JSON",
)
CANCELS, RETRIES = "The caller cancels", "Middleware retries twice"
APPROVES, REJECTS, ASKS = "A person approves", "A person rejects", "Asks its client for input"
# The situations that can arise without a framework.
SDK_ROWS = [row for row in SITUATIONS if row not in (RETRIES, APPROVES, REJECTS, ASKS)]
NO_PAUSE = {APPROVES: "`ok`", REJECTS: "`denied`"}
OVER_MCP = lacking(NOT_JSON, APPROVES, REJECTS)
ONLY_A_REPLY = dict.fromkeys((RAISES, TIMES_OUT, VALIDATES), "`error` (returned_error)")
ONLY_MESSAGES = {VALIDATES: "`invalid_args`", CANCELS: "nothing"}
# The test's tool raises this when it is run with arguments that were not checked.
UNCHECKED = "`error` (IndexError)"
# Where each framework departs from the table. The docs list these as its blind spots.
DIFFERENCES = {
    "LangChain": NO_PAUSE | lacking(ASKS),
    "OpenAI Agents": lacking(RETRIES, ASKS),
    "Pydantic AI": lacking(ASKS),
    "MCP SDK server": OVER_MCP,
    "FastMCP server": OVER_MCP,
    "MCP client": OVER_MCP | ONLY_A_REPLY | {RETRIES: "`ok`"},
    "Google ADK": {BAD: UNCHECKED} | lacking(NOT_JSON, RETRIES, ASKS),
    "CrewAI": NO_PAUSE | lacking(CANCELS, RETRIES, ASKS),
    "LlamaIndex": {BAD: UNCHECKED, NOT_JSON: UNCHECKED} | lacking(RETRIES, APPROVES, REJECTS, ASKS),
    "Strands": {NOT_JSON: USUAL[BAD]} | lacking(ASKS),
    "Claude Agent SDK": NO_PAUSE | {BAD: "`invalid_args`"} | lacking(NOT_JSON, RETRIES, ASKS),
    "MCP SDK 1 server": OVER_MCP | lacking(RETRIES, ASKS),
    "FastMCP 2 server": OVER_MCP | lacking(ASKS),
    "MCP SDK 1 client": (
        OVER_MCP | ONLY_A_REPLY | {VALIDATES: "`invalid_args`"} | lacking(RETRIES, ASKS)
    ),
    "Your own loop": ONLY_MESSAGES,
    "Anthropic's tool runner": lacking(NOT_JSON),
    "Gemini's automatic calls": lacking(NOT_JSON),
    "Agno": ONLY_MESSAGES | {RAISES: "`ok`", TIMES_OUT: "`ok`"},
    "smolagents": ONLY_MESSAGES | lacking(CANCELS),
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


def cell_for(row, driver, outputs):
    """Play one situation, and return its records as a table writes them."""
    try:
        SITUATIONS[row](driver)
    except NotOffered:
        return "n/a"
    return as_cell(own_side(outputs))
