"""What is masked in one text of a call is masked in all of them, and in the calls around it."""

import json
from contextlib import suppress
from typing import NamedTuple

import pytest
import tenacity
from pydantic import SecretStr

import tooltrace
from tooltrace import current_call, traced
from tooltrace.integrations import start_call

SECRET = "tulip-4821"


class Login(NamedTuple):
    user: str
    password: str


class Account(NamedTuple):
    user: str
    iban: str


def yields(value):
    yield "first"
    yield value


def says(how):
    return lambda value: how(current_call(), value)


ROADS = {
    "returned": (lambda value: value, {}),
    "yielded": (yields, {}),
    "error_if": (lambda value: value, {"error_if": lambda result: True}),
    "progress": (says(lambda call, value: call.progress(value)), {}),
    "retry": (says(lambda call, value: call.retry(value)), {}),
    "fail": (says(lambda call, value: call.fail("bad", value)), {}),
    "attribute": (says(lambda call, value: call.set("v", value)), {}),
}


@pytest.mark.parametrize("road", ROADS)
@pytest.mark.parametrize(
    "value",
    [
        {"user": "ann", "v": SecretStr(SECRET)},
        Login("ann", SECRET),
        [Account("ann", SECRET)],
        {"user": "ann", "note": f"was {SECRET}", "password": SECRET},
    ],
    ids=["SecretStr", "named tuple", "the user's name", "repeated"],
)
def test_a_secret_in_a_structure_takes_no_road_out(outputs, road, value):
    function, options = ROADS[road]
    tool = traced(lambda: function(value), name="tool", redact=["iban"], **options)
    list(tool()) if road == "yielded" else tool()
    assert SECRET not in outputs.everything()
    assert "ann" in outputs.everything()


def test_a_short_secret_is_hidden_and_a_generators_length_is_its_own(outputs):
    list(traced(lambda: yields(Login("ann", "x1")))())
    record = outputs.one()
    assert record.output_preview == 'first["ann", "[REDACTED]"]'
    assert record.output_chars == len('first["ann", "x1"]')


def test_a_message_that_the_file_draws_from_a_result_is_masked(outputs, tmp_path, monkeypatch):
    (tmp_path / "tooltrace.toml").write_text('[tools.tool]\nerror = ["ann"]\n')
    monkeypatch.setenv("TOOLTRACE_CONFIG", str(tmp_path / "tooltrace.toml"))
    tooltrace.configure(redact=["iban"])
    traced(lambda: [Login("ann", "x1y"), Account("ann", SECRET)], name="tool")()
    assert outputs.one().error_message == '[["ann", "[REDACTED]"], ["ann", "[REDACTED]"]]'


@pytest.mark.parametrize("capture_content", [True, False])
def test_a_calling_tool_does_not_repeat_the_secret_of_the_tool_that_it_calls(
    outputs, capture_content
):
    @traced(capture_content=capture_content)
    def login(password):
        raise ValueError(f"rejected {password}")

    middle = traced(lambda: login(SECRET), name="middle")
    with suppress(ValueError):
        traced(lambda: middle(), name="outer")()
    assert outputs.records()[0].error_message == "rejected [REDACTED]"
    assert SECRET not in outputs.everything()


def test_a_secret_is_followed_into_the_arguments_of_other_tools(outputs):
    run = traced(lambda command: "done", name="run")
    fetch = traced(lambda: {"access_token": SECRET}, name="fetch")
    traced(lambda password: run(f"unlock {password}"), name="given")(SECRET)
    traced(lambda: run(f"unlock {fetch()['access_token']}"), name="fetched")()
    assert SECRET not in outputs.everything()
    assert outputs.records()[-1].arguments == '{"command":"unlock [REDACTED]"}'


def test_a_caller_keeps_its_own_secret_and_the_latest_among_many(outputs):
    login = traced(lambda password: None, name="login")

    @traced
    def outer(password):
        for number in range(450):
            login(f"guess{number:05}")
        return f"{password} guess00449"

    outer(SECRET)
    assert outputs.records()[0].output_preview == "[REDACTED] [REDACTED]"


@pytest.mark.parametrize("form", [dict, json.dumps, repr])
@pytest.mark.parametrize("layers", ["alone", "joined", "retried"])
def test_a_returned_errors_message_does_not_repeat_its_secret(outputs, form, layers):
    answers = iter([form({"error": f"rejected {SECRET}", "password": SECRET}), "fine"])

    def login():
        return next(answers)

    if layers == "retried":
        login = tenacity.retry(retry=tenacity.retry_if_result(lambda r: r != "fine"))(login)
    if layers == "joined":
        with start_call("login") as call:
            traced(login)()
            call.returned("It did not work")
    else:
        traced(login)()
    assert "rejected [REDACTED]" in outputs.everything()
    assert SECRET not in outputs.everything()
