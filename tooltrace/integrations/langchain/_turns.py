"""Records the tools that a chat model is offered."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from langchain_core.outputs import LLMResult
from msgspec.structs import replace

from tooltrace._capture.offers import is_new_turn, record_offer
from tooltrace._guard import guarded
from tooltrace._rules.messages import openai_chat
from tooltrace._rules.messages.parts import ToolDefinition, fields
from tooltrace._rules.messages.requests import read_tool_choice
from tooltrace.integrations._toolsets import split_loaded, toolset_of
from tooltrace.integrations.langchain._runs import FRAMEWORK, TrackedRun

_AGENT = "langchain_create_agent"


class ModelRun(TrackedRun):
    """A request to a chat model. Its turn is recorded at its end, where the model is named."""

    _given: Sequence[ToolDefinition] = ()
    _deferred: Sequence[ToolDefinition] = ()

    @guarded
    def begin_turn(self, request: Mapping[str, Any], options: object, messages: Any) -> None:
        """Keep the tools that the request offers, apart from those for structured output."""
        toolset = toolset_of(openai_chat, request)
        given, deferred, names = toolset.given, toolset.deferred, toolset.names
        if not (names and is_new_turn(FRAMEWORK, names)):
            return
        if toolset.outputs:  # Only in other frameworks do those names stand for output.
            given = [*given, *toolset.outputs]
        if deferred:
            given, deferred = split_loaded(given, deferred, messages[0])
        if outputs := self._output_tools(names, request, options):
            given = [tool for tool in given if tool.name not in outputs]
        self._given, self._deferred = given, deferred

    @guarded
    def end_turn(self, response: LLMResult | None) -> None:
        """Record the offered tools. `response` is None if the request failed."""
        if not (self._given or self._deferred):
            return
        first = next(filter(None, response.generations), [None])[0] if response else None
        details = getattr(getattr(first, "message", None), "response_metadata", {})
        model = (
            details.get("model_name") or details.get("model") or self.metadata.get("ls_model_name")
        )
        context = replace(self.origin("", None).context, model=model)
        record_offer(self._given, context, deferred=self._deferred)

    def _output_tools(
        self, names: Set[str | None], request: Mapping[str, Any], options: object
    ) -> Set[str | None]:
        """Return the names that stand for structured output, of which no call is ever recorded."""
        if wanted := fields(fields(options).get("ls_structured_output_format")):
            schema = fields(wanted.get("schema"))
            return names if len(names) == 1 else {schema.get("title") or schema.get("name")}
        if not read_tool_choice(request)[0]:
            return set()
        # An agent forces a call when it has added output tools, which its tool node does not have.
        graph = next(
            (run for run in self.enclosing_chains() if run.offered_names is not None), None
        )
        if graph is not None and graph.metadata.get("ls_integration") == _AGENT:
            return names - (graph.offered_names or set())
        # Outside any graph's tools, being made to call the only tool is how output is asked for.
        return names if len(names) == 1 and not (graph and graph.offered_names) else set()
