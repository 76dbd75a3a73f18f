"""Tells an expected error, where the tool worked and its answer is "no", from a fault.

The stores run the same patterns on calls that came without `expected`, so each must mean the same
to Python and to RE2: no lookaround, no `.` and no `$`. They are searched for in the error's type, a
space and the start of its message, in lower case.
"""

from tooltrace._model.record import Outcome
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.verdict import Verdict

MESSAGE_CHARS = 300

# 126 and 127 mean that the command could not be run, and 129 to 192 that a signal ended it.
_ORDINARY_CODE = r"(?:[1-9]\d?|1[01]\d|12[0-58]|19[3-9]|2[0-4]\d|25[0-5])\b"
_FAILED_COMMAND = (
    rf"^exit_code_{_ORDINARY_CODE}|^\w* exit code:? {_ORDINARY_CODE}"
    rf"|(?:non-zero exit status|command (?:failed|exited) with (?:exit )?code) {_ORDINARY_CODE}"
    r"|\b[1-9]\d* (?:failed, \d+ passed|(?:tests?|specs?) failed)|^\w* tests? failed"
)
_NOT_STARTED = (
    r"\bspawn(?:sync)? [^\n]*\be[a-z]{4,}\b|command not found|\bsh: (?:\d+: )?\S+ not found"
    r"|not recognized as (?:an internal|the name of a cmdlet)|exec format error|fork/exec "
    r"|executable (?:file )?(?:not found|does(?:n't| not) exist)|not found (?:in|on) \W?path\b[^:]"
    r"|failed to (?:spawn|launch)|cannot run program|error while loading shared libraries"
    r"|不是内部或外部命令|未找到命令"
)
_NOTHING_FOUND = (
    r"not[ _-]?found|does[ _]?n(?:o|')t[ _]?exist|no[ _]?such|\bno match|\bnothing (?:found|match)"
    r"|\bno (?:\w+ ){1,3}(?:found|match|named\b|with (?:the |that |this )?(?:id|name|e-?mail)\b)"
    r"|\bno (?:results?|rows|records)\b|noresultfound|not be found"
    r"|(?:could|can|did) ?n(?:o|')t find|\bunknown (?:[a-z]+[ _]){0,2}id\b"
    r"|unable to (?:find|locate)|did(?:n't| not) match any|\b(?:http|code)_(?:404|410)\b"
    r"|\be(?:noent|isdir|notdir)\b|(?:is|not) ?a ?directory|不存在|未找到|找不到|没有找到"
)
# What a tool needs in order to work at all.
_PREREQUISITE = (
    r"(?:modules?|librar(?:y|ies)|binary|executable|program|driver|browser|dependency|host(?:name)?"
    r"|server|service|upstream|backend|endpoint|handler|tool|deployment|model|database|bucket"
    r"|table|relation|column|credentials?|api[ _]?key|token|secret|certificate|session|connection"
    r"|config(?:uration)?(?: file)?|environment variable)"
)
_CHINESE_PREREQUISITE = "(?:模块|依赖|数据库表?|数据表|服务器|配置文件|环境变量|密钥|可执行文件)"
# Programs that tools often start. A bare name could otherwise be that of a record.
_PROGRAM = (
    r"\b(?:git|rg|ripgrep|python3?|npm|npx|uvx?|java|docker|kubectl|ffmpeg|ffprobe|pandoc|tesseract"
    r"|chrome|chromium|chromedriver|libreoffice|pdflatex)"
)
# Something was not found, but not the thing that the tool was asked for.
_MISSING_PREREQUISITE = (
    rf"(?:\b|_){_PREREQUISITE}(?: ?['\"`][^'\"`\n]*['\"`] | [\w.]*[_.][\w.]* |_[\w.]* |[ _])?"
    r"(?:was |is )?(?:not[ _]?(?:be )?found|does[ _]?n(?:o|')t[ _]?exist|could not be found)"
    rf"|(?:\bno ?(?:such ?)?|\b(?:find|locate) (?:the |an? )?){_PREREQUISITE}\b"
    r"|\b(?:no|find an?) (?:healthy|available|active|live|reachable|suitable|usable|valid) "
    rf"(?:\w+ ){{0,2}}{_PREREQUISITE}s?\b"
    rf"|\bunknown (?:[a-z]+[ _])?(?:{_PREREQUISITE}|error|exception|failure|client|app|key)"
    r"[ _](?:[a-z]+[ _])?id\b"
    r"|no such index|index_not_found"
    r"|not installed|\binstall (?:it|with|using)\b|\b(?:pip3?|npm|brew|apt|apt-get) install\b"
    r"|\bconnect(?:ing)?:? (?:enoent|no such)|\.sock\b|bad gateway|service unavailable"
    rf"|{_PROGRAM}['\"`]?:? (?:was |is )?not found"
    rf"|{_CHINESE_PREREQUISITE}(?:不存在|未找到)|(?:找不到|未找到|没有找到){_CHINESE_PREREQUISITE}"
    r"|\b(?:import|type|attribute|name|syntax|connection|connect|operational|programming)error\b"
    r"|classnotfound|noclassdef|\benotfound\b|getaddrinfo|-32601\b|^\S* method not found"
    r"|\b(?:http|status|code)[ _:]{1,2}(?:5\d\d|40[13]|429)\b"
    # Python names a missing program as it does a file, but with no extension, or in a `bin`.
    r"|\[errno 2\] no such file or directory: '(?:[^'\n]*/s?bin/[^'/\n]+|[^'./\n]+)'"
)
# An error is expected if, for one of these pairs, the first pattern is found and the second is not.
CASES = (
    (_FAILED_COMMAND, _NOT_STARTED),
    (_NOTHING_FOUND, f"^exit_code_|{_NOT_STARTED}|{_MISSING_PREREQUISITE}"),
)
# Each first pattern needs one of these words. Without them a long message costs 70 µs more.
_CUES = (
    ("exit", "fail"),
    (
        *("found", "exist", "no ", "such", "match", "find", "locate", "dir", "enoent", "_4"),
        *("unknown", "存", "找"),
    ),
)
_CASES = [
    (cues, lazy(sign), lazy(exception))
    for cues, (sign, exception) in zip(_CUES, CASES, strict=True)
]


def is_expected(verdict: Verdict) -> bool | None:
    """Say whether an `error` is a working tool's "no". For another outcome, return None."""
    if verdict.outcome is not Outcome.ERROR:
        return None
    if verdict.expected is not None:
        return verdict.expected
    text = f"{verdict.error_type or ''} {(verdict.message or '')[:MESSAGE_CHARS]}".lower()
    for cues, sign, exception in _CASES:
        for cue in cues:
            if cue in text:
                if sign().search(text) and not exception().search(text):
                    return True
                break
    return False
