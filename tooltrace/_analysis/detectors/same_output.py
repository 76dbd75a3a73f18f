"""Finds tools whose results used to vary, and are now all the same.

That is usually an outage in words that no outcome rule knows, such as "Back soon".
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.detectors.context import (
    DetectorContext,
    WantedTools,
    example_ids,
    wanted_calls_sql,
    wanted_tools,
)
from tooltrace._analysis.evidence import SameOutput, timestamp
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.suggestions import Suggestion, list_suggestions
from tooltrace._analysis.wording import moment, plural, quoted

# The one result went to this many different arguments, and as many calls came before it.
MIN_ARGUMENTS = 10
MIN_EARLIER_RESULTS = 5
# One call in this many may still get another result, as from a replica that works.
STRAY_EVERY = 5
# Results come in streaks, so a repeat is taken to be at least this likely, and likelier still
# for a result that the tool gave before, such as "no matches".
NEW_REPEAT_CHANCE = 0.3
KNOWN_REPEAT_CHANCE = 0.75

# Enough calls to hold `MIN_ARGUMENTS` results, even if most are failures or cache hits.
_PREVIEW_CALLS = 100
# A cache goes on giving the old results.
_ANSWERED = "outcome = 'ok' AND output_hash IS NOT NULL AND NOT coalesce(cache_hit, false)"
_LATEST_FIRST = "PARTITION BY service, tool ORDER BY started_at DESC, id DESC"
# Each suggestion compares a call with thousands of others.
_MAX_SUGGESTIONS = 10


class _Streak(NamedTuple):
    """A tool's calls since one result began to repeat, and its calls before that."""

    since: datetime
    calls: int
    repeats: int
    arguments: int
    earlier_calls: int
    earlier_repeats: int
    earlier_results: int
    preview: str | None
    chars: int | None


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield a `same_output` finding for each tool that now gives one result to any arguments."""
    wanted = _add_streak_starts(context, _drop_constant_tools(context, _repeating_tools(context)))
    streaks = {key: own for key, own in _read_streaks(context, wanted) if _is_outage(context, own)}
    latest = context.latest_samples(
        {key: wanted[key] for key in streaks}, f"{_ANSWERED} AND output_hash = repeated"
    )
    spreads = context.conversation_spread(
        {key: wanted[key] for key in streaks},
        f"{_ANSWERED} AND output_hash = repeated AND started_at >= streak_start",
    )
    busiest = sorted(streaks, key=lambda key: (-streaks[key].repeats, key))[:_MAX_SUGGESTIONS]
    for key, streak in streaks.items():
        suggestion = _suggestion(context, example_ids(latest[key])) if key in busiest else None
        # A result with no preview may only not have been captured or sent.
        result = ", which is empty" if streak.chars == 0 else ""
        result = f": {quoted(streak.preview)}" if streak.preview else result
        yield Finding(
            kind="same_output",
            severity="high",
            service=key[0],
            tool=key[1],
            summary=f"Its results used to vary, but since {moment(streak.since)}, "
            f"{streak.repeats:,} of {streak.calls:,} calls with {streak.arguments:,} different "
            f"arguments got one result{result}. They count as successes.",
            evidence=SameOutput(
                started_at=timestamp(streak.since),
                calls=streak.calls,
                same_results=streak.repeats,
                different_arguments=streak.arguments,
                calls_before=streak.earlier_calls,
                different_results_before=streak.earlier_results,
                result=streak.preview,
                config_lines=suggestion.lines if suggestion else None,
            ),
            advice=f"Check the service or data behind it. {_config_advice(suggestion)}",
            examples=example_ids(latest[key]),
            conversations=spreads[key].conversations,
        )


def _repeating_tools(context: DetectorContext) -> WantedTools:
    """Return the tools whose latest calls nearly all got one result, with that result's hash."""
    tools = wanted_tools(
        key for key, row in context.tools.items() if row.calls >= 2 * MIN_ARGUMENTS
    )
    if not tools:
        return {}
    source, params = context.latest_calls_sql(tools, _PREVIEW_CALLS)
    sql = f"""
        SELECT service, tool, output_hash FROM (
            SELECT service, tool, output_hash, row_number() OVER ({_LATEST_FIRST}) AS recency
            FROM {source} AND {_ANSWERED}
        ) AS ranked WHERE recency <= {MIN_ARGUMENTS} GROUP BY service, tool, output_hash
        HAVING count(*) >= {MIN_ARGUMENTS - MIN_ARGUMENTS // STRAY_EVERY}"""
    return {row[:2]: {"repeated": row[2]} for row in context.session.query(sql, params)}


def _drop_constant_tools(context: DetectorContext, wanted: WantedTools) -> WantedTools:
    """Drop the tools that always say the same, before anything costly is asked about them."""
    if not wanted:
        return {}
    source, params = wanted_calls_sql(context.session, context.scope, wanted)
    sql = f"""
        SELECT service, tool FROM {source} AND {_ANSWERED} AND output_hash <> repeated
        GROUP BY service, tool HAVING count(*) >= {MIN_EARLIER_RESULTS}"""
    return {key: wanted[key] for key in context.session.query(sql, params)}


def _add_streak_starts(context: DetectorContext, wanted: WantedTools) -> WantedTools:
    """Return the tools with `streak_start` added: the time at which the repeats began.

    Going back from the latest call, that is where the repeats most outweigh the other results.
    """
    if not wanted:
        return {}
    source, params = wanted_calls_sql(context.session, context.scope, wanted)
    # The last term gives a tie to the later start, in both stores.
    sql = f"""
        SELECT service, tool, {context.session.dialect.arg_max("started_at", "score")} FROM (
            SELECT service, tool, started_at,
                sum(CASE WHEN output_hash = repeated THEN 1 ELSE {1 - STRAY_EVERY} END)
                    OVER ({_LATEST_FIRST} ROWS UNBOUNDED PRECEDING)
                - row_number() OVER ({_LATEST_FIRST}) / 1e9 AS score
            FROM {source} AND {_ANSWERED}
        ) AS scored GROUP BY service, tool"""
    rows = context.session.query(sql, params)
    return {row[:2]: {**wanted[row[:2]], "streak_start": row[2]} for row in rows}


def _read_streaks(
    context: DetectorContext, wanted: WantedTools
) -> Iterator[tuple[ToolKey, _Streak]]:
    """Yield each tool's counts of calls and results, before and since its `streak_start`."""
    if not wanted:
        return
    source, params = wanted_calls_sql(context.session, context.scope, wanted)
    during, before = "started_at >= streak_start", "started_at < streak_start"
    same = "output_hash = repeated"
    sql = f"""
        SELECT service, tool, min(streak_start),
            count(*) FILTER (WHERE {during}), count(*) FILTER (WHERE {during} AND {same}),
            count(DISTINCT arguments_hash) FILTER (WHERE {during} AND {same}),
            count(*) FILTER (WHERE {before}), count(*) FILTER (WHERE {before} AND {same}),
            count(DISTINCT output_hash) FILTER (WHERE {before}),
            {context.session.dialect.arg_max("output_preview", "started_at", same)},
            {context.session.dialect.arg_max("output_chars", "started_at", same)}
        FROM {source} AND {_ANSWERED} GROUP BY service, tool"""
    for service, tool, *figures in context.session.query(sql, params):
        yield (service, tool), _Streak(*figures)


def _is_outage(context: DetectorContext, streak: _Streak) -> bool:
    """Say whether results varied before the streak, and now repeat significantly too often."""
    if (
        min(streak.arguments, streak.earlier_calls) < MIN_ARGUMENTS
        or streak.earlier_results < MIN_EARLIER_RESULTS
        or streak.earlier_repeats > streak.earlier_calls / 2
    ):
        return False
    usual = KNOWN_REPEAT_CHANCE if streak.earlier_repeats else NEW_REPEAT_CHANCE
    # Asking the same again proves nothing, so only different arguments count.
    others = (streak.calls - streak.repeats) * streak.arguments // streak.repeats
    return context.is_significantly_over(streak.arguments, streak.arguments + others, usual)


def _suggestion(context: DetectorContext, ids: Sequence[str]) -> Suggestion | None:
    """Return the lines that make the repeated result an error, given calls that got it."""
    calls = list(context.session.records("id IN $ids", {"ids": ids}, limit=1))
    return list_suggestions(context.session, calls[0], context.file).get("error") if calls else None


def _config_advice(suggestion: Suggestion | None) -> str:
    """Return the sentence on how to have the repeated result counted as a failure."""
    if suggestion is None:
        return "If this result is a failure, have the tool raise an error in its place."
    table, rule = suggestion.lines.splitlines()
    return (
        f"To count this result as a failure, put {rule} under {table} "
        f"{'in' if suggestion.has_table else 'at the end of'} tooltrace.toml, "
        f"which changes {plural(suggestion.changed_calls, 'stored call')}."
    )
