"""Records the tool calls in the messages of one MCP connection."""

import os
from typing import NamedTuple

from tooltrace._capture import runtime
from tooltrace._capture.handle import CallHandle
from tooltrace._capture.origin import Origin
from tooltrace._clock import perf_counter_ns
from tooltrace._guard import guarded
from tooltrace._model.record import PROCESS_DIED, Outcome, Risk
from tooltrace._rules.history import Recent
from tooltrace._rules.messages import ToolCallRequest, ToolDefinition
from tooltrace._rules.messages.mcp import tool_call_id_in
from tooltrace._rules.messages.misfits import judge_arguments
from tooltrace._rules.messages.parts import Fields, each, fields, offer, text
from tooltrace._rules.outcomes import (
    NO_RESULT,
    Ending,
    Excerpt,
    Verdict,
    unwrap,
)
from tooltrace._rules.outcomes.mcp import judge_protocol_error, risk_from_annotations
from tooltrace._rules.outcomes.results import judge_unwrapped
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, CANCELLED, MAX_MESSAGE
from tooltrace._rules.records import CallContext
from tooltrace._services.proxy.framing import Message
from tooltrace.integrations._definitions import describe

_FRAMEWORK = "mcp_proxy"
_META = "io.modelcontextprotocol/"
_INTERNAL_ERROR = -32603
_MAX_OPEN = 10_000


class _Listed(NamedTuple):
    offer: ToolDefinition
    risk: Risk | None


class _Open(NamedTuple):
    call: CallHandle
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
        context = CallContext(
            service=None if runtime.current().settings.service_was_chosen else self._service,
            run_id=self._run_id,
            tool_call_id=tool_call_id_in(params.get("_meta")),
            mcp_server=self._server,
            mcp_client=self._client,
            arguments_complete=None if is_whole else False,
        )
        tool = describe(_FRAMEWORK, asked.name, listed.offer.description, listed.offer.schema)
        origin = Origin(context, seconds_ago=(perf_counter_ns() - at_ns) / 1e9)
        call = CallHandle().start(tool, asked.given, origin)
        call.set_context(CallContext(risk=listed.risk), only_gaps=True)
        token = repr(fields(params.get("_meta")).get("progressToken"))
        self._open[key] = _Open(call, asked if is_whole else None, token)

    def _progress(self, params: Fields) -> None:
        token = repr(params.get("progressToken"))
        done, total = params.get("progress"), params.get("total")
        said = text(params.get("message")) or (f"{done} of {total}" if total else str(done))
        for waiting in self._open.values():
            if waiting.progress_token == token:
                waiting.call.report_progress(said)

    def _answered(self, key: str, message: Message, at_ns: int) -> None:
        call, asked, _ = self._open[key]
        result = fields(message.fields.get("result"))
        # Only these reach the model, and the rules know a result by having no others.
        reply = {"content": result.get("content") or [], "isError": result.get("isError") is True}
        reply["structuredContent"] = result.get("structuredContent")
        unwrapped = unwrap(reply)
        if error := fields(message.fields.get("error")):
            code = error["code"] if type(error.get("code")) is int else _INTERNAL_ERROR
            verdict = judge_protocol_error(code, (text(error.get("message")) or "")[:MAX_MESSAGE])
        elif result.get("resultType") == "input_required":
            verdict = AWAITING_INPUT
        else:
            verdict = judge_unwrapped(unwrapped, is_error=reply["isError"] is True)
        listed = asked and self._tools.get(asked.name)
        is_vague = verdict.outcome is Outcome.INVALID_ARGS and not verdict.invalid_fields
        if asked and listed and (verdict.outcome is Outcome.ERROR or is_vague):
            # Each SDK words bad arguments in its own way, and the schema is the same for all.
            verdict = judge_arguments(asked, listed.offer) or verdict
        call.set_context(CallContext(mcp_server=self._server))
        content = NO_RESULT if error or verdict is AWAITING_INPUT else unwrapped.content
        self._end(key, verdict, at_ns, content, message.outlined_bytes)

    def _end(
        self,
        key: str,
        verdict: Verdict,
        at_ns: int,
        result: object = NO_RESULT,
        length: int | None = None,
    ) -> None:
        if (waiting := self._open.pop(key, None)) is not None:
            excerpt = Excerpt(result, length) if length and isinstance(result, str) else None
            waiting.call.end_attempt(Ending(result, verdict=verdict, excerpt=excerpt), at_ns)
            waiting.call.end()


def death(code: int) -> Verdict:
    how = f"with exit code {code}" if code >= 0 else f"by signal {-code}"
    message = f"The server ended during this call, {how}."
    return Verdict(Outcome.ERROR, PROCESS_DIED, PROCESS_DIED, message)


def _name_in(held: Fields, key: str) -> str | None:
    """A name comes with the greeting or, in protocols that have none, with any message."""
    about = held.get(key) or fields(held.get("_meta")).get(_META + key)
    return text(fields(about).get("name"))
