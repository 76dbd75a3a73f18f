"""Normalizes error messages, so that those that differ only in ids and values become equal."""

import re
from functools import lru_cache

# A number, or an id with a digit in it. Python and both stores read this pattern alike.
_NUMBER_OR_ID = r"\b(?:[A-Za-z0-9_]+-)*[A-Za-z_]*[0-9]\w*(?:-\w+|[.,:/][0-9]\w*)*"
# A status or an exit code tells one fault from another, so it is kept.
_CODE = (
    r"(?i:\b(?:HTTP(?:/[0-9.]+)?|status(?:[ _]?code)?|code|error|returned|responded with)"
    r"[ :='\x22(\[]{0,4}[1-5][0-9][0-9]"
    r"|\b(?:exit(?:ed with)?[ _]?(?:code|status)|return ?code|errno|signal)"
    r"[ :='\x22(]{0,4}-?[0-9]{1,3}"
    r"|(?:状态码|退出码)(?:：|[ :=]{0,2})-?[0-9]{1,3}"
    r"|\b[45][0-9][0-9] (?:client error|server error|bad|unauthori[sz]ed|forbidden|too many"
    r"|internal|service|gateway))\b"
)
# Group 1 matches a code, which is kept. Any other match is replaced.
CODE_OR_NUMBER = f"({_CODE})|{_NUMBER_OR_ID}"
TRACEBACK = "Traceback (most recent call last)"

_MAX_CHARS = 200
_NUMBER = re.compile(r"[0-9]+(?:,[0-9]+)*(?:\.[0-9]+)?([A-Za-z]{0,2})")
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}(?:T[0-9:.Z]+)?|[0-9]+:[0-9]{2}:[0-9.,]+")
_CODE_OR_NUMBER = re.compile(CODE_OR_NUMBER, re.ASCII)
_URL = re.compile(r"\b[a-z][a-z0-9+]*://[!#-;=?-Z_a-z~]*[A-Za-z0-9/]", re.ASCII)
_PATH = re.compile(r"(?<![\w>/])(?:[A-Za-z]:|~|\.\.?)?(?:[/\\][\w.@-]*\w){2,}/?", re.ASCII)
_QUOTED = re.compile(r"""(?<![A-Za-z0-9])(?:'([^']*)'|"([^"]*)"|“([^”]*)”)(?![A-Za-z0-9])""")
# In quotes, a bare lower-case name is a key or a parameter, and tells one fault from another.
_NAME = re.compile(r"[a-z_][A-Za-z_]*|None(?:Type)?")


@lru_cache(maxsize=4096)
def normalize_message(message: str | None) -> str:
    """Return the message on one line, with its ids, numbers, addresses and values replaced."""
    text = (message or "").strip()
    if text.startswith(TRACEBACK):
        text = text.splitlines()[-1]
    text = " ".join(text.split())
    text = _QUOTED.sub(_normalize_quoted, text)
    text = _PATH.sub("<path>", _URL.sub("<url>", text))
    text = _CODE_OR_NUMBER.sub(_normalize_token, text)
    text = re.sub(r"(<id>|<n>)(?:, ?\1)+", r"\1, …", text)
    return text if len(text) <= _MAX_CHARS else text[: _MAX_CHARS - 1] + "…"


def _normalize_quoted(quoted: re.Match[str]) -> str:
    """Return a placeholder for a quoted value, but keep a quoted name or message."""
    whole = quoted[0]
    if len(whole) == 2 or _NAME.fullmatch(whole[1:-1]):
        return whole
    # A message that wraps a structure or another message keeps it.
    return whole if ": " in whole or len(whole) > 80 else f"{whole[0]}<value>{whole[-1]}"


def _normalize_token(token: re.Match[str]) -> str:
    """Return the placeholder for a time, number or id, but keep a status or exit code."""
    if token[1]:
        return token[1]
    if _DATE.fullmatch(token[0]):
        return "<time>"
    number = _NUMBER.fullmatch(token[0])
    return f"<n>{number[1]}" if number and number[1] in ("", "s", "ms", "KB", "MB") else "<id>"
