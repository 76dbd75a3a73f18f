"""Holds a finished record from elsewhere to this program's masking and `tooltrace.toml`."""

import json

from msgspec.structs import asdict, replace

from tooltrace._config.file import NO_RULES, ToolRules
from tooltrace._model.record import DEFAULT_OBJECTIVE, MAX_EVENTS, AttributeValue, CallRecord
from tooltrace._rules.masking import Masker, capture_arguments
from tooltrace._rules.masking.arguments import MAX_ARGUMENT_CHARS
from tooltrace._rules.outcomes.corrections import corrected, ends_of, verdict_of
from tooltrace._rules.outcomes.expected import is_expected
from tooltrace._rules.records import PreparedTool, cost_of

_MASKED_APART = {"arguments", "attributes", "events"}


def remask(record: CallRecord, tool: PreparedTool) -> CallRecord:
    """Return the record masked, cut and corrected. One that tooltrace wrote is unchanged."""
    masker = tool.masker()
    # This comes first, since masking may leave out the message.
    record = replace(record, expected=is_expected(verdict_of(record)))
    if tool.rules is not NO_RULES:
        record = with_rules(record, tool.rules)
    # The arguments and attributes go first, since the other texts may repeat their secrets.
    arguments = None if record.arguments is None else _masked_arguments(record.arguments, masker)
    attributes: dict[str, AttributeValue] = {}
    for key, value in record.attributes.items():
        attributes = masker.with_attribute(attributes, key, value)
    events = [
        masker.event(e.kind, e.at, e.message, e.error_type) for e in record.events[-MAX_EVENTS:]
    ]
    fields = {
        name: masker.field(name, value)
        for name, value in asdict(record).items()
        if value is not None and name not in _MASKED_APART
    }
    fields["arguments_complete"] &= masker.with_content and arguments == record.arguments
    return CallRecord(arguments=arguments, attributes=attributes, events=tuple(events), **fields)


def with_rules(record: CallRecord, rules: ToolRules) -> CallRecord:
    """Correct a record by what is left of its text, and fill its gaps from the tool's rules."""
    before = verdict_of(record)
    after = corrected(before, rules, ends_of(record.output_preview or ""))
    if after is not before:
        outcome, rule, kind, message, names = after[:5]
        details = {"error_type": kind, "error_message": message, "invalid_fields": names}
        record = replace(record, outcome=outcome, outcome_rule=rule, **details)
        record = replace(record, expected=is_expected(after))
    if record.cost is None and rules.cost is not None:
        cost = cost_of(rules.cost, record.outcome, record.attempts, record.cache_hit)
        record = replace(record, cost=cost)
    if record.objective == DEFAULT_OBJECTIVE and rules.objective is not None:
        record = replace(record, objective=rules.objective)
    return replace(
        record, category=record.category or rules.category, risk=record.risk or rules.risk
    )


def _masked_arguments(text: str, masker: Masker) -> str | None:
    if not masker.with_content:
        return None
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):  # A limit on the length of a span's attributes cuts it.
        given = text
    arguments = given if isinstance(given, dict) else {"input": given}
    captured = capture_arguments(arguments, masker.redactor, masker.hasher)
    masker.learn(captured.secrets)
    fits = len(text) <= MAX_ARGUMENT_CHARS and text.encode(errors="replace").decode() == text
    # Text that differs only in its spacing is kept as it came.
    is_same = captured.json != text and fits and _entries(text) == _entries(captured.json)
    return text if is_same else captured.json


def _entries(text: str) -> str:
    """Return JSON text in a form to compare, which keeps a key that is repeated to hide a value."""
    try:
        return repr(json.loads(text, object_pairs_hook=tuple))
    except (ValueError, RecursionError):
        return text
