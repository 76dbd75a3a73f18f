"""Provides `CallHandle`, through which every wrapper and integration records.

A layer is anything that sees a call, such as a framework's hook or a `traced` wrapper. The
outermost layer starts and ends the call. A layer further in joins it, and adds what only it can
see. So one call is one record, however many layers see it.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, Token
from time import time_ns
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec.structs import replace

from tooltrace._capture import model_requests
from tooltrace._capture.call import ENDED, RUNNING, Call, running, start_call
from tooltrace._capture.origin import NO_ORIGIN, Origin
from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._config.tools import Tool
from tooltrace._guard import guarded, report_internal
from tooltrace._model.record import CallStart, Outcome
from tooltrace._model.span_format import KEYS, OPERATION, OPERATION_KEY
from tooltrace._rules.masking import Redactor, read_output
from tooltrace._rules.outcomes import Ending, Verdict, judge_flagged, unwrap
from tooltrace._rules.records import NO_CONTEXT, CallContext

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_Value = TypeVar("_Value")
# Turns a framework's own signals into an ending. None leaves the ending as it is.
Interpret = Callable[[Ending], Ending | None]
# What an inner layer's `Interpret` returns to leave the judgement to the outer layer.
NO_OUTCOME = Ending()

_ATTEMPT = Tool("attempt")
_MAX_STARTED_BY_CALLBACKS = 64
# Calls that callbacks started. These are not current while their tools run, so `join` looks here.
_started_by_callbacks: ContextVar[tuple[weakref.ref[Call], ...]] = ContextVar(
    "tooltrace_started_by_callbacks", default=()
)


class CallHandle:
    """Lets one layer record a call. Until it has begun or joined a call, its methods do nothing.

    No method raises, apart from the tool's own exception and the host's interrupts. As a `with`
    block, the handle makes the call current, records an exception that leaves, and ends the call.
    """

    # This layer started the call, and so it ends the call.
    is_outermost = False
    # This layer has said how an attempt ended.
    has_outcome = False
    _call: Call | None = None
    # This layer's entry in `Call.layers`, if it joined the call.
    _layer: object = None
    _call_token: Token[Call | None] | None = None
    _span_token: object = None

    def __init__(self, interpret: Interpret | None = None) -> None:
        self.interpret = interpret

    # Beginning

    def begin(self, tool: Tool, arguments: object, origin: Origin = NO_ORIGIN) -> Self:
        """Join the call of `tool` that a layer further out has started, or else start one."""
        return self if self.join(tool, origin.context) else self.start(tool, arguments, origin)

    def start(self, tool: Tool, arguments: object, origin: Origin = NO_ORIGIN) -> Self:
        """Start a new call, even if a call of the same tool is already running."""
        try:
            if model_requests.pending.unclaimed.groups:
                origin = model_requests.match_model_request(tool, arguments, origin) or origin
            self.is_outermost = True
            self._call = start_call(tool, arguments, origin)
        except Exception as fault:
            self.is_outermost = False
            report_internal(fault)
        return self

    def join(self, tool: Tool, context: CallContext = NO_CONTEXT) -> bool:
        """Join the call of `tool` that a layer further out has started. Say if there is one."""
        try:
            call = running.get()
            if call is None or not call.is_same_call(tool):
                references = _started_by_callbacks.get()
                call = _find_unjoined_call(references, tool) if references else None
            if call is not None:
                self._join(call, tool, context)
        except Exception as fault:
            report_internal(fault)
        return self._call is not None

    def attempt(self, interpret: Interpret | None = None) -> CallHandle:
        """Return an inner handle for one run of the tool, below middleware that may retry it."""
        inner = CallHandle(interpret)
        if self._call is not None:
            guarded(inner._join)(self._call, _ATTEMPT, NO_CONTEXT)
        return inner

    @guarded
    def expect_inner_layer(self) -> None:
        """Let a `traced` function that runs later in this context join the call.

        Callbacks need this, since they return before the tool runs and cannot wrap it in `with`.
        """
        if self._call is not None and self.is_outermost:
            references = _started_by_callbacks.get()
            live = [each for each in references if (call := each()) and call.state is not ENDED]
            _started_by_callbacks.set((*live[-_MAX_STARTED_BY_CALLBACKS:], weakref.ref(self._call)))

    def _join(self, call: Call, tool: Tool, context: CallContext) -> None:
        """Become an inner layer of `call`."""
        call.join(tool, context)
        self._call, self._layer = call, tool.layer

    # Running

    def enter(self, span: Span | None = None) -> None:
        """Make the call current, and its span too, or else `span`, which was opened inside it."""
        if (call := self._call) is None:
            return
        # A layer further out, or the framework, may have done so and opened other spans since.
        if call.span and (self.is_outermost or not (call.was_entered or call.span.is_borrowed)):
            self._span_token = call.span.attach(span)
        if self.is_outermost:
            call.was_entered = True
        outer = running.get()
        try:
            self._call_token = running.set(call)
        except BaseException:  # An interrupt can land before the token has been stored.
            running.set(outer)
            raise

    def leave(self, *, unless_restored: bool = False) -> None:
        """Restore the call and the span that were current before `enter`.

        Among callbacks, another handler may already have restored an earlier span. With
        `unless_restored`, the current span is then left as it is.
        """
        if self._call_token is not None:
            token, self._call_token = self._call_token, None
            try:
                running.reset(token)
            except ValueError:
                # A coroutine is being closed from elsewhere, and its context is gone.
                self._span_token = None
        if self._span_token is not None and self._call and (span := self._call.span):
            if not unless_restored or span.current() is span.span:
                span.detach(self._span_token)
            self._span_token = None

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
        """Record an exception that leaves the block, restore the context and end the call."""
        try:
            if error is not None and not self.has_outcome:
                self.end_attempt(Ending(error=error))
            self.leave()
            self.end()
        except BaseException as interrupt:
            self.abandon(interrupt)
            raise

    async def run(self, tool: Callable[[], Awaitable[_Value]]) -> _Value:
        """Await `tool()` as the call, end the call, and pass on what it returns or raises."""
        with self:
            result = await tool()
            self.end_attempt(Ending(result))
            return result

    def detach(self) -> CallHandle:
        """Move the call to a new handle, for a call that goes on after this layer has returned."""
        self.leave()
        successor = CallHandle()
        successor._call, successor.is_outermost, self._call = self._call, self.is_outermost, None
        if successor._call is not None and successor._call.span:
            successor._call.span.keep_open()
        return successor

    @guarded
    def set_context(self, context: CallContext, *, only_gaps: bool = False) -> None:
        """Add fields to the record. `only_gaps` keeps those that it has already."""
        if self._call is not None:
            self._call.set_context(context, only_gaps=only_gaps)

    @guarded
    def report_progress(self, message: str) -> None:
        if self._call is not None and self._call.state is RUNNING:
            self._call.report_progress(message)

    def record_cache_lookup(self, *, was_hit: bool) -> None:
        """Record a hit when middleware answered without running the tool.

        After a tool's first hit, each of its real runs is recorded as a miss.
        """
        if (call := self._call) is not None and self.is_outermost:
            cached = call.runtime.history.cached_tools
            if was_hit:
                cached.put(call.tool.called_as, True)
            if cached.get(call.tool.called_as):
                call.set_cache_hit(was_hit)

    # Ending

    def end_attempt(self, ending: Ending, at_ns: int = 0) -> None:
        """Say how an attempt ended. `at_ns` is its `perf_counter_ns`, if that was earlier."""
        call = self._call
        if call is None or call.state is ENDED:
            return  # The caller may have stopped waiting, while this layer ran on.
        if self.interpret is not None:
            ending = guarded(self.interpret)(ending) or ending
            if ending is NO_OUTCOME:
                return
        self.has_outcome = True
        try:
            if self.is_outermost:
                call.end_attempt(ending, at_ns)
            else:
                call.inner_verdict = call.end_inner_attempt(ending)
        except Exception as fault:
            report_internal(fault)

    @guarded
    def await_retry(self) -> None:
        """Keep the call open after an attempt. `begin_attempt` or `end` comes next."""
        if self._call is not None:
            self._call.await_retry()

    @guarded
    def begin_attempt(self) -> None:
        """Count another attempt, if one has ended already."""
        if self._call is not None:
            self._call.begin_attempt()

    @guarded
    def model_received(self, answer: object, *, is_error: bool = False) -> None:
        """Record the tokens of the answer that the model got, which a framework may have cut.

        If a cancelled call is reported to the model as an error, the call is judged by that answer.
        """
        if self._call is None:
            return
        if is_error and self.outcome is Outcome.CANCELLED:
            # A cancellation that is reported as a failure came from the framework's own deadline.
            self.end_attempt(Ending(answer, verdict=judge_flagged(answer)))
        self._call.set_received_tokens(read_output(unwrap(answer).content).tokens)

    def end(self, ending: Ending | None = None) -> None:
        """End this layer's part of the call, with `ending` if given. A second call does nothing."""
        if ending is not None:
            self.end_attempt(ending)
        if (call := self._call) is None:
            return
        if self.is_outermost:
            if not self.has_outcome:
                self.interpret = None  # There is nothing of the framework's to interpret.
                self.end_attempt(Ending())
            call.end()
        elif self._layer is not None:
            if self._layer in call.layers:
                call.layers.remove(self._layer)
            self._layer = None

    def abandon(self, error: BaseException) -> None:
        """End this layer's part of the call after `error`, which may have struck at any step.

        Steps that were completed before the error are not repeated.
        """
        if not self.has_outcome:
            self.end_attempt(Ending(error=error))
        self.leave(unless_restored=True)
        self.end()

    # Reading. Each of these is empty while the handle has no call.

    @property
    def is_open(self) -> bool:
        """Whether the handle has a call that has not ended."""
        return self._call is not None and self._call.state is not ENDED

    @property
    def record_so_far(self) -> CallStart | None:
        return self._call.start if self._call else None

    @property
    def id(self) -> str | None:
        return self._call.start.id if self._call else None

    @property
    def conversation_id(self) -> str | None:
        return self._call.start.conversation_id if self._call else None

    @property
    def tool(self) -> Tool | None:
        """The tool, as the outermost layer sees it."""
        return self._call.tool if self._call else None

    @property
    def options(self) -> Options:
        """The options of all the call's layers together."""
        return self._call.options if self._call else NO_OPTIONS

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on the latest attempt, unmasked and before `tooltrace.toml` corrects it."""
        return self._call.verdict if self._call else None

    @property
    def outcome(self) -> Outcome | None:
        return self._call.verdict.outcome if self._call and self._call.verdict else None

    @property
    def span(self) -> Span | None:
        """The call's OpenTelemetry span, if spans are being written."""
        return self._call.span.span if self._call and self._call.span else None

    def current_span(self) -> Span | None:
        """Return the span that is current now, if the call has spans at all."""
        return self._call.span.current() if self._call and self._call.span else None

    def is_seen_by(self, framework: str) -> bool:
        """Say whether one of the call's layers is this framework's."""
        return self._call is not None and framework in self._call.layers

    # Secrets

    @property
    def redactor(self) -> Redactor | None:
        return self._call.masker.redactor if self._call else None

    @property
    def secrets(self) -> tuple[str, ...]:
        """The values that are masked wherever the call repeats them."""
        return self._call.masker.secrets if self._call else ()

    def add_secrets(self, secrets: tuple[str, ...]) -> None:
        """Mask these values wherever the call, or a call around it, repeats them."""
        if self._call is not None:
            self._call.masker.learn(secrets)

    def text_of(self, value: object) -> str:
        """Return a value as text, without the parts that its structure shows to be secret."""
        return self._call.masker.text_of(value) if self._call else ""


def enclosing_call() -> CallHandle:
    """Return a handle for reading the call that this code runs in. It is empty if there is none."""
    handle, call = CallHandle(), running.get()
    if call is not None and call.state is RUNNING:
        handle._call = call
    return handle


def with_framework_span(origin: Origin, name: str | None = None) -> Origin:
    """Return `origin` with the current span, if a framework opened that span for this call.

    The call is then written on the framework's span, and no second one is opened.
    """
    trace = sys.modules.get("opentelemetry.trace")
    span: Any = None if trace is None else trace.get_current_span()
    outer = running.get()
    if (
        span is None
        or not span.is_recording()
        or (outer and outer.span and outer.span.span is span)
    ):
        return origin
    attributes = getattr(span, "attributes", None) or {}
    is_for_a_tool = (
        attributes.get(OPERATION_KEY) == OPERATION
        or attributes.get("mcp.method.name") == "tools/call"
    ) and name in (None, attributes.get(KEYS["tool"]))
    if not is_for_a_tool or KEYS["id"] in attributes:
        return origin
    # Readers of spans take the call's start and duration from the span.
    return replace(origin, span=span, seconds_ago=max(0, time_ns() - span.start_time) / 1e9)


def _find_unjoined_call(references: tuple[weakref.ref[Call], ...], tool: Tool) -> Call | None:
    """Return the first call of `tool` that a callback started and no other layer has joined."""
    for reference in references:
        call = reference()
        if call and not call.was_entered and len(call.layers) == 1 and call.is_same_call(tool):
            return call
    return None
