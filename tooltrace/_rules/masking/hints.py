"""Scans text cheaply for signs of secrets, so that the patterns run only where they might match."""

import re
import string

from tooltrace._rules.masking import commands, escapes, names, personal, secret_formats

# Each flag stands for one of the redactor's searches, and says that it might find something.
KEYS, CREDENTIALS, ASSIGNMENTS, COLOURS, LONG_NUMBERS, ESCAPES = 1, 2, 4, 8, 16, 32

_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_-").encode()
_RUNS = bytes(b"x"[0] if byte in _KEY_CHARACTERS else 0 for byte in range(256))
_KEY_RUN = "x" * secret_formats.MIN_KEY_RUN

# Folding turns `"Api-Key" =` into `apikey:`, so that one spelling stands for all.
_FOLD = bytes(range(256)).lower().replace(b"=", b":").replace(b">", b":").replace(b",", b":")
_DROPPED = b" \t\"'`\\*]_-.0123456789"
_ENDINGS = (*names.HINT_ENDINGS, "value", "selector")
# Starting with a literal lets the search skip from one colon to the next.
_find_ending = re.compile(
    f":(?<=[{''.join({ending[-1] for ending in _ENDINGS})}]:)"
    f"(?<=(?:{'|'.join({ending[-2:] for ending in _ENDINGS})}):)"
    f"(?:{'|'.join(f'(?<={ending}:)' for ending in _ENDINGS)})"
).search
_find_option = re.compile(r"-(?:-[A-Za-z]|(?<= -)pass)").search
_find_program = re.compile(commands.PROGRAMS).search
_find_short_option = re.compile(r"""-(?<=[ '"]-)[A-Za-z]""").search
_find_password = re.compile(r"pass(?:w|phrase|code|(?<=requirepass))").search
_find_token = re.compile(r"token(?:is|was|provided|(?<=authtoken))").search
_NOT_DIGITS = bytes(set(range(256)) - set(string.digits.encode()))
# Every digit becomes a zero, and what may stand between the groups of a number is dropped.
_ZEROS, _GAPS = bytes.maketrans(string.digits.encode(), b"0" * 10), b" -./()+?%"
_SHORT_NUMBER, _LONG_NUMBER = "0" * personal.MIN_DIGITS, "0" * 10
# A date, and the end of an id such as `gift_card_1234567`, are not personal under any name.
_HARMLESS_NUMBER = re.compile(
    rb"""0000(?:(?<=_0000)000|-00-00(?!0)(?:(?<=[:='"].{10})|(?<=[:,a-z] .{10})))"""
)
_find_number_name = re.compile("|".join(names.NUMBER_HINTS)).search
_find_chinese_name = re.compile("|".join(names.CHINESE_PERSONAL + names.CHINESE_NUMBER)).search


def hints_in(text: str) -> int:
    """Return flags for the searches that could find something in `text`."""
    hints = 0
    if text.isascii():
        data = text.encode()
    else:
        data = text.encode("ascii", "replace")
        if "密" in text or "令" in text or "钥" in text or "凭" in text or "：" in text:
            hints = ASSIGNMENTS
    if "[" in text and escapes.COLOUR_CODE().search(text):
        hints |= COLOURS
    if "\\" in text and escapes.ESCAPE().search(text):
        hints |= ESCAPES
    if len(data) >= secret_formats.MIN_KEY_RUN and _KEY_RUN in data.translate(_RUNS).decode():
        hints |= KEYS
    folded = data.translate(_FOLD, _DROPPED).decode()
    if len(data.translate(None, _NOT_DIGITS)) > 1:
        hints |= _hints_in_digits(text, data, folded)
    if (
        ("pass" in folded and _find_password(folded))
        or "secret" in folded
        or "apikey" in folded
        or "bearer" in folded
        or ("V" in text and "PRIVATE KEY" in text)
        or ("Y" in text and "IDENTIFIED BY" in text)
        or ("token" in folded and _find_token(folded))
        or (
            "-" in text
            and (_find_option(text) or (_find_short_option(text) and _find_program(text)))
        )
    ):
        return hints | CREDENTIALS | ASSIGNMENTS
    if ":" in folded:
        if _find_ending(folded) or "formdata;" in folded:
            hints |= ASSIGNMENTS
        if ("/" in text and "://" in text) or "code=" in text or "jdbc:" in text:
            hints |= CREDENTIALS
    return hints | CREDENTIALS if "@" in text else hints


def _hints_in_digits(text: str, data: bytes, folded: str) -> int:
    """Return the hints for what has digits: an escaped e-mail address, or a personal number."""
    has_address = ("40" in text or "64;" in text) and secret_formats.ESCAPED_AT().search(text)
    hints = CREDENTIALS if has_address else 0
    zeros = data.translate(_ZEROS, _GAPS).decode()
    if _SHORT_NUMBER not in zeros:
        return hints
    if _LONG_NUMBER in zeros or "+" in text or "%2" in text:
        hints |= LONG_NUMBERS
    others = _HARMLESS_NUMBER.sub(b"_", data.translate(_ZEROS)).translate(None, _GAPS)
    if _SHORT_NUMBER not in others.decode():
        return hints
    is_named = _find_number_name(folded) or (not text.isascii() and _find_chinese_name(text))
    return hints | ASSIGNMENTS if is_named else hints
