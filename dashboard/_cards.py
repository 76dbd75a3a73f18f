"""Prepares the text and links of a finding's card, for `templates/parts.html`."""

import re
from typing import NamedTuple

from tooltrace._analysis.finding import ALL_TOOLS, Finding
from tooltrace._analysis.wording import plural
from tooltrace._model.record import FAILURES, UNKNOWN_TOOL, Outcome

from ._address import WHERE, link

# The first alternative skips quoted text, in which only a final full stop ends a sentence.
_SENTENCE_END = re.compile(r'"[^"]*(?<![.。])"|(?P<end>(?:"[^"]*"|\.) (?=[A-Z\d]))')


class SummaryParts(NamedTuple):
    """A finding's summary, split into its first sentence, its second, and the rest."""

    problem: str
    evidence: str
    rest: str


def split_summary(finding: Finding) -> SummaryParts:
    """Split a finding's summary after each of its first two sentences.

    The sentence that counts conversations is dropped, since the card's header has that figure.
    """
    reach = f" It touched {plural(finding.conversations or 0, 'conversation')}."
    summary = finding.summary.removesuffix(reach)
    ends = [found.end() for found in _SENTENCE_END.finditer(summary) if found["end"]]
    first, second = [*ends, len(summary), len(summary)][:2]
    return SummaryParts(summary[:first].strip(), summary[first:second].strip(), summary[second:])


def subject_address(finding: Finding) -> str:
    """Return the address of the page about the finding's tool, or about its whole service."""
    if finding.kind == "silence":
        return link("calls", within=finding.service, since="7d")
    if finding.tool == ALL_TOOLS:
        return link("tools", within=finding.service)
    tool = UNKNOWN_TOOL if finding.kind == "unknown_tool" else finding.tool
    return link("tool", tool=tool, within=finding.service)


def compare_address(finding: Finding) -> str | None:
    """Return the address that compares the release or segment that the finding names, if any."""
    facts = finding.evidence
    if finding.kind == "segment":
        return link("compare", by=facts["field"], new=facts["value"], within=finding.service)
    if release := facts.get("release") or facts.get("ended_with_release"):
        old = facts.get("previous_release")
        return link("compare", old=old, new=release, within=finding.service)
    return None


def conversations_address(finding: Finding) -> str | None:
    """Return the address that lists the conversations that the finding touched.

    Return None for a kind of finding whose calls no filter can pick out.
    """
    facts = finding.evidence
    which: dict[str, object] = {"outcome": ",".join(sorted(FAILURES))}
    match finding.kind, facts.get("measure"):
        case ("failing" | "below_peers", _):
            pass
        case ("regression", "errors"):
            which |= {"from": facts["started_at"], "to": facts["ended_at"]}
        case ("segment", "errors"):
            which[WHERE + facts["field"]] = facts["value"]
        case ("bad_argument", _):
            which = {"outcome": Outcome.INVALID_ARGS}
        case ("unknown_tool", _):
            which = {"outcome": Outcome.UNKNOWN_TOOL, "tool": facts["name"]}
        case ("confused_tools", _):
            which = {"detour": facts["other_tool"]}
        case _:
            return None
    return link("affected", **{"tool": finding.tool, "within": finding.service} | which)
