"""What one destination has been told, kept from run to run.

It holds digests, times and counts, and no recorded text, so erasing calls leaves nothing here.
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
# The least time before each further message of a burst. What comes up meanwhile goes out as one.
_BURST_PAUSES = tuple(timedelta(minutes=minutes) for minutes in (0, 2, 5, 10))
_BURST_ENDS_AFTER = timedelta(minutes=15)


class TrackedProblem(msgspec.Struct, kw_only=True):
    # The digest of its service and tool.
    tool: str
    kind: Kind
    severity: Severity
    opened_at: datetime
    # The latest look that showed it, the tool's latest call then, and the share that was failing.
    seen_at: datetime
    last_call_at: datetime
    failure_rate: float | None = None
    ended_at: datetime | None = None
    has_come_back: bool = False
    # How many times in a row it came back soon after it had ended.
    relapses: int = 0
    told: Event | None = None
    # The key of its incident at a pager. In older notes, several problems may share one.
    incident: str = ""


class Burst(msgspec.Struct):
    messages: int
    last_at: datetime


class WatchState(msgspec.Struct, kw_only=True):
    # By the digest of a finding's key.
    problems: dict[str, TrackedProblem] = {}
    # The calls that started up to this time have been looked at.
    looked_until: datetime | None = None
    bursts: dict[Event, Burst] = {}
    # A pager's incidents that are still to be closed, though their problems have been dropped.
    abandoned: set[str] = set()

    def open_incidents(self) -> set[str]:
        """Return the keys of the problems' incidents that a pager may hold open."""
        return {
            problem.incident for problem in self.problems.values() if problem.told != "resolved"
        } - {""}

    def may_send(self, event: Event, now: datetime) -> bool:
        burst = self.bursts.get(event)
        # A clock that was set back must not silence anything.
        if burst is None or now < burst.last_at:
            return True
        return now - burst.last_at >= _BURST_PAUSES[min(burst.messages, len(_BURST_PAUSES)) - 1]

    def record_sent(self, event: Event, now: datetime) -> None:
        burst = self.bursts.get(event)
        earlier = burst.messages if burst and now - burst.last_at < _BURST_ENDS_AFTER else 0
        self.bursts[event] = Burst(earlier + 1, now)


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Keep other watchers out of a folder of ledgers, so that runs which overlap tell once."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock", mode=0o600, timeout=_LOCK_SECONDS):
            yield
    except filelock.Timeout:
        raise InputError(f"another watcher has held {folder} for {_LOCK_SECONDS} s") from None
    except OSError as error:
        raise InputError(f"cannot keep notes in {folder}: {error.strerror}") from None


def load_state(path: Path) -> WatchState:
    try:
        return msgspec.json.decode(path.read_bytes(), type=WatchState)
    except (FileNotFoundError, msgspec.DecodeError):
        # Telling an open problem twice is better than never telling one again.
        return WatchState()


def save_state(path: Path, state: WatchState) -> None:
    write_atomically(path, msgspec.json.encode(state))
