"""litellm, and frameworks with no integration, are recorded through the model SDKs."""

import asyncio
import json
import warnings
from contextlib import suppress

import litellm
import pytest
import smolagents
from agno.agent import Agent
from agno.models.openai import OpenAIChat

import tooltrace
from support.catalogue import offered
from support.loops import MODES, Chat, Responses, as_sync, drained, settled
from support.model_api import MODEL, ModelAPI
from support.situations import ORDER, SDK_ROWS, Driver, cell_for, expected_cell, finder


@pytest.fixture
def api(outputs):
    tooltrace.instrument()
    with ModelAPI() as api, warnings.catch_warnings(action="ignore"):
        yield api


class LiteLLM(Chat):
    vendor = "openai"

    def connect(self):
        return None

    def create(self, **request):
        send = litellm.acompletion if self.is_async else litellm.completion
        model = f"{self.vendor}/{MODEL}"
        reply = send(model=model, api_base=self.api.url, api_key="none", **request)
        # Its streams offer both kinds of iteration, and only one works.
        return list(reply) if self.is_streamed and not self.is_async else reply


class LiteLLMOnAnthropic(LiteLLM):
    vendor, takes_text = "anthropic", False


class LiteLLMResponses(Responses):
    def connect(self):
        return None

    def create(self, **request):
        send = litellm.aresponses if self.is_async else litellm.responses
        return send(model=f"openai/{MODEL}", api_base=self.api.url, api_key="none", **request)


class OnTheMock(Driver):
    def __init__(self, api):
        super().__init__()
        self.api = api

    async def arun(self, functions, *calls, approve=None, retry=False):
        self.api.play(*([call] for call in calls), *self.last_turns)
        return await self.converse(functions)


class Agno(OnTheMock):
    last_turns = ()

    async def converse(self, functions):
        model = OpenAIChat(id=MODEL, base_url=self.api.url, api_key="none")
        await Agent(model=model, tools=functions, telemetry=False).arun("hello")


class Smolagents(OnTheMock):
    last_turns = ([("final_answer", {"answer": "done"})],)

    def run(self, functions, *calls):
        class Find(smolagents.Tool):
            name, description, output_type = "find", "Find an order.", "string"
            inputs = {"order": {"type": "integer", "description": "Its number."}}  # noqa: RUF012

            def forward(self, order):
                return as_sync(functions[0])(order)

        self.api.play(*([call] for call in calls), *self.last_turns)
        model = smolagents.OpenAIModel(MODEL, api_base=self.api.url, api_key="none")
        smolagents.ToolCallingAgent([Find()], model, verbosity_level=-1).run("hello")


@pytest.mark.parametrize("row", SDK_ROWS)
@pytest.mark.parametrize("kind", [LiteLLM, LiteLLMOnAnthropic, LiteLLMResponses])
def test_a_loop_on_litellm_gives_the_tables_records(row, kind, api, outputs):
    modes = MODES[1::2] if "cancels" in row else MODES
    cell = cell_for(row, kind(api, modes[SDK_ROWS.index(row) % len(modes)]), outputs)
    is_impossible = "not JSON" in row and not kind.takes_text
    expected = "n/a" if is_impossible else expected_cell(row, "Your own loop")
    assert (cell or "nothing") == expected


@pytest.mark.parametrize("mode", MODES)
def test_litellm_and_the_openai_client_under_it_make_one_record(mode, api, outputs, store):
    api.play([ORDER, ("find", {"order": 8})])
    asyncio.run(LiteLLM(api, mode).converse({"find": finder("first", "second")}))
    assert [(r.output_preview, r.model) for r in outputs.records()] == [
        (preview, f"openai/{MODEL}") for preview in ("first", "second")
    ]
    assert offered(store) == {"find": 2}


@pytest.mark.parametrize(
    ("vendor", "mode"),
    [("anthropic", mode) for mode in MODES[1::2]]
    + [(vendor, mode) for vendor in ("openai", "hosted_vllm") for mode in MODES],
)
def test_litellms_anthropic_messages_make_one_record_for_each_call(vendor, mode, api, outputs):
    def create(*history):
        messages = litellm.anthropic.messages
        return (messages.acreate if "async" in mode else messages.create)(
            model=f"{vendor}/{MODEL}",
            api_base=api.url,
            api_key="none",
            messages=[{"role": "user", "content": "hello"}, *history],
            tools=[{"name": "find", "input_schema": {"type": "object", "required": ["order"]}}],
            max_tokens=9,
            stream="stream" in mode,
        )

    async def blocks_of(reply):
        if "stream" not in mode:
            return (await settled(reply))["content"]
        lines = b"".join(await drained(reply)).splitlines()
        events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
        return [event["content_block"] for event in events if "content_block" in event]

    async def converse():
        uses = [block for block in await blocks_of(create()) if block["type"] == "tool_use"]
        told = [{"type": "tool_result", "tool_use_id": u["id"], "content": "sent"} for u in uses]
        said = {"role": "assistant", "content": uses}
        await blocks_of(create(said, {"role": "user", "content": told}))

    api.play([ORDER, ("find", {})])
    asyncio.run(converse())
    assert [(r.outcome, r.arguments, r.model) for r in outputs.records()] == [
        ("ok", '{"order":7}', f"{vendor}/{MODEL}"),
        ("invalid_args", "{}", f"{vendor}/{MODEL}"),
    ]


@pytest.mark.parametrize("mode", ["sync", "stream"])
def test_a_call_that_gemini_could_not_parse_is_recorded_through_litellm(mode, api, outputs):
    body = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}], "usageMetadata": {}}
    api.play((body,) if mode == "stream" else body)
    loop = LiteLLM(api, mode)
    loop.vendor = "gemini"
    with suppress(litellm.InternalServerError):
        loop.create(
            messages=[loop.user("hello")],
            tools=loop.offer({"find": finder()}),
            stream=loop.is_streamed,
        )
    assert outputs.outcomes() == [("find", "invalid_args")]


@pytest.mark.parametrize("row", SDK_ROWS)
@pytest.mark.parametrize(("name", "kind"), [("Agno", Agno), ("smolagents", Smolagents)])
def test_a_framework_with_no_integration_gives_the_tables_records(row, name, kind, api, outputs):
    if (expected := expected_cell(row, name)) != "n/a":
        assert (cell_for(row, kind(api), outputs) or "nothing") == expected
