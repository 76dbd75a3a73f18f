"""Everything here is kept in every later release. Add to it with care, and never take away."""

import inspect
import pkgutil
from importlib import import_module

import click
import pytest

import tooltrace
from tooltrace import _cli
from tooltrace._analysis.finding import KINDS, Finding
from tooltrace._analysis.health import ToolHealth
from tooltrace._config.file_parsing import MUTE_KEYS, SETTING_KEYS, TOOL_KEYS
from tooltrace._config.options import TraceOptions
from tooltrace._config.settings import DECLARED_SETTINGS
from tooltrace._sinks.metrics import Metrics
from tooltrace.integrations import start_call, tools_offered

NAMES = {
    "tooltrace": "CallRecord Outcome ToolRegistry configure conversation current_call flush "
    "instrument read testing traced uninstrument",
    "tooltrace.testing": "capture check score_selection",
    "tooltrace.integrations": "start_call tools_offered",
    "tooltrace.integrations.fastmcp": "ToolTraceMiddleware",
    "tooltrace.integrations.langchain": "ToolTraceHandler",
    "tooltrace.integrations.mcp": "ToolTraceClientMiddleware ToolTraceMiddleware",
    "tooltrace.integrations.openai_agents": "ToolTraceHooks",
    "tooltrace.integrations.pydantic_ai": "ToolTraceCapability",
}
PARAMETERS = {
    "conversation": "id attributes",
    "flush": "timeout",
    "read": "store",
    "capture": "",
    "start_call": "name arguments tool_call_id model description schema function conversation_id "
    "run_id agent mcp_server mcp_client",
    "tools_offered": "definitions model",
    "call.returned": "result is_error",
    "call.raised": "error",
    "call.rejected": "outcome reason",
    "call.end": "",
    "check": "tools ignore strict snapshot update",
    "score_selection": "tools cases model",
    "ToolRegistry": "tools authorize",
    "CurrentCall.cache_hit": "",
    "CurrentCall.cache_miss": "",
    "CurrentCall.fail": "error_type message",
    "CurrentCall.progress": "message",
    "CurrentCall.retry": "error",
    "CurrentCall.set": "key value",
    "Reader.calls": "since until service tool where conversation outcome risk error_type search "
    "id limit offset",
    "Reader.compare": "old new by since until service tool where",
    "Reader.tools": "since until service tool where",
    "Reader.findings": "since until service tool where large_output_chars",
    "Reader.health": "since until service tool where by",
    "ToolRegistry.adispatch": "name arguments call_id context",
    "ToolRegistry.dispatch": "name arguments call_id context",
    "ToolRegistry.register": "tool options",
    "ToolRegistry.select": "category max_risk",
    "ToolRegistry.to_anthropic": "",
    "ToolRegistry.to_langchain": "",
    "ToolRegistry.to_openai": "",
    "traced": "name error_if redact capture_content category risk cost objective",
    "configure": "service release store metrics_port metrics_host metrics_registry "
    "tracer_provider otlp_endpoint capture_content redact environment hostname skip_integrations",
}
FLAGS = {
    "demo": "--no-board --port --store",
    "run": "-m",
    "proxy": "--service --store",
    "board": "--host --no-auth --port --store",
    "report": "--by --fail-on --fail-under --json --large-output-chars "
    "--service --since --sort --store --tool --until --where",
    "calls": "--conversation --error-type --id --json --limit --outcome --risk "
    "--search --service --since --store --tool --until --where",
    "tools": "--json --service --since --store --tool --until --where",
    "compare": "--by --fail-if-worse --json --service --since --store --tool --until --where",
    "serve": "--board-port --board-url --every --grpc-port --heartbeat --host --min-severity "
    "--notify --port --service --store --tool --watch --where",
    "mcp": "--store",
    "watch": "--board-url --every --heartbeat --min-severity --notify --once "
    "--service --store --test --tool --where",
    "import": "--follow --service --store",
    "forget": "--conversation --service --since --store --tool --until --where --yes",
    "grafana": "",
    "doctor": "--store",
    "check": "--ignore --json --snapshot --strict --update",
    "replay": "--allow --context --conversation --id --json --limit --outcome "
    "--service --since --store --tool --until --where",
}
METRICS = {
    "tooltrace_calls": "service tool outcome",
    "tooltrace_errors": "service tool error_type",
    "tooltrace_expected_errors": "service tool",
    "tooltrace_retried_calls": "service tool kind",
    "tooltrace_cache_lookups": "service tool result",
    "tooltrace_output_tokens": "service tool",
    "tooltrace_cost": "service tool",
    "tooltrace_dropped_records": "service sink",
    "tooltrace_call_duration_seconds": "service tool",
    "tooltrace_output_chars": "service tool",
    "tooltrace_calls_in_flight": "service tool",
    "tooltrace_success_objective": "service tool",
}
FIELDS = (
    "id service release tool started_at duration_seconds outcome error_type error_message "
    "outcome_rule invalid_fields attempts retry_of cache_hit arguments arguments_complete "
    "arguments_hash output_chars output_preview output_hash conversation_id run_id tool_call_id"
    " agent parent_id trace_id span_id schema_hash category risk cost objective authorization "
    "attributes events model mcp_server mcp_client environment host output_tokens duration_inferred"
    " expected idempotent uncorrected_verdict uncorrected_message"
)
HEALTH_FIELDS = (
    "service tool status calls success_rate objective failure_lower_bound tool_faults "
    "model_mistakes cancelled_share p95_seconds retry_rate automatic_retry_rate model_retry_rate "
    "cache_hit_rate mean_output_chars cost outcomes category risk first_call_at last_call_at "
    "previous reason group output_tokens p95_objective duration_inferred mcp_servers "
    "expected_errors"
)
FINDING_FIELDS = (
    "kind severity service tool summary evidence advice examples covers ongoing key muted "
    "conversations"
)
FINDING_KINDS = (
    "silence regression failing segment same_output stuck slow drift "
    "repeated_write bad_argument below_peers "
    "unknown_tool confused_tools loop wasted_retries large_output empty_output cacheable "
    "unused_tool large_definition"
)
FILE_KEYS = [
    "service release environment capture_content redact skip_integrations",
    "record text_rules ok denied invalid_args timeout expected error category risk cost objective "
    "p95_objective redact capture_content",
    "tool service kind key until reason",
]
OUTCOMES = "ok error timeout invalid_args unknown_tool denied cancelled paused"


@pytest.mark.parametrize("module", NAMES)
def test_exported_names(module):
    assert sorted(import_module(module).__all__) == NAMES[module].split()


def test_every_other_module_is_private():
    def public(package):
        found = pkgutil.iter_modules(import_module(package).__path__)
        return {f"{package}.{module.name}" for module in found if not module.name.startswith("_")}

    packages = ("tooltrace", "tooltrace.integrations", "tooltrace.dashboard", "tooltrace.grafana")
    modules = set().union(*map(public, packages), packages[:1])
    assert modules == {*NAMES, "tooltrace.auto"}


def parameters():
    functions = {name: getattr(tooltrace, name) for name in ("conversation", "flush", "read")}
    functions |= {name: getattr(tooltrace.testing, name) for name in tooltrace.testing.__all__}
    functions["ToolRegistry"] = tooltrace.ToolRegistry
    functions |= {"start_call": start_call, "tools_offered": tools_offered}
    with start_call("tool") as call:
        for name in ("returned", "raised", "rejected", "end"):
            functions[f"call.{name}"] = getattr(call, name)
    for owner in (tooltrace.current_call(), tooltrace.read(), tooltrace.ToolRegistry()):
        for name in dir(type(owner)):
            if not name.startswith("_"):
                functions[f"{type(owner).__name__}.{name}"] = getattr(owner, name)
    return {
        name: " ".join(inspect.signature(function).parameters)
        for name, function in functions.items()
    } | {
        "traced": " ".join(TraceOptions.__annotations__),
        "configure": " ".join(DECLARED_SETTINGS),
    }


def flags():
    commands = {name: _cli._group.get_command(None, name) for name in _cli._MODULES}
    return {
        name: " ".join(sorted(p.opts[0] for p in command.params if isinstance(p, click.Option)))
        for name, command in commands.items()
    }


def metrics():
    return {family._header[0]: " ".join(family._labelnames) for family in Metrics()._families}


def test_a_started_call_has_only_its_documented_methods():
    with start_call("tool") as call:
        public = [name for name in dir(call) if not name.startswith("_")]
    assert public == ["end", "raised", "rejected", "returned"]


def test_parameters():
    assert parameters() == PARAMETERS


def test_commands_and_flags():
    assert flags() == FLAGS


def test_metrics_and_labels():
    assert metrics() == METRICS


def test_the_reports_fields_and_kinds():
    assert " ".join(ToolHealth.__struct_fields__) == HEALTH_FIELDS
    assert " ".join(Finding.__struct_fields__) == FINDING_FIELDS
    assert " ".join(KINDS) == FINDING_KINDS


def test_the_keys_of_the_file():
    assert [" ".join(keys) for keys in (SETTING_KEYS, TOOL_KEYS, MUTE_KEYS)] == FILE_KEYS


def test_record_fields_and_outcomes():
    assert " ".join(tooltrace.CallRecord.__struct_fields__) == FIELDS
    assert " ".join(tooltrace.Outcome) == OUTCOMES
