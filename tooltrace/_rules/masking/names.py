"""Classifies the names of arguments, keys and variables by whether they announce a secret."""

from enum import IntEnum

from tooltrace._rules.masking.lazy_pattern import lazy

# Longer names are judged by their end.
MAX_NAME = 80


class Kind(IntEnum):
    """What a name says about its value."""

    HARMLESS = 0
    AMBIGUOUS = 1  # `token`: in free text, the value must also look like a secret
    KEY = 2  # `api_key`: the value is one word
    PHRASE = 3  # `password`: the value may hold spaces
    HEADER = 4  # `Cookie`: the value runs to the end of its line
    PERSONAL = 5  # `iban`: identifies a person, if the value has any digit
    PERSONAL_IF_LONG = 6  # `phone`: identifies a person, if the value is a long number


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These count anywhere in a name, unless a describing word follows.
_STEMS = {
    "password": Kind.PHRASE,
    "passwd": Kind.PHRASE,
    "passphrase": Kind.PHRASE,
    "secret": Kind.PHRASE,
    "apikey": Kind.KEY,
}
_STEM = lazy(r"(password|passwd|passphrase|secret|api ?key)(?:s|key|hash)?\b")
_DESCRIBING = _word_set(
    "age arn at attempts auth authentication callback changed class count created date days "
    "description dir enabled env error errors expiration expired expires expiry field file "
    "filename format found func handler header id ids input label last len length level list "
    "login manager max message method mgr min mode name names needed param path policy prefix "
    "prompt protected provider reason ref regex required requirements reset rules santa scanning "
    "scope set size source status stdin store strength time ttl type types updated uri url usage "
    "valid var version"
)
# These count as the last word of a name.
_LAST_WORDS = {
    **dict.fromkeys(_word_set("authorization cookie cookies"), Kind.HEADER),
    **dict.fromkeys(_word_set("passcode mnemonic"), Kind.PHRASE),
    **dict.fromkeys(_word_set("jwt otp totp cvv cvc"), Kind.KEY),
    **dict.fromkeys(_word_set("auth bearer credential credentials creds pwd pw"), Kind.AMBIGUOUS),
}
# These count as the end of a name, however it is split into words.
_ENDINGS = ("seedphrase", "privatekeypem", "clientkeydata")
_CHINESE = ("密码", "密碼", "口令", "密钥", "密鑰", "秘钥", "私钥", "令牌", "凭据")
# These name a personal number, alone or before one of `_NUMBER_SUFFIXES`.
_PERSONAL_WORDS = _word_set(
    "ssn ssns iban ibans msisdn cardnumber cardnumbers creditcardnumber cardnum cardno "
    "ccnumber ccnum"
)
# These name a personal number only before one of `_NUMBER_SUFFIXES`.
_PERSONAL_BEFORE_NUMBER = _word_set("card creditcard debitcard cc security identity passport")
_NUMBER_SUFFIXES = _word_set("number numbers num no nr")
CHINESE_PERSONAL = (
    *("身份证", "身份证号", "身份证号码", "身份證", "身份證號", "身分證", "身分證字號"),
    *("证件号", "证件号码", "银行卡号", "信用卡号", "手机号", "手机号码", "电话号码"),
)
# These also name a product, a playing card or a device, so their value must be a number.
_PHONE_WORDS = _word_set(
    "phone phones telephone cellphone mobilephone phonenumber mobile cell tel fax whatsapp"
)
_NOT_THE_NUMBER = _DESCRIBING | _word_set("model price serial users sales visits views value")
_MAYBE_PERSONAL_WORDS = _word_set("card cards cc")
_MAYBE_PERSONAL_ENDINGS = (
    *("contactnumber", "nationalid", "idnumber", "idcard", "socialsecurity", "bankaccount"),
    "bankaccountnumber",
)
CHINESE_NUMBER = (
    "电话",
    "電話",
    "電話號碼",
    "手机",
    "手機",
    "手機號",
    "手機號碼",
    "银行卡",
    "卡号",
)
# `key`, `pass`, `pin` and `tokens` are everyday words, and count only after one of these.
_CREDENTIAL = _word_set(
    "access account admin anthropic api app auth aws azure bearer bot client consumer csrf "
    "decryption deploy encryption github gitlab hf hmac id jwt license master oauth openai priv "
    "private refresh secret security service session shared signing slack ssh stripe "
    "subscription tls webhook xsrf"
)
_AFTER = {
    "key": _CREDENTIAL - {"id", "session"},
    "keys": _word_set("access encryption private signing ssh"),
    "tokens": _word_set("access api auth bearer oauth refresh"),
    "pass": _word_set(
        "admin auth database db email ftp key mail mysql pg proxy redis root smtp user"
    ),
    "pin": _word_set("account atm bank card new old security sim user"),
}
# A token is a credential unless it is a cursor, a piece of text or a coin.
_OTHER_TOKENS = _word_set(
    "base bos buy cancel cancellation cls completion continuation continue cursor end eos first "
    "from idempotency input last mask max min next num output pad page pagination paging per "
    "prev previous prompt quote request resume sell sep special start stop sync to total "
    "unexpected unk"
)
_WORD = lazy(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")

# For the scan for hints: a secret's name holds one of the stems or has one of these endings.
HINT_ENDINGS = (
    *_LAST_WORDS,
    *_ENDINGS,
    *_AFTER,
    "ssn",
    "iban",
    "cardnumber",
    "ccnumber",
    "token",
    "creditcard",
)
# Beside a long number, a text that names it holds one of these, once its word breaks are gone.
NUMBER_HINTS = (*_PHONE_WORDS, *_PERSONAL_WORDS, *_PERSONAL_BEFORE_NUMBER, *_MAYBE_PERSONAL_ENDINGS)


def _split_name(name: str) -> list[str]:
    """Return the lower-case words of a name in any style, without digits."""
    return [word.lower() for word in _WORD().findall(name[-MAX_NAME:])]


def is_working_directory(name: str, value: str) -> bool:
    """Say whether this is the shell's `PWD`, and not the password of a connection string."""
    return name == "PWD" and (value[:1] == "/" or value[1:2] == ":")


def kind_of(name: str) -> Kind:
    """Return what a name says about its value."""
    words = _split_name(name)
    if not words or (len(words) > 1 and words[0] in {"has", "is", "use", "requires", "num"}):
        return Kind.HARMLESS
    joined, last = "".join(words), words[-1]
    before = words[-2] if len(words) > 1 else ""
    stem = _STEM().search(" ".join(words))
    if stem and not (last in _DESCRIBING and stem.end() < len(stem.string)):
        return _STEMS[stem[1].replace(" ", "")]
    if last in _LAST_WORDS:
        return _LAST_WORDS[last]
    if joined.endswith(_ENDINGS) or last.endswith(_CHINESE):
        return Kind.KEY
    is_numbered = last in _NUMBER_SUFFIXES and before in _PERSONAL_BEFORE_NUMBER
    noun = before if last in _NUMBER_SUFFIXES or last == "code" else last
    if is_numbered or noun in _PERSONAL_WORDS or last.endswith(CHINESE_PERSONAL):
        return Kind.PERSONAL
    if last.endswith("token"):
        qualifier = last.removesuffix("token") or before
        if qualifier in _OTHER_TOKENS or qualifier.endswith("page"):
            return Kind.HARMLESS
        return Kind.KEY if qualifier in _CREDENTIAL or name.isupper() else Kind.AMBIGUOUS
    if joined in {"pass", "pin"} or (joined == "creditcard" and name[-1].isalpha()):
        return Kind.AMBIGUOUS
    for noun, qualifiers in _AFTER.items():
        if last.endswith(noun) and (last.removesuffix(noun) or before) in qualifiers:
            return Kind.KEY
    is_phone = not _PHONE_WORDS.isdisjoint(words[-2:]) and last not in _NOT_THE_NUMBER
    if is_phone or last in _MAYBE_PERSONAL_WORDS or joined.endswith(_MAYBE_PERSONAL_ENDINGS):
        return Kind.PERSONAL_IF_LONG
    return Kind.PERSONAL_IF_LONG if last.endswith(CHINESE_NUMBER) else Kind.HARMLESS
