"""Makes the record of a call that is known only from a model's messages."""

from datetime import UTC, datetime, timedelta
from time import perf_counter

from msgspec.structs import replace

from tooltrace._capture.conversations import current_block
from tooltrace._capture.handle import CallHandle
from tooltrace._capture.model_requests import is_recorded_where_it_runs, request_context
from tooltrace._capture.origin import Origin
from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._config.tools import (
    MODEL_SDK,
    Tool,
    declared_tools,
    privacy_by_name,
    strictest_privacy,
)
from tooltrace._guard import guarded
from tooltrace._model.record import UNANSWERED, Outcome
from tooltrace._rules.history import RecentCache
from tooltrace._rules.messages import requests
from tooltrace._rules.messages.parts import (
    UNLISTED,
    ToolCallRequest,
    ToolCallResult,
    ToolDefinition,
)
from tooltrace._rules.messages.pending_calls import (
    MAX_WAITING,
    AnsweredCall,
    ModelResponse,
    PendingCall,
)
from tooltrace._rules.outcomes import Ending, Verdict
from tooltrace._rules.outcomes.verdict import MALFORMED
from tooltrace._rules.records import CallContext
from tooltrace.integrations._definitions import describe
from tooltrace.integrations._scopes import scoped_value

_NO_ANSWER = ToolCallResult(None, verdict=Verdict(Outcome.CANCELLED, UNANSWERED))
_MALFORMED = MALFORMED._replace(
    error_type="malformed_function_call", message="the provider could not parse the call"
)
_NO_CONTENT = Options(capture_content=False)
_MAX_POSSIBLE_OUTPUT_NAMES = 64
_MAX_POSSIBLE_OUTPUT_CALLS = 16
_tools: RecentCache[tuple[ToolDefinition, Tool]] = RecentCache(256)


class ToolEvidence:
    """What tool results in this process have shown about each name that a model has called."""

    def __init__(self) -> None:
        # Names for which a call got a result, so that they are tools and not structured output.
        self.answered_names: RecentCache[bool] = RecentCache(MAX_WAITING)
        # Names whose calls this process has answered for another. Another process may then answer
        # this one's too.
        self.shared_names: RecentCache[bool] = RecentCache(MAX_WAITING)
        # Refused calls that may be structured output. They are recorded once the name is answered.
        self.possible_outputs: RecentCache[list[tuple[PendingCall, ToolCallResult]]] = RecentCache(
            _MAX_POSSIBLE_OUTPUT_NAMES
        )


evidence = ToolEvidence()


@guarded
def record_answered(call: PendingCall, answered: AnsweredCall, next_reply: ModelResponse) -> None:
    """Record a call that this process saw the model make, and that a request now answers."""
    reply, answer, sent_back = call.reply, answered.answer, answered.sent_back
    mistake = None if answer.verdict else requests.judge_call(call.asked, reply.offers)
    if mistake and sent_back and _is_repaired(call.asked, sent_back, reply):
        call.asked, mistake = sent_back, None
        call.is_recorded |= is_recorded_where_it_runs(sent_back.name)
    name = call.asked.name
    if call.is_recorded or requests.is_structured_output(name, answer, reply, next_reply):
        return
    if not evidence.answered_names.get(name):
        possible_outputs = evidence.possible_outputs.get(name) or []
        if requests.may_be_output(answer, mistake is not None, reply, next_reply):
            evidence.possible_outputs.put(
                name, [*possible_outputs, (call, answer)][-_MAX_POSSIBLE_OUTPUT_CALLS:]
            )
            return
        if mistake is None:
            evidence.answered_names.put(name, True)
            for earlier, refusal in possible_outputs:
                _record_late(earlier, refusal, requests.judge_call(earlier.asked, reply.offers))
    is_timed = not (mistake or answer.verdict or call.is_given_up)
    # `duration_inferred` with no duration tells the store to replace the call's unanswered record.
    context = replace(request_context(call), duration_inferred=is_timed or call.is_given_up or None)
    origin = Origin(context, reply.turn, perf_counter() - reply.read_at if is_timed else None)
    record_call(MODEL_SDK, call.asked, answer, origin, reply.offers.get(name), mistake)


@guarded
def record_answer_to_other_process(answered: AnsweredCall, next_reply: ModelResponse) -> None:
    """Record a result for a call that another process saw the model make.

    The reply that made the call is unknown here, so the model and the offered tools are taken from
    the request that brings the result.
    """
    _, answer, sent_back = answered
    offers = next_reply.offers
    # Where the provider keeps the history, only the other process may know the name.
    name = sent_back.name if sent_back else answer.name or requests.intended_tool("", offers) or ""
    if any(each and _is_recorded_elsewhere(each) for each in ([name] if name else offers)):
        return
    if requests.is_structured_output(name, answer, next_reply, next_reply):
        return
    if name and offers and None not in offers and name not in offers:
        return  # Frameworks write calls into the history, such as handoffs, that no model made.
    mistake = requests.judge_call(sent_back, offers) if sent_back and not answer.verdict else None
    if name and mistake is None:
        evidence.answered_names.put(name, True)
    evidence.shared_names.put(name, True)
    call = PendingCall(sent_back or ToolCallRequest(answer.id, name), next_reply)
    context = replace(request_context(call), duration_inferred=True)
    origin = Origin(context, seconds_ago=None, is_provisional=not name)
    # Without its name, nothing says how private the tool's results are.
    options = NO_OPTIONS if name else _NO_CONTENT
    has_arguments = sent_back is not None
    record_call(
        MODEL_SDK, call.asked, answer, origin, offers.get(name), mistake, options, has_arguments
    )


@guarded
def record_unanswered(call: PendingCall) -> None:
    """Record a call as unanswered, unless it is structured output or is recorded where it runs.

    Structured output is never answered either, and another process may get the answer. If this
    process cannot rule out both, the record is provisional: the store decides whether to show it,
    and metrics and spans, which cannot take a record back, do not get it.
    """
    asked, reply = call.asked, call.reply
    is_tool = bool(evidence.answered_names.get(asked.name))
    if call.is_recorded or asked.is_hosted or asked.mcp_server or reply.has_choices:
        return
    if _is_structured_output(asked.name, reply) or _is_recorded_elsewhere(asked.name):
        return
    is_shared = evidence.shared_names.get(asked.name) or evidence.shared_names.get("")
    # The arguments of a forced call may be the model's final text, which is never written.
    options = _NO_CONTENT if reply.was_forced and not is_tool else NO_OPTIONS
    _record_late(call, _NO_ANSWER, None, options, is_provisional=bool(is_shared) or not is_tool)


@guarded
def record_hosted(call: PendingCall, answer: ToolCallResult) -> None:
    """Record a call that the provider ran, and answered in its response."""
    origin = Origin(request_context(call), call.reply.turn, None)
    record_call(MODEL_SDK, call.asked, answer, origin, call.reply.offers.get(call.asked.name))


@guarded
def record_malformed(report: str, reply: ModelResponse) -> None:
    """Record a call that the provider could not parse. Its report may quote any of the reply."""
    asked = ToolCallRequest(None, requests.intended_tool(report, reply.offers) or "")
    if not _is_structured_output(asked.name, reply):
        origin = Origin(request_context(PendingCall(asked, reply)), reply.turn, None)
        offer = reply.offers.get(asked.name)
        record_call(
            MODEL_SDK, asked, ToolCallResult(None), origin, offer, _MALFORMED, has_arguments=False
        )


def is_known_tool(name: str | None) -> bool:
    """Say whether a name has turned out to be a tool's, and not that of structured output."""
    return bool(name and (evidence.answered_names.get(name) or is_recorded_where_it_runs(name)))


def record_call(
    framework: str,
    asked: ToolCallRequest,
    answer: ToolCallResult,
    origin: Origin,
    offer: ToolDefinition | None = None,
    mistake: Verdict | None = None,
    options: Options = NO_OPTIONS,
    has_arguments: bool = True,
) -> None:
    """Record a finished call from the model's request and its answer.

    `mistake` is the verdict if the model invented the name or sent bad arguments.
    """
    if mistake and asked.name not in declared_tools:
        options = strictest_privacy()  # The arguments may have been meant for any function.
    tool = _tool_for(framework, asked.name, offer or UNLISTED, options)
    tool.exists |= mistake is None
    context = origin.context.with_defaults(
        CallContext(tool_call_id=asked.id, mcp_server=asked.mcp_server)
    )
    call = CallHandle().start(tool, asked.arguments, replace(origin, context=context))
    if not has_arguments:
        call.set_context(CallContext(arguments_complete=False))
    call.end(Ending(answer.content, None, answer.is_error, mistake or answer.verdict))


def _tool_for(framework: str, name: str, offer: ToolDefinition, options: Options) -> Tool:
    """Describe a tool, from a cache if possible. That saves a tenth of a request's overhead."""
    # A `traced` function of that name, which may be declared at any time, changes the options.
    is_plain = options is NO_OPTIONS and name not in declared_tools and name not in privacy_by_name
    if is_plain and (known := _tools.get((framework, name))) and known[0] is offer:
        return known[1]
    tool = describe(framework, name, offer.description, offer.schema, options=options)
    if is_plain and offer.schema is not None:
        _tools.put((framework, name), (offer, tool))
    return tool


def _record_late(
    call: PendingCall,
    answer: ToolCallResult,
    mistake: Verdict | None,
    options: Options = NO_OPTIONS,
    is_provisional: bool = False,
) -> None:
    """Record a call long after its reply, with that reply's time and conversation."""
    reply = call.reply
    started_at = datetime.now(UTC) - timedelta(seconds=perf_counter() - reply.read_at)
    origin = Origin(
        request_context(call),
        reply.turn,
        None,
        started_at=started_at,
        is_provisional=is_provisional,
    )
    offer = reply.offers.get(call.asked.name)
    with scoped_value(current_block, reply.block):
        record_call(MODEL_SDK, call.asked, answer, origin, offer, mistake, options)


def _is_structured_output(name: str, reply: ModelResponse) -> bool:
    """Say whether a call is the output that the request forced, as far as any result has shown."""
    is_asked_for = reply.was_named or requests.is_output_tool(name, reply)
    return is_asked_for and not evidence.answered_names.get(name)


def _is_recorded_elsewhere(name: str) -> bool:
    """Say whether a wrapper or a framework's hook, and not this module, records this tool."""
    return not evidence.answered_names.get(name) and is_recorded_where_it_runs(name)


def _is_repaired(asked: ToolCallRequest, sent_back: ToolCallRequest, reply: ModelResponse) -> bool:
    """Say whether the program mended a bad call, and so ran the one that it sent back.

    Programs also send `{}` in place of arguments that they could not parse, which mends nothing.
    """
    is_emptied = sent_back.name == asked.name and sent_back.arguments in (None, "", "{}", {})
    return not is_emptied and requests.judge_call(sent_back, reply.offers) is None
