"""One request to a model and its response, whichever SDK carries them.

The request's results end calls that earlier responses made. A call has no journal line before
that, since one that is never answered may have been structured output.
"""

import os
from contextvars import ContextVar
from time import perf_counter

from msgspec.structs import replace

from tooltrace._capture import model_requests
from tooltrace._capture.conversations import current_block
from tooltrace._capture.handle import CallHandle, enclosing_call
from tooltrace._capture.model_requests import FRAMEWORK, context_of, latest
from tooltrace._capture.origin import Origin
from tooltrace._config.options import NO_OPTIONS
from tooltrace._config.tools import declared, strictest_privacy
from tooltrace._guard import guarded
from tooltrace._rules.history import Recent
from tooltrace._rules.messages import requests
from tooltrace._rules.messages.parts import (
    Answer,
    Fields,
    Provider,
    ToolCallRequest,
    ToolDefinition,
    text,
)
from tooltrace._rules.messages.waiting import Offers, Reply, Waiting, place_after
from tooltrace._rules.outcomes import Ending, Verdict
from tooltrace._rules.records import CallContext
from tooltrace.integrations._definitions import describe

# Set by an SDK that calls another, which then has nothing to add.
is_watched: ContextVar[bool] = ContextVar("tooltrace_watched", default=False)
# Set by a framework that records the provider's own calls itself.
hosted_are_taken: ContextVar[bool] = ContextVar("tooltrace_hosted", default=False)
# Waiting calls share one copy of a set of tools.
_offers: Recent[Offers] = Recent(64)


class Exchange:
    def __init__(self, provider: Provider, request: Fields, model: object) -> None:
        self._provider, self._request = provider, request
        self._reader = provider.reader()
        self._with_hosted = not hosted_are_taken.get()
        history, last = provider.history(request), latest.get()
        with model_requests.lock:
            answered = model_requests.ledger.answered_by(history, last)
            if last is not None and not answered and request.get("tools"):
                answered = model_requests.ledger.answered_in_text(history, last)
        self._before = before = answered[-1][0].reply if answered else None
        block = current_block.get()
        self._reply = Reply(
            text(model) or (before.model if before else None),
            place_after(history, len(history)),
            before.run_id if before else os.urandom(16).hex(),
            block.id if block else None,
            enclosing_call().id,
            was_forced=requests.is_forced(request),
        )
        now = perf_counter()
        for call, answer in answered:
            if not (call.is_recorded or requests.is_structured_output(call, answer, self._reply)):
                _record_answered(call, answer, now - call.reply.at)

    @guarded
    def read(self, data: Fields) -> None:
        """Take the whole response, or the next event of its stream."""
        reply = self._reply
        for part in self._reader.feed(data):
            if isinstance(part, Answer):
                self._take_result(part)
            elif self._with_hosted or not part.is_hosted:
                self._take_call(part, data)
        reply.at = perf_counter()

    def _take_call(self, asked: ToolCallRequest, data: Fields) -> None:
        reply = self._reply
        if not reply.calls:
            reply.model = reply.model or text(data.get("model"))
            reply.offers = self._offered()
            reply.at = perf_counter()
            latest.set(reply)
        if not asked.is_hosted and asked.name not in reply.offers:
            reply.offers = requests.with_added_tools(reply.offers, self._provider, self._request)
        with model_requests.lock:
            model_requests.ledger.add(asked, reply)

    def _take_result(self, answer: Answer) -> None:
        with model_requests.lock:
            call = model_requests.ledger.answered_in(self._reply, answer)
        if call is not None:
            _record_answered(call, answer, None)

    def _offered(self) -> Offers:
        offers = {offer.name: offer for offer in self._provider.offers(self._request)}
        if not offers and self._before is not None:
            return self._before.offers  # The server keeps them with the history.
        known = _offers.get(names := tuple(offers))
        if known is not None and known == offers:
            return known
        _offers.put(names, offers)
        return offers


@guarded
def begin(provider: Provider, request: Fields, model: object) -> Exchange | None:
    """Record the calls that the request answers, and return what reads its response."""
    return None if is_watched.get() else Exchange(provider, request, model)


@guarded
def _record_answered(call: Waiting, answer: Answer, seconds: float | None) -> None:
    asked, reply = call.asked, call.reply
    mistake = None if answer.verdict else requests.judge_call(asked, reply.offers)
    is_timed = seconds is not None and not (mistake or answer.verdict)
    context = replace(context_of(call), duration_inferred=is_timed or None)
    origin = Origin(context, reply.turn, seconds if is_timed else None)
    record(FRAMEWORK, asked, answer, origin, reply.offers.get(asked.name), mistake)


def record(
    framework: str,
    asked: ToolCallRequest,
    answer: Answer,
    origin: Origin,
    offer: ToolDefinition | None = None,
    mistake: Verdict | None = None,
) -> None:
    """Record a call that is over."""
    name, (_, description, schema, _) = asked.name or "_unnamed", offer or ToolDefinition(None)
    # The arguments may have been meant for any function.
    options = strictest_privacy() if mistake and name not in declared else NO_OPTIONS
    tool = describe(framework, name, description, schema, options=options)
    tool.exists |= mistake is None
    context = origin.context.over(CallContext(tool_call_id=asked.id, mcp_server=asked.mcp_server))
    call = CallHandle().start(tool, asked.arguments, replace(origin, context=context))
    call.end(Ending(answer.content, None, answer.is_error, mistake or answer.verdict))
