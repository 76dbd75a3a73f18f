"""Finds the tool calls in the messages between the Claude Agent SDK and Claude Code."""

import json
import re
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from typing import Any

from tooltrace._capture.offers import record_offer
from tooltrace._guard import guarded
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.outcomes import Ending
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, CANCELLED, REFUSED
from tooltrace._rules.records import NO_CONTEXT, CallContext
from tooltrace.integrations._agents.requested_call import FoundTool, RequestedCall
from tooltrace.integrations.mcp._sides import agent_servers, pending_requests

_MCP_NAME = re.compile(r"mcp__(.+?)__(.+)")
_TOOL_SEARCH = "ToolSearch"
_Handler = Callable[[], Awaitable[Any]]


class _ClaudeCall(RequestedCall):
    # The tool is known only if it runs in this process.
    found: FoundTool | None = None


class ClaudeSession:
    """Records the calls of one connection to Claude Code.

    `servers` are the MCP servers that run in this process, by name.
    """

    def __init__(self, servers: Mapping[str, object]) -> None:
        self._servers = {re.sub(r"[^\w-]", "_", name): servers[name] for name in servers}
        self._run_id = str(uuid.uuid4())
        # The calls that have no result yet, by the model's id for each.
        self._open: dict[str, _ClaudeCall] = {}
        # The call id in each of Claude Code's unanswered requests for permission, by request id.
        self._permission_requests: dict[str, str] = {}
        self._refused: set[str] = set()
        # Calls that ran before the message that asks for them came, if it ever does.
        self._early_calls: deque[tuple[str, object]] = deque(maxlen=64)
        # The main agent's tools, and its latest reply's id. Each block of a reply is one message.
        self._offered: list[ToolDefinition] = []
        self._reply_id: str | None = None

    @guarded
    def on_received(self, message: Any) -> None:
        """Record the turn, and begin or end the calls, that a message from Claude Code shows."""
        kind = message.get("type")
        if kind == "system" and message.get("subtype") == "init":
            self._offered = self._definitions(message.get("tools") or [])
        elif kind == "assistant" and not message.get("parent_tool_use_id"):
            self._record_turn(message)
        if kind in ("assistant", "user") and isinstance(message["message"]["content"], list):
            for block in message["message"]["content"]:
                if block["type"].endswith("tool_use") and block["id"] not in self._open:
                    self._begin(block, message)
                elif block["type"].endswith("tool_result"):
                    self._end(block["tool_use_id"], _ending_in(block))
        elif kind == "control_request" and message["request"].get("tool_use_id"):
            self._permission_requests[message["request_id"]] = message["request"]["tool_use_id"]
        elif kind == "result":
            deferred = message.get("deferred_tool_use") or {}
            self._end(deferred.get("id", ""), Ending(verdict=AWAITING_INPUT))
            self._run_id, self._permission_requests, self._refused = str(uuid.uuid4()), {}, set()

    @guarded
    def on_sent(self, data: str) -> None:
        """Note the refusal if a message to Claude Code denies a call permission to run."""
        reply = json.loads(data).get("response", {}) if self._permission_requests else {}
        if call_id := self._permission_requests.pop(reply.get("request_id", ""), None):
            answer = reply.get("response") or {}
            by_hook = answer.get("hookSpecificOutput") or {}
            if "deny" in (answer.get("behavior"), by_hook.get("permissionDecision")):
                self._refused.add(call_id)

    async def run(self, name: str, tool: FoundTool, arguments: object, handler: _Handler) -> Any:
        """Await the handler of a tool in this process, as an attempt at the model's call.

        A handler is given no call id, so the call is matched by its arguments, or else by order. If
        the model's message has not come yet, the run is recorded as a call of its own.
        """
        waiting = [c for c in self._open.values() if c.found is tool and not c.has_run]
        call = min(waiting, key=lambda c: c.arguments != arguments, default=None)
        if call is not None:
            call.ensure_started(call.found)
            return await call.run_attempt(handler)
        server = next((n for n, s in self._servers.items() if tool in _tools_of(s).values()), "")
        call = self._new_call(f"mcp__{server}__{name}", arguments, None, NO_CONTEXT)
        self._early_calls.append((call.name, arguments))
        call.ensure_started(call.found)
        try:
            return await call.run_attempt(handler)
        finally:
            call.end()

    def close(self) -> None:
        """End the calls that are still open as cancelled."""
        for call_id in list(self._open):
            self._end(call_id, Ending(verdict=CANCELLED))

    def _definitions(self, names: list[str]) -> list[ToolDefinition]:
        """Return definitions for the names that Claude Code lists.

        Only the tools of this process get a description and a schema. With tool search on they get
        none either, since Claude Code does not say which of them the model has loaded.
        """
        definitions = []
        for name in names:
            server, tool = found.groups() if (found := _MCP_NAME.fullmatch(name)) else (None, "")
            known = _tools_of(self._servers.get(server or "")).get(tool)
            if known is None or _TOOL_SEARCH in names:
                known = FoundTool()
            definitions.append(ToolDefinition(name, known.description, known.schema, server))
        return definitions

    def _record_turn(self, message: Any) -> None:
        """Record the offered tools once for each reply, whose blocks come as several messages."""
        reply = message["message"]
        if reply.get("id") is None or reply["id"] != self._reply_id:
            self._reply_id = reply.get("id")
            context = CallContext(
                conversation_id=message.get("session_id"),
                run_id=self._run_id,
                model=reply.get("model"),
            )
            record_offer(self._offered, context)

    def _new_call(
        self, name: str, arguments: object, turn: object, context: CallContext
    ) -> _ClaudeCall:
        """Return a call that has not started, with its tool if that runs in this process."""
        server, tool = found.groups() if (found := _MCP_NAME.fullmatch(name)) else (None, "")
        context = CallContext(run_id=self._run_id, mcp_server=server).with_defaults(context)
        call = _ClaudeCall("claude_agent_sdk", name, arguments, context, turn)
        call.found = _tools_of(self._servers.get(server or "")).get(tool)
        if call.found is None and server in self._servers:
            pending_requests[call] = tool  # Its server's own record must go under another service.
        return call

    def _begin(self, block: Any, message: Any) -> None:
        """Open the call in a `tool_use` block, and start it now if it runs in Claude Code."""
        if (early := (block["name"], block["input"])) in self._early_calls:
            self._early_calls.remove(early)
            return
        parent = self._open.get(message.get("parent_tool_use_id"))
        task = parent.arguments if parent and isinstance(parent.arguments, dict) else {}
        context = CallContext(
            tool_call_id=block["id"],
            model=message["message"].get("model"),
            conversation_id=message.get("session_id"),
            agent=task.get("subagent_type"),
            parent_id=parent.id if parent else None,
        )
        turn = message["message"].get("id")
        call = self._open[block["id"]] = self._new_call(
            block["name"], block["input"], turn, context
        )
        if call.found is None:
            with parent.as_current() if parent else nullcontext():
                call.ensure_started()
            call.set_context(CallContext(duration_inferred=True))

    @guarded
    def _end(self, call_id: str, ending: Ending) -> None:
        """End an open call, as denied if it failed after the program had refused permission."""
        if (call := self._open.pop(call_id, None)) is None:
            return
        pending_requests.pop(call, None)
        call.ensure_started(call.found)
        if ending.is_error and call_id in self._refused:
            ending = Ending(ending.result, verdict=REFUSED._replace(message=str(ending.result)))
        call.finish(ending, ending.result)


def _tools_of(server: object) -> dict[str, Any]:
    """Return the tools, by name, of a server that `create_sdk_mcp_server` made."""
    return {} if server is None else agent_servers.get(server, {})


def _ending_in(block: Any) -> Ending:
    """Return how a call ended, from its `tool_result` block."""
    return Ending(block.get("content") or "", is_error=bool(block.get("is_error")))
