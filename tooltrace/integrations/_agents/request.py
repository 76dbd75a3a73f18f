"""A call that a model asked for, on its way through an agent framework."""

from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from tooltrace._guard import guarded, ignoring
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import NO_RESULT, Verdict
from tooltrace._rules.outcomes.verdict import REFUSED
from tooltrace.integrations._calls import Handle, Origin, enclosing_call, on_tool_span, start_call
from tooltrace.integrations._observing import REMOTE, Ending, Interpret

_Value = TypeVar("_Value")
CANCELLED = Verdict(Outcome.CANCELLED, "cancellation")
# Tools from these modules only pass the call on to an MCP client.
_ADAPTERS = (
    "google.adk.tools.mcp_tool",
    "strands.tools.mcp",
    "llama_index.tools.mcp",
    "crewai.tools.mcp",
    "crewai_tools.adapters.mcp",
)


class Definition(NamedTuple):
    """A tool, as the model was shown it. It is empty for a name that no tool has."""

    function: object = None
    description: str | None = None
    schema: Mapping[str, Any] | None = None


class Request:
    """Its record begins once its tool is known, so the tool's options hold from the first line.

    `facts` are fields of the record. Each run of the tool is an attempt, and `interpret` maps the
    framework's own signals in how one ended. Nothing here raises but the tool.
    """

    def __init__(
        self, name: str, arguments: object, origin: Origin, interpret: Interpret, **facts: object
    ) -> None:
        self.name, self.arguments = name, arguments
        self.call = Handle(None)
        self.has_begun = self.has_run = False
        self._interpret = guarded(interpret)
        # An agent that runs inside a tool has a session made up for it, and is part of the tool's.
        outer = enclosing_call()
        if outer is not None and outer.builder.fields.get("conversation_id") is not None:
            facts["conversation_id"] = None
        self._origin = origin._replace(facts=facts)

    @guarded
    def begin(self, tool: Definition | None = None, *, in_its_span: bool = False) -> None:
        if self.has_begun:
            return
        self.has_begun = True
        origin = on_tool_span(self._origin) if in_its_span else self._origin
        described = (tool or Definition())._asdict()
        self.call = start_call(self.name, self.arguments, **described, _origin=origin)

    @property
    def record_id(self) -> str | None:
        return None if self.call.call is None else str(self.call.call.builder.fields["id"])

    def next_attempt(self) -> None:
        self.has_run = True
        self.call.resume()

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Make the call current for the tool's code, and note an exception that leaves it."""
        self.call.enter()
        try:
            yield
        except BaseException as error:
            self.settle(Ending(error=error))
            raise
        finally:
            self.call.leave()

    async def run(self, tool: Callable[[], Awaitable[_Value]]) -> _Value:
        self.next_attempt()
        with self.inside():
            result = await tool()
        self.settle(Ending(result))
        return result

    def settle(self, ending: Ending) -> None:
        self.begin()
        ending = self._interpret(ending) or ending
        self.call.settle(ending.result, ending.error, ending.is_flagged, ending.verdict)

    def answered(self, ending: Ending) -> None:
        """End with the framework's last word, which a cache or a guardrail gave if no tool ran."""
        if self.call.outcome is None:
            self.settle(ending)
            if self.call.outcome is Outcome.ERROR and ending.error is None:
                self.call.settle(verdict=REFUSED._replace(message=str(ending.result)))
        if self.has_run or self.call.outcome is Outcome.OK:
            self.call.may_be_cached(was_hit=not self.has_run)
        self.end(shown=ending.result)

    def end(self, ending: Ending | None = None, shown: object = NO_RESULT) -> None:
        """`ending` counts if no attempt has ended. `shown` is what the model was told."""
        if ending is not None and self.call.outcome is None:
            self.settle(ending)
        if shown is not NO_RESULT:
            self.call.shown(shown, is_error=False)
        self.call.end()


def origin_in(framework: str, turn: Hashable) -> Origin:
    """A model's request is a call of its own, also if a running tool has the same name."""
    return Origin(framework=framework, turn=turn, joins="never")


def function_of(tool: object, *attributes: str) -> object:
    """Return the first of the tool's attributes that is set, unless it stands for an MCP tool."""
    function = next(filter(None, (getattr(tool, name, None) for name in attributes)), None)
    module = getattr(function, "__module__", None) or ""
    is_adapter = module.startswith(_ADAPTERS) or type(tool).__module__.startswith(_ADAPTERS)
    return REMOTE if is_adapter else function


@lru_cache(maxsize=256)
def schema_of(model: Any) -> Mapping[str, Any] | None:
    """Return the schema of a pydantic model of arguments, which is slow to make."""
    with ignoring(Exception):  # A field's type may have none.
        return dict(model.model_json_schema())
    return None
