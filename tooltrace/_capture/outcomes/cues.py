"""Most results are successes, so quick checks spare most lines the patterns.

A cue never decides anything. A new pattern may need a new cue, or it will not be reached.
"""

from tooltrace._capture.content.lazy_pattern import lazy

_WORDS = (
    # Failures.
    "err fatal failed failure panic traceback wrong timed expired cancelled canceled"
    " interrupted aborted denied rejected declined refused blocked approved approval permissions"
    " permission proceed action exceeded exceeds unknown such valid invalid missing found exist"
    " exists unable could couldn cannot can unauthorized forbidden unavailable gateway bad many"
    " robots replacement replace edit changes been open enoent eacces eisdir enotdir eperm eexist"
    " econnrefused econnreset etimedout enotfound errno dumped panicked executed connected must"
    " authenticated required absolute unrecognized unsupported recognized attribute subscriptable"
    " callable iterable rule curl sed allowed same opened hang insufficient running"
    # What shell tools put before the output.
    " exit exited exitcode exitstatus return returncode observation execution process command"
    " chunk wall duration elapsed cwd directory module"
)
_CUES = frozenset(_WORDS.encode().split())
_LOWER_CASE_LETTERS = bytes(
    ord(char.lower()) if char.isascii() and char.isalpha() else ord(" ")
    for char in map(chr, range(256))
)
_chinese_cue = lazy(
    "错|失败|异常|超时|拒绝|拦截|阻止|退出|返回码|未|不存在|不到|不足|无法|缺少|不支持|无效"
)
# The first three letters of an exit code's line, or of what may follow it.
_CLOSERS = frozenset(
    {"exi", "ret", "non", "the", "err", "com", "pro", "scr", "exe", "fin", "fai", "end", "ter"}
    | {"chu", "wal", "dur", "ela", "sig", "bac", "cwd", "jup", "cur", "wor", "dir", "pyt", "ope"}
    | {"ori", "bas", "```", "退出码", "退出状", "返回码", "命令执"}
)


def may_close(line: str) -> bool:
    """Whether a last line could state an exit code, follow one, or name an exception."""
    return (
        line.lstrip("[(<*")[:3].lower() in _CLOSERS
        or "Error" in line
        or "Exception" in line
        or "Timeout" in line
        or line.startswith("</")
    )


def has_cue(line: str) -> bool:
    """Whether a first line has a word that some rule needs."""
    if not line.isascii() and _chinese_cue().search(line):
        return True
    letters = line.encode("ascii", "replace").translate(_LOWER_CASE_LETTERS)
    if not _CUES.isdisjoint(letters.split()):
        return True
    # These also end class names, and a colour code runs into the word after it.
    lower = line.lower()
    return (
        "error" in lower
        or "exception" in lower
        or "timeout" in lower
        or "notfound" in lower
        or "\x1b" in lower
        # A header that names the call: `[read_file for 'a.py'] Result:`.
        or (line[:1] == "[" and (" for '" in line or "] result:" in lower))
    )
