"""`RequestedCall`, the handle for a model's tool call on its way through an agent framework."""

from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from tooltrace._capture.handle import CallHandle, Interpret, enclosing_call, with_framework_span
from tooltrace._capture.origin import Origin
from tooltrace._guard import guarded
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import NO_RESULT, Ending
from tooltrace._rules.outcomes.verdict import REFUSED
from tooltrace._rules.records import CallContext
from tooltrace.integrations._definitions import describe

_Value = TypeVar("_Value")


class FoundTool(NamedTuple):
    """The tool that a framework has found for a request, as the model was shown it."""

    function: object = None
    description: str | None = None
    schema: Mapping[str, Any] | None = None


class RequestedCall(CallHandle):
    """A handle that starts its call only once the tool is known, so that the tool's options apply.

    It never joins a running call: a model's request is a call of its own, also inside a tool of the
    same name.
    """

    has_run = False

    def __init__(
        self,
        framework: str,
        name: str,
        arguments: object,
        context: CallContext,
        turn: Hashable,
        interpret: Interpret | None = None,
    ) -> None:
        super().__init__(interpret)
        self.name, self.arguments, self._framework = name, arguments, framework
        # An agent inside a tool stays in that tool's conversation, whatever session it is given.
        if enclosing_call().conversation_id is not None:
            context = replace(context, conversation_id=None)
        self._origin: Origin | None = Origin(context, turn)

    @guarded
    def ensure_started(self, found: FoundTool | None = None, *, in_its_span: bool = False) -> None:
        """Start the call, unless it has started. `found` is None for a name that no tool has."""
        origin, self._origin = self._origin, None
        if origin is not None:
            function, description, schema = found or FoundTool()
            tool = describe(self._framework, self.name, description, schema, function)
            self.start(tool, self.arguments, with_framework_span(origin) if in_its_span else origin)

    def begin_attempt(self) -> None:
        self.has_run = True
        super().begin_attempt()

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Make the call current for the tool's code, and note an exception that leaves it."""
        self.enter()
        try:
            yield
        except BaseException as error:
            self.end_attempt(Ending(error=error))
            raise
        finally:
            self.leave()

    async def run_attempt(self, tool: Callable[[], Awaitable[_Value]]) -> _Value:
        """Await `tool()` as one attempt, and keep the call open."""
        self.begin_attempt()
        with self.as_current():
            result = await tool()
        self.end_attempt(Ending(result))
        return result

    def end_attempt(self, ending: Ending, at_ns: int = 0) -> None:
        self.ensure_started()
        super().end_attempt(ending, at_ns)

    def end_with_answer(self, ending: Ending) -> None:
        """End the call with the framework's final answer to the model.

        If no tool ran, a callback answered in its place. That is a cache hit, or a refusal if the
        answer is an error.
        """
        if self.outcome is None:
            self.end_attempt(ending)
            if self.outcome is Outcome.ERROR and ending.error is None:
                self.interpret = None
                self.end_attempt(Ending(verdict=REFUSED._replace(message=str(ending.result))))
        if self.has_run or self.outcome is Outcome.OK:
            self.record_cache_lookup(was_hit=not self.has_run)
        self.finish(None, ending.result)

    def finish(self, fallback: Ending | None, answer: object = NO_RESULT) -> None:
        """End the call, with `fallback` if no attempt has ended. `answer` is what the model got."""
        if fallback is not None and self.outcome is None:
            self.end_attempt(fallback)
        if answer is not NO_RESULT:
            self.model_received(answer)
        self.end()
