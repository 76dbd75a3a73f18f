"""The rules for text. A failure announces itself: mentioning one further down is not enough."""

from functools import cache
from itertools import chain

from tooltrace._model.record import Outcome
from tooltrace._rules.content.lazy_pattern import lazy
from tooltrace._rules.outcomes import shell
from tooltrace._rules.outcomes.cues import Cues
from tooltrace._rules.outcomes.reasons import (
    CLASS_NAME,
    INTERRUPTION,
    REFUSAL,
    UNKNOWN_TOOL,
    explain,
)
from tooltrace._rules.outcomes.verdict import MAX_MESSAGE, SUCCESS, Verdict

HEAD_CHARS = 300
# A document may well open with "Cannot" or "Invalid". A result this short is a reply.
SHORT_CHARS = 500

_END = r"[.!。！]? ?(?:\r?\n|$)"
# "Error: none" and "Failed: 0" report that nothing went wrong, and "Error: 0.03" is a measurement.
_NOTHING = (
    r"(?![ *]{0,4}(?:\(?none\)?|null|nil|false|n/a|无|0|否|\d{1,9}\.\d{1,20}(?:%|e[-+]?\d{1,3})?)"
    r"(?:[,;，]|\s*$|\r?\n| 个))"
)
_SUBJECT = (
    # Not a question, a count, a commit's subject or a check that wanted the failure.
    r"(?!(?:why|how|what|when|if|no|nothing|none|zero|all|\d+|[0-9a-f]{7,40}|fix(?:e[sd])?"
    r"|expected|correctly|previously) )(?:#?[\w'`\"./@-]{1,160}+ ){1,4}?"
)
_HTTP_REASON = (
    r"client error|server error|bad request|unauthorized|forbidden|too many requests"
    r"|internal server error|bad gateway|service unavailable|gateway time-?out"
)
_TOPIC = (
    r"(?:handling(?! request| tool)|logging|reporting|tracking|monitoring|correcting|checking in)"
)

# Each pattern is matched at the start of the lower-case text. The first match names the rule.
_OPENINGS = {
    "exit_code": (shell.EXIT_LINE,),
    "traceback": (r"traceback \(most recent call last\)", r"-{20,99}\s+\w+ +traceback \("),
    "crash": (
        r'exception in thread "|(?:segmentation fault|aborted) \(core dumped\)',
        r"thread '[^\n']{1,80}' (?:\(\d{1,9}\) )?panicked at ",
    ),
    "unknown_tool": (UNKNOWN_TOOL,),
    "refusal": (REFUSAL,),
    "interrupted": (INTERRUPTION,),
    "error_tag": (
        r"(?<=<)(?:file><path>[^<]{1,200}</path><)?(?:tool_use_|tool_)?error>(?!\s*</)",
        r"### error\n(?!\n)",
        r"(?<=[\[【])(?:error|failed|fatal|错误|失败)[\]】](?! ?\[?\d{2,4}[-:/])",
    ),
    "error_label": (
        r"(?:(?:fatal|internal|unexpected|unknown|tool|tool call|tool execution|execution|http"
        r"|(?:\w{1,20} )?api|pretooluse:\S{1,80} hook|mcp|server|client|network|connection|database"
        r"|sql|query|syntax|runtime|request|system|parse|search|authentication|permission|timeout"
        r"|python|compil(?:e|ation)|internal server|(?:file )?(?:read|write)|file"
        r"|(?:tool )?(?:input |output )?validation) )?"
        r"(?:error|exception)"
        r"(?: ?[(\[][^\n)\]]{1,60}[)\]]| (?:code:? )?-?\d{1,5}(?: \(\w{1,9}\))?)?"
        rf"\*{{0,2}}(?: ?[:：](?!:){_NOTHING}|!|\. | [-–—] (?!\d{{4}}-)|\.?\s*$)",
        rf"(?:fatal|failed|failure|panic)(?: ?[:：]{_NOTHING}|[.!]?\s*$)",
        rf"(?:发生|出现|系统|执行|参数|网络|请求|未知|内部|工具|调用|服务器?){{0,2}}(?:错误|异常|失败|出错了?)"
        rf"(?: ?[(（][^\n)）]{{1,40}}[)）])?(?: ?[:：]{_NOTHING}|[!！，]| - |。?\s*$)",
    ),
    "error_sentence": (
        rf"error (?!{_TOPIC})(?:[a-z]{{2,20}}ing|while|during|when|occurred|from \w+)\b",
        rf"error in [^\n:]{{1,60}}: {_NOTHING}",
        rf"(?:{_SUBJECT})(?:encountered|raised|resulted in) an (?:error|exception)(?:: | while )",
        r"(?:an? )?(?:unexpected |unknown |internal )?(?:error|exception) (?:has )?occurred",
        r"(?:there was|encountered) an error|something went wrong(?:[.:!,]|$| wh)",
        r"(?:client|server) error '[45]\d\d |(?<=\[)(?:errno|winerror) -?\d{1,5}\] ",
        r"\d{1,4} validation errors? for |npm err(?:!|or )",
        rf"(?:http(?:/[\d.]{{1,3}})? )?[45]\d\d:? (?:{_HTTP_REASON}|not found)(?:: |{_END})",
    ),
    "failed_to": (r"failed to [a-z]", r"failed in sandbox"),
    "editor_error": (
        r"no replacement was performed|your proposed edit has introduced new syntax error",
        r"string to replace not found|found \d{1,6} matches of the string to replace",
        r"file has (?:not been read yet|been (?:unexpectedly )?modified)|no file open(?:ed)?\.",
        r"(?:file content|mcp tool \S{1,100} response) \([^)]{1,30}\) exceeds maximum",
        r"no changes to make: |your search and replace strings are the same|invalid `\w+`[: ]",
        r"you must read (?:the )?file \S{1,200} before|# \d{1,3} search/replace blocks? failed",
        r'your command "[^\n]{1,250}" is not executed',
        r"patch rejected: |old_?string (?:not found|found multiple)|could not find the exact text",
        r"(?:apply_patch: )?invalid (?:patch: |hunk at |context \d)|error_binary_file\b",
        r"your (?:edit was not applied|changes have not been applied)|file already exists at: ",
    ),
    "robots_txt": (r"the site'?s robots\.txt [^\n]{1,250}(?:specifies|not allowed)",),
    "operation_failed": (
        rf"{_SUBJECT}failed(?:: {_NOTHING}|:\r?\n|[.!]?\s*$| after \d{{1,9}} attempt"
        r"| with(?:: | (?:the following |an? )?(?:exit|status|error|code|http|exception))| for `)",
        r"(?:script|command|execution|request|operation|tool call) failed(?:[.,!] |\.?\r?\n| \()",
        r"(?=[^\x00-\x7f]|\w{1,20} ?[^\x00-\x7f])"
        r"(?![^\n]{0,20}(?:没有|为什么|如何|修复|[无未0]个?失败))"
        r"(?:抱歉[，,])?[^\n:：，。,#]{1,40}?(?:失败|出错|(?:发生|出现)(?:错误|异常))"
        rf"(?: ?[:：]{_NOTHING}| ?[(（](?:退出|返回|错误|状态|exit|code|http)"
        r"| - |[!！。]?\s*$|[，,\n] ?(?:请|原因|错误))",
    ),
    "timed_out": (
        rf"(?:{_SUBJECT})?timed out(?: after \d| waiting| while|: | \(|{_END})",
        r"the last command <command>[^<]{1,250}</command> timed out",
        r"(?:the )?command (?:'[^\n]{1,250}' )?was (?:automatically )?cancelled because it"
        r" (?:took|exceeded the timeout)",
    ),
}
_SHORT_REPLIES = {
    "timed_out": (
        r"(?:(?:request|connection|read|execution) )?timeout"
        r"(?: after \d|(?: (?:of )?\d{1,9} ?m?s)? exceeded|\.?\s*$"
        r"|: (?:the )?(?:command|request|operation|execution) )",
        r"(?!如何|怎|为什么|什么)\w{0,10}(?:请求|连接|执行|操作|调用|查询|响应|命令)已?超时"
        r"(?:[:：，,。！]| ?[(（]|$)",
    ),
    "not_found": (
        rf"(?:{_SUBJECT})(?:was |is )?(?:not found|does not exist|doesn't exist)"
        r"(?:[:.,!](?:\s|$)| (?:in|at|for) |\s*$)",
        r"no such (?:file|directory|table|column|user|key)\b",
        rf"not found(?:: {_NOTHING}|\.?\s*$)",
        # A search may find nothing, but an id is expected to name something.
        r"no \w{1,20} found with id\b",
        r"[^\n:：，。,]{0,30}?(?:文件|目录|路径|用户|订单|记录|资源|工具)"
        r"[^\n，。]{0,60}?(?:不存在|未找到)(?:[:：，。 ]|$)",
        r"(?:找不到|未找到)(?:该|指定的?)?(?:文件|目录|路径|用户|订单)|.{0,40}未找到要替换",
    ),
    "could_not": (
        r"(?:sorry, (?:i |we )?(?:was |am )?|claude code is |this tool )?"
        r"(?:unable to|could not|couldn't|cannot|can't) "
        r"(?!find any|wait to|believe|reproduce)[a-z]",
        rf"(?:{_SUBJECT})could not be (?:found|opened|read|parsed|loaded|created|completed)\b",
        rf"(?:{_HTTP_REASON}|(?:the )?(?:operation|request) was aborted|socket hang up"
        r"|authentication required|insufficient (?:funds|permissions))(?:: |\.?\s*$)",
        r"too many redirects|(?:mcp server|task|shell) \S{1,80} is not (?:connected|running)",
        r"not (?:connected|authenticated)(?:\.? please |\.?\s*$)",
        r"'\w{1,40}' object (?:has no attribute|is not (?:subscriptable|callable|iterable))",
        r"(?:permission|access) denied(?:[:.,]| ?[(-]| for| to|\s*$)",
        r"(?:rate limit|quota) exceeded|connection refused|unauthorized(?:[:.]|\s*$)",
        r"(?:抱歉[，,])?无法(?:连接|访问|获取|读取|打开|找到|解析|执行|创建|写入|完成|处理)",
        r"权限不足|(?:命令|操作|访问|请求)被拒绝(?:[:：，。]|$)",
    ),
    "wrong_input": (
        r"invalid (?:\w{1,20} ){0,2}?"
        r"(?:argument|param|input|request|path|url|api key|token|id\b|format|line number)",
        r"missing required |(?:parameter|argument) \S{1,60} (?:is required|must )",
        r"(?:params(?:/\S{1,60})?|(?:file )?path|search text) must (?:not )?(?:be|have) ",
        r"the path \S{1,200} is (?:not an absolute path|a directory)",
        r"(?:unknown|unrecognized|unsupported) (?:action|command|operation|call|skill|method)"
        rf"(?:: {_NOTHING}"
        r"| \S{1,60}(?:\. |\s*$))",
        r"缺少必[需要填]的?参数|(?:不支持|无效)的(?:操作|命令|参数|路径|格式|文件类型)(?:[:：，。]|$)",
    ),
    "shell_error": (
        r"(?:[\w./-]{1,80}+|eval\)):(?:\d{1,5}:| \S[^\n]{0,200}?[:\]])? "
        r"(?:no module named |syntax error[: ]"
        r"|(?:(?:command )?not found|no such file or directory|permission denied"
        r"|is a directory|not a directory)(?:\r?\n|$|: ))",
        r"make: \*\*\* no |curl: \(\d{1,2}\) |sed: -e expression #|e: unable to ",
        r"zsh:(?:\d{1,5}:)? no matches found: |'[^\n']{1,80}' is not recognized as an internal",
        r"(?:connect|getaddrinfo|read) e(?:conn[a-z]{5,7}|notfound|timedout)\b",
        r"(?:[\w.]{1,40}: )?net::err_",
        r"e(?:noent|acces|isdir|notdir|perm|exist|connrefused|connreset|timedout): ",
    ),
}

# The other rules leave the outcome to the wording.
_OUTCOMES = {
    "unknown_tool": Outcome.UNKNOWN_TOOL,
    "refusal": Outcome.DENIED,
    "interrupted": Outcome.CANCELLED,
    "timed_out": Outcome.TIMEOUT,
}

# Blank space, colours, emoji and brackets, then what some tools put before every result.
_LEAD = (
    r"(?:[\s\[(<*【\u2139\u2190-\u2bff\ufe0f\ufeff\U0001f000-\U0001faff]|\x1b\[[\d;]{0,12}m"
    r'|"(?=\w[^"]*+"$))*+'
)
_PREAMBLE = (
    r"(?:(?:observation:|execution result of \[\w{1,60}\]:|#{1,3} [\w ]{1,30} failed\n"
    r"|### result\n|\w{1,40}(?: for [^\n]{1,200})?\] result:|command executed in terminal [^\n]*+\n"
    rf"|{shell.METADATA}[^\n]*+\n){_LEAD}){{0,4}}+"
)


def _any_of(rules: dict[str, tuple[str, ...]]) -> str:
    # The mark comes last, which lets the engine reject an alternative by its first letter.
    return "|".join(f"(?:{'|'.join(patterns)})(?P<{rule}>)" for rule, patterns in rules.items())


_opening = lazy(f"{_LEAD}{_PREAMBLE}(?:{_any_of(_OPENINGS)})", 0)
_short_reply = lazy(f"{_LEAD}{_PREAMBLE}(?:{_any_of(_SHORT_REPLIES)})", 0)
_EXCEPTION = rf"{CLASS_NAME}(?:: |:?\s*$|\(['\"])|Exception\(['\"]"
_exception_name = lazy(
    rf"{_LEAD}(?:OBSERVATION:\s+)?(?:[a-z_]\w{{0,40}}+\.){{0,8}}(?:{_EXCEPTION})", 0
)
_routine_log_line = lazy(r"\n[^\n]{0,30}?\b(?:INFO|DEBUG)\b")
# A line that is neither one more complaint, a hint about it, nor a shell tool's footer.
_ordinary_line = lazy(
    r"\n(?![\w./()-]{1,80}:(?:\d{1,5}:)? |\s|$|try |did you |operable |call log|bash-\$"
    rf"|[\[(<]|{shell.METADATA})"
)
_title = lazy(r"\W{0,8}(?:Unable to|Cannot|Can't) [A-Z][a-z]{2}")
# A script that checks error handling prints the failures that it wanted.
_passed_check = lazy(
    r"[✓✔✅]|[^\n]{0,200}?(?:[^,:] as expected|correctly (?:rejected|raised)| test (?:passed|ok))"
    r"\W{0,3}(?:\n|$)"
)


@cache
def _cues() -> Cues:
    return Cues(chain(*_OPENINGS.values(), *_SHORT_REPLIES.values(), [_EXCEPTION, shell.STALLED]))


def judge_text(text: str) -> Verdict:
    head = text[:MAX_MESSAGE].lstrip()[:HEAD_CHARS]
    lower = head.lower()
    # A colour code runs into the word after it.
    if not _cues().found_in(lower) and "\x1b" not in lower:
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
            return explain("exception_name", text)
        if len(text) > SHORT_CHARS or (found := _short_reply().match(lower)) is None:
            return SUCCESS
    rule = found.lastgroup or ""
    if rule == "traceback":
        return shell.judge_traceback(text)
    if _only_looks_failed(rule, head, found.end()):
        return SUCCESS
    return explain(rule, text, outcome=_OUTCOMES.get(rule))


def _only_looks_failed(rule: str, head: str, end: int) -> bool:
    if rule in ("error_label", "error_tag"):
        return bool(_routine_log_line().search(head)) or head[0] in "✓✔✅"
    if rule == "shell_error":
        # A command that complained and then printed its results has done its work.
        return bool(_ordinary_line().search(head.lower(), end - 1))
    return bool(_passed_check().match(head) or (rule == "could_not" and _title().match(head)))
