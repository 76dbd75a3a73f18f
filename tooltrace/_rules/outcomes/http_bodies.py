"""Recognises the stock bodies that servers, proxies and web frameworks send with an HTTP error.

Many tools return the body and drop the status. An article about an error differs from such a body
in that it is longer, and has a title of its own.
"""

import re

from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.reasons import failure_verdict
from tooltrace._rules.outcomes.verdict import Verdict

RULE = "http_error"
_TITLE_WITHIN = 3000
_MAX_PAGE_CHARS = 32_000
_MAX_VISIBLE_CHARS = 600

# The patterns are for lower-case text.
_STATUSES = {
    400: "bad request",
    401: "unauthorized|authorization required|unauthenticated",
    402: "payment required",
    403: "forbidden",
    404: "(?:page )?not found",
    405: "(?:method )?not allowed",
    406: "not acceptable",
    407: "proxy authentication required",
    408: "request time-?out",
    413: "(?:request entity|payload|content) too large",
    414: "(?:request-)?uri too (?:long|large)",
    415: "unsupported media type",
    422: "unprocessable (?:entity|content)",
    429: "too many (?:requests|attempts)",
    431: "request header fields too large",
    500: "(?:internal )?server error",
    501: "not implemented",
    502: "bad gateway|proxy error",
    503: "service (?:temporarily )?unavailable",
    504: "gateway time-?out",
}
_PHRASE = f"(?:{'|'.join(_STATUSES.values())})"
_CODE = r"(?:(?:http )?(?:error|status):? |http(?:/[\d.]{1,3})? )?[45]\d\d(?:\.\d{1,2})?"
STATUS = rf"{_CODE}(?::| [-–—|])? \(?(?:{_PHRASE}|conflict|gone|locked)\)?"
# What gateways and frameworks say in words of their own.
NOTICES = (
    r"upstream (?:connect error or disconnect|request timeout)|no healthy upstream",
    r"(?:no available server|default backend - 404|rbac: access denied)\s*$",
    r"error code: (?:5|10)\d\d\s*$",
    r"jwt (?:is (?:missing|expired)|verification fails|expired|malformed)",
    r"(?:malformed request|requires authentication)\W*$",
    r"bad credentials|resource not accessible by ",
    r"(?:api |secondary )rate limit exceeded",
    r"you have exceeded (?:a secondary rate|your (?:current )?quota)",
    r"rate limit is exceeded|request was throttled|rate exceeded\W*$",
    r"missing authentication token|authentication credentials were not provided",
    r"(?:incorrect|invalid) authentication credentials|no api key found in request",
    r"(?:user:? \S{1,200} is|you are) not authorized to |you do not have permission to perform",
    r"the (?:security token included in the request|incoming token) (?:is|has) (?:invalid|expired)",
    r"no route (?:was found matching|matched with)|method \S{1,12} not allowed",
    r"an invalid response was received from the upstream|the upstream server is timing out",
    r"failure to get a peer from the ring-balancer|the given data was invalid",
    r"a server error (?:has )?occurred|an error occurred with your deployment",
    r"the (?:deployment could not be found|service is (?:currently )?unavailable)\b",
)
# A short reply that opens with the status. Under a heading, only a server's signature may follow.
BARE_STATUS = (
    rf"{STATUS}(?:: | - |[.!]? ?(?:\r?\n|$))",
    rf"#{{1,2}} {STATUS}"
    r"(?:\s[\s=*-]*+(?:(?:nginx|openresty|cloudflare|apache)\b[^\n]{0,80}\s*)?)?$",
    rf"(?!not implemented|not allowed){_PHRASE}[.!]?\s*$",
    r"[45]\d\d (?:\w{1,20} ){1,2}not found\s*$|(?:http|status code|http status):? [45]\d\d\s*$",
)
# Words about a status, which no server sends with one.
explanatory_words = lazy(
    r"<article\b|\b(?:means|meaning|indicates that|what (?:is|it|causes)|explained"
    r"|how to (?:fix|solve|resolve|debug)|causes and|troubleshooting|guide)\b"
)

_heading = lazy(r"<(?:title|h1)\b[^>]{0,200}>([^<]{1,200})<")
_status_title = lazy(
    rf"(?:error: )?(?:{STATUS}(?:!!1)?|{_PHRASE}(?: \([45]\d\d\))?|{_CODE}|access denied"
    r"|(?:application |runtime )?error(?: response)?|site maintenance)\.?$"
)
# No article has one of these titles, so the page's length does not matter.
_vendor_title = lazy(
    r"\S{1,100} \| 5\d\d: |attention required! \| cloudflare$|just a moment\.\.\.$"
    r"|error: the request(?:ed url)? could not be (?:satisfied|retrieved)$"
    r"|whitelabel error page$|http status [45]\d\d – [a-z ]{1,40}$|iis [\d.]{1,5} detailed error"
    r"|(?:we.{1,6}re sorry, but something went wrong"
    r"|the page you were looking for doesn.{1,6}t exist"
    r"|the change you wanted was rejected) \([45]\d\d[a-z ]{0,30}\)$"
    r"|(?:page not found|\w{1,40}(?:error|exception)) at /\S{0,150}$|.{1,150} // werkzeug debugger$"
    r"|[45]\d\d - (?:file or directory not found|forbidden: access is denied|web server received)"
    r"|503 (?:backend (?:fetch failed|is unhealthy|unavailable)|first byte timeout)"
    r"|404: this page could not be found"
)
_invisible_markup = lazy(r"(?s)<(style|script|pre|svg)\b.*?(?:</\1>|$)|<[^>]*+>?")
_xml_error = lazy(
    r"(?:<\?xml [^>]{0,100}>\s*)?(?:<(?:errorresponse|response><errors)\b[^>]{0,200}>\s*)?"
    r"<error\b[^>]{0,200}>\s*<(?:code|type|title|message)>"
    r"|(?:<\?xml [^>]{0,100}>\s*)?<(?:[\w-]{1,20}:)?envelope\b(?s:.){0,1500}?body>\s*"
    r"<(?:[\w-]{1,20}:)?fault\b"
)
_xml_field = lazy(r"(?i)<(code|title|message|faultstring)>([^<]{1,500})<")
_stated_code = lazy(r"(?<![\w.-])[45]\d\d\b")


def judge_markup(text: str) -> Verdict | None:
    """Return the verdict on an HTML error page or an XML fault, or None for other markup."""
    head = text[:_TITLE_WITHIN].lstrip()
    lower = head.lower()
    if _xml_error().match(lower):
        said = {name.lower(): value for name, value in _xml_field().findall(head)}
        code = said.get("code", "")
        is_a_name = code.isascii() and code.isalpha() and len(code) < 60
        return failure_verdict(
            RULE, ": ".join(said.values()), error_type=code if is_a_name else None
        )
    if (heading := _heading().search(lower)) is None:
        return None
    title = " ".join(heading[1].split())
    if not _vendor_title().match(title):
        if len(text) > _MAX_PAGE_CHARS or not _status_title().match(title):
            return None
        page = text.lower()
        visible = " ".join(_invisible_markup().sub(" ", page).split())
        if len(visible) > _MAX_VISIBLE_CHARS or explanatory_words().search(page):
            return None
        title = title if status_in(title) else visible
    # The page's other words differ with each request, and would split one error into many.
    start, end = heading.span(1)
    shown = head[start:end] if len(head) == len(lower) else heading[1]
    return failure_verdict(RULE, " ".join(shown.split()), error_type=status_in(title))


def status_in(lower: str) -> str | None:
    """Return the error type for the status that the text gives, by its number or its phrase."""
    if stated := _stated_code().search(lower):
        return f"http_{stated[0]}"
    phrase = lower.strip(" .!\r\n")
    return next(
        (f"http_{c}" for c, words in _STATUSES.items() if re.fullmatch(words, phrase)), None
    )
