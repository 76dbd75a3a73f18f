"""Matches a tool that is starting to run with the model's pending call that asked for it."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple
from uuid import UUID

from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.masking.introspection import instance_attributes
from tooltrace._rules.messages.argument_validation import equals_coerced
from tooltrace._rules.messages.pending_calls import ModelResponse, PendingCall, PendingCalls

# A call of another name, or with other arguments, is looked for only among recent ones.
_RECENT_SECONDS = 300
_RECENT_CALLS = 64
_MAX_CANDIDATES = 512


class StartingTool(NamedTuple):
    """What is known of a tool that is starting to run, to find the model's call that it serves."""

    names: tuple[str, ...]
    arguments: Mapping[str, object]
    tool_call_id: str | None
    # The last reply in its thread or task.
    latest: ModelResponse | None
    # The id of the enclosing tool call, if a model asked for that call too.
    enclosing_id: str | None
    now: float
    # These say whether a function of a given name called the tool, and whether one is traced.
    is_helper_of: Callable[[str], bool]
    is_declared: Callable[[str], bool]


def claim_call(pending: PendingCalls, run: StartingTool) -> PendingCall | None:
    """Return the model's pending call that `run` serves, and mark that call as recorded.

    If the match is uncertain, return None, but still mark the call so that its result makes no
    second record.
    """
    call = _match_by_id(pending, run) or _match_by_name(pending, run)
    if call is None and run.tool_call_id is None:
        call = _match_by_arguments(pending, run)
    if call is None:
        return None
    call.is_recorded = True
    pending.unclaimed.remove(call.asked.name, call)
    pending.claimed_names.put(call.asked.name, True)
    return call


def _match_by_id(pending: PendingCalls, run: StartingTool) -> PendingCall | None:
    """Find the call with the tool's call id. If ids repeat, prefer its name and arguments."""
    group = pending.by_id.get(run.tool_call_id) if run.tool_call_id else {}
    calls = [call for call in group if call in pending.unclaimed.get(call.asked.name)]
    return max(
        calls,
        key=lambda call: (
            call.asked.name in run.names,
            _has_same_arguments(run, call),
            call.reply is run.latest,
            call.reply.read_at,
        ),
        default=None,
    )


def _match_by_name(pending: PendingCalls, run: StartingTool) -> PendingCall | None:
    """Find a call with the tool's name and arguments.

    If only the name fits, return None, but mark the nearest such call as recorded.
    """
    unsure = None
    for call in _candidates(pending, run, run.names, _MAX_CANDIDATES):
        if _has_same_arguments(run, call, may_lack=True):
            return call
        if unsure is None and not call.is_recorded and _is_recent(run, call):
            unsure = call
    if unsure is not None:
        unsure.is_recorded = True  # The loop may have changed the arguments.
    return None


def _match_by_arguments(pending: PendingCalls, run: StartingTool) -> PendingCall | None:
    """Find a call that the loop has mapped to a function of another name."""
    names = tuple(name for name in pending.unclaimed.groups if name and name not in run.names)
    for call in _candidates(pending, run, names[-_RECENT_CALLS:], _RECENT_CALLS, only_near=True):
        asked, reply = call.asked, call.reply
        if any(name in reply.offers for name in run.names) or not _has_same_arguments(run, call):
            continue
        if not parse_arguments(asked.arguments) and run.arguments and reply is not run.latest:
            continue  # Nothing at all links the two.
        if run.is_helper_of(asked.name):
            continue
        # The match is uncertain if the call may be structured output, or a traced function of the
        # call's own name may yet run.
        if not (reply.was_forced or run.is_declared(asked.name)):
            return call
        if not call.is_recorded:
            call.is_recorded = True
            return None
    return None


def _candidates(
    pending: PendingCalls,
    run: StartingTool,
    names: tuple[str, ...],
    most: int,
    only_near: bool = False,
) -> Iterator[PendingCall]:
    """Yield the unclaimed calls with one of `names`, likeliest first.

    Those of the tool's own thread or task come first, and then others from the latest turn back.
    """
    calls = [call for call in run.latest.calls if call.asked.name in names] if run.latest else []
    others = []
    for name in names:
        for call in islice(reversed(pending.unclaimed.get(name)), most):
            if only_near and not _is_recent(run, call):
                break
            others.append(call)
    others.reverse()  # The sort is stable, so calls of one turn stay in their order.
    calls += sorted(others, key=lambda call: -call.reply.read_at)
    for call in calls:
        # A tool inside another tool can only match a call that a model made inside that outer tool,
        # as a subagent's model does.
        is_beside = run.enclosing_id in (None, call.reply.parent_id)
        if is_beside and call in pending.unclaimed.get(call.asked.name):
            yield call


def _is_recent(run: StartingTool, call: PendingCall) -> bool:
    """Say whether a call is from the latest response in the tool's context, or is recent."""
    return call.reply is run.latest or run.now - call.reply.read_at < _RECENT_SECONDS


def _has_same_arguments(run: StartingTool, call: PendingCall, may_lack: bool = False) -> bool:
    """Say whether the tool was given the arguments that the model wrote.

    The loop may add arguments of its own, or pass the model's as one dict, object or text. With
    `may_lack`, it may also leave some out.
    """
    asked = parse_arguments(call.asked.arguments)
    if asked is None:
        return may_lack or call.asked.arguments in _string_values(run.arguments)
    if _contains_arguments(run.arguments, asked):
        return True
    wrapped = (
        parse_arguments(v) if isinstance(v, str) else _fields_of(v) for v in run.arguments.values()
    )
    if any(inner and _contains_arguments(inner, asked) for inner in wrapped):
        return True
    shared = {key: value for key, value in asked.items() if key in run.arguments}
    return may_lack and _contains_arguments(run.arguments, shared)


def _string_values(arguments: Mapping[str, object]) -> list[str]:
    return [value for value in arguments.values() if isinstance(value, str)]


def _fields_of(value: object) -> Mapping[str, object]:
    """Return a dict unchanged, or the attributes of an object."""
    return value if isinstance(value, dict) else instance_attributes(value)


def _contains_arguments(given: Mapping[str, object], asked: Mapping[str, object]) -> bool:
    """Say whether `given` has each of the model's arguments that is not null."""
    return all(
        _is_same_value(value, given.get(key)) for key, value in asked.items() if value is not None
    )


def _is_same_value(asked: object, given: object) -> bool:
    """Say whether the program's value `given` is the model's JSON value `asked`, converted.

    `given` is the program's own object, so none of its comparisons is run.
    """
    if isinstance(asked, dict):
        return _contains_arguments(_fields_of(given), asked)
    if isinstance(asked, list):
        if isinstance(given, set | frozenset):
            return len(given) <= len(asked)
        is_as_long = isinstance(given, list | tuple) and len(given) == len(asked)
        return is_as_long and all(map(_is_same_value, asked, given))  # type: ignore[call-overload]
    if isinstance(given, Enum):
        given = given.value
    if isinstance(given, date):
        return str(asked)[:10] == given.isoformat()[:10]
    if isinstance(given, PurePath | UUID | Decimal):
        given = str(given)
    if type(asked) is str and type(given) is str:
        return asked.strip().casefold() == given.strip().casefold()
    return type(given) in (str, int, float, bool, type(None)) and equals_coerced(asked, given)
