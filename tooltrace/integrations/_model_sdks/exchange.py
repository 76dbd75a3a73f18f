"""Follows one request to a model and its response, whichever SDK carries them.

The request counts as a turn, and its tool results end the calls that earlier responses made. A call
gets no journal line before then, since a call that is never answered may be structured output.
"""

import os
from contextvars import ContextVar
from time import perf_counter

from tooltrace._capture import model_requests
from tooltrace._capture.conversations import current_block
from tooltrace._capture.handle import enclosing_call
from tooltrace._capture.model_requests import latest_reply
from tooltrace._capture.offers import is_new_turn, record_offer
from tooltrace._config.tools import MODEL_SDK
from tooltrace._guard import guarded
from tooltrace._rules.messages import requests
from tooltrace._rules.messages.parts import (
    Fields,
    MalformedCall,
    Provider,
    ToolCallRequest,
    ToolCallResult,
    text,
)
from tooltrace._rules.messages.pending_calls import ModelResponse, place_after
from tooltrace._rules.records import CallContext
from tooltrace.integrations._model_sdks import recording, unanswered
from tooltrace.integrations._toolsets import Toolset, split_loaded, toolset_of

# Set by an SDK that calls another SDK, so that their one request is recorded once.
is_recorded_by_outer_sdk: ContextVar[bool] = ContextVar("tooltrace_outer_sdk", default=False)
# Set by a framework that records the provider's own calls itself.
framework_records_hosted_calls: ContextVar[bool] = ContextVar("tooltrace_hosted", default=False)


class Exchange:
    """One request to a model and its response.

    Constructing it records the offered tools, and the earlier calls whose results the request
    brings.
    """

    def __init__(self, provider: Provider, request: Fields, model: object) -> None:
        self._provider, self._request = provider, request
        self._parser = provider.new_parser()
        self._with_hosted = not framework_records_hosted_calls.get()
        self._is_malformed = False
        history, last = provider.history(request), latest_reply.get()
        with model_requests.lock:
            answered = model_requests.pending.close_answered(history, last)
            if last is not None and not answered and request.get("tools"):
                answered = model_requests.pending.close_answered_in_text(history, last)
        previous = next((a.call.reply for a in reversed(answered) if a.call), None)
        toolset = toolset_of(provider, request)
        # A server that keeps the history may keep the tools with it.
        offers = toolset.offers or (previous.offers if previous else {})
        was_forced, was_named = requests.read_tool_choice(request)
        self._reply = reply = ModelResponse(
            text(model) or (previous.model if previous else None),
            place_after(history, len(history)),
            previous.run_id if previous else os.urandom(16).hex(),
            current_block.get(),
            enclosing_call().id,
            offers,
            was_forced=was_forced,
            was_named=was_named,
            has_choices=requests.has_choices(request),
        )
        for each in answered:
            if each.call is None:
                recording.record_answer_to_other_process(each, reply)
            elif not each.call.is_recorded:
                recording.record_answered(each.call, each, reply)
        self._record_turn(toolset, previous)

    @guarded
    def read(self, data: Fields) -> None:
        """Read the whole response, or the next event of its stream."""
        for part in self._parser.feed(data):
            if isinstance(part, ToolCallResult):
                self._record_hosted_result(part)
            elif isinstance(part, MalformedCall):
                self.record_malformed(part.report)
            elif self._with_hosted or not part.is_hosted:
                self._open_call(part, data)
        self._reply.read_at = perf_counter()

    @guarded
    def record_malformed(self, report: str) -> None:
        """Record the call that the provider could not parse. A stream may report it twice."""
        if not self._is_malformed:
            self._is_malformed = True
            recording.record_malformed(report, self._reply)

    def _open_call(self, asked: ToolCallRequest, data: Fields) -> None:
        """Add a call from the response to the pending calls, where it waits for its result."""
        reply = self._reply
        if not reply.calls:
            reply.model = reply.model or text(data.get("model"))
            reply.read_at = perf_counter()
            latest_reply.set(reply)
        if not asked.is_hosted and asked.name not in reply.offers:
            reply.offers = requests.with_added_tools(reply.offers, self._provider, self._request)
        with model_requests.lock:
            if oldest := model_requests.pending.add(asked, reply):
                unanswered.give_up_on(oldest)
        unanswered.start_timer()

    def _record_hosted_result(self, answer: ToolCallResult) -> None:
        """Record a call that the provider ran, now that the response has given its result."""
        with model_requests.lock:
            call = model_requests.pending.close_answered_in_response(self._reply, answer)
        if call is not None:
            recording.record_hosted(call, answer)

    @guarded
    def _record_turn(self, toolset: Toolset, previous: ModelResponse | None) -> None:
        """Record what the model is offered, unless a framework further out has done so."""
        reply, given, deferred = self._reply, toolset.given, toolset.deferred
        if (
            previous
            and previous.held_offer
            and recording.is_known_tool(previous.held_offer[0].name)
        ):
            record_offer(
                previous.held_offer, CallContext(model=previous.model, run_id=previous.run_id)
            )
            previous.held_offer = ()
        if not (toolset.names and is_new_turn(MODEL_SDK, toolset.names)):
            return
        if deferred or None in toolset.offers:
            given, deferred = split_loaded(given, deferred, self._provider.history(self._request))
            if previous and self._request.get("previous_response_id"):
                # The server keeps the history, so only the model's calls show what it has loaded.
                reply.called_tools = previous.called_tools | {
                    call.asked.name for call in previous.calls
                }
                given += [tool for tool in deferred if tool.name in reply.called_tools]
                deferred = [tool for tool in deferred if tool.name not in reply.called_tools]
        if reply.was_forced and len(given) == 1 and not recording.is_known_tool(given[0].name):
            reply.held_offer = given
            return
        if real := [tool for tool in toolset.outputs if recording.is_known_tool(tool.name)]:
            given = [*given, *real]
        record_offer(given, CallContext(model=reply.model, run_id=reply.run_id), deferred=deferred)


@guarded
def begin_exchange(provider: Provider, request: Fields, model: object) -> Exchange | None:
    """Record the calls that a request answers, and return the reader of its response.

    Return None if an SDK further out, such as litellm, is recording this request.
    """
    return None if is_recorded_by_outer_sdk.get() else Exchange(provider, request, model)
