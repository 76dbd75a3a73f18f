"""A quick look that clears ordinary text, so that the patterns run only where they might match."""

import re
import string

from tooltrace._capture.content import names, shapes

KEYS, CREDENTIALS, ASSIGNMENTS = 1, 2, 4

_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_-").encode()
_RUNS = bytes(b"x"[0] if byte in _KEY_CHARACTERS else 0 for byte in range(256))
_KEY_RUN = b"x" * shapes.MIN_KEY_RUN

# Folding turns `"Api-Key" =` into `apikey:`, so that one spelling stands for all.
_FOLD = bytes(range(256)).lower().replace(b"=", b":").replace(b">", b":")
_DROPPED = b" \t\"'`\\*]_-.0123456789"
_ENDINGS = "|".join(f"(?<={ending}:)" for ending in (*names.HINT_ENDINGS, "value"))
_LAST_LETTERS = "|".join(sorted({ending[-2:] for ending in (*names.HINT_ENDINGS, "value")}))
_find_ending = re.compile(f":(?<=(?:{_LAST_LETTERS}):)(?:{_ENDINGS})".encode()).search
_find_stem = re.compile(rb"pass(?:w|phrase)|secret|apikey|bearer|token(?:is|was|to)").search


def hints_in(text: str) -> int:
    """Return flags for the searches that could find something in `text`."""
    data = text.encode("utf-8", "replace")
    folded = data.translate(_FOLD, _DROPPED)
    hints = 0
    if data.translate(_RUNS).find(_KEY_RUN) >= 0:
        hints = KEYS
    if _find_stem(folded) or (
        not text.isascii() and ("密" in text or "令" in text or "：" in text)
    ):
        return hints | CREDENTIALS | ASSIGNMENTS
    if "@" in text:
        hints |= CREDENTIALS
    if _find_ending(folded):
        hints |= ASSIGNMENTS
    if "-" in text and ("--" in text or "-u" in text):
        hints |= CREDENTIALS | ASSIGNMENTS
    if "://" in text:
        hints |= CREDENTIALS
    return hints
