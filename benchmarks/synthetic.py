"""Fills a store with realistic made-up calls, for the benchmarks."""

import json
import random
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tooltrace._model import journal_format
from tooltrace._model.record import FAILURES, RISKS, CallEvent, CallRecord, Outcome
from tooltrace._store import open_store
from tooltrace._store.local import database
from tooltrace._store.local.batch import MAX_CALLS

PERIOD = timedelta(days=7)
_SEGMENT_BYTES = 8 * 2**20
_TOOLS = [
    f"{verb}_{noun}"
    for noun in ("order", "customer", "invoice", "ticket", "flight", "document")
    for verb in ("get", "search", "list", "update", "create")
]
_FAILURES = [
    (Outcome.ERROR, "ConnectionError", "Connection to 10.0.3.{} was reset"),
    (Outcome.ERROR, "returned_error", "Error: no such order {}"),
    (Outcome.TIMEOUT, "TimeoutError", "No answer within {} ms"),
    (Outcome.INVALID_ARGS, "ValidationError", "limit: {} is out of range"),
    (Outcome.CANCELLED, "CancelledError", "Stopped after {} ms"),
]


def synthetic_calls(count: int, period: timedelta = PERIOD, seed: int = 0) -> Iterator[CallRecord]:
    """Yield calls of 30 tools in 3 services, spread over the period that ends now."""
    chance = random.Random(seed)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=2 + n % 8)) for n in range(2000)]
    words += ["北京", "订单"]
    first = datetime.now(UTC) - period

    def token(digits: int) -> str:
        return f"{chance.getrandbits(4 * digits):0{digits}x}"

    for number in range(count):
        if number == 0 or chance.random() < 0.125:
            service = chance.choice(("support", "booking", "research"))
            conversation, run, trace, failed = token(32), token(32), token(32), None
        rank = int(len(_TOOLS) * chance.random() ** 2)
        started_at = first + period * (number / count)
        fails = chance.random() < (0.2 if rank == 7 else 0.03)
        outcome, error_type, message = chance.choice(_FAILURES) if fails else (Outcome.OK, None, "")
        retried = chance.random() < 0.02
        arguments = {
            "query": " ".join(chance.choices(words, k=4)),
            "region": chance.choice(("eu", "us", "cn")),
            "limit": chance.choice((10, 20, 50)),
        }
        output = None if fails else " ".join(chance.choices(words, k=chance.randint(3, 60)))
        record = CallRecord(
            id=token(32),
            service=service,
            release=f"1.{4 * number // count}.0",
            tool=_TOOLS[rank],
            started_at=started_at,
            duration_seconds=round(chance.lognormvariate(-3 + rank / 10, 0.8), 9),
            outcome=outcome,
            error_type=error_type,
            error_message=message.format(chance.randrange(250)) or None,
            outcome_rule="exception" if fails else None,
            invalid_fields=("limit",) if outcome is Outcome.INVALID_ARGS else (),
            attempts=1 + retried,
            retry_of=failed,
            cache_hit=chance.random() < 0.4 if rank % 5 == 0 else None,
            arguments=json.dumps(arguments, ensure_ascii=False, separators=(",", ":")),
            arguments_hash=token(16),
            output_chars=len(output) if output else None,
            output_preview=output,
            output_hash=output and token(16),
            conversation_id=conversation,
            run_id=run,
            tool_call_id=f"call_{token(24)}",
            agent="assistant",
            trace_id=trace,
            span_id=token(16),
            schema_hash=f"{rank:016x}",
            category=_TOOLS[rank].partition("_")[0],
            risk=RISKS[rank % 5 >= 3],
            cost=0.002 if rank % 5 == 1 else None,
            events=(CallEvent("failed_attempt", started_at, "reset", "OSError"),) * retried,
        )
        failed = record.id if outcome in FAILURES and chance.random() < 0.5 else None
        yield record


def write_journal(folder: Path, calls: Iterator[CallRecord]) -> None:
    """Write a start and an end for each call, as a program that has exited would have."""
    journal_format.create_store(folder)
    segment = bytearray()
    for call in calls:
        known = {name: getattr(call, name) for name in journal_format.StartLine.__struct_fields__}
        segment += journal_format.encode_line(journal_format.StartLine(**known))
        segment += journal_format.encode_end(call)
        if len(segment) >= _SEGMENT_BYTES:
            journal_format.new_segment_path(folder).write_bytes(segment)
            segment.clear()
    if segment:
        journal_format.new_segment_path(folder).write_bytes(segment)


def fill_store(folder: Path, count: int, period: timedelta = PERIOD) -> None:
    """Leave `count` loaded calls in a new store, in time order over the period that ends now.

    Past one batch, it repeats that batch inside the database at other times, under other ids.
    """
    template = min(count, MAX_CALLS)
    step = period * (template / count)
    with open_store(folder).session() as session:
        session.add(synthetic_calls(template, step))
    if count == template:
        return
    ids = ("id", "retry_of", "conversation_id", "run_id", "arguments_hash", "output_hash")
    renamed = ", ".join(f"$copy || substr({name}, 5) AS {name}" for name in ids)
    copies = -(-count // template)
    with database.locked(folder), closing(database.connect(folder)) as connection:
        connection.execute(
            "CREATE TEMP TABLE template AS FROM calls; DELETE FROM calls; CHECKPOINT"
        )
        for copy in reversed(range(copies)):
            # The short copy goes last, so that the others fill whole row groups.
            skipped = 0 if copy else copies * template - count
            connection.execute(
                f"""INSERT INTO calls SELECT * REPLACE (
                    {renamed}, started_at - $earlier AS started_at, $release AS release
                ) FROM template WHERE rowid >= {skipped}""",
                {
                    "copy": f"{copy:04x}",
                    "earlier": step * copy - step * (-count % template / template) * bool(copy),
                    "release": f"1.{3 - 4 * copy // copies}.0",
                },
            )
