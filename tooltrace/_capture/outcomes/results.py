"""Judges a returned value: opens its wrappings, then applies the rules for text or for fields."""

from itertools import islice
from typing import Any

from tooltrace._capture.content.lazy_pattern import lazy
from tooltrace._capture.outcomes import envelopes
from tooltrace._capture.outcomes.attributes import stored
from tooltrace._capture.outcomes.exceptions import judge_exception
from tooltrace._capture.outcomes.field_rules import RULE_KEYS, judge_fields
from tooltrace._capture.outcomes.literals import Reader
from tooltrace._capture.outcomes.reasons import explain
from tooltrace._capture.outcomes.text_rules import judge_text
from tooltrace._capture.outcomes.verdict import MAX_MESSAGE, RETURNED_ERROR, SUCCESS, Verdict
from tooltrace._record import Outcome

_FLAG_RULE = "error_flag"
_MAX_DEPTH = 8
_MAX_FIELDS = 200
_WRAPPER_KEYS = ("result", "output", "response", "content")
_KEYS = RULE_KEYS.union(_WRAPPER_KEYS)
_SCALARS = frozenset({type(None), bool, int, float, bytes})
_reader = Reader(_KEYS)
# Some proxies pass on the `str` or `repr` of the MCP result that they got.
_PRINTED_RESULT = ("meta=None ", "CallToolResult(", "root=CallToolResult(")
_printed_flag = lazy(r"\b(?:isError|is_error)=True\b[^'\"]{0,40}(?:'\w{1,20}'\)?)?$")
_printed_text = lazy(r"TextContent\(type='text', text=")


def judge_result(result: object) -> Verdict:
    """Apply the built-in rules. The answer is `SUCCESS` itself when none of them fires."""
    try:
        if type(result) is dict and result.keys().isdisjoint(_KEYS):
            return SUCCESS
        return _judge(result, 0)
    except Exception:
        # Only the value's own code can raise here, and a value that cannot be read proves nothing.
        return SUCCESS


def judge_flagged(result: object) -> Verdict:
    """Judge a result that its framework marked as failed. The text only chooses which way."""
    try:
        return _judge_flagged(envelopes.result_content(result), 0)
    except Exception:
        return Verdict(Outcome.ERROR, _FLAG_RULE, RETURNED_ERROR)


def _judge_flagged(content: object, depth: int) -> Verdict:
    verdict = _judge(content, depth)
    if verdict.outcome is Outcome.OK:
        text = envelopes.first_text(content) if type(content) is list else content
        return explain(_FLAG_RULE, text if type(text) is str else "")
    return verdict._replace(rule=_FLAG_RULE) if verdict.outcome is Outcome.ERROR else verdict


def _judge(value: Any, depth: int) -> Verdict:
    cls = type(value)
    if depth > _MAX_DEPTH:
        return SUCCESS
    if cls is str:
        return _judge_string(value, depth)
    if cls is dict:
        return _judge_structure(value, depth)
    if cls in _SCALARS:
        return SUCCESS
    if (envelope := envelopes.enclosed(value)) is not None:
        if envelope["flagged"]:
            return _judge_flagged(envelope["content"] or envelope["structured"], depth + 1)
        return _judge_content(envelope["content"], envelope["structured"], depth)
    if cls is list:
        if (text := envelopes.first_text(value)) is not None:
            return _judge(text, depth + 1)
        # A tool that returns rows reports its failure as a list of one small row.
        if len(value) == 1 and type(row := value[0]) is dict and len(row) <= 2:
            return _judge(row, depth + 1)
        return SUCCESS
    if issubclass(cls, str):
        return _judge_string(str.__str__(value), depth)
    if issubclass(cls, dict):
        return _judge_structure(dict(islice(dict.items(value), _MAX_FIELDS)), depth)
    if issubclass(cls, BaseException):
        return judge_exception(value)._replace(rule="returned_exception")
    return _judge_structure(stored(value), depth)


def _judge_string(text: str, depth: int) -> Verdict:
    if not text:
        return SUCCESS
    if text[0] in "{[ \n" and (structure := _reader.read(text)) is not None:
        return _judge(structure, depth + 1)
    if text.startswith(_PRINTED_RESULT):
        inner = _printed_text().search(text, 0, 200)
        blocks = inner and _reader.read(
            "[{'content': " + text[inner.end() : MAX_MESSAGE].partition(", annotations=")[0] + "}]"
        )
        content = blocks[0].get("content") if type(blocks) is list and blocks else None
        flagged = _printed_flag().search(text[-100:])
        return _judge_flagged(content, depth + 1) if flagged else _judge(content, depth + 1)
    return judge_text(text)


def _judge_structure(fields: dict[Any, Any], depth: int) -> Verdict:
    if fields.keys().isdisjoint(_KEYS):
        return SUCCESS
    if envelopes.is_mcp_result(fields):
        structured = fields.get("structuredContent", fields.get("structured_content"))
        if fields.get("isError") is True or fields.get("is_error") is True:
            return _judge_flagged(fields["content"] or structured, depth + 1)
        return _judge_content(fields["content"], structured, depth)
    verdict = judge_fields(fields)
    if verdict is not None and verdict is not SUCCESS:
        return verdict
    for key in _WRAPPER_KEYS:
        if key in fields and _is_wrapped(fields[key], alone=len(fields) == 1):
            return _judge(fields[key], depth + 1)
    return SUCCESS


def _is_wrapped(inner: object, *, alone: bool) -> bool:
    """Beside other fields, a value is data unless it has the shape of a tool's result."""
    if alone:
        return True
    if type(inner) is dict:
        return envelopes.is_mcp_result(inner) or inner.get("isError") is True
    return envelopes.carries_error_flag(inner)


def _judge_content(content: object, structured: object, depth: int) -> Verdict:
    verdict = _judge(content, depth + 1)
    return _judge(structured, depth + 1) if verdict is SUCCESS else verdict
