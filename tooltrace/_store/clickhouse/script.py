"""The script that sets up ClickHouse's views, and upgrades those of an earlier release."""

from tooltrace._model.record import FIELDS
from tooltrace._store.clickhouse.span_columns import (
    SELECT_CALLS,
    old_rows_default,
    optional_type,
)

VIEW = "tooltrace_calls"
ROWS = "tooltrace_call_rows"
_FIRST_ADDED = list(FIELDS).index("model")
_ADD_COLUMNS = ",\n".join(
    f"    ADD COLUMN IF NOT EXISTS {name} {optional_type(name)} DEFAULT {old_rows_default(name)}"
    for name in list(FIELDS)[_FIRST_ADDED:]
)

SCRIPT = f"""\
-- Makes tooltrace quick on ClickHouse. It is optional: the numbers are the same without it.
-- Run it in the Collector's database, once otel_traces exists, and again after you upgrade
-- tooltrace: it adds the new fields and keeps every call. If it is interrupted, run it again.
--
--     clickhouse-client --database otel --queries-file clickhouse.sql

-- Takes a span apart into the fields of a call.
CREATE OR REPLACE VIEW tooltrace_spans AS
{SELECT_CALLS};

-- Holds each field in a column of its own. A span that was sent twice has the same key.
CREATE TABLE IF NOT EXISTS tooltrace_call_rows
ENGINE = ReplacingMergeTree
PARTITION BY toDate(started_at, 'UTC')
PRIMARY KEY started_at
ORDER BY (started_at, id)
TTL toDateTime(started_at) + INTERVAL 30 DAY
SETTINGS ttl_only_drop_parts = 1
EMPTY AS SELECT * FROM tooltrace_spans;

-- The fields that a table made by an earlier release lacks.
ALTER TABLE tooltrace_call_rows
{_ADD_COLUMNS};

-- Copies each span as it arrives. It must name otel_traces itself, so the SELECT is repeated.
DROP VIEW IF EXISTS tooltrace_call_feed;
CREATE MATERIALIZED VIEW tooltrace_call_feed TO tooltrace_call_rows AS
{SELECT_CALLS};

-- Copies those that came earlier, or while the feed was being replaced.
INSERT INTO tooltrace_call_rows ({", ".join(FIELDS)})
SELECT * FROM tooltrace_spans;

-- What tooltrace reads. It comes last, so that no reader sees a half-filled table.
CREATE OR REPLACE VIEW {VIEW} AS
SELECT * FROM tooltrace_call_rows FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;
"""
