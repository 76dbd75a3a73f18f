"""One round of watching: look at the store, and tell each destination what it has not heard."""

import time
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
from tooltrace._services.watch.content import fit_to_send, tools_without_content
from tooltrace._services.watch.delivery import DeliveryError, Destination
from tooltrace._services.watch.ledger import Ledger, Problem, digest
from tooltrace._services.watch.looks import Look, Looks
from tooltrace._services.watch.messages import Event, Message
from tooltrace._services.watch.problems import advance
from tooltrace._store import Session, Source

_REVIEW_SECONDS = 5


class Round(NamedTuple):
    # Why the store could not be read, if it could not.
    unreadable: str | None
    undelivered: int


class _Due(NamedTuple):
    message: Message
    # The keys in the ledger of the problems that it tells of.
    problems: list[str]


class Account(msgspec.Struct):
    """What one destination has been told, and what it is still to be told."""

    ledger: Ledger
    is_pager: bool
    # The moments of a pause that are still to be looked at. None means not yet worked out.
    missed: list[datetime] | None = None
    # None until the ledger has caught up with the present.
    due: list[_Due] | None = None


def review(
    session: Session,
    accounts: list[Account],
    filters: Scope,
    *,
    now: datetime,
    min_severity: Severity,
    board_url: str | None,
    without_content: tuple[str, ...],
) -> list[Account]:
    """Bring the accounts up to `now`. This is all that a watcher asks of a store.

    Catching up after a long pause may stop early, to stay within a server's limit on a query's
    time. Ask again with the result until every account has its `due`.
    """
    looks, pause_at = Looks(session, filters, min_severity), time.monotonic() + _REVIEW_SECONDS
    composer = _Composer(board_url, (*without_content, *tools_without_content()))
    for account in accounts:
        ledger = account.ledger
        if account.missed is None:
            account.missed = looks.missed(ledger.looked_until, now)
        while account.missed:
            _advance(account, looks.at(account.missed.pop(0)))
            if time.monotonic() > pause_at:
                return accounts
    for account in accounts:
        _advance(account, looks.at(now))
        account.ledger.looked_until = now
        find_due = composer.due_at_pager if account.is_pager else composer.due
        account.due = find_due(account.ledger, looks, now)
    return accounts


def _advance(account: Account, look: Look) -> None:
    incidents = account.ledger.incidents()
    advance(account.ledger, look)
    if account.is_pager:
        account.ledger.abandoned |= incidents - account.ledger.incidents()


class _Composer:
    """Decides which messages are due, and writes them."""

    def __init__(self, board_url: str | None, without_content: tuple[str, ...]) -> None:
        self._board_url = board_url
        self._without_content = without_content

    def due(self, ledger: Ledger, looks: Looks, now: datetime) -> list[_Due]:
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

    def due_at_pager(self, ledger: Ledger, looks: Looks, now: datetime) -> list[_Due]:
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
        found = _recall(new, looks, now, "opened", self._without_content)
        message = messages.opened(found, self._board_url, are_back=are_back)
        return _Due(message._replace(incident=incident), list(new))

    def _resolved(
        self,
        ended: dict[str, Problem],
        ledger: Ledger,
        looks: Looks,
        now: datetime,
        incident: str | None = None,
    ) -> _Due:
        still_open = sum(problem.ended_at is None for problem in ledger.problems.values())
        found = _recall(ended, looks, now, "resolved", self._without_content)
        message = messages.resolved(found, self._board_url, still_open=still_open)
        return _Due(message._replace(incident=incident), list(ended))


class Watcher:
    def __init__(
        self,
        store: Source,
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
        self._folder = store.folder

    def run_once(self, now: datetime | None = None) -> Round:
        """`now` is by default the time on the store's machine."""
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

    def _tell_of_tools(self, now: datetime | None) -> None:
        if self._folder is not None and not self._folder.is_dir():
            raise InputError(f"there is no store at {self._folder}")
        # A local store's notes stay with it, on the volume that outlives a container.
        folder = self._home if self._folder is None else self._folder / "watch"
        with ledgers.held(folder):
            paths = [
                folder / f"{self._identity(destination, self._folder is None)}.json"
                for destination in self._destinations
            ]
            accounts = [
                Account(ledgers.load(path), destination.is_pager)
                for destination, path in zip(self._destinations, paths, strict=True)
            ]
            now = now or self._store.now()
            while any(account.due is None for account in accounts):
                accounts = self._store.ask(
                    review,
                    accounts,
                    self._filters,
                    now=now,
                    min_severity=self._min_severity,
                    board_url=self._board_url,
                    without_content=tools_without_content(),
                )
            # With the store closed, so that a slow destination keeps no reader waiting.
            for destination, path, account in zip(self._destinations, paths, accounts, strict=True):
                ledger = account.ledger
                ledgers.save(path, ledger)
                for message, keys in account.due or ():
                    if not self._deliver(destination, message):
                        break
                    for key in keys:
                        ledger.problems[key].told = message.event
                    ledger.abandoned -= {message.incident}
                    ledger.note_sent(message.event, now)
                    ledgers.save(path, ledger)

    def _tell_of_store(self, destination: Destination, unreadable: str | None) -> None:
        """An empty file says that the destination knows. It cannot be kept in such a store."""
        identity = self._identity(destination, with_store=True)
        marker = self._home / f"{identity}.unreadable"
        was_told = identity in self._told_unreadable or _exists(marker)
        if was_told == bool(unreadable):
            return
        message = messages.store_unreadable(unreadable) if unreadable else messages.store_readable()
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
    problems: dict[str, Problem],
    looks: Looks,
    now: datetime,
    event: Event,
    without_content: tuple[str, ...],
) -> list[Finding]:
    """Return the problems' findings, worst first. A ledger has no text, so they are read anew."""
    found = []
    for key, problem in problems.items():
        moment = now if event == "resolved" and key in looks.at(now).by_key else problem.seen_at
        finding = looks.at(moment).by_key.get(key) or _outline(key, problem, looks, now)
        finding = fit_to_send(looks.session, looks.period_before(moment), finding, without_content)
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
