"""Defines a finding and its severities."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import msgspec

from tooltrace._model.finding_kinds import KINDS as KINDS
from tooltrace._model.finding_kinds import Kind as Kind

Severity = Literal["high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# The tool of a finding that is about a whole service.
ALL_TOOLS = "_all"


def is_at_least(severity: Severity, least: Severity) -> bool:
    """Say whether `severity` is as severe as `least`, or more so."""
    return SEVERITIES.index(severity) <= SEVERITIES.index(least)


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """A problem with one tool, its evidence, and what to do about it.

    Its sentences quote recorded text, so show them as text and never as markup.
    """

    kind: Kind
    severity: Severity
    service: str
    tool: str
    summary: str
    # A dict of plain JSON values. Each kind declares its keys as a TypedDict in `evidence.py`.
    evidence: Mapping[str, Any]
    advice: str
    # Ids of calls that show the problem.
    examples: tuple[str, ...] = ()
    # Other kinds that hold for this tool through the same cause, and so are not listed.
    covers: tuple[Kind, ...] = ()
    # Whether the tool's latest calls still show it. The detector decides.
    ongoing: bool = True
    # `findings` fills in these two: the same text for the same problem, and a mute's reason.
    key: str = ""
    muted: str | None = None
    # How many conversations it touched, or None if that is not known.
    conversations: int | None = None


def is_alarm(finding: Finding) -> bool:
    """Say whether the finding makes its tool unhealthy, whatever the tool's average."""
    return finding.severity == "high" and finding.ongoing and finding.muted is None
