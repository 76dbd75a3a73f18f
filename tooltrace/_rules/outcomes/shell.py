"""The output of a program: the exit code that a shell tool states, and Python's tracebacks."""

from tooltrace._model.record import Outcome
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.reasons import CLASS_NAME, INTERRUPTION, explain, reports_timeout
from tooltrace._rules.outcomes.verdict import SUCCESS, Verdict

TAIL_CHARS = 2000
_HEADER_CHARS = 16_000
_LINE_CHARS = 300
_MAX_FOOTER_LINES = 8
_GNU_TIMEOUT = 124

# The patterns are for lower-case lines.
EXIT_LINE = (
    r"(?:(?:error: )?(?:the )?(?:command|process|script|program|execution)"
    r"(?: ['\"`][^\n]{1,16000}['\"`])? )?"
    r"(?:(?:exited|finished|completed|succeeded|failed|ended|terminated) with |returned )?"
    r"(?:non-zero )?"
    r"(?:exit[ _-]?(?:code|status)|return[ _]?code|(?<=exited with )(?:code|status)"
    r"|exit code ?=|(?<=[\[(])exit|exit(?==\d{1,3}\n(?:stdout|stderr|output)\b)"
    r"|退出状?态?码|返回码)\*{0,2}[:：=>]?\*{0,2} ?"
    r"(?P<code>-?\d{1,10})(?![\w]|\.\d)"
    r"(?:[.\])>*`]{0,3}(?:</\w{1,20}>)?[ \r]{0,4}(?:\n|$)|[.,:;|] | [(|-])"
)
# What shell tools print between the output and the exit code, or after both.
METADATA = (
    r"(?:chunk id|wall time|duration|elapsed|signal|background pids|process group pgid|cwd|command"
    r"|(?:jupyter )?(?:(?:current )?(?:working )?directory|python interpreter)"
    r"|open file|original token count): "
)
STALLED = (
    r"(?:the )?(?:command|process|execution) (?:'[^\n]{1,16000}' )?(?:timed out(?: after|\W{0,3}$)"
    r"|has no new output after)|命令执行超时"
)
# How a shell tool's header starts when it echoes the command, which may be of any length.
HEADERS = (
    *("command: ", "command '", 'command "', "command `", "$ ", "<command>", "cmd: "),
    *("running: ", "executing: ", "executed: ", "tool result too large"),
)
_NOTICE = (
    r"(?:(?<=[\[(<])|\.\.\.|…|note: |warning: |(?:the |full )?(?:output|response|result) )"
    r"[^\n]{0,200}?(?:truncat|omitted|clipped|saved to|written to|more lines)"
)
_closing_line = lazy(
    rf"[\[(<*]{{0,3}}(?:{EXIT_LINE}|(?P<stalled>{STALLED})"
    rf"|(?P<stopped>(?:error>)?(?:{INTERRUPTION}))"
    rf"|(?P<footer>{METADATA}|{_NOTICE}|/\w{{1,30}}>$|```$|bash-\$$|$)"
    r"|(?P<raised>[\w.]{1,120}+(?:(?<=error)|(?<=exception)|(?<=timeout)|(?<=expired))(?::|$)))"
)
_output_label = lazy(r"\n(?:output|stdout|stderr):|\n<(?:output|stdout)>")
_offloaded_exit = lazy(r"\n\[command (?:failed|succeeded) with exit code (-?\d{1,10})\]\n")
_frame = lazy(r'(?m)^ {0,2}(?:File "[^\n"]{1,300}"|Cell In ?\[\d{1,9}\]), line \d')
_raised = lazy(rf"(?m)^(?:\w{{1,40}}\.){{0,8}}({CLASS_NAME}|[A-Z][A-Za-z]{{2,60}})(?=: |:?\r?$)")
_timestamp = lazy(r"[^\n]{0,20}?(?:\d{4}[-/]\d\d[-/]\d\d[ T]|\w{3} [ \d]\d )\d\d:\d\d")


def judge_header(text: str) -> Verdict | None:
    """Judge output by the exit code that follows the echo of its command."""
    lower = text[:_HEADER_CHARS].lstrip().lower()
    if lower.startswith(HEADERS[-1]):
        stated = _offloaded_exit().search(lower, 0, TAIL_CHARS)
        return judge_exit(int(stated[1]), text) if stated else None
    header, *output = _output_label().split(lower, 1)
    first, *lines = header.split("\n")
    # A command may have many lines, so the search starts from the output's label if there is one.
    for line in [first, *(lines[::-1] if output else lines)[:_MAX_FOOTER_LINES]]:
        found = _closing_line().match(line)
        if found and found["code"]:
            return judge_exit(int(found["code"]), text)
        if found and found["stalled"]:
            return explain("timed_out", text, outcome=Outcome.TIMEOUT)
        if line is not first and (found is None or found["footer"] is None):
            break
    return None


def judge_closing(text: str) -> Verdict | None:
    """Judge output by its last lines. `SUCCESS` means that they state an exit code of zero."""
    rest = _whole_lines(text)
    for _line in range(_MAX_FOOTER_LINES):
        rest, _, line = rest.rstrip().rpartition("\n")
        found = _closing_line().match(line[:_LINE_CHARS].lower())
        if found is None:
            return None
        if found["code"]:
            return judge_exit(int(found["code"]), rest)
        if found["stalled"]:
            return explain("timed_out", line, outcome=Outcome.TIMEOUT)
        if found["stopped"]:
            return explain("interrupted", line, outcome=Outcome.CANCELLED)
        if found["raised"]:
            # A log that happens to end in a traceback was read successfully.
            crashed = _frame().search(rest) and not _timestamp().match(text)
            return judge_traceback(text) if crashed else None
        if not rest:
            break
    return None


def judge_exit(code: int, output: str) -> Verdict:
    if code == 0:
        return SUCCESS
    cause = _last_sentence(output)
    if (last := _closing_line().match(cause[:_LINE_CHARS].lower())) and last["stopped"]:
        return explain("interrupted", cause, outcome=Outcome.CANCELLED)
    # The shell's own code is positive. A tool that stops waiting makes one up.
    timed_out = code == _GNU_TIMEOUT or ((code < 0 or code > 128) and reports_timeout(cause))
    return explain(
        "exit_code",
        f"Exit code {code}: {cause}" if cause else f"Exit code {code}",
        error_type=f"exit_code_{code}" if abs(code) < 256 else "exit_code_other",
        outcome=Outcome.TIMEOUT if timed_out else Outcome.ERROR,
    )


def judge_traceback(text: str) -> Verdict:
    tail = _whole_lines(text)
    frames = list(_frame().finditer(tail))
    raised = _raised().search(tail, frames[-1].end() if frames else 0)
    if raised is None:
        return explain("traceback", text, outcome=Outcome.ERROR)
    outcome = Outcome.TIMEOUT if reports_timeout(raised[1]) else Outcome.ERROR
    return explain("traceback", tail[raised.start() :], error_type=raised[1], outcome=outcome)


def _whole_lines(text: str) -> str:
    """Return the tail from a line's start: masking cannot know a secret by its second half."""
    return text if len(text) <= TAIL_CHARS else text[-TAIL_CHARS:].partition("\n")[2]


def _last_sentence(output: str) -> str:
    for line in reversed(_whole_lines(output).splitlines()[-_MAX_FOOTER_LINES:]):
        found = _closing_line().match(line[:_LINE_CHARS].lower())
        # A line of one word could be part of a key, and explains nothing.
        if (" " in line.strip() or not line.isascii()) and (
            found is None or found["raised"] or found["stalled"] or found["stopped"]
        ):
            return line.strip()
    return ""
