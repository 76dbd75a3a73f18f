"""Makes error messages that differ only in their particulars equal."""

import re

# A number, or an id with a digit in it. Python and both stores read this pattern alike.
NUMBER_OR_ID = r"\b(?:[A-Za-z0-9_]+-)*[A-Za-z_]*[0-9]\w*(?:-\w+|[.,:/][0-9]\w*)*"

_MAX_CHARS = 200
_NUMBER = re.compile(r"[0-9]+(?:,[0-9]+)*(?:\.[0-9]+)?([A-Za-z]{0,2})")
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}(?:T[0-9:.Z]+)?|[0-9]+:[0-9]{2}:[0-9.,]+")
_NUMBER_OR_ID = re.compile(NUMBER_OR_ID, re.ASCII)
_URL = re.compile(r"\b[a-z][a-z0-9+]*://[!#-;=?-Z_a-z~]*[A-Za-z0-9/]", re.ASCII)
_PATH = re.compile(r"(?<![\w>/])(?:[A-Za-z]:|~|\.\.?)?(?:[/\\][\w.@-]*\w){2,}/?", re.ASCII)
_QUOTED = re.compile(r"""(?<![A-Za-z0-9])(?:'([^']*)'|"([^"]*)"|“([^”]*)”)(?![A-Za-z0-9])""")
# In quotes, a bare lower-case name is a key or a parameter, and tells one fault from another.
_NAME = re.compile(r"[a-z_][A-Za-z_]*|None(?:Type)?")


def fold(message: str | None) -> str:
    """Return the message on one line, with its ids, numbers, addresses and values replaced."""
    text = (message or "").strip()
    if text.startswith("Traceback (most recent call last)"):
        text = text.splitlines()[-1]
    text = " ".join(text.split())
    text = _QUOTED.sub(_fold_quoted, text)
    text = _PATH.sub("<path>", _URL.sub("<url>", text))
    text = _NUMBER_OR_ID.sub(_fold_token, text)
    text = re.sub(r"(<id>|<n>)(?:, ?\1)+", r"\1, …", text)
    return text if len(text) <= _MAX_CHARS else text[: _MAX_CHARS - 1] + "…"


def _fold_quoted(quoted: re.Match[str]) -> str:
    whole = quoted[0]
    if len(whole) == 2 or _NAME.fullmatch(whole[1:-1]):
        return whole
    # A message that wraps a structure or another message keeps it.
    return whole if ": " in whole or len(whole) > 80 else f"{whole[0]}<value>{whole[-1]}"


def _fold_token(token: re.Match[str]) -> str:
    if _DATE.fullmatch(token[0]):
        return "<time>"
    number = _NUMBER.fullmatch(token[0])
    return f"<n>{number[1]}" if number and number[1] in ("", "s", "ms", "KB", "MB") else "<id>"
