"""Reads which fields failed validation and what was expected, without the values given."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tooltrace._rules.masking.introspection import class_names, instance_attributes
from tooltrace._rules.masking.lazy_pattern import lazy

# A dotted field name, empty for the arguments as a whole, and what was expected of it.
FieldProblem = tuple[str, str]

_MAX_PROBLEMS = 50
_MAX_FIELDS = 10
_MAX_FIELD_CHARS = 64
_TYPE_TAGS = frozenset({"int", "str", "float", "bool", "bytes", "none", "decimal", "__root__"})
_CUSTOM_KINDS = ("value_error", "assertion_error", "type_error")
_PYDANTIC_ERRORS = frozenset({"pydantic_core.ValidationError", "pydantic.ValidationError"})

_pydantic_entry = lazy(r"(?m)^(?:(\S[^\n]{0,200})\n)?  (\S[^\n]{0,300}?) [\[(]type=")
_langgraph_entry = lazy(r"(?m)^ ?([^\s:]{1,200}): ([^\n]{1,300})")
_union_member = lazy(r"\[[^\n]*\]")
_quoted_tag = lazy(r"Input tag '.{0,300}' found")
_input_value = lazy(r", input_value=[^\n]*")
_named_in_prose = lazy(
    r"'([\w.]{1,64})' is (?:a )?required"
    r"|(?:keyword argument|values for argument|\(|Missing required parameters?[^\n:]{0,60}:)"
    r" ?\{?'([\w.]{1,64})'"
    r"|(?:[Pp]arameter|[Aa]rgument|field) [`']([\w.]{1,64})[`']"
    r"|Invalid `(\w{1,64})` parameter"
    r"|at `\$\.([\w.]{1,64})"
    r"|required (?:property|argument) [\"']([\w.]{1,64})[\"']|^params/(\w{1,64}) must "
    r"|validating /properties/(\w{1,64})"
)
# zod, as the TypeScript MCP SDK has printed it: at the end of each line, or as JSON.
_zod_path = lazy(r'(?m) at ([A-Za-z_$][\w$.\[\]-]{0,200})\r?$|"path": \[\s*("[^\]]{1,300})\]')
_zod_step = lazy(r"(?<![\w$-])[A-Za-z_$][\w$-]*")
_missing_properties = lazy(r"(?:missing|additional) properties:? \[([^\]\n]{1,500})")
_missing_arguments = lazy(r"required (?:positional|keyword-only) arguments?: ([^\n]{1,500})")


def problems_in_error(error: BaseException) -> list[FieldProblem]:
    """Return the problems of a pydantic error, version 1 or 2, and none for any other."""
    names = class_names(error)
    if _PYDANTIC_ERRORS.isdisjoint(names):
        return []
    source: Any = error
    if "pydantic_core.ValidationError" in names:
        entries = source.errors(include_url=False, include_context=False, include_input=False)
    else:
        entries = source.errors()
    return [
        _make_problem(entry["loc"], entry["msg"], entry["type"])
        for entry in entries[:_MAX_PROBLEMS]
    ]


def problems_in_schema_error(error: BaseException) -> list[FieldProblem]:
    """Return the problem of a jsonschema error, whose own text quotes the value."""
    if "jsonschema.ValidationError" not in class_names(error):
        return []
    held = instance_attributes(error)
    place, keyword = list(held["relative_path"]), held["validator"]
    if keyword in ("required", "additionalProperties"):
        expected = "Field required" if keyword == "required" else "Extra inputs are not permitted"
        return [
            _make_problem([*place, name], expected) for name in fields_in_prose(held["message"])
        ]
    return [_make_problem(place, f"Input should match {keyword} {held['validator_value']!r:.200}")]


def problems_in_entries(entries: list[Any]) -> list[FieldProblem]:
    """Return the problems of a pydantic error that was sent as JSON, as FastAPI sends it."""
    return [
        _make_problem([str(part) for part in place[1:] or place if type(part) is str], expected)
        for entry in entries[:_MAX_PROBLEMS]
        if type(entry) is dict
        and isinstance(place := entry.get("loc"), list | tuple)
        and type(expected := entry.get("msg")) is str
    ]


def problems_in_text(text: str) -> list[FieldProblem]:
    """Return the problems that pydantic or LangGraph wrote into a message."""
    if text.startswith("Error invoking tool"):
        entries = _langgraph_entry().findall(text.partition(" with error:\n")[2])
    else:
        entries = _pydantic_entry().findall(text.partition("\n")[2])
    return [
        _make_problem(_union_member().sub("[]", place).split("."), expected)
        for place, expected in entries[:_MAX_PROBLEMS]
    ]


def fields_in_prose(text: str) -> tuple[str, ...]:
    """Return the fields that a sentence names, as the common validators word it."""
    if ("nvalid arguments" in text or "→ at " in text) and (paths := _zod_path().findall(text)):
        steps = (_zod_step().findall("".join(path)) for path in paths)
        return _first_distinct(".".join(names)[:_MAX_FIELD_CHARS] for names in steps)
    if missing := _missing_properties().search(text):
        return _first_distinct(re.findall(r'"(\w{1,64})"', missing[1]))
    if missing := _missing_arguments().search(text):
        return _first_distinct(re.findall(r"'(\w+)'", missing[1]))
    return _first_distinct("".join(groups) for groups in _named_in_prose().findall(text))


def fields_of(problems: list[FieldProblem]) -> tuple[str, ...]:
    """Return the names of the first few fields that have a problem."""
    return _first_distinct(field for field, _ in problems)


def summary_of(problems: list[FieldProblem]) -> str:
    """Return the first few problems as one message: `field: what was expected; ...`."""
    lines = (f"{field}: {expected}" if field else expected for field, expected in problems)
    return "; ".join(list(dict.fromkeys(lines))[:_MAX_FIELDS])


def without_inputs(text: str) -> str:
    """Drop the values that pydantic quotes: it shortens them, which hides secrets from masking."""
    return _input_value().sub("]", text) if "input_value=" in text else text


def _make_problem(place: Sequence[object], expected: str, kind: str = "") -> FieldProblem:
    """Return the problem at a validator's location, without words that may quote the value."""
    parts = [str(part) for part in place]
    field = ".".join(part for at, part in enumerate(parts) if _is_field(part, outermost=not at))
    # pydantic passes on the words of a custom validator, which often quote the value.
    if kind in _CUSTOM_KINDS or expected.startswith(("Value error, ", "Assertion failed, ")):
        expected = "Rejected by its validator"
    return field[:_MAX_FIELD_CHARS], _quoted_tag().sub("Input tag found", expected)


def _is_field(part: str, *, outermost: bool) -> bool:
    """Say whether a part of a location is a field, and no list index or tag of a union's member."""
    if part.isdigit() or part == "__root__":
        return False
    is_class_name = part[:1].isupper() and part.isalnum()
    return outermost or (part.isidentifier() and part not in _TYPE_TAGS and not is_class_name)


def _first_distinct(fields: Iterable[str]) -> tuple[str, ...]:
    """Return the first few distinct names that are not empty."""
    return tuple(dict.fromkeys(filter(None, fields)))[:_MAX_FIELDS]
