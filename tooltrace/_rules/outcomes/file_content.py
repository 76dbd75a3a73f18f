"""Tells a file that a read-only tool has returned from that tool's own report of a failure."""

import re
from collections.abc import Mapping

from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.envelopes import Unwrapped
from tooltrace._rules.outcomes.verdict import Verdict

_READING_WORDS = frozenset(
    {"read", "cat", "view", "show", "open", "load", "head", "tail"}
    | {"file", "log", "content", "contents", "doc", "document"}
)
_PATH_WORDS = frozenset({"path", "paths", "file", "files", "filename", "filepath"})
_LINE_COUNTS = ("head", "tail", "limit", "lines", "max_lines", "num_lines")
_word = lazy(r"[A-Z]?[a-z]+", 0)
_file_name = lazy(r"(?!https?:)\S{1,500}\.[a-z]{2,5}")
_about_reading = lazy(
    r"\b(?:file|path|director(?:y|ies)|folder|read(?:ing)?|open(?:ing)?|access|permission"
    r"|not found|exist|decode|encoding|binary|too large|offset|range|argument|parameter)s?\b"
    r"|filenotfound|isadirectory|文件|路径|目录|权限",
    re.IGNORECASE,
)


def is_file_content(verdict: Verdict, tool: str, arguments: object, result: Unwrapped) -> bool:
    """Say whether a result that only reads as a failure is the file that the call asked for.

    The tool must be named for reading, and be given a path. Its own report of a failure then opens
    with a line that names that file, or is one unfinished line, which a file rarely is.
    """
    if not isinstance(arguments, Mapping) or _READING_WORDS.isdisjoint(_words_in_name(tool)):
        return False
    paths = [
        path
        for key, value in arguments.items()
        for path in (value if type(value) is list else [value])
        if type(path) is str
        and (_PATH_WORDS & _words_in_name(str(key)) or _file_name().fullmatch(path))
    ]
    if not paths:
        return False
    first_line, _, rest = (verdict.message or "").partition("\n")
    names = {path.replace("\\", "/").rpartition("/")[2] for path in paths}
    # A tool that reads several files puts each one's path and a colon above it.
    is_heading = first_line.removesuffix(":") in paths
    if not is_heading and any(name and name in first_line for name in names):
        return False
    content = result.content if type(result.content) is str else ""
    if rest or content.endswith("\n"):
        return True
    if _about_reading().search(first_line):
        return False
    # The official filesystem server repeats what it has read under this key.
    structured = result.envelope and result.envelope.structured
    if type(structured) is dict and structured.get("content") == content:
        return True
    if content.startswith("{"):
        return any(path.endswith((".json", ".jsonl")) for path in paths)
    return "\n" in content or any(arguments.get(key) == 1 for key in _LINE_COUNTS)


def _words_in_name(name: str) -> set[str]:
    return {word.lower() for word in _word().findall(name)}
