"""Applies this program's masking and `tooltrace.toml` to a finished record from elsewhere."""

import json

from msgspec.structs import asdict, replace

from tooltrace._config.file import NO_RULES, ToolRules
from tooltrace._model.record import DEFAULT_OBJECTIVE, MAX_EVENTS, AttributeValue, CallRecord
from tooltrace._rules.masking import Masker, capture_arguments
from tooltrace._rules.masking.arguments import MAX_ARGUMENT_CHARS
from tooltrace._rules.outcomes.corrections import (
    correct,
    correct_stored,
    head_and_tail,
    verdict_before_correction,
    verdict_of,
)
from tooltrace._rules.outcomes.expected import is_expected
from tooltrace._rules.outcomes.uncorrected import UncorrectedVerdict, fingerprint
from tooltrace._rules.records import PreparedTool, cost_of, uncorrected_fields

_MASKED_APART = {"arguments", "attributes", "events"}


def remask(record: CallRecord, tool: PreparedTool) -> CallRecord:
    """Return the record masked, cut and corrected. One that tooltrace wrote is unchanged."""
    masker = tool.masker()
    # This comes first, since masking may leave out the message.
    record = replace(record, expected=is_expected(verdict_of(record)))
    if tool.rules is not NO_RULES:
        record = with_rules(record, tool)
    # The arguments and attributes go first, since the other texts may repeat their secrets.
    arguments = None if record.arguments is None else _mask_arguments(record.arguments, masker)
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


def with_rules(record: CallRecord, tool: PreparedTool) -> CallRecord:
    """Correct a record by the tool's rules, and fill its gaps from them."""
    return _with_defaults(_correct_record(record, tool), tool.rules)


def _correct_record(record: CallRecord, tool: PreparedTool) -> CallRecord:
    """Correct a record by what is left of its text, which masking may then leave out."""
    if record.uncorrected_verdict is not None:
        return _adopt_correction(record, tool)
    before = verdict_before_correction(verdict_of(record), None, None)
    correction = correct(before, tool.rules, head_and_tail(record.output_preview or ""))
    if correction.key is None:
        return record
    after = correction.verdict
    return replace(
        record,
        outcome=after.outcome,
        outcome_rule=after.rule,
        error_type=after.error_type,
        error_message=after.message,
        invalid_fields=after.invalid_fields,
        expected=is_expected(after),
        **uncorrected_fields(before, correction, tool.masker(), tool.file),
    )


def _adopt_correction(record: CallRecord, tool: PreparedTool) -> CallRecord:
    """Credit an earlier correction to this program's file, if that file makes it too.

    Removing the phrase from this file then undoes the correction.
    """
    text = record.uncorrected_verdict
    if (note := UncorrectedVerdict.parse(text)) is None or tool.file.path is None:
        return record
    before = verdict_before_correction(verdict_of(record), text, record.uncorrected_message)
    if correct_stored(before, text, record.output_preview or "", tool.rules).key is None:
        return record
    adopted = note._replace(folder=fingerprint(tool.file.path.parent))
    return replace(record, uncorrected_verdict=str(adopted))


def _with_defaults(record: CallRecord, rules: ToolRules) -> CallRecord:
    """Return the record with the cost, objective, category and risk from `rules` that it lacks."""
    if record.cost is None and rules.cost is not None:
        cost = cost_of(rules.cost, record.outcome, record.attempts, record.cache_hit)
        record = replace(record, cost=cost)
    if record.objective == DEFAULT_OBJECTIVE and rules.objective is not None:
        record = replace(record, objective=rules.objective)
    return replace(
        record, category=record.category or rules.category, risk=record.risk or rules.risk
    )


def _mask_arguments(text: str, masker: Masker) -> str | None:
    """Return recorded arguments masked again, and teach `masker` their secrets."""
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
    is_same = (
        captured.json != text and fits and _comparable_json(text) == _comparable_json(captured.json)
    )
    return text if is_same else captured.json


def _comparable_json(text: str) -> str:
    """Return JSON text in a form that ignores spacing.

    Repeated keys are kept, since the first of two could hide a secret.
    """
    try:
        return repr(json.loads(text, object_pairs_hook=tuple))
    except (ValueError, RecursionError):
        return text
