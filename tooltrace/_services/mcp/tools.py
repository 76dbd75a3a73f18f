"""The questions that an assistant can ask. Docstrings and annotations here are read by a model."""

from typing import Annotated

from msgspec.structs import asdict
from pydantic import Field

from tooltrace._analysis.assessment import health
from tooltrace._analysis.calls import CallFilter, extent, list_calls, running_calls
from tooltrace._analysis.catalogue.comparison import compare
from tooltrace._analysis.catalogue.tools import catalogue
from tooltrace._analysis.error_groups import error_groups
from tooltrace._analysis.findings import findings
from tooltrace._analysis.scope import DEFAULT_SINCE, Scope
from tooltrace._analysis.wording import moment
from tooltrace._errors import InputError
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._services.mcp.replies import bounded_reply
from tooltrace._store import Source

MAX_ITEMS = 50
_LISTED_FIELDS = (
    *("id", "service", "tool", "started_at", "outcome", "duration_seconds", "conversation_id"),
    *("error_type", "error_message", "arguments", "output_preview"),
)

Since = Annotated[str, Field(description="An age (15m, 24h, 7d), an ISO date or time, or 'all'.")]
Until = Annotated[str | None, Field(description="Only calls before this age, date or time.")]
Service = Annotated[str | None, Field(description="Only the service with this name.")]
Tool = Annotated[str | None, Field(description="Only this tool; _unknown for invented names.")]
Where = Annotated[
    list[str] | None,
    Field(description='Conditions on a field or attribute, such as ["release=1.4", "host=a"].'),
]
Limit = Annotated[int, Field(ge=1, le=MAX_ITEMS, description="The most entries to return.")]


class AssistantTools:
    """The MCP tools, one for each public method, that read one store."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def list_findings(
        self,
        since: Since = DEFAULT_SINCE,
        until: Until = None,
        service: Service = None,
        tool: Tool = None,
        where: Where = None,
        limit: Limit = 10,
    ) -> str:
        """Say what is wrong with the agent's tools and what to fix, the most severe first.

        Start here. Each finding has evidence, advice, and `examples`: ids to pass to get_call.
        """
        scope = self._scope(since, until, service, tool, where)
        found = self._source.ask(findings, scope)
        hint = None if found else _explain_empty(self._source, scope, "Nothing is credibly wrong.")
        return bounded_reply(found[:limit], total=len(found), text_chars=1000, hint=hint)

    def list_tool_health(
        self,
        since: Since = DEFAULT_SINCE,
        until: Until = None,
        service: Service = None,
        tool: Tool = None,
        where: Where = None,
        limit: Limit = 20,
    ) -> str:
        """Give each tool's status, success rate, P95 latency, retries and tokens, worst first.

        Use it to see how a tool is doing, also against the period before. Rates run from 0 to 1.
        """
        scope = self._scope(since, until, service, tool, where)
        rows = self._source.ask(health, scope)
        hint = None if rows else _explain_empty(self._source, scope)
        return bounded_reply(rows[:limit], total=len(rows), text_chars=300, hint=hint)

    def list_tool_usage(
        self,
        since: Since = DEFAULT_SINCE,
        until: Until = None,
        service: Service = None,
        tool: Tool = None,
        where: Where = None,
        limit: Limit = 40,
    ) -> str:
        """Say how often each tool was offered and chosen, and what its definition costs.

        Use it to find unused or confused tools. With `tool`, it adds that tool's versions and what
        was chosen instead. A detour is a call in vain, before another tool gave the answer.
        """
        scope = self._scope(since, until, service, tool, where)
        found = self._source.ask(catalogue, scope)
        rows = [asdict(row) for row in found.tools]
        for row, detail in zip(rows, found.details, strict=False):
            row |= {"history": detail.versions[-3:], "chosen_instead": detail.chosen_instead}
        hint = None if rows else _explain_empty(self._source, scope)
        return bounded_reply(rows[:limit], total=len(rows), text_chars=2000, hint=hint)

    def compare_releases(
        self,
        old: Annotated[str, Field(description="The release, or other value of `by`, before.")],
        new: Annotated[str, Field(description="The one after the change.")],
        by: Annotated[
            str, Field(description="What they are values of: release, model or an attribute.")
        ] = "release",
        since: Since = "all",
        until: Until = None,
        service: Service = None,
        tool: Tool = None,
        where: Where = None,
        limit: Limit = 20,
    ) -> str:
        """Give each tool a verdict of better, worse, mixed or unclear, with the reasons.

        Use it to check whether a change to a prompt, a description or a model has helped.
        """
        scope = self._scope(since, until, service, tool, where)
        rows = self._source.ask(compare, scope, old, new, by).tools
        return bounded_reply(rows[:limit], total=len(rows), text_chars=300)

    def list_errors(
        self,
        since: Since = DEFAULT_SINCE,
        until: Until = None,
        service: Service = None,
        tool: Tool = None,
        where: Where = None,
        limit: Limit = 10,
    ) -> str:
        """Group failures by their message, with counts and example ids, the commonest first.

        Use it when one tool fails in several ways, or too rarely for a finding.
        """
        scope = self._scope(since, until, service, tool, where)
        groups = self._source.ask(error_groups, scope)
        hint = None if groups else _explain_empty(self._source, scope, "No call failed.")
        return bounded_reply(groups[:limit], total=len(groups), text_chars=500, hint=hint)

    def list_calls(
        self,
        since: Since = DEFAULT_SINCE,
        until: Until = None,
        service: Service = None,
        tool: Tool = None,
        where: Where = None,
        outcome: Annotated[
            str | None, Field(description=f"Any of {', '.join(Outcome)}, with commas between.")
        ] = None,
        conversation: Annotated[str | None, Field(description="A conversation's id.")] = None,
        search: Annotated[
            str | None, Field(description="Text to find in the arguments, result or error.")
        ] = None,
        limit: Limit = 10,
    ) -> str:
        """Search recorded calls, the latest first, with the start of their arguments and results.

        Use it to see what happened around a failure in its conversation.
        """
        scope = self._scope(since, until, service, tool, where)
        matching = CallFilter.parse(conversation=conversation, outcome=outcome, search=search)
        total = self._source.ask(extent, scope, matching).calls
        latest = list_calls(self._source, scope, matching, limit=limit)[::-1]
        hint = None if total else _explain_empty(self._source, scope)
        return bounded_reply(
            list(map(_listed_fields, latest)), total=total, text_chars=200, hint=hint
        )

    def get_call(
        self, id: Annotated[str, Field(description="A call's id, as in a finding's examples.")]
    ) -> str:
        """Show everything recorded about one call: arguments, result, error, attempts, release.

        Use it on an example, to reproduce the problem.
        """
        matching = CallFilter(ids=(id.strip(),))
        # Running calls are examples too. They are read first, so that none ends unseen in between.
        running = self._source.ask(running_calls, Scope(), matching)
        found = [
            *list_calls(self._source, Scope(), matching, limit=1),
            *(call._asdict() for call in running),
        ]
        if not found:
            raise InputError("no call has this id: take one from list_findings or list_calls")
        hint = None if isinstance(found[0], CallRecord) else "This call is still running."
        return bounded_reply(found[:1], total=1, text_chars=8000, hint=hint)

    def _scope(self, since: str, until: Until, service: Service, tool: Tool, where: Where) -> Scope:
        """Parse the filters that the tools share, by the store's clock."""
        now = self._source.now()
        return Scope.parse(
            since=since, until=until, service=service, tool=tool, where=where, now=now
        )


def _listed_fields(record: CallRecord) -> dict[str, object]:
    return {name: getattr(record, name) for name in _LISTED_FIELDS}


def _explain_empty(source: Source, scope: Scope, usually: str = "No call matches.") -> str:
    """Return the hint for an empty answer: `usually` if the scope has calls, or why it has none.

    An empty answer must not pass for good health when there was nothing to judge.
    """
    if source.ask(extent, scope).calls:
        return usually
    if last_at := source.ask(extent, scope.replace(since=None, until=None)).last_at:
        return f"No calls in this period. The latest was at {moment(last_at)}: try since='all'."
    if source.ask(extent, Scope()).calls:
        return "No call matches these filters. list_tool_health gives the services and tools."
    return "No calls have been recorded in this store."
