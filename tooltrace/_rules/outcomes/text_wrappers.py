"""Takes a result out of the text that an agent or a proxy has put around it."""

from itertools import islice

from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.envelopes import ResultParts
from tooltrace._rules.outcomes.structure_parser import WHOLE_CHARS, string_at

# Gemini CLI fences each block of text that comes from outside.
_FENCE = "<untrusted_context"
_fence_tag = lazy(r"<untrusted_context(?: [^<>\n]{0,100})?>\n?")
_CLOSING_TAG = "</untrusted_context>"
# Gemini CLI reports a flagged MCP result as this, the call as JSON, and the result as JSON.
_REPORT = "MCP tool '"
_report = lazy(r"MCP tool '[^\n']{1,200}' reported tool error for function call: ")
_reported_text = lazy(r'"text": ?(?=")')
# Proxies and hand-written loops pass on the `str` or `repr` of an MCP result or of its blocks.
_PRINTED = (
    *("meta=None ", "CallToolResult(", "root=CallToolResult("),
    *("[TextContent(", "TextContent(", "type='text' text="),
)
_printed_flag = lazy(r"\b(?:isError|is_error)=True\b[^'\"]{0,40}(?:'\w{1,20}'\)?)?$")
_printed_text = lazy(r"type='text',? text=")
# A result that was encoded as JSON once too often.
_ENCODED = '"{'
_OPENINGS = (_FENCE, _REPORT, _ENCODED, *_PRINTED)
# Looking at the first character alone spares most results the rest.
INITIALS = frozenset(opening[0] for opening in _OPENINGS)
_MAX_BLOCKS = 6


def open_text(text: str) -> ResultParts | None:
    """Return what is inside the wrapper that the text is in, if it is in one."""
    if not text.startswith(_OPENINGS):
        return None
    if text.startswith(_FENCE):
        return _open_fences(text)
    if text.startswith(_REPORT):
        return _open_report(text)
    if text.startswith(_ENCODED):
        return ResultParts(False, string_at(text, 0), None)
    starts = islice(_printed_text().finditer(text, 0, WHOLE_CHARS), _MAX_BLOCKS)
    blocks = _as_blocks([string_at(text, start.end()) for start in starts])
    return ResultParts(_printed_flag().search(text[-100:]) is not None, blocks, None)


def _open_fences(text: str) -> ResultParts | None:
    """Return the texts inside Gemini CLI's `<untrusted_context>` tags."""
    texts = []
    for piece in text.split(_CLOSING_TAG, _MAX_BLOCKS):
        if tag := _fence_tag().search(piece, 0, 200):
            texts.append(piece[tag.end() :].removesuffix("\n"))
    return ResultParts(False, _as_blocks(texts), None) if texts else None


def _open_report(text: str) -> ResultParts | None:
    """Return the result inside Gemini CLI's report of a flagged MCP call."""
    if not _report().match(text):
        return None
    reply = text.rpartition(" with response: ")[2]
    start = _reported_text().search(reply, 0, WHOLE_CHARS)
    return ResultParts(True, string_at(reply, start.end()), None) if start else None


def _as_blocks(texts: list[str]) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]
