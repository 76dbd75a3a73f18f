"""The real libraries' exceptions get the right outcome."""

import asyncio
import concurrent.futures
import socket
import subprocess
import urllib.request

import httpx
import jsonschema
import pydantic
import pydantic.v1
import pytest
import requests
import tenacity
import urllib3
from langchain_core.tools import ToolException
from langgraph.errors import GraphDrained, GraphInterrupt, ParentCommand
from langgraph.types import Command
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, SkipToolExecution

from tooltrace._rules.outcomes import judge_bad_arguments, judge_exception, real_cause


def raised_by(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return error
    pytest.fail("nothing was raised")


@pytest.mark.parametrize(
    ("error", "outcome", "error_type"),
    [
        (KeyError("id"), "error", "KeyError"),
        (TypeError("f() got an unexpected keyword argument 'a'"), "error", "TypeError"),
        (PermissionError("Permission denied"), "error", "PermissionError"),
        (ValueError("timeout must be positive"), "error", "ValueError"),
        (SystemExit(1), "error", "SystemExit"),
        (ModelRetry("again"), "error", "ModelRetry"),
        (TimeoutError(), "timeout", "TimeoutError"),
        (subprocess.TimeoutExpired("ls", 1), "timeout", "TimeoutExpired"),
        (urllib.error.URLError(TimeoutError()), "timeout", "URLError"),
        (ToolException("The search timed out"), "timeout", "ToolException"),
        (ExceptionGroup("", [ExceptionGroup("", [TimeoutError()])]), "timeout", "TimeoutError"),
        (ExceptionGroup("", [KeyError(), OSError()]), "error", "ExceptionGroup"),
        (asyncio.CancelledError(), "cancelled", None),
        (concurrent.futures.CancelledError(), "cancelled", None),
        (GeneratorExit(), "cancelled", None),
        (KeyboardInterrupt(), "cancelled", None),
        (GraphDrained(), "cancelled", None),
        (GraphInterrupt(), "paused", None),
        (ApprovalRequired(), "paused", None),
        (CallDeferred(), "paused", None),
        (ParentCommand(Command()), "ok", None),
        (SkipToolExecution("cached"), "ok", None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_exception_gets_its_outcome_and_class(error, outcome, error_type):
    verdict = judge_exception(error)
    assert (verdict.outcome, verdict.error_type) == (outcome, error_type)


@pytest.mark.parametrize(
    "get",
    [
        httpx.get,
        requests.get,
        urllib.request.urlopen,
        lambda url, timeout: urllib3.request("GET", url, timeout=timeout, retries=0),
    ],
)
def test_a_silent_server_is_a_timeout_and_a_closed_port_is_not(get, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        error = raised_by(get, f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
    assert judge_exception(error).outcome == "timeout"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = raised_by(get, f"http://127.0.0.1:{closed.getsockname()[1]}", timeout=30)
    assert judge_exception(error).outcome == "error"


def test_used_up_retries_give_the_real_cause():
    cause = ConnectionError("down")

    @tenacity.retry(stop=tenacity.stop_after_attempt(2))
    def fetch():
        raise cause

    assert real_cause(raised_by(fetch)) is cause
    assert judge_exception(raised_by(fetch))[2:4] == ("ConnectionError", "down")


@pytest.mark.parametrize("library", [pydantic, pydantic.v1])
@pytest.mark.filterwarnings("ignore:Pydantic V1 style")
def test_bad_arguments_name_their_fields_and_not_their_values(library):
    class Seat(library.BaseModel):
        row: int | float

    class Booking(library.BaseModel):
        seats: list[Seat]
        city: str
        card: str

        @library.validator("card")
        def check(cls, card):
            raise ValueError(f"{card} is no card")

    error = raised_by(Booking, seats=[{"row": "hunter2"}] * 3, card="hunter2")
    verdict = judge_bad_arguments(error)
    assert verdict.outcome == "invalid_args"
    assert verdict.invalid_fields == ("seats.row", "city", "card")
    assert "city: field required" in verdict.message.lower()
    from_the_body = judge_exception(error)
    assert from_the_body[:3] == ("error", "exception", "ValidationError")
    assert "hunter2" not in verdict.message + from_the_body.message


def test_invalid_fields_are_bounded():
    adapter = pydantic.TypeAdapter(dict[str, int])
    error = raised_by(adapter.validate_python, {f"k{n}" * 99: "x" for n in range(500)})
    fields = judge_bad_arguments(error).invalid_fields
    assert (len(fields), max(map(len, fields))) == (10, 64)


def test_other_validators_name_their_fields_too():
    def fields(*call, **options):
        verdict = judge_bad_arguments(raised_by(*call, **options))
        assert "hunter2" not in verdict.message
        return verdict.invalid_fields

    schema = {"required": ["city"], "properties": {"city": {"type": "integer"}}}
    assert fields(jsonschema.validate, {}, schema) == ("city",)
    assert fields(jsonschema.validate, {"city": "hunter2"}, schema) == ("city",)
    assert fields(lambda user_id: None, id=1) == ("id",)
    assert fields(lambda city, day: None) == ("city", "day")
