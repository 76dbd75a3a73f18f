"""Lists one tool's versions, and the tools that the model chose in its place."""

import difflib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

import msgspec

from tooltrace._analysis.catalogue.offers import DefinitionText, DefinitionUse, Offers, read_texts
from tooltrace._analysis.health import ToolKey
from tooltrace._rules.checks.problems import DefinitionProblem
from tooltrace._rules.checks.words import overlap, terms_in
from tooltrace._store import Session

_VERSIONS_SHOWN = 20
_ALTERNATIVES_SHOWN = 5
# Tools that share less of their words than this are about different things.
_RELATED = 0.15


class Version(msgspec.Struct, frozen=True, kw_only=True):
    """A version of a definition, as far as the period shows it."""

    schema_hash: str | None
    first_at: datetime
    last_at: datetime
    # The release that first offered it.
    release: str | None
    # This is None if only a server listed it.
    turns: int | None
    tokens: int | None
    chars: int | None
    is_volatile: bool
    description: str | None
    schema: str | None
    # A unified diff from the version before, if the text of both is stored.
    diff: str | None


class Alternative(msgspec.Struct, frozen=True, kw_only=True):
    """A tool that the model may be choosing in place of this one."""

    tool: str
    calls: int
    # The share of the words of both names and descriptions that both have.
    similarity: float | None
    # The detours from the alternative to this tool, and those the other way round.
    detours_from: int
    detours_to: int


class DefinitionDetail(msgspec.Struct, frozen=True, kw_only=True):
    """What `tools --tool NAME` adds to a tool's row."""

    service: str
    tool: str
    # The latest ones, oldest first.
    versions: list[Version]
    # The likeliest first.
    chosen_instead: list[Alternative]
    # What `check` finds, each as its code, message and fix.
    warnings: list[dict[str, str]]


def read_detail(
    session: Session,
    key: ToolKey,
    offers: Offers,
    texts: Mapping[ToolKey, DefinitionText],
    calls: Mapping[ToolKey, int],
    detours: Mapping[ToolKey, Counter[str]],
    problems: list[DefinitionProblem],
) -> DefinitionDetail:
    """Return the detail of one tool. `detours` counts where each tool's detours ended."""
    service, tool = key
    others = [
        Alternative(
            tool=other[1],
            calls=count,
            similarity=similarity(texts, key, other),
            detours_from=detours.get(other, Counter())[tool],
            detours_to=detours.get(key, Counter())[other[1]],
        )
        for other, count in calls.items()
        if other[0] == service and other != key
    ]
    others = [
        o for o in others if o.detours_from or o.detours_to or (o.similarity or 0) >= _RELATED
    ]
    others.sort(key=lambda o: (-o.detours_from - o.detours_to, -(o.similarity or 0), o.tool))
    return DefinitionDetail(
        service=service,
        tool=tool,
        versions=_versions(session, offers),
        chosen_instead=others[:_ALTERNATIVES_SHOWN],
        warnings=[{"code": p.code, "message": p.message, "fix": p.fix} for p in problems],
    )


def similarity(
    texts: Mapping[ToolKey, DefinitionText], one: ToolKey, other: ToolKey
) -> float | None:
    """Return how alike two tools' names and descriptions are, or None if one is not stored."""
    if one not in texts or other not in texts:
        return None
    ours, theirs = (terms_in(f"{key[1]} {texts[key].description or ''}") for key in (one, other))
    return round(overlap(ours, theirs), 2)


def _versions(session: Session, offers: Offers) -> list[Version]:
    """Return a tool's latest versions, oldest first, each with its diff from the one before."""
    by_version: dict[str, list[DefinitionUse]] = {}
    for use in sorted(offers.sized_uses, key=lambda use: (use.first_at, use.definition)):
        by_version.setdefault(use.schema_hash or use.definition, []).append(use)
    # One more is read than is shown, for the first diff.
    latest = list(by_version.values())[-_VERSIONS_SHOWN - 1 :]
    texts = read_texts(session, [uses[0].definition for uses in latest])
    versions, before = [], None
    for uses in latest:
        first, text = uses[0], texts.get(uses[0].definition)
        versions.append(
            Version(
                schema_hash=first.schema_hash,
                first_at=first.first_at,
                last_at=max(use.last_at for use in uses),
                release=first.release,
                turns=Offers(uses).turns(),
                tokens=first.tokens,
                chars=first.chars,
                is_volatile=bool(first.is_volatile),
                description=text.description if text else None,
                schema=text.schema if text else None,
                diff=_diff(before, text) if before and text else None,
            )
        )
        before = text
    return versions[-_VERSIONS_SHOWN:]


def _diff(before: DefinitionText, after: DefinitionText) -> str:
    """Return a unified diff of two definitions, without its two header lines."""
    lines = difflib.unified_diff(_lines(before), _lines(after), lineterm="", n=2)
    return "\n".join(list(lines)[2:])


def _lines(text: DefinitionText) -> list[str]:
    """Return a definition as lines to diff: its description, and then its indented schema."""
    schema = text.schema or ""
    with suppress(msgspec.DecodeError, RecursionError):
        schema = msgspec.json.format(schema, indent=2)
    return [*(text.description or "").splitlines(), *schema.splitlines()]
