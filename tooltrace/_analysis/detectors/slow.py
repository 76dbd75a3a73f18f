"""Finds tools whose P95 is over their `p95_objective` in `tooltrace.toml`."""

from collections.abc import Iterator

from tooltrace._analysis.detectors.context import DetectorContext, example_ids, wanted_calls_sql
from tooltrace._analysis.detectors.recovery import Rates, recovery_times
from tooltrace._analysis.detectors.timeline import measured_duration_sql
from tooltrace._analysis.evidence import Slow
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.sql import IS_TIMED
from tooltrace._analysis.wording import duration, percent

# The P95 is over a limit exactly when more than this share of the calls are.
ALLOWED_SHARE = 0.05

_IS_OVER = "duration_seconds > allowed_seconds"


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield a `slow` finding for each tool with significantly too many calls over its limit."""
    wanted = {
        key: {"allowed_seconds": row.p95_objective}
        for key, row in context.tools.items()
        if row.p95_objective is not None
    }
    if not wanted:
        return
    measured = f"{IS_TIMED} AND {measured_duration_sql(context.session)}"
    source, params = wanted_calls_sql(context.session, context.scope, wanted)
    sql = f"""
        SELECT service, tool, count(*), count(*) FILTER (WHERE {_IS_OVER}),
            {context.session.dialect.quantile("duration_seconds", 0.95)}
        FROM {source} AND {measured} GROUP BY service, tool"""
    slow = {
        (service, tool): (calls, over, p95)
        for service, tool, calls, over, p95 in context.session.query(sql, params)
        if context.is_significantly_over(over, calls, ALLOWED_SHARE)
    }
    wanted = {key: wanted[key] for key in slow}
    latest = context.latest_samples(wanted, f"{measured} AND {_IS_OVER}")
    spreads = context.conversation_spread(wanted, f"{measured} AND {_IS_OVER}")
    rates = {key: Rates(over / calls, ALLOWED_SHARE) for key, (calls, over, _) in slow.items()}
    ended = recovery_times(context, rates, measured, _IS_OVER, wanted)
    for key, (calls, over, p95) in slow.items():
        allowed = context.tools[key].p95_objective
        yield Finding(
            kind="slow",
            severity="medium",
            service=key[0],
            tool=key[1],
            summary=f"Its P95 is {duration(p95)}, against an objective of {duration(allowed)}: "
            f"{over:,} of {calls:,} calls ({percent(over / calls)}) took longer than that.",
            evidence=Slow(
                calls=calls,
                slow_calls=over,
                p95_seconds=p95,
                p95_objective=allowed,
            ),
            advice="Compare the slow calls' arguments with the others'. Ask for less in one call, "
            "cache what repeats, or check the service behind it.",
            examples=example_ids(latest[key]),
            ongoing=key not in ended,
            conversations=spreads[key].conversations,
        )
