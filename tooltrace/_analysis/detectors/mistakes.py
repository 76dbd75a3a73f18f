"""Mistakes that the model keeps making: one bad argument, or one invented name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from difflib import SequenceMatcher
from typing import NamedTuple

from tooltrace._analysis.calls import extent
from tooltrace._analysis.detectors.causes import SAMPLED_FAILURES
from tooltrace._analysis.detectors.survey import MIN_CALLS, Survey, example_ids
from tooltrace._analysis.detectors.tails import QUIET_CALLS, Rates, recoveries
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey, judged
from tooltrace._analysis.sql import JUDGED, within
from tooltrace._analysis.wording import percent, quoted
from tooltrace._model.record import UNKNOWN_TOOL, Outcome

# Models slip now and then. A field is at fault when it fails in credibly more calls than this.
BAD_ARGUMENT_SHARE = 0.02
MAX_FIELD_SETS = 5_000
# An invented name is a habit once it is this share of the service's calls.
INVENTED_SHARE = 0.001
MAX_INVENTED_NAMES = 5
# The habit is over when, at its old rate, this many more calls were due and none came.
MISSED_CHANCES = 9
# Below this likeness, the nearest real name is unlikely to be what the model meant.
MIN_LIKENESS = 0.6


def find(survey: Survey) -> Iterator[Finding]:
    yield from _bad_arguments(survey)
    yield from _invented_names(survey)


class _BadField(NamedTuple):
    name: str
    calls: int
    last_at: datetime
    others: list[str]
    # The calls in which this field or any of the others was invalid.
    failures: int


def _bad_arguments(survey: Survey) -> Iterator[Finding]:
    bad_fields = _bad_fields(survey)
    wanted = {key: {"last_at": field.last_at} for key, field in bad_fields.items()}
    rejected = "outcome = 'invalid_args' AND started_at <= last_at"
    latest = survey.latest(wanted, rejected, count=SAMPLED_FAILURES)
    rates = {
        key: Rates(field.failures / judged(survey.tools[key]), BAD_ARGUMENT_SHARE)
        for key, field in bad_fields.items()
    }
    over = recoveries(survey, rates, JUDGED, rejected, wanted)
    for key, field in bad_fields.items():
        calls = judged(survey.tools[key])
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
            evidence={
                "calls": calls,
                "failures": field.failures,
                "field": field.name,
                "field_failures": field.calls,
                "other_fields": field.others,
                "error_message": message,
            },
            advice=_argument_advice(quoted(field.name), message or ""),
            examples=example_ids(samples),
            ongoing=key not in over,
        )


def _bad_fields(survey: Survey) -> dict[ToolKey, _BadField]:
    """Return the worst field of each tool that has a bad one."""
    suspects = {
        key: judged(row)
        for key, row in survey.tools.items()
        if survey.is_credibly_over(
            row.outcomes[Outcome.INVALID_ARGS], judged(row), BAD_ARGUMENT_SHARE
        )
    }
    if not suspects:
        return {}
    where, params = within(survey.session, survey.scope)
    sql = f"""
        SELECT service, tool, invalid_fields, count(*) AS total, max(started_at) AS last_at
        FROM calls WHERE {where} AND outcome = 'invalid_args' AND tool IN $tools
        GROUP BY service, tool, invalid_fields
        ORDER BY total DESC, last_at LIMIT {MAX_FIELD_SETS}"""
    params["tools"] = {tool for _, tool in suspects}
    field_sets = defaultdict(list)
    for service, tool, fields, calls, last_at in survey.session.query(sql, params):
        field_sets[service, tool].append((set(fields), calls, last_at))
    found = {}
    for key, trials in suspects.items():
        counts: Counter[str] = Counter()
        for fields, calls, _ in field_sets[key]:
            counts.update(dict.fromkeys(fields, calls))
        bad = [
            name
            for name in sorted(counts, key=lambda name: (-counts[name], name))
            if survey.is_credibly_over(counts[name], trials, BAD_ARGUMENT_SHARE)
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


def _invented_names(survey: Survey) -> Iterator[Finding]:
    if not any(row.tool == UNKNOWN_TOOL and row.calls >= MIN_CALLS for row in survey.rows):
        return
    where, params = within(survey.session, survey.scope.replace(tool=None))
    dialect = survey.session.dialect
    sql = f"""
        SELECT service, tool, count(*) AS total, max(started_at),
            {dialect.arg_max("id", "started_at")}, {dialect.arg_min("id", "started_at")}
        FROM calls WHERE {where} AND outcome = 'unknown_tool'
        GROUP BY service, tool HAVING count(*) >= {MIN_CALLS} ORDER BY total DESC, service, tool"""
    service_calls: Counter[str] = Counter()
    for row in survey.rows:
        service_calls[row.service] += row.calls
    listed: Counter[str] = Counter()
    for service, name, calls, last_at, *ids in survey.session.query(sql, params):
        if calls < INVENTED_SHARE * service_calls[service] or listed[service] >= MAX_INVENTED_NAMES:
            continue
        listed[service] += 1
        if survey.scope.tool not in (None, UNKNOWN_TOOL, name):
            continue
        real = [row.tool for row in survey.real_tools if row.service == service]
        likeness, nearest = max(((_likeness(name, tool), tool) for tool in real), default=(0, None))
        advice = f"Remove any mention of {quoted(name)} from the prompt, or add that tool."
        if nearest == name:
            advice = (
                "Some agent is told of this tool but not given it. Add it to that agent's tools."
            )
        elif likeness >= MIN_LIKENESS:
            advice = (
                f"Look for {quoted(name)} in the prompt and descriptions. If it is not there, "
                f"rename {nearest} to it, or add it as an alias."
            )
        yield Finding(
            kind="unknown_tool",
            severity="medium",
            service=service,
            tool=UNKNOWN_TOOL,
            summary=f"The model called {quoted(name)} {calls:,} times, and had no such tool."
            + (f" The nearest real name is {nearest}." if nearest not in (None, name) else ""),
            evidence={"calls": calls, "name": name, "nearest": nearest},
            advice=advice,
            examples=tuple(dict.fromkeys(ids)),
            ongoing=_is_still_invented(survey, service, last_at, calls / service_calls[service]),
        )


def _is_still_invented(survey: Survey, service: str, last_at: datetime, share: float) -> bool:
    later = survey.scope.replace(since=last_at, service=service, tool=None)
    return extent(survey.session, later).calls <= max(QUIET_CALLS, MISSED_CHANCES / share)


def _likeness(one: str, other: str) -> float:
    """Compare letters as written and with the words sorted, so `order_get` is like `getOrder`."""
    words = [re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", name) for name in (one, other)]
    in_order = ["".join(sorted(map(str.lower, each))) for each in words]
    ratios = (SequenceMatcher(None, a, b).ratio() for a, b in ((one, other), in_order))
    return max(ratios) + (one == other)
