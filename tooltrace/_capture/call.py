"""One running call, from its first journal line to its record.

Several layers may see the call, each through a `Handle` of its own, which guards all that is here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tooltrace._capture import runtime as runtimes
from tooltrace._capture.conversations import Block, current_block
from tooltrace._clock import perf_counter, perf_counter_ns
from tooltrace._config.tools import Tool
from tooltrace._guard import report_internal
from tooltrace._model.record import FAILURES, CallRecord, Outcome
from tooltrace._rules.outcomes import NO_RESULT, Verdict, judge_attempt, result_content
from tooltrace._rules.outcomes.verdict import MALFORMED
from tooltrace._sinks.sink import Sink, listeners_among

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from tooltrace._sinks.spans.writer import Spans

_PARSING_ERRORS = {"JSONDecodeError", Outcome.INVALID_ARGS.value}
_ABANDONED = Verdict(Outcome.CANCELLED, "abandoned")
_NOBODY = listeners_among(())

running: ContextVar[Call | None] = ContextVar("tooltrace_call", default=None)


class Origin(NamedTuple):
    """What one of our own integrations knows about where a call came from."""

    # Fields of the record.
    facts: Mapping[str, object] = {}
    framework: str = "start_call"
    # The tool, where it has been described already.
    tool: Tool | None = None
    # Equal for calls that the model asked for together.
    turn: Hashable = None
    # The tool was invoked outside any agent, so its run id cannot link a retry to it.
    standalone: bool = False
    # The framework's own tool span, to add to rather than opening another.
    span: Span | None = None
    on_progress: Callable[[str], None] | None = None
    # For a call that is noticed only after it began. None if nobody knows when that was.
    seconds_ago: float | None = 0.0
    # Whether it may be the running call, as a layer further out saw it.
    joins: Literal["maybe", "never", "only"] = "maybe"


NO_ORIGIN = Origin()


class Call:
    # True at first, so that a call whose construction fails is never ended.
    finished = True
    # When it ended, if that is noticed only later.
    stopped_ns = 0

    def __init__(self, tool: Tool, arguments: object, origin: Origin) -> None:
        # An attempt has ended, and its framework may yet start another.
        self.is_held = False
        # Its outermost layer has made it the current call.
        self.was_entered = False
        # How the latest attempt ended, and what the tool or an inner layer said about it.
        self.verdict: Verdict | None = None
        self.declared_failure: Verdict | None = None
        self.inner_verdict: Verdict | None = None
        self.last_retried: object = None
        self.progress_told_ns = 0
        # How many outputs have heard of its end, once it has ended.
        self._told = 0
        self.spans: Spans | None = None
        self.is_sampled = False
        self.runtime = runtimes.active or runtimes.current()
        self.tool, self.options, self.exists = tool, tool.options, tool.exists
        self.origin, self.span = origin, origin.span
        self.layers = [tool.layer]
        self._process = runtimes.process
        self.builder = self.runtime.builder_for(tool)
        fields = self.builder.fields
        fields["id"] = hex(next(self._process.call_numbers))[2:]
        fields["started_at"] = datetime.now(UTC)
        if origin.seconds_ago:
            fields["started_at"] -= timedelta(seconds=origin.seconds_ago)
        block = self._place(origin.facts, running.get())
        self.builder.take_arguments(arguments)
        if block is not None:
            self.builder.note({"conversation_id": block.id})
            for key, value in block.attributes.items():
                self.builder.set_attribute(key, value)
        self._link_retry()
        self.kept: dict[Sink, Any] = {}
        self._listeners = self.runtime.listeners if self.builder.rules.record else _NOBODY
        self._began_ns = self._ended_ns = 0
        self.finished = False
        try:
            self._tell("start", None)
            now = perf_counter_ns()
            self._began_ns, self._ended_ns = now - int((origin.seconds_ago or 0) * 1e9), now
        except BaseException:
            self.finish()
            raise

    def _place(self, facts: Mapping[str, object], outer: Call | None) -> Block | None:
        """Say whose call this is, and return the `conversation` that it is in."""
        builder, fields = self.builder, self.builder.fields
        block = self._block = current_block.get()
        if outer is not None:
            builder.nest_in(outer.builder)
            fields["service"] = outer.builder.fields["service"]
            if outer.is_running:
                enclosing = outer.builder.fields
                is_recorded = outer.builder.rules.record
                fields["parent_id"] = enclosing["id"] if is_recorded else enclosing.get("parent_id")
                fields |= {n: enclosing.get(n) for n in ("conversation_id", "run_id", "agent")}
                if fields["run_id"]:
                    facts = {**facts, "run_id": None}
            elif block is outer._block and facts.get("conversation_id") is not None:
                block = None  # A task has outlived the tool that started it, and serves another.
        if facts:
            builder.note(facts)
        return block

    def _link_retry(self) -> None:
        fields, origin = self.builder.fields, self.origin
        group = fields.get("parent_id") or fields.get("conversation_id")
        if group is None and not origin.standalone:
            group = fields.get("run_id")
        # A server in its client's process has the same tool, and retries of its own.
        tool = fields["service"], fields["tool"]
        self._past = self.runtime.history.begin(
            group, tool, fields["id"], fields.get("arguments_hash"), origin.turn, perf_counter()
        )
        if self._past.retry_of is not None:
            fields["retry_of"] = self._past.retry_of

    @property
    def is_running(self) -> bool:
        return not (self.finished or self.is_held)

    def is_awaiting(self, tool: Tool) -> bool:
        """Say whether a layer that sees `tool` start is seeing this very call."""
        if self.finished or tool.layer in self.layers:
            return False
        # Once the tool has answered, a further call of it is no longer another attempt.
        has_answered = self.inner_verdict is not None and self.inner_verdict.outcome not in FAILURES
        return not has_answered and self.tool.is_same_as(tool)

    def join(self, tool: Tool, facts: Mapping[str, object]) -> None:
        """Begin an attempt as an inner layer sees it, and add what only that layer knows."""
        self.layers.append(tool.layer)
        self.begin_attempt()
        options = self.options = self.options.over(tool.options)
        known = {"schema_hash": tool.schema_hash, **facts}
        gaps = {name: known[name] for name in known if self.builder.fields.get(name) is None}
        self.builder.note(gaps | runtimes.declared_facts(options))

    def judge(self, result: object, error: BaseException | None, flagged: bool) -> Verdict:
        declared, inner = self.declared_failure, self.inner_verdict
        return judge_attempt(result, error, flagged, self.tool.name, self.options, declared, inner)

    def end_attempt(
        self, result: object, error: BaseException | None, flagged: bool, verdict: Verdict | None
    ) -> None:
        """Stop the clock and judge the attempt. `finish`, `hold` or `begin_attempt` comes next."""
        if not self.is_held:
            self._ended_ns = max(self.stopped_ns or perf_counter_ns(), self._began_ns)
        if error is not None and error is self.last_retried:
            # A loop announced a retry after its last try, and then gave up.
            self.builder.fields["attempts"] -= 1
        self.last_retried = None
        self.verdict = verdict or self.judge(result, error, flagged)
        if self.verdict.outcome in FAILURES:
            is_about_parsing = self.verdict.error_type in _PARSING_ERRORS
            if (
                self.builder.is_unparsed
                and is_about_parsing
                and self.verdict.rule != MALFORMED.rule
            ):
                self.verdict = MALFORMED
        if result is not NO_RESULT:
            self.builder.take_result(result, has_message=self.verdict.message is not None)
        self.builder.has_declared_failure = self.declared_failure is not None
        # Integrations act on `verdict`, so the file corrects only what is recorded.
        if self.builder.correct(self.verdict).outcome in FAILURES:
            self._past.failed_at = self._ended_ns / 1e9

    def end_inner_attempt(self, verdict: Verdict, result: object) -> None:
        """Take a verdict from further in, whose result may never reach the outermost layer."""
        self.verdict = verdict
        if verdict.message is not None and result is not NO_RESULT:
            self.builder.learn_from(result_content(result))

    def begin_attempt(self) -> None:
        """Count another attempt, if the call has had one already."""
        if (failure := self.verdict) is None:
            return
        self.builder.fields["attempts"] = self.builder.fields.get("attempts", 1) + 1
        self.verdict = self.declared_failure = self.inner_verdict = self._past.failed_at = None
        self.builder.output, self.builder.ends, self.is_held = None, ("", ""), False
        self.add_event("failed_attempt", failure.message, failure.error_type)

    def add_event(
        self,
        kind: Literal["failed_attempt", "progress"],
        message: str | None,
        error_type: str | None = None,
        *,
        tell: bool = True,
    ) -> None:
        event = self.builder.add_event(kind, datetime.now(UTC), message, error_type)
        if tell:
            self._tell("event", event)

    def hold(self) -> None:
        """Make the attempt's end known now, since nothing says when or whether another comes."""
        self.is_held = True
        runtimes.held_calls.add(self)
        self._tell("hold", self._record())

    def finish(self) -> None:
        """Send the record to every output. Only the first call of this does anything."""
        if self.finished:
            return
        self.finished, self._told = True, 0
        try:
            self._tell_the_end()
        except BaseException:  # The host was interrupted, and the rest must hear all the same.
            self._tell_the_end()
            raise
        finally:
            self.__class__ = _FinishedCall

    def _tell_the_end(self) -> None:
        try:
            self._tell("end", self._record(), self._told)
        except Exception as fault:
            report_internal(fault)

    def _record(self) -> CallRecord:
        is_timed = self.origin.seconds_ago is not None
        seconds = (self._ended_ns - self._began_ns) / 1e9 if is_timed else None
        return self.builder.build(self.verdict or _ABANDONED, seconds, self.options.cost)

    def _tell(self, step: str, news: object, skip: int = 0) -> None:
        if self._process is not runtimes.process:
            return  # The call is this process's parent's.
        for sink, listen in self._listeners[step][skip:]:
            try:
                listen(self, news)
            except Exception as fault:
                report_internal(fault, f"the {sink.name} output failed")
                if step in ("start", "end"):
                    self._listeners = listeners_among(
                        other for other, _ in self._listeners["end"] if other is not sink
                    )
                    self.runtime.count_dropped(sink.name, 1)
            else:
                self._told += 1

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # Whatever dropped the call unfinished, it must not look as if it were still running.
        if not self.finished and not is_finalizing():
            if self.verdict is None:
                self._ended_ns = perf_counter_ns()
            self.finish()


class _FinishedCall(Call):
    """Runs no Python when it is freed, since a Ctrl-C that lands in a finalizer is lost."""

    __del__ = staticmethod(tuple)  # type: ignore[assignment]
