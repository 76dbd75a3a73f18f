"""Finds passwords that a program takes with no name beside them, in a command line or a list."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from tooltrace._rules.masking.lazy_pattern import TextRange, lazy

_ARGUMENT = r"""["']?((?<=')[^'\n]+|(?<=")[^"$\n][^"\n]*|[^\s"'$-][^\s"']*)"""
_OTHER_ARGUMENTS = r"[^\n|;&]{0,160}?"
# Each pattern finds a program's password, and runs only on text that holds its key.
_COMMANDS = {
    "curl": lazy(
        r"""(?<!\S)(?:-[sSLkfv]{0,5}[uU] ?|--(?:proxy-)?user[ =])["']?[\w.@\\-]{1,64}:"""
        r"""(?![\d$]+\s(?!["']?http)|/)([^\s"']+)"""
    ),
    "mysql": lazy(rf"mysql[a-z]{{0,6}}(?:\.exe)? (?:{_OTHER_ARGUMENTS} )??-p{_ARGUMENT}"),
    "mariadb": lazy(rf"mariadb(?:-dump|-admin)? (?:{_OTHER_ARGUMENTS} )??-p{_ARGUMENT}"),
    "mongo": lazy(
        rf"mongo(?:sh|dump|restore|export|import) (?:{_OTHER_ARGUMENTS} )??-p {_ARGUMENT}"
    ),
    "sqlcmd": lazy(rf"sqlcmd (?:{_OTHER_ARGUMENTS} )??-P ?{_ARGUMENT}"),
    "ldap": lazy(rf"ldap(?:search|add|modify|whoami) (?:{_OTHER_ARGUMENTS} )??-w {_ARGUMENT}"),
    "zip ": lazy(rf"(?<![\w.])(?:un)?zip (?:{_OTHER_ARGUMENTS} )??-P {_ARGUMENT}"),
    "sshpass": lazy(rf"sshpass -p ?{_ARGUMENT}"),
    " login ": lazy(
        rf"(?:docker|podman|az|oc|registry) login{_OTHER_ARGUMENTS} -p[ =]?{_ARGUMENT}"
    ),
    "redis-cli": lazy(rf"redis-cli{_OTHER_ARGUMENTS} -a {_ARGUMENT}"),
    " pass:": lazy(rf"-pass(?:in|out)? pass:{_ARGUMENT}"),
    " '": lazy(r"(?:IDENTIFIED BY|(?<= )PASSWORD|with password) '([^'\n]+)"),
}
# The scan for hints looks for these, one of which is in every command above that has options.
PROGRAMS = "curl|mysql|mariadb|mongo|sqlcmd|ldap|zip|sshpass|login|redis-cli|openssl"
# No shell reads a list of arguments, so these characters are neutralised in each argument.
_LITERAL = str.maketrans(dict.fromkeys(" \t\n\r\"'$|;&", "_"))
_MAX_WORD = 200
# What stands between two strings of a list in a repr or JSON, or after the last.
_BETWEEN_WORDS = lazy(
    r"""(?x) \\{0,7}["'] (?: \)?, (?:[ ]?\d{1,9},)? (?:\s|\\n){0,40}
            (?:b|\w{0,7}Path\()? \\{0,7}["']
        | (?P<last> \)?,? (?:\s|\\n){0,40} [\])] (?![\w\[(]) ) )"""
)


def find_in_commands(text: str) -> Iterator[TextRange]:
    """Yield the passwords in command lines, and in lists of arguments that are written out."""
    yield from _find_in_line(text)
    if "'-" in text or '"-' in text:
        words: list[TextRange] = []
        start = 0
        for gap in (*_BETWEEN_WORDS().finditer(text), None):
            words.append((start, gap.start() if gap else len(text)))
            start = gap.end() if gap else start
            if gap is None or gap["last"]:
                # Whatever led up to the list is part of its first word.
                listed = [text[max(a, b - _MAX_WORD) : b] for a, b in words[:1]]
                listed += [text[a:b] for a, b in words[1:]]
                for index, offset in find_in_arguments(listed):
                    yield words[index][0] + offset, words[index][1]
                words = []


def find_in_arguments(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the index of each argument that ends in a password, and where in it that starts."""
    line = [word[:_MAX_WORD].translate(_LITERAL) for word in words]
    starts = [0, *accumulate(len(word) + 1 for word in line)]
    for start, _ in _find_in_line(" ".join(line)):
        index = bisect_right(starts, start) - 1
        yield index, start - starts[index]


def _find_in_line(line: str) -> Iterator[TextRange]:
    """Yield the range of each password that a known program takes in a command line."""
    for word, pattern in _COMMANDS.items():
        if word in line:
            yield from (match.span(1) for match in pattern().finditer(line))
