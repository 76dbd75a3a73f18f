"""Pairs replies with requests, also where a client or server breaks the rules on ids.

Clients use one id for several requests at once, or an id that is not allowed. Servers answer 1
with "1", round a long number, or answer an id that they refuse with null.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from tooltrace._capture.handle import CallHandle
from tooltrace._rules.messages.parts import Fields, fields

_CALL_METHODS = ("tools/call", "tasks/result")
_CALL_RESULT_KEYS = frozenset({"content", "structuredContent", "isError", "task"})
# How many of the requests that share an id are compared with a reply.
_MAX_COMPARED = 100


@dataclass(slots=True, eq=False)
class PendingRequest:
    """A client's request. `call` is set if the request is a `tools/call`."""

    id: object
    method: str
    params: Fields
    call: CallHandle | None = None


class PendingRequests:
    """The requests that await a reply."""

    def __init__(self) -> None:
        self._by_id: dict[object, deque[PendingRequest]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[PendingRequest]:
        return (request for requests in self._by_id.values() for request in requests)

    def add(self, request: PendingRequest) -> None:
        self._by_id.setdefault(_normalize_id(request.id), deque()).append(request)
        self._count += 1

    def take(self, id: object, reply: Fields) -> PendingRequest | None:
        """Remove and return the request that a reply, or a cancellation, is most likely for."""
        key = _normalize_id(id)
        if (requests := self._by_id.get(key)) is None:
            return None
        found = requests[0]
        if len(requests) > 1:
            compared = (requests[at] for at in range(min(len(requests), _MAX_COMPARED)))
            found = max(
                compared,
                key=lambda one: (_has_matching_shape(one, reply), repr(one.id) == repr(id)),
            )
        requests.remove(found)
        if not requests:
            del self._by_id[key]
        self._count -= 1
        return found


def _normalize_id(id: object) -> object:
    """Return the same value for all the ids that a server may make of one another."""
    if type(id) not in (int, float, str):
        return None
    with suppress(ValueError, OverflowError):
        return repr(float(id))  # type: ignore[arg-type]
    return id


def _has_matching_shape(request: PendingRequest, reply: Fields) -> bool:
    """Return whether a reply has the shape of this request's result. An error fits any request."""
    if "result" not in reply:
        return True
    result = fields(reply["result"])
    is_of_a_call = result.get("resultType") in ("task", "input_required")
    is_of_a_call |= not _CALL_RESULT_KEYS.isdisjoint(result)
    is_of_a_list = "tools" in result
    return (request.method in _CALL_METHODS, request.method == "tools/list") == (
        is_of_a_call,
        is_of_a_list,
    )
