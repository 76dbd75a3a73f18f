"""Parses the model's arguments, and explains its mistakes so that it can correct them."""

import json
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import msgspec

from tooltrace._model.record import Outcome
from tooltrace._registry.entry import RegistryEntry
from tooltrace._rules.checks.definition import Schema
from tooltrace._rules.outcomes import Verdict, judge_bad_arguments

_MAX_PROBLEMS = 10
_MAX_NAMES = 30
_MAX_NAME_CHARS = 64
_JSON_KINDS = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class Rejection(NamedTuple):
    """Why a call does not run: a verdict for the record, and an explanation for the model."""

    verdict: Verdict
    explanation: str


def parse_or_reject(given: object) -> dict[str, Any] | Rejection:
    """Return the model's arguments as a dict, or a rejection if they are no JSON object.

    Models send nothing at all for a tool with no parameters, so that is no mistake.
    """
    if given is None or (isinstance(given, str | bytes) and not given.strip()):
        return {}
    if isinstance(given, str | bytes):
        try:
            given = msgspec.json.decode(given)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            cause = str(error).removeprefix("JSON is malformed: ")
            return _reject_malformed(
                "JSONDecodeError", f"the arguments are not valid JSON ({cause})"
            )
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    kind = "a number" if type(given) in {int, float} else _JSON_KINDS.get(type(given), "not one")
    return _reject_malformed("TypeError", f"the arguments must be a JSON object, and are {kind}")


def reject_unknown_tool(name: str, known: Collection[str]) -> Rejection:
    """Return the rejection of a name that is not registered, with the names that are."""
    name = name[:_MAX_NAME_CHARS]
    message = f"There is no tool named {name!r}."
    listing = f"The tools are: {_join_names(known)}." if known else "No tools are available."
    verdict = Verdict(Outcome.UNKNOWN_TOOL, "not_registered", "unknown_tool", message)
    return Rejection(verdict, " ".join(filter(None, [message, _suggestion(name, known), listing])))


def unknown_names(entry: RegistryEntry, arguments: Iterable[str]) -> list[str]:
    """Return the arguments that the tool does not take, or that the model may not set."""
    properties, hidden = entry.definition.schema["properties"], entry.definition.hidden
    return [n for n in arguments if n in hidden or not (entry.takes_any or n in properties)]


def reject_bad_arguments(
    entry: RegistryEntry, arguments: Mapping[str, object], unknown: list[str], error: Any
) -> Rejection | None:
    """Return the rejection of missing, unknown or invalid arguments, or None if there are none.

    It names every problem at once, so that one more try is enough. `error` is pydantic's.
    """
    schema = entry.definition.schema
    properties = schema["properties"]
    missing = [name for name in schema.get("required", ()) if name not in arguments]
    if not (missing or unknown or error):
        return None
    unknown = [name[:_MAX_NAME_CHARS] for name in unknown[:_MAX_PROBLEMS]]
    unused = [name for name in properties if name not in arguments]
    explanations = [
        f"{name}: required, {_describe_type(properties.get(name, {}))}" for name in missing
    ]
    explanations += [
        f"{name}: no such parameter {_suggestion(name, unused)}".strip() for name in unknown
    ]
    for problem in error.errors() if error else ():
        place = ".".join(map(str, problem["loc"]))
        if place not in missing:
            explanations.append(f"{place}: {problem['msg']}" if place else problem["msg"])
    explanation = (
        f"Invalid arguments for {entry.definition.name}. {'; '.join(explanations[:_MAX_PROBLEMS])}"
    )
    if unknown:
        explanation += f"\nIts parameters are: {_join_names(properties) or 'none'}."

    # The record is worded as for any other framework, with none of the values given.
    judged = judge_bad_arguments(error) if error else None
    recorded = [judged.message] if judged else [f"{name}: Field required" for name in missing]
    recorded += [f"{name}: Extra inputs are not permitted" for name in unknown]
    fields = dict.fromkeys([*(judged.invalid_fields if judged else missing), *unknown])
    message = "; ".join(filter(None, recorded))
    verdict = Verdict(
        Outcome.INVALID_ARGS, "bad_arguments", "ValidationError", message, tuple(fields)
    )
    return Rejection(verdict, explanation)


def _reject_malformed(error_type: str, message: str) -> Rejection:
    """Return the rejection of arguments that are not a JSON object."""
    verdict = Verdict(Outcome.INVALID_ARGS, "malformed_arguments", error_type, message)
    return Rejection(verdict, f"Invalid call: {message}. Send one JSON object, keyed by parameter.")


def _describe_type(part: Schema) -> str:
    """Return what a parameter takes in words, such as "of type string"."""
    if "enum" in part:
        return f"one of {json.dumps(part['enum'][:_MAX_NAMES], ensure_ascii=False, default=str)}"
    kinds = [option.get("format") or option.get("type") for option in part.get("anyOf", [part])]
    if None in kinds:
        return "as the schema describes it"
    return f"of type {' or '.join(map(str, kinds))}"


def _suggestion(given: str, known: Collection[str]) -> str:
    """Return "(Did you mean ...?)" with the nearest known name, or nothing if none is near."""
    folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(given.casefold(), folded, n=1)
    return f"(Did you mean {folded[nearest[0]]!r}?)" if nearest else ""


def _join_names(names: Collection[str]) -> str:
    """Join the first names with commas, and count the rest."""
    rest = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(list(names)[:_MAX_NAMES]) + rest
