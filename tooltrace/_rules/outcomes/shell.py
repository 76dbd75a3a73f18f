"""Judges a program's output by its stated exit code or its traceback, and finds the cause."""

from tooltrace._model.record import INTERRUPTED, Outcome
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.reasons import (
    CLASS_NAME,
    INTERRUPTION,
    failure_verdict,
    is_bad_edit,
    reports_timeout,
)
from tooltrace._rules.outcomes.verdict import SUCCESS, Verdict

TAIL_CHARS = 2000
_HEADER_CHARS = 16_000
_LINE_CHARS = 300
_MAX_FOOTER_LINES = 8
_SECTION_CHARS = 400
_GNU_TIMEOUT = 124
# SIGINT as a shell and as Python report it, and Windows' STATUS_CONTROL_C_EXIT.
_CTRL_C = (130, -2, 0xC000013A)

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
TIMEOUT_BANNER = r"[=-]{3,40} ?(?:(?:execution|command) )?(?:timeout|timed out) ?[=-]{3,40}(?!\S)"
STALLED = (
    r"(?:the )?(?:command|process|execution) (?:'[^\n]{1,16000}' )?(?:timed out(?: after|\W{0,3}$)"
    r"|has no new output after)|命令执行超时"
    r"|\w{1,20} tool terminated command after exceeding timeout"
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
_TIMING = r"[a-z ]{1,30}+: [\d.]{1,20} ?(?:m?s|sec(?:onds?)?)\]?\r?$"
_HEADING = r"[=-]{3,40} ?\w[\w ]{0,40}?[=-]{3,40}\r?"
_closing_line = lazy(
    rf"[\[(<*]{{0,3}}(?:{EXIT_LINE}|(?P<stalled>{STALLED})"
    rf"|(?P<stopped>(?:error>)?(?:{INTERRUPTION}))"
    rf"|(?P<footer>{METADATA}|{_TIMING}|{_NOTICE}|{_HEADING}$|/\w{{1,30}}>$|```$|bash-\$$|$)"
    r"|(?P<raised>[\w.]{1,120}+(?:(?<=error)|(?<=exception)|(?<=timeout)|(?<=expired))(?::|$)))"
)
_last_section = lazy(
    rf"\n(?:{_HEADING}|#{{2,4}} [\w ]{{1,40}}\r?)(?:\n(?![=-]{{3}}|##)[^\n]*+){{1,8}}+\s*\Z"
)
_timeout_banner = lazy(TIMEOUT_BANNER)
_about_the_run = lazy(
    r"\b(?:run|execution|command|process|exit|return|result|status|info|metadata)\b"
)
# Beside a signal's exit code, these notices mean an interruption though they name nobody.
_bare_stop = lazy(
    r"\W{0,3}(?:(?:the )?(?:command|process|task|shell|job|execution) (?:was |has been )?)?"
    r"(?:(?:interrupted|cancell?ed|stopped)|(?<=[a-z] )aborted)"
    r"(?: by (?:the )?(?:agent|request))?\W{0,3}$"
)
_exception_line = lazy(rf"(?:\w{{1,40}}\.){{0,8}}{CLASS_NAME}: ")
_output_label = lazy(r"\n(?:output|stdout|stderr):|\n<(?:output|stdout)>")
_offloaded_exit = lazy(r"\n\[command (?:failed|succeeded) with exit code (-?\d{1,10})\]\n")
_frame = lazy(r'(?m)^ {0,2}(?:File "[^\n"]{1,300}"|Cell In ?\[\d{1,9}\]), line \d')
_raised = lazy(rf"(?m)^(?:\w{{1,40}}\.){{0,8}}({CLASS_NAME}|[A-Z][A-Za-z]{{2,60}})(?=: |:?\r?$)")
_timestamp = lazy(r"[^\n]{0,20}?(?:\d{4}[-/]\d\d[-/]\d\d[ T]|\w{3} [ \d]\d )\d\d:\d\d")

# This much is read at each end of the output, to find the line that says why it failed.
_END_CHARS = 8000
_MAX_LINE_CHARS = 2000
_START_CHARS = 200

# The patterns are for a line without its indentation. One that names a failed test or an error is
# followed by consequences and summaries, so the first is the best.
_names_the_cause = lazy(
    r"(?:--- FAIL: |FAILED \S|(?:FAIL|ERROR): \S|ERROR \S+\.py\b|not ok \d|test \S+ \.\.\. FAILED"
    r"|[●✕✗×✖] (?!Console)\D|E {3}\S|thread '.{1,80}' .{0,12}panicked at "
    r"|(?:[\w./-]{1,80}: ){0,2}(?i:(?:fatal )?error(?:\[\w+\]| [A-Z]+\d+)?|fatal|panic): \S"
    r"|[\w.]{0,80}(?:Error|Exception)(?: \[\w+\])?: \S"
    r"|\S+\.\w{1,5}(?::\d+(?::\d+)?:|\(\d+,\d+\):|:\d+:\d+ -) (?i:(?:fatal )?error)"
    r"|\S+\.\w{1,5}:\d+:\d+: (?!warning|note|info)"
    r"|[\w./() -]{1,80}: .{0,120}(?i:command not found|no such file or dir|permission denied))"
)
# A line that only mentions a failure is likelier to be about this one the later it comes.
_mentions_failure = lazy(
    r"(?i)(?<!\b0 )(?<!\bno )(?<![\w/.-])(?:fail(?:ed|ures?|ing|s)?|err(?:ors?|!)|cannot|can't"
    r"|could not|unable to|not found|denied|refused|invalid|conflict)(?![\w/-]|\.\w|[:=] ?0\b)"
    r"|错误|失败"
)
_reports_success = lazy(
    r"(?:ok|PASS(?:ED)?|--- (?:PASS|SKIP):|=== RUN|\?|[✓✔✅])\s|.{0,200}(?:\bPASSED\b|\.\.\. ok$)"
    r"|(?i:warn(?:ing)?\b|npm warn)"
)
_stream_label = lazy(r"\n(?:Output|Stdout|Stderr|STDOUT|STDERR|stdout|stderr): ")
_colour = lazy(r"\x1b\[[\d;]{0,20}m")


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
            return failure_verdict("timed_out", text, outcome=Outcome.TIMEOUT)
        if line is not first and (found is None or found["footer"] is None):
            break
    return None


def judge_closing(text: str) -> Verdict | None:
    """Judge output by its last lines. `SUCCESS` means that they state an exit code of zero."""
    rest = _tail_lines(text)
    for _line in range(_MAX_FOOTER_LINES):
        rest, _, line = rest.rstrip().rpartition("\n")
        found = _closing_line().match(line[:_LINE_CHARS].lower())
        if found is None:
            return _judge_last_section(text)
        if found["code"]:
            return judge_exit(int(found["code"]), text)
        if found["stalled"]:
            return failure_verdict("timed_out", line, outcome=Outcome.TIMEOUT)
        if found["stopped"]:
            return failure_verdict(INTERRUPTED, line, outcome=Outcome.CANCELLED)
        if found["raised"]:
            # A log that happens to end in a traceback was read successfully.
            crashed = _frame().search(rest) and not _timestamp().match(text)
            return judge_traceback(text) if crashed else None
        if not rest:
            break
    return None


def judge_later_blocks(texts: list[str]) -> Verdict | None:
    """Judge a result of several text blocks by the exit code that a later one states."""
    ends = [text if len(text) <= TAIL_CHARS else "" for text in texts[1:]]
    for text in reversed(ends):
        found = _closing_line().match(text.strip().lower())
        if found and found["code"]:
            return judge_exit(int(found["code"]), "\n".join(texts))
    return judge_closing("\n".join(texts))


def judge_exit(code: int, output: str) -> Verdict:
    """Judge a command by its exit code, and by what it and its shell tool printed."""
    if code == 0:
        return SUCCESS
    lines = _explanatory_lines(output)
    # A shell tool's own lines come before the program's or after them.
    edges = lines[:_MAX_FOOTER_LINES] + lines[-_MAX_FOOTER_LINES:]
    framing = {line for line in edges if _is_framing(line)}
    lines = [line for line in lines if line not in framing]
    notices = lines[:1] + lines[-1:]
    # A code above 128 is a signal's. So is a negative one, unless a tool that gave up made it.
    was_killed = code < 0 or code > 128
    outcome, cause = Outcome.ERROR, ""
    if was_killed and (late := next(filter(reports_timeout, notices), None)):
        outcome, cause = Outcome.TIMEOUT, late
    elif stop := next((line for line in notices if _is_stop_notice(line, was_killed)), None):
        return failure_verdict(INTERRUPTED, stop, outcome=Outcome.CANCELLED)
    elif code in _CTRL_C:
        return failure_verdict(INTERRUPTED, f"Exit code {code}", outcome=Outcome.CANCELLED)
    elif code == _GNU_TIMEOUT:
        outcome = Outcome.TIMEOUT
    elif notices and is_bad_edit(notices[0]):
        return failure_verdict("editor_error", notices[0], outcome=Outcome.INVALID_ARGS)
    elif notices and _exception_line().match(notices[-1]):
        cause = notices[-1]  # Of a chain of exceptions, the last one ended the program.
    cause = cause or _pick_failing_line(lines)
    return failure_verdict(
        "exit_code",
        f"Exit code {code}: {cause}" if cause else f"Exit code {code}",
        error_type=f"exit_code_{code}" if abs(code) < 256 else "exit_code_other",
        outcome=outcome,
    )


def judge_traceback(text: str) -> Verdict:
    """Return the verdict on a Python traceback, from the exception that ends it."""
    tail = _tail_lines(text)
    frames = list(_frame().finditer(tail))
    raised = _raised().search(tail, frames[-1].end() if frames else 0)
    if raised is None:
        return failure_verdict("traceback", text, outcome=Outcome.ERROR)
    if raised[1] == "KeyboardInterrupt":
        return failure_verdict(INTERRUPTED, raised[1], outcome=Outcome.CANCELLED)
    outcome = Outcome.TIMEOUT if reports_timeout(raised[1]) else Outcome.ERROR
    return failure_verdict(
        "traceback", tail[raised.start() :], error_type=raised[1], outcome=outcome
    )


def _tail_lines(text: str) -> str:
    """Return the whole lines at the end of a text. Masking cannot know half of a secret."""
    return text if len(text) <= TAIL_CHARS else text[-TAIL_CHARS:].partition("\n")[2]


def _judge_last_section(text: str) -> Verdict | None:
    """Judge output that ends with a heading and a few lines about the run."""
    tail = text[-_SECTION_CHARS:]
    # Most results have no heading, and this is far quicker to see.
    may_have_heading = "\n===" in tail or "\n---" in tail or "\n##" in tail
    if not may_have_heading or (section := _last_section().search(tail)) is None:
        return None
    heading, *lines = section[0].strip().lower().splitlines()
    if _timeout_banner().match(heading):
        return failure_verdict("timed_out", section[0], outcome=Outcome.TIMEOUT)
    if len(lines) == 1 and lines[0].lstrip("-").isdigit():
        lines = [f"{heading.strip('=-# ')}: {lines[0]}"]  # The heading is the number's label.
    # Under a heading such as "stdout" the lines are the program's, and may say anything.
    if _about_the_run().search(heading) and all(": " in line for line in lines):
        for line in lines:
            if (found := _closing_line().match(line.lstrip("- "))) and found["code"]:
                return judge_exit(int(found["code"]), text[: -len(section[0])])
    return None


def _is_framing(line: str) -> bool:
    """Say whether a line is only a shell tool's statement of the code, or its metadata."""
    lower = line[:_LINE_CHARS].lower()
    found = _closing_line().match(lower)
    if found and found["code"]:
        return not any(map(str.isalpha, lower[found.end() :]))
    return found["footer"] is not None if found else lower.startswith(HEADERS)


def _is_stop_notice(line: str, was_killed: bool) -> bool:
    """Say whether a line reports that a person or the agent stopped the command."""
    found = _closing_line().match(lower := line[:_LINE_CHARS].lower())
    return bool((found and found["stopped"]) or (was_killed and _bare_stop().match(lower)))


def _explanatory_lines(output: str) -> list[str]:
    """Return the lines at the two ends of the output that could explain something.

    Only whole lines are returned, since masking cannot know a secret by a part of it.
    """
    if len(output) > 2 * _END_CHARS:
        head, tail = output[:_END_CHARS], output[-_END_CHARS:]
        output = head[: head.rfind("\n") + 1] + tail.partition("\n")[2]
    if "\x1b" in output:
        output = _colour().sub("", output)
    lines = map(str.strip, _stream_label().sub("\n", "\n" + output).splitlines())
    # A line of one word could be part of a key, and explains nothing.
    return [
        line
        for line in lines
        if len(line) <= _MAX_LINE_CHARS and (" " in line or "\t" in line or not line.isascii())
    ]


def _pick_failing_line(lines: list[str]) -> str:
    """Return the line that best says why the program failed, or else the last one."""
    names_the_cause = _names_the_cause().match
    for line in lines:
        if names_the_cause(line, 0, _START_CHARS):
            return line
    last = ""
    for line in reversed(lines):
        if not _reports_success().match(line):
            if _mentions_failure().search(line, 0, _START_CHARS):
                return line
            last = last or line
    return last
