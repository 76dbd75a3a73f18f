"""Finds failures that a tool's average hides: bursts of one error, and processes that die."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from tooltrace._analysis.advice import Diagnosis, diagnose
from tooltrace._analysis.detectors.causes import commonest_cause
from tooltrace._analysis.detectors.context import (
    MIN_CALLS,
    SAMPLE_COLUMNS,
    CallSample,
    DetectorContext,
    wanted_calls_sql,
    wanted_tools,
)
from tooltrace._analysis.detectors.failing import failing_evidence, is_failing, same_error_sentence
from tooltrace._analysis.detectors.recovery import tools_past_bursts, works_again
from tooltrace._analysis.finding import Finding, Severity
from tooltrace._analysis.health import ToolKey, judged_calls
from tooltrace._analysis.normalizing import normalize_message
from tooltrace._analysis.sql import CONVERSATION, JUDGED, TOOL_FAULT, scope_sql
from tooltrace._analysis.stats import binomial_p_value
from tooltrace._analysis.wording import moment, plural
from tooltrace._model.record import PROCESS_DIED

# A burst is two or more calls in a row, in one conversation, that fail with one error.
# It takes this many bursts, and this many failures in all.
MIN_BURSTS = 3
MIN_FAILURES = 5
# These causes do not pass by themselves, so one burst raises a finding, and two make it `high`.
LASTING_CAUSES = {
    Diagnosis.NOT_INSTALLED,
    Diagnosis.CREDENTIALS,
    Diagnosis.CERTIFICATE,
    Diagnosis.QUOTA,
}
MIN_LASTING_BURSTS = 2
_LASTING_ALPHA = 0.01

# Workers are being killed when this many calls die within `DEATHS_WITHIN`. A rolling restart may
# cut off a call on each host that it replaces, so it takes more if none of their hosts came back.
MIN_DEATHS = 3
MIN_DEATHS_ON_REPLACED_HOSTS = 5
# A death is known late, when newer calls may already be succeeding. So the finding also stays
# ongoing for at least this long.
DEATHS_WITHIN = timedelta(minutes=5)
_MAX_DEATHS_READ = 2_000


class _Failure(NamedTuple):
    """A failed call. For a death, `at` is when the call was last known to be alive."""

    tool: str
    at: datetime
    sample: CallSample
    # Failures in a row share this number, within their tool and conversation.
    run: int = 0
    is_retry: bool = False
    host: str | None = None


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield a `failing` finding for each tool and error. `covering` keeps one for a tool."""
    yield from _death_findings(context)
    yield from _burst_findings(context)


def _burst_findings(context: DetectorContext) -> Iterator[Finding]:
    """Yield a finding for each tool in which one error fails call after call.

    A binomial test asks whether a failure is followed by another more often than calls fail at all.
    """
    rows = {(row.service, row.tool): row for row in context.real_tools}
    for (service, _), failures in _faults_by_error(context).items():
        if len(failures) < MIN_CALLS:
            continue
        latest = failures[0].sample
        is_lasting = (
            diagnose(latest.outcome, latest.error_type, latest.error_message) in LASTING_CAUSES
        )
        runs = defaultdict(list)
        for failure in failures:
            runs[failure.tool, failure.sample.conversation, failure.run].append(failure)
        tries = {
            run: _independent_failures(own, is_lasting=is_lasting) for run, own in runs.items()
        }
        bursts = [run for run in runs if tries[run] > 1]
        # Without conversation ids, each run stands for a conversation.
        conversations = len({run[1] or run for run in bursts})
        hit = [failure for run in bursts for failure in runs[run]]
        if len(hit) < MIN_FAILURES and not (is_lasting and len(hit) >= MIN_CALLS):
            continue
        # By chance, a failure is followed by another only as often as any call fails.
        tools = Counter(tool for tool, _, _ in bursts)
        own_rows = [rows[service, tool] for tool in tools]
        rate = sum(row.tool_faults for row in own_rows) / sum(map(judged_calls, own_rows))
        followed = sum(tries[run] - 1 for run in bursts)
        p_value = binomial_p_value(followed, sum(tries.values()), rate)
        is_significant = context.is_significant(p_value)
        if not (
            p_value < _LASTING_ALPHA
            if is_lasting
            else is_significant and conversations >= MIN_BURSTS
        ):
            continue
        is_outage = (
            is_lasting
            and is_significant
            and conversations >= MIN_LASTING_BURSTS
            and len(hit) >= MIN_FAILURES
        )
        by_tool = _group_by_tool(
            service, [failure for failure in failures if failure.tool in tools]
        )
        over = tools_past_bursts(context, {key: own[0].at for key, own in by_tool.items()})
        for key, own in by_tool.items():
            if key not in context.tools:
                continue
            is_urgent = is_outage and key not in over
            what = (
                f"{len(own):,} of {judged_calls(rows[key]):,} calls failed with one error, in "
                f"{plural(tools[key[1]], 'burst')}, last at {moment(own[0].at)}."
            )
            severity: Severity = "high" if is_urgent else "medium"
            yield _finding(context, key, by_tool, what, severity, ongoing=key not in over)


def _independent_failures(run: list[_Failure], *, is_lasting: bool) -> int:
    """Return how many of a run's failures, the latest first, are evidence of a burst.

    A retry often fails with the call that it repeats. Only with a lasting cause do further retries
    count, since they show that it did not pass.
    """
    retries = sum(failure.is_retry for failure in run[:-1])
    return len(run) - (min(retries, 1) if is_lasting else retries)


def _faults_by_error(context: DetectorContext) -> dict[tuple[str, str], list[_Failure]]:
    """Return the recent faults, latest first, of the tools whose averages do not show them."""
    faults: defaultdict[str, int] = defaultdict(int)
    for row in context.real_tools:
        faults[row.service] += row.tool_faults
    candidates = [
        (row.service, row.tool)
        for row in context.real_tools
        if row.tool_faults > 1 and faults[row.service] >= MIN_CALLS
        if not is_failing(context, row)
    ]
    if not candidates:
        return {}
    source, params = wanted_calls_sql(
        context.session, context.recent_scope, wanted_tools(candidates)
    )
    order, conversation = "ORDER BY started_at, id", f"coalesce({CONVERSATION}, '')"
    # Text is read for the faults alone, which are few.
    sql = f"""
        SELECT service, tool, started_at, coalesce(run, 0), retry_of IS NOT NULL,
            {", ".join(CallSample._fields)}
        FROM (
            SELECT id AS fault_id, run FROM (
                SELECT id, {TOOL_FAULT} AS is_fault,
                    sum(CASE WHEN {TOOL_FAULT} THEN 0 ELSE 1 END) OVER (
                        PARTITION BY service, tool, {CONVERSATION} {order} ROWS UNBOUNDED PRECEDING
                    ) AS run
                FROM {source} AND {JUDGED} AND {conversation} IN (
                    SELECT {conversation} FROM {source} AND {TOOL_FAULT}
                    GROUP BY service, tool, {conversation} HAVING count(*) > 1)
            ) AS numbered WHERE is_fault
        ) AS runs RIGHT JOIN (
            SELECT service, tool, started_at, retry_of, {SAMPLE_COLUMNS}
            FROM {source} AND {TOOL_FAULT}
        ) AS faults ON id = fault_id ORDER BY started_at DESC, id DESC"""
    found = defaultdict(list)
    for service, tool, at, run, is_retry, *rest in context.session.query(sql, params):
        sample = CallSample(*rest)
        if sample.error_type != PROCESS_DIED:
            error = normalize_message(sample.error_message) or sample.error_type or sample.outcome
            found[service, error].append(_Failure(tool, at, sample, run, is_retry))
    return found


def _death_findings(context: DetectorContext) -> Iterator[Finding]:
    """Yield a finding for each tool that was running when its service's processes kept dying."""
    if sum(row.tool_faults for row in context.real_tools) < MIN_DEATHS:
        return
    where, params = scope_sql(context.session, context.recent_scope.replace(tool=None))
    sql = f"""
        SELECT service, tool, started_at, duration_seconds, host, {SAMPLE_COLUMNS}
        FROM calls WHERE {where} AND error_type = '{PROCESS_DIED}' AND {TOOL_FAULT}
        ORDER BY started_at DESC, id DESC LIMIT {_MAX_DEATHS_READ}"""
    by_service = defaultdict(list)
    for service, tool, at, seconds, host, *rest in context.session.query(sql, params):
        last_alive = at + timedelta(seconds=seconds or 0)
        by_service[service].append(_Failure(tool, last_alive, CallSample(*rest), host=host))
    for service, every in by_service.items():
        if not (deaths := _latest_death_cluster(context, service, every)):
            continue
        is_over = works_again(context, service, deaths[0].at + DEATHS_WITHIN)
        by_tool = _group_by_tool(service, deaths)
        for key, own in by_tool.items():
            if key in context.tools:
                what = (
                    f"The process died during {plural(len(deaths), 'call')} of the service, "
                    f"{len(own):,} of them to this tool, last at {moment(deaths[0].at)}."
                )
                severity: Severity = "medium" if is_over else "high"
                yield _finding(context, key, by_tool, what, severity, ongoing=not is_over)


def _latest_death_cluster(
    context: DetectorContext, service: str, deaths: list[_Failure]
) -> list[_Failure]:
    """Return the latest group of deaths that is too large to be a restart, the latest first."""
    groups: list[list[_Failure]] = []
    for death in sorted(deaths, key=lambda death: death.at, reverse=True):
        if not groups or groups[-1][-1].at - death.at > DEATHS_WITHIN:
            groups.append([])
        groups[-1].append(death)
    for group in groups:
        if len(group) >= MIN_DEATHS_ON_REPLACED_HOSTS or (
            len(group) >= MIN_DEATHS and not _were_replaced(context, service, group)
        ):
            return group
    return []


def _were_replaced(context: DetectorContext, service: str, deaths: list[_Failure]) -> bool:
    """Say whether other hosts took over from each of those that died."""
    last_death = {death.host: death.at for death in reversed(deaths)}
    scope = context.scope.replace(since=deaths[-1].at, service=service, tool=None)
    where, params = scope_sql(context.session, scope)
    sql = f"SELECT host, max(started_at) FROM calls WHERE {where} AND outcome = 'ok' GROUP BY host"
    last_success: dict[str | None, datetime] = dict(context.session.query(sql, params))
    # Calls that ran beside one that died may have started a little after it.
    came_back = any(
        last_success.get(host, at) - at > timedelta(seconds=10) for host, at in last_death.items()
    )
    return not came_back and bool(last_success.keys() - last_death.keys())


def _group_by_tool(service: str, failures: list[_Failure]) -> dict[ToolKey, list[_Failure]]:
    by_tool = defaultdict(list)
    for failure in failures:
        by_tool[service, failure.tool].append(failure)
    return by_tool


def _finding(
    context: DetectorContext,
    key: ToolKey,
    by_tool: dict[ToolKey, list[_Failure]],
    what: str,
    severity: Severity,
    *,
    ongoing: bool,
) -> Finding:
    """Return a `failing` finding about one tool's failures, whose summary opens with `what`."""
    samples = [failure.sample for failure in by_tool[key]]
    cause = commonest_cause(samples)
    row, alike = context.tools[key], [tool for _, tool in by_tool]
    return Finding(
        kind="failing",
        severity=severity,
        service=key[0],
        tool=key[1],
        summary=f"{what} The error: {cause.label()}{same_error_sentence(row, alike)}",
        evidence=failing_evidence(row, cause, alike),
        advice=cause.advice(),
        examples=cause.examples,
        ongoing=ongoing,
        conversations=len({sample.conversation for sample in samples} - {None}) or None,
    )
