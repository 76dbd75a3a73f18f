"""Calls as `tooltrace calls --json` writes them."""

from typing import Any

from tooltrace._errors import InputError
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.received import ConvertedSpans, ReceivedCall

NAME = "the output of `tooltrace calls --json`"
_KEYS = frozenset({"tool", "started_at", "outcome"})


def recognises(value: dict[str, Any]) -> bool:
    return len(_KEYS.intersection(value)) > 1


def read(value: dict[str, Any], sanitizer: Sanitizer) -> ConvertedSpans:
    try:
        return ConvertedSpans([ReceivedCall(sanitizer.parse_record(value), is_final=True)], 0, [])
    except InputError as error:
        raise InputError(f"not a valid call: {error}") from None
