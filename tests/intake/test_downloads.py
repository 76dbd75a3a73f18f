"""What more tracers write, and what Langfuse and Jaeger give to download."""

import pytest

from support.otlp import export, span, stored, tool_span
from support.processes import outside_data
from tooltrace._intake.destination import local_store
from tooltrace._intake.importing import import_files


def imported_twice(store, name):
    path = str(outside_data(f"traces/{name}"))
    import_files(local_store(store), [path])
    assert import_files(local_store(store), [path]).new == 0
    return stored(store)


@pytest.mark.parametrize(
    ("tracer", "too_slow"),
    [
        *((name, "timeout") for name in ("strands_1.33", "strands", "langsmith", "openllmetry")),
        ("openinference_langchain", "timeout"),
        # These two keep no class of an exception.
        *((name, "error") for name in ("langfuse", "openinference_agents")),
    ],
)
def test_a_real_tracers_failures_and_arguments_are_read(tracer, too_slow, store):
    calls = imported_twice(store, f"{tracer}.otlp.json")
    outcomes = {"works": "ok", "says_error": "error", "crashes": "error", "too_slow": too_slow}
    assert sorted((call.tool, call.outcome) for call in calls) == sorted(outcomes.items())
    assert {call.arguments for call in calls} == {'{"order":7}'}


@pytest.mark.parametrize(
    ("name", "count", "model"),
    [("langfuse_download.json", 3, "gpt-4o-mini"), ("jaeger.json", 1, "gpt-5-mini")],
)
def test_a_public_download_gives_its_calls(name, count, model, store):
    calls = imported_twice(store, name)
    assert [(call.outcome, call.model) for call in calls] == [("ok", model)] * count
    assert all(call.output_preview and call.duration_seconds for call in calls)


def test_a_failed_observation_of_an_older_langfuse(load):
    observation = {"id": "first", "traceId": "any text", "type": "TOOL", "name": "find"}
    observation |= {"startTime": "2026-03-01T12:00:00.5Z", "endTime": "2026-03-01T12:00:01Z"}
    observation |= {"level": "ERROR", "statusMessage": "Request timed out", "input": '{"n": 1}'}
    [call] = load({"id": "any text", "sessionId": "s1", "observations": [observation]})
    assert (call.tool, call.outcome, call.arguments) == ("find", "timeout", '{"n":1}')
    assert (call.duration_seconds, call.conversation_id) == (0.5, "s1")


def test_a_failed_span_of_jaegers_with_short_ids(load):
    def tags(**given):
        return [{"key": key.replace("__", "."), "value": value} for key, value in given.items()]

    failed = {"traceID": "abc", "spanID": "1", "operationName": "tools/call find", "processID": "p"}
    failed |= {"startTime": 1772366400_000000, "duration": 250_000, "tags": tags(error=True)}
    failed["logs"] = [{"fields": tags(event="exception", exception__type="KeyError")}]
    trace = {"traceID": "abc", "spans": [failed], "processes": {"p": {"serviceName": "shop"}}}
    [call] = load({"data": [trace]})
    assert (call.service, call.tool, call.error_type) == ("shop", "find", "KeyError")


@pytest.mark.parametrize("key", ["rpc.response.status_code", "rpc.status_code"])
@pytest.mark.parametrize(
    ("code", "outcome"), [("-32603", "error"), ("-32602", "invalid_args"), ("OK", "ok")]
)
def test_an_mcp_servers_span_with_its_failure_only_in_a_code(key, code, outcome, load):
    attributes = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "find", key: code}
    assert [(c.tool, c.outcome) for c in load(export(span(attributes)))] == [("find", outcome)]


@pytest.mark.parametrize("value", [{"bytesValue": "-_8"}, {"bytesValue": "!"}, {"intValue": 1e18}])
def test_one_oddly_written_value_costs_no_batch(value, load):
    odd = tool_span()
    odd["attributes"].append({"key": "odd", "value": value})
    assert len(load(export(odd))) == 1
