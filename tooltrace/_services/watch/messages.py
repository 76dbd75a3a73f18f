"""What people are told. Recorded text in it can mention nobody and link nowhere."""

import re
from collections import defaultdict
from typing import Literal, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from tooltrace._analysis.finding import Finding
from tooltrace._analysis.wording import counted
from tooltrace._errors import InputError
from tooltrace._rules.masking.plain import plain

Event = Literal["opened", "resolved"]

_MAX_CAUSES = 3
_MAX_NAMES = 20
# Chat services share no way to escape, so look-alikes stand in for what they would act on.
_LOOK_ALIKES = str.maketrans({"<": "‹", ">": "›", "@": "＠", "`": "'"})
_LINK = re.compile(r"(?<=\w)(?=://)|(?<=\])(?=[(\[])|(?<=\bwww)(?=\.)", re.IGNORECASE)


class Message(NamedTuple):
    event: Event
    title: str
    body: str
    # The worst first. There are none in a message about the watcher itself.
    findings: tuple[Finding, ...] = ()
    # For a pager: the incident that this opens, or those that it closes.
    incidents: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return f"{self.title}\n{self.body}"


def inert(text: str) -> str:
    return _LINK.sub(" ", plain(text)).translate(_LOOK_ALIKES)


def parse_board_url(given: str) -> str:
    try:
        parts = urlsplit(given.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
        raise InputError("--board-url must be an http or https address, with no password")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def opened(found: list[Finding], board_url: str | None, *, are_back: bool) -> Message:
    """Findings that have one fix are told as one."""
    first = found[0]
    subject = _name(first) if len(found) == 1 else f"{len(found)} problems, first {_name(first)}"
    by_fix = defaultdict(list)
    for finding in found:
        by_fix[finding.kind, finding.advice].append(finding)
    groups = list(by_fix.values())
    paragraphs = []
    for lead, *alike in groups[:_MAX_CAUSES]:
        lines = [
            len(groups) > 1 and _name(lead),
            inert(lead.summary),
            alike and f"Likewise: {_names(alike)}",
            f"Fix: {inert(lead.advice)}",
            _pointer(lead, board_url),
        ]
        paragraphs.append("\n".join(line for line in lines if line))
    if rest := [finding for group in groups[_MAX_CAUSES:] for finding in group]:
        paragraphs.append(f"Also: {_names(rest, with_kind=True)}")
    if board_url and len(found) > 1:
        paragraphs.append(f"All tools: {board_url}/")
    title = f"{first.severity.upper()}{' again' if are_back else ''}: {subject}"
    return Message("opened", title, "\n\n".join(paragraphs), tuple(found))


def resolved(found: list[Finding], board_url: str | None, *, still_open: int) -> Message:
    is_one = len(found) == 1
    subject = _name(found[0]) if is_one else f"{len(found)} problems"
    lines = [
        not is_one and _names(found, with_kind=True),
        f"Newer calls no longer show {'it' if is_one else 'them'}.",
        still_open and f"Still open: {counted(still_open, 'problem')}.",
        board_url and (_pointer(found[0], board_url) if is_one else f"All tools: {board_url}/"),
    ]
    body = "\n".join(line for line in lines if line)
    return Message("resolved", f"Resolved: {subject}", body, tuple(found))


def blind(cause: str) -> Message:
    body = f"{inert(cause)}\nNo problem with a tool will be noticed until this is put right."
    return Message("opened", "tooltrace watch cannot read the store", body)


def sighted() -> Message:
    body = "Problems that came up in the meantime are announced separately."
    return Message("resolved", "Resolved: tooltrace watch can read the store again", body)


def trial(board_url: str | None) -> Message:
    body = "Messages about your tools will arrive here. Nothing is wrong."
    link = f"\nAll tools: {board_url}/" if board_url else ""
    return Message("opened", "A test from tooltrace watch", body + link)


def _name(finding: Finding) -> str:
    return f"{finding.kind} in {_tool(finding)}"


def _tool(finding: Finding) -> str:
    return inert(f"{finding.tool} ({finding.service})")


def _names(found: list[Finding], *, with_kind: bool = False) -> str:
    names = list(dict.fromkeys(map(_name if with_kind else _tool, found)))
    more = f" and {len(names) - _MAX_NAMES:,} more" if names[_MAX_NAMES:] else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def _pointer(finding: Finding, board_url: str | None) -> str:
    if board_url:
        query = urlencode({"tool": finding.tool, "in": finding.service}, quote_via=quote)
        return f"See: {board_url}/tool?{query}"
    return f"See: tooltrace calls --id {inert(finding.examples[0])}" if finding.examples else ""
