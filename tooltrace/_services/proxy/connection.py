"""Records the tool calls in the messages of one MCP connection."""

import os
from typing import NamedTuple

from tooltrace._capture.current import CurrentCall
from tooltrace._clock import perf_counter_ns
from tooltrace._guard import guarded
from tooltrace._model.record import PROCESS_DIED, Outcome, Risk
from tooltrace._rules.history import Recent
from tooltrace._rules.messages import ToolCallRequest, ToolDefinition
from tooltrace._rules.messages.misfits import judge_arguments
from tooltrace._rules.messages.parts import Fields, each, fields, offer, text
from tooltrace._rules.outcomes import (
    NO_RESULT,
    Verdict,
    judge_flagged,
    judge_result,
    result_content,
)
from tooltrace._rules.outcomes.mcp import judge_protocol_error, risk_from_annotations
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, MAX_MESSAGE
from tooltrace._services.proxy.framing import Message
from tooltrace.integrations._agents.request import CANCELLED
from tooltrace.integrations._calls import Handle, Origin, describe, service_was_chosen, start_call
from tooltrace.integrations.mcp._sides import note_risk

_FRAMEWORK = "mcp_proxy"
_META = "io.modelcontextprotocol/"
_INTERNAL_ERROR = -32603
_MAX_OPEN = 10_000


class _Listed(NamedTuple):
    offer: ToolDefinition
    risk: Risk | None


class _Open(NamedTuple):
    call: Handle
    # None if the arguments were too long to read.
    asked: ToolCallRequest | None
    progress_token: str


class Connection:
    def __init__(self, program: str) -> None:
        """`program` names the service until the server has given its own name."""
        self._program = program
        self._run_id = os.urandom(16).hex()
        self._service: str | None = None
        self._server: str | None = None
        self._client: str | None = None
        self._tools: Recent[_Listed] = Recent(_MAX_OPEN)
        # Both are by the `repr` of a request's id, since 1 and "1" are two ids.
        self._listings: Recent[bool] = Recent(100)
        self._open: dict[str, _Open] = {}

    @guarded
    def from_client(self, message: Message, at_ns: int) -> None:
        method, params = message.fields.get("method"), fields(message.fields.get("params"))
        key = repr(message.fields.get("id"))
        if method is None:
            return  # It answers a request of the server's.
        self._client = _name_in(params, "clientInfo") or self._client
        if method == "tools/list":
            self._listings.put(key, True)
        elif method == "tools/call" and "id" in message.fields:
            self._begin(key, params, at_ns, is_whole=message.outlined_bytes is None)
        elif method == "notifications/cancelled":
            verdict = CANCELLED._replace(message=text(params.get("reason")))
            self._end(repr(params.get("requestId")), verdict, at_ns)

    @guarded
    def from_server(self, message: Message, at_ns: int) -> None:
        held = message.fields
        key, result = repr(held.get("id")), fields(held.get("result"))
        if held.get("method") == "notifications/progress":
            self._progress(fields(held.get("params")))
        if "method" in held:
            return
        self._server = _name_in(result, "serverInfo") or self._server
        if key in self._open:
            self._answered(key, message, at_ns)
        elif self._listings.get(key):
            for tool in each(result.get("tools")):
                risk = risk_from_annotations(tool.get("annotations"))
                listed = _Listed(offer(tool, tool.get("inputSchema")), risk)
                self._tools.put(listed.offer.name, listed)

    @guarded
    def close(self, verdict: Verdict) -> None:
        """End the calls that will never be answered."""
        for key in list(self._open):
            self._end(key, verdict, perf_counter_ns())

    def _begin(self, key: str, params: Fields, at_ns: int, *, is_whole: bool) -> None:
        # A client that uses an id again, or never stops asking, has given up on the older call.
        self._end(next(iter(self._open)) if len(self._open) >= _MAX_OPEN else key, CANCELLED, at_ns)
        asked = ToolCallRequest(
            None, text(params.get("name")) or "_unnamed", params.get("arguments")
        )
        listed = self._tools.get(asked.name) or _Listed(ToolDefinition(None), None)
        self._service = self._service or self._server or self._program
        facts = {
            "service": None if service_was_chosen() else self._service,
            "run_id": self._run_id,
            "mcp_server": self._server,
            "mcp_client": self._client,
            "arguments_complete": None if is_whole else False,
        }
        tool = describe(_FRAMEWORK, asked.name, listed.offer.description, listed.offer.schema)
        seconds_ago = (perf_counter_ns() - at_ns) / 1e9
        origin = Origin(facts, _FRAMEWORK, tool, seconds_ago=seconds_ago, joins="never")
        call = start_call(asked.name, asked.given, _origin=origin)
        note_risk(call, listed.risk)
        token = repr(fields(params.get("_meta")).get("progressToken"))
        self._open[key] = _Open(call, asked if is_whole else None, token)

    def _progress(self, params: Fields) -> None:
        token = repr(params.get("progressToken"))
        done, total = params.get("progress"), params.get("total")
        said = text(params.get("message")) or (f"{done} of {total}" if total else str(done))
        for waiting in self._open.values():
            if waiting.progress_token == token:
                CurrentCall(waiting.call.call).progress(said)

    def _answered(self, key: str, message: Message, at_ns: int) -> None:
        call, asked, _ = self._open[key]
        result = fields(message.fields.get("result"))
        # Only these reach the model, and the rules know a result by having no others.
        reply = {"content": result.get("content") or [], "isError": result.get("isError") is True}
        reply["structuredContent"] = result.get("structuredContent")
        if error := fields(message.fields.get("error")):
            code = error["code"] if type(error.get("code")) is int else _INTERNAL_ERROR
            verdict = judge_protocol_error(code, (text(error.get("message")) or "")[:MAX_MESSAGE])
        elif result.get("resultType") == "input_required":
            verdict = AWAITING_INPUT
        else:
            verdict = (judge_flagged if reply["isError"] else judge_result)(reply)
        listed = asked and self._tools.get(asked.name)
        is_vague = verdict.outcome is Outcome.INVALID_ARGS and not verdict.invalid_fields
        if asked and listed and (verdict.outcome is Outcome.ERROR or is_vague):
            # Each SDK words bad arguments in its own way, and the schema is the same for all.
            verdict = judge_arguments(asked, listed.offer) or verdict
        call.note(mcp_server=self._server)
        content = NO_RESULT if error or verdict is AWAITING_INPUT else result_content(reply)
        self._end(key, verdict, at_ns, content, message.outlined_bytes)

    def _end(
        self,
        key: str,
        verdict: Verdict,
        at_ns: int,
        result: object = NO_RESULT,
        length: int | None = None,
    ) -> None:
        waiting = self._open.pop(key, None)
        if waiting is None or (call := waiting.call.call) is None:
            return
        call.stopped_ns = at_ns
        waiting.call.settle(result, verdict=verdict)
        if length is not None and isinstance(result, str):
            call.builder.take_head(result, length)
        waiting.call.end()


def death(code: int) -> Verdict:
    how = f"with exit code {code}" if code >= 0 else f"by signal {-code}"
    message = f"The server ended during this call, {how}."
    return Verdict(Outcome.ERROR, PROCESS_DIED, PROCESS_DIED, message)


def _name_in(held: Fields, key: str) -> str | None:
    """A name comes with the greeting or, in protocols that have none, with any message."""
    about = held.get(key) or fields(held.get("_meta")).get(_META + key)
    return text(fields(about).get("name"))
