"""Finds results that flood the model's context, or tell it nothing."""

from collections.abc import Iterator

from tooltrace._analysis.detectors.context import (
    MIN_CALLS,
    DetectorContext,
    example_ids,
    wanted_calls_sql,
    wanted_tools,
)
from tooltrace._analysis.detectors.recovery import Rates, recovery_times
from tooltrace._analysis.evidence import EmptyOutput, LargeOutput
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import scope_sql
from tooltrace._analysis.stats import binomial_p_value
from tooltrace._analysis.wording import about_tokens, percent
from tooltrace._model.record import Outcome

# The P95 is over a limit exactly when more than this share of the results are.
LARGE_SHARE = 0.05
# The P95 of fewer results than this is taken as large only if luck is an unlikely cause.
STEADY_P95_RESULTS = 200
_FEW_RESULTS_ALPHA = 0.01
# Empty results are a fault when they are this share, and significantly more than searches often
# give.
EMPTY_SHARE = 0.5
USUAL_EMPTY_SHARE = 0.3
MIN_EMPTY_RESULTS = 10
# These tools are a place for the model to write, and answer nothing by design.
SCRATCHPADS = {"think", "reflect", "scratchpad"}

# The size of a result that was not sent is NULL.
_EMPTY = "output_chars = 0 AND outcome = 'ok'"


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield the `large_output` and `empty_output` findings."""
    if not context.tools:
        return
    where, params = scope_sql(context.session, context.scope)
    sql = f"""
        SELECT service, tool, count(*) FILTER (WHERE output_chars > 0),
            count(*) FILTER (WHERE output_chars = 0 AND outcome = 'ok')
        FROM calls WHERE {where} AND (output_chars > $large OR output_chars = 0)
            AND outcome <> 'unknown_tool'
        GROUP BY service, tool"""
    rows = context.session.query(sql, params | {"large": context.large_output_chars})
    rows = [row for row in rows if row[:2] in context.tools]
    yield from _large_findings(context, [row[:2] for row in rows if row[2] >= MIN_CALLS])
    yield from _empty_findings(context, {row[:2]: row[3] for row in rows})


def _large_findings(context: DetectorContext, candidates: list[ToolKey]) -> Iterator[Finding]:
    """Yield a `large_output` finding for each candidate whose P95 result is over the limit."""
    if not candidates:
        return
    limit = context.large_output_chars
    source, params = wanted_calls_sql(context.session, context.scope, wanted_tools(candidates))
    sql = f"""
        SELECT service, tool, count(output_chars), count(*) FILTER (WHERE output_chars > $large),
            {context.session.dialect.quantile("output_chars", 0.95)}, max(output_chars),
            sum(output_tokens * (1 - $large / output_chars)) FILTER (WHERE output_chars > $large)
        FROM {source} AND outcome <> 'unknown_tool' GROUP BY service, tool"""
    large = {
        (service, tool): (
            results,
            over,
            round(p95),
            most,
            None if tokens is None else round(tokens),
        )
        for service, tool, results, over, p95, most, tokens in context.session.query(
            sql, params | {"large": limit}
        )
        if over > LARGE_SHARE * results
        and (
            results >= STEADY_P95_RESULTS
            or binomial_p_value(over, results, LARGE_SHARE / 2) < _FEW_RESULTS_ALPHA
        )
    }
    wanted = {key: {"large": limit} for key in large}
    latest = context.latest_samples(wanted, "output_chars > large")
    rates = {key: Rates(over / results, LARGE_SHARE) for key, (results, over, *_) in large.items()}
    ended = recovery_times(
        context, rates, "output_chars IS NOT NULL", "output_chars > large", wanted
    )
    spreads = context.conversation_spread(wanted, "output_chars > large")
    for key, (results, over, p95, most, tokens) in large.items():
        saving = f" Cutting them to that size would save {about_tokens(tokens)}." if tokens else ""
        yield Finding(
            kind="large_output",
            severity="low",
            service=key[0],
            tool=key[1],
            summary=f"{over:,} of {results:,} results were over {limit:,} characters. The P95 is "
            f"{p95:,} and the largest {most:,}, all of it read by the model.{saving}",
            evidence=LargeOutput(
                results=results,
                large_results=over,
                limit_chars=limit,
                p95_output_chars=p95,
                max_output_chars=most,
                saved_tokens=tokens,
            ),
            advice="Return less: page the result, or keep only the fields that the model uses and "
            "give it a way to ask for more.",
            examples=example_ids(latest[key]),
            ongoing=key not in ended,
            conversations=spreads[key].conversations,
        )


def _empty_findings(context: DetectorContext, counts: dict[ToolKey, int]) -> Iterator[Finding]:
    """Yield a finding for each tool whose empty results, in `counts`, are half or more."""
    mostly_empty = {}
    for key, empty in counts.items():
        row = context.tools[key]
        results = row.outcomes[Outcome.OK]
        if (
            # A tool with side effects may rightly return nothing.
            row.risk in (None, "read")
            and row.tool.lower().removesuffix("_tool") not in SCRATCHPADS
            and empty >= max(MIN_EMPTY_RESULTS, EMPTY_SHARE * results)
            and context.is_significantly_over(empty, results, USUAL_EMPTY_SHARE)
        ):
            mostly_empty[key] = (empty, results)
    latest = context.latest_samples(wanted_tools(mostly_empty), _EMPTY)
    rates = {
        key: Rates(empty / calls, USUAL_EMPTY_SHARE) for key, (empty, calls) in mostly_empty.items()
    }
    ended = recovery_times(context, rates, "outcome = 'ok'", "output_chars = 0")
    spreads = context.conversation_spread(wanted_tools(mostly_empty), _EMPTY)
    for key, (empty, results) in mostly_empty.items():
        if empty == results and context.tools[key].risk is None:
            advice = (
                "Return a sentence that says what was done or found. Without one the model "
                "cannot tell that the call worked, and may repeat it."
            )
        else:
            advice = (
                "In place of nothing, say what was searched and what to try next, and check "
                "whether the search is stricter than the description suggests."
            )
        yield Finding(
            kind="empty_output",
            severity="low",
            service=key[0],
            tool=key[1],
            summary=f"{empty:,} of {results:,} successful calls ({percent(empty / results)}) "
            "returned nothing to the model.",
            evidence=EmptyOutput(results=results, empty_results=empty),
            conversations=spreads[key].conversations,
            advice=advice,
            examples=example_ids(latest[key]),
            ongoing=key not in ended,
        )
