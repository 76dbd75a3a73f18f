"""`start_call`, the public way to record from any framework."""

from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from tooltrace._capture.handle import CallHandle, with_framework_span
from tooltrace._capture.origin import Origin
from tooltrace._guard import guarded, report_internal
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import Ending, judge_rejection
from tooltrace._rules.records import CallContext
from tooltrace.integrations._definitions import describe


class StartedCall:
    """A call that is being recorded. As a block, it ends the call and records any exception."""

    __slots__ = ("__weakref__", "_handle", "_has_failed")

    def __init__(self, handle: CallHandle) -> None:
        self._handle = handle
        self._has_failed = False

    def returned(self, result: object, is_error: bool = False) -> None:
        """Give the tool's result, and the framework's own error flag if it has one."""
        # After a failure, the result is only the text that the framework made of that failure.
        failure = self._handle.verdict if self._has_failed else None
        self._handle.end_attempt(Ending(result, None, is_error, failure))

    def raised(self, error: BaseException) -> None:
        """Give the exception that came out of the tool."""
        self._has_failed = True
        self._handle.end_attempt(Ending(error=error))

    def rejected(self, outcome: Outcome | str, reason: str | BaseException | None = None) -> None:
        """Say that the tool did not run: its name or arguments were wrong, or it was refused."""
        self._has_failed = True
        self._handle.end_attempt(Ending(verdict=guarded(judge_rejection)(outcome, reason)))

    def end(self) -> None:
        """Record the call. Calling this again does nothing."""
        self._handle.end()

    def __enter__(self) -> Self:
        self._handle.__enter__()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._handle.__exit__(kind, error, trace)


def start_call(
    name: str,
    arguments: object = None,
    *,
    tool_call_id: str | None = None,
    model: str | None = None,
    description: str | None = None,
    schema: Mapping[str, Any] | None = None,
    function: object = None,
    conversation_id: object = None,
    run_id: object = None,
    agent: str | None = None,
    mcp_server: str | None = None,
    mcp_client: str | None = None,
) -> StartedCall:
    """Begin recording a call of the tool `name`. This never raises, and nor does what it returns.

    Use the result as a `with` block around the tool, or call its `end()` from any thread. Before
    that, say what happened with `returned`, `raised` or `rejected`. A call that `traced` or another
    integration also sees is still one record.

    Arguments:
        arguments: a mapping, or the JSON text that the model wrote.
        description, schema: as the model was shown them, so that a change to them is noticed.
        function: what will run. The options of a `traced` on it apply from the start.
        tool_call_id, model, conversation_id, run_id, agent, mcp_server, mcp_client: for the record.
    """
    handle = CallHandle()
    try:
        tool = describe("start_call", name, description, schema, function)
        context = CallContext(
            tool_call_id=tool_call_id,
            model=model,
            conversation_id=conversation_id,
            run_id=run_id,
            agent=agent,
            mcp_server=mcp_server,
            mcp_client=mcp_client,
        )
        handle.begin(tool, arguments, with_framework_span(Origin(context), tool.called_as))
        handle.expect_inner_layer()
    except Exception as fault:
        report_internal(fault)
    return StartedCall(handle)
