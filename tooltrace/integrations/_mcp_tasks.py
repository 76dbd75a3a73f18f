"""Follows the MCP calls that a server has turned into tasks, until they end.

The server answers such a call at once with a task's id, and its end shows in later messages:

    2025-11-25   `tasks/get`, `tasks/list`, `tasks/cancel` and `notifications/tasks/status` give
                 the status. Only `tasks/result` gives the result, and a client need not ask.
    2026-07-28   `tasks/get` and `notifications/tasks` give the status along with the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from tooltrace._capture.handle import CallHandle
from tooltrace._clock import perf_counter_ns
from tooltrace._guard import guarded
from tooltrace._model.record import UNANSWERED, Outcome
from tooltrace._rules.history import RecentCache
from tooltrace._rules.messages.mcp import ending_in
from tooltrace._rules.messages.parts import Fields, each_fields, fields, text
from tooltrace._rules.outcomes import SUCCESS, Ending, Verdict
from tooltrace._rules.outcomes.reasons import failure_verdict
from tooltrace._rules.outcomes.verdict import CANCELLED, MAX_MESSAGE

# The methods of all the requests and notifications about tasks start with one of these.
TASK_METHODS = ("tasks/", "notifications/tasks")
# How long the call of a finished task stays open for the client to fetch the result.
RESULT_SECONDS = 30
# A task is given up when no message has named it for this long, or for its time to live if longer.
SILENT_SECONDS = 3600
_MAX_TASKS = 10_000
_INVALID_PARAMS = -32602
_UNANSWERED_TASK = Verdict(
    Outcome.CANCELLED, UNANSWERED, message="Nobody asked how this task ended."
)


@dataclass(slots=True, eq=False)
class Task:
    """An MCP task whose tool call is still open."""

    id: str
    # The `id()` of the session that accepted it.
    session_id: int
    call: CallHandle
    # How long it may go unmentioned before its call ends as unanswered.
    silent_seconds: float
    # The time at which its call ends if no more messages come, on the clock of `perf_counter_ns`.
    due_ns: float = 0
    # The verdict of the task's final status, while its call waits for the result.
    status: Verdict | None = None
    progress: str | None = None


class TaskTracker:
    """Tracks the open tasks of a client, a server or the proxy, and ends their calls.

    A method's `at_ns` is the time at which its message passed, if that was before now. The owner
    may give `call_later(seconds, function)`, so that a call can end while no message comes.
    """

    def __init__(self, call_later: Callable[[float, Callable[[], None]], object] | None = None):
        self._call_later = call_later
        # By id and then by session, since two servers may number their tasks alike.
        self._open: dict[str, dict[int, Task]] = {}
        # A quick task may be announced as finished before it is announced as accepted.
        self._early_notifications: RecentCache[tuple[datetime, Fields]] = RecentCache(32)
        self._sweep_ns = 0

    def __bool__(self) -> bool:
        return bool(self._open)

    @guarded
    def follow(self, session: object, accepted: Fields, call: CallHandle, at_ns: int = 0) -> Task:
        """Take over a call that the server has answered with the task `accepted`."""
        self.expire(at_ns)
        if len(self._open) >= _MAX_TASKS:
            for oldest in list(next(iter(self._open.values())).values()):
                self.end(oldest, Ending(verdict=_UNANSWERED_TASK))
        ttl = accepted.get("ttlMs", accepted.get("ttl"))
        seconds = max(SILENT_SECONDS, min(ttl, 2**53) / 1000 if type(ttl) is int else 0)
        task = Task(str(accepted["taskId"]), id(session), call, seconds)
        if earlier := self._open.get(task.id, {}).get(task.session_id):
            self.end(earlier, Ending(verdict=_UNANSWERED_TASK))
        self._open.setdefault(task.id, {})[task.session_id] = task
        early, start = self._early_notifications.get(task.id), call.record_so_far
        is_newer = early and start and early[0] >= start.started_at
        self._update(task, early[1] if early and is_newer else accepted, at_ns)
        return task

    @guarded
    def on_notification(self, session: object, state: Fields, at_ns: int = 0) -> None:
        """Update a task from the parameters of a notification about it."""
        if task := self.find(session, state):
            self._update(task, state, at_ns)
        else:
            self._early_notifications.put(text(state.get("taskId")), (datetime.now(UTC), state))

    @guarded
    def on_reply(
        self, session: object, method: str, params: Fields, reply: Fields, at_ns: int = 0
    ) -> None:
        """Update tasks from the reply to a `tasks/*` request, which has a `result` or `error`."""
        result, error = fields(reply.get("result")), fields(reply.get("error"))
        for state in each_fields(result.get("tasks")) if method == "tasks/list" else ():
            if listed := self.find(session, state):
                self._update(listed, state, at_ns)
        if (task := self.find(session, params)) is None:
            return
        message = (text(error.get("message")) or "")[:MAX_MESSAGE].lower()
        is_refused = error.get("code") == _INVALID_PARAMS
        # The error of `tasks/result` is the call's own, unless it is about the request itself.
        if method == "tasks/result" and not (is_refused and "task" in message):
            self._end_with_result(task, ending_in(reply), at_ns)
        elif is_refused and (
            method == "tasks/get" or "not found" in message or "expired" in message
        ):
            gone = failure_verdict("task_lost", str(error.get("message")), outcome=Outcome.ERROR)
            self.end(task, Ending(verdict=gone._replace(expected=False)), at_ns)
        elif not error:
            # In 2026-07-28 the reply to `tasks/cancel` is empty.
            implied = {"status": "cancelled"} if method == "tasks/cancel" else {}
            self._update(task, {**implied, **result}, at_ns)

    @guarded
    def expire(self, now_ns: int = 0) -> None:
        """End the calls of tasks that are overdue. This checks at most once a second."""
        now_ns = now_ns or perf_counter_ns()
        if now_ns >= self._sweep_ns:
            self._sweep_ns = now_ns + 10**9
            for task in self._open_tasks():
                if task.due_ns <= now_ns:
                    self.end(task, Ending(verdict=_UNANSWERED_TASK), now_ns)

    @guarded
    def on_session_closed(self, session: object) -> None:
        """End the calls of this session's tasks that have finished and lack only a result.

        Unfinished tasks stay open, since another session may still ask about them.
        """
        for task in self._open_tasks():
            if task.status is not None and task.session_id == id(session):
                self.end(task)

    @guarded
    def close(self, verdict: Verdict = _UNANSWERED_TASK) -> None:
        """End every open call, with `verdict` if its task has not finished."""
        for task in self._open_tasks():
            self.end(task, Ending(verdict=verdict))

    @guarded
    def end(self, task: Task, fallback: Ending | None = None, at_ns: int = 0) -> None:
        """End a task's call by its final status, or as `fallback` says if it has none."""
        if fallback is not None and task.status is None:
            task.call.end_attempt(fallback, at_ns)
        task.call.end()
        sessions = self._open.get(task.id, {})
        if sessions.get(task.session_id) is task:
            del sessions[task.session_id]
        if not sessions:
            self._open.pop(task.id, None)

    def unfinished_calls(self) -> list[CallHandle]:
        return [task.call for task in self._open_tasks() if task.status is None]

    def _open_tasks(self) -> list[Task]:
        return [task for sessions in list(self._open.values()) for task in list(sessions.values())]

    def find(self, session: object, params: Fields) -> Task | None:
        """Return the task that a message names, preferring one that this session accepted.

        A task outlives its session, so a message from any session may name it.
        """
        sessions = self._open.get(str(params.get("taskId")), {})
        return sessions.get(id(session)) or next(reversed(sessions.values()), None)

    def _update(self, task: Task, state: Fields, at_ns: int) -> None:
        """Apply a task's reported status to its call: end it, await a result, or note progress."""
        status, message = state.get("status"), text(state.get("statusMessage"))
        now_ns = at_ns or perf_counter_ns()
        if status == "cancelled":
            self.end(task, Ending(verdict=CANCELLED._replace(message=message)), at_ns)
        elif status in ("completed", "failed"):
            verdict = (
                SUCCESS if status == "completed" else failure_verdict("task_failed", message or "")
            )
            if state.get("result") is not None or state.get("error") is not None:
                ending = ending_in(state)
                is_error = ending.is_error or status == "failed"
                self._end_with_result(task, replace(ending, is_error=is_error), at_ns)
            elif task.status is None:
                # The clock stops here, and this stands as the record if no result follows.
                task.call.end_attempt(Ending(verdict=verdict), at_ns)
                task.call.await_retry()
                task.status, task.due_ns = verdict, now_ns + RESULT_SECONDS * 1e9
                if self._call_later is not None:
                    self._call_later(RESULT_SECONDS, lambda: self.end(task))
        elif task.status is None:
            task.due_ns = now_ns + task.silent_seconds * 1e9
            message = message or ("waiting for input" if status == "input_required" else None)
            if message and message != task.progress:
                task.progress = message
                task.call.report_progress(message)

    def _end_with_result(self, task: Task, ending: Ending, at_ns: int) -> None:
        """End a task's call with its result. A task that has failed stays failed."""
        has_failed = task.status not in (None, SUCCESS)
        # For a task that failed without a result, SDKs give an empty one or an error of their own.
        says_more = ending.verdict is None and ending.result["content"]
        if says_more or not (task.status and task.status.message):
            task.call.end_attempt(replace(ending, is_error=ending.is_error or has_failed), at_ns)
        self.end(task)
