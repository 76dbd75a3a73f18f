-- Makes tooltrace quick on ClickHouse. It is optional: the numbers are the same without it.
-- Run it in the Collector's database, once otel_traces exists. Running it again does no harm.
--
--     clickhouse-client --database otel --queries-file clickhouse.sql

-- Takes a span apart into the fields of a call.
CREATE VIEW IF NOT EXISTS tooltrace_spans AS
SELECT
    SpanAttributes['tooltrace.id'] AS id,
    toLowCardinality(coalesce(nullIf(SpanAttributes['tooltrace.service'], ''), ServiceName)) AS service,
    toLowCardinality(if(mapContains(SpanAttributes, 'tooltrace.release'), SpanAttributes['tooltrace.release'], NULL)) AS release,
    toLowCardinality(SpanAttributes['gen_ai.tool.name']) AS tool,
    Timestamp AS started_at,
    nullIf(Duration, 0) / 1e9 AS duration_seconds,
    toLowCardinality(SpanAttributes['tooltrace.outcome']) AS outcome,
    toLowCardinality(if(mapContains(SpanAttributes, 'error.type'), SpanAttributes['error.type'], NULL)) AS error_type,
    if(mapContains(SpanAttributes, 'tooltrace.error_message'), SpanAttributes['tooltrace.error_message'], NULL) AS error_message,
    toLowCardinality(if(mapContains(SpanAttributes, 'tooltrace.outcome_rule'), SpanAttributes['tooltrace.outcome_rule'], NULL)) AS outcome_rule,
    JSONExtract(SpanAttributes['tooltrace.invalid_fields'], 'Array(String)') AS invalid_fields,
    coalesce(toInt32OrNull(SpanAttributes['tooltrace.attempts']), 1) AS attempts,
    if(mapContains(SpanAttributes, 'tooltrace.retry_of'), SpanAttributes['tooltrace.retry_of'], NULL) AS retry_of,
    toBool(nullIf(SpanAttributes['tooltrace.cache_hit'], '') = 'true') AS cache_hit,
    if(mapContains(SpanAttributes, 'gen_ai.tool.call.arguments'), SpanAttributes['gen_ai.tool.call.arguments'], NULL) AS arguments,
    toBool(SpanAttributes['tooltrace.arguments_complete'] != 'false') AS arguments_complete,
    if(mapContains(SpanAttributes, 'tooltrace.arguments_hash'), SpanAttributes['tooltrace.arguments_hash'], NULL) AS arguments_hash,
    toInt64OrNull(SpanAttributes['tooltrace.output_chars']) AS output_chars,
    if(mapContains(SpanAttributes, 'gen_ai.tool.call.result'), SpanAttributes['gen_ai.tool.call.result'], NULL) AS output_preview,
    if(mapContains(SpanAttributes, 'tooltrace.output_hash'), SpanAttributes['tooltrace.output_hash'], NULL) AS output_hash,
    if(mapContains(SpanAttributes, 'gen_ai.conversation.id'), SpanAttributes['gen_ai.conversation.id'], NULL) AS conversation_id,
    if(mapContains(SpanAttributes, 'tooltrace.run_id'), SpanAttributes['tooltrace.run_id'], NULL) AS run_id,
    if(mapContains(SpanAttributes, 'gen_ai.tool.call.id'), SpanAttributes['gen_ai.tool.call.id'], NULL) AS tool_call_id,
    toLowCardinality(if(mapContains(SpanAttributes, 'gen_ai.agent.name'), SpanAttributes['gen_ai.agent.name'], NULL)) AS agent,
    if(mapContains(SpanAttributes, 'tooltrace.parent_id'), SpanAttributes['tooltrace.parent_id'], NULL) AS parent_id,
    nullIf(TraceId, '') AS trace_id,
    nullIf(SpanId, '') AS span_id,
    toLowCardinality(if(mapContains(SpanAttributes, 'tooltrace.schema_hash'), SpanAttributes['tooltrace.schema_hash'], NULL)) AS schema_hash,
    toLowCardinality(if(mapContains(SpanAttributes, 'tooltrace.category'), SpanAttributes['tooltrace.category'], NULL)) AS category,
    toLowCardinality(if(SpanAttributes['tooltrace.risk'] IN ('read', 'write', 'external_write', 'irreversible'), SpanAttributes['tooltrace.risk'], NULL)) AS risk,
    ifNotFinite(toFloat64OrNull(SpanAttributes['tooltrace.cost']), NULL) AS cost,
    coalesce(ifNotFinite(toFloat64OrNull(SpanAttributes['tooltrace.objective']), NULL), 0.95) AS objective,
    toLowCardinality(if(SpanAttributes['tooltrace.authorization'] IN ('allowed', 'refused'), SpanAttributes['tooltrace.authorization'], NULL)) AS authorization,
    if(
        JSONType(SpanAttributes['tooltrace.attributes']) = 'Object' AND NOT arrayExists(
            pair -> left(pair.2, 1) IN ('{', '['),
            JSONExtractKeysAndValuesRaw(SpanAttributes['tooltrace.attributes'])),
        SpanAttributes['tooltrace.attributes'], '{}') AS attributes,
    toJSONString(arrayFilter(
        event -> event['kind'] IN ('failed_attempt', 'progress'),
        arrayMap((time, name, details) -> mapFilter((key, text) -> text != '', map(
            'kind', extract(name, '^tooltrace[.](.*)'),
            'at', formatDateTime(time, '%FT%T.%fZ', 'UTC'),
            'message', details['tooltrace.message'],
            'error_type', details['error.type']
        )), Events.Timestamp, Events.Name, Events.Attributes))) AS events
FROM otel_traces
WHERE SpanAttributes['tooltrace.id'] != ''
    AND SpanAttributes['tooltrace.outcome'] IN ('ok', 'error', 'timeout', 'invalid_args', 'unknown_tool', 'denied', 'cancelled', 'paused');

-- Holds each field in a column of its own. A span that was sent twice has the same key.
CREATE TABLE IF NOT EXISTS tooltrace_call_rows
ENGINE = ReplacingMergeTree
PARTITION BY toDate(started_at, 'UTC')
PRIMARY KEY started_at
ORDER BY (started_at, id)
TTL toDateTime(started_at) + INTERVAL 30 DAY
SETTINGS ttl_only_drop_parts = 1
EMPTY AS SELECT * FROM tooltrace_spans;

-- Copies each span as it arrives. It must name otel_traces itself, so the SELECT is repeated.
CREATE MATERIALIZED VIEW IF NOT EXISTS tooltrace_call_feed TO tooltrace_call_rows AS
SELECT
    SpanAttributes['tooltrace.id'] AS id,
    toLowCardinality(coalesce(nullIf(SpanAttributes['tooltrace.service'], ''), ServiceName)) AS service,
    toLowCardinality(if(mapContains(SpanAttributes, 'tooltrace.release'), SpanAttributes['tooltrace.release'], NULL)) AS release,
    toLowCardinality(SpanAttributes['gen_ai.tool.name']) AS tool,
    Timestamp AS started_at,
    nullIf(Duration, 0) / 1e9 AS duration_seconds,
    toLowCardinality(SpanAttributes['tooltrace.outcome']) AS outcome,
    toLowCardinality(if(mapContains(SpanAttributes, 'error.type'), SpanAttributes['error.type'], NULL)) AS error_type,
    if(mapContains(SpanAttributes, 'tooltrace.error_message'), SpanAttributes['tooltrace.error_message'], NULL) AS error_message,
    toLowCardinality(if(mapContains(SpanAttributes, 'tooltrace.outcome_rule'), SpanAttributes['tooltrace.outcome_rule'], NULL)) AS outcome_rule,
    JSONExtract(SpanAttributes['tooltrace.invalid_fields'], 'Array(String)') AS invalid_fields,
    coalesce(toInt32OrNull(SpanAttributes['tooltrace.attempts']), 1) AS attempts,
    if(mapContains(SpanAttributes, 'tooltrace.retry_of'), SpanAttributes['tooltrace.retry_of'], NULL) AS retry_of,
    toBool(nullIf(SpanAttributes['tooltrace.cache_hit'], '') = 'true') AS cache_hit,
    if(mapContains(SpanAttributes, 'gen_ai.tool.call.arguments'), SpanAttributes['gen_ai.tool.call.arguments'], NULL) AS arguments,
    toBool(SpanAttributes['tooltrace.arguments_complete'] != 'false') AS arguments_complete,
    if(mapContains(SpanAttributes, 'tooltrace.arguments_hash'), SpanAttributes['tooltrace.arguments_hash'], NULL) AS arguments_hash,
    toInt64OrNull(SpanAttributes['tooltrace.output_chars']) AS output_chars,
    if(mapContains(SpanAttributes, 'gen_ai.tool.call.result'), SpanAttributes['gen_ai.tool.call.result'], NULL) AS output_preview,
    if(mapContains(SpanAttributes, 'tooltrace.output_hash'), SpanAttributes['tooltrace.output_hash'], NULL) AS output_hash,
    if(mapContains(SpanAttributes, 'gen_ai.conversation.id'), SpanAttributes['gen_ai.conversation.id'], NULL) AS conversation_id,
    if(mapContains(SpanAttributes, 'tooltrace.run_id'), SpanAttributes['tooltrace.run_id'], NULL) AS run_id,
    if(mapContains(SpanAttributes, 'gen_ai.tool.call.id'), SpanAttributes['gen_ai.tool.call.id'], NULL) AS tool_call_id,
    toLowCardinality(if(mapContains(SpanAttributes, 'gen_ai.agent.name'), SpanAttributes['gen_ai.agent.name'], NULL)) AS agent,
    if(mapContains(SpanAttributes, 'tooltrace.parent_id'), SpanAttributes['tooltrace.parent_id'], NULL) AS parent_id,
    nullIf(TraceId, '') AS trace_id,
    nullIf(SpanId, '') AS span_id,
    toLowCardinality(if(mapContains(SpanAttributes, 'tooltrace.schema_hash'), SpanAttributes['tooltrace.schema_hash'], NULL)) AS schema_hash,
    toLowCardinality(if(mapContains(SpanAttributes, 'tooltrace.category'), SpanAttributes['tooltrace.category'], NULL)) AS category,
    toLowCardinality(if(SpanAttributes['tooltrace.risk'] IN ('read', 'write', 'external_write', 'irreversible'), SpanAttributes['tooltrace.risk'], NULL)) AS risk,
    ifNotFinite(toFloat64OrNull(SpanAttributes['tooltrace.cost']), NULL) AS cost,
    coalesce(ifNotFinite(toFloat64OrNull(SpanAttributes['tooltrace.objective']), NULL), 0.95) AS objective,
    toLowCardinality(if(SpanAttributes['tooltrace.authorization'] IN ('allowed', 'refused'), SpanAttributes['tooltrace.authorization'], NULL)) AS authorization,
    if(
        JSONType(SpanAttributes['tooltrace.attributes']) = 'Object' AND NOT arrayExists(
            pair -> left(pair.2, 1) IN ('{', '['),
            JSONExtractKeysAndValuesRaw(SpanAttributes['tooltrace.attributes'])),
        SpanAttributes['tooltrace.attributes'], '{}') AS attributes,
    toJSONString(arrayFilter(
        event -> event['kind'] IN ('failed_attempt', 'progress'),
        arrayMap((time, name, details) -> mapFilter((key, text) -> text != '', map(
            'kind', extract(name, '^tooltrace[.](.*)'),
            'at', formatDateTime(time, '%FT%T.%fZ', 'UTC'),
            'message', details['tooltrace.message'],
            'error_type', details['error.type']
        )), Events.Timestamp, Events.Name, Events.Attributes))) AS events
FROM otel_traces
WHERE SpanAttributes['tooltrace.id'] != ''
    AND SpanAttributes['tooltrace.outcome'] IN ('ok', 'error', 'timeout', 'invalid_args', 'unknown_tool', 'denied', 'cancelled', 'paused');

-- Copies those that came earlier.
INSERT INTO tooltrace_call_rows SELECT * FROM tooltrace_spans;

-- What tooltrace reads. It comes last, so that no reader sees a half-filled table.
CREATE VIEW IF NOT EXISTS tooltrace_calls AS
SELECT * FROM tooltrace_call_rows FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;
