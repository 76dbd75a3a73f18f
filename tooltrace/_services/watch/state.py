"""Stores what has been sent to each destination, so that a restart repeats nothing.

The files hold digests, times and counts, but no recorded text. So `forget` has nothing to erase
here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from hashlib import blake2b
from pathlib import Path

import filelock
import msgspec

from tooltrace._analysis.finding import Kind, Severity
from tooltrace._errors import InputError
from tooltrace._files import write_atomically
from tooltrace._services.watch.messages import Event

_LOCK_SECONDS = 300
# The least time before each further message of a burst. What comes up meanwhile is sent together.
_BURST_PAUSES = tuple(timedelta(minutes=minutes) for minutes in (0, 2, 5, 10))
_BURST_ENDS_AFTER = timedelta(minutes=15)


class TrackedProblem(msgspec.Struct, kw_only=True):
    """A finding that is followed from one evaluation to the next."""

    # The digest of its service and tool.
    tool: str
    kind: Kind
    severity: Severity
    opened_at: datetime
    # The latest evaluation that showed the problem, with the tool's last call and failure rate.
    seen_at: datetime
    last_call_at: datetime
    failure_rate: float | None = None
    ended_at: datetime | None = None
    # Whether the problem reopened after the destination was sent its end.
    has_come_back: bool = False
    # How many times in a row the problem came back soon after it had ended.
    relapses: int = 0
    # The last event that was delivered to the destination, if any.
    last_event: Event | None = msgspec.field(default=None, name="told")
    # The key of its incident at a pager. In older state files, several problems may share one.
    incident: str = ""


class Burst(msgspec.Struct):
    """A run of messages about one kind of event, sent close together."""

    messages: int
    last_at: datetime


class WatchState(msgspec.Struct, kw_only=True):
    """The problems that one destination knows of, or is about to be notified of."""

    # By the digest of a finding's key.
    problems: dict[str, TrackedProblem] = {}
    # The calls that started up to this time have been evaluated.
    evaluated_until: datetime | None = msgspec.field(default=None, name="looked_until")
    bursts: dict[Event, Burst] = {}
    # A pager's incidents that are still to be closed, though their problems have been dropped.
    abandoned: set[str] = set()

    def open_incidents(self) -> set[str]:
        """Return the keys of the problems' incidents that a pager may hold open."""
        return {
            problem.incident
            for problem in self.problems.values()
            if problem.last_event != "resolved"
        } - {""}

    def may_send(self, event: Event, now: datetime) -> bool:
        """Return whether the pause since the last message about this kind of event is over."""
        burst = self.bursts.get(event)
        # A clock that was set back must not silence anything.
        if burst is None or now < burst.last_at:
            return True
        return now - burst.last_at >= _BURST_PAUSES[min(burst.messages, len(_BURST_PAUSES)) - 1]

    def record_sent(self, event: Event, now: datetime) -> None:
        """Count a sent message towards the current burst, or start a new burst."""
        burst = self.bursts.get(event)
        earlier = burst.messages if burst and now - burst.last_at < _BURST_ENDS_AFTER else 0
        self.bursts[event] = Burst(earlier + 1, now)


def digest(*parts: object) -> str:
    """Return a short hash that identifies these values without storing them."""
    return blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Create and lock a folder of state files, so that overlapping runs send each message once."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock", mode=0o600, timeout=_LOCK_SECONDS):
            yield
    except filelock.Timeout:
        raise InputError(f"another watcher has held {folder} for {_LOCK_SECONDS} s") from None
    except OSError as error:
        raise InputError(f"cannot save the watcher's state in {folder}: {error.strerror}") from None


def load_state(path: Path) -> WatchState:
    """Read a state file. A missing or damaged file gives an empty state."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=WatchState)
    except (FileNotFoundError, msgspec.DecodeError):
        # Announcing the open problems again is better than failing at every check.
        return WatchState()


def save_state(path: Path, state: WatchState) -> None:
    write_atomically(path, msgspec.json.encode(state))
