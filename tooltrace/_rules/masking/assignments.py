"""Finds secrets in text by the name beside them: JSON, reprs, `a=b`, headers, YAML and flags.

The search resumes after each value that it masks and reads only a bounded stretch of one that
it keeps, so it takes linear time.
"""

import re
from collections.abc import Callable, Iterator

from tooltrace._rules.masking.lazy_pattern import TextRange, lazy
from tooltrace._rules.masking.names import (
    CHINESE_NUMBER,
    CHINESE_PERSONAL,
    MAX_NAME,
    Kind,
    is_working_directory,
)
from tooltrace._rules.masking.personal import MIN_DIGITS

_NAME_AND_SEPARATOR = lazy(
    r"""(?x) (?<![\w.-]) (?=(?P<dashes>--)?) (?P<name>[\w.-]++) (?:
        (?P<closer>\\{0,7}["']\]?|\]|\*\*|`)? [ \t]{0,40}+
            (?P<separator>:=|=>|:[ ]?str[ ]?=|:(?!:|//)|：|=(?!=)) (?:\*\*(?=[ ]))?
      | (?P<pair>[\\"'\]]{0,12}(?:,(?:\s|\\n){0,40}|(?:\s|\\n){1,40})
            \\{0,7}["']?(?:[Vv]alue|(?P<typed>text))\\{0,7}["']?:)
      | (?P<tuple>\\{0,7}["'],(?=[ ]?b?\\{0,7}["']))
      | (?P<tag>>)
      | (?P<verb>[ ](?:is|was|to|provided):?(?=[ ]))
      | (?(dashes)(?P<flag>[ ](?![ -]))|(?!))
    ) [ \t]{0,40}+""",
    re.UNICODE,
)
_CHINESE_SENTENCE = lazy(
    r"""(?:密码|口令|密钥|令牌)(?:是|为|改为|设为)? ?["'“「]?([!#-&(-~]{4,})"""
)
# In a search hit such as `secret.py:12:` or a test's report, the colon assigns nothing.
_FILE_OR_TEST = lazy(r"[\w.-]{1,80}\.[a-z]{1,4}:\d{1,6}:|(?<=/etc/)passwd:|PASS: [Tt]est")
_PREVIOUS_WORD = lazy(r"[A-Za-z]+ \Z")
_OPENING_QUOTE = lazy(r"""(?:[bru]|Secret(?:Str)?\()?(\\{0,7})(\"\"\"|'''|["'`“])""")
_BRACKET_OR_STRING = lazy(r"""[\[\]{}()]|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""")
_YAML_BLOCK = lazy(r"(?:[|>][+-]?)?\r?\n([ \t]++)")
_SCHEME = lazy(r"(?i)(?:bearer|basic|token|digest|negotiate|ntlm|apikey|bot) +")
# Punctuation may be part of a password, so it ends a value only where something else begins.
_WORD = lazy(
    r"""(?x)(?: [^\s"'`,;&\\，。；、）] | ["'`](?=\w) | \\(?![nr"'\\])
              | [,;&](?![\s"']|[\w .-]{1,40}[=:]|\Z) )++"""
)
_QUERY_VALUE = lazy(r"""[^\s"'&#<>\\]++""")
_LINE = lazy(
    r"""(?:[^\r\n\\"' ]|\\(?![nr"'])|(?<==)"(?:[^"\\\n]|\\.){0,999}+"|["'](?=\w)| (?!#))++"""
)
_NEXT_COOKIE = lazy(r"; ?[\w.-]+=")
_TAG_TEXT = lazy(r"[^<]++")
_LINE_START = lazy(r"(?:\A|\n|\\n)[ \t]*(?:- |export )?\Z")
_PLACEHOLDER = lazy(
    r"\[REDACTED\]|\$\{[\w.]+\}|\$[A-Z_]+|\{\{? ?[a-z_.]* ?\}\}?|<[A-Za-z_ -]+>|%[sr]|\*+|\.\.\.|…"
)
_NOT_A_VALUE = lazy(
    r"""(?x) (?i:none|null|nil|true|false|undefined|str|string|bytes|int|bool|required)
               (?=[;:.]?(?:\s|\Z)|[,)\]}]|\\n)
      | (?:self|cls|this|args|os|config|settings|request|req|process|options)\.[A-Za-z_]
      | [a-z_][A-Za-z_.]{1,60}[(\[](?:[)"']|[a-z_.]{1,40}[)\],](?!\w))
      | (?:Optional|Union|Annotated)\[ | Secret(?:Str|Bytes) | \$\{\{ | \{\{[ ] | \$\(
      | [^\w\s]{1,2}(?:\s|\Z)"""
)
_EXPRESSION = lazy(r"[A-Za-z_][\w.]{0,60}[(\[]|\([a-z_\"']|(?:await|new|not|lambda) ")
_PROSE = lazy(
    r"""(?ix) https?:// | (?:the|an?|is|if|it|no|not|must|should|cannot|can|please|this|your|for
        |to|use|see|too|field|value|input|password)[ ]
      | (?:invalid|missing|expired|incorrect|wrong)(?:[.,]?\s|\.?\Z)"""
)
_TYPE_NAME = lazy(r"(?:\w+\.)?(?:[A-Z][a-z]{2,}){2,}")
_STRING_END = lazy(r"\)+(?:[\s.,:]|\Z)|,\s|\r?\n| [+%] ")
_VARIABLE = lazy(r"[A-Za-z_.]+")
_LOOKS_RANDOM = lazy(r"(?=.{6})(?=.*\d).*[A-Za-z]|\d{4}|[A-Za-z+/-]{20}")
_PAIR_OPENING = lazy(r"""(?P<listed>\[|[)\]], ?)?[(\[](?P<raw>b)?\\{0,7}["']\Z""")
_IN_SELECTOR = lazy(r"selector[^,{}]*\Z")
_NEWLINE = r"(?:\r?\n|(?:\\{1,4}r)?\\{1,4}n)"
_FORM_FIELD = lazy(
    rf"""(?x) form-data;[ ]?name=[\\"']{{0,8}} ([\w.\[\]-]{{1,80}}) [^\r\n]{{0,120}}? {_NEWLINE}
        (?: (?i:content-) [^\r\n\\]{{1,120}} {_NEWLINE} ){{0,3}} {_NEWLINE}"""
)
_FORM_BOUNDARY = lazy(rf"{_NEWLINE}--(?!---(?:BEGIN|END) )")
# A phone number, a card's or an IBAN, with whatever gaps it is written with.
_NUMBER = (
    r"(?:%2[Bb]|[+(]{0,2})[A-Z]{0,2}\d"
    r"(?:[\dA-Z]|%20|[-./+]|\) ?|\((?=\d)| (?=\(?\d|- ?\d|[A-Z]{4} \d)"
    r"|(?<=-) (?=\d)| ?(?:x|ext\.? ?)(?=\d)){0,60}(?<=[\dA-Z])"
)
_GROUPED_NUMBER = lazy(rf"(?<!\w){_NUMBER}")
_SHALLOW_CONTAINER = lazy(r"[\[{](?:[^\[\]{}]++|[\[{][^\[\]{}]*+[\]}])*+")
_DIGITS = lazy(r"\d\d")
_DATE = lazy(r"\d{4}-\d\d-\d\d(?!\d)")
# Under a name such as `card` or `phone`, these keys hold the number itself.
NUMBER_KEY = lazy(
    r"(?i)(?:\w{0,20}_)?(?:number|num|no|pan|value|e164"
    r"|home|work|office|national|primary|secondary)"
)
_NUMBER_ENTRY = lazy(rf"""(\w{{1,30}})\\{{0,7}}["']? ?[:=] ?\\{{0,7}}["']?({_NUMBER})""")
# In a sentence, a number may follow its name with no separator.
_NUMBER_IN_PROSE = lazy(
    r"(?:(?i:\b(?:ssn|social security|passport|iban|card|(?:tele|cell)?phone|mobile|cell|tel|fax)"
    r"(?: (?:number|no|num))?[ .#:]{1,4}(?:is |was )?)"
    rf"|(?:{'|'.join(CHINESE_PERSONAL + CHINESE_NUMBER)})(?:是|为|改为)? ?)[\"'“「]?({_NUMBER})"
)
_SETTERS = ("getenv(", "setenv(", "environ.get(", "setdefault(", "define(")
_PEEK_CHARS = 100
_NUMBERS_REACH = 400


def find_named_secrets(text: str, kind_of: Callable[[str], Kind]) -> Iterator[TextRange]:
    """Yield the range of each value whose name `kind_of` takes for a secret's."""
    search = _NAME_AND_SEPARATOR().search
    position = 0
    while found := search(text, position):
        position = found.end("name")
        kind = _classify_name(text, found, kind_of)
        if kind is Kind.PERSONAL_IF_LONG:
            yield from _find_numbers(text, found.end())
        elif kind and (span := _find_value(text, found, kind)):
            start, position = span
            if start < position and not _PLACEHOLDER().fullmatch(text, start, position):
                yield span
    if "form-data;" in text:
        yield from _find_form_fields(text, kind_of)
    if _DIGITS().search(text):
        yield from (m.span(1) for m in _NUMBER_IN_PROSE().finditer(text) if is_long_number(m[1]))
    if "密" in text or "令" in text:
        for match in _CHINESE_SENTENCE().finditer(text):
            if match[1][0] not in ":=" and _looks_random(match[1]):
                yield match.span(1)


def is_long_number(value: str) -> bool:
    """Say whether a short text holds a number as long as a phone's or a card's."""
    found = _GROUPED_NUMBER().search(value[:_PEEK_CHARS])
    digits = sum(map(str.isdigit, found[0])) if found else 0
    return bool(found and digits >= MIN_DIGITS and not _DATE().match(found[0]))


def _find_numbers(text: str, start: int) -> Iterator[TextRange]:
    """Yield the long numbers in the value at `start`, which may be a list or an object."""
    if container := _SHALLOW_CONTAINER().match(text, start, start + _NUMBERS_REACH):
        end = container.end()
        if "{" in container[0]:
            entries = _NUMBER_ENTRY().finditer(text, start, end)
            spans = [entry.span(2) for entry in entries if NUMBER_KEY().fullmatch(entry[1])]
        else:
            spans = [number.span() for number in _GROUPED_NUMBER().finditer(text, start, end)]
    else:
        quote = _OPENING_QUOTE().match(text, start)
        number = _GROUPED_NUMBER().match(text, quote.end() if quote else start)
        spans = [number.span()] if number else []
    return (span for span in spans if is_long_number(text[slice(*span)]))


def _classify_name(text: str, found: re.Match[str], kind_of: Callable[[str], Kind]) -> Kind:
    """Return what a name that was found in text says about its value, given its surroundings."""
    start, name = found.start(), found["name"][-MAX_NAME:]
    if text.endswith("\\", 0, start) and name[0] in "nrt":
        name = name[1:]
    is_documentation = text.endswith((":param ", ":type "), 0, start) or name.endswith(".")
    if is_documentation or is_working_directory(
        name, text[found.end() : found.end() + 3].lstrip("\"'")
    ):
        return Kind.HARMLESS
    kind = kind_of(name)
    if kind and _FILE_OR_TEST().match(text, start):
        return Kind.HARMLESS
    if kind <= Kind.AMBIGUOUS and name.isalpha() and text.endswith(" ", 0, start):
        # The word before may decide, as in "API key: ..." and "Unexpected token: ...".
        previous = _PREVIOUS_WORD().search(text, max(start - 20, 0), start)
        if previous and (kind or kind_of(previous[0]) in (Kind.HARMLESS, Kind.PERSONAL_IF_LONG)):
            return kind_of(previous[0] + name)
    return kind


def _find_value(text: str, found: re.Match[str], kind: Kind) -> TextRange | None:
    """Return the range of the value that follows a secret's name, or None if it is harmless."""
    start = found.end()
    if found["tag"]:
        is_element = text.endswith("<", 0, found.start()) and text[start : start + 1] != "\n"
        content = _TAG_TEXT().match(text, start) if is_element else None
        return (
            content.span() if content and text[content.end() : content.end() + 2] in "</" else None
        )
    if found["tuple"]:
        is_pair = _opens_pair(text, found.start(), kind)
        is_default = found["name"].isupper() and text.endswith(_SETTERS, 0, found.start() - 1)
        is_option = found["dashes"] and not text[start : start + 10].lstrip("b\\\"'").startswith(
            "-"
        )
        if not (is_option or ((is_pair or is_default) and kind is not Kind.AMBIGUOUS)):
            return None
    if found["typed"] and not _IN_SELECTOR().search(
        text, max(found.start() - _PEEK_CHARS, 0), found.start()
    ):
        return None
    if kind is Kind.PERSONAL:
        number = _GROUPED_NUMBER().match(text, start)
        if number and is_long_number(number[0]) and (found["verb"] or " " in number[0]):
            return number.span()
        span = _find_value(text, found, Kind.KEY)
        return span if span and any(map(str.isdigit, text[slice(*span)])) else None
    if found["verb"] and kind is not Kind.PHRASE and kind is not Kind.KEY:
        return None
    if quote := _OPENING_QUOTE().match(text, start):
        # In `input("Password: ")` this quote closes a string.
        is_closing = (
            not found["closer"] and len(quote[2]) == 1 and _STRING_END().match(text, quote.end())
        )
        return None if is_closing else _find_quoted_value(text, quote, kind)
    if found["verb"]:
        word = _WORD().match(text, start, start + _PEEK_CHARS)
        return _match_value(text, _WORD(), start) if word and _looks_random(word[0]) else None
    if text.startswith(("{", "[", "("), start) and (
        found["closer"] or text.startswith(("'", '"'), start + 1)
    ):
        return _find_bracketed_value(text, start)
    if found["separator"] == ":" and (block := _YAML_BLOCK().match(text, start)):
        return _find_indented_value(text, found, block, kind)
    return _find_unquoted_value(text, found, kind)


def _opens_pair(text: str, start: int, kind: Kind) -> bool:
    """Say whether the name at `start` opens a pair of a header and its value.

    Two names in a row, as in `("password", "email")`, are no such pair.
    """
    opening = _PAIR_OPENING().search(text, max(start - 16, 0), start)
    return opening is not None and bool(opening["listed"] or opening["raw"] or kind is Kind.HEADER)


def _find_form_fields(text: str, kind_of: Callable[[str], Kind]) -> Iterator[TextRange]:
    """Yield the range of each field of a multipart form that has a secret's name."""
    position = 0
    while field := _FORM_FIELD().search(text, position):
        position = field.end()
        if kind_of(field[1]):
            boundary = _FORM_BOUNDARY().search(text, position)
            position = boundary.start() if boundary else len(text.rstrip())
            if position > field.end():
                yield field.end(), position
            position = max(position, field.end())


def _find_quoted_value(text: str, quote: re.Match[str], kind: Kind) -> TextRange:
    """Return the range inside the quotes, or up to the end of the text if they never close."""
    escapes, mark = quote[1], quote[2].replace("“", "”")
    start = end = quote.end()
    if kind is Kind.HEADER and (scheme := _SCHEME().match(text, start)):
        start = scheme.end()
    while (end := text.find(mark, end)) >= 0:
        slashes = 0
        while text[end - slashes - 1] == "\\":
            slashes += 1
        # Each level of JSON inside JSON doubles the backslashes.
        if slashes % (2 * len(escapes) + 2) == len(escapes):
            return start, end - len(escapes)
        end += 1
    return start, len(text)


def _find_bracketed_value(text: str, start: int) -> TextRange:
    """Return the range of the list, dict or tuple at `start`. It is empty for `[]` or `{}`."""
    depth = 0
    for token in _BRACKET_OR_STRING().finditer(text, start):
        depth += (token[0] in "[{(") - (token[0] in "]})")
        if not depth:
            return start if token.end() > start + 2 else token.end(), token.end()
    return start, len(text)


def _find_indented_value(
    text: str, found: re.Match[str], block: re.Match[str], kind: Kind
) -> TextRange | None:
    """Return the range of a YAML block scalar, or of a value alone on the next line."""
    start = end = block.end()
    if text[found.end()] not in "|>":
        line = text[start : start + _PEEK_CHARS].partition("\n")[0].strip()
        is_value = " " not in line and "(" not in line and _looks_random(line)
        if kind is Kind.AMBIGUOUS or not is_value:
            return None
    while (end := text.find("\n", end + 1)) >= 0:
        if not text.startswith(block[1], end + 1):
            return start, end
    return start, len(text)


def _find_unquoted_value(text: str, found: re.Match[str], kind: Kind) -> TextRange | None:
    """Return the range of an unquoted value, or None if it reads as code, prose or a placeholder.

    `password=hunter2` has a value, and `password: str` and `token = tokens[0]` have none.
    """
    start, name = found.end(), found["name"]
    if found["separator"] == "=" and text.endswith(("?", "&"), 0, found.start()):
        return _match_value(text, _QUERY_VALUE(), start)
    scheme = _SCHEME().match(text, start) if kind in {Kind.HEADER, Kind.AMBIGUOUS} else None
    start = scheme.end() if scheme else start
    peek = text[start : start + _PEEK_CHARS]
    first = _WORD().match(peek)
    if not first or _NOT_A_VALUE().match(peek):
        return None
    if _PLACEHOLDER().fullmatch(first[0]):
        # More cookies may follow one that someone else has masked.
        has_more = kind is Kind.HEADER and _NEXT_COOKIE().match(peek, first.end())
        return _match_value(text, _LINE(), start) if has_more else None
    word, following = first[0], peek[first.end() :]
    opens_line = _LINE_START().search(text, max(found.start() - 40, 0), found.start()) is not None
    is_tight = start == found.end("name") + 1 and found["separator"] == "="
    is_spaced = found["separator"] in {"=", ":="} and not is_tight
    if _is_variable(word, following, name, is_spaced=is_spaced):
        return None
    if _EXPRESSION().match(peek) if is_spaced else not is_tight and _PROSE().match(peek):
        return None
    if kind is Kind.AMBIGUOUS or (kind is Kind.HEADER and "=" not in word):
        is_setting = opens_line and found["separator"] != "=" and following[:1] in "\r\n"
        is_setting = is_setting and not _TYPE_NAME().fullmatch(word)
        if not (is_tight or is_setting or scheme or found["flag"] or _looks_random(word)):
            return None
    if kind is Kind.HEADER:
        to_line_end = "=" in word.rstrip("=") or word.startswith("AWS4")
        to_line_end |= following.startswith('"') and word.endswith("=")
    else:
        is_command = (is_tight and not name.isupper()) or " -" in following.partition("\n")[0]
        to_line_end = kind is Kind.PHRASE and opens_line and not found["flag"] and not is_command
    return _match_value(text, _LINE() if to_line_end else _WORD(), start)


def _match_value(text: str, pattern: re.Pattern[str], start: int) -> TextRange | None:
    """Return the range that `pattern` matches at `start`, without trailing space or brackets."""
    match = pattern.match(text, start)
    if not match:
        return None
    value = match[0].rstrip()
    # A closing bracket that nothing in the value opened belongs to the text around it.
    if not any(bracket in value for bracket in "([{"):
        value = value.rstrip(")]}")
    return start, start + len(value)


def _is_variable(word: str, following: str, name: str, *, is_spaced: bool) -> bool:
    """Say whether a value is a variable in source code, as in `login(password=password)`."""
    variable = word.rstrip("):")
    if not _VARIABLE().fullmatch(variable):
        return False
    if name.startswith(("self.", "this.", "_")) and is_spaced:
        return True
    in_call = word != variable or following.startswith(",")
    return (in_call or is_spaced) and name.rpartition(".")[2] in variable


def _looks_random(word: str) -> bool:
    """Say whether a word mixes letters and digits, opens with four digits, or is very long."""
    return _LOOKS_RANDOM().match(word[:_PEEK_CHARS]) is not None
