"""What a tool can say about its own call."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from time import perf_counter_ns

from tooltrace._capture.call import MAX_MESSAGE_CHARS, Call, conversation_id, running
from tooltrace._capture.content import result_text
from tooltrace._capture.outcomes import Verdict, judge_exception
from tooltrace._capture.outcomes.verdict import RETURNED_ERROR
from tooltrace._capture.runtime import MAX_LABEL_CHARS
from tooltrace._guard import report_internal
from tooltrace._record import CallEvent, Outcome

MAX_ATTRIBUTES = 32
_PROGRESS_EVERY_NS = 10**9


class CurrentCall:
    """The running call. Outside a tool, every method does nothing."""

    def __init__(self, call: Call | None) -> None:
        self._call = call

    def cache_hit(self) -> None:
        """Say that the answer came from a cache."""
        with self._open_call() as call:
            if call:
                call.cache_hit = True

    def cache_miss(self) -> None:
        """Say that a cache was consulted and did not have the answer."""
        with self._open_call() as call:
            if call:
                call.cache_hit = False

    def retry(self, error: BaseException | str | None = None) -> None:
        """Say that an attempt failed with `error`, and that another follows."""
        with self._open_call() as call:
            if not call:
                return
            if isinstance(error, BaseException):
                call.verdict, call.last_retried = judge_exception(error), error
            else:
                call.verdict = Verdict(Outcome.ERROR, message=_text_or_none(error))
            call.begin_attempt()

    def fail(self, error_type: str = RETURNED_ERROR, message: str | None = None) -> None:
        """Count the call as an error, whatever it goes on to return."""
        with self._open_call() as call:
            if call:
                kind = _text_or_none(error_type) or RETURNED_ERROR
                call.declared_failure = Verdict(Outcome.ERROR, "fail", kind, _text_or_none(message))

    def progress(self, message: str) -> None:
        """Say how far the call has come. The board shows the latest message while it runs."""
        with self._open_call() as call:
            if not call:
                return
            text, now = result_text(message), perf_counter_ns()
            due = now - call.progress_written_ns >= _PROGRESS_EVERY_NS
            if due:
                call.progress_written_ns = now
            call.add_event(
                CallEvent("progress", datetime.now(UTC), call.recordable(text)), write=due
            )
            if call.origin.on_progress is not None:
                call.origin.on_progress(call.redactor.text(text, MAX_MESSAGE_CHARS, call.secrets))

    def set(self, key: str, value: object) -> None:
        """Keep `value` among the record's attributes."""
        with self._open_call() as call:
            if not call:
                return
            key = result_text(key)
            label = call.redactor.label(key, MAX_LABEL_CHARS)
            if label in call.attributes or len(call.attributes) < MAX_ATTRIBUTES:
                kept = call.redactor.attribute(key, value, call.secrets)
                call.attributes = {**call.attributes, label: kept}

    @contextmanager
    def _open_call(self) -> Iterator[Call | None]:
        try:
            yield None if self._call is None or self._call.finished else self._call
        except Exception as fault:
            report_internal(fault)


def current_call() -> CurrentCall:
    """Return the call that this code is running in. It is harmless outside a tool."""
    return CurrentCall(running.get())


@contextmanager
def conversation(id: object) -> Iterator[None]:
    """Group the calls made in this block, in this thread or task and the tasks it starts."""
    previous = conversation_id.get()
    conversation_id.set(None if id is None else str(id))
    try:
        yield
    finally:
        # Not a token: frameworks often leave a block in another context than they entered it.
        conversation_id.set(previous)


def _text_or_none(value: object) -> str | None:
    return None if value is None else result_text(value)
