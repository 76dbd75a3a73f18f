"""The one way to make a record, for a live call and an imported one alike.

Whatever is given to a builder is masked and cut as its field declares, before it is kept.
From the moment that it is told the tool's name, that tool's rules in `tooltrace.toml` apply.
"""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

from msgspec.structs import asdict, replace

from tooltrace._config.file import NO_FILE, NO_RULES, ConfigFile
from tooltrace._model.declaration import MAX_LABEL_CHARS, Text
from tooltrace._model.record import (
    DEFAULT_OBJECTIVE,
    FIELDS,
    MAX_ATTRIBUTES,
    MAX_EVENTS,
    NEVER_RAN,
    CallEvent,
    CallRecord,
    Outcome,
    with_event,
)
from tooltrace._rules.masking import (
    Hasher,
    Output,
    Redactor,
    SecretKeeper,
    capture_arguments,
    capture_attribute,
    capture_output,
    measure_output,
    message_text,
    result_text,
)
from tooltrace._rules.masking.arguments import MAX_ARGUMENT_CHARS
from tooltrace._rules.masking.names import kind_of
from tooltrace._rules.masking.redactor import CUT, REDACTED
from tooltrace._rules.masking.tokens import estimate_tokens
from tooltrace._rules.outcomes import SUCCESS, Verdict, result_content
from tooltrace._rules.outcomes.corrections import corrected, ends_of, has_lists, verdict_of

redactor_for = lru_cache(256)(Redactor)
_MAX_INVALID_FIELDS = 50
_FINGERPRINTED = re.compile(rf"(?s)(.*(?:{re.escape(REDACTED)}.*|{CUT}))#[0-9a-f]{{16}}")


class RecordBuilder(SecretKeeper):
    """`fields` holds what is known so far, and `output` what the latest attempt returned."""

    rules = NO_RULES
    # The head and tail of the result, for the tool's outcome lists.
    ends = ("", "")
    # The tool itself said that it failed, which outranks the file.
    has_declared_failure = False

    def __init__(
        self,
        redactor: Redactor,
        hasher: Hasher,
        with_content: bool,
        fields: dict[str, Any] | None = None,
        file: ConfigFile = NO_FILE,
    ) -> None:
        self.redactor = redactor
        self.hasher = hasher
        self.with_content = with_content
        self.fields = fields or {}
        self.file = file
        self.output: Output | None = None
        # The arguments were not a JSON object.
        self.is_unparsed = False

    def copy(self) -> "RecordBuilder":
        fields = self.fields.copy()
        twin = RecordBuilder(self.redactor, self.hasher, self.with_content, fields, self.file)
        twin.rules = self.rules
        return twin

    def note(self, facts: Mapping[str, Any]) -> None:
        """Set the fields that `facts` has a value for. Give `tool` before any content."""
        if "tool" in facts and self.file.tools:
            self._follow_rules_of(str(facts["tool"]))
        for name, value in facts.items():
            if value is not None:
                self.fields[name] = self.masked(name, value)

    def masked(self, name: str, value: Any) -> Any:
        """Return what the field `name` may hold of `value`."""
        field = FIELDS[name]
        if field.text is None or value is None:
            return value
        if not self.with_content and (field.text is Text.CONTENT or field.hashes_content):
            return None
        if field.type is not str:
            return tuple(map(self._label, value[:_MAX_INVALID_FIELDS]))
        text = value if isinstance(value, str) else str(value)
        if field.text is Text.IDENTIFIER:
            shown = self.redactor.label(text, MAX_LABEL_CHARS)
            return shown if shown is text else self._findable(text, self._label, shown)
        if field.text is Text.CONTENT or field.may_echo:
            return self.redactor.text(text, field.limit, self.secrets)
        return self.redactor.label(text, field.limit)

    def take_arguments(self, given: object) -> None:
        """Take a mapping or JSON text. Anything else is kept under `_unparsed`."""
        arguments = given if type(given) is dict else parse_arguments(given)
        if arguments is None:
            arguments, self.is_unparsed = {"_unparsed": given}, True
        if self.with_content:
            captured = capture_arguments(arguments, self.redactor, self.hasher, self.secrets)
            self.fields["arguments"], self.fields["arguments_hash"] = captured.json, captured.hash
            if captured.secrets:
                self.learn(captured.secrets)
        else:
            self.learn_from(arguments)
        if self.is_unparsed or not (self.with_content and captured.complete):
            self.fields["arguments_complete"] = False

    def take_result(self, result: object, *, has_message: bool = False) -> None:
        """`has_message` says that the call has a message, which may repeat the result's secrets."""
        content = result if type(result) is str else result_content(result)
        if has_message:
            self.learn_from(content)
        if self.rules is not NO_RULES and has_lists(self.rules):
            head, tail = ends_of(content)
            # The head may become the message.
            self.ends = head if type(content) in (str, bytes) else self.text_of(content), tail
        if self.with_content:
            self.output = capture_output(content, self.redactor, self.hasher, self.secrets)
            if type(content) is not str and REDACTED in (self.output.preview or ""):
                self.learn_from(content)
        else:
            self.output = measure_output(content)

    def take_head(self, head: str, chars: int) -> None:
        """Take the start of a result that came in pieces, and the length of them all."""
        last_piece = self.ends[1]
        self.take_result(head)
        self.ends = self.ends[0], last_piece
        if self.output is not None and chars != len(head):
            self.output = Output(chars, estimate_tokens(head, chars), self.output.preview)

    def take_shown(self, shown: object) -> None:
        """Take what the model was given, after a framework has cut or replaced the result."""
        self.fields["output_tokens"] = measure_output(result_content(shown)).tokens

    def set_attribute(self, key: object, value: object) -> None:
        name, attributes = message_text(key), self.fields.get("attributes", {})
        label = self._label(name)
        if label not in attributes and len(attributes) >= MAX_ATTRIBUTES:
            return
        kept = capture_attribute(name, value, self.redactor, self.secrets)
        if isinstance(kept, str) and REDACTED in kept:
            self.learn_from({name: value})
        # Nobody looks calls up by a password.
        if isinstance(kept, str) and REDACTED in kept and not kind_of(name):
            text = result_text(value)
            kept = self._findable(text, lambda part: self._attribute(name, part), kept)
        self.fields["attributes"] = attributes | {label: kept}

    def add_event(
        self,
        kind: Literal["failed_attempt", "progress"],
        at: datetime,
        message: str | None,
        error_type: str | None = None,
    ) -> CallEvent:
        texts = self.masked("error_message", message), self.masked("error_type", error_type)
        event = CallEvent(kind, at, *texts)
        self.fields["events"] = with_event(self.fields.get("events", ()), event)
        return event

    def correct(self, verdict: Verdict) -> Verdict:
        """Return the verdict on the latest attempt that stands under the tool's rules."""
        if self.rules is NO_RULES or self.has_declared_failure:
            return verdict
        return corrected(verdict, self.rules, self.ends)

    def build(
        self, verdict: Verdict, seconds: float | None, cost: float | None = None
    ) -> CallRecord:
        """Return the record. `cost` is the price of each attempt that ran."""
        fields = self.fields.copy()
        if self.rules is not NO_RULES:
            verdict, cost = self.correct(verdict), self.rules.cost if cost is None else cost
        if (output := self.output) is not None:
            fields["output_chars"] = output.chars
            fields["output_preview"] = output.preview
            fields["output_hash"] = output.hash
            fields.setdefault("output_tokens", output.tokens)
        fields["outcome"] = verdict.outcome
        if seconds is not None:
            fields["duration_seconds"] = seconds
            fields.setdefault("duration_inferred", False)
        if cost is not None:
            fields["cost"] = _cost_of(fields, cost)
        if verdict is not SUCCESS:
            fields["outcome_rule"] = verdict.rule
            if verdict.outcome is not Outcome.OK:
                fields["error_type"] = self.masked("error_type", verdict.error_type)
                fields["error_message"] = self.masked("error_message", verdict.message)
                fields["invalid_fields"] = self.masked("invalid_fields", verdict.invalid_fields)
        return CallRecord(**fields)

    def rebuild(self, record: CallRecord) -> CallRecord:
        """Hold a record from elsewhere to the same rules. One of our own comes out unchanged."""
        if self.file.tools:
            self._follow_rules_of(record.tool)
            record = self._as_ruled(record)
        claimed = asdict(record)
        if (text := claimed.pop("arguments")) is not None:
            self._take_recorded_arguments(text)
        for key, value in claimed.pop("attributes").items():
            self.set_attribute(key, value)
        for event in claimed.pop("events")[-MAX_EVENTS:]:
            self.add_event(event.kind, event.at, event.message, event.error_type)
        is_unchanged = self.with_content and self.fields.get("arguments") == text
        self.note(claimed | {"arguments_complete": record.arguments_complete and is_unchanged})
        self.fields["arguments_hash"] = self.masked("arguments_hash", record.arguments_hash)
        return CallRecord(**self.fields)

    def _follow_rules_of(self, tool: str) -> None:
        """What the caller notes about the tool outranks the file, and the stricter privacy wins."""
        rules = self.rules = self.file.rules_for(tool)
        self.with_content &= rules.capture_content
        if rules.redact:
            self.redactor = redactor_for(self.redactor.rules + rules.redact)
        declared = {"category": rules.category, "risk": rules.risk, "objective": rules.objective}
        self.note({name: value for name, value in declared.items() if name not in self.fields})

    def _as_ruled(self, record: CallRecord) -> CallRecord:
        """Return a finished record as the tool's rules judge what is left of its text."""
        before = verdict_of(record)
        after = corrected(before, self.rules, ends_of(record.output_preview or ""))
        if after is not before:
            outcome, rule, kind, message, names = after[:5]
            details = {"error_type": kind, "error_message": message, "invalid_fields": names}
            record = replace(record, outcome=outcome, outcome_rule=rule, **details)
        if record.cost is None and self.rules.cost is not None:
            record = replace(record, cost=_cost_of(asdict(record), self.rules.cost))
        if record.objective == DEFAULT_OBJECTIVE and self.rules.objective is not None:
            record = replace(record, objective=self.rules.objective)
        return record

    def _take_recorded_arguments(self, text: str) -> None:
        try:
            given = json.loads(text)
        except (ValueError, RecursionError):  # A limit on the length of attributes cuts it.
            given = text
        self.take_arguments(given if isinstance(given, dict) else {"input": given})
        fits = len(text) <= MAX_ARGUMENT_CHARS and text.encode(errors="replace").decode() == text
        masked = self.fields.get("arguments", text)
        # Written anew, the same arguments may be spaced otherwise. A repeated key may hide one.
        if masked != text and fits and _tokens(text) == _tokens(masked):
            self.fields["arguments"] = text

    def _label(self, text: str) -> str:
        return self.redactor.label(text, MAX_LABEL_CHARS)

    def _attribute(self, name: str, text: str) -> str:
        return str(capture_attribute(name, text, self.redactor, self.secrets))

    def _findable(self, text: str, mask: Callable[[str], str], shown: str | None = None) -> str:
        """Two conversations named by e-mail addresses must not become one."""
        shown = shown or mask(text)
        if shown == text:
            return shown
        earlier = _FINGERPRINTED.fullmatch(text) if len(text) < 1000 else None
        if earlier and mask(earlier[1]) == earlier[1]:
            return text
        return shown + self.hasher.fingerprint(text)


def parse_arguments(given: object) -> Mapping[str, object] | None:
    """Return the arguments, or None if they are not a JSON object. Nothing at all is none."""
    if isinstance(given, str | bytes):
        try:
            given = json.loads(given.strip() or "{}")
        except (ValueError, RecursionError):
            return None
    elif given is None:
        return {}
    return given if isinstance(given, Mapping) else None


def _cost_of(fields: Mapping[str, Any], price: float) -> float:
    was_free = bool(fields.get("cache_hit")) or fields["outcome"] in NEVER_RAN
    attempts: int = fields.get("attempts", 1)
    return price * (attempts - was_free)


def _tokens(text: str) -> object:
    try:
        return repr(json.loads(text, object_pairs_hook=tuple))
    except (ValueError, RecursionError):
        return text
