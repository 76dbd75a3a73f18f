"""The docs' samples print what the docs say, and their links lead somewhere.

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

import pytest

from support.processes import ROOT, require_program, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Ids, times and durations differ from run to run.
VARYING = re.compile(r"\b[0-9a-f]{24}\b|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|<?\d[\d.]* m?s\b")


class Block(NamedTuple):
    language: str
    text: str
    file: str | None


def blocks_of(page):
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        named = re.match(r"# ([\w/]+\.(?:py|toml))\n", text)
        yield Block(language, text, named and named[1])


def samples():
    for page in PAGES:
        blocks = [*blocks_of(page), Block("", "", None)]
        for number, (block, after) in enumerate(pairwise(blocks)):
            if block.language == "python" and not block.file:
                printed = after.text if after.language == "text" else ""
                yield pytest.param(block.text, printed, id=f"{page.stem}-{number}")


def assert_prints(expected, printed):
    want, got = (VARYING.sub("*", text) for text in (expected, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(want, got, flags), f"{expected}\nbut:\n{printed}"


@pytest.mark.parametrize(("source", "expected"), list(samples()))
def test_a_sample_prints_what_its_page_says(source, expected, tmp_path):
    (tmp_path / "sample.py").write_text(source, "utf-8")
    assert_prints(expected, run(sys.executable, "sample.py", cwd=tmp_path).stdout)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.language == "console" for block in blocks_of(page))],
    ids=lambda page: page.stem,
)
def test_a_pages_commands_print_what_it_says(page, tmp_path):
    script, expected = ["exec 2>&1", "unset TOOLTRACE_CONFIG"], []
    for block in blocks_of(page):
        if block.file:
            script.append(f"mkdir -p {Path(block.file).parent}")
            script.append(f"printf %s {shlex.quote(block.text)} > {block.file}")
        elif block.language == "console":
            for step in re.split(r"(?m)^\$ ", block.text)[1:]:
                command, output = step.split("\n", 1)
                # The next command may ask for this one's exit code.
                script += [command, r"code=$?; printf '\0'; (exit $code)"]
                expected.append(output)
    (folder := tmp_path / "project").mkdir()
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = run(require_program("bash"), "-c", "\n".join(script), cwd=folder, env=env, expect=None)
    assert "the tool is unaffected" not in done.stdout
    for output, printed in zip(expected, done.stdout.split("\0")[:-1], strict=True):
        assert_prints(output, printed)


def test_a_wrong_figure_in_a_sample_is_noticed():
    assert_prints("pay 75.0% <1 ms\n...", "pay  75.0%  12 ms\nmore\n")
    with pytest.raises(AssertionError):
        assert_prints("pay 75.0% <1 ms", "pay 70.0% <1 ms")


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme, paths = PAGES[0].read_text("utf-8"), [page.relative_to(ROOT) for page in PAGES[1:]]
    assert [path for path in paths if f"({path.as_posix()})" not in readme] == []
