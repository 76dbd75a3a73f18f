"""Runs one check: evaluates the store, and sends each destination the messages that are due.

`plan_messages` is a query, so it runs on the server if the store is a URL. `Watcher` keeps the
state files and does the sending.
"""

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
from tooltrace._services.watch import messages
from tooltrace._services.watch.content import strip_content_if_off, tools_without_content
from tooltrace._services.watch.delivery import DeliveryError, Destination
from tooltrace._services.watch.evaluation import Evaluation, Evaluator
from tooltrace._services.watch.messages import Event, Notification
from tooltrace._services.watch.problems import update_problems
from tooltrace._services.watch.state import (
    TrackedProblem,
    WatchState,
    digest,
    load_state,
    lock_folder,
    save_state,
)
from tooltrace._store import Session, Source

_CATCH_UP_SECONDS = 5


class WatchResult(NamedTuple):
    """How a check went. `undelivered` counts the messages that failed."""

    # Why the store could not be read, if it could not.
    unreadable: str | None
    undelivered: int


class _DueMessage(NamedTuple):
    message: Notification
    # The keys, in the state, of the problems that the message is about.
    problems: list[str]


class DestinationPlan(msgspec.Struct):
    """One destination's state, and the messages that are due to it."""

    state: WatchState
    is_pager: bool
    # The past moments that are still to be evaluated, or None until they have been chosen.
    missed: list[datetime] | None = None
    # None until the state has caught up with the present.
    due: list[_DueMessage] | None = None


def plan_messages(
    session: Session,
    plans: list[DestinationPlan],
    filters: Scope,
    *,
    now: datetime,
    min_severity: Severity,
    board_url: str | None,
    without_content: tuple[str, ...],
) -> list[DestinationPlan]:
    """Update each plan's state to `now`, and fill in the messages that are due.

    Catching up after a long pause may stop early, to stay within a server's limit on a query's
    time. Ask again with the result until every plan has its `due`.
    """
    evaluator = Evaluator(session, filters, min_severity)
    pause_at = time.monotonic() + _CATCH_UP_SECONDS
    composer = _MessageComposer(board_url, (*without_content, *tools_without_content()))
    for plan in plans:
        if plan.missed is None:
            plan.missed = evaluator.catch_up_times(plan.state.evaluated_until, now)
        while plan.missed:
            _update_plan(plan, evaluator.evaluate(plan.missed.pop(0)))
            if time.monotonic() > pause_at:
                return plans
    for plan in plans:
        _update_plan(plan, evaluator.evaluate(now))
        plan.state.evaluated_until = now
        find_due = composer.pager_messages if plan.is_pager else composer.chat_messages
        plan.due = find_due(plan.state, evaluator, now)
    return plans


def _update_plan(plan: DestinationPlan, evaluation: Evaluation) -> None:
    """Apply an evaluation to a plan's state. Mark the incidents of dropped problems for closing."""
    incidents = plan.state.open_incidents()
    update_problems(plan.state, evaluation)
    if plan.is_pager:
        plan.state.abandoned |= incidents - plan.state.open_incidents()


class _MessageComposer:
    """Decides which messages are due, and writes them."""

    def __init__(self, board_url: str | None, without_content: tuple[str, ...]) -> None:
        self._board_url = board_url
        self._without_content = without_content

    def chat_messages(
        self, state: WatchState, evaluator: Evaluator, now: datetime
    ) -> list[_DueMessage]:
        """Return at most one message about what opened, and then one about what ended."""
        due, problems = [], state.problems
        new = {key: own for key, own in problems.items() if own.last_event is None}
        if new and state.may_send("opened", now):
            due.append(self._opened_message(new, evaluator, now))
        ended = {
            key: own
            for key, own in problems.items()
            if own.ended_at is not None
            and (own.last_event == "opened" or (own.last_event is None and due))
        }
        if ended and state.may_send("resolved", now):
            due.append(self._resolved_message(ended, state, evaluator, now))
        return due

    def pager_messages(
        self, state: WatchState, evaluator: Evaluator, now: datetime
    ) -> list[_DueMessage]:
        """Return a message for each incident to open or resolve. Each problem has its own."""
        due = []
        by_incident: dict[str, dict[str, TrackedProblem]] = defaultdict(dict)
        for key, problem in state.problems.items():
            if problem.last_event is None:
                problem.incident = digest(key, problem.opened_at)
                due.append(self._opened_message({key: problem}, evaluator, now, problem.incident))
            if problem.last_event != "resolved" and problem.incident:
                by_incident[problem.incident][key] = problem
        for incident, problems in by_incident.items():
            if all(problem.ended_at is not None for problem in problems.values()):
                due.append(self._resolved_message(problems, state, evaluator, now, incident))
        return due + [
            _DueMessage(messages.incident_abandoned(key), []) for key in sorted(state.abandoned)
        ]

    def _opened_message(
        self,
        new: dict[str, TrackedProblem],
        evaluator: Evaluator,
        now: datetime,
        incident: str | None = None,
    ) -> _DueMessage:
        """Return the message that announces these problems, with their keys."""
        are_back = all(problem.has_come_back for problem in new.values())
        found = _reload_findings(new, evaluator, now, "opened", self._without_content)
        message = messages.problems_opened(found, self._board_url, are_back=are_back)
        return _DueMessage(message._replace(incident=incident), list(new))

    def _resolved_message(
        self,
        ended: dict[str, TrackedProblem],
        state: WatchState,
        evaluator: Evaluator,
        now: datetime,
        incident: str | None = None,
    ) -> _DueMessage:
        """Return the message that says these problems are over, with their keys."""
        still_open = sum(problem.ended_at is None for problem in state.problems.values())
        found = _reload_findings(ended, evaluator, now, "resolved", self._without_content)
        message = messages.problems_resolved(found, self._board_url, still_open=still_open)
        return _DueMessage(message._replace(incident=incident), list(ended))


class Watcher:
    """Checks a store on request, and notifies destinations of the problems that opened or ended."""

    def __init__(
        self,
        store: Source,
        destinations: Sequence[Destination],
        *,
        filters: Scope,
        min_severity: Severity = "high",
        board_url: str | None = None,
        log: Callable[[str], None],
        tolerated_failures: int = 0,
    ) -> None:
        """Send no message about an unreadable store for `tolerated_failures` checks in a row."""
        self._store = store
        self._destinations = destinations
        self._filters = filters
        self._min_severity = min_severity
        self._board_url = board_url
        self._log = log
        self._tolerated_failures = tolerated_failures
        self._failed_checks = self._undelivered = 0
        self._notified_unreadable: set[str] = set()
        self._home = platformdirs.user_state_path("agent-tooltrace", appauthor=False) / "watch"
        self._folder = store.folder

    def run_once(self, now: datetime | None = None) -> WatchResult:
        """Check the store, and send what is due. `now` defaults to the store's own clock."""
        self._undelivered, unreadable = 0, None
        try:
            self._notify_about_tools(now)
        except InputError as error:
            unreadable = str(error)
        except Exception as error:
            # The watcher must keep running. An unexpected error's text may quote content.
            unreadable = f"looking at {self._store} raised {type(error).__name__}"
        self._failed_checks = self._failed_checks + 1 if unreadable else 0
        if not 0 < self._failed_checks <= self._tolerated_failures:
            for destination in self._destinations:
                self._notify_about_store(destination, unreadable)
        return WatchResult(unreadable, self._undelivered)

    def _notify_about_tools(self, now: datetime | None) -> None:
        """Plan and deliver the messages about tools, saving the state after each delivery."""
        if self._folder is not None and not self._folder.is_dir():
            raise InputError(f"there is no store at {self._folder}")
        # A local store's state files stay with it, on the volume that outlives a container.
        folder = self._home if self._folder is None else self._folder / "watch"
        with lock_folder(folder):
            paths = [
                folder / f"{self._state_key(destination, self._folder is None)}.json"
                for destination in self._destinations
            ]
            plans = [
                DestinationPlan(load_state(path), destination.is_pager)
                for destination, path in zip(self._destinations, paths, strict=True)
            ]
            now = now or self._store.now()
            while any(plan.due is None for plan in plans):
                plans = self._store.ask(
                    plan_messages,
                    plans,
                    self._filters,
                    now=now,
                    min_severity=self._min_severity,
                    board_url=self._board_url,
                    without_content=tools_without_content(),
                )
            # The store is closed by now, so a slow destination keeps no reader waiting.
            for destination, path, plan in zip(self._destinations, paths, plans, strict=True):
                state = plan.state
                save_state(path, state)
                for message, keys in plan.due or ():
                    if not self._deliver(destination, message):
                        break
                    for key in keys:
                        state.problems[key].last_event = message.event
                    state.abandoned -= {message.incident}
                    state.record_sent(message.event, now)
                    save_state(path, state)

    def _notify_about_store(self, destination: Destination, unreadable: str | None) -> None:
        """Send a message if the store has become unreadable, or readable again.

        An empty marker file records that the destination was notified. The marker is in the user's
        state folder, because the store's own folder may be what is broken.
        """
        identity = self._state_key(destination, with_store=True)
        marker = self._home / f"{identity}.unreadable"
        was_notified = identity in self._notified_unreadable or _exists(marker)
        if was_notified == bool(unreadable):
            return
        message = messages.store_unreadable(unreadable) if unreadable else messages.store_readable()
        if not self._deliver(destination, message._replace(incident=identity)):
            return
        # If the marker cannot be written, the set still prevents repeats from this process.
        with suppress(OSError):
            if unreadable:
                self._notified_unreadable.add(identity)
                self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
                marker.touch()
            else:
                self._notified_unreadable.discard(identity)
                marker.unlink()

    def _state_key(self, destination: Destination, with_store: bool) -> str:
        """Return the digest that names the state file for this destination and these filters."""
        store = self._folder.resolve() if self._folder else self._store
        filters = (self._filters.service, self._filters.tool, sorted(self._filters.where))
        return digest(destination.address, filters, str(store) if with_store else None)

    def _deliver(self, destination: Destination, message: Notification) -> bool:
        """Send a message, log the outcome, and return whether the message arrived."""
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
    """Return whether a path exists. An unreadable folder counts as no."""
    with suppress(OSError):
        return path.exists()
    return False


def _reload_findings(
    problems: dict[str, TrackedProblem],
    evaluator: Evaluator,
    now: datetime,
    event: Event,
    without_content: tuple[str, ...],
) -> list[Finding]:
    """Return the problems' findings, worst first.

    The state holds no text, so each finding is computed again for the time when it was last seen.
    """
    found = []
    for key, problem in problems.items():
        moment = (
            now
            if event == "resolved" and key in evaluator.evaluate(now).by_key
            else problem.seen_at
        )
        finding = evaluator.evaluate(moment).by_key.get(key) or _placeholder_finding(
            key, problem, evaluator, now
        )
        finding = strip_content_if_off(
            evaluator.session, evaluator.period_before(moment), finding, without_content
        )
        found.append(msgspec.structs.replace(finding, ongoing=event == "opened"))
    return sorted(found, key=lambda own: (SEVERITIES.index(own.severity), KINDS.index(own.kind)))


def _placeholder_finding(
    key: str, problem: TrackedProblem, evaluator: Evaluator, now: datetime
) -> Finding:
    """Return a minimal finding for a problem whose calls have ended, expired or been erased."""
    row = evaluator.evaluate(now).rows.get(problem.tool)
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
