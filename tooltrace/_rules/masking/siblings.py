"""Finds the entry of a dict that another entry shows to be secret."""

from typing import Any

from tooltrace._rules.masking.assignments import is_long_number
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.masking.names import MAX_NAME, Kind
from tooltrace._rules.masking.redactor import Redactor

# In {"name": "DB_PASSWORD", "value": ...} one entry names the other.
_NAMES = ("name", "key", "Name", "Key")
# Where a browser tool fills in a form, one of these names the field that gets the value.
_LOCATORS = ("selector", "locator", "xpath", "element")
# These hold all sorts of words, as in {"type": "token"}, so only an unambiguous name counts.
_LABELS = ("field", "label", "placeholder", "target", "type", "id")
_OAUTH = ("grant_type", "redirect_uri", "code_verifier")
# The keys whose values another entry can show to be secret. Other dicts need no search.
DEPENDENT_KEYS = frozenset({"value", "Value", "text", "code"})
_DESCRIBING_KEYS = frozenset(_NAMES + _LOCATORS + _LABELS + _OAUTH)
_ANCESTORS = lazy(r".*(?:>|\s(?=[a-z]*[#.\[]))")
_WIDGET = lazy(r"(?i)(?:[\W_]?(?:field|input|text|box|element))+\W*$")


def secret_keys(entry: dict[Any, Any], redactor: Redactor) -> list[str]:
    """Return the keys whose values another entry shows to be secret.

    For `{"name": "DB_PASSWORD", "value": "..."}`, that is `value`.
    """
    if _DESCRIBING_KEYS.isdisjoint(entry):
        return []

    def texts(keys: tuple[str, ...]) -> list[str]:
        return [text[-MAX_NAME:] for key in keys if type(text := entry.get(key)) is str]

    found = ["code"] if any(key in entry for key in _OAUTH) else []
    locators = {redactor.kind_of(_field_name_in(text)) for text in texts(_LOCATORS)}
    kinds, keys = locators, ["value", "Value", "text"]
    if not any(locators) and ("value" in entry or "Value" in entry):
        labels = {redactor.kind_of(_field_name_in(text)) for text in texts(_LABELS)}
        kinds = (labels - {Kind.AMBIGUOUS, Kind.HEADER}) | {*map(redactor.kind_of, texts(_NAMES))}
        keys = ["value", "Value"]
    if any(kinds - {Kind.PERSONAL_IF_LONG}):
        found += keys
    elif Kind.PERSONAL_IF_LONG in kinds:
        found += (key for key in keys if _is_number(entry.get(key)))
    return [key for key in found if key in entry]


def _is_number(value: object) -> bool:
    """Say whether a value holds a number as long as a phone's or a card's."""
    return type(value) in (str, int, float) and is_long_number(str(value))


def _field_name_in(locator: str) -> str:
    """Return the field that a locator names: `password` for `#login > #password-input`."""
    if locator.isalnum() and locator.islower():
        return locator
    ancestors = _ANCESTORS().match(locator)
    return _WIDGET().sub("", locator[ancestors.end() if ancestors else 0 :])
