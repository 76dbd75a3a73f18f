"""Finds payment cards, IBANs, Chinese identity numbers and phone numbers by their form.

The first three must pass their check digits, so that most other long numbers stay readable.
"""

import re
from collections.abc import Callable, Iterator

from tooltrace._rules.masking.lazy_pattern import TextRange, lazy
from tooltrace._rules.masking.secret_formats import WORD_START

# The fewest digits in a personal number, which is a local phone number.
MIN_DIGITS = 7
# The smallest number that its digits alone can show to be personal, which is a card's.
MIN_INTEGER = 10**12

_SPACE = r"(?:[\ \u00a0\u202f]|%20)"
_GAP = rf"(?:{_SPACE}?[-\u2010-\u2015]{_SPACE}?|{_SPACE}{{1,2}})"
# A number must stand alone, and not be a decimal fraction or a part of a longer id.
_START, _END = rf"{WORD_START}(?<!\d\.)", r"(?![A-Za-z0-9]|\.(?!0\b)\d)"
_CARD = lazy(
    rf"""(?x) (?=[2-689]) {_START} (?: \d{{13,19}}+
        | \d{{4}} (?P<gap>{_GAP}|[.+]) \d{{4,6}}+ (?P=gap) \d{{4,5}}+
          (?: (?P=gap) \d{{1,4}}+ (?![A-Za-z]) ){{0,2}} ) {_END}"""
)
_ROW_OF_NUMBERS = lazy(r"(?<!\d)\d{4}(?: {1,2}\d{4}){5}(?!\d)")
# The first digits and the lengths that the card networks issue.
_ISSUED = lazy(
    r"""(?x) 4\d{12}(?:\d{3}){0,2} | 3[47]\d{13} | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?
        | (?:5[1-5]|2[2-7]|35|8[12]|97)\d{14} | (?:5[06-8]|6\d|95)\d{14}(?:\d{3})? | 62\d{15,16}"""
)
_IBAN = lazy(rf"(?i){WORD_START}[a-z]{{2}}\d\d(?:{_GAP}?[a-z0-9]){{11,30}}")
_IBAN_CHARACTER = lazy(r"%20|([A-Za-z0-9])")
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTHS = {code: n for n, codes in _IBAN_COUNTRIES.items() for code in codes.split()}
# A region, a date of birth, a serial number and a check character.
_CHINESE_ID = lazy(
    rf"(?=[1-8]){_START}\d{{6}}[- ]?(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
    rf"[- ]?\d{{3}}[\dXx]{_END}"
)
_PHONE = lazy(
    rf"""(?x) (?=[+＋%(]) {WORD_START} (?<![+)\]]) (?P<open>\()?
        (?: [+＋] (?:\ (?=\d{{1,3}}\ \(?\d{{2,4}}\)?[-\ ]\d))? | (?P<encoded>%2[Bb]) )
        [1-9]\d{{0,14}}+ (?(open)\)?)
        (?: (?:{_GAP}|\ ?/\ ?|\.|(?(encoded)\+|(?!)))? (?:\(\d{{1,5}}\)|\d{{1,12}}+) ){{0,7}}"""
)
# What else follows a plus, in a diff or a sum.
_NOT_A_PHONE = lazy(
    r"""(?x) \+ (?: \d{4}[-/.]\d\d[-/.]\d\d | \d\d?[/.]\d\d?[/.]\d{4}(?![-.\ ]?\d{3})  # a date
        | 20\d\d[01]\d[0-3]\d{7} | [01]\d(?:00|30|45)\ \d                  # a time or its zone
        | \d{1,3}(?:\.\d{1,3}){3}(?![.\d])                                 # an IP address
        | \d+\.(?!\d{9,12}\b)\d++(?![-.]\d)                                # a decimal
        | \d{1,3}(?:[.\ ]\d{3})+(?:(?<=000)(?!\ ?\d)|,\d\d\b|\ ?[€$£]) )   # an amount"""
)
# Written with no gaps, a shorter run than 11 digits is a phone number only in these countries.
_SHORT_CODES = ("45", "47", "64", "65", "35", "37")
_GROUP = lazy(r"%2[0Bb]|(\d+)")
# One number in ten passes a card's check by chance, so a name that says what it is wins.
_ORDER_NAME = lazy(
    r"(?:(?i:(?<![a-z])(?:ids?|ord|order|invoice|tracking|shipment|ticket|transaction|trace|span"
    r"|timestamp|serial|sku|version)s?[\W_]{0,2}(?:ids?|no|num|numbers?|ref)?(?: is)?)"
    r"|[a-z]I[Dd]s?|单号|订单|流水号)[\s\\\"':=#/_.：\[-]{0,8}\Z"
)
_CARD_NAME = lazy(r"(?i)card|visa|amex|(?<![a-z0-9])cc(?![a-z0-9])|卡")
_NAME_REACH = 40
# These are far quicker to search for than the whole patterns, and match within a number's first
# three characters.
_CARD_CLUE = lazy(r"\d\d{3}(?:[^\w:]{0,3}+\d){9}")
_IBAN_CLUE = lazy(r"\d(?<=[A-Za-z]{2}\d)\d")
_PHONE_CLUE = lazy(r"[+＋]|%2[Bb]")


def find_personal_numbers(text: str) -> Iterator[TextRange]:
    """Yield the places of the numbers that identify a person or an account."""
    if clue := _CARD_CLUE().search(text):
        yield from _find_valid(_CARD(), _card_end, clue)
        yield from _find_valid(_CHINESE_ID(), _chinese_id_end, clue)
    if clue := _IBAN_CLUE().search(text):
        yield from _find_valid(_IBAN(), _iban_end, clue)
    if clue := _PHONE_CLUE().search(text):
        yield from _find_valid(_PHONE(), _phone_end, clue)


def is_order_number(name: str, value: str) -> bool:
    """Say whether a value could be a card's number, but has a name such as `order_id`."""
    if not (12 < len(value) < 20 and value.isascii() and value.isdecimal()):
        return False
    name = name[-_NAME_REACH:]
    return _ORDER_NAME().search(name) is not None and not _CARD_NAME().search(name)


def _find_valid(
    pattern: re.Pattern[str], end_of: Callable[[re.Match[str]], int | None], clue: re.Match[str]
) -> Iterator[TextRange]:
    """Yield each match for which `end_of` finds a valid number, up to where that number ends.

    The search goes on inside a match that fails, since a number may start there.
    """
    text, position = clue.string, max(clue.start() - 2, 0)
    while found := pattern.search(text, position):
        if end := end_of(found):
            yield found.start(), end
        position = end or found.start() + 1


def _digit_prefixes(found: re.Match[str]) -> Iterator[tuple[str, int]]:
    """Yield a match's digits up to the end of each of its groups, and where that group ends."""
    digits = ""
    for group in _GROUP().finditer(found.string, *found.span()):
        if group[1]:
            digits += group[1]
            yield digits, group.end()


def _card_end(found: re.Match[str]) -> int | None:
    """Return where the card number in a match ends, or None if it is more likely an id."""
    text, (start, end) = found.string, found.span()
    before = text[max(start - _NAME_REACH, 0) : start]
    # Visa's numbers of 13 and 19 digits are far rarer than ids of those lengths.
    is_rare = not found["gap"] and found[0][0] == "4" and len(found[0]) != 16
    is_in_row = found["gap"] and _ROW_OF_NUMBERS().search(text, max(start - 12, 0), end + 12)
    if (is_rare or is_in_row or is_order_number(before, found[0])) and not _CARD_NAME().search(
        before
    ):
        return None
    # An expiry date or a security code may follow the number, so the shortest one counts.
    return next((end for digits, end in _digit_prefixes(found) if _is_card(digits)), None)


def _is_card(digits: str) -> bool:
    """Say whether digits have a card network's prefix and length, and pass the Luhn check."""
    if not _ISSUED().fullmatch(digits):
        return False
    numbers = [*map(int, reversed(digits))]
    is_barcode = len(numbers) == 13 and (sum(numbers[::2]) + 3 * sum(numbers[1::2])) % 10 == 0
    luhn_sum = sum(numbers[::2]) + sum(sum(divmod(2 * n, 10)) for n in numbers[1::2])
    return luhn_sum % 10 == 0 and not is_barcode


def _iban_end(found: re.Match[str]) -> int | None:
    """Return where the IBAN in a match ends, or None if its length or checksum is wrong."""
    length = _IBAN_LENGTHS.get(found[0][:2].upper())
    if length is None:
        return None
    characters = _IBAN_CHARACTER().finditer(found.string, *found.span())
    places = [each.start() for each in characters if each[1]][:length]
    iban, end = "".join(found.string[at] for at in places), places[-1] + 1
    following = found.string[end : end + 1]
    if len(iban) < length or (following.isascii() and following.isalnum()):
        return None
    return end if int("".join(str(int(c, 36)) for c in iban[4:] + iban[:4])) % 97 == 1 else None


def _chinese_id_end(found: re.Match[str]) -> int | None:
    """Return where a Chinese identity number ends, or None if its check character is wrong."""
    values = [10 if c in "Xx" else int(c) for c in found[0] if c.isalnum()]
    is_valid = sum(value << place for place, value in enumerate(reversed(values))) % 11 == 1
    return found.end() if is_valid else None


def _phone_end(found: re.Match[str]) -> int | None:
    """Return where the phone number in a match ends, or None for a date, amount or the like."""
    if _NOT_A_PHONE().match(found.string, found.start()):
        return None
    end = None
    for count, (digits, group_end) in enumerate(_digit_prefixes(found)):
        fewest = 8 if count else 10 if digits.startswith(_SHORT_CODES) else 11
        # North America's numbers all have 11 digits.
        fewest, most = (11, 11) if digits[0] == "1" else (fewest, 15)
        following = found.string[group_end : group_end + 1]
        is_whole = not (following.isascii() and following.isalpha()) or following == "x"
        if fewest <= len(digits) <= most and is_whole:
            end = group_end
    return end
