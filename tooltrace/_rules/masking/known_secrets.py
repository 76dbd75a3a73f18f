"""Finds the values of a call's secret arguments wherever its other text repeats them."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import quote, quote_plus

from tooltrace._rules.masking.lazy_pattern import TextRange

MAX_SECRETS = 32
_MAX_FORMS = 400
_MIN_LENGTH = 4
# Shorter secrets are masked only as whole words: a PIN may also be the middle of an order number.
_DISTINCT_LENGTH = 8
# A secret is recognised by its start, so it is also found where the text stops halfway through it.
_PROBE_LENGTH = 24
_MAX_ESCAPED_LENGTH = 4096


def encoded_forms(secrets: Iterable[str]) -> tuple[str, ...]:
    """Return the secrets as given, and as JSON, `repr` and URLs would write them."""
    found: dict[str, None] = {}
    for secret in islice((s for s in secrets if len(s) >= _MIN_LENGTH), MAX_SECRETS):
        found[secret] = None
        if len(secret) > _MAX_ESCAPED_LENGTH or (secret.isascii() and secret.isalnum()):
            continue
        scheme, _, token = secret.partition(" ")
        encoded = secret.encode(errors="replace")
        forms = (
            token if scheme.lower() in {"bearer", "basic", "token"} else secret.strip(),
            json.dumps(secret)[1:-1],
            json.dumps(secret, ensure_ascii=False)[1:-1],
            repr(secret)[1:-1],
            quote(encoded, safe=""),
            quote_plus(encoded),
            # A tool may repeat a phone's or a card's number without its gaps.
            secret if any(map(str.isalpha, secret)) else "".join(filter(str.isdigit, secret)),
        )
        found.update((form, None) for form in forms if len(form) >= _MIN_LENGTH)
    return tuple(found)


def merge_secrets(known: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    """Return a call's secrets with `new` added.

    If there are too many, keep the first, which are the call's own, and the latest.
    """
    half, fresh = _MAX_FORMS // 2, set(new)
    later = (secret for secret in known[half:] if secret not in fresh)
    both = tuple(dict.fromkeys((*known[:half], *later, *new)))
    return both if len(both) <= _MAX_FORMS else both[:half] + both[-half:]


def find_known_secrets(text: str, known: tuple[str, ...]) -> Iterator[TextRange]:
    """Yield the range of each occurrence of a known secret, also one that is cut short."""
    for secret in filter(None, known):
        probe, resume = secret[:_PROBE_LENGTH], 0
        while (start := text.find(probe, resume)) >= 0:
            end = start + len(probe)
            while more := _common_prefix_length(
                text[end : end + 64], secret[end - start : end - start + 64]
            ):
                end += more
            resume = end - len(probe) + 1  # The next occurrence may overlap this one.
            if len(secret) >= _DISTINCT_LENGTH or _is_whole_word(text, start, end):
                yield start, end


def _is_whole_word(text: str, start: int, end: int) -> bool:
    """Say whether no letter or digit touches the range. An escape before it is no letter."""
    is_escape = start > 1 and text[start - 2] == "\\"
    neighbours = (text[start - 1] if start and not is_escape else "") + text[end : end + 1]
    return not any(char.isascii() and char.isalnum() for char in neighbours)


def _common_prefix_length(first: str, second: str) -> int:
    if first == second:
        return len(first)
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
