"""A call that an MCP server turns into a task is followed to its end, on both sides."""

import asyncio
from contextlib import suppress
from typing import Literal

import fastmcp
import mcp
import pytest
from fastmcp.server.extensions import MethodBinding, ServerExtension
from mcp import types
from mcp.client.extension import ClientExtension, ResultClaim
from pydantic import ConfigDict

import tooltrace
from support.mcp_tasks import ACCEPTED, CASES, COURSES, CRASH, state, summary
from support.processes import run_python
from tooltrace.integrations import _mcp_tasks
from tooltrace.integrations import fastmcp as on_fastmcp
from tooltrace.integrations.mcp import ToolTraceClientMiddleware, ToolTraceMiddleware

EXTENSION = "io.modelcontextprotocol/tasks"
MODERN = "2026-07-28"


class Anything(types.Result):
    model_config = ConfigDict(extra="allow")


class AnyParams(types.RequestParams):
    model_config = ConfigDict(extra="allow")


class Accepted(Anything):
    result_type: Literal["task"]


def answering(steps):
    replies = iter(steps)

    async def answer(ctx, params):
        _, reply = next(replies)
        if "error" in reply:
            raise mcp.MCPError(**reply["error"])
        return reply["result"]

    return answer


def sdk_server(form, steps):
    async def list_tools(ctx, params):
        return types.ListToolsResult(tools=[])

    server = mcp.server.Server("shop", on_list_tools=list_tools)
    answer = answering(steps)

    async def serve(ctx, call_next):
        """The SDK has no tasks of its own, and leaves them to middleware and extensions."""
        if ctx.method == "tools/call":
            # Its client refuses a task of the older form that has no `content` beside it.
            return ACCEPTED[form] | ({} if form == MODERN else {"content": []})
        return await (answer(ctx, None) if ctx.method.startswith("tasks/") else call_next(ctx))

    server.middleware.append(serve)
    return server


async def ask(session, method, params):
    with suppress(mcp.MCPError):
        await session.send_request(types.Request[dict, str](method=method, params=params), Anything)


async def poll(session, steps):
    for method, _ in steps:
        await ask(session, method, {} if method == "tasks/list" else {"taskId": "t1"})


class Polling(ClientExtension):
    identifier = EXTENSION

    def __init__(self, steps, error=None):
        self.steps, self.error = steps, error

    def claims(self):
        return [ResultClaim(result_type="task", model=Accepted, resolve=self.resolve)]

    async def resolve(self, accepted, context):
        await poll(context.session, self.steps)
        if self.error:
            raise self.error
        return types.CallToolResult(content=[])


def run_task(server, form, steps, **options):
    async def main():
        if form == MODERN:
            async with mcp.Client(server, extensions=[Polling(steps)], **options) as client:
                await client.call_tool("export", {})
        else:
            async with mcp.Client(server, mode="legacy", **options) as client:
                await ask(client.session, "tools/call", {"name": "export", "task": {}})
                await poll(client.session, steps)

    asyncio.run(main())


@pytest.mark.parametrize(("form", "name"), CASES)
def test_both_sides_follow_a_task(form, name, outputs, host_traces):
    steps, *ending = COURSES[form][name]
    tooltrace.instrument()
    run_task(sdk_server(form, steps), form, steps)
    assert list(map(summary, outputs.records())) == [tuple(ending)] * 2


def test_the_explicit_form_follows_a_task(outputs):
    steps, *ending = COURSES[MODERN]["fails"]
    server = sdk_server(MODERN, steps)
    server.middleware.insert(0, ToolTraceMiddleware())
    run_task(server, MODERN, steps, middleware=[ToolTraceClientMiddleware()])
    assert list(map(summary, outputs.records())) == [tuple(ending)] * 2


@pytest.mark.parametrize("is_explicit", [False, True])
def test_fastmcp_follows_a_task_of_an_extension(is_explicit, outputs):
    steps, *ending = COURSES[MODERN]["fails"]

    class Tasks(ServerExtension):
        identifier = EXTENSION

        def methods(self):
            return [MethodBinding("tasks/get", AnyParams, answering(steps))]

        async def intercept_tool_call(self, params, context, call_next):
            return Accepted(**ACCEPTED[MODERN])

    server = fastmcp.FastMCP("shop", middleware=[on_fastmcp.ToolTraceMiddleware()] * is_explicit)
    server.add_extension(Tasks())
    if not is_explicit:
        tooltrace.instrument()

    async def main():
        async with fastmcp.Client(server, extensions=[Polling(steps)]) as client:
            await client.call_tool_mcp("export", {})

    asyncio.run(main())
    assert list(map(summary, outputs.records())) == [tuple(ending)] * (1 if is_explicit else 2)


def test_a_client_that_stops_waiting_timed_out_and_another_session_can_see_the_end(outputs):
    steps, *ending = COURSES[MODERN]["succeeds"]
    server = sdk_server(MODERN, steps)
    tooltrace.instrument()

    async def main():
        async with mcp.Client(server, extensions=[Polling([], TimeoutError())]) as client:
            with pytest.raises(TimeoutError):
                await client.call_tool("export", {})
        async with mcp.Client(server) as client:
            await poll(client.session, steps)

    asyncio.run(main())
    client, served = outputs.records()
    assert (client.outcome, summary(served)) == ("timeout", tuple(ending))


def test_a_notified_task_whose_result_is_not_fetched_ends_in_a_live_session(outputs, monkeypatch):
    monkeypatch.setattr(_mcp_tasks, "RESULT_SECONDS", 0)
    server = sdk_server("2025-11-25", [])

    async def notify(ctx, call_next):
        if ctx.method == "ping":
            params = state("failed", CRASH["message"])
            method = "notifications/tasks/status"
            await ctx.session.send_notification(
                types.Notification[dict, str](method=method, params=params)
            )
        return await call_next(ctx)

    server.middleware.append(notify)
    tooltrace.instrument()

    async def main():
        async with mcp.Client(server, mode="legacy") as client:
            await ask(client.session, "tools/call", {"name": "export", "task": {}})
            await ask(client.session, "ping", {})
            while len(outputs.spans()) < 2:
                await asyncio.sleep(0.01)

    asyncio.run(main())
    assert list(map(summary, outputs.records())) == [("error", "disk full")] * 2


def test_a_task_that_is_open_at_exit_is_neither_a_success_nor_a_death():
    run_python(
        """
        from tooltrace._capture.handle import CallHandle
        from tooltrace._config.tools import Tool
        from tooltrace.integrations.mcp._tasks import follow_if_task, server_tasks

        call = CallHandle().start(Tool("export"), {})
        follow_if_task(server_tasks, None, call, {"resultType": "task", "taskId": "t1"})
        """
    )
    [record] = tooltrace.read().calls()
    assert (record.outcome, record.outcome_rule) == ("cancelled", "unanswered")
