"""Importing and configuring are harmless, and nothing grows without bound."""

import socket
import urllib.request

import pytest

import tooltrace
from support.processes import free_port, run_python
from tooltrace import traced
from tooltrace._capture import runtime
from tooltrace._rules import history
from tooltrace._sinks import metrics
from tooltrace.integrations import start_call

echo = traced(lambda text: text, name="echo")


def test_importing_loads_starts_and_opens_nothing(store):
    run_python(
        """
        import sys, threading
        sockets = []
        sys.addaudithook(lambda event, _: event == "socket.__new__" and sockets.append(event))
        import tooltrace.auto
        echo = tooltrace.traced(lambda: 1)
        heavy = {"langchain_core", "streamlit", "duckdb", "grpc", "pydantic", "opentelemetry"}
        assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
        assert threading.active_count() == 1 and not sockets
        tooltrace.configure(store="off")
        echo()
        assert not heavy & sys.modules.keys() and threading.active_count() == 1
        """
    )
    assert not store.exists()


def test_configuring_twice_and_reloading_count_each_call_once():
    port = free_port()
    done = run_python(
        f"""
        import importlib, sys, urllib.request
        from langchain_core.tools import tool
        echo = tool("echo", description="Echo.")(lambda text: text)

        def cell():
            import tooltrace.auto
            tooltrace.configure(service="notebook", metrics_port={port})
            tooltrace.instrument()
            echo.invoke("a")
            return tooltrace

        cell()
        importlib.reload(cell())
        cell()
        for name in [name for name in sys.modules if name.startswith("tooltrace")]:
            del sys.modules[name]
        print(len(list(cell().read().calls())))
        print(urllib.request.urlopen("http://127.0.0.1:{port}/metrics").read().decode())
        """
    )
    assert done.stdout.startswith("4\n")
    assert 'tooltrace_calls_total{outcome="ok",service="notebook",tool="echo"} 4.0' in done.stdout


def test_the_metrics_port_is_on_loopback_and_known_tools_start_at_zero(outputs):
    port = free_port()
    tooltrace.configure(metrics_port=port)
    fresh = traced(lambda: 1, name="fresh", objective=0.9)
    page = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert 'tooltrace_calls_total{outcome="timeout",service="test",tool="fresh"} 0.0' in page
    assert 'tooltrace_success_objective{service="test",tool="fresh"} 0.9' in page
    assert fresh() == 1
    with socket.socket() as other_address:
        other_address.bind(("127.0.0.2", port))
    tooltrace.configure(metrics_port=None)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_taken_metrics_port_is_one_warning(outputs, warnings_logged):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        tooltrace.configure(metrics_port=taken.getsockname()[1])
        tooltrace.configure(release="2")
        assert echo("a") == "a"
    assert (outputs.one().release, len(warnings_logged)) == ("2", 1)


@pytest.mark.parametrize(
    "setting",
    [
        {"metrics_port": "abc"},
        {"metrics_port": 70000},
        {"otlp_endpoint": "localhost:4318"},
        {"store": "postgres://user:hunter2@host"},
        {"capture_content": "perhaps"},
        {"redact": [1]},
        {"tracer_provider": "mine"},
        {"servce": "shop"},
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(outputs, setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))) as refusal:
        tooltrace.configure(release="2", **setting)
    assert "hunter2" not in str(refusal.value)
    echo("a")
    assert outputs.one().release is None


def test_a_mistyped_privacy_variable_records_less(monkeypatch, warnings_logged):
    monkeypatch.setenv("TOOLTRACE_CAPTURE_CONTENT", "flase")
    with tooltrace.testing.capture() as records:
        echo("private")
    assert records[0].arguments is None
    assert "TOOLTRACE_CAPTURE_CONTENT" in warnings_logged[0]


def test_processes_share_the_stores_hash_key_unless_a_fleet_sets_one():
    source = "import tooltrace; tooltrace.traced(lambda text: text)('a')"
    for env in [{}, {}, {"TOOLTRACE_HASH_KEY": "fleet"}]:
        run_python(source, env=env)
    first, second, fleet = (call.arguments_hash for call in tooltrace.read().calls())
    assert first == second != fleet


def test_invented_names_error_types_and_conversations_are_bounded(outputs, monkeypatch):
    monkeypatch.setattr(history, "_REMEMBERED", 500)
    runtime.close()
    tooltrace.configure(store="off", tracer_provider=None)
    typed = traced(lambda kind: kind, error_if=lambda kind: kind, name="typed")
    for number in range(2_000):
        with tooltrace.conversation(number):
            typed(f"kind_{number}")
        with start_call(f"invented_{number}") as call:
            call.rejected("unknown_tool")
    for number in range(600):
        traced(lambda: 1, name=f"real_{number}")()
    families = {family.name: family.samples for family in outputs.registry.collect()}
    assert (
        len({sample.labels["tool"] for sample in families["tooltrace_calls"]})
        <= metrics.MAX_TOOLS + 2
    )
    errors = [sample for sample in families["tooltrace_errors"] if sample.name.endswith("_total")]
    assert sum(sample.labels["tool"] == "typed" for sample in errors) == 21
    assert outputs.total("tooltrace_calls_total") == 4_600
    assert outputs.total("tooltrace_calls_total", tool="_unknown") == 2_000
    assert outputs.total("tooltrace_errors_total", tool="typed") == 2_000
    assert outputs.total("tooltrace_calls_in_flight") == 0
    remembered = runtime.active.history._latest
    assert len(remembered._young) + len(remembered._old) <= 1000
