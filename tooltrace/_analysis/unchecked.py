"""Counts the calls that may meet a filter, but whose masked value cannot be compared with it."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import msgspec

from tooltrace._analysis.calls import CallFilter, filter_sql
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import CONVERSATION, fingerprints, value_match_sql, value_sql
from tooltrace._rules.masking import Hasher, Redactor, capture_arguments
from tooltrace._rules.masking.arguments import capture_attribute
from tooltrace._rules.masking.hasher import FINGERPRINT_CHARS, FINGERPRINT_PATTERN, KEY_ID_CHARS
from tooltrace._rules.masking.redactor import CUT, REDACTED
from tooltrace._store import Params, Session

Query = Callable[[str, Params], list[tuple[Any, ...]]]

# The calls of one process, or of one trace of another tracer, share this and their key.
_WRITER = "substring(id, 1, 16)"
_SAMPLES_PER_WRITER = 20
_FINGERPRINT = re.compile(rf"{FINGERPRINT_PATTERN}\Z")


def unchecked_calls(
    session: Session, scope: Scope, matching: CallFilter, query: Query, found: Collection[str] = ()
) -> int:
    """Return how many calls do not match, but might if the key of their fingerprints were known.

    `query` runs a SELECT over the calls in question. Those with an id in `found` are not counted.
    """
    sought = [
        (value_sql(session, key, f"key_{n}"), key, texts)
        for n, (key, texts) in enumerate(scope.where)
    ]
    if matching.conversation is not None:
        sought.append((CONVERSATION, "conversation", (matching.conversation,)))
    if not sought:
        return 0
    hashers = [Hasher(key) for key in session.hash_keys()]
    others, params = filter_sql(
        session, scope.replace(where=()), msgspec.structs.replace(matching, conversation=None)
    )
    params |= {"redacted": REDACTED, "cut": f"{CUT}#", "key_ids": [h.key_id for h in hashers]}
    tests, doubtful = [others], []
    for number, (value, key, texts) in enumerate(sought):
        name = f"sought_{number}"
        marks = [mark for text in texts for mark in fingerprints(session, text)]
        params |= {f"key_{number}": key, name: texts, f"{name}_marks": marks}
        matches = f"coalesce({value_match_sql(value, name)}, false)"
        is_clear = all(_is_stored_in_clear(query, value, key, text, params) for text in texts)
        tests.append(matches if is_clear else f"({matches} OR {_lacks_known_key(session, value)})")
        doubtful.append(f"CASE WHEN {matches} THEN '' ELSE {value} END")
    rows = query(
        f"SELECT id, {_WRITER}, {', '.join(doubtful)} FROM calls WHERE {' AND '.join(tests)}",
        params,
    )
    calls = [(id, writer, set(values) - {""}) for id, writer, *values in rows]
    # An earlier release's fingerprints name no key, but its hashes of content can show the key.
    older = {value for *_, values in calls for value in values if _names_no_key(value)}
    writers = _writers_with_known_key(query, hashers) if older else set()
    checked = older & {v for _, writer, values in calls if writer in writers for v in values}
    # With several filters, one value that is known to differ rules the call out.
    return sum(1 for id, _, values in calls if values and not values & checked and id not in found)


def _is_stored_in_clear(query: Query, value: str, key: str, text: str, params: Params) -> bool:
    """Say whether `text` is stored unmasked: no built-in rule masks it, and a call shows it."""
    if capture_attribute(key, text, Redactor(())) != text:
        return False
    return bool(
        query(f"SELECT 1 FROM calls WHERE {value} = $text LIMIT 1", {**params, "text": text})
    )


def _lacks_known_key(session: Session, value: str) -> str:
    """Return the condition that `value` is masked, and names none of `$key_ids`."""
    masked = " OR ".join(session.dialect.contains(value, mark) for mark in ("$redacted", "$cut"))
    key_id = f"substring(right({value}, {KEY_ID_CHARS + FINGERPRINT_CHARS}), 1, {KEY_ID_CHARS})"
    return f"(({masked}) AND {key_id} NOT IN $key_ids)"


def _names_no_key(value: str) -> bool:
    """Say whether a value ends in a fingerprint without a key id, as earlier releases wrote."""
    found = _FINGERPRINT.search(value)
    return found is not None and found[1] is None


def _writers_with_known_key(query: Query, hashers: list[Hasher]) -> set[str]:
    """Return the ids of the writers (see `_WRITER`) that hashed with one of these hashers' keys.

    A key is recognised by hashing a sample of a writer's stored arguments and results again.
    """
    columns = "arguments, arguments_hash, output_preview, output_hash"
    rows = query(
        f"""SELECT writer, {columns} FROM (
            SELECT {_WRITER} AS writer, {columns}, row_number() OVER (
                PARTITION BY {_WRITER} ORDER BY arguments_complete DESC, output_chars, id
            ) AS place FROM calls WHERE arguments_hash IS NOT NULL OR output_hash IS NOT NULL
        ) AS samples WHERE place <= {_SAMPLES_PER_WRITER}""",
        {},
    )
    known: set[str] = set()
    for writer, *content in rows:
        if writer not in known and any(_reproduces_hash(hasher, *content) for hasher in hashers):
            known.add(writer)
    return known


def _reproduces_hash(
    hasher: Hasher,
    arguments: str | None,
    arguments_hash: str | None,
    output: str | None,
    output_hash: str | None,
) -> bool:
    """Say whether the hasher gives a call's stored hash for its stored result or arguments."""
    # A result of None has an empty preview.
    if output_hash in {hasher.digest(text.encode()) for text in (output or "", "null")}:
        return True
    with suppress(msgspec.DecodeError, RecursionError):
        named = msgspec.json.decode(arguments or "", type=dict[str, object])
        digest = capture_arguments(named, Redactor(()), hasher).hash
        return digest is not None and digest == arguments_hash
    return False
