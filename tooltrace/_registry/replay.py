"""Runs recorded calls against today's tools, and says what has changed."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, get_args

from tooltrace._capture.runtime import capture_records
from tooltrace._errors import InputError
from tooltrace._model.record import FAILURES, CallRecord, Outcome
from tooltrace._registry.entry import RegistryEntry, ToolWithHook
from tooltrace._registry.request import DispatchRequest
from tooltrace._rules.masking.redactor import REDACTED

Status = Literal["fixed", "still_failing", "newly_failing", "still_ok", "skipped"]
STATUSES: tuple[Status, ...] = get_args(Status)


class Replayed(NamedTuple):
    """A recorded call, and what happened when it was run again."""

    status: Status
    before: CallRecord
    after: CallRecord | None = None
    # Why it was skipped.
    reason: str | None = None


class Replayer:
    """Runs recorded calls again, where that is safe.

    `allowed` names the tools that may run whatever their risk. A call that was refused, paused or
    cancelled runs only if that outcome is among `outcomes`.
    """

    def __init__(
        self,
        tools: Sequence[ToolWithHook],
        *,
        allowed: Collection[str] = (),
        outcomes: Collection[str] = (),
        context: object = None,
    ) -> None:
        names = Counter(tool.entry.definition.name for tool in tools)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InputError(f"the target has several tools named {repeated[0]}")
        self._tools = dict(zip(names, tools, strict=True))
        # `traced(name=...)` records a tool under another name than the model's.
        self._tools |= {tool.entry.tool.name: tool for tool in tools}
        if unknown := set(allowed) - self._tools.keys():
            raise InputError(f"--allow names {min(unknown)!r}; the tools are {', '.join(names)}")
        self._allowed = {self._tools[name].entry for name in allowed}
        self._outcomes = {Outcome.OK, *FAILURES, *outcomes}
        self._context = context

    def replay(self, records: Iterable[CallRecord]) -> Iterator[Replayed]:
        """Run or skip each call in order, and yield how it compares with its record."""
        # One loop for all calls, since async clients stay bound to the first that they meet.
        with asyncio.Runner() as runner:
            for before in records:
                tool = self._tools.get(before.tool)
                if tool is None:
                    yield Replayed("skipped", before, reason="the target has no such tool")
                elif reason := self._skip_reason(before, tool.entry):
                    yield Replayed("skipped", before, reason=reason)
                else:
                    yield _compare(before, self._run(before, tool, runner))

    def _skip_reason(self, before: CallRecord, entry: RegistryEntry) -> str | None:
        """Return why a call must not or cannot be replayed, or None if it can."""
        risk = entry.definition.risk
        if risk != "read" and entry not in self._allowed:
            return f"its risk is {risk or 'undeclared'}: to run it, pass --allow {before.tool}"
        if before.outcome not in self._outcomes:
            return f"it was {before.outcome}: to run it, pass --outcome {before.outcome}"
        if before.arguments is None:
            return "its arguments were not recorded"
        if before.arguments_complete:
            return None
        if before.outcome_rule == "malformed_arguments":
            return "its arguments were not a JSON object"
        if REDACTED in before.arguments:
            return "its arguments were masked"
        return "its arguments were cut, or held what JSON cannot"

    def _run(
        self, before: CallRecord, tool: ToolWithHook, runner: asyncio.Runner
    ) -> CallRecord | None:
        """Run a call again, and return its new record, which goes to no store."""
        entry, name = tool.entry, tool.entry.definition.name
        # What dispatch lets through, such as a tool's `sys.exit()`, is in the record too.
        with (
            capture_records() as records,
            suppress(Exception, SystemExit, asyncio.CancelledError),
        ):
            call = DispatchRequest(
                name, {name: entry}, before.arguments, before.tool_call_id, self._context
            )
            if entry.is_async:
                runner.run(call.adispatch(tool.hook))
            else:
                call.dispatch(tool.hook)
        own = (r for r in reversed(records) if r.parent_id is None and r.tool == entry.tool.name)
        return next(own, None)


def _compare(before: CallRecord, after: CallRecord | None) -> Replayed:
    """Return a call's status, from its old record and its new one."""
    if after is None:
        return Replayed("skipped", before, reason="the replay left no record")
    if after.authorization == "refused":
        return Replayed(
            "skipped", before, reason=f"the registry refused it: {_refusal_reason(after)}"
        )
    if after.outcome is Outcome.PAUSED:
        return Replayed("skipped", before, reason="it stopped to wait for a person")
    was_ok = before.outcome is Outcome.OK
    if after.outcome is Outcome.OK:
        return Replayed("still_ok" if was_ok else "fixed", before, after)
    return Replayed("newly_failing" if was_ok else "still_failing", before, after)


def _refusal_reason(record: CallRecord) -> str:
    """Return why the registry refused a call, with a hint if another context could help."""
    cause = record.error_message or record.outcome_rule
    return f"{cause}" if record.outcome_rule == "risk" else f"{cause} (see --context)"
