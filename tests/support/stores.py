"""Records, and stores that hold them."""

import itertools
from datetime import UTC, datetime, timedelta

from msgspec.structs import asdict, replace

from tooltrace._model import journal_format
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._rules.outcomes.corrections import verdict_of
from tooltrace._rules.outcomes.expected import is_expected
from tooltrace._store import open_store

ENDING = {
    *("outcome", "outcome_rule", "error_type", "error_message", "invalid_fields", "attempts"),
    *("duration_seconds", "duration_inferred", "cache_hit", "cost", "events", "attributes"),
    *("output_chars", "output_tokens", "output_preview", "output_hash", "expected"),
    *("uncorrected_verdict", "uncorrected_message"),
}
_numbers = itertools.count(1)


def make_record(**fields):
    """A successful call of a minute ago with an id of its own, unless `fields` say otherwise."""
    defaults = {
        "id": f"{next(_numbers):032x}",
        "service": "shop",
        "tool": "search",
        "started_at": datetime.now(UTC) - timedelta(minutes=1),
        "duration_seconds": 0.1,
    }
    record = CallRecord(**defaults | fields | {"outcome": Outcome(fields.get("outcome", "ok"))})
    return record if "expected" in fields else with_expected(record)


def with_expected(record):
    """The record with the `expected` that the recorder would have given it."""
    return replace(record, expected=is_expected(verdict_of(record)))


def start_line(record):
    known = {name: value for name, value in asdict(record).items() if name not in ENDING}
    return journal_format.encode_line(journal_format.StartLine(**known))


def write_segment(folder, *lines):
    """Leave a finished segment of these lines in the store, and return its path."""
    journal_format.create_store(folder)
    segment = journal_format.new_segment_path(folder)
    segment.write_bytes(b"".join(lines))
    return segment


def fill_store(folder, records):
    """Put the records in the store's journal, as a program that has exited would. Returns it."""
    write_segment(folder, *map(journal_format.encode_end, records))
    return open_store(folder)
