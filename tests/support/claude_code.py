"""A transport for the Claude Agent SDK that plays Claude Code's side from a script."""

import asyncio
import itertools
import json

from claude_agent_sdk import Transport

_ids = itertools.count()
_GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "claude-code", "version": "2"},
}


class ScriptedClaudeCode(Transport):
    """`script` is given this object once the prompt has come, and says what happens next."""

    def __init__(self, script):
        self._script = script
        self._out = asyncio.Queue()
        self._replies = {}
        self._task = None
        self.hooks = {}

    async def connect(self):
        pass

    async def end_input(self):
        pass

    def is_ready(self):
        return True

    async def close(self):
        if self._task is not None:
            self._task.cancel()

    async def read_messages(self):
        while (message := await self._out.get()) is not None:
            yield message
        await self._task

    async def write(self, data):
        message = json.loads(data)
        if message["type"] == "control_request":
            self.hooks = message["request"].get("hooks") or self.hooks
            answer = {"subtype": "success", "request_id": message["request_id"], "response": {}}
            self._out.put_nowait({"type": "control_response", "response": answer})
        elif message["type"] == "control_response":
            reply = message["response"]
            self._replies.pop(reply["request_id"]).set_result(reply["response"])
        else:
            self._task = asyncio.create_task(self._script(self))
            self._task.add_done_callback(lambda _: self._out.put_nowait(None))

    def start(self, tools):
        self._out.put_nowait({"type": "system", "subtype": "init", "tools": tools})

    def reply(self, text):
        said = [{"type": "text", "text": text}]
        self._say("assistant", None, id=f"msg_{next(_ids)}", model="scripted-1", content=said)

    def use(self, name, arguments, parent=None):
        block = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": arguments}
        self._say("assistant", parent, id=f"msg_{next(_ids)}", model="scripted-1", content=[block])
        return block["id"]

    def answer(self, call_id, content, is_error=False, parent=None):
        block = {"tool_use_id": call_id, "content": content, "is_error": is_error}
        self._say("user", parent, content=[{"type": "tool_result", **block}])

    def finish(self, **fields):
        usual = {"duration_ms": 1, "duration_api_ms": 1, "is_error": False, "num_turns": 1}
        result = {"type": "result", "subtype": "success", "session_id": "chat"}
        self._out.put_nowait(result | usual | fields)

    async def ask(self, subtype, **fields):
        request_id = f"request_{next(_ids)}"
        reply = self._replies[request_id] = asyncio.get_running_loop().create_future()
        request = {"request_id": request_id, "request": {"subtype": subtype, **fields}}
        self._out.put_nowait({"type": "control_request", **request})
        return await reply

    async def call_in_process(self, server, tool, arguments):
        """Return the content of the tool's result, and whether that is an error."""

        async def send(method, **fields):
            message = {"jsonrpc": "2.0", "method": method, **fields}
            return await self.ask("mcp_message", server_name=server, message=message)

        await send("initialize", id=next(_ids), params=_GREETING)
        await send("notifications/initialized")
        params = {"name": tool, "arguments": arguments}
        result = (await send("tools/call", id=next(_ids), params=params))["mcp_response"]["result"]
        return result["content"], result.get("isError", False)

    def _say(self, role, parent, **message):
        envelope = {"type": role, "session_id": "chat", "parent_tool_use_id": parent}
        self._out.put_nowait(envelope | {"message": {"role": role, **message}})
