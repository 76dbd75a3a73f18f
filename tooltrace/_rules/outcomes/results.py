"""Judges a returned value: opens its wrappings, then applies the rules for text or for fields."""

from itertools import islice
from typing import Any

from tooltrace._guard import reraise_interrupt
from tooltrace._model.record import Outcome
from tooltrace._rules.masking.introspection import instance_attributes
from tooltrace._rules.outcomes import envelopes, text_wrappers
from tooltrace._rules.outcomes.envelopes import ResultParts, Unwrapped, unwrap
from tooltrace._rules.outcomes.exceptions import judge_exception
from tooltrace._rules.outcomes.field_rules import (
    BODY_KEYS,
    BODY_MESSAGE_KEYS,
    RULE_KEYS,
    judge_body,
    judge_fields,
)
from tooltrace._rules.outcomes.reasons import failure_verdict
from tooltrace._rules.outcomes.shell import judge_closing, judge_later_blocks
from tooltrace._rules.outcomes.structure_parser import StructureParser
from tooltrace._rules.outcomes.text_rules import judge_text
from tooltrace._rules.outcomes.verdict import FLAG_RULE, RETURNED_ERROR, SUCCESS, Verdict

_MAX_DEPTH = 8
_MAX_FIELDS = 200
_MAX_WRAPPER_FIELDS = 4
_END_BYTES = 32_000
_WRAPPER_KEYS = ("result", "output", "response", "content")
_KEYS = RULE_KEYS.union(_WRAPPER_KEYS)
_SCALARS = frozenset({type(None), bool, int, float})
_parser = StructureParser(_KEYS | BODY_MESSAGE_KEYS)


def judge_result(result: object) -> Verdict:
    """Apply the built-in rules. The answer is `SUCCESS` itself when none of them fires."""
    return judge_unwrapped(unwrap(result))


def judge_flagged(result: object) -> Verdict:
    """Judge a result that its framework marked as failed. The text only chooses which way."""
    return judge_unwrapped(unwrap(result), is_error=True)


def judge_unwrapped(result: Unwrapped, is_error: bool = False) -> Verdict:
    """Apply the built-in rules to a result. With `is_error`, they only choose how it failed."""
    value, envelope = result.value, result.envelope
    try:
        if is_error:
            _, content, structured = envelope or (True, value, None)
            return _judge_parts(ResultParts(True, content, structured), 0)
        if envelope is not None:
            verdict = _judge_parts(envelope, 0)
        else:
            verdict = _judge_string(value, 0) if type(value) is str else _judge_value(value, 0)
        if verdict is SUCCESS or issubclass(type(value), BaseException):
            return verdict
        return Verdict(*verdict[:5], is_guess=not (envelope and envelope.is_flagged))
    except Exception as fault:
        reraise_interrupt(fault)
        # Only the value's own code can raise here, and a value that cannot be read proves nothing.
        return Verdict(Outcome.ERROR, FLAG_RULE, RETURNED_ERROR) if is_error else SUCCESS


def _as_flagged(verdict: Verdict, content: object) -> Verdict:
    """Turn the verdict on a flagged result into a failure, keeping any more exact outcome."""
    if verdict.outcome is Outcome.OK:
        return failure_verdict(FLAG_RULE, _opening_text(content))
    return verdict._replace(rule=FLAG_RULE) if verdict.outcome is Outcome.ERROR else verdict


def _opening_text(content: object) -> str:
    """Return the text that a result opens with, from inside its blocks and wrappers."""
    text = envelopes.first_text(content) if type(content) is list else content
    if type(text) is not str:
        return ""
    parts = text_wrappers.open_text(text)
    return _opening_text(parts.content) if parts else text


def _judge_value(value: Any, depth: int) -> Verdict:
    """Judge a value of any type, by the rules that suit that type."""
    cls = type(value)
    if depth > _MAX_DEPTH:
        return SUCCESS
    if cls is str:
        return _judge_string(value, depth)
    if cls is dict:
        return _judge_structure(value, depth)
    if cls in _SCALARS:
        return SUCCESS
    if cls is bytes or cls is bytearray:
        ends = value if len(value) <= 2 * _END_BYTES else value[:_END_BYTES] + value[-_END_BYTES:]
        return _judge_string(ends.decode(errors="replace"), depth)
    if (parts := envelopes.open_envelope(value)) is not None:
        return _judge_parts(parts, depth)
    if cls is list:
        if texts := envelopes.texts_of(value):
            # A stated exit code outranks whatever the first block says.
            stated = judge_later_blocks(texts) if len(texts) > 1 else None
            return stated or _judge_value(texts[0], depth + 1)
        # A tool that returns rows reports its failure as a list of one small row.
        if len(value) == 1 and type(row := value[0]) is dict and len(row) <= 2:
            return _judge_value(row, depth + 1)
        return SUCCESS
    if issubclass(cls, str):
        return _judge_string(str.__str__(value), depth)
    if issubclass(cls, dict):
        return _judge_structure(dict(islice(dict.items(value), _MAX_FIELDS)), depth)
    if issubclass(cls, BaseException):
        return judge_exception(value)._replace(rule="returned_exception")
    return _judge_structure(instance_attributes(value), depth)


def _judge_string(text: str, depth: int) -> Verdict:
    """Judge text, which may be a wrapper, a structure that is written out, or prose."""
    if not text:
        return SUCCESS
    if text[0] in text_wrappers.INITIALS and (parts := text_wrappers.open_text(text)) is not None:
        return _judge_parts(parts, depth)
    if text[0] in "{[ \n" and (structure := _parser.read(text)) is not None:
        # A program may print a structure, and its shell tool add the exit code.
        closing = None if text[-1] == "}" else judge_closing(text)
        return closing or (_judge_value(structure, depth + 1) if structure else SUCCESS)
    return judge_text(text)


def _judge_structure(fields: dict[Any, Any], depth: int) -> Verdict:
    """Judge a dict by its own fields, or else by the result that it wraps."""
    keys = fields.keys()
    if keys.isdisjoint(_KEYS):
        if "text" in keys and (text := envelopes.first_text([fields])) is not None:
            return _judge_value(text, depth + 1)
        return judge_body(fields) if fields and keys <= BODY_KEYS else SUCCESS
    if keys.isdisjoint(_WRAPPER_KEYS):
        return judge_fields(fields)
    if (parts := envelopes.open_envelope(fields)) is not None:
        return _judge_parts(parts, depth)
    if (parts := envelopes.open_status_result(fields)) is not None:
        return _judge_parts(parts, depth)
    if (verdict := judge_fields(fields)) is not SUCCESS:
        return verdict
    for key in _WRAPPER_KEYS:
        inner = fields.get(key)
        # Beside other values, this one is data unless it has the shape of a tool's result.
        if inner is not None and (_is_only_field(key, fields) or _is_tool_result(inner)):
            return _judge_value(inner, depth + 1)
    return SUCCESS


def _is_only_field(key: str, fields: dict[Any, Any]) -> bool:
    """Say whether every other field is empty, as in `{"error": "", "response": ...}`."""
    return len(fields) <= _MAX_WRAPPER_FIELDS and all(
        value is None or (type(value) is str and not value) or (value is False and name in _KEYS)
        for name, value in fields.items()
        if name != key
    )


def _is_tool_result(value: object) -> bool:
    """Say whether a field's value is itself a framework's or an MCP result."""
    if type(value) is dict and value.get("isError") is True:
        return True
    return type(value) is not str and envelopes.open_envelope(value) is not None


def _judge_parts(parts: ResultParts, depth: int) -> Verdict:
    """Judge an opened result by its content, then its structured content, then its flag."""
    verdict = _judge_value(parts.content, depth + 1)
    if verdict is SUCCESS:
        verdict = _judge_value(parts.structured, depth + 1)
    return _as_flagged(verdict, parts.content) if parts.is_flagged else verdict
