"""The read side, for notebooks and scripts."""

import os

from tooltrace import _config
from tooltrace._analysis.assessment import health
from tooltrace._analysis.calls import CallFilter, Choice, list_calls
from tooltrace._analysis.catalogue.comparison import ToolComparison, compare
from tooltrace._analysis.catalogue.tools import ToolUse, catalogue
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.findings import LARGE_OUTPUT_CHARS, findings
from tooltrace._analysis.health import ToolHealth
from tooltrace._analysis.scope import DEFAULT_SINCE, Moment, Scope, Where, as_text
from tooltrace._model.record import CallRecord
from tooltrace._store import Source, open_source


class Reader:
    """Answers questions about one store. It holds nothing open, and each answer is up to date.

    `since` and `until` take an age ("15m", "24h", "7d" or a timedelta), a date or time, or "all".
    `where` maps a field such as "release", or an attribute's name, to a value or a list of them.
    """

    def __init__(self, source: Source) -> None:
        self._source = source

    def __repr__(self) -> str:
        return f"<tooltrace reader of {self._source}>"

    def health(
        self,
        *,
        since: Moment = DEFAULT_SINCE,
        until: Moment = None,
        service: str | None = None,
        tool: str | None = None,
        where: Where = None,
        by: str | None = None,
    ) -> list[ToolHealth]:
        """Return each tool's figures, worst first. `by` splits them by a field or an attribute."""
        scope = self._scope(since, until, service, tool, where)
        return self._source.ask(health, scope, by=by)

    def findings(
        self,
        *,
        since: Moment = DEFAULT_SINCE,
        until: Moment = None,
        service: str | None = None,
        tool: str | None = None,
        where: Where = None,
        large_output_chars: int = LARGE_OUTPUT_CHARS,
    ) -> list[Finding]:
        """Return what is wrong and what to do about it, the most severe first."""
        scope = self._scope(since, until, service, tool, where)
        return self._source.ask(findings, scope, large_output_chars=large_output_chars)

    def tools(
        self,
        *,
        since: Moment = DEFAULT_SINCE,
        until: Moment = None,
        service: str | None = None,
        tool: str | None = None,
        where: Where = None,
    ) -> list[ToolUse]:
        """Return each tool that was offered or called, with its definition's cost and detours."""
        return self._source.ask(catalogue, self._scope(since, until, service, tool, where)).tools

    def compare(
        self,
        old: object,
        new: object,
        *,
        by: str = "release",
        since: Moment = "all",
        until: Moment = None,
        service: str | None = None,
        tool: str | None = None,
        where: Where = None,
    ) -> list[ToolComparison]:
        """Return a verdict for each tool where `by` is `new`, against `old`, the worse first."""
        scope = self._scope(since, until, service, tool, where)
        return self._source.ask(compare, scope, as_text(old), as_text(new), str(by)).tools

    def calls(
        self,
        *,
        since: Moment = DEFAULT_SINCE,
        until: Moment = None,
        service: str | None = None,
        tool: str | None = None,
        where: Where = None,
        conversation: str | None = None,
        outcome: Choice = None,
        risk: Choice = None,
        error_type: str | None = None,
        search: str | None = None,
        id: Choice = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[CallRecord]:
        """Return the matching calls, oldest first.

        `limit` keeps the most recent ones, after `offset` has skipped the most recent.
        """
        scope = self._scope(since, until, service, tool, where)
        matching = CallFilter.parse(
            conversation=conversation,
            outcome=outcome,
            risk=risk,
            error_type=error_type,
            search=search,
            id=id,
        )
        return list_calls(self._source, scope, matching, limit=limit, offset=offset)

    def _scope(
        self, since: Moment, until: Moment, service: str | None, tool: str | None, where: Where
    ) -> Scope:
        now = self._source.now()
        return Scope.parse(
            since=since, until=until, service=service, tool=tool, where=where, now=now
        )


def read(store: str | os.PathLike[str] | None = None) -> Reader:
    """Return a reader of a store's folder or URL: by default, the one being written."""
    return Reader(open_source(_config.store_location(store)))
