"""Each model SDK, against a mock of its API, gives what docs/sdks.md says."""

import asyncio
import warnings
from contextlib import suppress

import anthropic
import pytest

import tooltrace
from support.loops import MODES, Gemini, Messages, as_sync, drained
from support.model_api import MODEL
from support.situations import (
    ORDER,
    SDK_ROWS,
    bad_arguments,
    cell_for,
    expected_cell,
    raised,
    success,
    unknown_tool,
)


class Runner(Messages):
    async def converse(self, functions):
        if self.is_async:
            tools = [anthropic.beta_async_tool(f) for f in functions.values()]
        else:
            tools = [anthropic.beta_tool(as_sync(f)) for f in functions.values()]
        runner = self.client.beta.messages.tool_runner(
            model=MODEL,
            max_tokens=9,
            messages=[self.user("hello")],
            tools=tools,
            stream=self.is_streamed,
        )
        with warnings.catch_warnings(action="ignore"):
            await drained(runner)
        return self.api.requests[-1]["messages"][-1]["content"][0]["content"]


class Automatic(Gemini):
    async def converse(self, functions):
        tools = [f if self.is_async else as_sync(f) for f in functions.values()]
        with suppress(KeyError):  # It raises this for an invented name.
            await self.generate(contents="hello", config={"tools": tools})
        return self.api.requests[-1]["contents"][-1]


RUNNERS = {"Anthropic's tool runner": Runner, "Gemini's automatic calls": Automatic}


def mode_for(row, shift=0):
    """The situations take the modes in turn. Only a coroutine can be cancelled."""
    modes = MODES[1::2] if "cancels" in row else MODES
    return modes[(SDK_ROWS.index(row) + shift) % len(modes)]


@pytest.mark.parametrize("row", SDK_ROWS)
def test_a_hand_written_loop_gives_the_tables_records(row, kind, api, outputs):
    cell = cell_for(row, kind(api, mode_for(row, len(kind.__name__))), outputs)
    is_impossible = "not JSON" in row and not kind.takes_text
    assert (cell or "nothing") == ("n/a" if is_impossible else expected_cell(row, "Your own loop"))


@pytest.mark.parametrize("row", SDK_ROWS)
@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.parametrize("shift", [0, 1])
def test_an_sdk_that_runs_the_tools_gives_the_tables_records(row, name, shift, api, outputs):
    assert cell_for(row, RUNNERS[name](api, mode_for(row, shift)), outputs) == expected_cell(
        row, name
    )
    assert not any(record.duration_inferred for record in outputs.records())


@pytest.mark.parametrize("mode", MODES)
def test_parallel_calls_each_get_their_own_record(kind, mode, api, outputs):
    async def find(order: int):
        """Find an order."""
        await asyncio.sleep(0.005)
        return f"order {order}"

    api.play([("find", {"order": 7}), ("find", {"order": "8"})], [("find", {"order": 9})])
    with tooltrace.conversation("chat"):
        asyncio.run(kind(api, mode).converse({"find": find}))
    records = outputs.records()
    assert [(r.outcome, r.arguments, r.output_preview) for r in records] == [
        ("ok", '{"order":7}', "order 7"),
        ("ok", '{"order":"8"}', "order 8"),
        ("ok", '{"order":9}', "order 9"),
    ]
    assert len({r.tool_call_id for r in records}) == (1 if kind is Gemini else 3)
    ((*shared, run_id, schema_hash),) = {
        (r.model, r.conversation_id, r.duration_inferred, r.run_id, r.schema_hash) for r in records
    }
    assert shared == [MODEL, "chat", True]
    assert run_id
    assert schema_hash
    assert all(record.duration_seconds >= 0.005 for record in records)
    assert "hello" not in outputs.everything()


@pytest.mark.parametrize("play", [raised, bad_arguments, unknown_tool])
def test_requests_are_unchanged_and_uninstrument_stops_recording(play, kind, api, outputs):
    def sent():
        ids = iter("abc")
        api.play = lambda *turns: type(api).play(api, *turns, new_id=ids.__next__)
        try:
            told = play(kind(api, "stream"))
        finally:
            del api.play
        return told, [repr(r).partition("'fc_")[0] for r in api.requests]

    recorded, records = sent(), outputs.records()
    tooltrace.uninstrument()
    assert sent() == recorded
    assert outputs.records() == records != []


@pytest.mark.parametrize("name", RUNNERS)
def test_a_tool_that_the_sdk_runs_is_timed_and_is_the_current_call(name, api, outputs):
    async def find(order: int):
        """Find an order."""
        tooltrace.current_call().cache_hit()
        return "shipped"

    RUNNERS[name](api, "async").run([tooltrace.traced(find, category="orders")], ORDER)
    record = outputs.one()
    assert (record.cache_hit, record.duration_inferred) == (True, False)
    assert (record.model, record.category, record.output_preview) == (MODEL, "orders", "shipped")


def test_the_runners_own_span_is_the_only_one(api, outputs, host_traces):
    success(Runner(api))
    (span,) = [
        s for s in outputs.spans() if s.attributes.get("gen_ai.operation.name") == "execute_tool"
    ]
    assert span.instrumentation_scope.name != "tooltrace"
    assert outputs.one().tool_call_id.startswith("call_")
