"""One round of watching: look at the store, and tell each destination what it has not heard."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import platformdirs

from tooltrace._analysis.finding import KINDS, SEVERITIES, Finding, Severity
from tooltrace._analysis.scope import Scope
from tooltrace._errors import InputError
from tooltrace._services.watch import ledger as ledgers
from tooltrace._services.watch import messages
from tooltrace._services.watch.content import fit_to_send
from tooltrace._services.watch.delivery import DeliveryError, Destination
from tooltrace._services.watch.ledger import Ledger, Problem, digest
from tooltrace._services.watch.looks import Looks
from tooltrace._services.watch.messages import Event, Message
from tooltrace._services.watch.problems import advance
from tooltrace._store import Store
from tooltrace._store.local.store import LocalStore


class Round(NamedTuple):
    # Why the store could not be read, if it could not.
    unreadable: str | None
    undelivered: int


class _Due(NamedTuple):
    message: Message
    problems: list[Problem]


class Watcher:
    def __init__(
        self,
        store: Store,
        destinations: Sequence[Destination],
        *,
        filters: Scope,
        min_severity: Severity = "high",
        board_url: str | None = None,
        log: Callable[[str], None],
        patience: int = 0,
    ) -> None:
        """`patience` is how many looks in a row may fail before anyone is told."""
        self._store = store
        self._destinations = destinations
        self._filters = filters
        self._min_severity = min_severity
        self._board_url = board_url
        self._log = log
        self._patience = patience
        self._failed_looks = self._undelivered = 0
        self._told_unreadable: set[str] = set()
        self._home = platformdirs.user_state_path("agent-tooltrace", appauthor=False) / "watch"
        self._folder = store.folder if isinstance(store, LocalStore) else None

    def run_once(self, now: datetime) -> Round:
        self._undelivered, unreadable = 0, None
        try:
            self._tell_of_tools(now)
        except InputError as error:
            unreadable = str(error)
        except Exception as error:
            # A watcher that dies tells nobody. The text of a surprise may quote content.
            unreadable = f"looking at {self._store} raised {type(error).__name__}"
        self._failed_looks = self._failed_looks + 1 if unreadable else 0
        if not 0 < self._failed_looks <= self._patience:
            for destination in self._destinations:
                self._tell_of_store(destination, unreadable)
        return Round(unreadable, self._undelivered)

    def _tell_of_tools(self, now: datetime) -> None:
        if self._folder is not None and not self._folder.is_dir():
            raise InputError(f"there is no store at {self._folder}")
        # A local store's notes stay with it, on the volume that outlives a container.
        folder = self._home if self._folder is None else self._folder / "watch"
        with ledgers.held(folder):
            rounds = []
            with self._store.session() as session:
                looks = Looks(session, self._filters, self._min_severity)
                for destination in self._destinations:
                    path = folder / f"{self._identity(destination, self._folder is None)}.json"
                    ledger = ledgers.load(path)
                    incidents = ledger.incidents()
                    self._catch_up(ledger, looks, now)
                    if destination.is_pager:
                        ledger.abandoned |= incidents - ledger.incidents()
                    find_due = self._due_at_pager if destination.is_pager else self._due
                    rounds.append((destination, path, ledger, find_due(ledger, looks, now)))
            # With the store closed, so that a slow destination keeps no reader waiting.
            for destination, path, ledger, due in rounds:
                ledgers.save(path, ledger)
                for message, problems in due:
                    if not self._deliver(destination, message):
                        break
                    for problem in problems:
                        problem.told = message.event
                    ledger.abandoned -= {message.incident}
                    ledger.note_sent(message.event, now)
                    ledgers.save(path, ledger)

    def _catch_up(self, ledger: Ledger, looks: Looks, now: datetime) -> None:
        for moment in (*looks.missed(ledger.looked_until, now), now):
            advance(ledger, looks.at(moment))
        ledger.looked_until = now

    def _due(self, ledger: Ledger, looks: Looks, now: datetime) -> list[_Due]:
        """Return at most one message about what opened, and then one about what ended."""
        due, problems = [], ledger.problems
        new = {key: own for key, own in problems.items() if own.told is None}
        if new and ledger.may_send("opened", now):
            due.append(self._opened(new, looks, now))
        ended = {
            key: own
            for key, own in problems.items()
            if own.ended_at is not None and (own.told == "opened" or (own.told is None and due))
        }
        if ended and ledger.may_send("resolved", now):
            due.append(self._resolved(ended, ledger, looks, now))
        return due

    def _due_at_pager(self, ledger: Ledger, looks: Looks, now: datetime) -> list[_Due]:
        """Return a message for each incident to open or resolve. Each problem has its own."""
        due = []
        by_incident: dict[str, dict[str, Problem]] = defaultdict(dict)
        for key, problem in ledger.problems.items():
            if problem.told is None:
                problem.incident = digest(key, problem.opened_at)
                due.append(self._opened({key: problem}, looks, now, problem.incident))
            if problem.told != "resolved" and problem.incident:
                by_incident[problem.incident][key] = problem
        for incident, problems in by_incident.items():
            if all(problem.ended_at is not None for problem in problems.values()):
                due.append(self._resolved(problems, ledger, looks, now, incident))
        return due + [_Due(messages.unwatched(key), []) for key in sorted(ledger.abandoned)]

    def _opened(
        self, new: dict[str, Problem], looks: Looks, now: datetime, incident: str | None = None
    ) -> _Due:
        are_back = all(problem.has_come_back for problem in new.values())
        found = _recall(new, looks, now, "opened")
        message = messages.opened(found, self._board_url, are_back=are_back)
        return _Due(message._replace(incident=incident), list(new.values()))

    def _resolved(
        self,
        ended: dict[str, Problem],
        ledger: Ledger,
        looks: Looks,
        now: datetime,
        incident: str | None = None,
    ) -> _Due:
        still_open = sum(problem.ended_at is None for problem in ledger.problems.values())
        found = _recall(ended, looks, now, "resolved")
        message = messages.resolved(found, self._board_url, still_open=still_open)
        return _Due(message._replace(incident=incident), list(ended.values()))

    def _tell_of_store(self, destination: Destination, unreadable: str | None) -> None:
        """An empty file says that the destination knows. It cannot be kept in such a store."""
        identity = self._identity(destination, with_store=True)
        marker = self._home / f"{identity}.unreadable"
        was_told = identity in self._told_unreadable or _exists(marker)
        if was_told == bool(unreadable):
            return
        message = messages.blind(unreadable) if unreadable else messages.sighted()
        if not self._deliver(destination, message._replace(incident=identity)):
            return
        # The set serves where no home folder can be written to.
        with suppress(OSError):
            if unreadable:
                self._told_unreadable.add(identity)
                self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
                marker.touch()
            else:
                self._told_unreadable.discard(identity)
                marker.unlink()

    def _identity(self, destination: Destination, with_store: bool) -> str:
        store = self._folder.resolve() if self._folder else self._store
        filters = (self._filters.service, self._filters.tool, sorted(self._filters.where))
        return digest(destination.address, filters, str(store) if with_store else None)

    def _deliver(self, destination: Destination, message: Message) -> bool:
        try:
            destination.send(message)
        except DeliveryError as error:
            self._undelivered += 1
            self._log(f"Could not tell {destination.name}: {error}. It will be tried again.")
            return False
        if destination.address:
            self._log(f"Told {destination.name}: {message.title}")
        return True


def _exists(path: Path) -> bool:
    with suppress(OSError):
        return path.exists()
    return False


def _recall(
    problems: dict[str, Problem], looks: Looks, now: datetime, event: Event
) -> list[Finding]:
    """Return the problems' findings, worst first. A ledger has no text, so they are read anew."""
    found = []
    for key, problem in problems.items():
        moment = now if event == "resolved" and key in looks.at(now).by_key else problem.seen_at
        finding = looks.at(moment).by_key.get(key) or _outline(key, problem, looks, now)
        finding = fit_to_send(looks.session, looks.period_before(moment), finding)
        found.append(msgspec.structs.replace(finding, ongoing=event == "opened"))
    return sorted(found, key=lambda own: (SEVERITIES.index(own.severity), KINDS.index(own.kind)))


def _outline(key: str, problem: Problem, looks: Looks, now: datetime) -> Finding:
    """Return what is left of a finding whose calls have ended, expired or been erased since."""
    row = looks.at(now).rows.get(problem.tool)
    return Finding(
        kind=problem.kind,
        severity=problem.severity,
        service=row.service if row else "unknown service",
        tool=row.tool if row else "unknown tool",
        summary="The calls in the store no longer show it.",
        evidence={},
        advice="Run tooltrace report.",
        key=key,
    )
