"""Whose calls these are, and where they ran."""

import asyncio
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import tooltrace
from tooltrace import conversation, traced

echo = traced(lambda text: text, name="echo")


def test_attributes_are_on_every_call_inside_and_a_tools_own_win(outputs):
    @traced
    def outer():
        tooltrace.current_call().set("plan", "its own")
        return echo("a")

    with conversation("t-7", customer="c-42", plan="free"), conversation("t-8", seat=2):
        outer()
    echo("b")
    assert [(r.conversation_id, r.attributes) for r in outputs.records()] == [
        ("t-8", {"customer": "c-42", "plan": "its own", "seat": 2}),
        ("t-8", {"customer": "c-42", "plan": "free", "seat": 2}),
        (None, {}),
    ]


def test_what_was_masked_is_found_by_its_original_value(outputs, tmp_path, cli):
    for name in ("bob", "carol"):
        with conversation(
            f"chat:{name}@example.com", user=f"{name}@example.org", password=name * 3
        ):
            echo(name)
    assert "example" not in outputs.everything()
    bobs, carols = outputs.records()
    assert bobs.attributes["password"] == "[REDACTED]"
    reader = tooltrace.read()
    assert reader.calls(conversation="chat:bob@example.com") == [bobs]
    assert reader.calls(conversation=carols.conversation_id) == [carols]
    assert reader.calls(search="carol@example.org") == [carols]
    assert reader.calls(conversation="chat:dave@example.com") == []

    (exported := tmp_path / "calls.jsonl").write_text(cli("calls", "--json")[1], "utf-8")
    assert cli("import", str(exported), "--store", str(tmp_path / "copy"))[0] == 0
    assert tooltrace.read(tmp_path / "copy").calls() == [bobs, carols]


def test_text_that_only_looks_fingerprinted_is_masked(outputs):
    tooltrace.configure(redact=[re.compile(r"\d{16}")])
    with conversation("card#4111111111111111"):
        echo("a")
    assert "4111" not in outputs.one().conversation_id


def streamed(generate):
    app = FastAPI()
    app.get("/")(lambda: StreamingResponse(generate()))
    assert TestClient(app).get("/").text == "abc"


def test_a_block_that_a_server_streams_away_names_the_form_that_works(outputs, warnings_logged):
    def generate():
        with conversation("c"):
            yield from map(echo, "abc")

    for _ in range(2):
        streamed(generate)
    (warning,) = warnings_logged
    assert "@conversation(id)" in warning


def test_a_decorated_generator_keeps_its_conversation_in_any_thread(outputs, warnings_logged):
    @conversation("c", customer="c-42")
    def generate():
        yield from map(echo, "abc")

    streamed(generate)
    for _ in generate():
        echo("the consumer's own")
    assert [r.conversation_id for r in outputs.records()] == [*"ccc", *["c", None] * 3]
    assert not warnings_logged


def test_a_decorator_covers_each_run_of_any_function(outputs):
    @conversation("async")
    async def later():
        await asyncio.sleep(0)
        echo("a")

    @conversation("stream")
    async def stream():
        yield echo("a")

    async def both():
        await later()
        assert [item async for item in stream()] == ["a"]

    asyncio.run(both())
    with ThreadPoolExecutor() as pool:
        list(pool.map(conversation("plain")(echo), "ab"))
    assert [r.conversation_id for r in outputs.records()] == ["async", "stream", "plain", "plain"]


@pytest.mark.parametrize(
    ("variables", "resource", "expected"),
    [
        ({}, {}, (None, socket.gethostname())),
        ({"OTEL_RESOURCE_ATTRIBUTES": "deployment.environment=qa,host.name=h"}, {}, ("qa", "h")),
        ({}, {"deployment.environment.name": "qa", "host.name": "h"}, ("qa", "h")),
        (
            {"TOOLTRACE_ENVIRONMENT": "prod", "TOOLTRACE_HOSTNAME": "off"},
            {"host.name": "h"},
            ("prod", None),
        ),
    ],
)
def test_environment_and_host(monkeypatch, variables, resource, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    tooltrace.configure(tracer_provider=TracerProvider(resource=Resource(resource)))
    echo("a")
    (call,) = tooltrace.read().calls()
    assert (call.environment, call.host) == expected
