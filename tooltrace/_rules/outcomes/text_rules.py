"""Judges text by how it opens and closes. An error that is mentioned in between does not count."""

import re
from collections.abc import Collection

from tooltrace._model.record import Outcome
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes import cue_words, http_bodies, shell
from tooltrace._rules.outcomes.opening_patterns import OPENINGS
from tooltrace._rules.outcomes.reasons import CLASS_NAME, failure_verdict
from tooltrace._rules.outcomes.short_reply_patterns import SHORT_REPLIES
from tooltrace._rules.outcomes.verdict import MAX_MESSAGE, SUCCESS, Verdict

HEAD_CHARS = 300
# A document may well open with "Cannot" or "Invalid". A result this short is a reply.
SHORT_CHARS = 500
_FRAMED = ("<", *shell.HEADERS)

# These rules fix the outcome. For the others, the message's wording decides it.
_OUTCOMES = {
    "unknown_tool": Outcome.UNKNOWN_TOOL,
    "refusal": Outcome.DENIED,
    "interrupted": Outcome.CANCELLED,
    "bad_call": Outcome.INVALID_ARGS,
    "timed_out": Outcome.TIMEOUT,
}

# Blank space, colours, emoji and brackets, then what some tools put before every result.
_LEAD = (
    r"(?:[\s\[(<*【\u2139\u2190-\u2bff\ufe0f\ufeff\U0001f000-\U0001faff]|\x1b\[[\d;]{0,12}m"
    r'|"(?=\w[^"]*+"$)|b[\'"](?=\w))*+'
)
_PREAMBLE = (
    r"(?:(?:observation:|execution result of \[\w{1,60}\]:|#{1,3} [\w ]{1,30} failed\n"
    r"|### result\n|\w{1,40}(?: for [^\n]{1,200})?\] result:|command executed in terminal [^\n]*+\n"
    rf"|{shell.METADATA}[^\n]*+\n){_LEAD}){{0,4}}+"
)


def _combine_rules(rules: dict[str, tuple[str, ...]]) -> str:
    """Return one pattern for all the rules, whose last matched group names the rule."""
    # The named group comes last, which lets the engine reject an alternative by its first letter.
    return "|".join(f"(?:{'|'.join(patterns)})(?P<{rule}>)" for rule, patterns in rules.items())


_opening = lazy(f"{_LEAD}{_PREAMBLE}(?:{_combine_rules(OPENINGS)})", 0)
_short_reply = lazy(f"{_LEAD}{_PREAMBLE}(?:{_combine_rules(SHORT_REPLIES)})", 0)
_EXCEPTION = rf"{CLASS_NAME}(?:: |:?\s*$|\(['\"])|Exception\(['\"]"
_exception_name = lazy(
    rf"{_LEAD}(?:OBSERVATION:\s+)?(?:[a-z_]\w{{0,40}}+\.){{0,8}}(?:{_EXCEPTION})", 0
)
_routine_log_line = lazy(r"\n[^\n]{0,30}?\b(?:INFO|DEBUG)\b")
# A line that is neither one more complaint, a hint about it, nor a shell tool's footer.
_ordinary_line = lazy(
    r"\n(?![\w./()-]{1,80}:(?:\d{1,5}:)? |\s|$|try |use |see |did you |operable "
    rf"|\w{{1,20}} error: |compilation terminated|call log|bash-\$|[\[(<]|{shell.METADATA})"
)
# However long the choices, the hint or the stack after it, the first line is the whole reply.
_appendix = lazy(
    r"[^\n]{1,250}?(?:[.,;!]?\s+(?:the (?:only )?)?(?:available|valid|allowed|supported|known)"
    r"(?: \w{1,20}){0,3}(?::| are\b)|\s(?:did you mean|try one of|(?:must be|expected) one of)\b"
    r"|\n\s*usage: |\n {2,8}at \S|\n\[sql: |\n[0-9a-f]{8,16}:error:)"
)
_title = lazy(r"\W{0,8}(?:Unable to|Cannot|Can't) [A-Z][a-z]{2}")
# A script that checks error handling prints the failures that it wanted.
_passed_check = lazy(
    r"[✓✔✅]|[^\n]{0,200}?(?:[^,:] as expected|correctly (?:rejected|raised)| test (?:passed|ok))"
    r"\W{0,3}(?:\n|$)"
)

_LETTERS_ALONE = bytes(byte if 97 <= byte <= 122 else ord(" ") for byte in range(256))


class Cues:
    """Tests text for the words without which no text rule can match.

    `words` must stand alone, and `parts` may stand inside a word. Skipping the rules for text
    without a cue saves over a third of a call's cost.
    """

    def __init__(self, words: Collection[str], parts: Collection[str]) -> None:
        self._words = frozenset(word.encode() for word in words)
        self._parts = tuple(part for part in parts if part.isascii())
        chinese = (part for part in parts if not part.isascii())
        self._find_chinese = re.compile("|".join(chinese) or "(?!)").search

    def found_in(self, lower: str) -> bool:
        """Say whether any of the patterns might match in this lower-case text."""
        for part in self._parts:
            if part in lower:
                return True
        words = lower.encode("ascii", "replace").translate(_LETTERS_ALONE).split()
        return not self._words.isdisjoint(words) or (
            not lower.isascii() and self._find_chinese(lower) is not None
        )


# `cue_words` lists the words that the patterns need. A test fails when that list is out of date.
_CUES = Cues(cue_words.WORDS.split(), cue_words.PARTS.split())


def judge_text(text: str) -> Verdict:
    """Judge text by its stated exit code, then its opening words, then as a short reply."""
    head = text[:MAX_MESSAGE].lstrip()[:HEAD_CHARS]
    lower = head.lower()
    if lower.startswith(_FRAMED) and (framed := _judge_markup_or_header(text, lower)) is not None:
        return framed
    # A colour code runs into the word after it.
    if not _CUES.found_in(lower) and "\x1b" not in lower:
        return (shell.judge_closing(text) if "\n" in text[-shell.TAIL_CHARS :] else None) or SUCCESS
    found = _opening().match(lower)
    if found and found["code"]:
        return shell.judge_exit(int(found["code"]), text)
    # A stated exit code outranks whatever the program printed.
    closing = shell.judge_closing(text)
    if closing is not None:
        return closing
    if found is None:
        if _exception_name().match(head):
            return failure_verdict("exception_name", text)
        # `str(KeyError(...))` puts the whole message in quotes.
        if lower.count("'") == 2 and lower[0] == lower[-1] == "'":
            lower = lower[1:-1]
        is_reply = len(text) <= SHORT_CHARS or _appendix().match(lower)
        if not is_reply or (found := _short_reply().match(lower)) is None:
            return SUCCESS
    rule = found.lastgroup or ""
    if rule == "traceback":
        return shell.judge_traceback(text)
    if _is_false_alarm(rule, head, found.end()):
        return SUCCESS
    status = http_bodies.status_in(lower) if rule == http_bodies.RULE else None
    return failure_verdict(rule, text, error_type=status, outcome=_OUTCOMES.get(rule))


def _judge_markup_or_header(text: str, lower: str) -> Verdict | None:
    """Judge markup, or output under a shell tool's header. Their verdict may lie past the head."""
    page = http_bodies.judge_markup(text) if lower[0] == "<" else None
    if page is not None:
        return shell.judge_closing(text) or page
    return shell.judge_header(text) if lower.startswith(shell.HEADERS) else None


def _is_false_alarm(rule: str, head: str, end: int) -> bool:
    """Say whether text that matched `rule` is a log, an article, a passed check or the like."""
    if rule in ("error_label", "error_tag"):
        return bool(_routine_log_line().search(head)) or head[0] in "✓✔✅"
    if rule == http_bodies.RULE and http_bodies.explanatory_words().search(head.lower()):
        return True
    if rule == "shell_error":
        # A command that complained and then printed its results has done its work.
        return bool(_ordinary_line().search(head.lower(), end - 1))
    return bool(_passed_check().match(head) or (rule == "could_not" and _title().match(head)))
