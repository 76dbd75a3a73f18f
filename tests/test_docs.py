"""The docs' samples print what the docs say, and their links lead somewhere.

`support/doc_samples.py` says how to write a sample.
"""

import re

import pytest

from support.doc_samples import (
    has_commands,
    pages_in,
    prints,
    programs_of,
    run_commands,
    run_program,
)
from support.processes import ROOT

PAGES = pages_in(ROOT)
PROGRAMS = [
    pytest.param(*program, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, program in enumerate(programs_of(page))
]


@pytest.mark.parametrize(("source", "shown"), PROGRAMS)
def test_a_sample_prints_what_its_page_says(source, shown, tmp_path):
    printed = run_program(source, tmp_path / "project")
    assert prints(shown, printed), printed


@pytest.mark.parametrize("page", list(filter(has_commands, PAGES)), ids=lambda page: page.stem)
def test_a_pages_commands_print_what_it_says(page, tmp_path):
    for step in run_commands(page, tmp_path / "project"):
        assert prints(step.shown, step.printed), f"$ {step.command}\n{step.printed}"


def test_a_wrong_figure_in_a_sample_is_noticed():
    assert prints("pay 75.0% <1 ms\n...", "pay  75.0%  12 ms\nmore\n")
    assert not prints("pay 75.0% <1 ms", "pay 70.0% <1 ms")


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
