"""Calls as `tooltrace calls --json` writes them."""

from typing import Any

from tooltrace._errors import InputError
from tooltrace._intake.received import Converted, Received
from tooltrace._intake.screen import Screen

NAME = "a call as `tooltrace calls --json` writes it"
_KEYS = frozenset({"tool", "started_at", "outcome"})


def recognises(value: dict[str, Any]) -> bool:
    return not _KEYS.isdisjoint(value)


def read(value: dict[str, Any], screen: Screen) -> Converted:
    try:
        return Converted([Received(screen.record(value), is_final=True)], 0, [])
    except InputError as error:
        raise InputError(f"not a valid call: {error}") from None
