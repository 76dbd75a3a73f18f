"""Holds the state of one live call, from its first journal line to its record.

Several layers may see a call, such as a framework's hook and a `traced` wrapper. Each holds it
through a `CallHandle` of its own, which also guards the host against faults in this module.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tooltrace._capture import runtime as runtimes
from tooltrace._capture.conversations import ConversationBlock, current_block
from tooltrace._capture.origin import Origin
from tooltrace._clock import perf_counter, perf_counter_ns
from tooltrace._config.file import NO_RULES
from tooltrace._config.options import Options
from tooltrace._config.tools import Tool
from tooltrace._cpython import without_finalizer
from tooltrace._guard import report_internal
from tooltrace._model.record import FAILURES, CallRecord, CallStart, EventKind, Outcome, with_event
from tooltrace._rules import records
from tooltrace._rules.history import PastCall
from tooltrace._rules.masking import Masker
from tooltrace._rules.masking.arguments import UnparsedArguments, named_arguments
from tooltrace._rules.outcomes import NO_RESULT, Ending, Verdict, judge_attempt, unwrap
from tooltrace._rules.outcomes.file_content import is_file_content
from tooltrace._rules.outcomes.verdict import MALFORMED, SUCCESS
from tooltrace._rules.records import NO_CONTEXT, Attempt, CallContext, PreparedTool
from tooltrace._sinks.sink import Sink

if TYPE_CHECKING:
    from tooltrace._sinks.spans.writer import CallSpan

_PARSING_ERRORS = {"JSONDecodeError", Outcome.INVALID_ARGS.value}
_ABANDONED = Verdict(Outcome.CANCELLED, "abandoned")
_PROGRESS_EVERY_NS = 10**9
# Once an attribute has had this many values, the sinks get further changes at most once a second.
_UNTHROTTLED_VALUES = 16


class CallState(Enum):
    RUNNING = "running"
    # An attempt has ended, and the framework may yet start another.
    AWAITING_RETRY = "awaiting retry"
    ENDED = "ended"


RUNNING, AWAITING_RETRY, ENDED = CallState

# The call that the current thread or task is running in.
running: ContextVar[Call | None] = ContextVar("tooltrace_call", default=None)


class Call(Struct, weakref=True, eq=False):
    """Collects what is known about a call in progress, and passes frozen records to the sinks."""

    # The record so far. Each change replaces it.
    start: CallStart
    # The tool as the outermost layer sees it, and what that layer knows.
    tool: Tool
    origin: Origin
    # The options of all the layers together, and the identity of each layer.
    options: Options
    layers: list[object]
    masker: Masker
    runtime: runtimes.Runtime
    _prepared: PreparedTool
    _past: PastCall
    _process: runtimes.ProcessIdentity
    _block: ConversationBlock | None
    _sinks: tuple[Sink, ...]
    _arguments: object
    state: CallState = RUNNING
    span: CallSpan | None = None
    # Whether the outermost layer has made this call the current one.
    was_entered: bool = False
    # The latest attempt's verdict, unmasked and uncorrected, for integrations to act on.
    verdict: Verdict | None = None
    # In this attempt, the failure that the tool stated, and the verdict of a layer that joined.
    declared_failure: Verdict | None = None
    inner_verdict: Verdict | None = None
    # The exception that the tool last gave to `retry()`.
    retried_error: BaseException | None = None
    # The latest attempt as it will be recorded, once the outermost layer has ended it.
    _attempt: Attempt | None = None
    # On the clock of `perf_counter_ns`. Each is zero until it is known.
    _began_ns: int = 0
    _ended_ns: int = 0
    _progress_sent_ns: int = 0
    _attributes_sent_ns: int = 0
    # How many values each attribute has been set to. It is None until one is set.
    _values_set: dict[str, int] | None = None

    def is_same_call(self, tool: Tool) -> bool:
        """Say whether a layer that sees `tool` start should join this call."""
        if self.state is ENDED or tool.layer in self.layers:
            return False
        # Once the tool has answered, a further call of it is no longer another attempt.
        has_answered = self.inner_verdict is not None and self.inner_verdict.outcome not in FAILURES
        return not has_answered and self.tool.is_same_as(tool)

    def join(self, tool: Tool, context: CallContext) -> None:
        """Begin an attempt as an inner layer sees it, and add what only that layer knows."""
        self.layers.append(tool.layer)
        self.begin_attempt()
        self.options = self.options.with_defaults(tool.options)
        self.set_context(
            context.with_defaults(CallContext(schema_hash=tool.schema_hash)), only_gaps=True
        )
        self.set_context(records.declared_context(self.options))

    def set_context(self, context: CallContext, *, only_gaps: bool = False) -> None:
        """Add masked fields to the record. `only_gaps` keeps those that it has already."""
        self.start = records.with_context(self.start, context, self.masker, only_gaps=only_gaps)

    def set_attribute(self, key: object, value: object) -> None:
        """Set an attribute, and tell the sinks at once, so `forget` can find an unfinished call."""
        before = self.start.attributes
        self.start = records.with_attribute(self.start, key, value, self.masker)
        changed = self.start.attributes.items() - before.items()
        if not changed:
            return
        [(label, _)], now = changed, perf_counter_ns()
        counts = self._values_set = self._values_set or {}
        counts[label] = counts.get(label, 0) + 1
        if (
            counts[label] <= _UNTHROTTLED_VALUES
            or now - self._attributes_sent_ns >= _PROGRESS_EVERY_NS
        ):
            self._attributes_sent_ns = now
            self._notify(lambda sink: sink.on_attributes(self.start))

    def set_cache_hit(self, was_hit: bool | None) -> None:
        self.start = replace(self.start, cache_hit=was_hit)

    def set_received_tokens(self, tokens: int | None) -> None:
        """Record the tokens that the model received, in place of those of the tool's result."""
        self.start = replace(self.start, output_tokens=tokens)

    def report_progress(self, message: object) -> None:
        """Add a progress event to the record. The sinks are told at most once a second."""
        text, now = self.masker.text_of(message), perf_counter_ns()
        if is_due := now - self._progress_sent_ns >= _PROGRESS_EVERY_NS:
            self._progress_sent_ns = now
        self._add_event("progress", text, None, notify=is_due)
        if self.origin.on_progress is not None:
            self.origin.on_progress(self.masker.message(text))

    def begin_attempt(self) -> None:
        """Record the previous attempt as failed, and count another. On the first, do nothing."""
        if (failure := self.verdict) is None:
            return
        self.start = replace(self.start, attempts=self.start.attempts + 1)
        self.verdict = self.declared_failure = self.inner_verdict = None
        self._attempt = self._past.failed_at = None
        if self.state is AWAITING_RETRY:
            self.state = RUNNING
        self._add_event("failed_attempt", failure.message, failure.error_type, notify=True)

    def end_attempt(self, ending: Ending, at_ns: int = 0) -> None:
        """Stop the clock and assess the attempt, as the outermost layer saw it end."""
        if self.state is RUNNING:
            self._ended_ns = max(at_ns, self._began_ns) if at_ns else perf_counter_ns()
        if self.retried_error is not None:
            if ending.error is self.retried_error:
                # A loop announced a retry after its last try, and then gave up.
                self.start = replace(self.start, attempts=self.start.attempts - 1)
            self.retried_error = None
        result, declared = unwrap(ending.result), self.declared_failure
        verdict = judge_attempt(
            ending, result, self.tool.name, self.options, declared, self.inner_verdict
        )
        if type(self._arguments) is UnparsedArguments and _is_parse_failure(verdict):
            verdict = MALFORMED
        elif verdict.is_guess and self.start.risk == "read":
            is_file = is_file_content(verdict, self.tool.name, self._arguments, result)
            verdict = SUCCESS if is_file else verdict
        self.verdict = verdict
        # A failure that the tool declared outranks `tooltrace.toml`. Readers see that by its rule.
        rules, file = self._prepared.rules, self._prepared.file
        if declared is not None:
            verdict, rules = verdict._replace(rule=declared.rule), NO_RULES
        attempt = records.assess(verdict, result.content, rules, self.masker, ending.excerpt, file)
        self._attempt = attempt
        if attempt.outcome in FAILURES:
            self._past.failed_at = self._ended_ns / 1e9

    def end_inner_attempt(self, ending: Ending) -> Verdict:
        """Judge an attempt that an inner layer saw end, whose result may never leave that layer."""
        result, declared = unwrap(ending.result), self.declared_failure
        verdict = self.verdict = judge_attempt(
            ending, result, self.tool.name, self.options, declared, self.inner_verdict
        )
        if verdict.message is not None and result.value is not NO_RESULT:
            self.masker.learn_from(result.content)
        return verdict

    def await_retry(self) -> None:
        """Keep the call open for a possible retry, and give the sinks a provisional record.

        The framework does not say whether a retry will come. If the process dies meanwhile, the
        provisional record stands.
        """
        self.state = AWAITING_RETRY
        runtimes.awaiting_retry.add(self)
        record = self._make_record()
        self._notify(lambda sink: sink.on_await_retry(record))

    def end(self) -> None:
        """Give the record to every sink. Calling this again does nothing."""
        if self.state is ENDED:
            return
        self.state = ENDED
        try:
            self._notify_ended()
        except BaseException:  # The host was interrupted, and some sinks may lack the record.
            self._notify_ended()
            raise
        finally:
            self.__class__ = _EndedCall

    def _make_record(self) -> CallRecord:
        """Make the record from the latest attempt. A call with no verdict counts as abandoned."""
        attempt = self._attempt or records.assess(
            self.verdict or _ABANDONED, NO_RESULT, self._prepared.rules, self.masker
        )
        seconds = None
        if self.origin.seconds_ago is not None:
            seconds = (self._ended_ns - self._began_ns) / 1e9 if self._ended_ns else 0.0
        price = self._prepared.rules.cost if self.options.cost is None else self.options.cost
        return records.make_record(self.start, attempt, seconds, price)

    def _add_event(
        self, kind: EventKind, message: str | None, error_type: str | None, *, notify: bool
    ) -> None:
        """Add a masked event to the record. With `notify`, tell the sinks of it now."""
        event = self.masker.event(kind, datetime.now(UTC), message, error_type)
        self.start = replace(self.start, events=with_event(self.start.events, event))
        if notify:
            self._notify(lambda sink: sink.on_event(self.start, event))

    def _notify_started(self) -> None:
        """Open the span, whose ids the record holds, and then give the start to every sink."""
        spans, sinks, is_sampled = self.runtime.spans, self._sinks, False
        try:
            is_traced = sinks and not self.origin.is_provisional
            if is_traced and spans and (span := spans.open(self.start, self.origin.span)):
                self.span, self._sinks, is_sampled = span, (span, *sinks), span.is_sampled
                self.start = replace(self.start, trace_id=span.trace_id, span_id=span.span_id)
                if spans.resource_context is not NO_CONTEXT:
                    self.set_context(spans.resource_context)
        except Exception as fault:
            self._report_loss("spans", fault)
        for sink in sinks:
            try:
                sink.on_start(self.start, self.tool.exists, is_sampled)
            except Exception as fault:
                self._report_loss(sink.label, fault)
                self._sinks = tuple(other for other in self._sinks if other is not sink)

    def _notify(self, step: Callable[[Sink], None]) -> None:
        """Run `step` on each sink, unless this is a forked child and the call is its parent's."""
        for sink in self._sinks if self._process is runtimes.process else ():
            try:
                step(sink)
            except Exception as fault:
                report_internal(fault, f"the {sink.label} output failed")

    def _notify_ended(self) -> None:
        """Make the record and give it to each sink. A sink that fails counts it as dropped."""
        if self._process is not runtimes.process:
            return  # This is a forked child, and the call is its parent's.
        try:
            record = self._make_record()
        except Exception as fault:
            report_internal(fault)
            return
        for sink in self._sinks:
            try:
                sink.on_end(record)
            except Exception as fault:
                self._report_loss(sink.label, fault)

    def _report_loss(self, sink: str, fault: Exception) -> None:
        """Warn that a sink has failed, and count this call as dropped by it."""
        report_internal(fault, f"the {sink} output failed")
        self.runtime.count_dropped(sink, 1)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # A call that is garbage collected before it ends must not look as if it were still running.
        if self.state is not ENDED and not is_finalizing():
            if self._attempt is None and self._began_ns:
                self._ended_ns = perf_counter_ns()
            self.end()


_EndedCall = without_finalizer(Call)


def start_call(tool: Tool, arguments: object, origin: Origin) -> Call:
    """Start a call of `tool` in the current context, and tell the sinks."""
    runtime = runtimes.active or runtimes.current()
    prepared: PreparedTool
    settings, prepared = tool.prepared
    if settings is not runtime.settings:
        prepared = runtime.prepare(tool)
    if origin.requested_name is not None:
        prepared = records.prepare_tool(prepared, origin.requested_name, tool.options)
    masker = prepared.masker()
    if (outer := running.get()) is not None:
        masker.nest_in(outer.masker)
    started_at = origin.started_at or datetime.now(UTC)
    if seconds_ago := origin.seconds_ago:
        started_at -= timedelta(seconds=seconds_ago)
    named = arguments if type(arguments) is dict else named_arguments(arguments)
    id = hex(next(runtimes.process.call_numbers))[2:]
    start = records.make_start(prepared, masker, id, started_at, named)
    block = current_block.get()
    if outer or block or origin.context is not NO_CONTEXT:
        start = inherit_context(start, outer, origin.context, block, masker)

    # The model's retry of a failed call is looked for among the earlier calls of this group.
    group = start.parent_id or start.conversation_id
    if group is None and not origin.is_standalone:
        group = start.run_id
    # The service is part of the key, since a server in its client's process has the same tool.
    past = runtime.history.begin(
        group, (start.service, start.tool), id, start.arguments_hash, origin.turn, perf_counter()
    )
    if past.retry_of is not None:
        start = replace(start, retry_of=past.retry_of)

    sinks = runtime.sinks if prepared.rules.record else ()
    if origin.is_provisional:
        sinks = tuple(sink for sink in sinks if sink.label == "journal")
    call = Call(
        start,
        tool,
        origin,
        tool.options,
        [tool.layer],
        masker,
        runtime,
        prepared,
        past,
        runtimes.process,
        block,
        sinks,
        named,
    )
    try:
        call._notify_started()
        call._began_ns = perf_counter_ns() - (int(seconds_ago * 1e9) if seconds_ago else 0)
    except BaseException:
        call.end()
        raise
    return call


def inherit_context(
    start: CallStart,
    outer: Call | None,
    context: CallContext,
    block: ConversationBlock | None,
    masker: Masker,
) -> CallStart:
    """Return `start` with the context of the enclosing call, the origin and the conversation.

    Where these disagree, the `conversation` block wins over the origin's `context`, and that wins
    over the enclosing call. Only the run id of the enclosing call is always kept.
    """
    if outer is not None:
        enclosing = outer.start
        start = replace(start, service=enclosing.service)
        if outer.state is RUNNING:
            start = replace(
                start,
                parent_id=enclosing.id if outer._prepared.rules.record else enclosing.parent_id,
                conversation_id=enclosing.conversation_id,
                run_id=enclosing.run_id,
                agent=enclosing.agent,
            )
            context = replace(context, run_id=None) if enclosing.run_id else context
        elif block is outer._block and context.conversation_id is not None:
            # A task has outlived the tool that started it, and now serves another conversation.
            block = None
    if block is not None:
        context = context if block.id is None else replace(context, conversation_id=block.id)
        for key, value in block.attributes.items():
            start = records.with_attribute(start, key, value, masker)
    return records.with_context(start, context, masker)


def _is_parse_failure(verdict: Verdict) -> bool:
    """Say whether a failure could have been caused by arguments that are not valid JSON."""
    is_parse_error = verdict.outcome in FAILURES and verdict.error_type in _PARSING_ERRORS
    return is_parse_error and verdict.rule != MALFORMED.rule
