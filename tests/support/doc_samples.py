"""Finds and runs the samples in a version's docs.

| Block                                   | Is                                               |
| `python` or `toml`, opening `# a/file`  | saved under that name, for the page's commands   |
| `console`                               | run in the page's one shell. `...` is any output |
| any other `python`                      | run alone. It prints the `text` block next to it |
| `sh`                                    | not run: it installs something, or never ends    |
"""

import doctest
import os
import re
import shlex
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from support.processes import require_program, run

# Ids, times and durations differ from run to run.
VARYING = re.compile(r"\b[0-9a-f]{24}\b|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|<?\d[\d.]* m?s\b")


class Block(NamedTuple):
    language: str
    text: str
    file: str | None


class Step(NamedTuple):
    """One command of a page, what the page shows under it, and what it really did."""

    command: str
    shown: str
    printed: str
    exit_code: int


def pages_in(root):
    return [root / "README.md", *sorted((root / "docs").rglob("*.md"))]


def blocks_of(page):
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        named = re.match(r"# ([\w/]+\.(?:py|toml))\n", text)
        yield Block(language, text, named and named[1])


def programs_of(page):
    """Yield each Python sample that runs alone, with what the page says that it prints."""
    for block, after in pairwise([*blocks_of(page), Block("", "", None)]):
        if block.language == "python" and not block.file:
            yield block.text, after.text if after.language == "text" else ""


def has_commands(page):
    return any(block.language == "console" for block in blocks_of(page))


def run_program(source, folder):
    """Run a sample in an empty folder with a store of its own, and return what it printed."""
    folder.mkdir()
    (folder / "sample.py").write_text(source, "utf-8")
    env = {"TOOLTRACE_STORE": str(folder / "store")}
    return run(sys.executable, "sample.py", cwd=folder, env=env).stdout


def run_commands(page, folder):
    """Save the page's files and run its commands in one shell, and return a `Step` for each."""
    script, shown = ["exec 2>&1", "unset TOOLTRACE_CONFIG"], []
    for block in blocks_of(page):
        if block.file:
            script.append(f"mkdir -p {Path(block.file).parent}")
            script.append(f"printf %s {shlex.quote(block.text)} > {block.file}")
        elif block.language == "console":
            for step in re.split(r"(?m)^\$ ", block.text)[1:]:
                command, output = step.split("\n", 1)
                # The next command may ask for this one's exit code.
                script += [command, r"code=$?; printf '\0%s\0' $code; (exit $code)"]
                shown.append((command, output))
    folder.mkdir()
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TOOLTRACE_STORE": str(folder.with_name(f"{folder.name}-store")),
    }
    done = run(require_program("bash"), "-c", "\n".join(script), cwd=folder, env=env, expect=None)
    assert "the tool is unaffected" not in done.stdout
    parts = done.stdout.split("\0")[:-1]
    results = zip(shown, parts[::2], parts[1::2], strict=True)
    return [Step(*step, printed, int(code)) for step, printed, code in results]


def prints(shown, printed):
    """Say whether the output is what the page shows, apart from spacing, ids and times."""
    want, got = (VARYING.sub("*", text) for text in (shown, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(want, got, flags)
