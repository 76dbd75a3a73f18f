"""Reads a failure's outcome and error type from its message."""

from tooltrace._model.record import FAILURES, INTERRUPTED, Outcome
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes import validation
from tooltrace._rules.outcomes.verdict import MAX_MESSAGE, RETURNED_ERROR, Verdict

_REASON_CHARS = 300
_LABEL = r"^\W{0,8}(?:(?:tool_use_)?error\W{1,4}|错误\W{1,4}|mcp error -?\d{1,5}: ){0,3}"

# These are matched against lower-case text. The text rules use the public ones too, since each of
# those proves a failure by itself.
UNKNOWN_TOOL = (
    r"unknown tool(?: name)?(?:: | [\"'`]\S{1,100}\W{0,3}$)|no such tool(?: available)?: "
    r"|\S{1,100} is not a valid tool, try |未知的?工具[:：]"
)
# `denied` leaves the success rate, so it takes a person or a policy, never a backend's refusal.
REFUSAL = (
    r"tool call limit exceeded|tool execution was not approved|the tool call was denied"
    r"|(?:the )?user (?:rejected|denied|declined|refused) (?:the |this )?"
    r"(?:tool|operation|command|action|permission)"
    r"|the user doesn't want to (?:proceed|take this action)"
    r"|permission (?:to use|to read|to edit|for this) [^\n]{1,200} (?:has been|was) denied"
    r"|hook \S{1,100} denied this tool"
    r"|\w{1,20} requested permissions to |this command requires approval"
    r"|this \w{1,20} command contains multiple operations\. the following parts? requires? approval"
    r"|\w{1,20} (?:to|in|from) '[^\n]{1,200}' was blocked\. for security"
    r"|access to \S{1,200} is blocked by the \.\w{1,20}ignore"
    r"|command substitution [^\n]{0,40}is not allowed"
    r"|operation cancelled\] (?:reason: )?user (?:denied|did not allow|rejected)"
    r"|(?:(?:tool|call|command|action|operation|request|exec|execution|patch|permission) ){0,2}"
    r"(?:was )?(?:denied|rejected|blocked|refused) by (?:the |a )?"
    r"(?:user|(?:security |safety )?policy)(?:[:.,;!]| ?\(|$)"
    r"|(?:安全|策略)(?:拒绝|拦截)[:：]|用户已?拒绝了?(?:执行|[该此本]次?(?:操作|调用)|工具|[:：。]|$)"
    r"|(?:操作|命令|调用)?已?被(?:用户|安全策略|策略)(?:拒绝|拦截|阻止)"
)
# An order or a booking that its user cancelled is data.
_WORK = (
    r"(?:the )?(?:command(?: execution)?|process|operation|execution"
    r"|tool(?: call| use| execution)?) (?:was |has been )?"
)
INTERRUPTION = (
    rf"(?:request |{_WORK})?(?:interrupted|aborted) by (?:the )?user\b"
    rf"|{_WORK}(?:cancell?ed|stopped|killed|terminated)"
    r" (?:by (?:the )?user\b|(?:at|on) (?:the )?user(?:'s)? request)"
    rf"|{_WORK}manually (?:cancell?ed|stopped|killed|terminated|interrupted|aborted)\b"
    r"|(?:the )?user (?:cancell?ed|interrupted|aborted|stopped|killed|terminated)"
    r" (?:the |this )?(?:tool|command|process|operation|execution)\b"
    r"|tool (?:call|execution) (?:was )?(?:cancell?ed|aborted)(?! (?:because|due|after))"
    r"|operation cancelled\](?![^\n]{0,80}(?:timeout|timed out|denied|did not allow|rejected))"
    r"|command was aborted before completion"
    # Its agent stopped it, because of another call or message.
    r"|sibling tool call (?:errored|failed)|cancelled: parallel tool call "
    r"|tool call \S{1,100} with id \S{1,100} (?:was cancelled|did not complete) - "
)
# The call itself was refused, in words that no result opens with.
BAD_CALL = (
    r"(?:tool )?(?:arguments?|parameters?|params|args) validation (?:error|failed)"
    r"(?:[:.!]| for | in tool| - |\s*(?:\n|$))"
    r"|received tool input did not match expected schema|failed to deserialize parameters"
    r"|invalid (?:arguments|input|parameters) for tool |validating \"arguments\": "
    r"|tool call \S{1,100} with id \S{1,100} could not be executed - arguments "
)
# A file tool refused what the model sent: text that is not there, or a file that it has not read.
BAD_EDIT = (
    r"no replacement (?:was )?performed|your proposed edit has introduced new syntax error"
    r"|(?:the )?(?:(?:string|text) to (?:replace|be replaced)|`?old_?(?:str|string|text)`?)"
    r" (?:was |is )?(?:not found|not unique|found multiple|does not (?:appear|match))"
    r"|string not found in file|string '[^\n]{1,200}' appears \d{1,6} times in file"
    r"|found \d{1,6} (?:matches|occurrences) of (?:the (?:string|text) to replace|`?old_?str)"
    r"|could not find (?:the exact text|(?:an )?exact match for (?:edit|'?old_?str))"
    r"|failed to edit, (?:0 occurrences|expected \d|could not find)"
    r"|file has (?:not been read\b|been (?:unexpectedly )?modified)|no file open(?:ed)?\."
    r"|you must read (?:the )?(?:file )?(?:\S{1,200} )?"
    r"(?:before (?:edit|overwrit|writ|chang)|first)"
    r"|(?:file content|mcp tool \S{1,100} response) \([^)]{1,30}\) exceeds maximum"
    r"|no changes to (?:make: |apply\. the )|your search and replace strings are the same"
    r"|invalid `\w+`[: ]|# \d{1,3} search/replace blocks? failed"
    r'|your command "[^\n]{1,250}" is not executed|error_binary_file\b'
    r"|(?:apply_patch: )?invalid (?:patch: |hunk at |context \d)|failed to find expected lines in "
    r"|apply_patch verification failed: (?:failed to find|invalid)"
    r"|your (?:edit was not applied|changes have not been applied)"
    r"|file already exists(?: at: |, cannot create)"
    r"|cannot write to \S{1,200} because it already exists|未找到要替换"
)
# A query that the model wrote is its argument. Each line is one database's wording.
BAD_QUERY = (
    r"no such (?:column|table|function): |near \"[^\n]{0,80}\": syntax error|unrecognized token: "
    r"|ambiguous column name|table \S{1,80} has (?:no column named|\d{1,4} columns but)"
    r"|syntax error at (?:or near|end of input)|column reference \S{1,80} is ambiguous"
    r"|(?:column|relation) (?:\"[^\n\"]{1,130}\"|\w{1,64}\.\w{1,64})"
    r"(?: of relation \S{1,80})? does not exist"
    r"|you have an error in your sql syntax|unknown column '[^\n']{1,130}' in '"
    r"|table '\w{1,64}\.\w{1,64}' doesn't exist"
    r"|incorrect syntax near |invalid (?:column|object) name '"
    r"|ora-009\d\d: |sql compilation error|unrecognized name: \S{1,80} at \["
    r"|binder error: |catalog error: [\w ]{1,30} with name \S{1,80} does not exist"
    r"|db::exception: (?:syntax error|unknown (?:expression |table expression )?identifier)"
)
_NO_SUCH_TOOL = (
    r"tool:? (?:\S{1,100} )?(?:(?:is |was )?not found|does not exist|disabled$)"
    r"|unknown tool(?: \S{1,100})?$|no tool (?:named|with name) "
)
_BAD_ARGUMENTS = (
    r"input ?validation ?(?:error|failed)|^error invoking tool |\d validation errors? for "
    r"|(?:^\W{0,8}|error\W{1,4})(?:invalid|missing required|missing|unexpected) "
    r"(?:tool |input |`\w{1,40}` )?(?:argument|param(?:eter)?)s?\b"
    r"|invalid json input|failed to parse (?:function|tool) arguments|mcp error -32602"
    rf"|(?<![a-z])(?:{BAD_CALL}|{BAD_EDIT})|(?<!\w)(?:{BAD_QUERY})"
    r"|sqlite3\.operationalerror\) incomplete input"
    r"|parameter `\w{1,40}` is required|^params\S{0,60} must "
    r"|参数(?:校验|验证)失败|参数(?:错误|无效|不合法)"
    r"|缺少必[需要填]的?参数|无效的?参数"
)
_TIMEOUT = (
    r"timed[ _-]?out|deadline[ _]?exceeded|timeout ?(?:error|exception|expired|exceeded)"
    r"|(?:connect|connection|read|request|gateway|execution|command|operation)[ _]?time-?out\b"
    r"(?! (?:must|is|should|value|param))"
    r"|timeout (?:after|while|waiting|reached|occurred|(?:of )?\d{1,9} ?m?s exceeded)"
    r"|(?:^|: )timeout(?:\W{0,3}$|: )|because it took more than|no new output after"
    r"|超时(?!时间|参数|设置|值)"
)
_timeout = lazy(_TIMEOUT)
# A column, key, option or file may well be called `timeout`.
_quoted_name = lazy(
    r"(?:(?:no such|unknown|unrecognized|undefined|missing)(?: \w{1,20}){1,3}"
    r"|not found|not exist): \S+"
    r"|(?:column|table|field|key|keyerror|attribute|option|argument|parameter|property|name|named"
    r"|file|directory|open|near|reading):? [`'\"][^\s`'\"]{1,200}"
)
_OPENING_REASONS = (
    (Outcome.UNKNOWN_TOOL, lazy(rf"{_LABEL}(?:{UNKNOWN_TOOL}|{_NO_SUCH_TOOL})", 0)),
    (Outcome.DENIED, lazy(rf"{_LABEL}(?:{REFUSAL})", 0)),
    (Outcome.CANCELLED, lazy(rf"{_LABEL}(?:{INTERRUPTION})", 0)),
    (Outcome.PAUSED, lazy(rf"{_LABEL}(?<=mcp error -32042: )", 0)),
)
_bad_arguments = lazy(_BAD_ARGUMENTS)
# These say that the body ran, so a validation error in them is the tool's own.
_from_the_body = lazy(
    r"failed after \d{1,9} attempts? with |^error executing tool \S+ with kwargs|output validation"
)

CLASS_NAME = r"(?:[A-Z][A-Za-z0-9]{0,50}(?:Error|Exception|Timeout|TimeoutExpired|NotFound))"
_NAMED_TYPES = (
    ("{}", lazy(rf"\b({CLASS_NAME})(?:[:()\]]| - |$)")),
    ("{}", lazy(r"\b(E(?!RROR|XCEPTION)[A-Z]{3,12}): ")),
    ("http_{}", lazy(r"(?i)\b(?:http(?: error| status)?|status(?: code)?):? ([45]\d\d)\b")),
    ("http_500", lazy(r"(?i)^(internal server error)\b")),
    ("code_{}", lazy(r"(?i)(?:\bcode|\berrno|mcp error|错误码)[:：=]? ?(-?\d{1,5})\b")),
)
# These quote the model's text, in which any word may look like an argument's name.
_quotes_an_argument = lazy(f"{BAD_QUERY}|{BAD_EDIT}")
_bad_edit = lazy(f"{_LABEL}(?:{BAD_EDIT})")
_bare_label = lazy(r"(?i)\W{0,8}(?:observation|result|(?:tool_use_)?error|错误)\W{0,8}\n", 0)


def failure_verdict(
    rule: str, text: str, *, error_type: str | None = None, outcome: Outcome | None = None
) -> Verdict:
    """Return the verdict on a call that `rule` found to have failed with the message `text`.

    The message decides the outcome and the error type, unless they are given.
    """
    message = text[:MAX_MESSAGE].strip()
    reason = _reason_line(message)
    outcome = outcome or outcome_of(reason)
    if outcome is Outcome.CANCELLED and outcome_of(reason) is outcome:
        rule = INTERRUPTED
    if outcome not in FAILURES:
        return Verdict(outcome, rule, None, message or None)
    error_type = error_type or _error_type_in(reason)
    fields: tuple[str, ...] = ()
    if outcome is Outcome.INVALID_ARGS:
        if problems := validation.problems_in_text(message):
            fields, message = validation.fields_of(problems), validation.summary_of(problems)
        elif not _quotes_an_argument().search(reason.lower()):
            message = message.partition(" with kwargs ")[0]
            fields = validation.fields_in_prose(message)
    return Verdict(outcome, rule, error_type, validation.without_inputs(message) or None, fields)


def outcome_of(reason: str) -> Outcome:
    """Return the way in which a call failed, given the line that says why."""
    reason = reason[:_REASON_CHARS].lower()
    for outcome, pattern in _OPENING_REASONS:
        if pattern().match(reason):
            return outcome
    if _bad_arguments().search(reason) and not _from_the_body().search(reason):
        return Outcome.INVALID_ARGS
    return Outcome.TIMEOUT if reports_timeout(reason) else Outcome.ERROR


def is_bad_edit(text: str) -> bool:
    """Say whether the text opens with a file tool's refusal of what the model sent."""
    return bool(_bad_edit().match(text[:_REASON_CHARS].lower()))


def reports_timeout(text: str) -> bool:
    """Say whether a message reports a timeout, and does not only name a key called `timeout`."""
    reason = _reason_line(text).lower()
    return bool(_timeout().search(reason) and _timeout().search(_quoted_name().sub("", reason)))


def _reason_line(message: str) -> str:
    """Return the line that gives the reason. Later lines are output, and may mention anything."""
    if "\n" not in message and not message.endswith(" with error:"):
        return message[:_REASON_CHARS].rstrip()
    for _ in range(2):
        if label := _bare_label().match(message):
            message = message[label.end() :]
    line, _, rest = message.partition("\n")
    # LangGraph quotes the arguments, and gives the reason on the next line.
    if line.endswith(" with error:"):
        line = line.partition(" with kwargs ")[0] + " with kwargs: " + rest.partition("\n")[0]
    return line[:_REASON_CHARS].rstrip()


def _error_type_in(reason: str) -> str:
    """Return the class or code that a message names, or else `returned_error`."""
    for template, pattern in _NAMED_TYPES:
        if found := pattern().search(reason):
            return template.format(found[1])
    return RETURNED_ERROR
