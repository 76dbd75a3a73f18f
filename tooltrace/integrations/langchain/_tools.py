"""Records the run of one LangChain tool."""

import weakref
from collections.abc import Mapping
from typing import Any

from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

from tooltrace._capture.handle import CallHandle
from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._config.tools import Tool, hash_definition
from tooltrace._guard import guarded, reraise_interrupt
from tooltrace._model.record import FAILURES, Outcome
from tooltrace._rules.outcomes import (
    NO_RESULT,
    Ending,
    Verdict,
    judge_bad_arguments,
    judge_exception,
    judge_flagged,
)
from tooltrace._rules.parameters import Parameters
from tooltrace.integrations.langchain import _retries
from tooltrace.integrations.langchain._internals import Invocation, failed_while_parsing, invocation
from tooltrace.integrations.langchain._runs import (
    FRAMEWORK,
    CallAwaitingRetry,
    TrackedRun,
    ended_tools,
    open_runs,
    parentless_runs,
)

# Each description with what it was made from, by the tool's `id()`, since tools cannot be hashed.
_descriptions: dict[int, tuple[tuple[object, ...], Tool]] = {}


def describe_base_tool(tool: BaseTool) -> Tool:
    """Return the recorder's description of a LangChain tool, cached until the tool changes."""
    sources = (tool.name, tool.description, id(tool.args_schema), id(tool.callbacks))
    known = _descriptions.get(id(tool))
    if known is not None and known[0] == sources:
        return known[1]
    if known is None:
        weakref.finalize(tool, _descriptions.pop, id(tool), None)
    functions = [getattr(tool, name, None) for name in ("func", "coroutine")]
    functions = functions if any(functions) else [type(tool)._run, type(tool)._arun]
    described = Tool(tool.name, FRAMEWORK, functions, options_of(tool), _schema_hash(tool))
    _descriptions[id(tool)] = sources, described
    return described


def options_of(tool: BaseTool) -> Options:
    """Return what `traced` was given for this tool, which travels with its handler."""
    handlers = getattr(tool.callbacks, "handlers", tool.callbacks)
    options = NO_OPTIONS
    for handler in handlers if isinstance(handlers, list) else ():
        options = getattr(handler, "_traced_with", NO_OPTIONS).with_defaults(options)
    return options


def _schema_hash(tool: BaseTool) -> str | None:
    try:
        return hash_definition(tool.description, convert_to_openai_tool(tool)["function"])
    except Exception as fault:  # Some argument types have no JSON schema.
        reraise_interrupt(fault)
        return None


class ToolRun(TrackedRun):
    """One run of a tool, which is one attempt at a call."""

    is_tool = True
    _invocation: Invocation | None = None

    def begin(self, name: str, input_text: str, inputs: object, call_id: str | None) -> None:
        """Start the run's call, or resume the call that this run is another attempt at."""
        current = invocation.get()
        if current is not None and current.on_exit is None and current.tool.name == name:
            self._invocation, call_id = current, call_id or current.call_id
            tool = self._tool = describe_base_tool(current.tool)
            if current.config:
                self.note_config(current.config)
        else:
            tool = self._tool = Tool(name, FRAMEWORK)
        arguments = self._arguments = (
            inputs if isinstance(inputs, dict) else self._arguments_from_text(input_text)
        )
        if self.parent is None:
            parentless_runs.put(name, self.began)
            call = CallHandle().begin(tool, arguments, self.origin(tool.name, call_id))
        else:
            self._has_call_id = call_id is not None
            self._retry_key = (name, call_id or hash(input_text))
            request = self.claim_request(call_id, name, inputs)
            call_id = self._call_id = request["id"] if request else call_id
            resumed = _retries.resume(self._retry_key, self, self._has_call_id)
            call = resumed or CallHandle().begin(tool, arguments, self.origin(tool.name, call_id))
            call.record_cache_lookup(was_hit=False)
        self._call: CallHandle = call
        # The call is made current only where leaving is certain, or its span would leak out.
        if self._invocation is not None:
            self._invocation.on_exit = self._exit
            call.enter()
        self.open()

    def end(self, output: object = NO_RESULT, error: BaseException | None = None) -> None:
        """End the attempt, and the call too unless the enclosing chain may retry or reword it."""
        if open_runs.pop(self.id.int, None) is None:
            return
        ended_tools.put(self.id.int, True)
        call, raised = self._call, error is not None
        if self._invocation is not None and not raised:
            error = self._invocation.handled_error
            if self._invocation.raw_result is not NO_RESULT:
                output = self._invocation.raw_result
        verdict = None if error is None else self._judge_error(error)
        call.end_attempt(Ending(output, error, False, verdict))
        self._arguments = {}
        if (
            self.parent
            and call.is_outermost
            and self._may_be_retried(self.parent, call.outcome, raised)
        ):
            _retries.await_retry(
                CallAwaitingRetry(call, self._retry_key, self._call_id, self), self
            )
        else:
            call.end()

    def _may_be_retried(self, parent: TrackedRun, outcome: Outcome | None, raised: bool) -> bool:
        """Say whether the enclosing chain may still retry this call or replace its result."""
        if outcome in (Outcome.OK, Outcome.CANCELLED):
            # Middleware may offload a result. With a deadline it cancels the tool, and then retries
            # or reports a failure.
            return parent.is_agent_tool_node
        # Without a call id only an exception can bring a retry.
        return outcome in FAILURES and (raised or self._has_call_id)

    def _exit(self, error: BaseException | None) -> None:
        """Leave the call as `BaseTool.run` exits, and end the run if no callback has."""
        self._call.leave(unless_restored=True)
        # Another handler's exception, or a cancellation, can keep the end from coming.
        if self.id.int in open_runs:
            guarded(self.end)(error=error)

    def _judge_error(self, error: BaseException) -> Verdict | None:
        """Return a verdict if the error is about the arguments, or its text shows the outcome."""
        if failed_while_parsing(error):
            return judge_bad_arguments(error)
        if isinstance(error, ToolException) and judge_exception(error).outcome is Outcome.ERROR:
            # A tool raises this to set the error flag, so its text may show a more exact outcome.
            worded = judge_flagged(error.args[0] if error.args else "")
            if worded.outcome is not Outcome.ERROR:
                return worded
        # A tool with a plain JSON schema is not validated, and fails on its signature instead.
        function = self._tool.function
        is_plain = self._invocation and isinstance(self._invocation.tool.args_schema, dict)
        if is_plain and isinstance(error, TypeError) and callable(function):
            return Parameters(function).judge_call_error(error, (), self._arguments)
        return None

    def _arguments_from_text(self, input_text: str) -> Mapping[str, Any]:
        """Return a plain string input as the tool's first argument, as LangChain passes it."""
        try:
            names = list(self._invocation.tool.args) if self._invocation else []
        except Exception as fault:  # Some argument types have no JSON schema.
            reraise_interrupt(fault)
            names = []
        return {names[0] if names else "input": input_text}
