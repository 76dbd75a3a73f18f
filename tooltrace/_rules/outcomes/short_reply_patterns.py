"""The patterns by which a short result announces a failure.

They apply only to short results, since a document could open in any of these ways.
"""

from tooltrace._rules.outcomes import http_bodies
from tooltrace._rules.outcomes.opening_patterns import HTTP_REASON, NOTHING, SUBJECT
from tooltrace._rules.outcomes.reasons import BAD_QUERY

# The C library's words, with which programs end a complaint.
_SYSTEM_ERROR = (
    r"no such (?:file or directory|device|process|host)|permission denied|(?:is|not) a directory"
    r"|file exists|directory not empty|operation not (?:permitted|supported)|broken pipe"
    r"|no space left on device|read-only file system|too many open files|input/output error"
    r"|device or resource busy|file name too long|argument list too long|cannot allocate memory"
    r"|connection (?:refused|reset by peer|timed out)|network is unreachable|no route to host"
    r"|name or service not known|temporary failure in name resolution|address already in use"
    r"|exec format error|disk quota exceeded"
)
# `program: `, and not a commit's kind, a record's field or a line that grep found in a file.
_PROGRAM = (
    r"(?!(?:fix|feat|chore|docs|tests?|refactor|perf|bug|todo|note|hint|info|debug|warn(?:ing)?"
    r"|title|subject|summary|description|status|state|message|text|body|comment|reason|name|result"
    r"|output|echo|sent|expected|example|user|assistant|customer|agent):)"
    r"(?:[\w./-]{0,60}/bin/)?[a-z][a-z0-9+_-]{1,30}+(?:\.\d{1,2})?(?:\[\d{1,3}\])?: "
)
# These print their own name only to complain, or to say what they did.
_UTILITY = (
    r"(?:[gm]?awk|sed|grep|rg|tar|gzip|gunzip|xz|zip|unzip|patch|git|curl|wget|ssh|scp|rsync"
    r"|node|npx|chmod|chown|mkdir|rmdir|rm|cp|mv|ln|ls|wc|xargs|sudo|bash|zsh|docker|psql): "
)
_WENT_WRONG = (
    r"(?![^\n]{0,200}warning)(?=[^\n]{0,200}(?:\b(?:cannot|can't|not|never|no such|bad|missing"
    r"|unknown|invalid|illegal|unable|failed|failure|unexpected)\b|\*\*\*))"
)
# SQLAlchemy puts the driver's class in brackets, the first of which has been skipped.
_DRIVER_CLASS = r"(?<=\()[\w.]{1,60}\.\w{1,40}error\) "
_QUOTED = r"[`'\"‘]"
_COMPLAINT = (
    r"(?:fatal )?error(?:: | \(at )|fatal: |(?:invalid|unrecognized|unknown|illegal|unsupported)"
    rf"(?: [\w-]{{1,20}}){{0,3}}:? (?:{_QUOTED}|--)"
    r"|(?:invalid|unrecognized|unknown|illegal) (?:option|argument|regular expression)"
    rf"|(?:cannot|can't|could not|couldn't|unable to|failed to)(?: \w{{1,20}}){{1,3}} {_QUOTED}"
    r"|missing (?:\w{1,20} )?(?:operand|argument|url)|option requires an argument|extra operand\b"
    r"|you must specify |unexpected (?:eof|end of file)|unmatched [(\[{]|unbound variable"
    r"|file format not recognized\b|no such (?:user|group)\b|invalid (?:input|number)\b"
    r"|bad substitution|not a valid identifier\b|division by (?:0|zero)\b|too many arguments\b"
    r"|\w{1,20} '[^\n']{1,100}' is not installed\b"
    r"|no \w{1,20} found (?:matching|named) "
)
# What a message is about: a name, an expression or a quoted value, perhaps after its kind.
_THING = rf"(?:(?:{SUBJECT})|(?:[^\s:]|(?<=intermediate) ){{1,120}}+ )"
_NAMES = r"(?:[\w'`\"-]{1,40}+,? ){1,5}?"
# A quoted value, which sets a library's complaint apart from a statement in prose.
_VALUE = rf"(?:[a-z]{{1,20}}:? ){{0,3}}{_QUOTED}[^\n'\"`’]{{1,120}}[`'\"’] "
# What a program calls an argument. "Children must be at least 5" is somebody's rule.
_ARGUMENT = (
    r"(?:\w{1,20} ){0,3}(?:\w{1,30}_\w{1,30}|['\"`]\w{1,40}['\"`]|values?|index|argument|parameter"
    r"|input|limit|offset|size|count) "
)

# Each pattern is matched at the start of the lower-case text. The first match names the rule.
SHORT_REPLIES = {
    http_bodies.RULE: (*http_bodies.BARE_STATUS, *http_bodies.NOTICES),
    "timed_out": (
        r"(?:(?:request|connection|read|execution) )?timeout"
        r"(?: after \d|(?: (?:of )?\d{1,9} ?m?s)? exceeded|\.?\s*$"
        r"|: (?:the )?(?:command|request|operation|execution) )",
        r"(?!如何|怎|为什么|什么)\w{0,10}(?:请求|连接|执行|操作|调用|查询|响应|命令)已?超时"
        r"(?:[:：，,。！]| ?[(（]|$)",
    ),
    "sql_error": (rf"(?:{_DRIVER_CLASS}|\d{{4}}, ['\"])?(?:{BAD_QUERY})",),
    "not_found": (
        rf"(?:(?:file|path|directory): )?(?:{SUBJECT})(?:was |is )?"
        r"(?:not found|does not exist|doesn't exist)"
        r"(?:[:.,!](?:\s|$)| (?:in|at|for|on|with) | [`']|\s*$)",
        r"no such (?:file|directory|user|key|host|container|image|bucket|module|element)\b",
        rf"no (?:\w{{1,20}} ){{1,2}}(?:named|with (?:the )?(?:name|id|key)) {_QUOTED}",
        r"(?:the )?(?:node|key|item|element|column|label|index|source|target|value) "
        r"\S{1,80} (?:is )?not in (?:the )?\w{1,20}\.?\s*$",
        rf"not found(?:: {NOTHING}|\.?\s*$)",
        # A search may find nothing, but an id is expected to name something.
        r"no (?:\w{1,20} ){1,2}found (?:with id\b|for \w{0,20}id: )",
        r"unknown (?:[a-z]{1,20}[ _]){1,2}id #?[\w-]{0,40}\d[\w-]{0,40}\.?\s*$",
        r"[^\n:：，。,]{0,30}?(?:文件|目录|路径|用户|订单|记录|资源|工具)"
        r"[^\n，。]{0,60}?(?:不存在|未找到)(?:[:：，。 ]|$)",
        r"(?:找不到|未找到)(?:该|指定的?)?(?:文件|目录|路径|用户|订单)|.{0,40}未找到要替换",
    ),
    "could_not": (
        r"(?:sorry, (?:i |we )?(?:was |am )?|claude code is |this tool |we (?=cannot invoke))?"
        r"(?:unable to|could not|couldn't|cannot|can't) "
        r"(?!find any|wait to|believe|reproduce|be )[a-z]",
        rf"(?:{SUBJECT})could not be (?:found|opened|read|parsed|loaded|created|completed)\b",
        rf"(?:{HTTP_REASON}|(?:the )?(?:operation|request) was aborted|socket hang up"
        r"|authentication required|insufficient (?:funds|permissions))(?:: |\.?\s*$)",
        rf"(?:{SUBJECT})was not (?:updated|created|deleted|saved|sent|applied) because ",
        r"(?:\w{1,20} )?authentication (?:is )?required (?:for|to) [^\n]{1,80}\. please ",
        r"(?!no )[^\n]{1,120}[.,] please (?:try again\b|provide a valid )",
        r"too many redirects|(?:mcp server|task|shell) \S{1,80} is not (?:connected|running)",
        r"not (?:connected|authenticated)(?:\.? please |\. (?:call|run|use) |\.?\s*$)",
        r"'\w{1,40}' object (?:has no attribute|is not (?:subscriptable|callable|iterable))",
        r"(?:permission|access) denied(?:[:.,]| ?[(-]| for| to|\s*$)",
        r"(?:(?:the |your )?(?:access |auth |api )?(?:token|api key|session) (?:has |is )?expired"
        r"|(?:incorrect|missing) api key(?: provided)?)(?:[:.,]|\s*$)",
        r"(?:rate limit|quota) exceeded|connection refused|unauthorized(?:[:.]|\s*$)",
        r"(?:抱歉[，,])?无法(?:连接|访问|获取|读取|打开|找到|解析|执行|创建|写入|完成|处理)",
        r"权限不足|(?:命令|操作|访问|请求)被拒绝(?:[:：，。]|$)",
    ),
    "wrong_input": (
        rf"invalid (?:\w{{1,20}} ){{1,3}}?{_QUOTED}",
        r"invalid (?:\w{1,20} ){0,2}\w{1,20}: (?!\d)\S",
        r"invalid (?:[\w-]{1,20} ){0,2}\w{1,20}\. (?:please|use|must|expected|available|valid)\b",
        r"(?:unsupported (?:\w{1,20} ){0,2}\w{1,20}|(?:unknown|unexpected) (?:\w{1,20} ){0,2}"
        r"(?:type|format)): (?!\d)\S",
        rf"(?:unknown|unrecognized|unsupported) (?:\w{{1,20}} ){{0,2}}\w{{1,20}}:? {_QUOTED}",
        # One thing is named. "Unknown callers: Bob" heads a list.
        r"(?:unknown|undefined|unrecognized) (?:\w{1,20} )?\w{1,20}(?<!s): "
        rf"{NOTHING}(?:{_QUOTED}|\S{{1,120}}\s*$)",
        r"invalid (?:\w{1,20} ){0,2}(?:index|level|value|character|type|name|number|range|key)"
        r"(?:[.:] | for | \W )",
        r"[^\n]{1,80}, invalid (?:type|value) for ",
        rf"(?!name ){_VALUE}(?:is )?not (?:defined|recognized|supported|allowed|understood)\b",
        rf"{_ARGUMENT}(?:must|should) (?:not )?be (?:at (?:least|most)|between|one of|greater|less"
        r"|positive|non-|an? (?:positive|non-|valid|integer|string|number|list)|[<>])",
        r"(?:\w{1,30} ){1,3}must be (?:in|within) (?:the )?(?:range\b|\[)",
        r"[^\n]{1,120} (?:must|should) [^\n]{1,120}[,;.] \(?(?:but )?(?:got|received):? \S",
        r"[^\n]{0,40}does not support [^\n]{1,160}[.,;] (?:please|supported|use) ",
        r"wrong (?:#|number of) arg|(?:text|message|query|content|input) must not exceed \d",
        rf"{_THING}is not (?:a )?valid(?: \w{{1,20}}){{0,3}}(?:[:.,]|\s*$)",
        rf"{_THING}is not supported[.;,] (?:allowed|supported|use|please)\b",
        r"(?:file|table|index|relation) \S{1,200} already exists(?:\.?\s*$| and overwrite)",
        r"\w{1,20} already exists(?:: | at )(?![^\n]*(?:skip|using|nothing))",
        r"invalid (?:\w{1,20} ){0,2}?"
        r"(?:argument|param|input|request|path|url|api key|token|id\b|format|line number)",
        r"missing required |(?:parameter|argument) \S{1,60} (?:is required|must )",
        r"(?:params(?:/\S{1,60})?|(?:file )?path|search text) must (?:not )?(?:be|have) ",
        r"the path \S{1,200} is (?:not an absolute path|a directory)",
        r"(?:unknown|unrecognized|unsupported) (?:action|command|operation|call|skill|method)"
        rf"(?:: {NOTHING}"
        r"| \S{1,60}(?:\. |\s*$))",
        r"缺少必[需要填]的?参数|(?:不支持|无效)的(?:操作|命令|参数|路径|格式|文件类型)(?:[:：，。]|$)",
    ),
    # The tool lacks an argument, a key or a setting, and says so in place of its work.
    "missing_input": (
        r"no (?!(?:description|comments?|notes?|details|summary|reason|message|answer|information"
        r"|changes|feedback|output)\b)(?:[\w-]{1,30} ){1,3}(?:was |were )?"
        r"(?:provided|specified|supplied)(?:\.?\s*$|\. please )",
        rf"(?:{_NAMES})(?:(?:cannot|can't) be (?:empty|blank|null|none)"
        r"|must not be empty|must be (?:provided|specified|supplied))\b",
        r"(?:\w{1,30} ){0,3}(?:\w{0,40}key|token|credentials|client|service|environment variable"
        r"(?: \S{1,60})?|password) (?:is |are )?"
        r"(?:not (?:set|provided|configured|initiali[sz]ed)|required|missing)(?:[.:] |\.?\s*$)",
        rf"{_NAMES}not provided\.?\s*$",
        r"(?:\w{1,20} ){0,3}(?:\w{1,30}_\w{1,30}|path|url|query|prompt|parameter|argument)"
        r" is required(?:[.:] |\.?\s*$)",
        r"[^\n]{1,100} (?:is required[^\n.]{0,40}|not installed)\. (?:please )?install ",
        r"please (?:provide|specify) (?:a valid|either|at least"
        r"|(?:\w{1,20} ){0,4}(?:key|token|credentials|query|url|path|prompt))\b[^\n]{0,100}$",
        r"[^\n.]{1,80} (?:not (?:provided|configured)|set)\. please (?:provide|set|configure) ",
    ),
    "shell_error": (
        r"(?:[\w./-]{1,80}+|eval\)):(?:\d{1,5}:| \S[^\n]{0,200}?[:\]])? "
        r"(?:no module named |syntax error[: ]"
        r"|(?:(?:command )?not found|no such file or directory|permission denied"
        r"|is a directory|not a directory)(?:\r?\n|$|: ))",
        rf"{_PROGRAM}(?:[^\n]{{1,200}}?: )?(?:{_SYSTEM_ERROR})(?:\.| \(\d{{1,3}}\))?(?:\r?\n|$)",
        rf"{_UTILITY}{_WENT_WRONG}[^\n]*+",
        rf"{_PROGRAM}(?:fatal )?error: (?s:.)*+",
        rf"{_PROGRAM}(?:[^\n:]{{1,80}}: ){{0,3}}(?:{_COMPLAINT})[^\n]*+",
        # After its progress or its warnings, a program ends with the reason why it stopped.
        r"(?:(?![^\n]{0,20}\d\d:\d\d)[^\n]{1,200}\n){1,6}"
        rf"(?:{_PROGRAM}(?:[^\n:]{{1,80}}: )?(?:unable to|cannot|can't|could not|failed to) "
        r"|e: unable to |syntax error: )[^\n]*+\s*$",
        r"(?:make: entering directory [^\n]{1,200}\n)?make(?:\[\d\])?: \*\*\* ",
        r"\S{1,80}:\d{1,6}: \*\*\* [^\n]{1,200}\.  stop\.",
        r"curl: \(\d{1,2}\) |sed: -e expression #|e: (?:unable to|invalid operation|no packages) ",
        r"\S{1,200}: error - e[a-z]{3,12}: ",
        r"spawn(?:sync)? [^\n]{1,250} e(?:noent|acces|perm|inval)\b",
        r"zsh:(?:\d{1,5}:)? no matches found: |'[^\n']{1,80}' is not recognized as an internal",
        r"(?:connect|getaddrinfo|read|write|listen) "
        r"e(?:conn[a-z]{5,7}|notfound|timedout|ai_again|hostunreach|netunreach|pipe|addrinuse)\b",
        r"(?:[\w.]{1,40}: )?net::err_",
        r"e(?:noent|acces|isdir|notdir|perm|exist|connrefused|connreset|timedout|notempty|nospc"
        r"|mfile|busy|rofs|inval|loop|nametoolong): ",
    ),
    # What `str(error)` or `error.message` leaves of an exception.
    "exception_message": (
        # JavaScript, and Python's interpreter.
        rf"{_THING}is not (?:a (?:function|constructor)|iterable|defined|json serializable)"
        r"(?:\.? ?(?:\r?\n|$)|\. did you| \(| or its return)",
        r"maximum (?:call stack size|recursion depth) exceeded|(?:this|the) operation was aborted",
        r"converting circular structure to json|assignment to constant variable",
        r"invalid (?:time value|(?:array|string) length|regular expression|literal for |syntax \()",
        r"(?:float |integer |illegal )?(?:division|modulo)(?: or modulo)? by zero\b(?! is)",
        r"\w{1,20} (?:assignment )?index out of range|index -?\d{1,12} is out of bounds",
        r"(?:\w{1,20} )?indices must be integers|unhashable type: |no module named '",
        r"unsupported operand type|can only concatenate |object of type \S{1,60} has no len",
        r"(?:module|type object) '[\w.]{1,80}' has no attribute|'\S{1,2}' not supported between ",
        r"(?:not enough|too many) values to unpack|math domain error",
        r"(?:\w{1,20} )?(?:size|shape|dimension|length|type) mismatch(?:: | in | for )(?!\d+\s*$)",
        r"(?:stream|file|input|data) (?:has )?ended (?:unexpectedly|prematurely|before)",
        r"\S{1,120}\(\) (?:missing \d{1,3} required|got an unexpected keyword|got multiple values"
        r"|takes (?:\w{1,20} ){1,5}arguments?\b|argument (?:\S{1,40} )?must be )",
        r"'[\w-]{1,20}' codec can't (?:de|en)code ",
        # Parsers and validators say where the fault is, or what they expected.
        r"(?:expecting|unterminated|extra data|unclosed|mismatched|not well-formed|invalid"
        r"|illegal)[^\n]{0,80}"
        r": line \d{1,9},? column \d",
        r"[^\n]{1,120} (?:in|after) json at position \d|unexpected (?:end of|token|eof|character) ",
        r"(?:missing|unterminated|unbalanced|nothing to repeat|bad escape)[^\n]{0,60}"
        r" at position \d",
        r"(?:[^\n]{1,120}\n){1,2}  in \"[^\n\"]{1,120}\", line \d{1,9}, column \d",
        r"(?:syntax error|undefined subroutine|died)[^\n]{0,120} at \S{1,120} line \d",
        r"[^\n]{1,200}\n\nfailed validating '|'\w{1,64}' is a required property",
        r"expected [`'\"]?[\w |\[\]]{1,40}[`'\"]?,? (?:but )?(?:got|received) \S",
        r"time data \S[^\n]{0,80} does(?: not|n't) match format|\w{1,20} is out of range for ",
        # Networks and databases.
        rf"(?:{_SYSTEM_ERROR})(?:: |\.?\s*$)|all connection attempts failed",
        r"[^\n]{1,120} failed: \[(?:errno|winerror) -?\d|no connection adapters were found",
        r"(?:(?:get|post|put|delete) \"\S{1,200}\": )?(?:dial tcp[ :]|context deadline exceeded)",
        r"(?:server|remote end) (?:disconnected|closed (?:the )?connection)"
        r" (?:without|unexpectedly)",
        r"connection (?:closed|aborted|lost|terminated)(?: unexpectedly)?\.?\s*$",
        r"ssl: certificate_verify_failed|request url is missing an ",
        r"connection to server (?:at|on) ",
        rf"{_DRIVER_CLASS}|database (?:is locked|disk image is malformed)",
        r"file is not a database|duplicate key value violates |deadlock detected\s*(?:\n|$)",
    ),
}
