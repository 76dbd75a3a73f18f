"""Masks the secrets in a text, and cuts it to length."""

import re

from tooltrace._config import RedactRule
from tooltrace._rules.masking import names
from tooltrace._rules.masking.assignments import find_named_secrets
from tooltrace._rules.masking.escapes import (
    COLOUR_CODE,
    blank_colour_codes,
    find_ignoring_colours,
    find_ignoring_escapes,
)
from tooltrace._rules.masking.hints import (
    ASSIGNMENTS,
    COLOURS,
    CREDENTIALS,
    ESCAPES,
    KEYS,
    LONG_NUMBERS,
    hints_in,
)
from tooltrace._rules.masking.known_secrets import encoded_forms, find_known_secrets
from tooltrace._rules.masking.lazy_pattern import TextRange, lazy
from tooltrace._rules.masking.names import Kind
from tooltrace._rules.masking.personal import find_personal_numbers, is_order_number
from tooltrace._rules.masking.secret_formats import (
    CUT_MARKER,
    find_credentials,
    find_keys,
)

REDACTED = "[REDACTED]"
CUT = "…"
# How far past a cut to read, to recognise a secret that begins before it.
LOOKAHEAD = 140
_PATTERN_LOOKAHEAD = 4096
_MAX_CACHED_NAMES = 4096
# A cut can change how a value reads if the value, and its name, start within this reach of it.
_VALUE_REACH, _NAME_REACH = 24, 160
_MAX_PASSES = 4
# How far to look for secrets that a message may repeat. A shorter value may be a word of prose.
_NAMED_REACH, _MIN_NAMED = 8_000, 6
# A mask, a cut or a mask that was cut, and the punctuation after it.
_MARK = lazy(r"(?:\[REDACTED\]|(?:\[[REDACT]{0,8})?…)[^\w\s\[]{0,8}", re.UNICODE)
# These hold no secret: text too short for a key or a card, a long hex id, a UUID, a provider's
# call id, and a name in snake case.
_is_identifier = re.compile(
    r"(?a)[\w-]{0,12}|[0-9a-f]{24,}+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?:call|toolu)_[A-Za-z0-9]++|functions\.[a-z_]++:\d{1,4}|[a-z]{3,15}+(?:_[a-z]{1,15}+)*+"
).fullmatch


class Redactor:
    """Masks text by the built-in rules and the user's. It is safe to share between threads."""

    def __init__(self, rules: tuple[RedactRule, ...] = ()) -> None:
        self.rules = rules
        self._patterns = tuple(rule for rule in rules if isinstance(rule, re.Pattern))
        self._names = frozenset(_normalize_name(rule) for rule in rules if isinstance(rule, str))
        self.has_patterns = bool(self._patterns)
        self._has_rules = bool(rules)
        self._lookahead = _PATTERN_LOOKAHEAD if self._patterns else LOOKAHEAD
        self._kinds: dict[str, Kind] = {}
        # Keys seen before that neither announce a secret nor hold one.
        self.plain_keys: set[str] = set()

    def text(self, text: str, limit: int, known: tuple[str, ...] = ()) -> str:
        """Return `text` masked, in at most `limit` characters that encode as UTF-8.

        `known` holds secrets to mask wherever they appear. A cut text ends in an ellipsis.
        Given its own result, this returns it unchanged.
        """
        if type(text) is not str:
            text = str.__getitem__(text, slice(limit + self._lookahead + 1))
        seen = text[: limit + self._lookahead]
        hints = hints_in(seen)
        if not (hints or known or self._has_rules):
            return text if len(text) <= limit and text.isascii() else cut(text, limit)
        if len(text) > len(seen):
            spans = self._find_secrets(seen, known, hints, CUT_MARKER)
            # What lies past the limit was read only in part, so masking must not pull it in.
            masked = cut(_mask_ranges(text[:limit], spans) + CUT, limit)
        else:
            spans = self._find_secrets(text, known, hints)
            masked = cut(_mask_ranges(text, spans), limit)
        # A mask or a cut changes how its neighbours read: `password: s…` is no longer a type.
        may_differ = len(text) > limit and (hints & ~KEYS or self._has_rules)
        if spans or (may_differ and not self.is_clean(_last_lines(masked))):
            for _ in range(_MAX_PASSES):
                before = masked
                masked = cut(
                    _mask_ranges(masked, self._find_secrets(masked, known, hints_in(masked))), limit
                )
                if masked == before:
                    break
        return masked

    def label(self, text: str, limit: int) -> str:
        """Mask and cut a name or an id as `text` does. A plain identifier needs no search."""
        if (
            type(text) is str
            and len(text) <= limit
            and _is_identifier(text)
            and not self.has_patterns
        ):
            return text
        return self.text(text, limit)

    def keeps_number(self, name: str, value: object, known: tuple[str, ...]) -> bool:
        """Say whether a value needs no masking because it is a number named like `order_id`."""
        if (type(value) is not str and type(value) is not int) or self.has_patterns:
            return False
        text = str(value)
        return is_order_number(name, text) and not any(find_known_secrets(text, known))

    def is_clean(self, text: str, known: tuple[str, ...] = ()) -> bool:
        """Say whether all of `text` is free of secrets."""
        return not self._find_secrets(text, known, hints_in(text))

    def find_named_values(self, text: str) -> tuple[str, ...]:
        """Return the values that the start of `text` gives to secret names, in all forms."""
        text = COLOUR_CODE().sub("", text[:_NAMED_REACH]) if "[" in text else text[:_NAMED_REACH]
        if not (self._names or hints_in(text) & ASSIGNMENTS):
            return ()
        spans = find_named_secrets(text, self.kind_of)
        return encoded_forms(text[start:end] for start, end in spans if end - start >= _MIN_NAMED)

    def has_no_secret_hints(self, texts: str) -> bool:
        """Say whether a value can be recorded unmasked, given its strings, one on each line."""
        if self._has_rules:
            # A user's pattern may also match a number.
            return not (self._patterns or hints_in(texts) or self._mentions_users_name(texts))
        return not hints_in(texts)

    def kind_of(self, name: str) -> Kind:
        """Return what a name says about its value, by the user's names and the built-in ones."""
        name = name[-names.MAX_NAME :]
        kind = self._kinds.get(name)
        if kind is None:
            kind = Kind.PHRASE if self._is_users_name(name) else names.kind_of(name)
            if len(self._kinds) >= _MAX_CACHED_NAMES:
                self._kinds.clear()
            self._kinds[name] = kind
        return kind

    def learn_key(self, key: str) -> bool:
        """Add `key` to `plain_keys` unless it names or holds a secret. Say whether it was added."""
        is_short = len(key) <= names.MAX_NAME
        if not (is_short and key.isprintable() and not self.kind_of(key) and self.is_clean(key)):
            return False
        if len(self.plain_keys) >= _MAX_CACHED_NAMES:
            self.plain_keys.clear()
        self.plain_keys.add(key)
        return True

    def _is_users_name(self, name: str) -> bool:
        """Say whether `name` is one that the user asked to mask, or ends in one."""
        if not self._names:
            return False
        words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|[\W_]+", " ", name).casefold().split()
        endings = {"".join(words[start:]) for start in range(len(words))}
        squeezed = _normalize_name(name)
        # Chinese is written without spaces, so any ending may be a word.
        return not self._names.isdisjoint(endings | {squeezed}) or any(
            not own.isascii() and squeezed.endswith(own) for own in self._names
        )

    def _mentions_users_name(self, text: str) -> bool:
        """Say whether `text` holds any of the names that the user asked to mask."""
        squeezed = _normalize_name(text)
        return any(name in squeezed for name in self._names)

    def _find_secrets(
        self, text: str, known: tuple[str, ...], hints: int, ending: str = ""
    ) -> list[TextRange]:
        """Return the ranges to mask, looking past colour codes, escapes and earlier masks.

        `ending` is appended for the patterns that must know that the text was cut.
        """
        if not hints & COLOURS:
            spans = self._run_patterns(text, known, hints, ending)
        else:
            spans = [
                *find_ignoring_colours(
                    text, lambda bare: self._run_patterns(bare, known, hints_in(bare), ending)
                ),
                *find_keys(blank_colour_codes(text) + ending),
                *find_known_secrets(blank_colour_codes(text), known),
            ]
        if hints & ESCAPES:
            spans += find_ignoring_escapes(
                text, lambda plain: self._run_patterns(plain, (), hints_in(plain), ending)
            )
        if spans and (CUT in text or REDACTED in text):
            return _without_marks(text, spans)
        return spans

    def _run_patterns(
        self, text: str, known: tuple[str, ...], hints: int, ending: str
    ) -> list[TextRange]:
        """Return the ranges found by the user's patterns and the searches that `hints` allow."""
        spans: list[TextRange] = []
        if self._names and self._mentions_users_name(text):
            hints |= ASSIGNMENTS
        if hints:
            if hints & KEYS:
                spans += find_keys(text + ending)
            if hints & CREDENTIALS:
                spans += find_credentials(text + ending)
            if hints & LONG_NUMBERS:
                spans += find_personal_numbers(text)
            if hints & ASSIGNMENTS:
                spans += find_named_secrets(text, self.kind_of)
        if known:
            spans += find_known_secrets(text, known)
        for pattern in self._patterns:
            spans += (match.span() for match in pattern.finditer(text) if match[0])
        return spans


def _without_marks(text: str, spans: list[TextRange]) -> list[TextRange]:
    """Return the ranges, without those that cover only an earlier mask or ellipsis."""
    last = len(text) - text.endswith(CUT)
    fresh = []
    for start, end in spans:
        mark = _MARK().search(text, max(start - len(REDACTED), 0), start + 2 * len(REDACTED))
        if mark and mark.end() <= start:
            mark = _MARK().search(text, mark.end(), start + 2 * len(REDACTED))
        is_mark = mark and mark.start() <= start and min(end, last) <= mark.end()
        if start < last and not is_mark:
            fresh.append((start, min(end, last)))
    return fresh


def _last_lines(text: str) -> str:
    """Return the end of a cut text, as far back as the cut can change how it reads."""
    tail = text[-_NAME_REACH:]
    return tail[tail.rfind("\n", 0, -_VALUE_REACH) + 1 :]


def cut(text: str, limit: int) -> str:
    """Return at most `limit` characters that encode as UTF-8, with an ellipsis if any were cut."""
    if len(text) > limit:
        text = text[: limit - 1] + CUT if limit > 0 else ""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def _normalize_name(name: str) -> str:
    """Return `name` without case or word breaks."""
    return name.casefold().replace("_", "").replace("-", "").replace(" ", "").replace(".", "")


def _mask_ranges(text: str, spans: list[TextRange]) -> str:
    """Replace each range with the mask. Ranges that touch or overlap share one."""
    if not spans:
        return text
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start >= len(text):
            break
        if start > position or not parts:
            parts += (text[position:start], REDACTED)
        position = max(position, end)
    return "".join(parts) + text[position:]
