"""Provides `current_call`, through which a tool describes its own call."""

from tooltrace._capture.call import RUNNING, Call, running
from tooltrace._guard import guarded
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import Verdict, judge_exception
from tooltrace._rules.outcomes.verdict import RETURNED_ERROR


class CurrentCall:
    """The running call. Outside a tool, every method does nothing."""

    def __init__(self, call: Call | None) -> None:
        self._call = call

    def cache_hit(self) -> None:
        """Say that the answer came from a cache."""
        if call := self._open_call():
            call.set_cache_hit(True)

    def cache_miss(self) -> None:
        """Say that a cache was consulted and did not have the answer."""
        if call := self._open_call():
            call.set_cache_hit(False)

    @guarded
    def retry(self, error: BaseException | str | None = None) -> None:
        """Say that an attempt failed with `error`, and that another follows."""
        if call := self._open_call():
            if isinstance(error, BaseException):
                call.verdict, call.retried_error = judge_exception(error), error
            else:
                call.verdict = Verdict(Outcome.ERROR, message=_text_or_none(call, error))
            call.begin_attempt()

    @guarded
    def fail(self, error_type: str = RETURNED_ERROR, message: str | None = None) -> None:
        """Count the call as an error, whatever it goes on to return."""
        if call := self._open_call():
            kind = _text_or_none(call, error_type) or RETURNED_ERROR
            call.declared_failure = Verdict(
                Outcome.ERROR, "fail", kind, _text_or_none(call, message)
            )

    @guarded
    def progress(self, message: str) -> None:
        """Say how far the call has come. The board shows the latest message while it runs."""
        if call := self._open_call():
            call.report_progress(message)

    @guarded
    def set(self, key: str, value: object) -> None:
        """Keep `value` among the record's attributes."""
        if call := self._open_call():
            call.set_attribute(key, value)

    def _open_call(self) -> Call | None:
        """Return the call if its tool is still running, and otherwise None."""
        return self._call if self._call is not None and self._call.state is RUNNING else None


def current_call() -> CurrentCall:
    """Return the call that this code is running in. It is harmless outside a tool."""
    return CurrentCall(running.get())


def _text_or_none(call: Call, value: object) -> str | None:
    return None if value is None else call.masker.text_of(value)
