"""Finds mistakes that the model keeps making: one bad argument, or one refused request."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.coding_agents import is_coding_agent
from tooltrace._analysis.detectors.causes import SAMPLED_FAILURES, commonest_cause
from tooltrace._analysis.detectors.context import DetectorContext, example_ids, wanted_tools
from tooltrace._analysis.detectors.recovery import Rates, recovery_times
from tooltrace._analysis.evidence import BadArgument
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey, judged_calls
from tooltrace._analysis.sql import JUDGED, scope_sql
from tooltrace._analysis.wording import percent, quoted
from tooltrace._model.record import Outcome

# Models slip now and then. A field is at fault when it fails in significantly more than this share
# of the calls.
BAD_ARGUMENT_SHARE = 0.02
MAX_FIELD_SETS = 5_000
# A coding agent's mistake is worth an instruction when it is in this many conversations, and in
# this share of those that use the tool.
RECURRING_CONVERSATIONS = 5
RECURRING_SHARE = 0.1

_REJECTED = "outcome = 'invalid_args'"


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield the `bad_argument` findings."""
    bad_fields = _bad_fields(context)
    yield from _bad_field_findings(context, bad_fields)
    yield from _recurring_mistakes(context, bad_fields)


class _BadField(NamedTuple):
    """The argument of a tool that fails validation most, and its other bad ones."""

    name: str
    calls: int
    last_at: datetime
    others: list[str]
    # The calls in which this field or any of the others was invalid.
    failures: int


def _bad_field_findings(
    context: DetectorContext, bad_fields: dict[ToolKey, _BadField]
) -> Iterator[Finding]:
    """Yield a `bad_argument` finding for each tool's worst field."""
    wanted = {key: {"last_at": field.last_at} for key, field in bad_fields.items()}
    rejected = f"{_REJECTED} AND started_at <= last_at"
    latest = context.latest_samples(wanted, rejected, count=SAMPLED_FAILURES)
    rates = {
        key: Rates(field.failures / judged_calls(context.tools[key]), BAD_ARGUMENT_SHARE)
        for key, field in bad_fields.items()
    }
    over = recovery_times(context, rates, JUDGED, rejected, wanted)
    spreads = context.conversation_spread(wanted, rejected)
    for key, field in bad_fields.items():
        calls = judged_calls(context.tools[key])
        samples = [sample for sample in latest[key] if field.name in sample.invalid_fields]
        message = samples[0].error_message if samples else None
        summary = (
            f"The argument {quoted(field.name)} failed validation in {field.calls:,} of "
            f"{calls:,} calls ({percent(field.calls / calls)})."
        )
        if message:
            summary += f" The latest error: {quoted(message, 200)}."
        if field.others:
            summary += f" Also failing: {', '.join(map(quoted, field.others[:3]))}."
        yield Finding(
            kind="bad_argument",
            severity="medium",
            service=key[0],
            tool=key[1],
            summary=summary,
            evidence=BadArgument(
                calls=calls,
                failures=field.failures,
                field=field.name,
                field_failures=field.calls,
                other_fields=field.others,
                error_message=message,
            ),
            advice=_argument_advice(quoted(field.name), message or ""),
            examples=example_ids(samples),
            ongoing=key not in over,
            conversations=spreads[key].conversations,
        )


def _bad_fields(context: DetectorContext) -> dict[ToolKey, _BadField]:
    """Return the worst field of each tool that has a bad one."""
    candidates = {
        key: judged_calls(row)
        for key, row in context.tools.items()
        if context.is_significantly_over(
            row.outcomes[Outcome.INVALID_ARGS], judged_calls(row), BAD_ARGUMENT_SHARE
        )
    }
    if not candidates:
        return {}
    where, params = scope_sql(context.session, context.scope)
    sql = f"""
        SELECT service, tool, invalid_fields, count(*) AS total, max(started_at) AS last_at
        FROM calls WHERE {where} AND outcome = 'invalid_args' AND tool IN $tools
        GROUP BY service, tool, invalid_fields
        ORDER BY total DESC, last_at LIMIT {MAX_FIELD_SETS}"""
    params["tools"] = {tool for _, tool in candidates}
    field_sets = defaultdict(list)
    for service, tool, fields, calls, last_at in context.session.query(sql, params):
        field_sets[service, tool].append((set(fields), calls, last_at))
    found = {}
    for key, trials in candidates.items():
        counts: Counter[str] = Counter()
        for fields, calls, _ in field_sets[key]:
            counts.update(dict.fromkeys(fields, calls))
        bad = [
            name
            for name in sorted(counts, key=lambda name: (-counts[name], name))
            if context.is_significantly_over(counts[name], trials, BAD_ARGUMENT_SHARE)
        ]
        if bad:
            found[key] = _BadField(
                name=bad[0],
                calls=counts[bad[0]],
                last_at=max(at for fields, _, at in field_sets[key] if bad[0] in fields),
                others=bad[1:],
                failures=sum(calls for fields, calls, _ in field_sets[key] if fields & set(bad)),
            )
    return found


def _argument_advice(field: str, message: str) -> str:
    """Return advice for a field that the error calls unexpected, missing or else malformed."""
    if re.search(r"unexpected|extra|additional|not permitted", message, re.IGNORECASE):
        return f"The model expects a parameter {field}. Accept it, or name the right one instead."
    if re.search(r"required|missing|缺少|必填", message, re.IGNORECASE):
        return (
            f"The model leaves {field} out. Give it a default, or mark it as required in the "
            "schema and show it in an example call in the description."
        )
    return (
        f"Describe {field} in the schema with its format or allowed values and an example, or "
        "accept the form that the model keeps sending."
    )


def _recurring_mistakes(
    context: DetectorContext, explained: Collection[ToolKey]
) -> Iterator[Finding]:
    """Yield a coding agent's commonest mistake with each tool, if it makes it again and again."""
    candidates = wanted_tools(
        key
        for key, row in context.tools.items()
        if is_coding_agent(row.service) and row.model_mistakes >= RECURRING_CONVERSATIONS
        if key not in explained
    )
    latest = context.latest_samples(candidates, _REJECTED, count=SAMPLED_FAILURES)
    used = context.conversation_spread(candidates, JUDGED)
    for key in candidates:
        cause, calls = commonest_cause(latest[key]), judged_calls(context.tools[key])
        conversations = len({sample.conversation for sample in cause.samples} - {None})
        needed = max(RECURRING_CONVERSATIONS, RECURRING_SHARE * (used[key].conversations or 0))
        if conversations < min(needed, SAMPLED_FAILURES / 4) or not cause.message:
            continue
        count = len(cause.samples)
        over = recovery_times(context, {key: Rates(count / calls, 0)}, JUDGED, _REJECTED)
        yield Finding(
            kind="bad_argument",
            severity="medium" if count > BAD_ARGUMENT_SHARE * calls else "low",
            service=key[0],
            tool=key[1],
            summary=f"It refused {context.tools[key].model_mistakes:,} of {calls:,} calls for what "
            f"the model sent, and one mistake recurs. {cause.sentence()}",
            evidence=BadArgument(
                calls=calls,
                failures=round(context.tools[key].model_mistakes * count / cause.sampled),
                field=None,
                field_failures=0,
                other_fields=[],
                error_message=cause.example_message,
            ),
            advice=cause.advice(),
            examples=cause.examples,
            ongoing=key not in over,
            conversations=conversations,
        )
