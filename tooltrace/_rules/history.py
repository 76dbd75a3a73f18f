"""Links a model's repeat call to the failed call that it repeats."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec import Struct

_Value = TypeVar("_Value")
_MAX_CALLS_BETWEEN = 3
_UNGROUPED_SECONDS = 60
_REMEMBERED = 10_000


class RecentCache(Generic[_Value]):
    """A bounded cache that keeps at least the latest `size` keys, and needs no lock.

    When the young generation is full it replaces the old one, so at most twice `size` keys are
    held.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._young: dict[Hashable, _Value] = {}
        self._old: dict[Hashable, _Value] = {}

    def get(self, key: Hashable) -> _Value | None:
        found = self._young.get(key)
        return self._old.get(key) if found is None else found

    def put(self, key: Hashable, value: _Value) -> None:
        if len(self._young) >= self._size:
            self._young, self._old = {}, self._young
        self._young[key] = value

    def swap(self, key: Hashable, value: _Value) -> _Value | None:
        """Put a value, and return the one that the key had."""
        found = self._young.get(key)
        if found is None:
            found = self._old.get(key)
            self.put(key, value)
        else:
            self._young[key] = value
        return found


class PastCall(Struct, gc=False):
    """What is remembered of a call, to recognise a later one as its retry."""

    id: str
    # The call's number within its group, counted from 1.
    position: int
    arguments_hash: str | None
    turn: Hashable
    retry_of: str | None = None
    # In seconds, on the clock that `begin` is given. Whoever ends the call sets it.
    failed_at: float | None = None


class CallHistory:
    """Remembers each tool's latest call in each conversation, to recognise the model's retries."""

    def __init__(self) -> None:
        self._calls_begun: RecentCache[int] = RecentCache(_REMEMBERED)
        self._latest: RecentCache[PastCall] = RecentCache(_REMEMBERED)
        # The tools for which middleware has answered without running them, as a cache does.
        self.cached_tools: RecentCache[bool] = RecentCache(1_000)
        # The names of the tools whose runs a wrapper or a framework's hook has recorded.
        self.watched_tools: RecentCache[bool] = RecentCache(_REMEMBERED)

    def begin(
        self,
        group: str | None,
        tool: Hashable,
        id: str,
        arguments_hash: str | None,
        turn: Hashable,
        now: float,
    ) -> PastCall:
        """Remember a new call, and set its `retry_of` if it repeats the tool's last, failed call.

        `group` is the call's conversation, run or parent call, if it has one.
        """
        position = 0
        if group is not None:
            position = (self._calls_begun.get(group) or 0) + 1
            self._calls_begun.put(group, position)
        call = PastCall(id, position, arguments_hash, turn)
        previous = self._latest.swap((group, tool), call)
        if previous is None or previous.failed_at is None or previous.failed_at > now:
            return call
        if turn is not None and turn == previous.turn:
            return call
        identical = arguments_hash is not None and arguments_hash == previous.arguments_hash
        if group is None:
            repeats = identical and now - previous.failed_at <= _UNGROUPED_SECONDS
        else:
            repeats = identical or position - previous.position - 1 <= _MAX_CALLS_BETWEEN
        if repeats:
            call.retry_of = previous.id
        return call
