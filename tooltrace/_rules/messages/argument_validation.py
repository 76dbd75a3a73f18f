"""Validates a call's arguments against the offered schema, as leniently as an agent loop may."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import islice
from typing import Any

from tooltrace._guard import ignoring
from tooltrace._model.record import Outcome
from tooltrace._rules.history import RecentCache
from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages.parts import ToolCallRequest, ToolDefinition
from tooltrace._rules.outcomes import Verdict, validation
from tooltrace._rules.outcomes.verdict import MALFORMED

_MAX_ERRORS = 20
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
# The first three can take unbounded time. The others could fail because a coerced value passes.
_UNCHECKED = ("pattern", "patternProperties", "uniqueItems", "not", "if", "unevaluatedProperties")
_validators: RecentCache[tuple[object, Any]] = RecentCache(256)


def judge_arguments(asked: ToolCallRequest, offer: ToolDefinition | None) -> Verdict | None:
    """Return a verdict if the arguments are bad. A schema that cannot be applied proves nothing."""
    arguments = parse_arguments(asked.arguments)
    if arguments is None:
        return MALFORMED
    if offer is None or offer.schema is None:
        return None
    errors = []
    with ignoring(Exception):
        errors = list(islice(_validator_of(offer.schema).iter_errors(arguments), _MAX_ERRORS))
    if not errors:
        return None
    problems = [p for error in errors for p in validation.problems_in_schema_error(error)]
    message, fields = validation.summary_of(problems), validation.fields_of(problems)
    return Verdict(Outcome.INVALID_ARGS, "bad_arguments", "ValidationError", message, fields)


def equals_coerced(given: object, other: object) -> bool:
    """Say whether `given` equals `other`, or does after coercion, as "1" does 1."""
    return given == other or other in _coerced_forms(given)


def _coerced_forms(value: object) -> list[object]:
    """Return the value, and what coercion can make of it."""
    forms = [value]
    if isinstance(value, str):
        with ignoring(ValueError):
            forms.append(float(value))
    elif isinstance(value, int | float):
        forms.append(json.dumps(value))
    if isinstance(value, str | int) and (flag := _BOOLEANS.get(str(value).lower())) is not None:
        forms.append(flag)
    return forms


def _validator_of(schema: Mapping[str, Any]) -> Any:
    """Return the cached lenient validator for a schema."""
    known = _validators.get(id(schema))
    if known is None or known[0] is not schema:
        kind, registry = _lenient_validator()
        # A schema that names its dialect would be checked by that dialect's strict rules.
        plain = {key: value for key, value in schema.items() if key != "$schema"}
        _validators.put(id(schema), known := (schema, kind(plain, registry=registry)))
    return known[1]


@cache
def _lenient_validator() -> tuple[Any, Any]:
    """Return a validator class that allows coercion, and a registry that fetches nothing.

    jsonschema is slow to import, so it is imported on first use.
    """
    from jsonschema import Draft202012Validator, validators  # type: ignore[import-untyped]
    from referencing import Registry

    strict = Draft202012Validator.VALIDATORS

    def coercing(keyword: str) -> Callable[..., Iterator[Any]]:
        """Return a check of `keyword` that passes if any coerced form of the value does."""

        def check(validator: Any, wanted: Any, value: object, schema: Any) -> Iterator[Any]:
            if keyword == "type" and isinstance(wanted, str):
                wanted = wanted.lower()  # Gemini writes its types in upper case.
            faults = partial(strict[keyword], validator, wanted, schema=schema)
            found = list(faults(value))
            if found and not (value is None and schema.get("nullable")):
                yield from (
                    found if all(list(faults(form)) for form in _coerced_forms(value)) else ()
                )

        return check

    def properties(validator: Any, wanted: Any, value: Any, schema: Any) -> Any:
        if isinstance(value, Mapping):  # Models write null for what they leave out.
            needed = _required_fields(schema)
            value = {key: v for key, v in value.items() if v is not None or key in needed}
        return strict["properties"](validator, wanted, value, schema)

    def required(validator: Any, wanted: Any, value: object, schema: Any) -> Any:
        return strict["required"](validator, _required_fields(schema), value, schema)

    keywords = dict.fromkeys(_UNCHECKED, lambda *_: ()) | {
        **{keyword: coercing(keyword) for keyword in ("type", "enum", "const")},
        "oneOf": strict["anyOf"],
        "properties": properties,
        "required": required,
    }
    return validators.extend(Draft202012Validator, keywords), Registry()


def _required_fields(schema: Mapping[str, Any]) -> list[str]:
    """Return the required fields that have no default.

    A strict schema requires every field, also those for which the function has a default.
    """
    known = schema.get("properties") or {}
    return [
        name
        for name in schema.get("required") or ()
        if not (isinstance(known.get(name), Mapping) and "default" in known[name])
    ]
