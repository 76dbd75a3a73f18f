"""Lists calls a page at a time, newest first, and finds those outside the period."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from tooltrace._analysis.calls import CallFilter, calls, extent, filter_sql, narrow_to_latest
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql
from tooltrace._model.record import CallRecord
from tooltrace._store import Session

PAGE_CALLS = 50
# A search reads all the text of each call, so it goes back this many calls at a time.
SEARCHED_CALLS = 250_000
# Counting older calls stops here, so that a long history costs no more than a short one.
MAX_COUNTED = 10_000


class CallPage(msgspec.Struct, frozen=True, kw_only=True):
    """One page of calls, with what the pager needs."""

    records: list[CallRecord]
    number: int
    offset: int
    has_more: bool
    # None for a search, until its last page.
    total: int | None
    # Where a search stopped, if the scope has calls before that.
    searched_since: datetime | None


def call_page(session: Session, scope: Scope, matching: CallFilter, number: int) -> CallPage:
    """Return the page with this number, or the last page if there are fewer."""
    offset = (number - 1) * PAGE_CALLS
    filtered = filter_sql(session, scope, msgspec.structs.replace(matching, search=None))
    needed = SEARCHED_CALLS if matching.search else offset + PAGE_CALLS + 1
    read = narrow_to_latest(session, scope, needed, *filtered)
    found = calls(session, read, matching, limit=PAGE_CALLS + 1, offset=offset)[::-1]
    if not found and number > 1:
        last = -(-extent(session, read, matching).calls // PAGE_CALLS)
        return call_page(session, scope, matching, max(min(last, number - 1), 1))
    has_more = len(found) > PAGE_CALLS
    total: int | None
    if not matching.search:
        total, searched_since = extent(session, scope, matching).calls, None
    else:
        total = offset + len(found) if found and not has_more else None
        searched_since = None if read == scope else read.since
    return CallPage(
        records=found[:PAGE_CALLS],
        number=number,
        offset=offset,
        has_more=has_more,
        total=total,
        searched_since=searched_since,
    )


class MatchesOutsidePeriod(NamedTuple):
    """The latest matching call before the period, and the latest one after it."""

    older: CallRecord | None
    newer: CallRecord | None


def matches_outside_period(
    session: Session, scope: Scope, matching: CallFilter
) -> MatchesOutsidePeriod:
    """Look for matching calls before and after the period, when the period itself has none."""

    def latest_of(period: Scope) -> CallRecord | None:
        return next(iter(call_page(session, period, matching, 1).records), None)

    return MatchesOutsidePeriod(
        latest_of(scope.replace(since=None, until=scope.since)) if scope.since else None,
        latest_of(scope.replace(since=scope.until, until=None)) if scope.until else None,
    )


class OlderCalls(NamedTuple):
    calls: int = 0
    has_more: bool = False


def older_calls(session: Session, scope: Scope) -> OlderCalls:
    """Count the calls that would be in the scope if its period had no start."""
    if scope.since is None:
        return OlderCalls()
    where, params = scope_sql(session, scope.replace(since=None, until=scope.since))
    sql = f"SELECT count(*) FROM (SELECT 1 FROM calls WHERE {where} LIMIT {MAX_COUNTED + 1}) AS old"
    [(count,)] = session.query(sql, params)
    return OlderCalls(min(count, MAX_COUNTED), count > MAX_COUNTED)
