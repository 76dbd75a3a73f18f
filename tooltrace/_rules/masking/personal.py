"""Finds payment cards, IBANs, Chinese identity numbers and phone numbers by their form.

The first three must pass their check digits, so that most other long numbers stay readable.
"""

import re
from collections.abc import Callable, Iterator

from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.masking.shapes import WORD_START, Span

# The fewest digits in any of these numbers, and the smallest integer that can be one.
MIN_DIGITS, MIN_INTEGER = 7, 10**12

# A number must stand alone, and not be a decimal fraction or a part of a longer id.
_START, _END = rf"{WORD_START}(?<!\d\.)", r"(?![A-Za-z0-9]|\.\d)"
_CARD = lazy(
    rf"""(?x) (?=[2-689]) {_START} (?: \d{{13,19}}+
        | \d{{4}} (?P<gap>[-.+\ \u00a0\u202f]|%20) \d{{4,6}}+ (?P=gap) \d{{4,5}}+
          (?: (?P=gap) \d{{1,4}}+ (?![A-Za-z]) ){{0,2}} ) {_END}"""
)
# The first digits and the lengths that the card networks issue.
_ISSUED = lazy(
    r"""(?x) 4\d{12}(?:\d{3}){0,2} | 3[47]\d{13} | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?
        | (?:5[1-5]|2[2-7]|35|8[12]|97)\d{14} | (?:5[06-8]|6\d|95)\d{14}(?:\d{3})? | 62\d{15,16}"""
)
_IBAN = lazy(rf"(?i){WORD_START}[a-z]{{2}}\d\d(?:[- \u00a0]?[a-z0-9]){{11,30}}")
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
    rf"""(?x) (?=[+%(]) {WORD_START} (?<![+)\]]) (?P<open>\()? (?:\+|(?P<encoded>%2[Bb]))
        (?!\d{{4}}-\d\d-\d\d) [1-9]\d{{0,14}}+ (?(open)\)?)
        (?: (?:[-./\ \u00a0\u202f]|%20|(?(encoded)\+|(?!)))?
            (?:\(\d{{1,5}}\)|\d{{1,12}}+) ){{0,7}}"""
)
_GROUP = lazy(r"%2[0Bb]|(\d+)")
_DECIMAL = lazy(r"\+\d+\.\d+(?![-.]?\d)")
# One number in ten passes a card's check by chance, so a name that says what it is wins.
_REFERENCE = lazy(
    r"(?i)(?:(?<![a-z])(?:ord|order|invoice|tracking|shipment|ticket|transaction|trace|span"
    r"|timestamp|serial|sku|version)s?[\W_]{0,2}(?:ids?|no|num|numbers?|ref)?"
    r"|单号|订单|流水号)[\s\\\"':=#/_.：\[-]{0,8}\Z"
)
_NAME_REACH = 40


def find_personal_numbers(text: str) -> Iterator[Span]:
    """Yield the places of the numbers that identify a person or an account."""
    yield from _find(_CARD(), _card_end, text)
    yield from _find(_IBAN(), _iban_end, text)
    yield from _find(_CHINESE_ID(), _chinese_id_end, text)
    if "+" in text or "%2" in text:
        yield from _find(_PHONE(), _phone_end, text)


def is_reference(name: str, value: str) -> bool:
    """Say whether a value could be a card's number, but has a name such as `order_id`."""
    is_number = 12 < len(value) < 20 and value.isascii() and value.isdecimal()
    return is_number and _REFERENCE().search(name[-_NAME_REACH:]) is not None


def _find(
    pattern: re.Pattern[str], end_of: Callable[[re.Match[str]], int | None], text: str
) -> Iterator[Span]:
    """Yield each match up to where its number ends. A number may start inside a failed match."""
    position = 0
    while found := pattern.search(text, position):
        if end := end_of(found):
            yield found.start(), end
        position = end or found.start() + 1


def _prefixes(found: re.Match[str]) -> Iterator[tuple[str, int]]:
    """Yield a match's digits up to the end of each of its groups, and where that group ends."""
    digits = ""
    for group in _GROUP().finditer(found.string, *found.span()):
        if group[1]:
            digits += group[1]
            yield digits, group.end()


def _card_end(found: re.Match[str]) -> int | None:
    before = found.string[max(found.start() - _NAME_REACH, 0) : found.start()]
    if is_reference(before, found[0]):
        return None
    # An expiry date or a security code may follow the number, so the shortest one counts.
    return next((end for digits, end in _prefixes(found) if _is_card(digits)), None)


def _is_card(digits: str) -> bool:
    if not _ISSUED().fullmatch(digits):
        return False
    numbers = [*map(int, reversed(digits))]
    is_barcode = len(numbers) == 13 and (sum(numbers[::2]) + 3 * sum(numbers[1::2])) % 10 == 0
    luhn_sum = sum(numbers[::2]) + sum(sum(divmod(2 * n, 10)) for n in numbers[1::2])
    return luhn_sum % 10 == 0 and not is_barcode


def _iban_end(found: re.Match[str]) -> int | None:
    length = _IBAN_LENGTHS.get(found[0][:2].upper())
    if length is None:
        return None
    places = [at for at in range(*found.span()) if found.string[at].isalnum()][:length]
    iban, end = "".join(found.string[at] for at in places), places[-1] + 1
    following = found.string[end : end + 1]
    if len(iban) < length or (following.isascii() and following.isalnum()):
        return None
    return end if int("".join(str(int(c, 36)) for c in iban[4:] + iban[:4])) % 97 == 1 else None


def _chinese_id_end(found: re.Match[str]) -> int | None:
    values = [10 if c in "Xx" else int(c) for c in found[0] if c.isalnum()]
    is_valid = sum(value << place for place, value in enumerate(reversed(values))) % 11 == 1
    return found.end() if is_valid else None


def _phone_end(found: re.Match[str]) -> int | None:
    if _DECIMAL().match(found[0]):
        return None  # It is an amount or a coordinate.
    end = None
    for count, (digits, group_end) in enumerate(_prefixes(found)):
        # North America's numbers all have 11 digits. A short run without gaps is just a number.
        fewest, most = (10, 11) if digits[0] == "1" else (8 if count else 10, 15)
        following = found.string[group_end : group_end + 1]
        is_whole = not (following.isascii() and following.isalpha()) or following == "x"
        if fewest <= len(digits) <= most and is_whole:
            end = group_end
    return end
