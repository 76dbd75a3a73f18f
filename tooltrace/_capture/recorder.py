"""Where every wrapper and integration starts a call, so that one call is one record.

    with Recording(begin(tool, arguments, origin)) as recording:
        result = run_the_tool()
        recording.returned(result)

None of this raises, and the tool's own exception passes through untouched.
"""

from collections.abc import Mapping
from types import TracebackType
from typing import Self

from tooltrace._capture.call import NO_ORIGIN, Call, Entered, Origin, running
from tooltrace._capture.judging import NO_RESULT, judge_attempt
from tooltrace._capture.outcomes import Verdict
from tooltrace._capture.tool import Tool
from tooltrace._guard import report_internal
from tooltrace._record import FAILURES


class JoinedCall:
    """An inner layer's share in a call. It adds what it sees, and the outer layer ends it."""

    def __init__(self, call: Call, tool: Tool, origin: Origin) -> None:
        self.call = call
        self._layer = tool.layer
        call.layers.append(tool.layer)
        call.begin_attempt()
        if origin is not NO_ORIGIN:
            call.note_origin(origin)
        start = call.start
        start.schema_hash = start.schema_hash or tool.schema_hash
        if tool.options is not call.options:
            options = call.options = call.options.over(tool.options)
            start.category, start.risk = options.category, options.risk
            if options.objective is not None:
                start.objective = options.objective

    def enter(self) -> Entered:
        return running.set(self.call), None

    def leave(self, entered: Entered) -> None:
        self.call.leave(entered)

    def end_attempt(
        self,
        result: object = NO_RESULT,
        error: BaseException | None = None,
        *,
        flagged: bool = False,
        verdict: Verdict | None = None,
    ) -> None:
        call = self.call
        if call.finished:
            return  # The caller stopped waiting, and this layer ran on.
        try:
            verdict = verdict or judge_attempt(call, result, error, flagged)
            call.verdict = call.inner_verdict = verdict
        except Exception as fault:
            report_internal(fault)

    def finish(self) -> None:
        if self._layer in self.call.layers:
            self.call.layers.remove(self._layer)


Layer = Call | JoinedCall


def join(tool: Tool, origin: Origin = NO_ORIGIN) -> JoinedCall | None:
    """Join the running call, if it is this very call as an outer layer saw it."""
    call = running.get()
    if call is None or call.finished or tool.layer in call.layers:
        return None
    # Once the tool has answered, a further call of it is no longer another attempt.
    if call.inner_verdict is not None and call.inner_verdict.outcome not in FAILURES:
        return None
    return JoinedCall(call, tool, origin) if call.tool.is_same_as(tool) else None


def begin(
    tool: Tool,
    arguments: Mapping[str, object],
    origin: Origin = NO_ORIGIN,
    *,
    may_join: bool = True,
) -> Layer | None:
    """Start a call or join the running one. None means that it goes unrecorded."""
    try:
        joined = join(tool, origin) if may_join else None
        return joined or Call(tool, arguments, origin, running.get())
    except Exception as fault:
        report_internal(fault)
        return None


class Recording:
    """Keeps a call current for a block and ends it, with the block's exception if it raised."""

    def __init__(self, layer: Layer | None) -> None:
        self._layer = layer
        self._judged = False

    def __enter__(self) -> Self:
        self._entered = self._layer.enter() if self._layer else None
        return self

    def returned(self, result: object, *, flagged: bool = False) -> None:
        """Note the result. `flagged` is the framework's own error flag."""
        if self._layer is not None:
            self._judged = True
            self._layer.end_attempt(result, flagged=flagged)

    def decided(self, verdict: Verdict, result: object = NO_RESULT) -> None:
        """Note an outcome that the framework made plain, such as a refusal."""
        if self._layer is not None:
            self._judged = True
            self._layer.end_attempt(result, verdict=verdict)

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._layer is None or self._entered is None:
            return
        if not self._judged:
            self._layer.end_attempt(error=error)
        self._layer.leave(self._entered)
        self._layer.finish()
