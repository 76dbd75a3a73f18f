"""Filters, searches and pages through the recorded calls."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Any, NamedTuple, Self

import msgspec

from tooltrace._analysis.scope import Scope, as_text
from tooltrace._analysis.sql import fingerprints, is_within, scope_sql, value_match_sql
from tooltrace._errors import InputError
from tooltrace._model.record import RISKS, CallRecord, Outcome
from tooltrace._store import Params, RunningCall, Session, Source

# One value, several, or several in one string with commas between them.
Choice = str | Iterable[str] | None

SEARCH_LIMIT = "A search reads what was stored, which is only the start of a long result or value."

_NEWEST_FIRST = "started_at DESC, id DESC"
_PAGE_CALLS = 20_000
_PAGE_BYTES = 16 * 2**20
_MAX_COUNT = 2**60
_Count = Annotated[int, msgspec.Meta(ge=0, le=_MAX_COUNT)]
_SEARCHED = (
    "tool",
    "arguments",
    "output_preview",
    "error_type",
    "error_message",
    "uncorrected_message",
    "conversation_id",
    "run_id",
    "tool_call_id",
    "trace_id",
    "id",
)
# These often hold JSON, in which some characters are escaped.
_MAY_BE_JSON = ("arguments", "output_preview", "error_message", "uncorrected_message")
# These hold JSON. Each pattern matches what was not recorded as text, such as keys.
_SEARCHED_JSON = {
    "attributes": r'^\{\}$|[{,]"(?:[^"\\]|\\.)*":',
    "events": r'^\[\]$|"(?:kind|at)":"[^"]*"|"(?:message|error_type)":',
}
_MAY_BE_MASKED = ("conversation_id", "run_id", "tool_call_id", "attributes")


class CallFilter(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Narrows a scope's calls further. A call must meet every field that is set."""

    conversation: str | None = None
    outcomes: tuple[str, ...] = ()
    risks: tuple[str, ...] = ()
    error_type: str | None = None
    search: str | None = None
    ids: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls,
        *,
        conversation: str | None = None,
        outcome: Choice = None,
        risk: Choice = None,
        error_type: str | None = None,
        search: str | None = None,
        id: Choice = None,
    ) -> Self:
        """Return the filter that a user's options mean, or refuse them."""
        return cls(
            # The recorder keeps a thread's number or UUID as text.
            conversation=None if conversation is None else str(conversation),
            outcomes=_checked_choices("outcome", outcome, [outcome.value for outcome in Outcome]),
            risks=_checked_choices("risk", risk, RISKS),
            error_type=error_type,
            search=search or None,
            ids=_split_choices(id),
        )


EVERY_CALL = CallFilter()


class Extent(NamedTuple):
    """How many calls match, and when the first and the last of them started."""

    calls: int
    first_at: datetime | None
    last_at: datetime | None


class Position(NamedTuple):
    """A call's place in the order of calls."""

    started_at: datetime
    id: str


class Page(NamedTuple):
    calls: list[CallRecord]
    # Whether more calls may follow these.
    is_full: bool


class Bounds(NamedTuple):
    """Where a run of calls begins and ends, so that it can be read page by page."""

    # The last call before those that are wanted, if there is one.
    after: Position | None
    last_at: datetime | None


def calls(
    session: Session,
    scope: Scope,
    matching: CallFilter = EVERY_CALL,
    *,
    limit: int | None = None,
    offset: int = 0,
) -> list[CallRecord]:
    """Return calls oldest first: the most recent `limit`, after skipping the most recent `offset`.

    A limit of 0 or None is all.
    """
    limit, offset = _checked_count("limit", limit or 0), _checked_count("offset", offset)
    where, params = filter_sql(session, scope, matching)
    return list(session.records(where, params, _NEWEST_FIRST, limit or None, offset))[::-1]


def list_calls(
    source: Source,
    scope: Scope,
    matching: CallFilter = EVERY_CALL,
    *,
    limit: int | None = None,
    offset: int = 0,
) -> list[CallRecord]:
    """Return what `calls` does, asking for a page at a time."""
    wanted, offset = _checked_count("limit", limit or _MAX_COUNT), _checked_count("offset", offset)
    found: list[CallRecord] = []
    while len(found) < wanted:
        page = source.ask(
            page_of_calls,
            scope,
            matching,
            newest_first=True,
            after=_position_of(found[-1]) if found else None,
            limit=wanted - len(found),
            offset=0 if found else offset,
        )
        found += page.calls
        if not page.is_full:
            break
    return found[::-1]


def stream_calls(
    source: Source, scope: Scope, matching: CallFilter = EVERY_CALL, *, limit: int | None = None
) -> Iterator[CallRecord]:
    """Yield what `calls` returns, a page at a time.

    The store is closed between pages, so that a slow consumer keeps no other reader waiting.
    """
    wanted = _checked_count("limit", limit or _MAX_COUNT)
    after, last_at = source.ask(bounds_of_latest, scope, matching, wanted)
    while last_at is not None:
        page = source.ask(page_of_calls, scope.as_of(last_at), matching, after=after)
        yield from page.calls
        if not page.is_full:
            return
        after = _position_of(page.calls[-1])


def bounds_of_latest(session: Session, scope: Scope, matching: CallFilter, count: _Count) -> Bounds:
    """Return where the latest `count` of the matching calls begin and end."""
    found = extent(session, scope, matching)
    if found.calls <= count:
        return Bounds(None, found.last_at)
    where, params = filter_sql(session, scope, matching)
    sql = f"""
        SELECT started_at, id FROM calls WHERE {where}
        ORDER BY {_NEWEST_FIRST} LIMIT 1 OFFSET {count:d}"""
    return Bounds(next(map(Position._make, session.query(sql, params)), None), found.last_at)


def page_of_calls(
    session: Session,
    scope: Scope,
    matching: CallFilter,
    *,
    newest_first: bool = False,
    after: Position | None = None,
    limit: _Count = _MAX_COUNT,
    offset: _Count = 0,
) -> Page:
    """Return the matching calls that follow `after`, as far as they fit in one answer."""
    where, params = filter_sql(session, scope, matching)
    order, beyond = (_NEWEST_FIRST, "<") if newest_first else ("started_at, id", ">")
    if after is not None:
        params["after_at"], params["after_id"] = after
        where += f""" AND started_at {beyond}= $after_at
            AND (started_at {beyond} $after_at OR id {beyond} $after_id)"""
    limit = min(limit, _PAGE_CALLS)
    page, size = [], 0
    for record in session.records(where, params, order, limit, offset):
        page.append(record)
        size += len(msgspec.msgpack.encode(record))
        if size >= _PAGE_BYTES:
            return Page(page, is_full=True)
    return Page(page, is_full=len(page) == limit)


def extent(session: Session, scope: Scope, matching: CallFilter = EVERY_CALL) -> Extent:
    """Return how many calls match, and when the first and the last of them started."""
    where, params = filter_sql(session, scope, matching)
    sql = f"SELECT count(*), min(started_at), max(started_at) FROM calls WHERE {where}"
    found = Extent._make(session.query(sql, params)[0])
    return found if found.calls else Extent(0, None, None)


def narrow_to_latest(
    session: Session,
    scope: Scope,
    count: int,
    condition: str = "true",
    params: Params | None = None,
) -> Scope:
    """Return the scope, cut short if more than `count` of its calls meet the SQL condition.

    Calls that started at one moment stay together, so a few more than `count` may remain.
    """
    where, bounds = scope_sql(session, scope)
    sql = f"""
        SELECT started_at FROM calls WHERE {where} AND {condition}
        ORDER BY started_at DESC LIMIT 2 OFFSET {count - 1:d}"""
    found = session.query(sql, {**bounds, **(params or {})})
    return scope.replace(since=found[0][0]) if len(found) == 2 else scope


def filter_sql(
    session: Session, scope: Scope, matching: CallFilter
) -> tuple[str, dict[str, object]]:
    """Return the SQL condition for the matching calls, and its parameters."""
    where, params = scope_sql(session, scope)
    found, bound = _search_condition(session, matching.search or "")
    params |= bound
    params["conversations"] = [matching.conversation or ""]
    params["conversations_marks"] = fingerprints(session, matching.conversation)
    conditions = {
        "conversation": value_match_sql("coalesce(conversation_id, run_id)", "conversations"),
        "outcomes": "outcome IN $outcomes",
        "risks": "risk IN $risks",
        "error_type": "error_type = $error_type",
        "search": found,
        "ids": "id IN $ids",
    }
    for name, value in msgspec.structs.asdict(matching).items():
        if value not in (None, ()):
            where += f" AND {conditions[name]}"
            params[name] = value
    return where, params


def running_calls(
    session: Session, scope: Scope, matching: CallFilter = EVERY_CALL
) -> list[RunningCall]:
    """Return the matching calls that are still running, oldest first.

    The scope's `since` is ignored, so that a call that has hung for days is still listed.
    """
    if matching.outcomes or matching.error_type is not None:
        return []
    marks = tuple(fingerprints(session, matching.conversation))
    search = matching.search or ""
    sought = [form.lower() for form in {search, *_json_forms(search)}] + fingerprints(
        session, search
    )

    def matches(call: CallRecord, progress: str | None) -> bool:
        """Say whether a running call meets the filters, as `filter_sql` does for stored calls."""
        conversation = call.conversation_id or call.run_id or ""
        values = [*(getattr(call, name) for name in _SEARCHED), *call.attributes.values(), progress]
        texts = [as_text(value).lower() for value in values if value is not None]
        return (
            (scope.until is None or call.started_at < scope.until)
            and (matching.conversation in (None, conversation) or conversation.endswith(marks))
            and (not matching.risks or call.risk in matching.risks)
            and (not matching.ids or call.id in matching.ids)
            and any(part in text for part in sought for text in texts)
            and is_within(session, scope, call)
        )

    return [
        call
        for call in session.running()
        if matches(call.started, call.progress.message if call.progress else None)
    ]


def every_field(record: CallRecord) -> dict[str, Any]:
    """Return the record ready for JSON, with the fields that hold their default too."""
    events = [msgspec.structs.asdict(event) for event in record.events]
    return msgspec.structs.asdict(record) | {"events": events}


def _position_of(record: CallRecord) -> Position:
    return Position(record.started_at, record.id)


def _checked_count(name: str, number: int) -> int:
    """Return a limit or offset that the stores can take, or raise `InputError`."""
    if not isinstance(number, int) or number < 0:
        raise InputError(f"{name} must be a whole number, 0 or more, not {number!r}")
    return min(int(number), _MAX_COUNT)


def _search_condition(session: Session, text: str) -> tuple[str, dict[str, object]]:
    """Return the condition that a call holds `$search`, and its other parameters."""
    dialect = session.dialect
    spellings = {f"json_{n}": form for n, form in enumerate(sorted(_json_forms(text)))}
    params: dict[str, object] = {**spellings}
    found_in = [dialect.contains(column, "$search") for column in _SEARCHED]
    for name in (name for name, form in spellings.items() if form != text):
        found_in += [dialect.contains(column, f"${name}") for column in _MAY_BE_JSON]
    for column, not_text in _SEARCHED_JSON.items():
        params[f"{column}_not_text"] = not_text
        values = dialect.replace_all(column, f"${column}_not_text", "' '")
        # The first test is cheap, and spares most calls the second.
        for name in spellings:
            tests = (dialect.contains(source, f"${name}") for source in (column, values))
            found_in.append("CASE WHEN {} THEN {} ELSE false END".format(*tests))
    if marks := fingerprints(session, text):
        # An address has hundreds of fingerprints, and one pattern finds them all in one pass.
        params["search_marks"] = "|".join(marks)
        without = (dialect.replace_all(column, "$search_marks", "''") for column in _MAY_BE_MASKED)
        found_in += map("coalesce({} <> {}, false)".format, without, _MAY_BE_MASKED)
    return f"({' OR '.join(found_in)})", params


def _json_forms(text: str) -> set[str]:
    """Return the forms that the text may have in stored JSON."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    # ClickHouse escapes a slash, and a tool's own json.dumps escapes all but ASCII.
    forms = {escaped, escaped.replace("/", "\\/"), json.dumps(text)[1:-1]}
    # The board shows JSON with a space after each key, so copied text has one.
    return forms | {text.replace('": ', '":')} if '": ' in text else forms


def _split_choices(given: Choice) -> tuple[str, ...]:
    """Return the values in a string or a list of strings, split at commas."""
    values = [given] if isinstance(given, str) else given or ()
    return tuple(part.strip() for value in values for part in value.split(",") if part.strip())


def _checked_choices(name: str, given: Choice, known: Iterable[str]) -> tuple[str, ...]:
    """Return an option's values in lower case, or raise `InputError` for an unknown one."""
    values = tuple(value.lower() for value in _split_choices(given))
    for value in values:
        if value not in known:
            raise InputError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    return values
