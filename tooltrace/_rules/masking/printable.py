"""Makes recorded text safe to print."""

import unicodedata

# Controls, invisible formatting (which includes bidi overrides), surrogates and line breaks.
_UNSAFE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def escape_unprintable(text: str) -> str:
    """Return text on one line, with whatever a terminal would act on or hide spelled out."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNSAFE_CATEGORIES
        else character
        for character in text
    )
