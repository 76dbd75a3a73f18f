"""Gives a finding the key that identifies it from one run to the next, and looks up its mute."""

from datetime import date

from tooltrace._analysis.finding import Finding, Kind
from tooltrace._config import ConfigFile

# The evidence that tells one tool's findings of a kind apart.
_KEY_FIELDS: dict[Kind, tuple[str, ...]] = {
    "regression": ("measure",),
    "drift": ("measure",),
    "segment": ("measure", "field", "value"),
    "unknown_tool": ("name",),
    "confused_tools": ("other_tool",),
    "unused_tool": ("mcp_server",),
}


def key_of(finding: Finding, kind: Kind | None = None) -> str:
    """Return the finding's own key, or the one that a finding of `kind` in its place would have."""
    kind = kind or finding.kind
    details = (finding.evidence.get(name, "") for name in _KEY_FIELDS.get(kind, ()))
    parts = (finding.service, finding.tool, kind, *(d for d in details if d is not None))
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)


def every_key(finding: Finding) -> set[str]:
    """Return each key under which this problem may have been listed earlier, or may be later."""
    return {finding.key, key_of(finding), *(key_of(finding, kind) for kind in finding.covers)}


def mute_reason(finding: Finding, file: ConfigFile, on: date) -> str | None:
    """Return the reason of the mute that matches the finding on a date, or None.

    A finding that has taken over another's key is also muted by whatever mutes that key.
    """
    for kind, key in ((finding.kind, key_of(finding)), (finding.key.split("/")[2], finding.key)):
        reason = file.mute_reason(
            tool=finding.tool, service=finding.service, kind=kind, key=key, on=on
        )
        if reason is not None:
            return reason
    return None
