"""Writes the watcher's messages. Recorded text is escaped, so that it cannot act as markup."""

import re
from collections import defaultdict
from typing import Literal, NamedTuple
from urllib.parse import quote, urlsplit

from tooltrace._analysis.finding import ALL_TOOLS, Finding
from tooltrace._analysis.wording import plural
from tooltrace._errors import InputError
from tooltrace._rules.masking.printable import escape_unprintable

Event = Literal["opened", "resolved"]

# Recorded text never holds "://", so whatever matches this is a link to the board.
OWN_LINK = re.compile(r"(https?://\S+)")

_MAX_CAUSES = 3
_MAX_NAMES = 20
# Chat services share no way to escape, so look-alikes stand in for what they would act on.
_LOOK_ALIKES = dict(zip("<>@`*~#_|$&:.-+", "‹›＠'∗∼＃＿∣＄＆∶․‐＋", strict=True))
# Characters that are common in errors are replaced only where a service would act on them.
_MARKUP = re.compile(
    r"""
    [<>@`*~\#]
    | (?<![a-z0-9])_ | _(?![a-z0-9])                 # _italic_, but not snake_case
    | \|(?=\|) | (?<=\|)\|                           # ||spoiler||
    | \$(?=.*\$)                                     # $formula$
    | &(?=\#?\w+;)                                   # &commat;
    | (?<!\w):(?=[\w+-]+:)                           # :emoji:
    | ^[-+](?=\s) | (?<=^\d)\.(?=\s)                 # an item of a list
    | (?<=\S)\.(?=[^\W\d_][\w-])                     # example.com,
      (?!(?:toml|jsonl?|ya?ml|txt|csv|log)(?![\w-])) # but not tooltrace.toml
    | (?<=\bwww)\.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_IP_ADDRESS = re.compile(r"\d+(?:\.\d+){3,}")
# A space breaks up a URL's scheme, [a](link), QQ's [CQ:at] and KOOK's (met)all(met).
_NEEDS_SPACE = re.compile(
    r"(?=://)|(?<=\])(?=[(\[:])|(?<=\[)(?=CQ:)|(?<=\()(?=(?:met|rol|chn)\))",
    re.IGNORECASE,
)


class Notification(NamedTuple):
    """One notification, ready for any destination."""

    event: Event
    title: str
    body: str
    # The findings, worst first. A message about the watcher itself has none.
    findings: tuple[Finding, ...] = ()
    # For a pager: the key of the incident that this opens or resolves.
    incident: str | None = None

    @property
    def text(self) -> str:
        return f"{self.title}\n{self.body}"


def escape_for_chat(text: str) -> str:
    """Return text that reads the same, but has no markup, mention or link for a chat service."""
    text = _IP_ADDRESS.sub(
        lambda found: found[0].replace(".", _LOOK_ALIKES["."]), escape_unprintable(text)
    )
    return _NEEDS_SPACE.sub(" ", _MARKUP.sub(lambda found: _LOOK_ALIKES[found[0]], text))


def parse_board_url(given: str) -> str:
    """Validate `--board-url`, and return it without a query or a trailing slash."""
    try:
        parts = urlsplit(given.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
        raise InputError("--board-url must be an http or https address, with no password")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def problems_opened(found: list[Finding], board_url: str | None, *, are_back: bool) -> Notification:
    """Return the message about new problems. Findings with the same fix share a paragraph."""
    first = found[0]
    name = _problem_name(first)
    subject = name if len(found) == 1 else f"{len(found)} problems, first {name}"
    by_fix = defaultdict(list)
    for finding in found:
        by_fix[finding.kind, finding.advice].append(finding)
    groups = list(by_fix.values())
    paragraphs = []
    for lead, *alike in groups[:_MAX_CAUSES]:
        lines = [
            len(groups) > 1 and _problem_name(lead),
            escape_for_chat(lead.summary),
            alike and f"Likewise: {_list_names(alike)}",
            f"Fix: {escape_for_chat(lead.advice)}",
            _details_line(lead, board_url),
        ]
        paragraphs.append("\n".join(line for line in lines if line))
    if rest := [finding for group in groups[_MAX_CAUSES:] for finding in group]:
        paragraphs.append(f"Also: {_list_names(rest, with_kind=True)}")
    if board_url and len(found) > 1:
        paragraphs.append(f"All tools: {board_url}/")
    title = f"{first.severity.upper()}{' again' if are_back else ''}: {subject}"
    return Notification("opened", title, "\n\n".join(paragraphs), tuple(found))


def problems_resolved(
    found: list[Finding], board_url: str | None, *, still_open: int
) -> Notification:
    """Return the message about problems that have ended."""
    is_one = len(found) == 1
    subject = _problem_name(found[0]) if is_one else f"{len(found)} problems"
    lines = [
        not is_one and _list_names(found, with_kind=True),
        f"Newer calls no longer show {'it' if is_one else 'them'}.",
        still_open and f"Still open: {plural(still_open, 'problem')}.",
        board_url
        and (_details_line(found[0], board_url) if is_one else f"All tools: {board_url}/"),
    ]
    body = "\n".join(line for line in lines if line)
    return Notification("resolved", f"Resolved: {subject}", body, tuple(found))


def incident_abandoned(incident: str) -> Notification:
    """Return the message that closes a pager's incident whose problem is no longer followed."""
    body = "It was muted, or its tool has had no calls for a long time. It may not have recovered."
    return Notification(
        "resolved", "Closed: a problem that is no longer watched", body, (), incident
    )


def store_unreadable(cause: str) -> Notification:
    """Return the message that says that the watcher cannot read the store."""
    body = (
        f"{escape_for_chat(cause)}\nNo problem with a tool will be noticed until this is put right."
    )
    return Notification("opened", "tooltrace watch cannot read the store", body)


def store_readable() -> Notification:
    """Return the message that says that the watcher can read the store again."""
    body = "Problems that came up in the meantime are announced separately."
    return Notification("resolved", "Resolved: tooltrace watch can read the store again", body)


def delivery_test(board_url: str | None) -> Notification:
    """Return the message that `watch --test` sends."""
    body = "Messages about your tools will arrive here. Nothing is wrong."
    link = f"\nAll tools: {board_url}/" if board_url else ""
    return Notification("opened", "A test from tooltrace watch", body + link)


def delivery_test_resolved() -> Notification:
    """Return the message that resolves the incident which `watch --test` opened at a pager."""
    return Notification("resolved", "Resolved: a test from tooltrace watch", "The test is over.")


def _problem_name(finding: Finding) -> str:
    return f"{finding.kind} in {_tool_name(finding)}"


def _tool_name(finding: Finding) -> str:
    if finding.tool == ALL_TOOLS:
        return escape_for_chat(finding.service)
    return escape_for_chat(f"{finding.tool} ({finding.service})")


def _list_names(found: list[Finding], *, with_kind: bool = False) -> str:
    """Return the findings' distinct tools as text, with a count of those that do not fit."""
    names = list(dict.fromkeys(map(_problem_name if with_kind else _tool_name, found)))
    more = f" and {len(names) - _MAX_NAMES:,} more" if names[_MAX_NAMES:] else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def _details_line(finding: Finding, board_url: str | None) -> str:
    """Return the line that links to the board or, without a board, gives a command to run."""
    if board_url and finding.tool == ALL_TOOLS:
        return f"See: {board_url}/"
    if board_url:
        tool, service = _quote_for_link(finding.tool), _quote_for_link(finding.service)
        return f"See: {board_url}/tool?tool={tool}&in={service}"
    if finding.examples:
        return f"See: tooltrace calls --id {escape_for_chat(finding.examples[0])}"
    return ""


def _quote_for_link(name: str) -> str:
    """Percent-encode a name, including characters that chat takes for markup or a link's end."""
    return re.sub(
        r"[.~]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|-$",
        lambda found: f"%{ord(found[0]):02X}",
        quote(name, safe=""),
    )
