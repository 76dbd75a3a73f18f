"""Finds identical calls that repeat in one conversation and keep getting the same result."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.detectors.context import MAX_EXAMPLES, DetectorContext
from tooltrace._analysis.detectors.recovery import tools_without_recurrence
from tooltrace._analysis.evidence import Loop
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import CONVERSATION, FAILED, scope_sql
from tooltrace._analysis.wording import about_tokens, plural

MIN_REPEATS = 4
# Repeating a call is polling if the result changes in the end. Once a tool has been polled this
# often, its repeats are a loop only if they last this many times its longest poll.
MIN_SUCCESSFUL_POLLS = 2
POLLING_FACTOR = 2
# Loops that wasted fewer calls than this are of low severity.
COSTLY_WASTE = 10

# A call that raised has no output, so its error is its result.
_RESULT = f"coalesce(output_hash, CASE WHEN {FAILED} THEN coalesce(error_message, error_type) END)"


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield a `loop` finding for each tool whose calls repeat with no change in the result."""
    if not any(row.calls >= MIN_REPEATS for row in context.tools.values()):
        return
    where, params = scope_sql(context.session, context.recent_scope.replace(tool=None))
    dialect = context.session.dialect
    call = "service, tool, conversation, arguments_hash"
    sql = f"""
        WITH placed AS (
            SELECT service, tool, {CONVERSATION} AS conversation, arguments_hash, id,
                started_at, output_tokens,
                {_RESULT} AS result, CASE WHEN {FAILED} THEN 1 ELSE 0 END AS failed,
                row_number() OVER (
                    PARTITION BY service, {CONVERSATION} ORDER BY started_at, id) AS place
            FROM calls WHERE {where} AND {CONVERSATION} IN (
                SELECT {CONVERSATION} FROM calls WHERE {where} AND arguments_hash IS NOT NULL
                GROUP BY {CONVERSATION}, tool, arguments_hash HAVING count(*) > 2)
        ), same_result AS (
            SELECT {call}, count(*) AS times, sum(failed) AS failed_times,
                min(place) AS first_place, max(place) AS last_place, max(id) AS example,
                max(started_at) AS last_at, coalesce(avg(output_tokens), 0) AS tokens
            FROM placed WHERE arguments_hash IS NOT NULL AND result IS NOT NULL
            GROUP BY {call}, result
        )
        SELECT service, tool, conversation, count(*), max(times),
            {dialect.arg_max("times", "last_place")},
            {dialect.arg_max("failed_times", "last_place")},
            {dialect.arg_max("last_place - first_place + 1", "last_place")},
            {dialect.arg_max("tokens", "last_place")}, max(last_at),
            {dialect.arg_max("example", "last_place")} AS last_example
        FROM same_result GROUP BY {call} HAVING max(times) > 1 ORDER BY last_example DESC"""
    repeats = defaultdict(list)
    for service, tool, *repeat in context.session.query(sql, params):
        repeats[service, tool].append(_Repeat(*repeat))
    found = {key: loops for key in context.tools if (loops := _select_loops(repeats[key]))}
    over = tools_without_recurrence(
        context, {key: max(loop.last_at for loop in found[key]) for key in found}
    )
    for key, loops in found.items():
        yield _finding(key, loops, ongoing=key not in over)


class _Repeat(NamedTuple):
    """The calls in one conversation that have the same tool and arguments."""

    conversation: str
    # How many different results they gave, and how many calls gave the commonest one.
    results: int
    most_alike: int
    # These are about the calls that gave its final result.
    times: int
    failed_times: int
    # How many of the conversation's calls there were from the first of them to the last.
    stretch: int
    tokens_each: float
    last_at: datetime
    example: str


def _select_loops(repeats: list[_Repeat]) -> list[_Repeat]:
    """Return the repeats of one tool that are loops and not polling, the longest first."""
    waits = [each.most_alike for each in repeats if each.most_alike > each.times]
    polling_limit = POLLING_FACTOR * max(waits) if len(waits) >= MIN_SUCCESSFUL_POLLS else 0
    loops = [
        each
        for each in repeats
        if each.times >= max(MIN_REPEATS, polling_limit)
        # Looking something up now and then in a long conversation is no loop.
        and each.stretch <= each.times**2
    ]
    return sorted(loops, key=lambda loop: -loop.times)


def _finding(key: ToolKey, loops: list[_Repeat], *, ongoing: bool) -> Finding:
    """Return the `loop` finding for one tool, given its loops with the longest first."""
    worst = loops[0]
    conversations = len({loop.conversation for loop in loops})
    wasted = sum(loop.times - 1 for loop in loops)
    wasted_failures = sum(loop.times - 1 for loop in loops if loop.failed_times)
    tokens = round(sum((loop.times - 1) * loop.tokens_each for loop in loops))
    cost = f" and {about_tokens(tokens)}" if tokens else ""
    if 2 * wasted_failures > wasted:
        advice = "Make the error say what to change, and that the same call will fail again."
    else:
        advice = (
            "Answer a repeat by saying that nothing has changed and what to do next, and cap "
            "identical calls in the agent."
        )
    return Finding(
        kind="loop",
        severity="medium" if wasted >= COSTLY_WASTE else "low",
        service=key[0],
        tool=key[1],
        summary=f"The same call got the same {'error' if worst.failed_times else 'result'} "
        f"{worst.times:,} times in conversation {worst.conversation}. Loops wasted "
        f"{plural(wasted, 'call')}{cost} in {plural(conversations, 'conversation')}.",
        evidence=Loop(
            conversation_id=worst.conversation,
            repeats=worst.times,
            conversations=conversations,
            wasted_calls=wasted,
            wasted_failures=wasted_failures,
            saved_tokens=tokens or None,
        ),
        advice=advice,
        examples=tuple(loop.example for loop in loops[:MAX_EXAMPLES]),
        ongoing=ongoing,
        conversations=conversations,
    )
