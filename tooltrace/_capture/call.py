"""One running call, from its first journal line to its record.

Several layers may see the call. The outermost holds this object and ends it; the others hold a
`JoinedCall`. Nothing here raises: a fault of ours must not reach the tool.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar, Token
from datetime import UTC, datetime, timedelta
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, NamedTuple

from tooltrace._capture import runtime as runtimes
from tooltrace._capture.assembly import assemble
from tooltrace._capture.content import Output, capture_arguments, capture_output, output_chars
from tooltrace._capture.judging import NO_RESULT, judge_attempt
from tooltrace._capture.outcomes import Verdict, result_content
from tooltrace._capture.runtime import MAX_LABEL_CHARS
from tooltrace._capture.tool import Tool
from tooltrace._guard import report_internal
from tooltrace._journal_format import Happened, Started
from tooltrace._record import (
    FAILURES,
    AttributeValue,
    Authorization,
    CallEvent,
)

if TYPE_CHECKING:
    from opentelemetry.trace import Span

MAX_MESSAGE_CHARS = 500
MAX_ERROR_TYPE_CHARS = 64
MAX_EVENTS = 20
_NO_ATTRIBUTES: Mapping[str, AttributeValue] = {}

running: ContextVar[Call | None] = ContextVar("tooltrace_call", default=None)
conversation_id: ContextVar[str | None] = ContextVar("tooltrace_conversation", default=None)
Entered = tuple[Token["Call | None"], Any]


class Origin(NamedTuple):
    """What a framework knows about where a call came from."""

    conversation_id: str | None = None
    run_id: str | None = None
    tool_call_id: str | None = None
    agent: str | None = None
    # Equal for calls that the model asked for together.
    turn: Hashable = None
    # The run is this call alone, so it does not group calls.
    standalone: bool = False
    authorization: Authorization | None = None
    # In place of the configured service.
    service: str | None = None
    # The framework's own tool span, to add to rather than opening another.
    span: Span | None = None
    on_progress: Callable[[str], None] | None = None
    # For a call that is noticed only after it began.
    seconds_ago: float = 0.0


NO_ORIGIN = Origin()


class Call:
    __slots__ = (
        *("tool", "options", "origin", "layers", "runtime", "redactor", "with_content", "secrets"),
        *("start", "finished", "timed", "attempts", "cache_hit", "output", "events", "attributes"),
        *("verdict", "declared_failure", "inner_verdict", "last_retried", "progress_written_ns"),
        *("spans", "span", "_sampled", "_segment", "_in_flight", "_past", "_process"),
        *("_began_ns", "_ended_ns"),
    )

    def __init__(
        self, tool: Tool, arguments: Mapping[str, object], origin: Origin, parent: Call | None
    ) -> None:
        # Until it has fully begun there is nothing to end.
        self.finished = self.timed = True
        self.attempts = 1
        self.cache_hit: bool | None = None
        # How the latest attempt ended, and what the tool or an inner layer said about it.
        self.verdict: Verdict | None = None
        self.declared_failure: Verdict | None = None
        self.inner_verdict: Verdict | None = None
        self.last_retried: object = None
        self.output: Output | None = None
        self.events: tuple[CallEvent, ...] = ()
        self.attributes = _NO_ATTRIBUTES
        self.secrets: tuple[str, ...] = ()
        self.progress_written_ns = 0
        self.span: Span | None = None
        self._sampled = False

        runtime = self.runtime = runtimes.active or runtimes.current()
        process = self._process = runtimes.process
        self.options = tool.options
        self.tool = tool
        self.origin = origin
        self.layers = [tool.layer]
        prepared = tool.prepared
        if prepared is None or prepared[0] is not runtime.settings:
            prepared = runtime.prepare(tool)
        _, template, self.redactor, self.with_content = prepared
        start: Started = template.__copy__()  # type: ignore[attr-defined]
        start.id = hex(next(process.call_numbers))[2:]
        start.started_at = datetime.now(UTC)
        self.start, name = start, start.tool
        if parent is not None:
            self._inherit(parent)
        if origin is not NO_ORIGIN:
            self.note_origin(origin)
        if (chosen := conversation_id.get()) is not None:
            start.conversation_id = self._identifier(chosen)
        if self.with_content:
            start.arguments, start.arguments_complete, start.arguments_hash, secrets = (
                capture_arguments(arguments, self.redactor, runtime.hasher)
            )
            if secrets:
                self.secrets += secrets
        else:
            start.arguments_complete = False

        group = start.parent_id or start.conversation_id
        if group is None and not origin.standalone:
            group = start.run_id
        # A server in its client's process has the same tool, and retries of its own.
        known_as = name if origin.service is None else f"{start.service}/{name}"
        self._past = runtime.history.begin(
            group, known_as, start.id, start.arguments_hash, origin.turn, perf_counter_ns() / 1e9
        )
        start.retry_of = self._past.retry_of

        spans = self.spans = runtime.providers.spans() if runtime.providers else None
        if spans is not None:
            shared = origin.span if origin.span and spans.may_borrow(origin.span) else None
            span = self.span = shared or spans.start(name, start.agent, start.started_at)
            ids = span.get_span_context()
            if ids.is_valid:
                start.trace_id, start.span_id = (
                    ids.trace_id.to_bytes(16).hex(),
                    ids.span_id.to_bytes(8).hex(),
                )
                self._sampled = ids.trace_flags.sampled
        self._segment = runtime.journal.write(start) if runtime.journal else None
        metrics = runtime.metrics
        self._in_flight = metrics.started(start.service, name, tool.exists) if metrics else None
        self.finished = False
        self._began_ns = self._ended_ns = perf_counter_ns()
        if origin.seconds_ago:
            self._began_ns -= int(origin.seconds_ago * 1e9)

    def _inherit(self, parent: Call) -> None:
        start, outer = self.start, parent.start
        start.parent_id, start.conversation_id = outer.id, outer.conversation_id
        start.run_id, start.agent, start.service = outer.run_id, outer.agent, outer.service
        # What a private tool passes on to another is still its content.
        self.secrets = parent.secrets
        self.with_content &= parent.with_content

    def note_origin(self, origin: Origin) -> None:
        start = self.start
        if origin.conversation_id is not None and start.conversation_id is None:
            start.conversation_id = self._identifier(origin.conversation_id)
        if origin.run_id is not None and start.run_id is None:
            start.run_id = self._identifier(origin.run_id)
        if origin.tool_call_id is not None and start.tool_call_id is None:
            start.tool_call_id = self._identifier(origin.tool_call_id)
        start.authorization = start.authorization or origin.authorization
        if origin is self.origin:
            start.agent = self._identifier(origin.agent) or start.agent
            start.service = self._identifier(origin.service) or start.service
            if origin.seconds_ago:
                start.started_at -= timedelta(seconds=origin.seconds_ago)

    def _identifier(self, given: object) -> str | None:
        if given is None:
            return None
        text = str(given)
        shown = self.redactor.label(text, MAX_LABEL_CHARS)
        if shown == text:
            return shown
        # Two conversations named by e-mail addresses must not become one.
        return f"{shown}#{self.runtime.hasher.digest(text.encode(errors='replace'))}"

    def enter(self) -> Entered:
        """Make this the current call, and its span the current span, until `leave`."""
        span_token = None
        if self.spans is not None and self.span is not None:
            span_token = self.spans.make_current(self.span)
        return running.set(self), span_token

    def leave(self, entered: Entered) -> None:
        call_token, span_token = entered
        try:
            running.reset(call_token)
        except ValueError:
            return  # A coroutine is being closed from elsewhere; its own context is gone.
        if span_token is not None and self.spans is not None:
            self.spans.restore(span_token)

    def end_attempt(
        self,
        result: object = NO_RESULT,
        error: BaseException | None = None,
        *,
        flagged: bool = False,
        verdict: Verdict | None = None,
    ) -> None:
        """Stop the clock and judge the attempt. `finish` or `begin_attempt` comes next."""
        self._ended_ns = perf_counter_ns()
        try:
            if error is not None and error is self.last_retried:
                # A loop announced a retry after its last try, and then gave up.
                self.attempts -= 1
            self.last_retried = None
            verdict = self.verdict = verdict or judge_attempt(self, result, error, flagged)
            if verdict.outcome in FAILURES:
                self._past.failed_at = self._ended_ns / 1e9
            if result is NO_RESULT:
                return
            content = result if type(result) is str else result_content(result)
            if self.with_content:
                hasher = self.runtime.hasher
                self.output = capture_output(content, self.redactor, hasher, self.secrets)
            else:
                self.output = Output(output_chars(content), "", None)
        except Exception as fault:
            report_internal(fault)

    def begin_attempt(self) -> None:
        """Count another attempt, if the call has had one already."""
        failure = self.verdict
        if failure is None:
            return
        self.attempts += 1
        self.verdict = self.declared_failure = self.inner_verdict = None
        self.output = self._past.failed_at = None
        try:
            message, error_type = (
                self.recordable(failure.message),
                self.recordable_type(failure.error_type),
            )
            self.add_event(CallEvent("failed_attempt", datetime.now(UTC), message, error_type))
        except Exception as fault:
            report_internal(fault)

    def overrule(self, answer: object) -> None:
        """Judge the latest attempt by the failure that a framework then made of it."""
        ended_ns = self._ended_ns
        self.inner_verdict = None
        self.end_attempt(answer, flagged=True)
        self._ended_ns = ended_ns

    def add_event(self, event: CallEvent, *, write: bool = True) -> None:
        events = self.events
        if len(events) >= MAX_EVENTS:
            # The oldest progress goes first, so that chatter does not push out the failures.
            drop = next((at for at, old in enumerate(events) if old.kind == "progress"), 0)
            events = events[:drop] + events[drop + 1 :]
        self.events = (*events, event)
        if write and self.runtime.journal is not None and self._process is runtimes.process:
            self.runtime.journal.write(Happened(self.start.id, event))

    def recordable(self, message: str | None) -> str | None:
        if message is None or not self.with_content:
            return None
        return self.redactor.text(message, MAX_MESSAGE_CHARS, self.secrets)

    def recordable_type(self, error_type: str | None) -> str | None:
        if error_type is None:
            return None
        return self.redactor.text(error_type, MAX_ERROR_TYPE_CHARS, self.secrets)

    def finish(self) -> None:
        """Send the record to every output. Only the first call of this does anything."""
        if self.finished or self._process is not runtimes.process:
            return
        self.finished = True
        runtime = self.runtime
        try:
            record = assemble(self, (self._ended_ns - self._began_ns) / 1e9 if self.timed else None)
            if runtime.records is not None:
                runtime.records.append(record)
            if runtime.journal is not None:
                runtime.journal.write_end(record, self._segment)
                self._segment = None
            if runtime.metrics is not None:
                runtime.metrics.finished(record, self._in_flight, self._sampled)
            if self.spans is not None and self.span is not None:
                self.spans.finish(self.span, record, borrowed=self.span is self.origin.span)
            if runtime.providers is not None:
                runtime.providers.record_duration(record)
        except Exception as fault:
            report_internal(fault)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # Whatever dropped the call unfinished, it must not look as if it were still running.
        if not self.finished and not is_finalizing():
            if self.verdict is None:
                self._ended_ns = perf_counter_ns()
            self.finish()
