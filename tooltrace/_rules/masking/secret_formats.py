"""Finds secrets that give themselves away by their form.

Every pattern takes linear time: an unbounded repeat either starts only where its run of
characters starts, or cannot fail once it has begun.
"""

from collections.abc import Iterator

from tooltrace._rules.masking.commands import find_in_commands
from tooltrace._rules.masking.lazy_pattern import TextRange, lazy

# Every provider key and JWT holds this many letters, digits, `_` or `-` in a row.
MIN_KEY_RUN = 16
# Marks where a text was cut, so a pattern that needs to see a secret's end can assume it.
CUT_MARKER = "\U0010ffff"

# An escape such as \n or %20 ends a word, though its last character is a letter or digit.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_KEYS = (
    r"sk-(?:proj|ant|or|svcacct|admin|lf|live|test)-[\w-]{8,}",
    r"sk-(?![a-z]{1,12}-[a-z]{1,12}\b)[\w-]{16,}",
    r"[sr]k_(?:live|test)_\w{10,}",
    r"(?:gh[pousr]|hf|gsk|npm|r8|whsec|ntn|sk|shpat|shpss|sbp)_[A-Za-z0-9]{20}\w*",
    r"(?:github_pat|lsv2_pt|lsv2_sk|dop_v1|pcsk|lin_api|dckr_pat)_[\w-]{20,}",
    r"(?:glpat|xox[abeprs]|xapp)-[\w-]{10,}",
    r"(?:xai|pplx|tvly|tvly-dev|tvly-prod|nvapi)-[A-Za-z0-9_]{20}[\w-]*",
    r"(?:AKIA|ASIA)[A-Z0-9]{16,}",
    r"(?:AIza|GOCSPX-|pypi-AgE)[\w-]{20,}",
    r"(?:ya29|hvs)\.[\w-]{20}[\w.-]*",
    r"dapi[0-9a-f]{32}|AGE-SECRET-KEY-1\w{20,}",
    r"SG\.[\w-]{16,32}\.[\w-]{16,}",
)
_PROVIDER_KEY = lazy(f"(?=[sgrhnwdlpxtAGyS]){WORD_START}(?:{'|'.join(_KEYS)})")
# Without its dots this is only base64 JSON, such as a page cursor. It is matched, and kept.
_JWT = lazy(rf"eyJ[\w-]{{13,}}(\.[\w-]{{2}}[\w-]*(?:\.[\w-]+){{0,3}}|\.?[\w-]?{CUT_MARKER})?")
_PRIVATE_KEY = lazy(
    r"(?s)-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----(.+?)(?:-----END |\Z)"
)
_URL_PASSWORD = lazy(
    rf"""(?x) :// [^\s:/?#"<>\[]*+ : (?!\d{{1,5}}[/?\#])
        ( [^\s/"<>]+ (?=@|(?<=[^\s,]{{64}}){CUT_MARKER}) | [^\s:@"<>]{{1,128}}+ (?=@) )"""
)
# A password that was not escaped may itself hold `@`, `/` or `:`. This reads on to the last `@`.
_URL_LONG_PASSWORD = lazy(
    r"""(?x) :// (?P<user>[^\s:/?#"<>\[]*+) : (?!\d{1,5}/[^@]*@sha\d)
        (?P<password> (?: (?! :// | [?&][\w.-]{1,40}= ) [^\s"'<>] ){1,256} ) @ (?=[\w\[/])"""
)
_PORT = lazy(r"\d{1,5}[/?#]")
_AT_HOST = lazy(r"@(?:localhost|[\w-]+(?:\.[\w-]+)+|[\w-]+(?=:\d)|\[[\w:]+\])(?::\d+)?[/?#]")
_WEB_SCHEMES = ("http", "https", "ws", "wss", "ssh", "git")
_URL_USER_TOKEN = lazy(rf"://([\w-]{{20,}}+)[@{CUT_MARKER}]")
# With no scheme, as Go's drivers have it: `app:secret@tcp(db:3306)/shop`.
_DSN_ADDRESS = lazy(r"@(?:(?:tcp[46]?|unix|cloudsql)?\(|/\w|[\w.-]{1,80}:\d{2,5}\b)")
# Read backwards from the @. The password may hold a colon, so it runs to the first one.
_DSN_LOGIN_REVERSED = lazy(r"""([^\s"'`]{1,128}):[\w.-]""")
_ORACLE_PASSWORD = lazy(r"jdbc:oracle:\w{1,8}:\w{1,64}/([^\s@]++)")
_CODE_PARAMETER = lazy(
    r"""(?:[?&#;]|(?<![^\s"'])(?=code=(?:[^\s&]{1,99}&|[^\s&]{100})))code=(?!\d{1,4}\b|\[)([^\s"'&#<>\\]{4,})"""
)
_OAUTH_WORD = lazy(r"(?i)callback|oauth|oidc|/(?:auth|cb|sso|login|signin)\b|grant_type=|redirect")
_WEBHOOK = lazy(
    r"(?:hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/"
    r"|api\.telegram\.org/bot\d{1,16}:)([\w/-]{16,})"
)
_URL_SIGNATURE = lazy(r"(?i)[?&](?:key|appid|sig|(?:x-amz-|x-goog-)?signature)=([\w%+/=.-]{16,})")
_BEARER = lazy(r"(?i:bearer)(?: {1,4}|%20)([\w.~+/%|:-]{6,}=*)")
# `ACME_KEY` could name anything, so its value must be long and random.
_VENDOR_KEY = lazy(
    r"""(?x) _KEY (?<!PUBLIC_KEY)(?<!CACHE_KEY)(?<!GPG_KEY)(?<!IDEMPOTENCY_KEY)
        ["']?[ ]?[=:][ ]?["']? (?=[A-Za-z]{0,32}\d) ([A-Za-z0-9]{16}[\w+/=-]*)"""
)
# As in a Dockerfile or `.netrc`. A space also follows these words in prose, hence the digit.
_AFTER_A_SPACE = lazy(
    r"""(?imx) [ ] (?: (?<=password[ ]) | (?<=requirepass[ ]) | (?<=_access_key[ ])
        | (?<=api_key[ ]) | (?<=authtoken[ ]) )
        (?=[a-z]{0,40}\d) (?=\d{0,40}[a-z]) ([\w+/=!@\#%^*-]{8,}+) (?=\r?$|[ ]&&|\U0010ffff)"""
)
# An `@` as a URL, JSON or HTML may write it.
_ESCAPED_AT = r"%(?:25)?40|\\{1,4}u0040|&#(?:0?64|x40);"
ESCAPED_AT = lazy(_ESCAPED_AT)
_DOMAIN = lazy(rf"(?:@|{_ESCAPED_AT})(?:[A-Za-z0-9À-ɏ-]{{1,63}}\.){{1,8}}([A-Za-z]{{2,24}})")
# Read backwards from the @, where a match can start only once.
_MAILBOX_REVERSED = lazy(r"(?:[\wÀ-ɏ.%+-]|'(?=[OoDd](?:\b|[nrt]\\))){1,128}")
_FILE_TYPES = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service"})


def find_keys(text: str) -> Iterator[TextRange]:
    """Yield provider keys, JWTs and the long secrets that URLs carry."""
    for match in _PROVIDER_KEY().finditer(text):
        yield match.span()
    if "eyJ" in text:
        yield from (match.span() for match in _JWT().finditer(text) if match[1])
    if "_KEY" in text:
        yield from (match.span(1) for match in _VENDOR_KEY().finditer(text))
    if "/" in text or "=" in text:
        for pattern in (_URL_USER_TOKEN, _WEBHOOK, _URL_SIGNATURE):
            yield from (match.span(1) for match in pattern().finditer(text))


def find_credentials(text: str) -> Iterator[TextRange]:
    """Yield private keys, bearer tokens, passwords in URLs and commands, and e-mail addresses."""
    if "PRIVATE KEY" in text:
        yield from (match.span(1) for match in _PRIVATE_KEY().finditer(text))
    if "earer" in text or "EARER" in text:
        for match in _BEARER().finditer(text):
            token = match[1].rstrip(".:")
            is_word = len(token) < 16 and token.replace("-", "").isalpha() and token[1:].islower()
            if not is_word:
                yield match.start(1), match.start(1) + len(token)
    yield from find_in_commands(text)
    if "jdbc:" in text:
        yield from (match.span(1) for match in _ORACLE_PASSWORD().finditer(text))
    if "code=" in text:
        yield from _find_oauth_codes(text)
    lower = text.lower()
    if "pass" in lower or "_key " in lower or "token " in lower:
        yield from (match.span(1) for match in _AFTER_A_SPACE().finditer(text))
    password_ends = set()
    if "://" in text:
        for match in _URL_PASSWORD().finditer(text):
            password_ends.add(match.end(1))
            yield match.span(1)
        for start, end in _find_long_url_passwords(text):
            password_ends.add(end)
            yield start, end
    if "@" in text:
        for start, end in _find_dsn_passwords(text):
            password_ends.add(end)
            yield start, end
    if "@" in text or ESCAPED_AT().search(text):
        yield from _find_addresses(text, password_ends)


def _find_long_url_passwords(text: str) -> Iterator[TextRange]:
    """Yield each password up to its last `@`, unless the one before that leads to a web host."""
    for match in _URL_LONG_PASSWORD().finditer(text):
        password = match["password"]
        # A web address may have an `@` in its path, as in `https://host:8080/@ann`.
        is_web = text[max(match.start() - 5, 0) : match.start()].lower().endswith(_WEB_SCHEMES)
        has_port = _PORT().match(password) and (is_web or "." in match["user"])
        if not (has_port or (is_web and _AT_HOST().search(password))):
            yield match.span("password")


def _find_dsn_passwords(text: str) -> Iterator[TextRange]:
    """Yield the password of each DSN that has no scheme, such as `app:secret@tcp(db)/shop`."""
    for address in _DSN_ADDRESS().finditer(text):
        at = address.start()
        login = _DSN_LOGIN_REVERSED().match(text[max(at - 130, 0) : at][::-1])
        # In a URL or in Oracle's form, the first colon is not the password's.
        if login and "//" not in login[1] and not text.startswith("oracle:", at - login.end(1)):
            yield at - login.end(1), at


def _find_oauth_codes(text: str) -> Iterator[TextRange]:
    """Yield the value of each `code=` parameter that is an OAuth code.

    `code` also names countries, coupons and errors, so the URL or the value's length must tell.
    """
    for code in _CODE_PARAMETER().finditer(text):
        around = text[max(code.start() - 200, 0) : code.start()].rpartition(" ")[2]
        around += text[code.end() : code.end() + 200].partition(" ")[0]
        is_random = len(code[1]) >= 20 and any(map(str.isdigit, code[1]))
        if is_random or _OAUTH_WORD().search(around) or (len(code[1]) >= 8 and "state=" in around):
            yield code.span(1)


def _find_addresses(text: str, password_ends: set[int]) -> Iterator[TextRange]:
    """Yield the range of each e-mail address, unless its `@` is at one of `password_ends`."""
    for domain in _DOMAIN().finditer(text):
        at = domain.start()
        mailbox = _MAILBOX_REVERSED().match(text[max(at - 128, 0) : at][::-1])
        if not mailbox or at in password_ends or domain[1] in _FILE_TYPES:
            continue
        start = at - mailbox.end()
        if text.endswith("\\", 0, start) and text[start] in "nrt":
            start += 1
        is_host = text.endswith("://", 0, start) or text[start:at] == "git"
        # A decorator in a diff, `+@pytest.fixture`, has no mailbox.
        is_product = text.startswith("()", domain.end())  # `a@b.transpose()`
        if not (is_host or is_product) and text[start:at].strip("+-."):
            yield start, domain.end()
