"""Diagnoses the cause of a failure from its error, and gives the usual fix.

An error that matches no pattern gets no diagnosis, since wrong advice is worse than none.
"""

from enum import Enum

from tooltrace._model.record import PROCESS_DIED, Outcome
from tooltrace._rules.masking.lazy_pattern import lazy


class Diagnosis(Enum):
    """A cause of failure. Its value is the advice that a finding gives."""

    DIED = (
        "The process ended inside these calls. Run an example's arguments again and watch its "
        "memory; if deploys are the cause, let calls finish before stopping."
    )
    COMMAND = (
        "The tool worked, but the command that it ran exited with an error. Read an example's "
        "output. If such exits are expected, as with failing tests, lower this tool's objective."
    )
    KILLED = (
        "The command that it ran was killed by a signal. Check the memory and time limits of the "
        "place where it runs."
    )
    NOT_INSTALLED = (
        "A program or package that it needs is missing. Install it where the tool runs, or say "
        "in the description what is available."
    )
    RATE_LIMIT = "It is being rate-limited. Space the calls out, or cache their results."
    QUOTA = (
        "The account behind it has used up its quota or credit, so retries will not help. Raise "
        "the limit, or make fewer calls."
    )
    CAPACITY = (
        "Something behind it is out of capacity. Free or enlarge what the error names, look for "
        "a leak, and limit how many calls run at once."
    )
    CREDENTIALS = (
        "Its credentials are missing, wrong or expired. Renew the key or token that it runs "
        "with: the model cannot fix this."
    )
    PERMISSION = (
        "It is being refused access. Grant the permission if it should have it, or else say in "
        "the description what is out of bounds."
    )
    CERTIFICATE = (
        "It cannot make a secure connection. Check the certificate of the service behind it, and "
        "which authorities the tool trusts."
    )
    DOWN = (
        "The service behind it is down or failing. Check that service, and retry with backoff "
        "inside the tool so that the model never sees a brief outage."
    )
    TIMEOUT = (
        "Check the service behind it. If that is slow rather than down, raise the timeout or ask "
        "for less in one call."
    )
    BAD_REQUEST = (
        "The model cannot tell how to call it. Make the schema say what the tool accepts, and "
        "put an example call in the description."
    )
    NO_RESULTS = (
        "Finding nothing is not a failure. Return it as a normal result that says what was "
        "searched and what to try next."
    )
    EARLIER_STEP = (
        "It depends on an earlier step. Check that the step really works, and name it in the "
        "description."
    )
    NO_SUCH_THING = (
        "The calls ask for things that do not exist. Say in the description where valid values "
        "come from, and list the nearest ones in the error."
    )
    RULE = (
        "State the rule behind this error in the tool's description, so that the model meets it "
        "before calling, and have the error say what to send instead."
    )
    BUG = (
        "This looks like a bug in the tool. Run an example's arguments again and fix the line "
        "that raises."
    )


UNKNOWN_CAUSE = (
    "The error does not show its cause. Run an example's arguments again to see where it fails, "
    "and have the error say what went wrong."
)


def _http_code(codes: str) -> str:
    """Return a pattern for these HTTP status codes, where the text says that they are one.

    A bare number is not enough: an order's total may be 429 too.
    """
    return (
        rf"\b(?:http(?:/[\d.]+)?|status|code|error|response|returned|responded with)\W{{0,4}}"
        rf"(?:{codes})\b|^\W*(?:{codes})\b(?![.,]\d)|状态码\W{{0,3}}(?:{codes})"
    )


_SECRET = r"(?:(?<!next )(?<!page )token|api ?key|access key|secret|credentials?|jwt|password)"
_BACKEND = (
    r"(?:service|server|gateway|backend|upstream|database|db|host|api|provider|endpoint|cluster"
    r"|system|site|network|broker|daemon|proxy|engine|node|store)s?"
)
# The first pattern that matches decides, so the more specific come first. They are matched against
# the output of `_plain_words`.
_SIGN_PATTERNS = {
    Diagnosis.NOT_INSTALLED: r"command not found|no module named|module not found|\bimport error"
    r"|cannot find module|\bspawn\b.{0,80}enoent|not installed|executable (?:file )?(?:not found"
    r"|doesn't exist)|not recognized as an internal|未安装|找不到命令|未找到命令",
    Diagnosis.RATE_LIMIT: r"rate ?limit|too (?:many requests|quickly|frequent)|throttl|slow down"
    r"|requests? per (?:sec|min)|限流|频繁|频率|qps",
    Diagnosis.QUOTA: r"quota|(?:out of|insufficient|not enough) credits|credit balance"
    r"|payment required|(?:usage|monthly|daily request|billing|spending) limit"
    rf"|{_http_code('402')}|配额|欠费|额度(?:已?用[完尽]|不足|耗尽)",
    Diagnosis.CAPACITY: r"too many (?:clients|connections|open files|concurrent|sessions|threads)"
    r"|\bpool (?:\w+ ){0,2}(?:exhausted|full|limit|timeout|timed out)|connection slots"
    r"|connection from (?:the )?pool|max(?:imum)? (?:number of )?(?:user )?(?:clients|connections)"
    r"|out of (?:memory|disk|capacity)|memory (?:error|limit)|cannot allocate|\boom\b|maxmemory"
    r"|no space left|(?:disk|queue) (?:is )?full|\be(?:nospc|mfile|nomem)\b|overloaded"
    r"|(?:at|over|insufficient) capacity|resources? exhausted|database is locked|deadlock"
    rf"|lock wait|{_BACKEND} (?:is )?(?:too )?busy|{_http_code('507|529')}"
    r"|连接数(?!据)|连接池|(?:内存|空间|资源)(?:不足|已?耗尽|溢出)|(?:磁盘|队列)已?满|繁忙|过载|死锁",
    Diagnosis.CERTIFICATE: r"certificate (?:verif|has expired|is not)|self.signed cert|\bx509\b"
    r"|\b(?:ssl|tls) ?(?:error|handshake)|证书(?:已?过期|验证失败|无效)",
    Diagnosis.CREDENTIALS: r"unauthori[sz]ed|(?:un|not )authenticated|invalid (?:auth|grant)\b"
    r"|\bauth(?:entication)? (?:\w+ )?(?:fail|error|required|exception)|login (?:failed|required)"
    r"|(?:failed|unable) to authenticate|could not authenticate|session (?:has )?expired|not authed"
    rf"|\b(?:invalid|incorrect|wrong|bad|expired|missing|revoked|no|locate) (?:\w+ )?{_SECRET}\b"
    rf"|\b{_SECRET}\b(?: \w+){{0,5}} (?:expired|invalid|revoked|missing|incorrect|required"
    rf"|not (?:set|valid|configured|provided|found))|signature does not match|{_http_code('401')}"
    r"|未授权|(?:认证|鉴权|身份验证|签名验证)失败|登录已?(?:过期|失效)|密码错误"
    r"|(?:令牌|密钥|凭[证据]|token|key).{0,3}(?:过期|失效|无效|错误|未[配设]置)"
    r"|无效的.{0,5}(?:令牌|密钥|凭[证据])",
    Diagnosis.PERMISSION: r"forbidden|permission (?:denied|error)|access (?:is )?denied"
    r"|operation not permitted|not authori[sz]ed|\be(?:acces|perm)\b|read.only file system"
    r"|(?:insufficient|missing|not have|n't have) (?:\w+ )?(?:permission|privilege|scope)"
    rf"|{_http_code('403')}|权限|无权|拒绝访问|禁止访问",
    Diagnosis.DOWN: rf"\b{_BACKEND} (?:(?:is|are|was|seems|appears|to be|currently|temporarily) )*"
    r"(?:down|offline|unavailable|not (?:available|responding|running|reachable)|shutting down)\b"
    r"|temporarily unavailable|unreachable|bad gateway|internal server|server error|no healthy"
    r"|(?:under|for|scheduled) maintenance|\boutage\b|circuit (?:breaker )?(?:is )?open|gone away"
    r"|\bconnect(?:ion)? (?:\S+ ){0,4}(?:refused|reset|closed|aborted|lost|fail|error|terminated)"
    r"|connection (?:issue|problem)"
    r"|(?:cannot|can't|could not|couldn't|unable to|failed to) (?:connect|reach|resolve host)"
    r"|(?:lost|closed the|establish a new) connection|server disconnected|socket hang up"
    r"|broken pipe|no route to host|getaddrinfo|name resolution|service not known|no such host"
    r"|\be(?:conn[a-z]+|notfound|hostunreach|netunreach|ai again)\b|network error|fetch failed"
    rf"|{_http_code('50[0234]|52[0-4]')}|宕机|维护中|正在维护|无法连接"
    r"|连接.{0,8}(?:失败|拒绝|重置|断开|中断)"
    r"|(?:服务|服务器|网关|系统|接口|数据库|网络|上游|后端)"
    r"(?:暂时?|内部)?(?:不可用|异常|故障|错误|无响应|不可达)",
    Diagnosis.BUG: r"is not a function|cannot read propert|null pointer|nil pointer|\bpanic:"
    r"|object (?:has no attribute|is not (?:subscriptable|iterable|callable))|index out of|空指针",
    Diagnosis.NO_RESULTS: r"\bno (?!such)(?:\w+ ){1,2}(?:were )?found\b|\bno (?:results|matches)\b"
    r"|没有(?:搜索)?结果|无结果",
    Diagnosis.BAD_REQUEST: r"validation (?:error|failed)|unexpected keyword|bad request"
    r"|syntax error|unprocessable|missing (?:\d+ )?required"
    r"|(?:field|parameter|argument) (?:\S+ )?(?:is )?required"
    r"|invalid (?:\w+ )?(?:argument|param|input|value|format|date|query|request|syntax|url|regex)"
    rf"|must be (?:an?|one of) |does not match format|{_http_code('400|422')}"
    r"|参数.{0,12}(?:错误|无效|不合法|不能为空|缺失)|缺少.{0,6}参数|格式(?:错误|不正确)|语法错误",
    Diagnosis.EARLIER_STEP: r"\b(?:call|use|run|open|create|read)\b.{1,80}\bfirst(?:\W*$|[.,;]"
    r"| before| to )|\bnot?\b.{0,40}\b(?:loaded|opened|initiali[sz]ed|logged in)\b|请先",
    Diagnosis.NO_SUCH_THING: r"not found|no such|(?:does not|doesn't) exist|\benoent\b"
    rf"|(?:could not|couldn't|cannot) find|{_http_code('404')}|不存在|未找到|找不到",
    Diagnosis.RULE: r"\bmust\b|\bnot (?:allowed|permitted|enough|eligible)\b|\binsufficient\b"
    r"|\b(?:can only|only .{1,40} can|at (?:most|least)|already (?:exists|been|in|\w+ed))\b"
    r"|\bcannot be (?:cancel|modif|chang|us|refund|return|exchang|updat|delet|empty|negative)"
    r"|does not add up|not available (?:on|for)|should (?:be|match|not)\b|exceeds the"
    r"|必须|不允许|不得|只能|不能(?:超过|取消|修改|为空|大于|小于)|(?:余额|库存)不足|已存在",
}
_PATTERNS = {diagnosis: lazy(signs) for diagnosis, signs in _SIGN_PATTERNS.items()}
_rate_status = lazy(_http_code("429"))
_stated_exit = lazy(r"(?:\bexit(?:ed with)? (?:code|status)|退出码)\W{0,2}?(-?[1-9]\d*)")
_BY_EXIT_CODE = {"127": Diagnosis.NOT_INSTALLED, "137": Diagnosis.KILLED, "-9": Diagnosis.KILLED}
_BUG_TYPES = {
    *("KeyError", "IndexError", "AttributeError", "TypeError", "NameError", "ZeroDivisionError"),
    *("AssertionError", "UnboundLocalError", "RecursionError", "ReferenceError"),
}
# What the caller sent is echoed in addresses, paths and short quotes, and shows no cause.
# A quoted value after a quoted key is kept: that is how a service gives its own error code.
_echoed_input = lazy(
    r"""\w+://\S+|(?<![\w.])(?:\.{0,2}[/\\][\w.@-]+)+|\b[\w-]+(?:/[\w-]+)*\.[a-z]{1,4}\b(?![.:(])"""
    r"""|(?<!['"]: )(?<!['"]:)(?<!\w)(?P<quote>['"`])"""
    r"""(?:[^'"`:{\s]++ ?){1,3}(?P=quote)(?![\w:])"""
)
_word_break = lazy(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_")


def diagnose(outcome: str, error_type: str | None, message: str | None) -> Diagnosis | None:
    """Return what caused a failure, or None if its error does not say."""
    error_type = error_type or ""
    if error_type == PROCESS_DIED:
        return Diagnosis.DIED
    if outcome == Outcome.INVALID_ARGS:
        return Diagnosis.BAD_REQUEST
    texts = (_plain_words(error_type), _plain_words(_echoed_input().sub(" ", message or "")))
    matched = [cause for cause, signs in _PATTERNS.items() if any(map(signs().search, texts))]
    if outcome == Outcome.TIMEOUT:
        return Diagnosis.CAPACITY if Diagnosis.CAPACITY in matched else Diagnosis.TIMEOUT
    # A command's output may mention anything, such as a test of an outage.
    if exited := _exit_code(error_type, texts[1]):
        return _BY_EXIT_CODE.get(exited, Diagnosis.COMMAND)
    # Services answer 429 to an empty account as well.
    if Diagnosis.QUOTA not in matched and any(map(_rate_status().search, texts)):
        return Diagnosis.RATE_LIMIT
    if error_type in _BUG_TYPES and set(matched) <= {Diagnosis.RULE, Diagnosis.NO_SUCH_THING}:
        return Diagnosis.BUG if not matched or error_type == "TypeError" else matched[0]
    return matched[0] if matched else None


def _exit_code(error_type: str, words: str) -> str | None:
    """Return a command's exit code, from the error's type or else from its message."""
    if error_type.startswith("exit_code_"):
        return error_type.removeprefix("exit_code_")
    stated = _stated_exit().search(words)
    return stated[1] if stated else None


def _plain_words(text: str) -> str:
    """Return text in lower case, with `RateLimitError` and `rate_limit_error` as plain words."""
    return " ".join(_word_break().sub(" ", text).lower().split())
