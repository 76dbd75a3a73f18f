"""The patterns by which a text of any length announces a failure in its first words."""

from tooltrace._rules.outcomes import shell
from tooltrace._rules.outcomes.reasons import (
    BAD_CALL,
    BAD_EDIT,
    INTERRUPTION,
    REFUSAL,
    UNKNOWN_TOOL,
)

END = r"[.!。！]? ?(?:\r?\n|$)"
# "Error: none" and "Failed: 0" report that nothing went wrong, and "Error: 0.03" is a measurement.
NOTHING = (
    r"(?![ *]{0,4}(?:\(?none\)?|null|nil|false|n/a|无|0|否|\d{1,9}\.\d{1,20}(?:%|e[-+]?\d{1,3})?)"
    r"(?:[,;，]|\s*$|\r?\n| 个))"
)
SUBJECT = (
    # Not a question, a count, a commit's subject or a check that wanted the failure.
    r"(?!(?:why|how|what|when|if|no|nothing|none|zero|all|\d+|[0-9a-f]{7,40}|fix(?:e[sd])?"
    r"|expected|correctly|previously) )(?:#?[\w'`\"./@-]{1,160}+ ){1,4}?"
)
HTTP_REASON = (
    r"client error|server error|bad request|unauthorized|forbidden|too many requests"
    r"|internal server error|bad gateway|service unavailable|gateway time-?out"
)
_TOPIC = (
    r"(?:handling(?! request| tool)|logging|reporting|tracking|monitoring|correcting|checking in)"
)

# Each pattern is matched at the start of the lower-case text. The first match names the rule.
OPENINGS = {
    "exit_code": (shell.EXIT_LINE,),
    "traceback": (r"traceback \(most recent call last\)", r"-{20,99}\s+\w+ +traceback \("),
    "crash": (
        r'exception in thread "|(?:segmentation fault|aborted) \(core dumped\)',
        # Node shows the line that threw, with a mark under it, and then the error.
        r"(?:node:|file://|/|eval\])[^\n]{0,200}:\d{1,6}\n[^\n]{1,200}\n *\^+\n\n\w{0,30}error\b",
        r"thread '[^\n']{1,80}' (?:\(\d{1,9}\) )?panicked at ",
    ),
    "unknown_tool": (UNKNOWN_TOOL,),
    "refusal": (REFUSAL,),
    "interrupted": (INTERRUPTION,),
    "bad_call": (BAD_CALL,),
    "error_tag": (
        r"(?<=<)(?:file><path>[^<]{1,200}</path><)?(?:tool_use_|tool_)?error>(?!\s*</)",
        r"### error\n(?!\n)",
        r"[=-]{3,40} ?(?:(?:execution|command) (?:failed|error)|error) ?[=-]{3,40}\r?\n",
        r"(?<=[\[【])(?:error|failed|fatal|错误|失败)[\]】](?! ?\[?\d{2,4}[-:/])",
    ),
    "error_label": (
        r"(?:(?:fatal|internal|unexpected|unknown|tool|tool call|tool execution|execution|http"
        r"|(?:\w{1,20} ){0,2}api|pretooluse:\S{1,80} hook|mcp|server|client|network|connection"
        r"|database|webhook|cmake|got(?: an)?"
        r"|sql|query|syntax|runtime|request|system|parse|search|authentication|permission|timeout"
        r"|python|compil(?:e|ation)|internal server|(?:file )?(?:read|write)|file"
        r"|parser|binder|catalog|conversion|constraint|io|i/o|invalid input|sql compilation"
        r"|(?:tool )?(?:input |output )?validation) )?"
        r"(?:error|exception)"
        r"(?: ?[(\[][^\n)\]]{1,60}[)\]]| (?:code:? )?-?\d{1,5}(?: \(\w{1,9}\))?)?"
        rf"\*{{0,2}}(?: ?[:：](?!:){NOTHING}|!|\. | [-–—] (?!\d{{4}}-)|\.?\s*$)",
        rf"(?:fatal|failed|failure|panic)(?: ?[:：]{NOTHING}|[.!]?\s*$)",
        rf"(?:发生|出现|系统|执行|参数|网络|请求|未知|内部|工具|调用|服务器?){{0,2}}(?:错误|异常|失败|出错了?)"
        rf"(?: ?[(（][^\n)）]{{1,40}}[)）])?(?: ?[:：]{NOTHING}|[!！，]| - |。?\s*$)",
    ),
    "error_sentence": (
        rf"(?:(?:http|api|unexpected|network|database|connection) )?error (?!{_TOPIC})"
        r"(?:[a-z]{2,20}ing|while|during|when|occurred|from \w+)\b",
        rf"(?:unexpected |internal )?error in [^\n:]{{1,60}}: {NOTHING}",
        rf"(?:{SUBJECT})(?:encountered|raised|resulted in) an (?:error|exception)(?:: | while )",
        r"(?:an? )?(?:unexpected |unknown |internal )?(?:http |api |network )?"
        r"(?:error|exception) (?:(?:has )?occurr?ed\b|(?:was )?(?:returned|raised) by )",
        r"(?:there was|encountered) an error|something went wrong(?:[.:!,]|$| wh)",
        r"(?:client|server) error '[45]\d\d |(?<=\[)(?:errno|winerror) -?\d{1,5}\] ",
        r"\d{1,4} validation errors? for |npm err(?:!|or )",
        rf"http(?:/[\d.]{{1,3}})? [45]\d\d:? (?:{HTTP_REASON}|not found)(?:: (?=[<{{])|{END})",
        rf"[45]\d\d:? (?:{HTTP_REASON}|not found):?\s{{1,9}}[<{{]",
        r"[45]\d\d (?:client|server) error: |code: \d{1,4}\. db::exception: ",
        r"(?:error )?https?connectionpool\(host=|urlopen error |rpc error: code = ",
    ),
    "failed_to": (r"failed to [a-z]", r"failed in sandbox"),
    "editor_error": (BAD_EDIT, r"patch rejected: "),
    "usage_error": (
        r"usage: (?s:.){1,280}?\n[^\n:]{1,60}: error: ",
        r"[^\n]{1,250}\n(?:usage: [^\n]{1,200}\n)?try [`'\"][^\n]{1,60} (?:--help|-h)['\"]",
    ),
    "robots_txt": (r"the site'?s robots\.txt [^\n]{1,250}(?:specifies|not allowed)",),
    "operation_failed": (
        rf"{SUBJECT}failed(?:: {NOTHING}|:\r?\n|[.!]?\s*$| after \d{{1,9}} attempt"
        r"| with(?:: | (?:the following |an? )?(?:exit|status|error|code|http|exception))| for `)",
        r"(?:script|command|execution|request|operation|tool call) failed(?:[.,!] |\.?\r?\n| \()",
        r"(?=[^\x00-\x7f]|\w{1,20} ?[^\x00-\x7f])"
        r"(?![^\n]{0,20}(?:没有|为什么|如何|修复|[无未0]个?失败))"
        r"(?:抱歉[，,])?[^\n:：，。,#]{1,40}?(?:失败|出错|(?:发生|出现)(?:错误|异常))"
        rf"(?: ?[:：]{NOTHING}| ?[(（](?:退出|返回|错误|状态|exit|code|http)"
        r"| - |[!！。]?\s*$|[，,\n] ?(?:请|原因|错误))",
    ),
    "timed_out": (
        rf"(?:{SUBJECT})?timed out(?: after \d| waiting| while|: | \(|{END})",
        shell.TIMEOUT_BANNER,
        r"the last command <command>[^<]{1,250}</command> timed out",
        r"(?:the )?command (?:'[^\n]{1,250}' )?was (?:automatically )?cancelled because it"
        r" (?:took|exceeded the timeout)",
    ),
}
