"""Finds one tool's definition, and its figures before and after each change to it."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from tooltrace._analysis.catalogue.comparison import ToolComparison, compare_scopes
from tooltrace._analysis.catalogue.detail import DefinitionDetail, Version
from tooltrace._analysis.catalogue.offers import Offers, offers_in
from tooltrace._analysis.catalogue.tools import ToolUse, catalogue
from tooltrace._analysis.scope import Scope
from tooltrace._store import Session


class Revision(NamedTuple):
    """A change from one version of a definition to the next."""

    before: Version
    after: Version
    # The last release with the old version and the first with the new, if each had only that one.
    # Otherwise the figures are split at the time of the change.
    releases: tuple[str, str] | None
    figures: ToolComparison | None

    @property
    def mixes_versions(self) -> bool:
        """Whether the figures after the change include calls to the old version."""
        return self.releases is None and self.before.last_at > self.after.first_at


class DefinitionHistory(NamedTuple):
    use: ToolUse
    detail: DefinitionDetail
    # The version that was offered last.
    current: Version | None
    # The latest first.
    revisions: list[Revision]


def definition_history(
    session: Session, scope: Scope, revisions: int | None
) -> DefinitionHistory | None:
    """Return the definition of the scope's tool and its changes, or None if it was not offered.

    `revisions` is how many of the latest changes to compare, or None for all.
    """
    offers = {key: own for key, own in offers_in(session, scope).items() if key[1] == scope.tool}
    if not offers:
        return None
    key = min(offers)
    scope = scope.replace(service=key[0])
    found = catalogue(session, scope)
    if not found.tools:
        return None
    [use], [detail] = found.tools, found.details
    ends = [*(version.first_at for version in detail.versions[2:]), scope.until]
    pairs = list(zip(pairwise(detail.versions), ends, strict=False))[::-1][:revisions]
    return DefinitionHistory(
        use,
        detail,
        max(detail.versions, key=lambda version: version.last_at, default=None),
        [_compare_versions(session, scope, offers[key], *pair, end) for pair, end in pairs],
    )


def _compare_versions(
    session: Session,
    scope: Scope,
    offers: Offers,
    before: Version,
    after: Version,
    end: datetime | None,
) -> Revision:
    """Compare a tool's calls before and after one change to its definition.

    The sides are two releases if each had only one version. Otherwise they are the time before the
    change, and the time from it until `end`.
    """
    hashes = defaultdict(set)
    for use in offers.sized_uses:
        hashes[use.release].add(use.schema_hash)
    old = [use.release for use in offers.sized_uses if use.schema_hash == before.schema_hash][-1]
    new, whole = after.release, scope.replace(tool=None)
    if old and new and old != new and len(hashes[old]) == len(hashes[new]) == 1:
        releases = names = old, new
        sides = [whole.replace(where=(*whole.where, ("release", (name,)))) for name in releases]
    else:
        releases, names = None, ("the time before", "the time after")
        start = max(before.first_at, scope.since or before.first_at)
        sides = [
            whole.replace(since=start, until=after.first_at),
            whole.replace(since=max(after.first_at, start), until=end),
        ]
    rows = compare_scopes(session, sides, scope.tool, names)
    return Revision(before, after, releases, rows[0] if rows else None)
