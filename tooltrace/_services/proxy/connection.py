"""Records the tool calls in the messages of one MCP connection."""

import os
from functools import partial
from itertools import islice
from weakref import WeakValueDictionary

from msgspec.structs import replace

from tooltrace._capture import runtime
from tooltrace._capture.handle import CallHandle
from tooltrace._capture.origin import Origin
from tooltrace._clock import perf_counter_ns
from tooltrace._guard import guarded
from tooltrace._model.record import INTERRUPTED, PROCESS_DIED, Outcome
from tooltrace._rules.messages import ToolCallRequest
from tooltrace._rules.messages.argument_validation import judge_arguments
from tooltrace._rules.messages.mcp import accepted_task, ending_in, tool_call_id_in
from tooltrace._rules.messages.parts import UNLISTED, Fields, fields, text
from tooltrace._rules.outcomes import Ending, Verdict, unwrap
from tooltrace._rules.outcomes.results import judge_unwrapped
from tooltrace._rules.outcomes.verdict import CANCELLED
from tooltrace._rules.records import NO_CONTEXT, CallContext
from tooltrace._services.proxy.framing import MAX_LINE_BYTES, RpcMessage
from tooltrace._services.proxy.pending import PendingRequest, PendingRequests
from tooltrace.integrations._definitions import describe
from tooltrace.integrations._mcp_listing import McpToolListing
from tooltrace.integrations._mcp_tasks import TASK_METHODS, TaskTracker

_FRAMEWORK = "mcp_proxy"
_META = "io.modelcontextprotocol/"
_MAX_PENDING = 100_000
# Verdicts for an unknown outcome. The rule INTERRUPTED keeps them from counting as hangs.
LOST_TRACK = Verdict(Outcome.CANCELLED, INTERRUPTED, message="tooltrace lost track of this call.")
_UNREAD = LOST_TRACK._replace(
    message=f"tooltrace did not read the reply: it is over {MAX_LINE_BYTES // 2**20} MiB, "
    "or nested too deeply."
)


class ProxiedConnection:
    """Follows one client's requests and its server's replies, and records each `tools/call`."""

    # While this is set, new calls are only counted, which is far quicker than recording them.
    is_shedding = False
    # The calls that were seen and not recorded.
    missed = 0

    def __init__(self, program: str) -> None:
        """`program` names the service until the server has given its own name."""
        self.tasks = TaskTracker()
        self._program = program
        self._run_id = os.urandom(16).hex()
        self._service: str | None = None
        self._server: str | None = None
        self._client: str | None = None
        self._listing = McpToolListing()
        self._pending = PendingRequests()
        self._by_progress_token: WeakValueDictionary[str, CallHandle] = WeakValueDictionary()

    @property
    def awaits_replies(self) -> bool:
        return bool(self._pending or self.tasks)

    @guarded
    def from_client(self, message: RpcMessage, at_ns: int) -> None:
        """Handle a client's message: start or cancel a call, or remember another request."""
        members = message.fields
        method, params = members.get("method"), fields(members.get("params"))
        if not isinstance(method, str):
            return  # This is a reply to a request from the server.
        self._client = _peer_name(params, "clientInfo") or self._client
        if method == "notifications/cancelled":
            verdict = CANCELLED._replace(message=text(params.get("reason")))
            _end_call(
                self._pending.take(params.get("requestId"), {}), Ending(verdict=verdict), at_ns
            )
        elif method == "tools/call" and (self.is_shedding or message.is_unread):
            self.missed += 1
        elif "id" in members:
            if len(self._pending) >= _MAX_PENDING:
                self._end_unanswered(_MAX_PENDING // 10, LOST_TRACK)
            call = self._start_call(params, at_ns) if method == "tools/call" else None
            is_about_tasks = method.startswith(TASK_METHODS)
            self._pending.add(
                PendingRequest(members["id"], method, params if is_about_tasks else {}, call)
            )

    @guarded
    def from_server(self, message: RpcMessage, at_ns: int) -> None:
        """Handle a server's message: a reply, or a notification of progress or about a task."""
        members = message.fields
        if (method := members.get("method")) is not None:
            if method == "notifications/progress":
                self._handle_progress(fields(members.get("params")))
            elif "id" not in members and str(method).startswith(TASK_METHODS):
                self.tasks.on_notification(self, fields(members.get("params")), at_ns)
        elif message.is_unread:
            if "id" in members and (request := self._pending.take(members["id"], {})):
                self._handle_unread_reply(request, at_ns)
        # A server may log lines of JSON, and those may have an `id` too.
        elif "result" in members or (
            "error" in members and ("id" in members or "jsonrpc" in members)
        ):
            self._server = _peer_name(fields(members.get("result")), "serverInfo") or self._server
            if request := self._pending.take(members.get("id"), members):
                self._handle_reply(request, members, at_ns)

    @guarded
    def close(self, verdict: Verdict) -> None:
        """End the calls that will never be answered."""
        self._end_unanswered(len(self._pending), verdict)
        self.tasks.close(verdict)

    @guarded
    def record_provisional_ends(self, verdict: Verdict) -> None:
        """Journal an end for each open call, which stands only if this process is then killed."""
        waiting = [request.call for request in self._pending if request.call is not None]
        for call in waiting + self.tasks.unfinished_calls():
            call.end_attempt(Ending(verdict=verdict))
            call.await_retry()

    def _end_unanswered(self, count: int, verdict: Verdict) -> None:
        """Stop waiting for the first `count` pending requests, and end their calls."""
        for request in list(islice(self._pending, count)):
            _end_call(self._pending.take(request.id, {}), Ending(verdict=verdict))

    def _start_call(self, params: Fields, at_ns: int) -> CallHandle:
        """Start recording a `tools/call` request that passed at `at_ns`."""
        name, meta = text(params.get("name")) or "_unnamed", fields(params.get("_meta"))
        tool_request = ToolCallRequest(None, name, params.get("arguments"))
        definition, hints = self._listing.tools.get(name) or (UNLISTED, NO_CONTEXT)
        context = self._context(tool_call_id_in(meta))
        tool = describe(_FRAMEWORK, name, definition.description, definition.schema)
        origin = Origin(context, seconds_ago=(perf_counter_ns() - at_ns) / 1e9)
        call = CallHandle(partial(self._interpret, tool_request)).start(
            tool, tool_request.given, origin
        )
        call.set_context(hints, only_gaps=True)
        if "progressToken" in meta:
            self._by_progress_token[repr(meta["progressToken"])] = call
        return call

    def _context(self, tool_call_id: str | None = None) -> CallContext:
        """Return what is known of the connection. Its service name is fixed at first use."""
        self._service = self._service or self._server or self._program
        return CallContext(
            service=None if runtime.current().settings.service_was_chosen else self._service,
            run_id=self._run_id,
            tool_call_id=tool_call_id,
            mcp_server=self._server,
            mcp_client=self._client,
        )

    def _handle_progress(self, params: Fields) -> None:
        if call := self._by_progress_token.get(repr(params.get("progressToken"))):
            done, total = params.get("progress"), params.get("total")
            count = f"{done} of {total}" if total else str(done)
            call.report_progress(text(params.get("message")) or count)

    def _handle_reply(self, request: PendingRequest, reply: Fields, at_ns: int) -> None:
        """End the request's call, follow its task, or remember the tools that were listed."""
        result = fields(reply.get("result"))
        if request.call is not None:
            request.call.set_context(CallContext(mcp_server=self._server))
            if (task := accepted_task(result)) is not None:
                self.tasks.follow(self, task, request.call, at_ns)
            else:
                _end_call(request, ending_in(reply), at_ns)
        elif request.method.startswith(TASK_METHODS):
            self.tasks.on_reply(self, request.method, request.params, reply, at_ns)
        elif request.method == "tools/list" and result:
            self._listing.add(result, self._context())

    def _handle_unread_reply(self, request: PendingRequest, at_ns: int) -> None:
        """End the call or task whose reply was too large to parse, with an unknown outcome."""
        if task := self.tasks.find(self, request.params):
            self.tasks.end(task, Ending(verdict=_UNREAD), at_ns)
        _end_call(request, Ending(verdict=_UNREAD), at_ns)

    def _interpret(self, tool_request: ToolCallRequest, ending: Ending) -> Ending:
        """Judge a call's ending, and make a failure `invalid_args` if it breaks the tool's schema.

        The reply's text cannot be relied on for that, since each SDK words it differently.
        """
        verdict = ending.verdict or judge_unwrapped(unwrap(ending.result), ending.is_error)
        is_vague = verdict.outcome is Outcome.INVALID_ARGS and not verdict.invalid_fields
        is_reported = verdict.outcome is Outcome.ERROR and verdict.rule != PROCESS_DIED
        if (is_reported or is_vague) and (listed := self._listing.tools.get(tool_request.name)):
            verdict = judge_arguments(tool_request, listed.definition) or verdict
        return replace(ending, verdict=verdict)


def _end_call(request: PendingRequest | None, ending: Ending, at_ns: int = 0) -> None:
    """End the request's call, if the request is a tool call."""
    if request is not None and request.call is not None:
        request.call.end_attempt(ending, at_ns)
        request.call.end()


def server_death_verdict(code: int) -> Verdict:
    """Return the verdict for calls that were open when the server exited with this code."""
    # Windows gives a crash a code such as 0xc0000005, which is known in that form.
    how = (
        f"by signal {-code}" if code < 0 else f"with exit code {hex(code) if code >> 16 else code}"
    )
    message = f"The server ended during this call, {how}."
    return Verdict(Outcome.ERROR, PROCESS_DIED, PROCESS_DIED, message)


def _peer_name(members: Fields, key: str) -> str | None:
    """Return the name under `clientInfo` or `serverInfo`, if the message has it.

    The name comes in the handshake or, in protocol versions without one, in any message's `_meta`.
    """
    about = members.get(key) or fields(members.get("_meta")).get(_META + key)
    return text(fields(about).get("name"))
