"""The rules for text. A failure announces itself: mentioning one further down is not enough."""

from tooltrace._capture.content.lazy_pattern import lazy
from tooltrace._capture.outcomes import shell
from tooltrace._capture.outcomes.cues import has_cue
from tooltrace._capture.outcomes.reasons import (
    CLASS_NAME,
    INTERRUPTION,
    REFUSAL,
    UNKNOWN_TOOL,
    explain,
)
from tooltrace._capture.outcomes.verdict import MAX_MESSAGE, SUCCESS, Verdict
from tooltrace._record import Outcome

HEAD_CHARS = 300
_CUE_CHARS = 64
# A document may well open with "Cannot" or "Invalid". A result this short is a reply.
SHORT_CHARS = 500

_END = r"[.!。！]? ?(?:\r?\n|$)"
# "Error: none" and "Failed: 0" report that nothing went wrong, and "Error: 0.03" is a measurement.
_NOTHING = (
    r"(?![ *]{0,4}(?:\(?none\)?|null|nil|false|n/a|无|0|\d{1,9}\.\d{1,20}%?)"
    r"(?:[,;，]|\s*$|\r?\n| 个))"
)
_SUBJECT = (
    r"(?!(?:why|how|what|when|if|no|nothing|none|zero|all|\d+) )(?:[\w'`\"./-]{1,80}+ ){1,4}?"
)
_TOPIC = (
    r"(?:handling(?! request| tool)|logging|reporting|tracking|monitoring|correcting|checking in)"
)

# Each pattern is matched at the start of the lower-case text. The first match names the rule.
_OPENINGS = {
    "exit_code": (shell.EXIT_LINE,),
    "traceback": (r"traceback \(most recent call last\)", r"-{20,99}\s+\w+ +traceback \("),
    "unknown_tool": (UNKNOWN_TOOL,),
    "refusal": (REFUSAL,),
    "interrupted": (INTERRUPTION,),
    "error_tag": (
        r"(?<=<)(?:tool_use_|tool_)?error>(?!\s*</)",
        r"(?<=[\[【])(?:error|failed|fatal|错误|失败)[\]】](?! ?\[?\d{2,4}[-:/])",
    ),
    "error_label": (
        r"(?:(?:fatal|internal|unexpected|unknown|tool|tool call|tool execution|execution|api|http"
        r"|mcp|server|client|network|connection|database|sql"
        r"|syntax|runtime|request"
        r"|system|parse|search|authentication|permission|timeout"
        r"|(?:tool )?(?:input |output )?validation) )?"
        r"(?:error|exception)"
        r"(?: ?[(\[][^\n)\]]{1,60}[)\]]| (?:code:? )?-?\d{1,5}(?: \(\w{1,9}\))?)?"
        rf"\*{{0,2}}(?: ?[:：](?!:){_NOTHING}|!|\. | [-–—] (?!\d{{4}}-)|\.?\s*$)",
        rf"(?:fatal|failed|failure|panic)(?: ?[:：]{_NOTHING}|[.!]?\s*$)",
        rf"(?:发生|出现|系统|执行|参数|网络|请求|未知|内部|工具|调用){{0,2}}(?:错误|异常|失败|出错了?)"
        rf"(?: ?[(（][^\n)）]{{1,40}}[)）])?(?: ?[:：]{_NOTHING}|[!！，]| - |。?\s*$)",
    ),
    "error_sentence": (
        rf"error (?!{_TOPIC})(?:[a-z]{{2,20}}ing|while|during|when|occurred|from \w+)\b",
        r"error in [^\n:]{1,60}: ",
        r"(?:an? )?(?:unexpected |unknown |internal )?(?:error|exception) (?:has )?occurred",
        r"(?:there was|encountered) an error|something went wrong[.:!,]",
        r"\d{1,4} validation errors? for |npm err(?:!|or )",
        r"(?:http(?:/[\d.]{1,3})? )?[45]\d\d:? (?:client error|server error|bad request"
        r"|unauthorized|forbidden|not found|too many requests|internal server error|bad gateway"
        rf"|service unavailable|gateway time-?out)(?:: |{_END})",
    ),
    "failed_to": (r"failed to [a-z]", r"failed in sandbox"),
    "editor_error": (
        r"no replacement was performed|your proposed edit has introduced new syntax error",
        r"string to replace not found|found \d{1,6} matches of the string to replace",
        r"file has (?:not been read yet|been (?:unexpectedly )?modified)|no file open\.",
        r"file content \([^)]{1,30}\) exceeds maximum|no changes to make: |invalid `\w+` parameter",
        r"patch rejected: |old_?string (?:not found|found multiple)|could not find the exact text",
        r"your (?:edit was not applied|changes have not been applied)|file already exists at: ",
    ),
    "robots_txt": (r"the site'?s robots\.txt [^\n]{1,250}(?:specifies|not allowed)",),
    "operation_failed": (
        rf"{_SUBJECT}failed(?:: {_NOTHING}|:\r?\n|[.!]?\s*$| after \d{{1,9}} attempt"
        r"| with (?:the following |an? )?(?:exit|status|error|code|http|exception))",
        r"(?:script|command|execution|request|operation|tool call) failed(?:[.,!] |\.?\r?\n| \()",
        r"(?=[^\x00-\x7f]|\w{1,20} ?[^\x00-\x7f])"
        r"(?![^\n]{0,20}(?:没有|为什么|如何|[无未0]个?失败))"
        rf"[^\n:：，。,#]{{1,30}}?(?:失败|出错|发生错误|发生异常)"
        rf"(?: ?[:：]{_NOTHING}|[!！。]?\s*$|[，,] ?(?:请|原因|错误))",
    ),
    "timed_out": (
        rf"(?:{_SUBJECT})?timed out(?: after \d| waiting| while|: | \(|{_END})",
        r"the last command <command>[^<]{1,250}</command> timed out",
        r"the command '[^\n]{1,250}' was cancelled because it took",
    ),
}
_SHORT_REPLIES = {
    "timed_out": (
        r"(?:(?:request|connection|read|execution) )?timeout(?: after \d| exceeded|\.?\s*$)",
        r"(?!如何|怎|为什么|什么)\w{0,10}(?:请求|连接|执行|操作|调用|查询|响应)已?超时"
        r"(?:[:：，,。！]| ?[(（]|$)",
    ),
    "not_found": (
        rf"(?:{_SUBJECT})(?:was |is )?(?:not found|does not exist|doesn't exist)"
        r"(?:[:.,!](?:\s|$)| (?:in|at|for) |\s*$)",
        r"no such (?:file|directory|table|column|user|key)\b",
        r"[^\n:：，。,]{0,30}?(?:文件|目录|路径|用户|订单|记录|资源)"
        r"[^\n，。]{0,60}?(?:不存在|未找到)(?:[:：，。 ]|$)",
        r"(?:找不到|未找到)(?:该|指定的?)?(?:文件|目录|路径|用户|订单)",
    ),
    "could_not": (
        r"(?:unable to|could not|couldn't|cannot|can't) (?!find any|wait to|believe)[a-z]",
        r"invalid (?:\w{1,20} ){0,2}?"
        r"(?:argument|param|input|request|path|url|api key|token|id\b|format)",
        r"missing required |(?:permission|access) denied(?:[:.,]| ?[(-]| for| to|\s*$)",
        r"(?:rate limit|quota) exceeded|connection refused|unauthorized(?:[:.]|\s*$)",
        r"无法(?:连接|访问|获取|读取|打开|找到|解析|执行|创建|写入|完成|处理)|权限不足|缺少必[需要填]的?参数",
    ),
    "shell_error": (
        r"[\w./-]{1,80}+:(?: \S[^\n]{0,200}?[:\]])? (?:no module named |syntax error[: ]"
        r"|(?:(?:command )?not found|no such file or directory|permission denied"
        r"|is a directory|not a directory)(?:\r?\n|$|: ))",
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
    rf"|{shell.METADATA}[^\n]*+\n){_LEAD}){{0,4}}+"
)


def _any_of(rules: dict[str, tuple[str, ...]]) -> str:
    # The mark comes last, which lets the engine reject an alternative by its first letter.
    return "|".join(f"(?:{'|'.join(patterns)})(?P<{rule}>)" for rule, patterns in rules.items())


_opening = lazy(f"{_LEAD}{_PREAMBLE}(?:{_any_of(_OPENINGS)})", 0)
_short_reply = lazy(f"{_LEAD}{_PREAMBLE}(?:{_any_of(_SHORT_REPLIES)})", 0)
_exception_name = lazy(
    rf"{_LEAD}(?:OBSERVATION:\s+)?(?:[a-z_]\w{{0,40}}+\.){{0,8}}"
    rf"(?:{CLASS_NAME}(?:: |:?\s*$|\(['\"])|Exception\(['\"])",
    0,
)
_routine_log_line = lazy(r"\n[^\n]{0,30}?\b(?:INFO|DEBUG)\b")


def judge_text(text: str) -> Verdict:
    head = text if len(text) <= SHORT_CHARS else text[:_CUE_CHARS]
    line = head.partition("\n")[0]
    # After blank space or a ruled line, the opening is further on.
    if has_cue(line) or not line or line[0] in " \t\r" or line.startswith("-----"):
        return _match(text)
    return SUCCESS if line is text else shell.judge_closing(text) or SUCCESS


def _match(text: str) -> Verdict:
    head = text[:MAX_MESSAGE].lstrip()[:HEAD_CHARS]
    lower = head.lower()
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
    if rule in ("error_label", "error_tag") and _routine_log_line().search(head):
        return SUCCESS
    return explain(rule, text, outcome=_OUTCOMES.get(rule))
