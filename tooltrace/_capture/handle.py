"""How every wrapper and integration holds a call, so that one call is one record.

The outermost layer that sees a call begins and ends it. One further in joins it, and adds what only
it can see. None of this raises, and the tool's own exception passes through untouched.
"""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

from tooltrace._capture.call import NO_ORIGIN, Call, Origin, running
from tooltrace._config.tools import Tool
from tooltrace._guard import guarded, report_internal
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import NO_RESULT, Verdict, judge_flagged, judge_rejection

_ATTEMPT = Tool("attempt")
_MAX_ANNOUNCED = 64
# Calls that callbacks have begun in this context. No block makes them current when their tool runs.
_announced: ContextVar[tuple[weakref.ref[Call], ...]] = ContextVar("tooltrace_begun", default=())


class Handle:
    """A call that is being recorded. As a block, it ends the call and records any exception."""

    def __init__(self, call: Call | None, joined_as: object = None) -> None:
        self.call = call
        self._joined_as = joined_as
        self._has_news = self._has_failed = self._has_ended = False
        self._call_token: Any = None
        self._span_token: Any = None

    def returned(self, result: object, is_error: bool = False) -> None:
        """Give the tool's result, and the framework's own error flag if it has one."""
        # After a failure, this is only the text that the framework made of it.
        failure = self.call.verdict if self._has_failed and self.call else None
        self.settle(result, None, is_error, failure)

    def raised(self, error: BaseException) -> None:
        """Give the exception that came out of the tool."""
        self._has_failed = True
        self.settle(error=error)

    def rejected(self, outcome: Outcome | str, reason: str | BaseException | None = None) -> None:
        """Say that the tool did not run: its name or arguments were wrong, or it was refused."""
        self._has_failed = True
        self.settle(verdict=guarded(judge_rejection)(outcome, reason))

    def end(self) -> None:
        """Record the call. Calling this again does nothing."""
        call = self.call
        if call is None or self._has_ended:
            return
        if self._joined_as is None:
            if not self._has_news:
                self.settle()
            call.finish()
        elif self._joined_as in call.layers:
            call.layers.remove(self._joined_as)
        self._has_ended = True

    def __enter__(self) -> Self:
        try:
            self.enter()
        except BaseException as interrupt:
            self.abandon(interrupt)
            raise
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if error is not None and not self._has_news:
                self.settle(error=error)
            self.leave()
            self.end()
        except BaseException as interrupt:
            self.abandon(interrupt)
            raise

    # The rest is for tooltrace's own wrappers and integrations, and may change.

    def abandon(self, error: BaseException) -> None:
        """Do whatever is left to do, wherever a Ctrl-C or a deadline may have stopped us."""
        if not self._has_news:
            self.settle(error=error)
        self.leave(unless_restored=True)
        self.end()

    def settle(
        self,
        result: object = NO_RESULT,
        error: BaseException | None = None,
        flagged: bool = False,
        verdict: Verdict | None = None,
    ) -> None:
        call = self.call
        if call is None or call.finished:
            return  # Its caller has stopped waiting, and this layer ran on.
        self._has_news = True
        try:
            if self._joined_as is None:
                call.end_attempt(result, error, flagged, verdict)
            else:
                call.inner_verdict = verdict or call.judge(result, error, flagged)
                call.end_inner_attempt(call.inner_verdict, result)
        except Exception as fault:
            report_internal(fault)

    def enter(self) -> None:
        """Make this the current call, and its span the current span."""
        if (call := self.call) is None:
            return
        is_outermost = self._joined_as is None
        if call.spans is not None and call.span is not None:
            # A layer further out, or the framework, may have done so and opened spans since.
            is_new = is_outermost or not (call.was_entered or call.span is call.origin.span)
            self._span_token = call.spans.make_current(call.span) if is_new else None
        call.was_entered |= is_outermost
        outer = running.get()
        try:
            self._call_token = running.set(call)
        except BaseException:  # An interrupt can land between the change and our keeping the token.
            running.set(outer)
            raise

    def leave(self, *, unless_restored: bool = False) -> None:
        """Among callbacks, another handler may have put back the span from before ours."""
        if self._call_token is not None:
            token, self._call_token = self._call_token, None
            try:
                running.reset(token)
            except ValueError:
                # A coroutine is being closed from elsewhere; its own context is gone.
                self._span_token = None
        if self._span_token is None or (call := self.call) is None or call.spans is None:
            return
        if not unless_restored or call.spans.current() is call.span:
            call.spans.restore(self._span_token)
        self._span_token = None

    @property
    def is_outermost(self) -> bool:
        return self.call is not None and self._joined_as is None

    @property
    def outcome(self) -> Outcome | None:
        verdict = self.call.verdict if self.call else None
        return verdict.outcome if verdict else None

    def attempt(self) -> Handle:
        """Begin one run of the tool itself, inside whatever may retry it or reword its failure."""
        return guarded(_joined)(self.call, _ATTEMPT, {}) or Handle(None)

    @guarded
    def hold(self) -> None:
        if self.call is not None:
            self.call.hold()

    @guarded
    def resume(self) -> None:
        if self.call is not None:
            self.call.begin_attempt()

    @guarded
    def shown(self, answer: object, is_error: bool) -> None:
        """Give what the model was told in the end, which a framework may have cut or replaced."""
        if self.call is None:
            return
        if is_error and self.outcome is Outcome.CANCELLED:
            # The model hears of a failure, so it was the framework's own deadline.
            self.settle(answer, verdict=judge_flagged(answer))
        self.call.builder.take_shown(answer)

    @guarded
    def note(self, **facts: object) -> None:
        if self.call is not None:
            self.call.builder.note(facts)

    def may_be_cached(self, *, was_hit: bool) -> None:
        """Once something has answered in a tool's place, the tool's own runs are cache misses."""
        if (call := self.call) is not None and self.is_outermost:
            cached = call.runtime.history.cached_tools
            if was_hit:
                cached.put(call.tool.called_as, True)
            if cached.get(call.tool.called_as):
                call.builder.fields["cache_hit"] = was_hit


def join(tool: Tool, facts: Any) -> Handle | None:
    """Join the call of `tool` that a layer further out has begun, if there is one."""
    call = running.get()
    if call is not None and call.is_awaiting(tool):
        return _joined(call, tool, facts)
    for reference in _announced.get():
        other = reference()
        if other and not other.was_entered and len(other.layers) == 1 and other.is_awaiting(tool):
            return _joined(other, tool, facts)
    return None


def begin(tool: Tool, arguments: object, origin: Origin) -> Handle:
    """Start a call or join the running one. The caller guards this."""
    joined = None if origin.joins == "never" else join(tool, origin.facts)
    if joined is not None or origin.joins == "only":
        return joined or Handle(None)
    call = Call(tool, arguments, origin)
    if origin.framework == NO_ORIGIN.framework:
        waiting = [ref for ref in _announced.get() if (other := ref()) and not other.finished]
        _announced.set((*waiting[-_MAX_ANNOUNCED:], weakref.ref(call)))
    return Handle(call)


def _joined(call: Call | None, tool: Tool, facts: Any) -> Handle:
    if call is not None:
        call.join(tool, facts)
    return Handle(call, tool.layer)
