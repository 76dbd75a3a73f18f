"""Picks, from the output of a program that failed, the line that says why."""

from tooltrace._rules.masking.lazy_pattern import lazy

# This much is read at each end of the output.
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


def explanatory_lines(output: str) -> list[str]:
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


def pick_failing_line(lines: list[str]) -> str:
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
